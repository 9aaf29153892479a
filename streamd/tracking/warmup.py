"""Run every kernel once on made-up frames, so that no real frame waits for the compiler."""

import numpy as np

from streamd.model.patient import PatientModel
from streamd.tracking.tracker import Tracker, TrackerSettings
from streamd.wire.frames import PIXEL_TYPES, Frame, FrameHeader, decode_frame, encode_frame


def warm_up(model: PatientModel, settings: TrackerSettings) -> None:
    tracker, imager = Tracker(model, settings), model.imager
    tracker.compile_rare_paths()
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
        tracker.step(decode_frame(encode_frame(Frame(header, rng.uniform(100, 200, header.shape)))))
    model.field(np.zeros(model.motion.weight_count))
