"""The filter through which the adaptive estimator sees frames and model alike.

It drops photon noise at the fine end, and scatter, exposure and the bowtie at the coarse end.
"""

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel

REACH_PIXELS = 6


def gaussian_taps(sigma_pixels: float) -> Array:
    """From the centre outwards."""
    taps = np.exp(-0.5 * (np.arange(min(REACH_PIXELS, int(3 * sigma_pixels + 0.5)) + 1) / sigma_pixels) ** 2)
    return np.asarray(taps / (2 * taps.sum() - taps[0]), np.float32)


_COARSE = gaussian_taps(2.5)
# The model is already blurred by the CT's voxels and by resampling, so frames are smoothed more to match.
FRAME_TAPS = gaussian_taps(0.85)
MODEL_TAPS = gaussian_taps(0.6)


@kernel
def blur(image: Array, taps: Array) -> Array:
    """Beyond the image, its edge values go on."""
    rows, columns = image.shape
    reach = len(taps) - 1
    out = np.empty((rows, columns), np.float32)
    padded = np.empty(columns + 2 * reach, np.float32)
    line = padded[reach : reach + columns]
    for row in range(rows):
        for column in range(columns):
            line[column] = taps[0] * image[row, column]
        for step in range(1, reach + 1):
            above, below, tap = max(row - step, 0), min(row + step, rows - 1), taps[step]
            for column in range(columns):
                line[column] += tap * (image[above, column] + image[below, column])
        for step in range(reach):
            padded[step], padded[reach + columns + step] = line[0], line[columns - 1]
        for column in range(columns):
            out[row, column] = taps[0] * line[column]
        for step in range(1, reach + 1):
            left, right, tap = np.uint64(reach - step), np.uint64(reach + step), taps[step]
            for column in range(columns):
                out[row, column] += tap * (padded[left + np.uint64(column)] + padded[right + np.uint64(column)])
    return out


@kernel
def bandpass(image: Array, fine_taps: Array) -> Array:
    return blur(image, fine_taps) - blur(image, _COARSE)
