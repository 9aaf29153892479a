"""The paper's surrogate models. At any angle, a frame is a weighted sum of a few respiratory images."""

from dataclasses import dataclass

import numpy as np

from streamd.arrays import Array
from streamd.geometry.imager import Panel
from streamd.model.spline import spline_weights

# A static model still fits this far from the angle that it was trained for.
STATIC_TOLERANCE_DEG = 1.0
_ONLY_THE_FIRST = np.array([1, 0, 0, 0], np.float32)


@dataclass(frozen=True, kw_only=True)
class LinearModel:
    """The bilinear model or, with `static_source_deg`, one linear model for each of those angles.

    For the bilinear model, `images` is the model tensor multiplied by the control points of the rotational weights'
    spline, so a frame touches four slabs whatever the rotational rank.
    """

    panel: Panel
    images: Array  # [slab, respiratory weight, row, column]; the first weight is the mean image's.
    regression: Array  # [slab, mode, respiratory weight], on weights divided by the first.
    static_source_deg: list[float] | None = None

    def rotational_weights(self, source_deg: float) -> tuple[Array, Array] | None:
        """Four slabs and their weights, or nothing where a static model was not trained."""
        if self.static_source_deg is None:
            slabs, weights = spline_weights(source_deg / 360 * len(self.images), len(self.images), True)
            return slabs, weights[0]
        off_deg = np.abs((np.array(self.static_source_deg) - source_deg + 180) % 360 - 180)
        return (np.full(4, off_deg.argmin()), _ONLY_THE_FIRST) if off_deg.min() <= STATIC_TOLERANCE_DEG else None
