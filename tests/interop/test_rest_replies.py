"""Our server's replies, judged by PyIceberg's models and by the specification's own schemas."""

import os
from pathlib import Path

import pytest

from tests.support.rest import plain_http, rest_server
from tests.support.rest_tour import tour

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", params=[1, 2, 3])
def replies(request, tmp_path_factory):
    with rest_server(tmp_path_factory.mktemp("rest")) as server, plain_http(server.uri) as http:
        return tour(http, request.param)


def test_every_reply_parses_as_pyicebergs_model(replies, pyiceberg):
    from pyiceberg.catalog import rest
    from pyiceberg.catalog.rest.response import ErrorResponse

    models = {
        ("GET", "config"): rest.ConfigResponse,
        ("GET", "namespaces"): rest.ListNamespaceResponse,
        ("POST", "namespaces"): rest.NamespaceResponse,
        ("GET", "{namespace}"): rest.NamespaceResponse,
        ("POST", "properties"): rest.UpdateNamespacePropertiesResponse,
        ("GET", "tables"): rest.ListTablesResponse,
        ("POST", "tables"): rest.TableResponse,
        ("POST", "register"): rest.TableResponse,
        ("GET", "{table}"): rest.TableResponse,
        ("POST", "{table}"): pyiceberg.table.CommitTableResponse,
    }
    used = set()
    for path, reply in replies:
        if reply.content:
            model = ErrorResponse if reply.is_error else models[reply.request.method, path.rpartition("/")[2]]
            model.model_validate_json(reply.content)
            used.add(model)
    assert used == {ErrorResponse, *models.values()}


@pytest.fixture(scope="module")
def specification():
    if not os.environ.get("ICEBERG_OPENAPI"):
        pytest.skip("set ICEBERG_OPENAPI to the path of Apache Iceberg's rest-catalog-open-api.yaml")
    import yaml

    document = yaml.safe_load(Path(os.environ["ICEBERG_OPENAPI"]).read_bytes())
    # OpenAPI 3.0's `nullable`, in JSON Schema's words.
    schemas = document["components"]["schemas"]
    for schema in [*schemas.values(), *(m for s in schemas.values() for m in s.get("properties", {}).values())]:
        if schema.get("nullable") and "type" in schema:
            schema["type"] = [schema["type"], "null"]
    return document


def test_every_reply_has_a_status_and_a_body_that_the_specification_lists(replies, specification):
    from jsonschema import Draft202012Validator

    for path, reply in replies:
        listed = specification["paths"][path][reply.request.method.lower()]["responses"]
        response = {str(status): described for status, described in listed.items()}[str(reply.status_code)]
        if "$ref" in response:
            response = specification["components"]["responses"][response["$ref"].rpartition("/")[2]]
        if reply.request.method == "HEAD" or "content" not in response:
            assert reply.content == b""
            continue
        schema = response["content"][reply.headers["Content-Type"]]["schema"]
        validator = Draft202012Validator({**schema, "components": specification["components"]})
        validator.validate(reply.json())
        assert not validator.is_valid([reply.json()]), "the schema must be able to fail"
