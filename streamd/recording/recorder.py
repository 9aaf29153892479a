"""Write a recording from a thread of its own. A disk that is full or slow loses frames, and never delays one."""

import contextlib
import io
import logging
import os
import queue
import re
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import msgspec

from streamd.errors import InputError
from streamd.recording.format import PREAMBLE, SUFFIX, Kind, Opening, encode_record, number_of, stream_files
from streamd.wire.frames import Buffer
from streamd.wire.results import Recording, Track
from streamd.wire.verdicts import Verdict

MAX_WAITING_BYTES = 256 << 20
_ENTRY_BYTES = 2048  # What a small frame costs to hold, beyond its parts.
_BEHIND_S = 0.5
_HEAD_START_S = 0.003  # For the result that was just published.
_CLOSING_S = 10.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Entry:
    records: list[tuple[Kind, Sequence[Buffer]]]
    stream: str | None  # None for a frame that was rejected, which starts no stream.
    lost_before: int
    size: int


class Recorder:
    def __init__(self, folder: Path, opening: Opening, count_lost: Callable[[int], None]) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
        except OSError as error:
            raise InputError(f"Cannot record in {folder} ({error.strerror}); choose another folder.") from error
        self._folder, self._count_lost = folder, count_lost
        self._opening = msgspec.structs.replace(
            opening, version=version("streamd"), run=uuid.uuid4().hex, started_unix_ns=time.time_ns()
        )
        self._entries: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._file: io.FileIO | None = None
        self._stream: str | None = None
        # Each of these is written by one thread only.
        self._added_bytes = self._unqueued = 0
        self._written_bytes = self._unwritten = 0
        self._busy_since_s: float | None = None
        self._refused_until_s, self._told = 0.0, "on"
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    @property
    def state(self) -> Recording:
        now_s, busy_since_s, failure = time.monotonic(), self._busy_since_s, self._failure
        is_behind = now_s < self._refused_until_s or (busy_since_s is not None and now_s - busy_since_s > _BEHIND_S)
        state: Recording = "failed" if failure else "behind" if is_behind else "on"
        if state != self._told:
            self._told = state
            words = {
                "on": "is keeping up again",
                "behind": "is behind: the disk is too slow",
                "failed": f"failed: {failure}",
            }
            logger.warning("The recording %s. Frames are still answered.", words[state])
        return state

    def add(
        self,
        skipped: Sequence[Sequence[Buffer]],
        frame: Sequence[Buffer],
        result: Track | Verdict,
        published: Sequence[Buffer],
    ) -> None:
        records = [*((Kind.SKIPPED, each) for each in skipped), (Kind.FRAME, frame), (Kind.RESULT, published)]
        size = sum(_ENTRY_BYTES + sum(map(len, parts)) for _, parts in records)
        if (
            self._added_bytes > self._written_bytes
            and self._added_bytes - self._written_bytes + size > MAX_WAITING_BYTES
        ):
            self._unqueued += len(skipped) + 1
            self._refused_until_s = time.monotonic() + 1
            self._count_lost(len(skipped) + 1)
            return
        is_rejected = (result.state if isinstance(result, Track) else result.verdict) == "rejected"
        self._entries.put(_Entry(records, None if is_rejected else result.stream, self._unqueued, size))
        self._added_bytes, self._unqueued = self._added_bytes + size, 0

    def _open(self, stream: str | None) -> io.FileIO:
        self._close_file()
        number = max(map(number_of, stream_files(self._folder)), default=0) + 1
        path = self._folder / f"{number:04d}-{re.sub(r'[^A-Za-z0-9_.-]', '_', stream or 'unnamed')[:60]}{SUFFIX}"
        self._file = io.FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600))
        self._stream = stream
        return self._file

    def _write(self, entry: _Entry) -> None:
        is_new = None not in (entry.stream, self._stream) and entry.stream != self._stream
        file = self._open(entry.stream) if is_new or self._file is None else self._file
        self._stream = self._stream if entry.stream is None else entry.stream
        start, records = file.tell(), entry.records
        if lost := entry.lost_before + self._unwritten:
            records = [(Kind.LOST, [str(lost).encode()]), *records]
        chunks: list[Buffer] = (
            [] if start else [PREAMBLE, *encode_record(Kind.OPENING, [msgspec.json.encode(self._opening)])]
        )
        for record in records:
            chunks += encode_record(*record)
        try:
            for chunk in chunks:  # Unbuffered, so that all of it outlives a killed process.
                rest = memoryview(chunk)
                while rest:
                    rest = rest[file.write(rest) :]
        except OSError:
            file.seek(start)
            file.truncate()
            raise

    def _run(self) -> None:
        while True:
            if was_idle := self._entries.empty():
                self._busy_since_s = None
            if (entry := self._entries.get()) is None:
                return self._close_file()
            self._busy_since_s = self._busy_since_s or time.monotonic()
            time.sleep(_HEAD_START_S * was_idle)
            try:
                self._write(entry)
                self._failure, self._unwritten = None, 0
            except OSError as error:
                self._failure = error.strerror or "cannot write"
                self._unwritten += entry.lost_before + len(entry.records) - 1
                self._count_lost(len(entry.records) - 1)
            self._written_bytes += entry.size

    def _close_file(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
        self._file = None

    def close(self) -> None:
        self._entries.put(None)
        self._thread.join(_CLOSING_S)
