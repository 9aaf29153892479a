"""Prometheus metrics. The registry is small because a scrape holds the GIL, and no label comes from a sender."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, start_http_server

from streamd.daemon.endpoints import loopback_address
from streamd.errors import InputError
from streamd.wire.results import Track, TrackState

_LATENCY_BUCKETS_S = (0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.064)


class Metrics:
    def __init__(self, host_and_port: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        frames = Counter("streamd_frames", "Frames received, by outcome.", ["outcome"], registry=registry)
        self._frames = {outcome: frames.labels(outcome) for outcome in (*get_args(TrackState), "skipped")}
        self._latency = Histogram(
            "streamd_latency_seconds", "From receipt to publishing.", buckets=_LATENCY_BUCKETS_S, registry=registry
        )
        self._residual = Gauge("streamd_residual", "The last fit: 0 is perfect, 1 unrelated.", registry=registry)
        self.beam_hold = Gauge("streamd_beam_hold", "1 unless an unexpired track allows the beam.", registry=registry)
        self.beam_hold.set(1)
        self.dropped_fields = Counter("streamd_dropped_fields", "Fields that were wanted too fast.", registry=registry)
        host, port = loopback_address(host_and_port)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(
                f"Cannot serve metrics on {host_and_port} ({error.strerror}); stop what uses it, or choose another."
            ) from error

    def count(self, track: Track) -> None:
        self._frames[track.state].inc()
        self._frames["skipped"].inc(track.skipped)
        self._latency.observe(track.compute_us / 1e6)
        self.beam_hold.set(track.beam_hold)
        if track.residual is not None:
            self._residual.set(track.residual)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
