"""Find the collimator's blades in a window: straight, sharp edges beyond which the image stays dark."""

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel

_EDGE_PIXELS = 3
_LEAST_STEP = 0.04  # As a logarithm. Scatter can fill most of a blade's shadow.
_LEAST_SHARE = 0.7  # Of the edge's length.
_LEAST_LINES = 8
_CLEAR_PIXELS = 6  # About the centre. An edge there is anatomy, or else the fit will fail.
f32 = np.float32


@kernel
def _open_range(image: Array, valid: Array, centre: int) -> tuple[int, int]:
    """The columns between the blades."""
    rows, columns = image.shape
    span = columns - 3 * _EDGE_PIXELS
    if span < 1:
        return 0, columns
    rising, falling, counted = np.zeros(span, f32), np.zeros(span, f32), np.zeros(span, f32)
    slope = np.zeros(columns, f32)
    for row in range(rows):
        line, known = image[row], valid[row]
        for n in range(columns - 1):
            slope[n + 1] += (line[n + 1] - line[n]) * known[n] * known[n + 1]
        for n in range(span):
            before, step, after = line[n + 3] - line[n], line[n + 6] - line[n + 3], line[n + 9] - line[n + 6]
            whole = known[n] * known[n + 3] * known[n + 6] * known[n + 9]
            rising[n] += whole if step - f32(2) * max(before, after, f32(0)) > f32(_LEAST_STEP) else f32(0)
            falling[n] += whole if f32(2) * min(before, after, f32(0)) - step > f32(_LEAST_STEP) else f32(0)
            counted[n] += whole
    darkness = np.cumsum(slope)
    start, stop = 0, columns
    for n in range(span):
        needed, halfway = max(_LEAST_SHARE * counted[n], _LEAST_LINES), (darkness[n + 3] + darkness[n + 6]) / 2
        if n + 6 < centre - _CLEAR_PIXELS and falling[n] >= needed and darkness[: n + 4].min() > halfway:
            start = n + 6
        if n + 3 > centre + _CLEAR_PIXELS and rising[n] >= needed and darkness[n + 6 :].min() > halfway:
            stop = min(stop, n + 4)
    return start, stop


@kernel
def mask_blades(line_integrals: Array, valid: Array, centre: tuple[int, int]) -> None:
    # Every third line is enough to see an edge that runs the whole way.
    left, right = _open_range(line_integrals[::3].copy(), valid[::3].copy(), centre[1])
    valid[:, :left], valid[:, right:] = 0, 0
    top, bottom = _open_range(line_integrals.T[::3].copy(), valid.T[::3].copy(), centre[0])
    valid[:top], valid[bottom:] = 0, 0
