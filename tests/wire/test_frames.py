import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd.wire.frames import BadFrameError, decode_frame, readable_labels

HEADER = {"v": 1, "stream": "a", "seq": 3, "time_ns": -5, "gantry_deg": 10, "shape": [2, 3], "dtype": "uint16"}
PIXELS = bytes([1, 0, 2, 0, 3, 0, 0, 1, 5, 0, 6, 0])


def test_pixels_are_row_major_and_little_endian_even_when_misaligned():
    frame = decode_frame([msgpack.packb(HEADER | {"unknown": [1]}), memoryview(b"x" + PIXELS)[1:]])
    assert frame.pixels.tolist() == [[1, 2, 3], [256, 5, 6]]
    assert frame.pixels.flags.aligned


@pytest.mark.parametrize(
    "change",
    [
        {"v": 2},
        {"v": True},
        {"seq": "3"},
        {"seq": 3.0},
        {"seq": None},
        {"stream": b"a"},
        {"gantry_deg": "10"},
        {"gantry_deg": True},
        {"gantry_deg": float("nan")},
        {"shape": [-2, -3]},
        {"shape": [3, 3]},
        {"dtype": "int16"},
        {"signal": "dose"},
        {"couch_iec_mm": [0, float("inf"), 0]},
        {"panel_offset_mm": [1]},
        {"padding": "x" * 20_000},
    ],
)
def test_a_bad_header_is_rejected(change):
    with pytest.raises(BadFrameError):
        decode_frame([msgpack.packb(HEADER | change), PIXELS])


@pytest.mark.parametrize("key", HEADER)
def test_every_key_is_required(key):
    with pytest.raises(BadFrameError, match=key):
        decode_frame([msgpack.packb({name: value for name, value in HEADER.items() if name != key}), PIXELS])


def test_bad_parts_and_pixels_are_rejected():
    floats = msgpack.packb(HEADER | {"dtype": "float32"})
    nested = b"\x81\xa1x" + b"\x91" * 15_000
    for parts in ([floats], [floats, b"", b""], [floats, np.full(6, np.nan, "<f4").tobytes()], [nested, PIXELS]):
        with pytest.raises(BadFrameError):
            decode_frame(parts)


def test_what_is_readable_of_a_bad_header_is_kept():
    labels = readable_labels(msgpack.packb(HEADER | {"time_ns": "now", "gantry_deg": float("nan")}))
    assert labels == {"stream": "a", "seq": 3, "time_ns": None, "gantry_deg": None}
    assert readable_labels(b"\x81\xa3seq\x81\x80\x01")["seq"] is None  # A map keyed by a map.


@given(st.integers(0, 70), st.binary(max_size=8))
def test_a_corrupted_header_raises_nothing_else(position, junk):
    packed = msgpack.packb(HEADER)
    header = packed[:position] + junk + packed[position + len(junk) :]
    with contextlib.suppress(BadFrameError):
        assert decode_frame([header, PIXELS]).pixels.nbytes == len(PIXELS)
    assert msgpack.unpackb(msgpack.packb(readable_labels(header))).keys() == {"stream", "seq", "time_ns", "gantry_deg"}
