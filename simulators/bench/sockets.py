"""The daemon as a LINAC would see it: latency over tcp, and memory over many arcs."""

from collections.abc import Iterator

import numpy as np

from simulators.bench.memory import memory_gb
from simulators.bench.rows import Row
from simulators.bench.subject import PATIENT, room_arc
from simulators.demo import built_in_model
from simulators.feed import play
from simulators.processes import running, tracker_command

_ARCS = 10


def latency() -> Iterator[Row]:
    model, arc = built_in_model(PATIENT), room_arc()

    def percentiles_ms(command: list[object]) -> list[float]:
        with running(command) as daemon:
            playback = play(arc.frames(), *daemon.sockets)
        return list(map(float, np.percentile(playback.latencies_ms, [50, 99])))

    floor_ms = percentiles_ms(["simulators.bench.null_daemon"])
    for estimator in ("adaptive", "bilinear"):
        ours_ms = percentiles_ms(tracker_command(model, "--estimator", estimator))
        for name, ours, floor in zip(("p50", "p99"), ours_ms, floor_ms, strict=True):
            title = f"{estimator}, frame sent to track received, {name}"
            yield Row(title, "ms", ours, "a daemon that does nothing", floor, f"{ours / floor:.2f} times the floor.")


def daemon_memory() -> Iterator[Row]:
    model, arc = built_in_model(PATIENT), room_arc()
    with running(tracker_command(model)) as daemon:
        resident_gb = []
        for _ in range(_ARCS):
            play(arc.frames(), *daemon.sockets, speed=0, fields=True)
            resident_gb.append(memory_gb(daemon.process.pid, "VmRSS"))
        yield Row("Peak memory of the daemon", "GB", memory_gb(daemon.process.pid, "VmHWM"), "limit", 1.0)
    yield Row(
        f"Its memory after {_ARCS * len(arc.seq)} frames", "GB", resident_gb[-1], "after the first arc", resident_gb[0]
    )
