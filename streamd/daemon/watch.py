"""What only a clock can tell: that frames are stale, that the feed has stopped, or that two senders are at work.

These hold the beam. They never change an estimate.
"""

from streamd.wire.results import Status, Track

_SILENT_PERIODS = 3
_FIRST_PERIOD_MS = 200.0  # Assumed until a stream shows its own: the slowest rate that imagers use.
_VALIDITY_MS = (100.0, 1000.0)
_TWO_SENDERS_HOLD_NS = 1_000_000_000


class Watch:
    def __init__(self, model_id: str, estimator: str) -> None:
        self._model_id, self._estimator = model_id, estimator
        self._expires_ns: int | None = None
        self._beam_hold = True
        self._two_senders_until_ns = 0

    def stamp(self, track: Track, period_ms: float | None, sent_unix_ns: int | None, now_ns: int, unix_ns: int) -> None:
        """Complete a track for publishing. `now_ns` is monotonic."""
        valid_for_ms = _SILENT_PERIODS * (period_ms or _FIRST_PERIOD_MS)
        track.valid_for_ms, track.published_unix_ns = min(max(valid_for_ms, _VALIDITY_MS[0]), _VALIDITY_MS[1]), unix_ns
        if track.reason == "two_senders":
            self._two_senders_until_ns = now_ns + _TWO_SENDERS_HOLD_NS
        elif track.state == "tracking" and now_ns < self._two_senders_until_ns:
            track.beam_hold, track.reason = True, "two_senders"
        elif (
            track.state == "tracking"
            and sent_unix_ns is not None
            and abs(unix_ns - sent_unix_ns) > track.valid_for_ms * 1e6
        ):
            track.beam_hold, track.reason = True, "stale"
        self._expires_ns, self._beam_hold = now_ns + int(track.valid_for_ms * 1e6), track.beam_hold

    def status(self, now_ns: int, unix_ns: int) -> Status:
        live = self._expires_ns is not None and now_ns <= self._expires_ns
        return Status(
            state="streaming" if live else "ready" if self._expires_ns is None else "feed_lost",
            beam_hold=self._beam_hold or not live,
            model_id=self._model_id,
            estimator=self._estimator,
            published_unix_ns=unix_ns,
        )
