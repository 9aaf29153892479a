"""The part of the deviations that a slightly misplaced leaf or jaw explains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamd.arrays import Array
from streamd.kernels import kernel
from streamd.portal.deviations import Field

MAX_LEAF_FIT_MM = 0.3  # A larger offset is a fault, and must stay in the deviations.
_OFFSET_SD_MM = 0.02
_REACH_MM = 15.0  # Over which an offset stays about the same. A shorter reach would take anomalies with it.


@kernel
def _fit_down_columns(
    percent: Array, known: Array, along: Array, across: Array, keep: float, stiffness: float, out: Array
) -> float:
    """Fit two offsets down each column, in a window that fades by `keep` a pixel. Returns the largest along it."""
    rows, columns = percent.shape
    fade, prior, cap = np.float32(keep), np.float32(stiffness), np.float32(MAX_LEAF_FIT_MM)
    above = np.zeros((rows + 1, 5, columns), np.float32)
    for row in range(rows):
        w, a, b, d, last, sums = known[row], along[row], across[row], percent[row], above[row], above[row + 1]
        for at in range(columns):
            sums[0, at] = fade * last[0, at] + w[at] * a[at] * a[at]
            sums[1, at] = fade * last[1, at] + w[at] * a[at] * b[at]
        for at in range(columns):
            sums[2, at] = fade * last[2, at] + w[at] * b[at] * b[at]
        for at in range(columns):
            sums[3, at] = fade * last[3, at] + w[at] * a[at] * d[at]
            sums[4, at] = fade * last[4, at] + w[at] * b[at] * d[at]
    below, both = np.zeros((5, columns), np.float32), np.empty((5, columns), np.float32)
    first, second, largest = np.empty(columns, np.float32), np.empty(columns, np.float32), np.zeros(columns, np.float32)
    for row in range(rows - 1, -1, -1):
        for term in range(5):
            upto, before, later, total = above[row + 1, term], above[row, term], below[term], both[term]
            for at in range(columns):
                total[at] = upto[at] + fade * later[at]
                later[at] = total[at] - fade * before[at]
        aa, ab, bb, ad, bd = both[0], both[1], both[2], both[3], both[4]
        for at in range(columns):
            inverse = np.float32(1) / ((aa[at] + prior) * (bb[at] + prior) - ab[at] * ab[at])
            first[at] = min(max(((bb[at] + prior) * ad[at] - ab[at] * bd[at]) * inverse, -cap), cap)
            second[at] = min(max(((aa[at] + prior) * bd[at] - ab[at] * ad[at]) * inverse, -cap), cap)
        w, a, b, d, left = known[row], along[row], across[row], percent[row], out[row]
        for at in range(columns):
            left[at] = d[at] - first[at] * a[at] - second[at] * b[at]
            largest[at] = max(largest[at], abs(first[at]) if w[at] * a[at] * a[at] > prior else np.float32(0))
    return float(largest.max())


@dataclass(frozen=True, kw_only=True)
class LeafFit:
    """Each line of pixels along the leaves' travel is fitted alone, so the leaves' boundaries need not be known."""

    along_rows: bool  # The leaves travel from column to column.
    pixel_variance: float

    def residual(self, field: Field, percent: Array, known: Array) -> tuple[Array, float]:
        """The deviations that are left, and the largest offset along the leaves in millimetres."""
        turn = np.transpose if self.along_rows else np.asarray
        percent, weights = (np.ascontiguousarray(turn(each), np.float32) for each in (percent, known))
        along, across = field.turned_slopes if self.along_rows else field.slopes[::-1]
        keep, out = np.exp(-field.plane.pixel_mm[not self.along_rows] / _REACH_MM), np.empty_like(percent)
        stiffness = self.pixel_variance / _OFFSET_SD_MM**2
        largest_mm = _fit_down_columns(percent, weights, along, across, keep, stiffness, out)
        return np.ascontiguousarray(turn(out)), largest_mm


def choose_leaf_fit(field: Field, deviations: Sequence[Array]) -> LeafFit:
    """The leaves travel in the direction in which the fit leaves less."""
    squares = np.square([each.ravel()[field.sample] for each in deviations])
    variance = max(float(np.nanmedian(squares)) / 0.455, 1e-3)
    pairs = [(np.nan_to_num(each), field.inside & ~np.isnan(each)) for each in deviations]

    def misfit(fit: LeafFit) -> float:
        left = np.array([fit.residual(field, *pair)[0].ravel()[field.pixels[::3]] for pair in pairs])
        return float(np.log1p(left**2 / (9 * variance)).mean())

    return min((LeafFit(along_rows=way, pixel_variance=variance) for way in (True, False)), key=misfit)
