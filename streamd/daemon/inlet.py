"""The socket on which frames arrive."""

from dataclasses import dataclass

import zmq

from streamd.daemon.endpoints import bind
from streamd.geometry.imager import MAX_PANEL_SIDE
from streamd.wire.frames import Buffer

# A larger part makes ZeroMQ drop the sender's connection without a word, so no real frame may reach this.
MAX_PART_BYTES = 4 * MAX_PANEL_SIDE**2
_QUEUED_FRAMES = 8
_MAX_SKIPPED = 256  # A flood must not keep the daemon from answering.
_KEPT_PARTS = 3  # Enough to tell that there were too many.


@dataclass(frozen=True, slots=True)
class Arrival:
    parts: list[Buffer]
    skipped: int


class Inlet:
    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str, wait_ms: int) -> None:
        self._socket = context.socket(zmq.PULL)
        self._socket.set(zmq.RCVHWM, _QUEUED_FRAMES)
        self._socket.set(zmq.MAXMSGSIZE, MAX_PART_BYTES)
        self._socket.set(zmq.RCVTIMEO, wait_ms)
        bind(self._socket, endpoint)

    def _receive(self) -> list[Buffer]:
        part = self._socket.recv(copy=False)
        parts: list[Buffer] = [part.buffer]
        while part.more:
            part = self._socket.recv(copy=False)
            if len(parts) < _KEPT_PARTS:
                parts.append(part.buffer)
        return parts

    def newest(self) -> Arrival | None:
        """Wait briefly, then pass over all but the last frame. ZeroMQ's own CONFLATE corrupts multipart messages."""
        try:
            parts = self._receive()
        except zmq.Again:
            return None
        skipped = 0
        while skipped < _MAX_SKIPPED and self._socket.get(zmq.EVENTS) == zmq.POLLIN:
            parts, skipped = self._receive(), skipped + 1
        return Arrival(parts, skipped)
