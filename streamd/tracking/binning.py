"""Average a panel's pixels onto a coarser window that may lie anywhere on it, leaving out dead and clipped ones."""

import numpy as np

from streamd.arrays import Array
from streamd.geometry.imager import Panel
from streamd.kernels import inlined, kernel

_TAPS = 4
f32 = np.float32


@inlined
def _overlap(index: int, start: float, pitch: float) -> np.float32:
    """The part of the span from `start` that a pixel covers."""
    return f32(max(min(index + 1, start + pitch) - max(index, start), 0) / pitch)


@inlined
def _on_panel(start: float, pitch: float, size: float) -> bool:
    return start > -0.01 and start + pitch < size + 0.01


@kernel
def _add_lines(a: Array, b: Array, c: Array, weights: tuple[f32, f32, f32], low: f32, high: f32, sums: Array) -> None:
    """Three at once, which saves two passes over the sums of values and of areas."""
    wa, wb, wc = weights
    for n in range(len(a)):
        va, vb, vc = f32(a[n]), f32(b[n]), f32(c[n])
        ka = wa if (va > low) & (va < high) else f32(0)
        kb = wb if (vb > low) & (vb < high) else f32(0)
        kc = wc if (vc > low) & (vc < high) else f32(0)
        sums[0, n] += ka * va + kb * vb + kc * vc
        sums[1, n] += ka + kb + kc


@kernel
def _halve(source: Array, count: int, out: Array) -> None:
    for kind in range(2):
        for n in range(count):
            out[kind, n] = f32(0.5) * (source[kind, 2 * n] + source[kind, 2 * n + 1])


@kernel
def _area_means(raw: Array, top: float, left: float, pitch: float, low: f32, high: f32, mean: Array, share: Array) -> None:
    rows, columns = mean.shape
    # Columns are first averaged in pairs until four taps span a window pixel; that vectorises, and the taps do not.
    block = 1
    while pitch / block > _TAPS - 1:
        block *= 2
    begin = min(max(int(left), 0), raw.shape[1])
    end = min(max(begin + (int(left + columns * pitch - begin) // 32 + 1) * 32, begin), raw.shape[1])
    first, cover = np.zeros(columns, np.uint64), np.zeros((columns, _TAPS), f32)
    for column in range(columns):
        if _on_panel(left + column * pitch, pitch, raw.shape[1]):
            start = max(left + column * pitch - begin, 0) / block
            first[column] = int(start)
            for tap in range(_TAPS):
                cover[column, tap] = _overlap(int(start) + tap, start, pitch / block)
    width = end - begin + (_TAPS + 1) * block
    wide, narrow = np.zeros((2, width), f32), np.zeros((2, width), f32)
    for row in range(rows):
        start = top + row * pitch
        if not _on_panel(start, pitch, raw.shape[0]):
            mean[row], share[row] = 0, -1
            continue
        sums, spare, count = wide, narrow, width
        sums[:] = 0
        for line in range(max(int(start), 0), min(int(start + pitch - 1e-4) + 1, len(raw)), 3):
            weights = (_overlap(line, start, pitch), _overlap(line + 1, start, pitch), _overlap(line + 2, start, pitch))
            second, third = min(line + 1, len(raw) - 1), min(line + 2, len(raw) - 1)
            _add_lines(raw[line, begin:end], raw[second, begin:end], raw[third, begin:end], weights, low, high, sums)
        halved = 1
        while halved < block:
            halved, count = 2 * halved, count // 2
            _halve(sums, count, spare)
            sums, spare = spare, sums
        for column in range(columns):
            total, area = f32(0), f32(0)
            for tap in range(_TAPS):
                total += cover[column, tap] * sums[0, first[column] + np.uint64(tap)]
                area += cover[column, tap] * sums[1, first[column] + np.uint64(tap)]
            mean[row, column] = total / (area + f32(1e-20))
            share[row, column] = area if cover[column, 0] > 0 else f32(-1)


def area_means(pixels: Array, panel: Panel, window: Panel, low: float, high: float) -> tuple[Array, Array]:
    """The mean of the pixels strictly between `low` and `high`, and the share of the area that they make up.

    The share is −1 off the panel.
    """
    if pixels.flags.writeable or not pixels.flags.c_contiguous:
        # One array type, so that no frame waits for the compiler.
        pixels = np.ascontiguousarray(pixels).view()
        pixels.flags.writeable = False
    mean, share = np.empty((2, window.rows, window.columns), f32)
    _area_means(pixels, *window.corner_in(panel), window.pixel_mm / panel.pixel_mm, f32(low), f32(high), mean, share)
    return mean, share
