"""One line of results, and how things are timed."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Row:
    """Less is better, for every unit."""

    name: str
    unit: str
    streamd: float
    baseline_name: str
    baseline: float | None
    note: str = ""

    def as_record(self) -> dict[str, Any]:
        return asdict(self) | {"baseline_over_streamd": self.baseline and self.baseline / self.streamd}

    def __str__(self) -> str:
        beside = (
            "not measured" if self.baseline is None else f"{self.baseline:.4g} ({self.baseline / self.streamd:.3g}×)"
        )
        return f"{self.name:<52}{self.streamd:9.4g} {self.unit:<3} {self.baseline_name}: {beside}. {self.note}".rstrip()


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds, and the result."""
    start_s = time.perf_counter()
    result = work()
    return time.perf_counter() - start_s, result
