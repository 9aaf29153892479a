"""Recorded breathing: a table of times and positions, or a Varian RPM export."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamd.arrays import Array
from streamd.errors import InputError

MAX_BYTES = 50_000_000
_MIN_SAMPLES = 20
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_MAX_STEP_S = 1.0  # Breathing is sampled faster than this, so longer steps are milliseconds.
_LOOP_SAMPLES = 50


@dataclass(frozen=True)
class Trace:
    times_s: Array
    positions_mm: Array  # [sample, up to three axes]

    def inhaled(self) -> Array:
        """Along the main axis of motion. People rest at exhale, so the long tail is inhale."""
        centred = self.positions_mm - self.positions_mm.mean(axis=0)
        along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        return np.asarray(along if np.mean(along**3) >= 0 else -along)

    def first_pass(self) -> "Trace":
        """Without the repeats of a trace that was looped to make it longer."""
        values = self.positions_mm
        if len(values) < 4 * _LOOP_SAMPLES:
            return self
        windows = np.lib.stride_tricks.sliding_window_view(values, _LOOP_SAMPLES, axis=0)
        mismatch = np.abs(windows[2 * _LOOP_SAMPLES :] - windows[_LOOP_SAMPLES]).max(axis=(1, 2))
        repeats = np.flatnonzero(mismatch < 0.01 * np.ptp(windows[_LOOP_SAMPLES], axis=1).max())
        length = repeats[0] + _LOOP_SAMPLES if len(repeats) else len(values)
        return Trace(self.times_s[:length], values[:length])


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip().replace("−", "-") for cell in cells]


def _table(lines: list[str], needed: int | None = None) -> tuple[list[str], Array]:
    """The column names, if any, and the numbers below them. `needed` limits how many columns are read."""
    sample = lines[len(lines) // 2]
    separator = next((each for each in ";\t|" if each in sample), "," if re.search(r",.*,|, |^\S*$", sample) else " ")
    if separator == "," and " " in sample.strip() and ", " not in sample:
        separator = " "
    names: list[str] = []
    rows: list[list[float]] = []
    for line in lines:
        cells = _cells(line, separator)[:needed]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) > 1 and all(map(_NUMBER.fullmatch, cells)) and (not rows or len(cells) == len(rows[0])):
            rows.append([float(cell.replace(",", ".")) for cell in cells])
        elif cells and rows:
            raise InputError(f"the line {line.strip()[:60]!r} is not a row of {len(rows[0])} numbers")
        elif len(cells) > 1:
            names = [cell.lower() for cell in cells]
    if len(rows) < _MIN_SAMPLES:
        raise InputError(f"it has {len(rows)} rows of numbers, and needs {_MIN_SAMPLES}")
    return names, np.array(rows)


def _read_rpm(lines: list[str], data_line: int) -> Trace:
    settings = dict(line.strip().lower().partition("=")[::2] for line in lines[:data_line])
    layout = settings.get("data_layout", "amplitude,phase,timestamp,validflag").split(",")
    amplitude, timestamp, flag = (layout.index(name) for name in ("amplitude", "timestamp", "validflag"))
    _, rows = _table(lines[data_line + 1 :], max(amplitude, timestamp, flag) + 1)
    rows = rows[rows[:, flag] != -1]  # The marker was lost. −2 only flags irregular breathing.
    return Trace(rows[:, timestamp] / 1000, rows[:, [amplitude]] * float(settings.get("scale_factor", 10)))


def _read_columns(lines: list[str]) -> Trace:
    names, rows = _table(lines)
    if not rows[-1].any():
        rows = rows[:-1]
    time_column = next((index for index, name in enumerate(names[: rows.shape[1]]) if "time" in name), 0)
    axes = [names.index(axis) for axis in "xyz" if axis in names[: rows.shape[1]]]
    times = rows[:, time_column]
    positions = rows[:, axes] if axes else rows[:, time_column + 1 : time_column + 4]
    return Trace(times / 1000 if np.median(np.diff(times)) > _MAX_STEP_S else times, positions)


def read_trace(path: Path) -> Trace:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES // 10**6} MB")
        text = path.read_text(encoding="utf-8-sig")
        lines = [line for line in text.splitlines() if line.strip(' \t;,"') and not line.startswith("#")] or [""]
        data_line = next((index for index, line in enumerate(lines) if line.lower().startswith("[data]")), None)
        trace = _read_columns(lines) if data_line is None else _read_rpm(lines, data_line)
        # Recorders repeat or garble the odd timestamp; more than a few means that this is not time.
        times = trace.times_s
        in_order = np.append(True, times[1:] > np.maximum.accumulate(times)[:-1])
        if not (in_order.sum() >= max(_MIN_SAMPLES, 0.9 * len(times)) and np.ptp(trace.positions_mm, axis=0).any()):
            raise InputError("its times do not increase, or its positions do not change")
    except (OSError, ValueError, IndexError, csv.Error) as error:
        raise InputError(
            f"Cannot read the trace {path}: {error}; give UTF-8 columns of time, then position."
        ) from error
    return Trace(times[in_order], trace.positions_mm[in_order])
