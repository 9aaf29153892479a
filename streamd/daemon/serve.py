"""The tracker's loop: receive the newest frame, track it, publish."""

import contextlib
import gc
import logging
import threading
import time
from dataclasses import dataclass

import zmq

from streamd.daemon.inlet import Arrival, Inlet
from streamd.daemon.metrics import Metrics
from streamd.daemon.outlet import FieldPublisher, Outlet
from streamd.daemon.watch import Watch
from streamd.model.patient import PatientModel
from streamd.tracking.tracker import Tracker, TrackerSettings
from streamd.tracking.warmup import warm_up
from streamd.wire.frames import BadFrameError, decode_frame, readable_labels
from streamd.wire.results import Track

_STATUS_PERIOD_NS = 100_000_000
_WAIT_MS = 50

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoints:
    frames: str
    results: str
    metrics: str


def _answer(arrival: Arrival, tracker: Tracker, watch: Watch) -> Track:
    received_ns, sent_unix_ns = time.monotonic_ns(), None
    try:
        frame = decode_frame(arrival.parts)
        sent_unix_ns = frame.header.sent_unix_ns
        track = tracker.step(frame)
    except BadFrameError as error:
        track = Track(**readable_labels(arrival.parts[0]), state="rejected", reason=error.reason, detail=str(error))
    now_ns = time.monotonic_ns()
    watch.stamp(track, tracker.streams.frame_period_ms, sent_unix_ns, now_ns, time.time_ns())
    track.skipped, track.compute_us = arrival.skipped, (now_ns - received_ns) / 1000
    return track


def serve(model: PatientModel, settings: TrackerSettings, endpoints: Endpoints, stop: threading.Event) -> None:
    """Runs until `stop` is set."""
    tracker, watch = Tracker(model, settings), Watch(model.model_id, settings.estimator)
    with contextlib.ExitStack() as stack:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stack.callback(context.destroy, linger=100)
        outlet = Outlet(context, endpoints.results)
        metrics = stack.enter_context(contextlib.closing(Metrics(endpoints.metrics)))
        fields = stack.enter_context(contextlib.closing(FieldPublisher(model, outlet)))
        warm_up(model, settings)
        gc.collect()
        gc.freeze()  # Later collections then skip numba's many objects, and stay short.
        # Bound last, so that no frame grows old while the kernels load.
        inlet = Inlet(context, endpoints.frames, _WAIT_MS)
        logger.info("ready: model %s, %s, frames on %s", model.model_id, settings.estimator, endpoints.frames)
        next_status_ns = 0
        while not stop.is_set():
            if (now_ns := time.monotonic_ns()) >= next_status_ns:
                status = watch.status(now_ns, time.time_ns())
                outlet.publish(status)
                metrics.beam_hold.set(status.beam_hold)
                outlet.wanted(b"field")  # Subscriptions would pile up while no frames come.
                next_status_ns = now_ns + _STATUS_PERIOD_NS
            if arrival := inlet.newest():
                track = _answer(arrival, tracker, watch)
                outlet.publish(track)
                metrics.count(track)
                if track.weights and outlet.wanted(b"field") and not fields.offer(track):
                    metrics.dropped_fields.inc()
