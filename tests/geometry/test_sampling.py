import numpy as np
import pytest
from scipy import ndimage

from streamd.geometry.grid import Grid, Volume
from streamd.geometry.sampling import invert, sample, warp
from tests.helpers import ball


def test_sampling_agrees_with_scipy_inside_and_beyond_the_grid():
    rng = np.random.default_rng(0)
    volume = Volume(rng.random((5, 6, 7)), Grid((1, 2, 3), (2, 1, 3), (5, 6, 7)))
    points_mm = rng.uniform(-3, 20, (500, 3))
    expected = ndimage.map_coordinates(volume.values, volume.grid.index_xyz(points_mm).T[::-1], order=1, mode="nearest")
    assert sample(volume, points_mm) == pytest.approx(expected, abs=1e-5)


def test_warping_by_the_inverse_carries_an_image_along_the_field():
    image = ball((10, 0, 20))
    field = Volume(image.grid.points_mm() * (0, 0, 0.2) + (3, -2, 0), image.grid)
    moved = warp(image, invert(field), image.grid).values
    centroid_mm = np.average(image.grid.points_mm().reshape(-1, 3), axis=0, weights=moved.ravel())
    assert centroid_mm == pytest.approx((13, -2, 24), abs=0.05)


def test_coarsening_keeps_positions():
    grid = Grid((1, 2, 3), (0.7, 1, 3), (4, 9, 10))
    coarse = Volume(grid.points_mm(), grid).coarsened(2.1)
    assert coarse.grid.shape == (4, 4, 3)
    assert coarse.values == pytest.approx(coarse.grid.points_mm(), abs=1e-5)
