"""Which stream is current, whether its frames come in order, and how often."""

from collections import deque
from collections.abc import Sequence
from itertools import groupby
from statistics import median

from streamd.wire.frames import BadFrameError, FrameHeader

_REMEMBERED_NAMES = 1024
_PERIOD_SAMPLES = 9


class StreamLedger:
    def __init__(self, timed: bool = True) -> None:
        """`timed` streams must advance in `time_ns` as well as in `seq`."""
        self._timed = timed
        self._last: FrameHeader | None = None
        self._superseded: deque[str] = deque(maxlen=_REMEMBERED_NAMES)
        self._periods_ns: deque[float] = deque(maxlen=_PERIOD_SAMPLES)

    @property
    def current(self) -> str | None:
        return self._last.stream if self._last else None

    @property
    def frame_period_ms(self) -> float | None:
        """By the sender's clock; unknown until a stream's second frame."""
        return median(self._periods_ns) / 1e6 if self._periods_ns else None

    def shows_two_senders(self, names: Sequence[str | None]) -> bool:
        """Of frames that were passed over, and then the one that is next to be admitted."""
        turns = [name for name, _ in groupby(name for name in (self.current, *names) if name is not None)]
        return len(set(turns)) < len(turns) or any(name in self._superseded for name in turns)

    def admit(self, header: FrameHeader) -> bool:
        """True if the frame starts a new stream."""
        last = self._last
        if last and header.stream == last.stream:
            if header.seq <= last.seq or (self._timed and header.time_ns <= last.time_ns):
                raise BadFrameError("out_of_order", f"seq and time_ns must exceed {last.seq} and {last.time_ns}")
            self._periods_ns.append(header.time_ns - last.time_ns)
            self._last = header
            return False
        if header.stream in self._superseded:
            raise BadFrameError("two_senders", "this stream was superseded; give each arc a new name")
        if last:
            self._superseded.append(last.stream)
        self._last = header
        self._periods_ns.clear()
        return True
