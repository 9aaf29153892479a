"""What a bridge to another program must pass on: each result, and a hold whenever results stop."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from streamd.wire.client import ResultReceiver
from streamd.wire.results import Track

_REPEAT_S = 0.1


@dataclass(frozen=True)
class Update:
    track: Track | None  # None once it has expired.
    hold_reason: str | None


def updates(results: ResultReceiver, stop: threading.Event) -> Iterator[Update]:
    told, repeat_s = None, 0.0
    while not stop.is_set():
        results.receive(0.005)
        is_held, track = results.beam_hold(), results.latest
        if track and track.is_fresh(time.time_ns()):
            if track is not told:
                told, repeat_s = track, 0.0
                yield Update(track, track.reason or "hold" if is_held else None)
        elif time.monotonic() >= repeat_s:
            repeat_s = time.monotonic() + _REPEAT_S
            yield Update(None, "no_results")
    yield Update(None, "bridge_stopped")
