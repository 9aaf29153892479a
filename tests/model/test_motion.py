import numpy as np
import pytest
from scipy import ndimage

from streamd.errors import InputError
from streamd.geometry.grid import Volume
from streamd.geometry.sampling import sample
from streamd.model.spline import spline_weights


def pose_field(model, pose):
    field = model.field([0, 0, 0, 0, *pose]) - model.field(np.zeros(13))
    return lambda offset_mm: sample(Volume(field, model.field_grid), np.add(model.motion.pivot_mm, offset_mm))


def test_shift_moves_everything_and_drift_only_the_target(model):
    at = pose_field(model, [1, 2, 3, 0, 0, 0, 0, 0, 4])
    assert at((0, 0, 0)) == pytest.approx((1, 2, 7), abs=1e-4)
    assert at((100, 0, 0)) == pytest.approx((1, 2, 3), abs=1e-4)


def test_a_rotation_about_z_carries_x_towards_y(model):
    assert pose_field(model, [0, 0, 0, 0, 0, 1, 0, 0, 0])((100, 0, 0)) == pytest.approx((0, 1.745, 0), abs=1e-3)


def test_followers_agree_with_the_field(model):
    weights = np.random.default_rng(0).normal(0, 2, 13)
    field = Volume(model.field(weights), model.field_grid)
    for follower in (model.target, *model.structures):
        start_mm = np.array(follower.reference_mm)
        assert start_mm + sample(field, start_mm) == pytest.approx(follower.position_mm(weights), abs=0.15)


@pytest.mark.parametrize("weights", [[1.0], [np.nan] * 13])
def test_wrong_weights_are_refused(model, weights):
    with pytest.raises(InputError, match="13 finite weights"):
        model.field(weights)


@pytest.mark.parametrize(("periodic", "mode", "last"), [(True, "grid-wrap", 9.9), (False, "mirror", 7)])
def test_the_spline_is_scipys(periodic, mode, last):
    samples = np.random.default_rng(0).random(8)
    control = ndimage.spline_filter1d(samples, mode=mode)
    for position in np.linspace(0, last, 23):
        indices, weights = spline_weights(position, 8, periodic)
        before, at, after = ndimage.map_coordinates(samples, [position + np.array([-1e-4, 0, 1e-4])], mode=mode)
        assert weights @ control[indices] == pytest.approx((at, (after - before) / 2e-4), abs=1e-4)
