"""Every expected value here was worked out by hand."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from streamd.geometry.grid import Volume
from streamd.geometry.imager import BUILT_IN_IMAGERS, Panel, View
from streamd.geometry.projector import Projector, attenuation
from streamd.geometry.room import Placement
from tests.helpers import ball

TRUEBEAM = BUILT_IN_IMAGERS["truebeam"]
PANEL = Panel(rows=101, columns=121, pixel_mm=1.0)


def shadow(centre_mm, view, position="HFS", panel=PANEL):
    image = Projector(ball(centre_mm), Placement((0, 0, 0), position)).project(view, panel)
    return tuple(float((index * image).sum() / image.sum()) for index in np.indices(image.shape))


@pytest.mark.parametrize(
    ("position", "iec_mm"), [("HFS", (1, 3, -2)), ("FFS", (-1, -3, -2)), ("HFP", (-1, 3, 2)), ("FFP", (1, -3, 2))]
)
def test_patient_positions(position, iec_mm):
    placement = Placement((10, 20, 30), position)
    assert placement.to_iec((11, 22, 33)) == approx(iec_mm)
    assert placement.to_patient(iec_mm) == approx((11, 22, 33))


@pytest.mark.parametrize(("imager", "source_deg"), [("truebeam", 280), ("xvi", 100), ("vero", 55)])
def test_source_angles(imager, source_deg):
    assert BUILT_IN_IMAGERS[imager].view(10 - 720).source_deg == approx(source_deg)


def test_from_above_the_patients_left_is_right_and_the_head_is_up():
    assert shadow((20, 0, 10), TRUEBEAM.view(90)) == approx((50 - 15, 60 + 30), abs=0.05)


def test_from_the_patients_left_the_back_is_right():
    assert shadow((0, 20, 0), View(1000, 1500, 90)) == approx((50, 60 + 30), abs=0.05)


def test_feet_first_turns_the_image_half_round():
    assert shadow((20, 0, 10), View(1000, 1500, 0), "FFS") == approx((50 + 15, 60 - 30), abs=0.05)


def test_nearer_the_source_is_magnified_more():
    assert shadow((0, -40, 24), View(1000, 1500, 0))[0] == approx(50 - 24 * 1500 / 960, abs=0.05)


def test_a_panel_moved_along_u_and_up_sees_the_isocentre_left_and_down():
    moved = Panel(rows=101, columns=121, pixel_mm=1.0, offset_mm=(25, 10))
    assert shadow((0, 0, 0), View(1000, 1500, 0), panel=moved) == approx((60, 35), abs=0.05)
    assert moved.corner_in(PANEL) == approx((-10, 25))


@pytest.mark.parametrize("source_deg", [0, 31, 45, 90, 200])
def test_a_water_ball_attenuates_by_its_diameter(source_deg):
    shape = ball((0, 0, 0), radius_mm=40)
    water = attenuation(Volume(1000 * shape.values - 1000, shape.grid))
    image = Projector(water, Placement((0, 0, 0), "HFS")).project(View(1000, 1500, source_deg), PANEL)
    assert image[50, 60] == approx(0.02 * 80, rel=0.005)


def test_a_patient_moved_along_u_is_seen_from_a_smaller_angle():
    source_deg, window = View(1000, 1500, 0).seen_by_moved_patient((0, 0, 0), (10, 4, 0), PANEL)
    assert source_deg == approx(360 - 0.573, abs=0.001)
    assert window.offset_mm == approx((15, 6))
