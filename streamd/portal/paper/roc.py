"""Anomalies to insert, and how well a statistic tells images with them from images without."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from streamd.arrays import Array
from streamd.geometry.plane import Window


@dataclass(frozen=True)
class AnomalyKind:
    x_pixels: int  # Along the jaws' direction.
    y_pixels: int
    percent: int

    def __str__(self) -> str:
        return f"{self.x_pixels}×{self.y_pixels}, {self.percent}%"


ANOMALIES = [
    AnomalyKind(x, y, percent)
    for x, y in ((3, 3), (6, 6), (13, 6), (13, 13), (26, 26), (53, 53))
    for percent in (1, 2, 5, 10)
]


def places_for(inside: Array, rows: int, columns: int) -> Array:
    """The top left corners of the rectangles that lie wholly above the threshold."""
    fits = ndimage.minimum_filter(inside, (rows, columns), mode="constant")
    return np.argwhere(fits) - (rows // 2, columns // 2)


def with_anomaly(values: Array, window: Window, percent: float) -> Array:
    changed = values.copy()
    changed[window] *= 1 + percent / 100
    return changed


def roc_curve(good: Array, bad: Array) -> tuple[Array, Array]:
    """For a statistic that is high in good images: the shares of bad and of good images passed, as the cutoff falls."""
    cutoffs = np.append(np.inf, np.unique(np.concatenate([good, bad]))[::-1])
    passed_bad, passed_good = (1 - np.searchsorted(np.sort(each), cutoffs) / len(each) for each in (bad, good))
    return passed_bad, passed_good


def best_accuracy_percent(good: Array, bad: Array) -> float:
    passed_bad, passed_good = roc_curve(good, bad)
    return float(50 * (1 + passed_good - passed_bad).max())
