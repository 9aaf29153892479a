"""The adaptive estimator's model: band-passed views of the target's surroundings at every angle and depth of breath.

It is bilinear too: a view is rotational spline weights times respiratory spline weights times these images.
"""

from dataclasses import dataclass

from streamd.arrays import Array, Pair, Triple
from streamd.geometry.imager import Panel

SIDE_MODES = 2  # Motion modes after the first, which enter through derivative images.
LINE_INTEGRAL_PER_COUNT = 1e-4  # Of the int16 images.
MID_DEPTH = 0.5


@dataclass(frozen=True, kw_only=True)
class Atlas:
    """Depth runs from 0 at the 4D CT's end-exhale to 1 at its end-inhale, along the first motion mode."""

    anchor_iec_mm: Triple  # The target at mid depth. The window follows its shadow, so it interpolates without blur.
    window: Panel  # Its offset is from that shadow.
    rows_in_scan: tuple[int, int]  # The rays of other rows leave the CT through its ends.
    depth_range: Pair  # Of the first and last knots.
    scores_at_exhale: Array  # [mode]
    scores_per_breath: Array  # [mode, 1 + SIDE_MODES]: per unit of depth, and per standard deviation of a side mode.
    side_modes_per_flow: Array  # Hysteresis: their usual values per unit of depth a second.
    views: Array  # [angle, depth, row, column]: control points along both.
    side_modes: Array  # [angle, depth, SIDE_MODES, row, column]
    tilt: Array  # [angle, row, column]: the change per degree about the panel's u axis.
    # Patches are [angle, kind, 2, 2, row, column], sampled at half-pixel phases around the target's shadow.
    target_patch: Array  # The change per millimetre along u, then along +Y, then the target's own shadow.
    neighbourhood_patch: Array  # The same two changes for the lung around it.
