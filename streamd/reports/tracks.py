"""A tracker's recording: traces, drift, holds, latency, and accuracy where a simulator gave the truth."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from streamd.arrays import Array, Triple
from streamd.model.motion import POSE_WEIGHTS
from streamd.recording.reader import Exchange
from streamd.reports.page import BLUE, GREY, ORANGE, RED, Report, Section, number, plots, png
from streamd.wire.frames import BadFrameError, decode_frame
from streamd.wire.reasons import hold_words
from streamd.wire.results import Track

_MAX_HOLD_ROWS = 500
_NOWHERE = (np.nan,) * 3


@dataclass
class _Stream:
    name: str | None
    tracks: list[Track] = field(default_factory=list)
    truths_mm: list[Triple | None] = field(default_factory=list)
    lost: int = 0


def _column(values: Iterable[Sequence[float] | None]) -> Array:
    return np.array([each or _NOWHERE for each in values], float).reshape(-1, 3)


def trace_figure(tracks: Sequence[Track], truths_mm: Sequence[Triple | None]) -> str:
    pairs = [(track, truth) for track, truth in zip(tracks, truths_mm, strict=True) if track.state != "rejected"]
    times_s = np.array([(each.time_ns or 0) - (pairs[0][0].time_ns or 0) for each, _ in pairs], float) / 1e9
    positions, sigmas = (_column(getattr(each, key) for each, _ in pairs) for key in ("target_iec_mm", "sigma_iec_mm"))
    truths, is_held = _column(truth for _, truth in pairs), np.array([each.beam_hold for each, _ in pairs], bool)
    figure, axes = plots(3, 1, 4.8, sharex=True)
    for plot, name, mm, sigma, truth in zip(axes, "XYZ", positions.T, sigmas.T, truths.T, strict=True):
        plot.fill_between(
            times_s, 0, 1, is_held, transform=plot.get_xaxis_transform(), color=RED, alpha=0.18, label="Beam held"
        )
        plot.fill_between(times_s, mm - 2 * sigma, mm + 2 * sigma, color=BLUE, alpha=0.2, linewidth=0, label="± 2σ")
        plot.plot(times_s, mm, color=BLUE, linewidth=1.4, label="Tracked")
        if np.isfinite(truth).any():
            plot.plot(times_s, truth, color="black", linewidth=0.7, linestyle="--", label="Truth")
        plot.set_ylabel(f"{name}, mm")
    axes[0].legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    axes[-1].set_xlabel("Time, s")
    return png(figure)


def _drift_and_latency(tracks: Sequence[Track]) -> Section:
    tracked, compute_ms = (
        [each for each in tracks if each.weights],
        np.array([each.compute_us for each in tracks]) / 1000,
    )
    poses = np.array([each.weights[-POSE_WEIGHTS:] for each in tracked if each.weights]).reshape(-1, 3, 3)
    times_s = np.array([(each.time_ns or 0) - (tracked[0].time_ns or 0) for each in tracked], float) / 1e9
    figure, (setup, drift, latency) = plots(1, 3, 2.7)
    for plot, values, title in (
        (setup, poses[:, 0], "Setup shift, mm"),
        (drift, poses[:, 2], "Target against the bones, mm"),
    ):
        for mm, name, colour, style in zip(
            values.T, ("left", "back", "head"), (ORANGE, GREY, BLUE), ("--", ":", "-"), strict=True
        ):
            plot.plot(times_s, mm, color=colour, linestyle=style, label=name)
        plot.set_title(title, fontsize=10)
        plot.set_xlabel("Time since first tracked, s")
    figure.legend(*setup.get_legend_handles_labels(), frameon=False, ncols=3, loc="outside upper left")
    latency.hist(compute_ms, 40, color=BLUE)
    latency.set_title("Frames by latency", fontsize=10)
    latency.set_xlabel("Receipt to publishing, ms")
    p50, p99 = np.percentile(compute_ms, [50, 99])
    text = f"Latency in the daemon: median {p50:.2f} ms, 99th percentile {p99:.2f} ms, worst {compute_ms.max():.2f} ms."
    return Section("Drift and latency", text, png(figure))


def _holds(tracks: Sequence[Track]) -> Section:
    rows: list[list[object]] = []
    for at, before in enumerate(tracks[:-1]):
        silent_ms = (tracks[at + 1].published_unix_ns - before.published_unix_ns) / 1e6
        if silent_ms > before.valid_for_ms:
            rows.append(
                [
                    at + 0.5,
                    f"after {before.seq}",
                    f"{silent_ms / 1000:.1f} s",
                    number(before.gantry_deg, ".0f"),
                    hold_words("feed_lost"),
                    "feed_lost",
                ]
            )
    for reason, group in groupby(enumerate(tracks), lambda pair: pair[1].reason if pair[1].beam_hold else None):
        if reason:
            run = list(group)
            (at, first), (_, last) = run[0], run[-1]
            frames = number(first.seq, "d") + (f" to {number(last.seq, 'd')}" if len(run) > 1 else "")
            rows.append(
                [
                    at,
                    frames,
                    f"{len(run)} frame{'s' * (len(run) > 1)}",
                    number(first.gantry_deg, ".0f"),
                    hold_words(reason),
                    reason,
                ]
            )
    ordered = [row[1:] for row in sorted(rows, key=lambda row: float(str(row[0])))]
    text = (
        f"The first {_MAX_HOLD_ROWS} of {len(rows)}; `streamd csv` has them all." if len(rows) > _MAX_HOLD_ROWS else ""
    )
    heading: list[object] = ["Frames", "Length", "Gantry, °", "Reason", "Code"]
    table = [heading, *ordered[:_MAX_HOLD_ROWS]] if rows else []
    return Section("Beam holds", text if rows else "None.", table=table)


def _accuracy(stream: _Stream) -> list[Section]:
    errors_mm = _column(each.target_iec_mm for each in stream.tracks) - _column(stream.truths_mm)
    errors_mm = errors_mm[np.isfinite(errors_mm).all(axis=1)]
    if not len(errors_mm):
        return []
    distance_mm = np.linalg.norm(errors_mm, axis=1)
    within = ", ".join(f"{100 * np.mean(distance_mm <= mm):.1f}" for mm in (1, 2, 3))
    by_axis = [", ".join(f"{mm:.2f}" for mm in each) for each in (errors_mm.mean(axis=0), errors_mm.std(axis=0))]
    heading = [
        "Mean, mm",
        "95th percentile, mm",
        "Worst, mm",
        "Within 1, 2, 3 mm, %",
        "Mean X, Y, Z, mm",
        "SD X, Y, Z, mm",
    ]
    row = [*map(number, (distance_mm.mean(), np.percentile(distance_mm, 95), distance_mm.max())), within, *by_axis]
    return [
        Section("Accuracy", f"Against the sender's truth, over {len(errors_mm)} tracked frames.", table=[heading, row])
    ]


def tracks_report(exchanges: Iterable[Exchange]) -> Report:
    streams: list[_Stream] = []
    settings: dict[str, None] = {}
    for exchange in exchanges:
        track, opening, truth_mm = exchange.result, exchange.opening, None
        assert isinstance(track, Track)
        gate = f" · gate {opening.gate_mm:g} mm" if opening.gate_mm else ""
        settings[f"Model {opening.model_id} · {opening.estimator}{gate}"] = None
        if not streams or (track.state != "rejected" and track.stream != streams[-1].name):
            streams.append(_Stream(track.stream))
        with contextlib.suppress(BadFrameError):
            truth_mm = decode_frame(exchange.frame).header.truth_iec_mm
        streams[-1].tracks.append(track)
        streams[-1].truths_mm.append(truth_mm)
        streams[-1].lost += exchange.lost_before
    sections = []
    for stream in streams:
        tracks, count = stream.tracks, len(stream.tracks)
        text = (
            f"{count} frames answered and {sum(each.skipped for each in tracks)} skipped. "
            f"{100 * sum(each.state == 'tracking' for each in tracks) / count:.1f}% were tracked, and "
            f"{100 * sum(not each.beam_hold for each in tracks) / count:.1f}% allowed the beam."
        ) + (f" The disk lost {stream.lost} more." if stream.lost else "")
        sections += [Section(f"Stream {stream.name}", text, trace_figure(tracks, stream.truths_mm)), *_accuracy(stream)]
        sections += [_drift_and_latency(tracks), _holds(tracks)]
    return Report("Tracking record", "; ".join(settings), sections)
