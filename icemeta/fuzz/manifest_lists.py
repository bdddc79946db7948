"""The manifest lists that appends name. Most catalogs never open them, and then none is written.

A catalog that does open them is within its rights. It gets an empty list in the table's own folder, and where the
fuzzer cannot write there, no append is sent.
"""

from collections.abc import Callable
from contextlib import suppress

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import IcemetaError, StorageError
from icemeta.fuzz import bodies
from icemeta.fuzz.messages import Event, Request
from icemeta.fuzz.model.tables import Json, Malformed, Table, is_usable, read_table
from icemeta.fuzz.targets import Target, one_line
from icemeta.manifests.lists import write_manifest_list
from icemeta.storage import Storage, real_location


class ManifestLists:
    def __init__(self, target: Target, token: str) -> None:
        self._target = target
        self._token = token
        self._needed = False
        self._written: dict[str, Storage] = {}
        self.obstacle: str | None = None
        """Why appends cannot be tested."""

    def probe(self, name: TableName, send: Callable[[Request], Event]) -> None:
        """Try an append without its list. Whatever else goes wrong here is for the histories to report."""
        if not send(bodies.create_table(name, 2, "plain", {})).reply.ok:
            return
        try:
            table = read_table(send(Request(Endpoint.LOAD_TABLE, name)).reply.body)
        except Malformed:
            return
        if not is_usable(table):
            return
        append = bodies.commit(name, [], bodies.Updates(table).build([{"do": "append"}]))
        reply = send(append).reply
        self._needed = reply.crashed or not (reply.ok or reply.unknown)
        if self._needed and (why := self._why_out_of_reach(table) or self.provide(append)):
            self.obstacle = (
                f"the catalog answered {reply} ({reply.message}) to a snapshot whose manifest list does not exist, "
                f"and the fuzzer cannot write one: {why}"
            )

    def provide(self, request: Request) -> str | None:
        """Write the lists that the request needs, or say why it must not be sent."""
        if not self._needed:
            return None
        updates = [update for _, change in request.changes for update in change["updates"]]
        snapshots = [update["snapshot"] for update in updates if update["action"] == "add-snapshot"]
        if snapshots and self.obstacle:
            return self.obstacle
        try:
            for snapshot in snapshots:
                self._write(snapshot)
        except IcemetaError as error:
            return one_line(str(error))
        return None

    def delete(self) -> None:
        for location, storage in self._written.items():
            with suppress(IcemetaError):
                storage.delete(location)

    def _why_out_of_reach(self, table: Table) -> str | None:
        """The same path may be another place for us than for the catalog, as when it runs in a container."""
        location = str(table["metadata-location"])
        try:
            return None if self._storage(location).exists(location) else "the table's files are not visible from here"
        except IcemetaError as error:
            return one_line(str(error))

    def _storage(self, location: str) -> Storage:
        if self._token not in real_location(location):
            raise StorageError("the table's folder is not named after it, so it may not be the table's alone")
        return self._target.storage(location)

    def _write(self, snapshot: Json) -> None:
        if (location := snapshot["manifest-list"]) in self._written:
            return
        storage = self._storage(location)
        data, _ = write_manifest_list(
            [],
            format_version=3 if "first-row-id" in snapshot else 2 if "sequence-number" in snapshot else 1,
            snapshot_id=snapshot["snapshot-id"],
            parent_snapshot_id=snapshot.get("parent-snapshot-id"),
            sequence_number=snapshot.get("sequence-number", 0),
            first_row_id=snapshot.get("first-row-id"),
        )
        storage.write(location, data)
        self._written[location] = storage
