"""Run every kernel once on made-up frames, so that no real frame waits for the compiler."""

from itertools import product

import numpy as np

from streamd.geometry.imager import Panel
from streamd.model.patient import PatientModel
from streamd.tracking.adaptive import AdaptiveEstimator
from streamd.tracking.binning import area_means
from streamd.tracking.pictures import kv_view
from streamd.tracking.prediction import Predictor
from streamd.tracking.tracker import Tracker, TrackerSettings
from streamd.wire.frames import PIXEL_TYPES, Frame, FrameHeader, decode_frame, encode_frame


def warm_up(model: PatientModel, settings: TrackerSettings) -> None:
    tracker, imager = Tracker(model, settings), model.imager
    rng = np.random.default_rng(0)
    source_deg = model.static.static_source_deg[0] if model.static and model.static.static_source_deg else 0
    for seq, dtype in enumerate(PIXEL_TYPES):
        header = FrameHeader(
            v=1,
            stream="warm-up",
            seq=seq,
            time_ns=seq,
            gantry_deg=source_deg - imager.source_offset_deg,
            shape=(imager.rows, imager.columns),
            dtype=dtype,  # type: ignore[arg-type]
        )
        frame = decode_frame(encode_frame(Frame(header, rng.uniform(100, 200, header.shape))))
        kv_view(model, frame, tracker.step(frame), None)
    if settings.estimator == "adaptive" and model.atlas:
        AdaptiveEstimator(model, model.atlas).rehearse(frame)
    # Windows on whole blocks of pixels and windows between them take different kernels.
    for pixel_type, pixel_mm in product(PIXEL_TYPES.values(), (1.5, 2.0)):
        panel, window = Panel(rows=8, columns=8, pixel_mm=1), Panel(rows=2, columns=2, pixel_mm=pixel_mm)
        area_means(np.ones((8, 8), pixel_type), panel, window, 0, 2)
    Predictor(0.2, np.ones(3)).step(0, np.zeros(3))
    model.field(np.zeros(model.motion.weight_count))
