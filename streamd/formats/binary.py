"""Read vendors' binary files without trusting any size that they state."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from streamd.arrays import Array
from streamd.errors import InputError
from streamd.geometry.imager import MAX_PANEL_SIDE

MAX_FILE_BYTES = 2**31


class CutShortError(InputError):
    """The file ends early, perhaps because it is still being written."""


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB; split it into shorter runs.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check the file.") from error


def require_panel_shape(rows: int, columns: int, kind: str) -> None:
    if not (2 <= rows <= MAX_PANEL_SIDE and 2 <= columns <= MAX_PANEL_SIDE):
        raise InputError(f"The {kind} image is {rows}x{columns}; each side must have 2 to {MAX_PANEL_SIDE} pixels.")


class Cursor:
    """Little-endian throughout."""

    def __init__(self, content: bytes | memoryview, kind: str) -> None:
        self._content, self._kind, self.offset = memoryview(content), kind, 0

    @property
    def remaining(self) -> int:
        return len(self._content) - self.offset

    def take(self, size: int) -> memoryview:
        if size < 0:
            raise InputError(f"The {self._kind} file is damaged: it states a negative size.")
        if size > self.remaining:
            raise CutShortError(f"The {self._kind} file is cut short; copy it again once it is complete.")
        self.offset += size
        return self._content[self.offset - size : self.offset]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def sized(self) -> memoryview:
        return self.take(self.number("i"))

    def array(self, dtype: str, *shape: int) -> Array:
        return np.frombuffer(self.take(np.dtype(dtype).itemsize * int(np.prod(shape))), dtype).reshape(shape)
