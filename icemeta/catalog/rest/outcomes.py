"""What a status means for the caller. Getting this wrong costs rows: after a definite failure, files are deleted."""

from dataclasses import dataclass

from icemeta import errors
from icemeta.catalog.rest.http import Reply
from icemeta.catalog.rest.wire import REFUSALS, Endpoint
from icemeta.errors import FormatError, IcemetaError

_COMMITS = (Endpoint.COMMIT_TABLE, Endpoint.COMMIT_TRANSACTION)
_CREATES = (Endpoint.CREATE_TABLE, Endpoint.REGISTER_TABLE, Endpoint.RENAME_TABLE)
_BY_TYPE = {(status, kind): error for error, status, kind in REFUSALS} | {
    (400, "ValidationException"): errors.InvalidUpdate,
    (400, "NotFoundException"): errors.FileMissing,
    (404, "NotFoundException"): errors.FileMissing,
}


@dataclass(frozen=True, slots=True)
class Problem:
    """A reply that is no success, with what its body says if it is the spec's error body."""

    status: int
    kind: str
    message: str
    # False where the catalog may have acted all the same.
    definite: bool

    @classmethod
    def of(cls, reply: Reply) -> "Problem":
        try:
            body = reply.json()
        except FormatError:
            body = {"message": reply.body.decode(errors="replace")}
        error = body.get("error", body) if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        kind, code = str(error.get("type") or ""), error.get("code")
        message = str(error.get("message") or "")
        if 300 <= reply.status < 400:
            target = reply.headers.get("Location", "").partition("?")[0]
            message = f"a redirect to {target!r}, which is not followed. If the catalog has moved, use its new address."
        # 408 comes from proxies too, and 301 to 303 can follow a request that was carried out.
        refused = (400 <= reply.status < 500 and reply.status not in (408, 499)) or reply.status in (307, 308)
        doubted = "CommitStateUnknown" in kind or (isinstance(code, int) and code >= 500)
        return cls(reply.status, kind, message, refused and not doubted)

    def __str__(self) -> str:
        return " ".join(filter(None, (str(self.status), self.kind))) + (f": {self.message}" if self.message else "")


def refusal(endpoint: Endpoint, problem: Problem, message: str, retry_after_s: float | None) -> IcemetaError:
    """The error for a request that is known to have changed nothing."""
    if endpoint in _COMMITS and problem.status in (409, 429):
        return errors.CommitConflict(message, retry_after_s=retry_after_s)
    if endpoint is Endpoint.CONFIG and problem.status == 404:
        message += ". Check the property warehouse, and that the address is the part before /v1."
    return _error_class(endpoint, problem)(message)


def _error_class(endpoint: Endpoint, problem: Problem) -> type[IcemetaError]:
    status = problem.status
    if status in (401, 403, 419):
        return _BY_TYPE.get((status, problem.kind), errors.NotAuthorized)
    if status in (405, 406, 501):
        return errors.Unsupported
    if endpoint is Endpoint.CONFIG:
        return errors.CatalogError
    if endpoint in _COMMITS and status in (400, 413, 422):
        return errors.InvalidUpdate
    # Servers name their error types freely, so the endpoint decides wherever it can.
    if status == 409:
        if endpoint in _CREATES:
            return errors.TableExists
        if endpoint is Endpoint.CREATE_NAMESPACE:
            return errors.NamespaceExists
        return errors.NamespaceNotEmpty if endpoint is Endpoint.DROP_NAMESPACE else errors.CatalogError
    named = _BY_TYPE.get((status, problem.kind))
    if named and (named is not errors.FileMissing or endpoint is Endpoint.REGISTER_TABLE):
        return named
    if status == 404:
        about_tables = "{table}" in endpoint.path or endpoint in (Endpoint.RENAME_TABLE, Endpoint.COMMIT_TRANSACTION)
        return errors.NoSuchTable if about_tables else errors.NoSuchNamespace
    if status == 400 and "NotEmpty" in problem.kind:  # Java's server before 1.9
        return errors.NamespaceNotEmpty
    return errors.InvalidArgument if status in (400, 413, 422) else errors.CatalogError
