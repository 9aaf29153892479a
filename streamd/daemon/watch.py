"""What only a clock can tell: that frames are stale, that the feed has stopped, or that two senders are at work.

These hold the beam. They never change an estimate.
"""

from collections import deque

from streamd.wire.results import FeedState, Track

_SILENT_PERIODS = 3
_FIRST_PERIOD_MS = 200.0  # Assumed until a stream shows its own: the slowest rate that imagers use.
_VALIDITY_MS = (100.0, 1000.0)
_TWO_SENDERS_HOLD_NS = 1_000_000_000
_LAPSES = 4


class Watch:
    def __init__(self) -> None:
        self._lapses_ns: deque[int] = deque(maxlen=_LAPSES)
        self._last_was_in_order = False
        self._expires_ns: int | None = None
        self._beam_hold = True
        self._two_senders_until_ns = 0

    def stamp(self, track: Track, period_ms: float | None, sent_unix_ns: int | None, now_ns: int, unix_ns: int) -> None:
        """Complete a track for publishing. `now_ns` is monotonic."""
        valid_for_ms = _SILENT_PERIODS * (period_ms or _FIRST_PERIOD_MS)
        track.valid_for_ms, track.published_unix_ns = min(max(valid_for_ms, _VALIDITY_MS[0]), _VALIDITY_MS[1]), unix_ns
        self._note_order(track, now_ns)
        if track.reason == "two_senders":
            self.suspect_two_senders(now_ns)
        elif track.state == "tracking" and now_ns < self._two_senders_until_ns:
            track.beam_hold, track.reason = True, "two_senders"
        elif (
            track.state == "tracking"
            and sent_unix_ns is not None
            and abs(unix_ns - sent_unix_ns) > track.valid_for_ms * 1e6
        ):
            track.beam_hold, track.reason = True, "stale"
        self._expires_ns, self._beam_hold = now_ns + int(track.valid_for_ms * 1e6), track.beam_hold

    def suspect_two_senders(self, now_ns: int) -> None:
        self._two_senders_until_ns = now_ns + _TWO_SENDERS_HOLD_NS

    def _note_order(self, track: Track, now_ns: int) -> None:
        """Two senders under one name show as the slower one's frames, refused again and again between good ones."""
        if track.reason == "out_of_order" and self._last_was_in_order:
            self._lapses_ns.append(now_ns)
            if len(self._lapses_ns) == _LAPSES and now_ns - self._lapses_ns[0] < 2 * _TWO_SENDERS_HOLD_NS:
                self.suspect_two_senders(now_ns)
        self._last_was_in_order = track.state != "rejected"

    def state(self, now_ns: int) -> tuple[FeedState, bool]:
        """And whether to hold the beam."""
        live = self._expires_ns is not None and now_ns <= self._expires_ns
        return (
            "streaming" if live else "ready" if self._expires_ns is None else "feed_lost",
            self._beam_hold or not live,
        )
