"""The paper's estimator: fit respiratory weights by least squares, and regress them to motion scores.

It follows couch moves that the header declares. It cannot see a setup error, or drift of the target.
"""

import numpy as np

from streamd.arrays import Array, triple
from streamd.kernels import kernel
from streamd.model.bandpass import MODEL_TAPS, bandpass
from streamd.model.linear import LinearModel
from streamd.model.patient import PatientModel
from streamd.tracking.comparison import disagreement, frame_detail, remove_stripes, without_stripes
from streamd.tracking.outcome import Fix, NoFix, Reason
from streamd.tracking.preparation import Preparation
from streamd.wire.frames import Frame

_ORIGIN = (0.0, 0.0, 0.0)
_MAX_RESIDUAL = 0.6
_DEPTH_LIMITS = (-0.6, 1.6)
f32 = np.float32


@kernel
def _fit(images: Array, slabs: Array, rotational: Array, frame: Array, valid: Array) -> tuple[Array, Array]:
    """Respiratory weights, and the image that they give."""
    rank, size = images.shape[1], frame.size
    terms = np.empty((rank + 1, *frame.shape), f32)
    flat, mask = terms.reshape(rank + 1, size), valid.reshape(size)
    a, b, c, d = images[slabs[0]].ravel(), images[slabs[1]].ravel(), images[slabs[2]].ravel(), images[slabs[3]].ravel()
    blended = terms.reshape(-1)
    for n in range(rank * size):
        blended[n] = rotational[0] * a[n] + rotational[1] * b[n] + rotational[2] * c[n] + rotational[3] * d[n]
    seen = frame.reshape(-1)
    for n in range(size):
        flat[rank, n] = seen[n]
    remove_stripes(terms, valid, False)
    products = np.zeros((rank, rank + 1))
    for i in range(rank):
        for j in range(i, rank + 1):
            total = f32(0)
            for n in range(size):
                total += flat[i, n] * flat[j, n] * mask[n]
            products[i, j] = total
            if j < rank:
                products[j, i] = total + (1e-12 if i == j else 0)
    weights = np.linalg.solve(products[:, :rank], products[:, rank]) if np.isfinite(products).all() else np.zeros(rank)
    fitted = np.zeros(size, f32)
    for i in range(rank):
        for n in range(size):
            fitted[n] += f32(weights[i]) * flat[i, n]
    return weights, fitted.reshape(frame.shape)


def motion_scores(linear: LinearModel, source_deg: float, image: Array, valid: Array) -> tuple[Array, Array] | Reason:
    """The scores and the fitted image, for line integrals on the model's panel."""
    rotational = linear.rotational_weights(source_deg)
    if rotational is None:
        return Reason.UNTRAINED_ANGLE
    respiratory, fitted = _fit(linear.images, *rotational, image, valid)
    if not respiratory[0] > 0:
        return Reason.POOR_FIT
    return linear.regression[rotational[0][0]] @ respiratory / respiratory[0], fitted


class LinearEstimator:
    sigma_limit_mm = np.inf

    def __init__(self, model: PatientModel, linear: LinearModel) -> None:
        self._model, self._linear, self._preparation = model, linear, Preparation(model)
        panel = linear.panel
        self._isocenter_pixel = (int(np.abs(panel.row_v_mm()).argmin()), int(np.abs(panel.column_u_mm()).argmin()))
        first_scores = model.motion.phase_scores[:, 0]
        self._first_score_limits = first_scores.min() + np.ptp(first_scores) * np.array(_DEPTH_LIMITS)

    def locate(self, frame: Frame) -> Fix | NoFix:
        model, couch_mm = self._model, frame.header.couch_iec_mm
        view = model.imager.view(frame.header.gantry_deg)
        source_deg, panel = view.source_deg, self._linear.panel
        if couch_mm:
            source_deg, panel = view.seen_by_moved_patient(_ORIGIN, couch_mm, panel)
        window = self._preparation.window(frame, panel, self._isocenter_pixel)
        if isinstance(window, Reason):
            return NoFix(window)
        fit = motion_scores(self._linear, source_deg, window.line_integrals, window.valid)
        if isinstance(fit, Reason):
            return NoFix(fit)
        scores, fitted = fit
        detail, trusted = frame_detail(window.line_integrals, window.valid, (0, panel.rows))
        residual = disagreement(detail, without_stripes(bandpass(fitted, MODEL_TAPS), trusted), trusted)
        if not residual <= _MAX_RESIDUAL:
            return NoFix(Reason.POOR_FIT, residual)
        if not self._first_score_limits[0] <= scores[0] <= self._first_score_limits[1]:
            return NoFix(Reason.OUTSIDE_MODEL, residual)
        weights = model.motion.weights_of(scores)
        breathing_iec_mm = model.placement.iec_from_patient @ model.target.mm_per_weight @ weights
        if couch_mm:
            weights[len(scores) : len(scores) + 3] = couch_mm @ model.placement.iec_from_patient
        return Fix(weights, triple([1.0] * 3), breathing_iec_mm, residual)
