"""Prometheus metrics. The registry is small because a scrape holds the GIL, and no label comes from a sender."""

import threading
import time
from collections.abc import Iterable, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from streamd.wire.addresses import in_use, loopback_address
from streamd.wire.results import Status

_LULL_WAIT_S = 0.25


class _Registry(CollectorRegistry):
    """While frames stream, a scrape waits for the lull that follows one."""

    def __init__(self) -> None:
        super().__init__()
        self.streaming, self.answered = False, threading.Event()

    def collect(self) -> Iterable[Metric]:
        self.answered.clear()
        if self.streaming and self.answered.wait(_LULL_WAIT_S):
            time.sleep(0.003)
        return super().collect()


class Metrics:
    def __init__(self, prefix: str, outcomes: Sequence[str], latency_buckets_s: Sequence[float]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._prefix, self._registry = prefix, _Registry()
        frames = Counter(f"{prefix}_frames", "Frames received, by outcome.", ["outcome"], registry=self._registry)
        self._frames = {outcome: frames.labels(outcome) for outcome in outcomes}
        self._latency = Histogram(
            f"{prefix}_latency_seconds",
            "From taking a frame up to publishing.",
            buckets=latency_buckets_s,
            registry=self._registry,
        )
        self._feed_lost = self.gauge("feed_lost", "1 once frames that were coming have stopped.")
        self._recording_faulty = self.gauge("recording_faulty", "1 while the recording is losing frames.")
        self.unrecorded = self.counter("unrecorded_frames", "Frames that a full or slow disk lost.")
        ProcessCollector(registry=self._registry)

    def gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"{self._prefix}_{name}", meaning, registry=self._registry)

    def counter(self, name: str, meaning: str) -> Counter:
        return Counter(f"{self._prefix}_{name}", meaning, registry=self._registry)

    def serve(self, address: str) -> None:
        host, port = loopback_address(address)
        try:
            self._server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise in_use(address, error) from error

    def count(self, outcome: str, compute_us: float, skipped: int = 0) -> None:
        self._frames[outcome].inc()
        if skipped:
            self._frames["skipped"].inc(skipped)
        self._latency.observe(compute_us / 1e6)
        if not self._registry.answered.is_set():
            self._registry.answered.set()

    def note(self, status: Status) -> None:
        self._registry.streaming = status.state == "streaming"
        self._feed_lost.set(status.state == "feed_lost")
        self._recording_faulty.set(status.recording in ("behind", "failed"))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
