"""A recording is a folder with a file for each stream. A file is a magic, a version, and then records.

A record is its kind, its number of parts, a CRC-32 of all that follows, each part's length, and the parts. Records are
only ever appended, so a file that is cut short opens up to the cut.
"""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

import msgspec

from streamd.errors import InputError
from streamd.wire.frames import Buffer

FORMAT_VERSION = 1
SUFFIX = ".rec"
_MAGIC = b"STREAMDR"
PREAMBLE = _MAGIC + struct.pack("<I", FORMAT_VERSION)
_HEAD = struct.Struct("<BBI")
_NAME = re.compile(r"(\d+)-.*\.rec")


class Kind(IntEnum):
    OPENING = 1  # JSON; the first record of every file.
    FRAME = 2  # Taken up, as it came. Its result follows.
    SKIPPED = 3
    RESULT = 4
    LOST = 5  # How many frames are missing here, in decimal digits.


class Opening(msgspec.Struct, frozen=True, kw_only=True):
    """What a daemon ran with."""

    model_id: str
    estimator: str  # `portal` for that stage.
    horizon_ms: float = 0.0
    gate_mm: float | None = None
    gate_about: str | None = None
    limits: dict[str, object] = {}  # The portal stage's.
    version: str = ""
    run: str = ""  # The same for all files from one start of a daemon.
    started_unix_ns: int = 0


def encode_record(kind: Kind, parts: Sequence[Buffer]) -> list[Buffer]:
    body: list[Buffer] = [struct.pack(f"<{len(parts)}I", *map(len, parts)), *parts]
    checksum = kind
    for part in body:
        checksum = zlib.crc32(part, checksum)  # type: ignore[assignment]
    return [_HEAD.pack(kind, len(parts), checksum), *body]


def stream_files(folder: Path) -> list[Path]:
    """In the order in which they were written."""
    return sorted((path for path in folder.iterdir() if _NAME.fullmatch(path.name)), key=number_of)


def number_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def is_recording(path: Path) -> bool:
    if path.is_dir():
        return bool(stream_files(path))
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _next_record(file: BinaryIO, size: int, path: Path) -> tuple[Kind, list[bytes]] | None:
    start, head = file.tell(), file.read(_HEAD.size)
    if len(head) < _HEAD.size:
        return None
    kind, count, checksum = _HEAD.unpack(head)
    lengths = file.read(4 * count)
    if len(lengths) < 4 * count or sum(sizes := struct.unpack(f"<{count}I", lengths)) > size - file.tell():
        return None
    parts = [file.read(each) for each in sizes]
    if kind in list(Kind) and count and encode_record(Kind(kind), parts)[0] == head:
        return Kind(kind), parts
    if file.tell() >= size or not (kind or count or checksum):  # Zeros are what a power cut leaves.
        return None
    raise InputError(f"{path} is damaged at byte {start}; what came before that is sound.")


def read_records(path: Path) -> Iterator[tuple[Kind, list[bytes]]]:
    with path.open("rb") as file:
        size, preamble = path.stat().st_size, file.read(len(PREAMBLE))
        if len(preamble) < len(PREAMBLE) and PREAMBLE.startswith(preamble):
            return
        if not preamble.startswith(_MAGIC):
            raise InputError(f"{path} is not a recording; give the folder that --record wrote, or a file in it.")
        if preamble != PREAMBLE:
            raise InputError(f"{path} has a later format than {FORMAT_VERSION}; upgrade streamd.")
        while record := _next_record(file, size, path):
            yield record
