"""MATLAB's `medfilt2` for deviations: zeros beyond the image, and the mean of the middle two in an even window."""

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel

_STEP_PERCENT = 0.004  # Deviations are rounded to this, far below the noise, so that a histogram can hold them.
_LEVELS = 16384


@kernel
def _slide(levels: Array, rows: int, columns: int, wanted: Array, out: Array) -> None:
    counts, size = np.zeros(_LEVELS, np.int32), rows * columns
    middle, below = _LEVELS // 2, 0
    for row in range(out.shape[0]):
        used = np.flatnonzero(wanted[row])
        if not len(used):
            continue
        for column in range(used[0], used[-1] + 2 * columns):
            for line in range(row, row + rows):
                if column < used[-1] + columns:
                    counts[levels[line, column]] += 1
                    below += levels[line, column] < middle
                if column - columns >= used[0]:
                    counts[levels[line, column - columns]] -= 1
                    below -= levels[line, column - columns] < middle
            at = column - columns + 1
            if used[0] <= at <= used[-1] and wanted[row, at]:
                while below > (size - 1) // 2:
                    middle -= 1
                    below -= counts[middle]
                while below + counts[middle] <= (size - 1) // 2:
                    below += counts[middle]
                    middle += 1
                upper = middle
                if below + counts[middle] <= size // 2:
                    upper += 1
                    while not counts[upper]:
                        upper += 1
                out[row, at] = ((middle + upper) / 2 - _LEVELS // 2) * _STEP_PERCENT


def median_filtered(percent: Array, rows: int, columns: int, wanted: Array) -> Array:
    """Only where `wanted`; zero elsewhere."""
    padded = np.pad(percent, [((side - 1) // 2, side // 2) for side in (rows, columns)])
    levels = np.clip(np.rint(padded / _STEP_PERCENT) + _LEVELS // 2, 0, _LEVELS - 1).astype(np.uint16)
    out = np.zeros(percent.shape, np.float32)
    _slide(levels, rows, columns, wanted, out)
    return out
