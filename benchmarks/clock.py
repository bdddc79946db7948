"""Wall time, CPU time and peak memory of the part of a run that counts."""

import resource
import time
from contextlib import suppress
from pathlib import Path


def reset_peak_memory(pid: int | str = "self") -> None:
    with suppress(OSError):
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_memory(pid: int | str = "self") -> int | None:
    """The most resident bytes since the reset. Only Linux tells."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return None


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Clock:
    """Each `with clock:` block is a lap, and a run's time is its median lap. `figures` takes any other result."""

    def __init__(self) -> None:
        self.laps: list[tuple[float, float]] = []
        self.peak_bytes: int | None = None
        self.figures: dict[str, float] = {}

    def __enter__(self) -> None:
        if not self.laps:
            reset_peak_memory()
        self._start = _cpu_of_children(), time.process_time(), time.perf_counter()

    def __exit__(self, *error: object) -> None:
        wall, own = time.perf_counter() - self._start[2], time.process_time() - self._start[1]
        children = _cpu_of_children() - self._start[0]
        self.laps.append((wall, own + children))
        # Where other processes did the work, this one's memory says nothing.
        self.peak_bytes = None if children else peak_memory()
