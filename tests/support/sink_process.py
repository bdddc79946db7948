"""A sink in a process that kills itself at a chosen step, and a loop that restarts it until it gets through."""

import os
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

import pyarrow as pa

import icemeta
from icemeta.ingest.sink import SinkBatch
from tests.support.sink import change_stream, new_sink, rows

# The steps are the moments just before the process opens, publishes or removes a file. The catalog is files too.
_EVENTS = ("os.rename", "os.link", "os.remove", "os.mkdir")


def connect(folder):
    return icemeta.load_catalog(str(Path(folder, "warehouse")))


def stream_of(version):
    """The key is widened before any delete is written, as DuckDB cannot read those that came earlier."""

    def batches(kind, serial, **options):
        data = rows(id=pa.array([0, 1], kind), region=["eu", "us"], serial=[serial, serial + 1])
        return [SinkBatch(name, data, **options) for name in ("db.a", "db.b")]

    first = batches(pa.int32(), 1000) + batches(pa.int64(), 1002)
    old_shape = batches(pa.int32(), 1004, equality_fields=("id", "region"), upsert=version > 1)
    return [first, *change_stream(version, version=version), old_shape]


def _run(folder, version, fatal):
    steps = count()

    def die(event, arguments):
        if (event in _EVENTS or (event == "open" and str(arguments[0]).startswith(folder))) and next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(die)
    position = Path(folder, "position")
    position.mkdir(exist_ok=True)
    sink = new_sink(connect(folder), version, max_buffered_bytes=8000)
    for number, batches in enumerate(stream_of(version)):
        if not (position / str(number)).exists():
            for batch in batches:
                sink.write(batch)
            sink.checkpoint(number)
            (position / str(number)).touch()


def main(folder, version):
    """Each life lasts a few steps longer than the last. Prints how many were killed."""
    for killed, fatal in enumerate(range(0, 5000, 7)):
        if not (child := os.fork()):
            try:
                _run(folder, int(version), fatal)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            print(killed)
            sys.exit(status)
    sys.exit("the sink never got through")


if __name__ == "__main__":
    main(*sys.argv[1:])
