"""The search for each point's gamma: its distance to the measured dose surface, which is linear on triangles.

After Ju et al., Med. Phys. 35, 879 (2008). Distances are in units of the distance criterion, and doses in units of
the point's dose criterion.
"""

import math

import numpy as np

from streamd.arrays import Array
from streamd.kernels import inlined, kernel

_BLOCK = 8  # Cells along each side of a block, which is passed over whole if its doses are all too far.


@inlined
def _to_segment(x: float, y: float, z: float, dx: float, dy: float, dz: float) -> float:
    along = min(max(-(x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz), 0.0), 1.0)
    return (x + along * dx) ** 2 + (y + along * dy) ** 2 + (z + along * dz) ** 2


@inlined
def _to_triangle(x: float, y: float, z: float, dx: float, dy: float, zx: float, zy: float, best: float) -> float:
    """From the origin, squared, if below `best`. The corner (x, y, z) has the legs (dx, 0, zx) and (0, dy, zy)."""
    slope_x, slope_y = zx / dx, zy / dy
    height = z - slope_x * x - slope_y * y
    pull = height / (1 + slope_x * slope_x + slope_y * slope_y)
    if height * pull >= best:
        return best
    first, second = (-pull * slope_x - x) / dx, (-pull * slope_y - y) / dy
    if first >= 0 and second >= 0 and first + second <= 1:
        return height * pull
    if second < 0:
        best = min(best, _to_segment(x, y, z, dx, 0.0, zx))
    if first < 0:
        best = min(best, _to_segment(x, y, z, 0.0, dy, zy))
    if first + second > 1:
        best = min(best, _to_segment(x + dx, y, z + zx, -dx, dy, zy - zx))
    return best


@inlined
def _to_cell(
    values: Array, row: int, column: int, x: float, y: float, dx: float, dy: float, dose: float, per: float, best: float
) -> float:
    """(x, y) is the cell's first corner, from the point."""
    top, left, one = np.uint64(row), np.uint64(column), np.uint64(1)
    a, b = (values[top, left] - dose) * per, (values[top, left + one] - dose) * per
    c, d = (values[top + one, left] - dose) * per, (values[top + one, left + one] - dose) * per
    gap = max(min(min(a, b), min(c, d)), -max(max(a, b), max(c, d)), 0.0)
    if gap * gap + max(x, -x - dx, 0.0) ** 2 + max(y, -y - dy, 0.0) ** 2 >= best:
        return best
    best = _to_triangle(x, y, a, dx, dy, b - a, c - a, best)
    return _to_triangle(x + dx, y + dy, d, -dx, -dy, c - d, b - d, best)


@inlined
def _steepest(x: float, y: float, first: float, second: float) -> float:
    """A triangle's squared slope (x, y), if it points between the triangle's two sides from the pixel."""
    return (x * x + y * y) * (min(first, second) >= 0)


@inlined
def _to_own_triangles(values: Array, row: int, column: int, dx: float, dy: float, dose: float, per: float) -> float:
    """Squared, from a point on a pixel to the six triangles there, taken as endless. Only their steepest way counts."""
    r, c, one = np.uint64(row), np.uint64(column), np.uint64(1)
    here = float(values[r, c])
    towards = math.copysign(per, dose - here)
    east, west = (values[r, c + one] - here) * towards, (values[r, c - one] - here) * towards
    south, north = (values[r + one, c] - here) * towards, (values[r - one, c] - here) * towards
    south_west, north_east = (values[r + one, c - one] - here) * towards, (values[r - one, c + one] - here) * towards
    px, py = 1 / dx, 1 / dy
    slope = max((max(east, west, 0.0) * px) ** 2, (max(south, north, 0.0) * py) ** 2)
    slope = max(slope, max(south_west, north_east, 0.0) ** 2 / (dx * dx + dy * dy))
    slope = max(slope, _steepest(east * px, south * py, east, south), _steepest(west * px, north * py, west, north))
    for corner, across, down in ((south_west, west, south), (north_east, east, north)):
        x, y = (corner - down) * px, down * py
        slope = max(slope, _steepest(x, y, x, y * py - x * px))
        x, y = across * px, (corner - across) * py
        slope = max(slope, _steepest(x, y, y, x * px - y * py))
    return ((here - dose) * per) ** 2 / (1 + slope)


@kernel
def _block_ranges(values: Array) -> tuple[Array, Array]:
    rows, columns = values.shape
    shape = ((rows + _BLOCK - 2) // _BLOCK, (columns + _BLOCK - 2) // _BLOCK)
    lowest, highest = np.empty(shape), np.empty(shape)
    for block_row in range(shape[0]):
        low, high = values[block_row * _BLOCK].copy(), values[block_row * _BLOCK].copy()
        for row in range(block_row * _BLOCK + 1, min(block_row * _BLOCK + _BLOCK + 1, rows)):
            for column in range(columns):
                low[column] = min(low[column], values[row, column])
                high[column] = max(high[column], values[row, column])
        for block in range(shape[1]):
            least, most = np.inf, -np.inf
            for column in range(block * _BLOCK, min(block * _BLOCK + _BLOCK + 1, columns)):
                least, most = min(least, low[column]), max(most, high[column])
            lowest[block_row, block], highest[block_row, block] = least, most
    return lowest, highest


@kernel
def exact_gamma(
    reference: Array,
    rows_at: Array,
    columns_at: Array,
    measured: Array,
    dx: float,
    dy: float,
    reach: float,
    cutoff: float,
    local_share: float,
    global_dose: float,
    out: Array,
) -> None:
    """`rows_at` and `columns_at` place the reference's pixels among the measured ones, which are (dx, dy) apart."""
    lowest, highest = _block_ranges(measured)
    last_row, last_column = measured.shape[0] - 2, measured.shape[1] - 2
    for row in range(reference.shape[0]):
        at_row, hint_row, hint_column = rows_at[row], -1, -1
        for column in range(reference.shape[1]):
            dose, at_column = float(reference[row, column]), columns_at[column]
            if not dose >= cutoff:
                continue
            per = 1 / max(local_share * abs(dose) + global_dose, 1e-30)
            near_row = min(max(math.floor(at_row + 0.5), 0), last_row + 1)
            near_column = min(max(math.floor(at_column + 0.5), 0), last_column + 1)
            best = ((near_column - at_column) * dx) ** 2 + ((near_row - at_row) * dy) ** 2
            if best < 1e-18 and 0 < near_row <= last_row and 0 < near_column <= last_column:
                # Most points of a sound image end here: nothing beyond those triangles can be as near.
                found = _to_own_triangles(measured, near_row, near_column, dx, dy, dose, per)
                if found * (dx * dx + dy * dy) <= (dx * dy) ** 2:
                    out[row, column] = math.sqrt(found)
                    continue
            if best > reach * reach:
                out[row, column] = np.inf
                continue
            best += ((measured[near_row, near_column] - dose) * per) ** 2
            for r in range(max(near_row - 1, 0), min(near_row, last_row) + 1):
                for c in range(max(near_column - 1, 0), min(near_column, last_column) + 1):
                    best = _to_cell(measured, r, c, (c - at_column) * dx, (r - at_row) * dy, dx, dy, dose, per, best)
            searched = min((1 - abs(near_column - at_column)) * dx, (1 - abs(near_row - at_row)) * dy)
            if searched < 0 or best > searched * searched:
                # The last point's nearest cell is likely to be near this one's, and so narrows the search.
                x, y = (hint_column - at_column) * dx, (hint_row - at_row) * dy
                if hint_row >= 0 and x * x + y * y <= reach * reach:
                    best = _to_cell(measured, hint_row, hint_column, x, y, dx, dy, dose, per, best)
                radius = min(math.sqrt(best), reach)
                top, bottom = max(math.floor(at_row - radius / dy), 0), min(int(at_row + radius / dy), last_row)
                left = max(math.floor(at_column - radius / dx), 0)
                right = min(int(at_column + radius / dx), last_column)
                for block_row in range(top // _BLOCK, bottom // _BLOCK + 1):
                    y = (block_row * _BLOCK - at_row) * dy
                    down = max(y, -y - _BLOCK * dy, 0.0) ** 2
                    for block in range(left // _BLOCK, right // _BLOCK + 1):
                        x = (block * _BLOCK - at_column) * dx
                        gap = (max(lowest[block_row, block] - dose, dose - highest[block_row, block], 0.0) * per) ** 2
                        if gap + down + max(x, -x - _BLOCK * dx, 0.0) ** 2 >= best:
                            continue
                        for r in range(max(block_row * _BLOCK, top), min(block_row * _BLOCK + _BLOCK - 1, bottom) + 1):
                            y = (r - at_row) * dy
                            spare = min(best - gap, reach * reach) - max(y, -y - dy, 0.0) ** 2
                            if spare <= 0:
                                continue
                            half = math.sqrt(spare) / dx
                            first = max(block * _BLOCK, math.floor(at_column - half))
                            for c in range(first, min(block * _BLOCK + _BLOCK - 1, right, int(at_column + half)) + 1):
                                found = _to_cell(measured, r, c, (c - at_column) * dx, y, dx, dy, dose, per, best)
                                if found < best:
                                    best, hint_row, hint_column = found, r, c
            out[row, column] = math.sqrt(best)
