"""The frames of one delivery against its planned beam: each frame's aperture, its output, and their running sum.

A frame holds what was given since the frame before it, and its header says where the delivery stood at its end.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from streamd.arrays import Array
from streamd.formats.unusable import UnusableImageError
from streamd.geometry.beam import Beam
from streamd.geometry.plane import Picture, Plane, Window
from streamd.portal.fluence import fluence
from streamd.portal.gamma_index import same_grid_pass_percent
from streamd.portal.judgement import WRONG_FIELD, Judgement, Limits, anomaly_faults
from streamd.portal.leaves import name_leaf
from streamd.portal.regions import Band, without_patient
from streamd.portal.response import BLURS_MM, Response, ResponseFit, Terms, shares_of
from streamd.wire.frames import PortalHeader
from streamd.wire.verdicts import Anomaly, Verdict

CINE_PIXEL_MM = 1.0
LEAF_TOLERANCE_MM = 0.8
_MARGIN_MM = 14.0
_BAND_SHARE = {False: 0.14, True: 0.22}  # Of the open field's level, in air and through the patient.
_MIN_AREA_MM2 = 2.0
_MAX_SHIFT_MM = 2.0  # The panel's sag, which is followed. A larger shift shows at the aperture's edges.
_ANGLE_SLACK_DEG = 1.0
_FIRST_FRAME_SHARE = 0.1  # Of the beam's monitor units: the most that a frame with none before it is taken to hold.
_BASELINE_FRAMES = 4
_SUMMED_FRAMES = 10  # Fewer, and the sum is no smoother than one frame.


@dataclass(frozen=True)
class Exposure:
    """The stretch of the beam that a frame holds, and the wider one that it may hold, as progress."""

    start: float
    stop: float
    earliest: float
    latest: float
    is_known: bool  # False for a first frame, and for one that follows a lost frame.


class Delivery:
    def __init__(self, beam: Beam, plane: Plane, response: Response | None, limits: Limits) -> None:
        self.beam, self.plane, self._limits, self._shares = beam, plane, limits, shares_of(response)
        self._calibration = response.weights if response and beam.has_meterset else None
        self._progress: float | None = None
        self._fit, self._weights = ResponseFit(), self._shares
        self._shift_mm = np.zeros(2)
        self._ratios: deque[float] = deque(maxlen=60)
        self._sums, self._summed = np.zeros((2, *plane.shape), np.float32), 0  # Expected, then measured.
        self._calibrated_sum = 0.0
        self.has_passed = False

    def _exposure(self, header: PortalHeader, follows: bool) -> Exposure:
        beam, last, by_mu = self.beam, self._progress, header.mu is not None and self.beam.has_meterset
        if header.mu is not None and by_mu:
            stop: float | None = beam.progress_at_mu(header.mu)
        elif np.ptp(beam.gantry_deg) > _ANGLE_SLACK_DEG:
            stop = beam.progress_at_gantry(header.gantry_deg, last or 0.0, _ANGLE_SLACK_DEG)
            if stop is None:
                raise _OffPlanError(f"The rest of beam {beam.number} does not pass gantry {header.gantry_deg:g}°.")
        elif all(
            np.ptp(each, axis=0).max() == 0 for each in (beam.jaws_mm, *(one.positions_mm for one in beam.layers))
        ):
            return Exposure(0, beam.end, 0, beam.end, is_known=False)
        else:
            raise UnusableImageError(
                "no_mu", f"The gantry stands still in beam {beam.number}; send `mu` with each frame."
            )
        assert stop is not None
        if last is None or last > stop:
            earliest = beam.progress_at_mu(beam.mu_at(stop) - _FIRST_FRAME_SHARE * beam.mu[-1])
            return Exposure(stop, stop, min(earliest, stop), stop + (0 if by_mu else stop - earliest), is_known=False)
        slack = (stop - last) * (0.1 if by_mu else 0.5)
        return Exposure(last if follows else stop, stop, last - slack, stop + slack, follows)

    def _plan_faults(self, header: PortalHeader, progress: float) -> dict[str, str]:
        beam = self.beam
        if header.mu is not None and beam.has_meterset:
            if header.mu > beam.mu[-1] * 1.02 + 0.5:
                return {"wrong_field": f"{header.mu:g} MU have been given, and beam {beam.number} has {beam.mu[-1]:g}."}
            near = beam.between(progress - 0.5, beam.progress_at_mu(header.mu + 0.002 * beam.mu[-1] + 0.1) + 0.5)
            middle, half = (near.gantry_deg.max() + near.gantry_deg.min()) / 2, np.ptp(near.gantry_deg) / 2
            if np.ptp(beam.gantry_deg) and abs((header.gantry_deg - middle + 180) % 360 - 180) > half + 3:
                return {"gantry": f"The gantry is at {header.gantry_deg:g}°, and should be near {middle % 360:.0f}°."}
        return {}

    def _window(self, part: Beam, thumbnail: Picture) -> Window:
        """Round both the planned aperture and whatever is bright."""
        low, high = thumbnail.values.min(), thumbnail.values.max()
        lit = (fluence(part.ever_open(), thumbnail.plane) > 0.02) | (thumbnail.values > low + 0.15 * (high - low))
        factor = thumbnail.plane.pixel_mm[0] / self.plane.pixel_mm[0]
        rows, columns = (
            slice(int(each.start * factor), min(math.ceil(each.stop * factor), side))
            for each, side in zip(thumbnail.plane.window_around(lit, _MARGIN_MM), self.plane.shape, strict=True)
        )
        return rows, columns

    def _shifted(self, window: Window) -> Plane:
        plane = self.plane.cropped(window)
        x_mm, y_mm = (plane.centre_mm - self._shift_mm).tolist()
        return replace(plane, centre_mm=(x_mm, y_mm))

    def _follow_shift(self, expected: Picture, measured: Array, share: float) -> None:
        down, across = (each.ravel() for each in np.gradient(expected.values, *expected.plane.pixel_mm[::-1]))
        slopes, peak = np.array([across, down], float), float(expected.values.max())
        difference = np.clip(expected.values - measured, -0.3 * peak, 0.3 * peak).ravel()
        step_mm = np.linalg.solve(slopes @ slopes.T + np.eye(2) * (peak**2 + 1e-300), slopes @ difference)
        self._shift_mm = np.clip(self._shift_mm + share * step_mm, -_MAX_SHIFT_MM, _MAX_SHIFT_MM)

    def _expect(self, part: Beam, window: Window, seen: Array, patient: bool) -> tuple[Terms, Array, Picture, Array]:
        """The terms, their weights, the expected frame and the measured one, with an open field at 1."""
        plane = self._shifted(window)
        terms = Terms(part, plane)
        if patient:
            seen = without_patient(seen, Picture(terms.image(self._weights), plane))
        weights = (
            self._fit.plus(terms, seen).weights(self._shares) if self._fit.images < _BASELINE_FRAMES else self._weights
        )
        if not weights[: len(BLURS_MM)].sum() > 0:
            weights = self._shares
        weights = weights / (terms.mu * weights[: len(BLURS_MM)].sum())
        expected = terms.image(weights)
        return terms, weights, Picture(expected, plane), seen / np.float32(_gain(expected, seen))

    def _output_faults(self, ratio: float, verdict: Verdict) -> dict[str, str]:
        """The median of three frames, against a tolerance that widens if the frames themselves are unsteady."""
        self._ratios.append(ratio)
        verdict.output_ratio = ratio
        if len(self._ratios) < 3:
            return {}
        steps = np.abs(np.diff(self._ratios))
        unsteady = 3.5 * float(np.median(steps)) * (1 + 6 / len(steps))
        recent = float(np.median(list(self._ratios)[-3:]))
        return self._limits.output_faults(recent) if abs(recent - 1) > unsteady else {}

    def _sum_faults(self, verdict: Verdict, reported: Plane, last: bool) -> dict[str, str]:
        if self._summed < _SUMMED_FRAMES or not (peak := float(self._sums[0].max())) > 0:
            return {}
        window = self.plane.window_around(self._sums[0] > 0.05 * peak, 5)
        expected, measured = Picture(self._sums[0], self.plane).cropped(window), self._sums[1][window]
        ratio = _gain(expected.values, measured)
        anomalies = Band.around(expected, peak, 1.5, 0.08, 0.06).anomalies(measured / ratio, 6, reported)
        for anomaly in anomalies:
            name_leaf(anomaly, reported, self.beam, 0, self._progress or 0)
        verdict.anomalies += anomalies
        faults = anomaly_faults("running_sum", anomalies)
        if last:
            verdict.output_ratio = ratio * self._calibrated_sum / self._summed
            verdict.gamma_pass_percent = same_grid_pass_percent(expected, measured / ratio, self._limits.gamma)
            faults |= self._limits.output_faults(verdict.output_ratio)
        return faults

    def judge_blank(self, header: PortalHeader, follows: bool) -> bool:
        """True if the plan gives next to nothing in this frame, so that it is rightly empty."""
        exposure, thumbnail = self._exposure(header, follows), self.plane.binned(2)
        given = fluence(self.beam.between(exposure.start, exposure.stop), thumbnail).sum() * thumbnail.pixel_area_mm2
        is_blank = self.has_passed and exposure.is_known and given < 1e-3 * self.beam.mu[-1]
        self._progress = exposure.stop if is_blank else self._progress
        return bool(is_blank)

    def judge(
        self, picture: Picture, thumbnail: Picture, header: PortalHeader, follows: bool, reported: Plane
    ) -> Judgement:
        """`picture` is on this delivery's plane. `follows` says that the frame before it was judged too."""
        patient, beam = header.patient_in_beam, self.beam
        judged = "aperture" if patient else "relative_dose" if self._calibration is None else "dose"
        verdict = Verdict(judged=judged, beam=beam.number)  # type: ignore[arg-type]
        try:
            exposure = self._exposure(header, follows)
        except _OffPlanError as error:
            return Judgement(verdict.conclude({"wrong_field": str(error)}))
        self._progress = exposure.stop
        possible, part = beam.between(exposure.earliest, exposure.latest), beam.between(exposure.start, exposure.stop)
        has_dose = exposure.is_known and part.mu[-1] > part.mu[0]
        part = part if part.mu[-1] > part.mu[0] else part.ever_open()
        window = self._window(possible, thumbnail)
        seen = picture.values[window]
        for _ in range(0 if self.has_passed else 3):
            self._follow_shift(*self._expect(part, window, seen, patient)[2:], share=1.0)
        terms, weights, expected, measured = self._expect(part, window, seen, patient)
        margin = _BAND_SHARE[patient]
        least, most = (
            expected.values + terms.change_to(still.widened(mm, mm), weights)
            for still, mm in ((possible.always_open(), -LEAF_TOLERANCE_MM), (possible.ever_open(), LEAF_TOLERANCE_MM))
        )
        band = Band(expected, least - margin, most + margin, peak=1.0, least_share=1.0)
        on_beam = replace(reported, centre_mm=(-self._shift_mm[0], -self._shift_mm[1]))
        verdict.anomalies = anomalies = band.anomalies(measured, _MIN_AREA_MM2, on_beam)
        for anomaly in anomalies:
            name_leaf(anomaly, on_beam, beam, exposure.start, exposure.stop)
        faults = self._plan_faults(header, exposure.stop) | _aperture_faults(anomalies, expected)
        verdict.shift_mm = float(self._shift_mm[0]), float(self._shift_mm[1])
        is_sound = not faults
        if is_sound:
            self.has_passed = True
            self._follow_shift(expected, measured, share=0.15)
        if has_dose and not patient:
            faults |= self._judge_dose(terms, seen, window, is_sound, verdict)
        elif is_sound and patient:
            self._learn(terms, measured * np.float32(terms.mu))
        if not patient:
            faults |= self._sum_faults(verdict, reported, header.last)
        if header.last and beam.mu_at(exposure.latest) < 0.97 * beam.mu[-1] and exposure.stop < beam.end:
            faults["incomplete"] = (
                f"The delivery ended after {100 * beam.mu_at(exposure.stop) / beam.mu[-1]:.0f}% of the beam."
            )
        return Judgement(verdict.conclude(faults), expected, measured, on_beam.mm_from_pixel)

    def _learn(self, terms: Terms, seen: Array) -> None:
        self._fit = self._fit.plus(terms, seen)
        self._weights = self._fit.weights(self._shares)

    def _judge_dose(
        self, terms: Terms, seen: Array, window: Window, is_sound: bool, verdict: Verdict
    ) -> dict[str, str]:
        """Without a calibrated response, the delivery's own earlier frames are the measure."""
        is_baseline = self._fit.images < _BASELINE_FRAMES
        if is_baseline and is_sound:
            self._learn(terms, seen)
        if not self._fit.images:
            return {}
        expected = terms.image(self._weights)
        ratio = _gain(expected, seen)
        if (
            is_sound
            and not is_baseline
            and abs(ratio - 1) < max(0.02, 2 * np.median(np.abs(np.diff([1, 1, *self._ratios]))))
        ):
            self._learn(terms, seen)
        calibrated = 1.0 if self._calibration is None else _gain(terms.image(self._calibration), expected)
        self._sums[0][window] += expected
        self._sums[1][window] += seen
        self._summed, self._calibrated_sum = self._summed + 1, self._calibrated_sum + calibrated
        return self._output_faults(ratio * calibrated, verdict)


class _OffPlanError(Exception):
    pass


def _gain(expected: Array, measured: Array) -> float:
    """The ratio of doses over the field and its penumbra, which a small shift or blur does not change."""
    near = expected > 0.05 * expected.max()
    return max(float(measured.sum(where=near, dtype=float) / (expected.sum(where=near, dtype=float) + 1e-30)), 1e-30)


def _aperture_faults(anomalies: list[Anomaly], expected: Picture) -> dict[str, str]:
    open_mm2 = float(expected.values.sum(where=expected.values > 0.2)) * expected.plane.pixel_area_mm2
    leaves = {each.leaf.pair for each in anomalies if each.leaf}
    is_wrong = sum(each.area_mm2 for each in anomalies) > 0.3 * open_mm2 and len(leaves) != 1
    return (WRONG_FIELD if is_wrong else {}) | anomaly_faults("aperture", anomalies)
