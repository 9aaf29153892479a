"""Which benchmarks there are."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from simulators.bench import files, frame, offline, portal, sockets
from simulators.bench.rows import Row

# The sockets come first, before the peers' libraries start their threads.
_BENCHMARKS: tuple[tuple[str, Callable[[], Iterator[Row]]], ...] = (
    ("sizes", sockets.sizes),
    ("sizes", sockets.highest_rate),
    ("start", sockets.starting),
    ("model", files.model),
    ("frame", frame.frame),
    ("gamma", portal.gamma_index),
    ("fluence", portal.plan_fluence),
    ("check", portal.whole_check),
    ("readers", files.readers),
    ("projector", offline.projector),
    ("registration", offline.registration),
    ("training", offline.training),
    ("memory", offline.training_memory),
    ("memory", sockets.daemon_memory),
)


def run_benchmarks(only: Collection[str] | None, plot: Path | None) -> Iterator[Row]:
    if not only or "latency" in only:
        yield from sockets.latency(plot)
    for name, benchmark in _BENCHMARKS:
        if not only or name in only:
            yield from benchmark()
