import pytest
from fsspec import AbstractFileSystem, register_implementation

from icemeta.errors import InvalidArgument
from icemeta.storage import open_storage


class Echo(AbstractFileSystem):
    def cat_file(self, path):
        return repr(self.storage_options["anon"]).encode()


def test_false_reaches_a_store_as_false_and_not_as_text():
    register_implementation("echo", Echo, clobber=True)
    assert open_storage({"fsspec.echo.anon": "false"}).read("echo://x") == b"False"


@pytest.mark.parametrize(("login", "endpoint_login"), [("key:hunter2@", ""), ("", "me:hunter2@")])
def test_a_password_in_an_s3_address_is_refused_unquoted(login, endpoint_login):
    storage = open_storage({"s3.endpoint": f"http://{endpoint_login}127.0.0.1:0", "s3.anonymous": "true"})
    with pytest.raises(InvalidArgument, match="cannot hold a password") as caught:
        storage.read(f"s3://{login}bucket/x")
    assert "hunter2" not in str(caught.value)
