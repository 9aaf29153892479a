"""A recording as the daemon met it: each frame that it took up, with its answer."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from streamd.errors import InputError
from streamd.recording.format import Kind, Opening, read_records, stream_files
from streamd.wire.frames import BadFrameError, Frame, decode_frame
from streamd.wire.results import Track, decode_result
from streamd.wire.verdicts import Verdict


@dataclass(frozen=True, slots=True)
class Exchange:
    opening: Opening
    frame: list[bytes]
    result: Track | Verdict
    lost_before: int  # Frames that a full or slow disk lost.


def files_of(recording: Path) -> list[Path]:
    if not recording.exists():
        raise InputError(f"There is no recording {recording}; check the path.")
    files = stream_files(recording) if recording.is_dir() else [recording]
    if not files:
        raise InputError(f"{recording} holds no recorded stream; give the folder that --record wrote.")
    return files


def read_exchanges(recording: Path) -> Iterator[Exchange]:
    """Of a folder, or of one stream's file."""
    stages = set()
    for path in files_of(recording):
        opening, frame, lost = None, None, 0
        for kind, parts in read_records(path):
            if kind is Kind.OPENING:
                opening = msgspec.json.decode(parts[0], type=Opening)
                stages.add(opening.estimator == "portal")
                if len(stages) > 1:
                    raise InputError(f"{recording} holds both daemons' streams; give one stream's file.")
            elif kind is Kind.LOST:
                lost += int(parts[0])
            elif kind is Kind.FRAME:
                frame = parts
            elif (
                kind is Kind.RESULT
                and opening
                and frame
                and isinstance(result := decode_result(parts), Track | Verdict)
            ):
                yield Exchange(opening, frame, result, lost)
                frame, lost = None, 0


def recorded_frames(recording: Path) -> Iterator[Frame]:
    """Those that are well formed, whatever the daemon made of them."""
    for exchange in read_exchanges(recording):
        with contextlib.suppress(BadFrameError):
            yield decode_frame(exchange.frame)
