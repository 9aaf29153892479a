"""The messages that the tracker publishes: a topic, then a msgpack map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from streamd.arrays import Triple
from streamd.geometry.grid import Grid, Volume

TrackState = Literal["tracking", "acquiring", "lost", "rejected"]


class Track(msgspec.Struct, kw_only=True):
    """The defaults hold the beam and give no position."""

    v: Literal[1] = 1
    stream: str | None
    seq: int | None
    time_ns: int | None
    gantry_deg: float | None
    state: TrackState
    beam_hold: bool = True
    reason: str | None
    detail: str | None = None
    target_mm: Triple | None = None
    target_iec_mm: Triple | None = None
    sigma_iec_mm: Triple | None = None
    predicted_iec_mm: Triple | None = None
    weights: list[float] | None = None
    structures_mm: dict[str, Triple] | None = None
    residual: float | None = None
    published_unix_ns: int = 0
    valid_for_ms: float = 0.0
    skipped: int = 0
    compute_us: float = 0.0

    def allows_beam(self, now_unix_ns: int) -> bool:
        """Silence is a hold: a message allows the beam only until it expires."""
        return not self.beam_hold and now_unix_ns - self.published_unix_ns <= self.valid_for_ms * 1e6


class Status(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    state: Literal["ready", "streaming", "feed_lost"]
    beam_hold: bool
    model_id: str
    estimator: str
    published_unix_ns: int


class FieldHeader(msgspec.Struct, kw_only=True):
    v: Literal[1] = 1
    stream: str | None
    seq: int | None
    shape: tuple[int, int, int, int]
    origin_mm: Triple
    spacing_mm: Triple


@dataclass(frozen=True)
class Field:
    stream: str | None
    seq: int | None
    displacement: Volume


Result = Track | Status | Field
_encode = msgspec.msgpack.Encoder().encode


def encode_result(result: Result) -> list[bytes | memoryview]:
    if not isinstance(result, Field):
        return [b"track" if isinstance(result, Track) else b"status", _encode(result)]
    grid = result.displacement.grid
    header = FieldHeader(
        stream=result.stream,
        seq=result.seq,
        shape=(*grid.shape, 3),
        origin_mm=grid.origin_mm,
        spacing_mm=grid.spacing_mm,
    )
    return [b"field", _encode(header), result.displacement.values.data]


def decode_result(parts: Sequence[bytes]) -> Result:
    if parts[0] == b"track":
        return msgspec.msgpack.decode(parts[1], type=Track)
    if parts[0] == b"status":
        return msgspec.msgpack.decode(parts[1], type=Status)
    header = msgspec.msgpack.decode(parts[1], type=FieldHeader)
    grid = Grid(header.origin_mm, header.spacing_mm, header.shape[:3])
    return Field(header.stream, header.seq, Volume(np.frombuffer(parts[2], "<f4").reshape(header.shape), grid))
