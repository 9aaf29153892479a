"""Check an imager profile against frames of a ball at a known place, and name what is wrong with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from streamd.arrays import Array, Triple
from streamd.errors import InputError
from streamd.geometry.imager import Imager
from streamd.wire.frames import Frame

TOLERANCE_MM = 0.5  # RMS, at the isocentre.
_BALL_SIGMA_MM = 2.5  # On the panel: suits balls of 3 to 12 mm.
_MIN_FRAMES, _MIN_ARC_DEG, _MIN_OFFSET_MM = 6, 80.0, 5.0
# A fault must explain this much to be named, and one that can take any size must explain more.
_FAULT_COST_MM, _FITTED_COST_MM = 0.04, 0.12


@dataclass(frozen=True)
class BallTest:
    frames: int
    rms_mm: float  # With the profile as it is.
    faults: dict[str, str]
    corrected_rms_mm: float


def _find_ball(frame: Frame, pixel_mm: float) -> Array | None:
    """From the panel's centre: along the columns, and up the rows."""
    values = frame.pixels.astype(np.float32)
    if frame.header.signal == "counts":
        values = -np.log(np.maximum(values, 1e-3 * values.max() + 1e-30))
    step = max(1, int(_BALL_SIGMA_MM / 3 / pixel_mm))
    rows, columns = values.shape[0] // step, values.shape[1] // step
    small, sigma = (
        values[: rows * step, : columns * step].reshape(rows, step, columns, step).mean(axis=(1, 3)),
        _BALL_SIGMA_MM / pixel_mm / step,
    )
    smooth = ndimage.gaussian_filter(ndimage.median_filter(small, 3), sigma)
    # The weaker of the two curvatures, which a rod or a blade's edge lacks.
    (yy, yx), (_, xx) = (np.gradient(each) for each in np.gradient(smooth))
    roundness = -(xx + yy) / 2 - np.hypot((xx - yy) / 2, yx)
    row, column = np.unravel_index(roundness.argmax(), roundness.shape)
    reach = round(4 * sigma)
    if not (
        reach <= row < rows - reach
        and reach <= column < columns - reach
        and roundness.max() > 12 * np.median(np.abs(roundness))
    ):
        return None
    near = smooth[row - reach : row + reach + 1, column - reach : column + reach + 1]
    down, across = ndimage.center_of_mass(np.maximum(near - (near.max() + np.median(near)) / 2, 0))
    centre = (np.array([column + across, row + down]) - reach + 0.5) * step - np.array(values.shape[::-1]) / 2
    return centre * (pixel_mm, -pixel_mm)


def _angle_faults(sense: int, turn_deg: int) -> dict[str, str]:
    if sense < 0 and turn_deg == 180:
        return {"angle_sense": "The angles are on Varian's scale; send 180° less each."}
    faults = {"angle_sense": "The gantry angles run the wrong way; negate them."} if sense < 0 else {}
    return faults | (
        {"angle_offset": f"The kV source stands {turn_deg:+d}° from where source_offset_deg puts it."}
        if turn_deg
        else {}
    )


def _scale_fault(scale: float) -> dict[str, str]:
    if min(abs(scale / 10 - 1), abs(scale * 10 - 1)) < 0.1:
        return {"cm_for_mm": "Distances are tenfold off: the ball's offset or the pixel size is in centimetres."}
    return {
        "magnification": f"The ball's shadow moves {scale:.3f} times as far as it should; check sdd_mm and pixel_mm."
    }


def _offset_fault(error_mm: Array, stated_mm: Array) -> dict[str, str]:
    found_mm = stated_mm + error_mm
    words = f"[{found_mm[0]:.1f}, {found_mm[1]:.1f}] mm, and not [{stated_mm[0]:.1f}, {stated_mm[1]:.1f}]"
    if np.hypot(*stated_mm) > 1 and np.hypot(*(found_mm - 10 * stated_mm)) < 0.3 * np.hypot(*stated_mm) + 1:
        return {"cm_for_mm": f"The panel's offset is in centimetres: it is {words}."}
    return {"panel_offset": f"The panel's offset is {words}."}


def ball_test(frames: Iterable[Frame], imager: Imager, ball_iec_mm: Triple) -> BallTest:
    x_mm, y_mm, z_mm = np.abs(ball_iec_mm)
    if (
        min(x_mm, y_mm, z_mm, abs(x_mm - z_mm)) < 0.1 * max(x_mm, y_mm, z_mm)
        or max(x_mm, y_mm, z_mm) < _MIN_OFFSET_MM / 10
    ):
        raise InputError(
            "Some faults would look alike for a ball there; offset it unequally on all three axes, such as 30,20,-12."
        )
    sightings = [
        (frame.header.gantry_deg, *found, *(frame.header.panel_offset_mm or imager.panel_offset_mm))
        for frame in frames
        if (found := _find_ball(frame, imager.pixel_mm * imager.columns / frame.pixels.shape[1])) is not None
    ]
    table = np.reshape(sightings, (-1, 5))
    gantry_deg, seen_mm, stated_mm = table[:, 0], table[:, 1:3], table[:, 3:]
    if (
        len(table) < _MIN_FRAMES
        or 360 - np.diff(ordered := np.sort(gantry_deg % 360), append=ordered[0] + 360).max() < _MIN_ARC_DEG
    ):
        raise InputError(
            f"A dark ball shows in {len(table)} frames; it must in {_MIN_FRAMES}, over {_MIN_ARC_DEG:g}° or more."
        )
    explanations = []
    for sense, turn_deg, across, up, free_scale, free_offset in product(
        (1, -1), (0, 90, -90, 180), (1, -1), (1, -1), (0, 1), (0, 1)
    ):
        best = None
        for unit in (1, 10) if free_scale else (1,):  # Magnification varies with the ball's true distance.
            ball_mm = (unit * ball_iec_mm[0], unit * ball_iec_mm[1], unit * ball_iec_mm[2])
            expected = np.ravel([imager.view(sense * each + turn_deg).project_mm(ball_mm) for each in gantry_deg])
            misses = (seen_mm * (across, up) + stated_mm).ravel() - expected
            design = np.column_stack([free_scale * expected, free_offset * np.tile(np.eye(2), (len(table), 1))])
            fitted = np.linalg.lstsq(design, misses)[0]
            rms_mm = float(np.sqrt(2 * np.mean((misses - design @ fitted) ** 2))) / imager.magnification
            if fitted[0] > -1 and (best is None or rms_mm < best[0]):
                best = rms_mm, unit * (1 + fitted[0]), -fitted[1:]
        if best:
            faults = _angle_faults(sense, turn_deg)
            faults |= {"flipped_columns": "The frames are mirrored left to right."} if across < 0 else {}
            faults |= {"flipped_rows": "The frames are upside down."} if up < 0 else {}
            cost_mm = best[0] + _FAULT_COST_MM * len(faults) + _FITTED_COST_MM * (free_scale + free_offset)
            faults |= _scale_fault(best[1]) if free_scale else {}
            faults |= _offset_fault(best[2], stated_mm.mean(axis=0)) if free_offset else {}
            explanations.append((cost_mm, best[0], faults))
    as_given_mm, (_, rms_mm, faults) = explanations[0][1], min(explanations, key=lambda each: each[0])
    if as_given_mm <= TOLERANCE_MM:
        return BallTest(len(table), as_given_mm, {}, as_given_mm)
    if rms_mm > 2 * TOLERANCE_MM or not faults:
        faults = {"unexplained": "No usual fault explains the ball's path; check its offset, and the angles."}
    return BallTest(len(table), as_given_mm, faults, rms_mm)
