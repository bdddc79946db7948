"""Streams of changes for the sink, and a plain model of what they should leave in a table."""

from random import Random

import pyarrow as pa

from icemeta.ingest.sink import DynamicSink, SinkBatch, TableUpdater

SPECS = ((), ("region",), ("bucket(2, id)",), ("region", "bucket(2, id)"))


def rows(**columns):
    return pa.table(columns)


def new_sink(catalog, version=2, name="feed", **options):
    return DynamicSink(TableUpdater(catalog, table_properties={"format-version": version}), name, **options)


def tuples(found, *columns):
    return sorted((tuple(row.get(name) for name in columns) for row in found), key=repr)


def stored(catalog, name, *columns, ref=None):
    return tuples(catalog.load_table(name).scan(ref=ref).to_arrow().to_pylist(), *columns)


def parquet_files(catalog, name):
    table = catalog.load_table(name)
    return {each.location for each in table.storage.list_files(table.location()) if each.location.endswith(".parquet")}


def change_stream(seed, checkpoints=3, batches=6, tables=("db.a", "db.b"), specs=SPECS, version=2):
    """For each checkpoint, batches whose columns, types, spec, distribution and kind of change keep varying."""
    random, serial, stream = Random(seed), 0, []
    for _ in range(checkpoints):
        stream.append([])
        for _ in range(batches):
            count = random.randint(1, 8)
            columns = {
                "id": pa.array([random.randrange(6) for _ in range(count)], random.choice([pa.int32(), pa.int64()])),
                "region": [random.choice(["eu", "us"]) for _ in range(count)],
                "serial": list(range(serial, serial := serial + count)),
            }
            if random.random() < 0.4:
                columns["note"] = [f"n{each}" for each in columns["serial"]]
            mode = random.choice(["append", "upsert", "upsert", "kinds"]) if version > 1 else "append"
            if mode == "kinds":
                columns["op"] = [random.choice(["insert", "delete", "-U", "+U"]) for _ in range(count)]
            batch = SinkBatch(
                random.choice(tables),
                pa.table(dict(random.sample(sorted(columns.items()), len(columns)))),
                partition_by=random.choice(specs),
                distribution=random.choice(["none", "hash", "range"]),
                parallelism=random.randint(1, 3),
                equality_fields=() if mode == "append" else ("id", "region"),
                upsert=mode == "upsert",
                kind_column="op" if mode == "kinds" else None,
            )
            stream[-1].append(batch)
    return stream


COLUMNS = ("id", "region", "serial", "note")


def modelled(stream, table):
    """The rows after applying each change in turn."""
    kept = []
    for batch in (batch for batches in stream for batch in batches if batch.table == table):
        for row in batch.data.to_pylist():
            removes = row.get("op") in ("delete", "-U")
            if removes or batch.upsert:
                kept = [old for old in kept if (old["id"], old["region"]) != (row["id"], row["region"])]
            if not removes:
                kept.append(row)
    return tuples(kept, *COLUMNS)


def feed(sink, stream, first=0):
    for number, batches in enumerate(stream[first:], first):
        for batch in batches:
            sink.write(batch)
        sink.checkpoint(number)


class Intercepted:
    """A catalog backend that runs `hook(method's name, send)` in place of each create and commit."""

    def __init__(self, honest, hook):
        self.honest, self.hook = honest, hook

    def __getattr__(self, name):
        method = getattr(self.honest, name)
        if name not in ("create", "commit", "create_namespace", "load"):
            return method
        return lambda *args, **keywords: self.hook(name, lambda: method(*args, **keywords))


def intercepted(catalog, hook):
    return type(catalog)(Intercepted(catalog.backend, hook), catalog.runtime)


def before_first(method, action):
    """A hook in which a rival acts just before the first such request."""
    waiting = [action]

    def hook(name, send):
        if name == method and waiting:
            waiting.pop()()
        return send()

    return hook
