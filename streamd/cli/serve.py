"""Track the frames that arrive over ZeroMQ."""

import argparse
import signal
from pathlib import Path

from streamd.errors import InputError
from streamd.wire import DEFAULT_FRAMES_ENDPOINT, DEFAULT_RESULTS_ENDPOINT


def add_tracker_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--estimator", choices=("adaptive", "bilinear", "static"), default="adaptive")


def add_endpoint_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frames", metavar="ENDPOINT", default=DEFAULT_FRAMES_ENDPOINT, help="default: %(default)s")
    parser.add_argument("--results", metavar="ENDPOINT", default=DEFAULT_RESULTS_ENDPOINT, help="default: %(default)s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, type=Path)
    add_endpoint_arguments(parser)
    parser.add_argument("--metrics", metavar="HOST:PORT", default="127.0.0.1:9550", help="default: %(default)s")
    add_tracker_arguments(parser)
    parser.add_argument("--horizon-ms", metavar="N", type=float, default=200, help="of the prediction, up to 500 (200)")
    parser.add_argument("--gate-mm", metavar="N", type=float, help="hold the beam while the target is further away")
    parser.add_argument("--gate-about", metavar="PHASE", help="a phase's label, or `path` (default: end-exhale)")


def run(arguments: argparse.Namespace) -> None:
    import threading

    from streamd.daemon.serve import Endpoints, serve
    from streamd.model.file import read_model
    from streamd.tracking.gate import Gate
    from streamd.tracking.tracker import TrackerSettings

    if arguments.gate_about and arguments.gate_mm is None:
        raise InputError("--gate-about has no tolerance; give --gate-mm too.")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    model = read_model(arguments.model)
    gate = None if arguments.gate_mm is None else Gate.for_model(model, arguments.gate_mm, arguments.gate_about)
    settings = TrackerSettings(estimator=arguments.estimator, horizon_ms=arguments.horizon_ms, gate=gate)
    serve(model, settings, Endpoints(arguments.frames, arguments.results, arguments.metrics), stop)
