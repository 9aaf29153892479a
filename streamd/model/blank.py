"""A tiny model of nobody, whose arrays have a real one's types. Kernels can be compiled on it before any training."""

import numpy as np

from streamd.arrays import Array
from streamd.geometry.grid import Grid, Volume
from streamd.geometry.imager import Imager
from streamd.geometry.room import Placement
from streamd.model.atlas import SIDE_MODES, Atlas
from streamd.model.linear import LinearModel
from streamd.model.motion import POSE_WEIGHTS, Follower, MotionModel
from streamd.model.patient import PatientModel

_ORIGIN = (0.0, 0.0, 0.0)
_KNOTS, _MODES, _SIDE = 4, 3, 32


def _mapped(dtype: type, *shape: int) -> Array:
    """Read-only, as a model file's arrays are."""
    values: Array = np.random.default_rng(0).uniform(0, 9, shape).astype(dtype)
    values.flags.writeable = False
    return values


def blank_model() -> PatientModel:
    imager = Imager(sad_mm=1000, sdd_mm=1500, rows=2 * _SIDE, columns=2 * _SIDE, pixel_mm=2, source_offset_deg=0)
    grid, window = Grid(_ORIGIN, (5.0, 5.0, 5.0), (2, 2, 2)), imager.panel.binned(2)
    return PatientModel(
        imager=imager,
        calibration=None,
        placement=Placement(_ORIGIN, "HFS"),
        phase_labels=["0"],
        reference_phase="0",
        exhale_phase="0",
        reference_hu=Volume(_mapped(np.int16, *grid.shape), grid),
        motion=MotionModel(
            grid=grid,
            mean=_mapped(np.float32, *grid.shape, 3),
            modes=_mapped(np.float32, _MODES, *grid.shape, 3),
            phase_scores=_mapped(np.float64, 1, _MODES),
            explained_variance=[],
            drift_share=_mapped(np.float32, *grid.shape),
            pivot_mm=_ORIGIN,
        ),
        target=Follower("", _ORIGIN, _ORIGIN, _mapped(np.float64, 3, _MODES + POSE_WEIGHTS)),
        structures=[],
        bilinear=LinearModel(
            panel=window,
            images=_mapped(np.float32, _KNOTS, 1, _SIDE, _SIDE),
            regression=_mapped(np.float64, _KNOTS, _MODES, 1),
        ),
        static=None,
        atlas=Atlas(
            anchor_iec_mm=_ORIGIN,
            window=window,
            rows_in_scan=(0, _SIDE),
            depth_range=(0.0, 1.0),
            scores_at_exhale=_mapped(np.float64, _MODES),
            scores_per_breath=_mapped(np.float64, _MODES, 1 + SIDE_MODES),
            side_modes_per_flow=_mapped(np.float64, SIDE_MODES),
            views=_mapped(np.int16, _KNOTS, _KNOTS, _SIDE, _SIDE),
            side_modes=_mapped(np.int16, _KNOTS, _KNOTS, SIDE_MODES, _SIDE, _SIDE),
            tilt=_mapped(np.int16, _KNOTS, _SIDE, _SIDE),
            target_patch=_mapped(np.int16, _KNOTS, 3, 2, 2, 8, 8),
            neighbourhood_patch=_mapped(np.int16, _KNOTS, 2, 2, 2, 8, 8),
        ),
    )
