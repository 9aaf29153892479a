"""One frame, from pixels to a position, beside the paper's formulation in float32 NumPy and BLAS."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import make_interp_spline

from simulators.arc import ArcSpec
from simulators.bench.rows import Row, median_ms
from simulators.bench.subject import IMAGER, PATIENT, RATE_HZ, patient, registered, room_arc
from simulators.demo import built_in_arc
from streamd.arrays import Array
from streamd.formats.imager_file import ImagerProfile
from streamd.geometry.imager import Panel
from streamd.model.patient import PatientModel
from streamd.tracking.tracker import Tracker, TrackerSettings
from streamd.training.surrogate import Hosvd, even_views, project_phases
from streamd.training.train import TrainingOptions, train
from streamd.wire.frames import Frame


def _paper_formulation(model: PatientModel, panel: Panel) -> Callable[[Frame], Array]:
    """Equations 4 and 5 as written: interpolate b, multiply it into the tensor, solve for a, regress."""
    options = TrainingOptions()
    drrs = project_phases(registered().phases_mu, model.placement, even_views(IMAGER, options.angles), panel)
    ranks = (options.respiratory_rank, options.rotational_rank)
    hosvd = Hosvd.of(drrs, model.motion.phase_scores, ranks, options.ridge)
    closed = np.vstack([hosvd.rotational, hosvd.rotational[:1]])
    spline = make_interp_spline(np.linspace(0, 360, len(closed)), closed, bc_type="periodic")
    binning = round(panel.pixel_mm / IMAGER.pixel_mm)
    top = round(panel.corner_in(IMAGER.panel)[0])

    def locate(frame: Frame) -> Array:
        counts = frame.pixels[top : top + binning * panel.rows].astype(np.float32)
        if binning > 1:
            counts = counts.reshape(panel.rows, binning, panel.columns, binning).mean(axis=(1, 3))
        line_integrals = -np.log(np.maximum(counts, 1) / np.float32(IMAGER.air_counts)).ravel()
        rotational = spline(IMAGER.view(frame.header.gantry_deg).source_deg).astype(np.float32)
        basis = np.tensordot(rotational, hosvd.tensor, 1).reshape(hosvd.tensor.shape[1], -1)
        respiratory = np.linalg.solve(basis @ basis.T, basis @ line_integrals)
        return model.target.position_mm(model.motion.weights_of(hosvd.regression @ respiratory / respiratory[0]))

    return locate


def _stepper(model: PatientModel, estimator: str, frames: list[Frame]) -> Callable[[int], object]:
    Tracker(model, TrackerSettings(estimator=estimator)).step(frames[0])
    tracker = Tracker(model, TrackerSettings(estimator=estimator))
    return lambda index: tracker.step(frames[index])


def _received(frames: Iterator[Frame]) -> list[Frame]:
    return [Frame(frame.header, frame.pixels.copy()) for frame in frames]


def frame() -> Iterator[Row]:
    model = train(registered(), ImagerProfile(IMAGER), patient().placement, TrainingOptions())
    assert model.bilinear
    ideal = _received(built_in_arc(PATIENT, ArcSpec(duration_s=10, rate_hz=RATE_HZ, effects=frozenset())).frames())
    tracker = Tracker(model, TrackerSettings(estimator="bilinear"))
    ours_mm = np.array([tracker.step(each).target_mm for each in ideal])
    paced_ms = median_ms(_stepper(model, "bilinear", ideal), len(ideal), 1 / RATE_HZ)
    for size, panel in (("full size", IMAGER.panel), ("the model's size", model.bilinear.panel)):
        paper = _paper_formulation(model, panel)
        apart_mm = np.linalg.norm(ours_mm - [paper(each) for each in ideal], axis=1)
        note = f"Answers differ by {apart_mm.mean():.3f} mm, at most {apart_mm.max():.3f}."
        ours_ms = median_ms(_stepper(model, "bilinear", ideal), len(ideal))
        paper_ms = median_ms(lambda index: paper(ideal[index]), len(ideal))  # noqa: B023 (it is called at once)
        yield Row("bilinear, one frame, back to back", "ms", ours_ms, f"the paper at {size}", paper_ms, note)
        paper_ms = median_ms(lambda index: paper(ideal[index]), 45, 1 / RATE_HZ)  # noqa: B023
        yield Row("bilinear, one frame, at 15 Hz", "ms", paced_ms, f"the paper at {size}", paper_ms)
        if panel is not model.bilinear.panel:
            room = _received(room_arc().frames())
            adaptive_ms = median_ms(_stepper(model, "adaptive", room), len(room))
            yield Row("adaptive, one frame, back to back", "ms", adaptive_ms, f"the paper at {size}", paper_ms)
