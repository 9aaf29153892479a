"""Play frames at a running daemon in real time, and start a daemon to play them at."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from streamd.daemon.loop import Endpoints
from streamd.errors import InputError
from streamd.wire.client import FrameSender, ResultReceiver, new_stream_name
from streamd.wire.frames import Frame
from streamd.wire.results import Field, Status, Track

_READY_S = 300.0  # The first start on a machine compiles the kernels.
_LAST_ANSWER_S = 1.0


@dataclass
class Playback:
    tracks: list[Track] = field(default_factory=list)
    latencies_ms: list[float] = field(default_factory=list)  # From sending a frame to receiving its track.
    fields: int = 0


def play(
    frames: Iterable[Frame],
    frames_endpoint: str,
    results_endpoint: str,
    *,
    speed: float = 1,
    fields: bool = False,
    watcher: Callable[[Track], None] | None = None,
) -> Playback:
    """At a speed of 0, each frame is sent as soon as the last one is answered."""
    playback, stream = Playback(), new_stream_name("arc")
    sent_s: dict[int | None, float] = {}
    with ResultReceiver(results_endpoint, fields=fields) as results, FrameSender(stream, frames_endpoint) as sender:

        def listen(until_s: float, for_seq: int | None = None) -> None:
            while (left_s := until_s - time.perf_counter()) > 0:
                result = results.receive(left_s)
                if isinstance(result, Track) and result.stream == stream:
                    playback.latencies_ms.append(1000 * (time.perf_counter() - sent_s[result.seq]))
                    playback.tracks.append(result)
                    if watcher:
                        watcher(result)
                    if result.seq == for_seq:
                        return
                playback.fields += isinstance(result, Field) and result.stream == stream

        results.wait_for(Status, 5)
        start_s = time.perf_counter()
        for frame in frames:
            if speed:
                listen(start_s + frame.header.time_ns / 1e9 / speed)
            sent_s[frame.header.seq] = time.perf_counter()
            sender.forward(frame)
            listen(time.perf_counter() + (0 if speed else _LAST_ANSWER_S), frame.header.seq)
        listen(time.perf_counter() + _LAST_ANSWER_S / 2)
    return playback


def free_endpoints() -> Endpoints:
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    return Endpoints(f"tcp://127.0.0.1:{ports[0]}", f"tcp://127.0.0.1:{ports[1]}", f"127.0.0.1:{ports[2]}")


@dataclass(frozen=True)
class Daemon:
    endpoints: Endpoints
    process: subprocess.Popen[bytes]


@contextmanager
def running(command: Sequence[str]) -> Iterator[Daemon]:
    """Run a Python module that takes the daemon's endpoint options, from when it is ready until the block ends."""
    endpoints = free_endpoints()
    addresses = ["--frames", endpoints.frames, "--results", endpoints.results, "--metrics", endpoints.metrics]
    with subprocess.Popen([sys.executable, "-m", *command, *addresses]) as process:
        try:
            with ResultReceiver(endpoints.results) as results:
                deadline_s = time.monotonic() + _READY_S
                while results.receive(0.05) is None:
                    if process.poll() is not None or time.monotonic() > deadline_s:
                        raise InputError("The daemon did not start; see its message above.")
            yield Daemon(endpoints, process)
        finally:
            process.terminate()


def tracker_command(model: Path, *options: str) -> list[str]:
    return ["streamd.cli", "serve", "--model", str(model), *options]
