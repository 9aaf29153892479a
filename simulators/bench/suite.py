"""Which benchmarks there are."""

from collections.abc import Callable, Collection, Iterator

from simulators.bench import frame, offline, sockets
from simulators.bench.rows import Row

# Latency comes first, before the peers' libraries start their threads.
_BENCHMARKS: tuple[tuple[str, Callable[[], Iterator[Row]]], ...] = (
    ("latency", sockets.latency),
    ("frame", frame.frame),
    ("projector", offline.projector),
    ("registration", offline.registration),
    ("training", offline.training),
    ("memory", offline.training_memory),
    ("memory", sockets.daemon_memory),
)


def run_benchmarks(only: Collection[str] | None) -> Iterator[Row]:
    for name, benchmark in _BENCHMARKS:
        if not only or name in only:
            yield from benchmark()
