"""Request bodies written out by hand, and a tour of every endpoint that collects the server's replies."""

SCHEMA = {
    "type": "struct",
    "fields": [
        {"id": 1, "name": "id", "type": "long", "required": True},
        {"id": 2, "name": "at", "type": "timestamptz", "required": False},
    ],
}
TABLES = "namespaces/db/tables"
TABLE = f"{TABLES}/t"


def create_table(http, name="t", **members):
    body = {"name": name, "schema": SCHEMA} | {key.replace("_", "-"): value for key, value in members.items()}
    return http.post(TABLES, json=body)


def change(*updates, requires=()):
    return {"requirements": list(requires), "updates": list(updates)}


def set_properties(updates):
    return {"action": "set-properties", "updates": updates}


def append(metadata, snapshot_id, manifest_list=None):
    """The commit of a snapshot on main. The server opens no manifest list, so none is written."""
    parent = metadata.get("refs", {}).get("main", {}).get("snapshot-id")
    snapshot = {
        "snapshot-id": snapshot_id,
        "timestamp-ms": metadata["last-updated-ms"] + 1,
        "manifest-list": manifest_list or f"{metadata['location']}/metadata/snap-{snapshot_id}.avro",
        "summary": {"operation": "append"},
    }
    if parent is not None:
        snapshot["parent-snapshot-id"] = parent
    if metadata["format-version"] > 1:
        snapshot["sequence-number"] = metadata["last-sequence-number"] + 1
    if metadata["format-version"] > 2:
        snapshot |= {"first-row-id": metadata["next-row-id"], "added-rows": 10}
    return change(
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id},
        requires=[{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent}],
    )


def tour(http, version):
    """`(path in the specification, response)` for successes and refusals of every endpoint."""
    replies = []

    def note(path, status, response):
        assert response.status_code == status, response.text
        replies.append(("/v1/config" if path == "config" else f"/v1/{{prefix}}/{path}", response))
        return response.json() if response.content else None

    namespace = "namespaces/{namespace}"
    tables, table = f"{namespace}/tables", f"{namespace}/tables/{{table}}"
    note("config", 200, http.get("config"))
    for status in (200, 409):
        note("namespaces", status, http.post("namespaces", json={"namespace": ["db"], "properties": {"a": "b"}}))
    note("namespaces", 400, http.post("namespaces", json={}))
    note("namespaces", 403, http.get("namespaces", headers={"Origin": "null"}))
    note("namespaces", 200, http.get("namespaces"))
    note("namespaces", 404, http.get("namespaces?parent=absent"))
    for path, status, no_content in (("namespaces/db", 200, 204), ("namespaces/absent", 404, 404)):
        note(namespace, status, http.get(path))
        note(namespace, no_content, http.head(path))
        note(tables, status, http.get(f"{path}/tables"))
        note(f"{namespace}/properties", status, http.post(f"{path}/properties", json={"removals": ["a", "z"]}))
    both = {"updates": {"a": "b"}, "removals": ["a"]}
    note(f"{namespace}/properties", 422, http.post("namespaces/db/properties", json=both))

    definition = {
        "properties": {"format-version": str(version)},
        "partition_spec": {"fields": [{"source-id": 2, "name": "day", "transform": "day"}]},
        "write_order": {
            "order-id": 1,
            "fields": [{"source-id": 1, "transform": "identity", "direction": "asc", "null-order": "nulls-first"}],
        },
    }
    note(tables, 200, create_table(http, stage_create=True, **definition))
    loaded = note(tables, 200, create_table(http, **definition))
    note(tables, 409, create_table(http))
    for snapshot_id in (1, 2):
        body = append(loaded["metadata"], snapshot_id)
        loaded = note(table, 200, http.post(TABLE, json=body))
    note(table, 409, http.post(TABLE, json=body))
    note(table, 400, http.post(TABLE, json=change({"action": "no-such-action"})))
    note(table, 200, http.get(f"{TABLE}?snapshots=refs"))
    note(table, 304, http.get(TABLE, headers={"If-None-Match": http.get(TABLE).headers["ETag"]}))
    for status in (200, 409):
        body = {"name": "twin", "metadata-location": loaded["metadata-location"]}
        note(f"{namespace}/register", status, http.post("namespaces/db/register", json=body))
    note(tables, 200, http.get(f"{TABLES}?pageToken=&pageSize=1"))
    for status in (204, 404):
        twin = {"namespace": ["db"], "name": "twin"}
        body = {"table-changes": [{"identifier": twin, **change(set_properties({"a": "b"}))}]}
        note("transactions/commit", status, http.post("transactions/commit", json=body))
        body = {"source": twin, "destination": {"namespace": ["db"], "name": "u"}}
        note("tables/rename", status, http.post("tables/rename", json=body))
    note(namespace, 409, http.delete("namespaces/db"))
    note(table, 204, http.delete(f"{TABLES}/u"))
    for status, no_content in ((200, 204), (404, 404)):
        note(table, status, http.get(TABLE))
        note(table, no_content, http.head(TABLE))
        note(table, no_content, http.delete(TABLE))
    for status in (204, 404):
        note(namespace, status, http.delete("namespaces/db"))
    return replies
