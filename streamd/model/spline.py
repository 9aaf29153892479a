"""Weights of the uniform cubic B-spline. Training turns samples into its control points."""

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel


@kernel
def spline_weights(position: float, count: int, periodic: bool) -> tuple[Array, Array]:
    """The four control points that bear on a position, counted in knots; then their weights and the weights' slopes."""
    first = int(np.floor(position))
    t, r = position - first, 1 - (position - first)
    indices = np.arange(first - 1, first + 3)
    for n in range(4):
        mirrored = min(abs(indices[n]), 2 * (count - 1) - indices[n])
        indices[n] = indices[n] % count if periodic else min(max(mirrored, 0), count - 1)
    weights = np.empty((2, 4), np.float32)
    weights[0, 0], weights[0, 3] = r**3 / 6, t**3 / 6
    weights[0, 1], weights[0, 2] = 2 / 3 - t * t + t**3 / 2, 2 / 3 - r * r + r**3 / 2
    weights[1, 0], weights[1, 3] = -r * r / 2, t * t / 2
    weights[1, 1], weights[1, 2] = 1.5 * t * t - 2 * t, 2 * r - 1.5 * r * r
    return indices, weights
