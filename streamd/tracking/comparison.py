"""Compare band-passed images cell by cell, whatever their gain."""

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel
from streamd.model.bandpass import FRAME_TAPS, bandpass, blur, gaussian_taps

CELL = 4  # Pixels along a side.
_SPOILT_PIXELS = 3  # How far a gap's edge spoils the band-pass.
_AGREEMENT_TAPS = gaussian_taps(1.2)
f32 = np.float32


@kernel
def cell_sums(a: Array, b: Array, weight: Array) -> Array:
    """Σ a · b · weight over each cell."""
    sums = np.empty((a.shape[0] // CELL, a.shape[1] // CELL), f32)
    line = np.empty(a.shape[1], f32)
    for cell_row in range(len(sums)):
        line[:] = 0
        for row in range(CELL * cell_row, CELL * cell_row + CELL):
            for column in range(len(line)):
                line[column] += a[row, column] * b[row, column] * weight[row, column]
        for cell in range(sums.shape[1]):
            sums[cell_row, cell] = line[4 * cell] + line[4 * cell + 1] + line[4 * cell + 2] + line[4 * cell + 3]
    return sums


@kernel
def spread_cells(cells: Array, weight: Array) -> Array:
    """Each pixel's weight times its cell's value."""
    out = np.empty(weight.shape, f32)
    line = np.zeros(weight.shape[1], f32)
    for row in range(len(out)):
        if row % CELL == 0 and row // CELL < len(cells):
            for column in range(CELL * cells.shape[1]):
                line[column] = cells[row // CELL, column // CELL]
        for column in range(len(line)):
            out[row, column] = line[column] * weight[row, column]
    return out


@kernel
def remove_column_means(images: Array, weight: Array) -> None:
    """In place, for [image, row, column]. A couch, a bowtie and side blades are the same all down a column."""
    rows, columns = weight.shape
    scale, mean = np.full(columns, 1e-30, f32), np.empty(columns, f32)
    for row in range(rows):
        for column in range(columns):
            scale[column] += weight[row, column]
    for image in images:
        mean[:] = 0
        for row in range(rows):
            for column in range(columns):
                mean[column] += weight[row, column] * image[row, column]
        mean /= scale
        for row in range(rows):
            for column in range(columns):
                image[row, column] -= mean[column]


@kernel
def frame_detail(line_integrals: Array, valid: Array) -> tuple[Array, Array]:
    """The band-passed frame, and which of its pixels are far enough from a gap or the window's edge."""
    rows, columns = valid.shape
    filled = line_integrals.copy()
    if valid.sum() < valid.size:
        # Each gap takes the value before it, or else after it, so that it has no edge of its own.
        known = valid.copy()
        for row in range(rows):
            for step, order in ((1, range(1, columns, 1)), (-1, range(columns - 2, -1, -1))):
                for column in order:
                    if known[row, column] < known[row, column - step]:
                        filled[row, column], known[row, column] = filled[row, column - step], 1
        for step, order in ((1, range(1, rows, 1)), (-1, range(rows - 2, -1, -1))):
            for row in order:
                if known[row, 0] < known[row - step, 0]:
                    filled[row], known[row, 0] = filled[row - step], 1
    trusted = np.zeros((rows, columns), f32)
    line = np.empty(columns, f32)
    for row in range(1, rows - 1):
        line[:] = 1
        for near in range(max(row - _SPOILT_PIXELS, 0), min(row + _SPOILT_PIXELS + 1, rows)):
            for column in range(columns):
                line[column] *= valid[near, column]
        for column in range(columns - 2 * _SPOILT_PIXELS):
            clear = f32(1)
            for step in range(2 * _SPOILT_PIXELS + 1):
                clear *= line[column + step]
            trusted[row, column + _SPOILT_PIXELS] = clear
    return bandpass(filled, FRAME_TAPS), trusted


@kernel
def disagreement(frame: Array, model: Array, valid: Array) -> float:
    """One less the local correlation, averaged so that a few strong edges cannot outvote the rest of the anatomy."""
    both = np.stack((frame, model))
    remove_column_means(both, valid)
    cross = blur(cell_sums(both[0], both[1], valid), _AGREEMENT_TAPS).reshape(-1)
    frame_energy = blur(cell_sums(both[0], both[0], valid), _AGREEMENT_TAPS).reshape(-1)
    model_energy = blur(cell_sums(both[1], both[1], valid), _AGREEMENT_TAPS).reshape(-1)
    agreed, total = 0.0, 0.0
    for cell in range(len(cross)):
        contrast = np.sqrt(frame_energy[cell]) * np.sqrt(model_energy[cell])
        if contrast > 0:
            agreed += cross[cell] / np.sqrt(contrast)
            total += np.sqrt(contrast)
    return 1 - agreed / total if total > 0 else 1.0
