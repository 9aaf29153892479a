"""The socket on which results leave, and the thread that makes dense fields without delaying them."""

import contextlib
import queue
import threading

import zmq

from streamd.daemon.endpoints import bind
from streamd.geometry.grid import Volume
from streamd.model.patient import PatientModel
from streamd.wire.results import Field, Result, Track, encode_result

_QUEUED_MESSAGES = 64  # For each subscriber. A stalled one loses messages, and holds at most this many fields.
_WAITING_FIELDS = 32
_SEND_MORE = int(zmq.SNDMORE)


class Outlet:
    """May be used from several threads."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], endpoint: str) -> None:
        self._socket = context.socket(zmq.XPUB)
        self._socket.set(zmq.SNDHWM, _QUEUED_MESSAGES)
        self._socket.set(zmq.MAXMSGSIZE, 1024)  # Subscribers send nothing but topics.
        bind(self._socket, endpoint)
        self._lock = threading.Lock()
        self._subscriptions: set[bytes] = set()

    def publish(self, result: Result) -> None:
        *leading, last = encode_result(result)
        with self._lock:
            for part in leading:
                self._socket.send(part, _SEND_MORE)
            self._socket.send(last, 0, copy=not isinstance(result, Field))

    def wanted(self, topic: bytes) -> bool:
        with self._lock:
            while int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN:
                change = self._socket.recv()
                if change.startswith(b"\x01"):
                    self._subscriptions.add(change[1:])
                elif change.startswith(b"\x00"):
                    self._subscriptions.discard(change[1:])
            return any(topic.startswith(prefix) for prefix in self._subscriptions)


class FieldPublisher:
    def __init__(self, model: PatientModel, outlet: Outlet) -> None:
        self._model, self._outlet = model, outlet
        self._tracks: queue.Queue[Track | None] = queue.Queue(_WAITING_FIELDS)
        self._thread = threading.Thread(target=self._run, name="fields", daemon=True)
        self._thread.start()

    def offer(self, track: Track) -> bool:
        """False if fields are being asked for faster than they can be made, so that this one is dropped."""
        with contextlib.suppress(queue.Full):
            self._tracks.put_nowait(track)
            return True
        return False

    def _run(self) -> None:
        while (track := self._tracks.get()) and track.weights:
            displacement = Volume(self._model.field(track.weights), self._model.field_grid)
            self._outlet.publish(Field(track.stream, track.seq, displacement))

    def close(self) -> None:
        self._tracks.put(None)
        self._thread.join()
