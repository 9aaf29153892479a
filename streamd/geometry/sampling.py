"""Trilinear sampling of volumes and displacement fields. Beyond a grid, its edge values go on."""

import numpy as np

from streamd.arrays import Array
from streamd.geometry.grid import Grid, Volume
from streamd.kernels import inlined, kernel

_INVERSION_STEPS = 10
_INVERSION_DAMPING = 0.7  # A full step oscillates where the lung stretches along the chest wall.


@inlined
def _cell(index: float, size: int) -> tuple[np.uint64, np.uint64, np.float32]:
    # Unsigned indices spare numba its test for negative ones.
    clamped = min(max(np.float32(0), np.float32(index)), np.float32(size - 1))
    low = int(clamped)
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), np.float32(clamped - np.float32(low))


@kernel
def sample_many(values: Array, index: Array, out: Array) -> None:
    """Sample a contiguous float32 volume at index[:, n], for each n of `out`. This overwrites `index`."""
    flat, count = values.reshape(-1), len(out)
    corner = np.zeros(count, np.int32)
    steps = np.empty(3, np.uint64)
    stride = np.int32(1)
    # The cells are found in loops of their own, which vectorise; only the gathering does not.
    for axis in (2, 1, 0):
        size, fractions = values.shape[axis], index[axis]
        last, last_cell = np.float32(size - 1), np.int32(max(size - 2, 0))
        for n in range(count):
            position = fractions[n] if fractions[n] > 0 else np.float32(0)
            position = position if position < last else last
            cell = min(np.int32(position), last_cell)
            corner[n] += np.int32(cell * stride)
            fractions[n] = position - np.float32(cell)
        steps[axis] = stride if size > 1 else 0
        stride = np.int32(stride * size)
    si, sj, sk = steps[0], steps[1], steps[2]
    for n in range(count):
        at, fi, fj, fk = np.uint64(corner[n]), index[0, n], index[1, n], index[2, n]
        a = flat[at] + fk * (flat[at + sk] - flat[at])
        b = flat[at + sj] + fk * (flat[at + sj + sk] - flat[at + sj])
        c = flat[at + si] + fk * (flat[at + si + sk] - flat[at + si])
        d = flat[at + si + sj] + fk * (flat[at + si + sj + sk] - flat[at + si + sj])
        near, far = a + fj * (b - a), c + fj * (d - c)
        out[n] = near + fi * (far - near)


@kernel
def _warp(values: Array, to_values: Array, field: Array, to_field: Array, per_mm: Array, out: Array) -> None:
    """`to_*` map an output index to an index of that array: row 0 the offset, row 1 the scale."""
    nx = out.shape[2]
    line, index = np.zeros((field.shape[2] + 1) * 3, np.float32), np.empty((3, nx), np.float32)
    rows = field.reshape(field.shape[0], field.shape[1], -1)
    nodes, fractions = np.empty(nx, np.uint64), np.empty(nx, np.float32)
    for x in range(nx):
        nodes[x], _, fractions[x] = _cell(to_field[0, 0] + x * to_field[1, 0], field.shape[2])
    for z, y in np.ndindex(out.shape[:2]):
        z0, z1, fz = _cell(to_field[0, 2] + z * to_field[1, 2], field.shape[0])
        y0, y1, fy = _cell(to_field[0, 1] + y * to_field[1, 1], field.shape[1])
        for n in range(rows.shape[2]):
            near = rows[z0, y0, n] + fy * (rows[z0, y1, n] - rows[z0, y0, n])
            far = rows[z1, y0, n] + fy * (rows[z1, y1, n] - rows[z1, y0, n])
            line[n] = near + fz * (far - near)
        for axis, along in enumerate((0, y, z)):
            start, scale = np.float32(to_values[0, axis] + along * to_values[1, axis]), per_mm[axis]
            pitch = to_values[1, 0] if axis == 0 else np.float32(0)
            for x in range(nx):
                at = np.uint64(3) * nodes[x] + np.uint64(axis)
                moved_mm = line[at] + fractions[x] * (line[at + np.uint64(3)] - line[at])
                index[2 - axis, x] = start + np.float32(x) * pitch + moved_mm * scale
        sample_many(values, index, out[z, y])


def _float32(values: Array) -> Array:
    return np.require(values, np.float32, ["C", "W"])


def _index_map(source: Grid, destination: Grid) -> Array:
    return np.array([destination.index_xyz(source.low_mm), np.divide(source.spacing_mm, destination.spacing_mm)], "f4")


def sample(volume: Volume, points_mm: Array) -> Array:
    """Values at points [..., 3]."""
    index = volume.grid.index_xyz(points_mm).reshape(-1, 3).T[::-1]
    channels = np.moveaxis(volume.values.reshape(*volume.grid.shape, -1), -1, 0)
    out = np.empty((len(channels), index.shape[1]), np.float32)
    for channel, samples in zip(channels, out, strict=True):
        sample_many(_float32(channel), np.array(index, np.float32, order="C"), samples)
    return out.T.reshape(points_mm.shape[:-1] + volume.values.shape[3:])


def warp(image: Volume, field: Volume, grid: Grid) -> Volume:
    """image(x + field(x)) for each x of `grid`."""
    out = np.empty(grid.shape, np.float32)
    per_mm = 1 / np.array(image.grid.spacing_mm, np.float32)
    to_image, to_field = _index_map(grid, image.grid), _index_map(grid, field.grid)
    _warp(_float32(image.values), to_image, _float32(field.values), to_field, per_mm, out)
    return Volume(out, grid)


def resample(volume: Volume, grid: Grid) -> Volume:
    if volume.values.ndim == 4:
        components = [resample(Volume(volume.values[..., axis], volume.grid), grid).values for axis in range(3)]
        return Volume(np.stack(components, axis=-1), grid)
    still = Volume(np.zeros((1, 1, 1, 3), np.float32), Grid(grid.origin_mm, grid.spacing_mm, (1, 1, 1)))
    return warp(volume, still, grid)


def invert(field: Volume) -> Volume:
    """The field that leads from where points now are back to where they were."""
    components = [Volume(_float32(field.values[..., axis]), field.grid) for axis in range(3)]
    back = Volume(-field.values, field.grid)
    for _ in range(_INVERSION_STEPS):
        ahead = np.stack([warp(each, back, field.grid).values for each in components], axis=-1)
        back = Volume(back.values - _INVERSION_DAMPING * (back.values + ahead), field.grid)
    return back


def slices_through(grid: Grid, point_mm: Array, pixel_mm: float) -> list[Array]:
    """The points [row, column, 3] of the coronal and the sagittal slice, with the head at the top."""
    x_mm, y_mm, z_mm = (np.arange(low, high, pixel_mm) for low, high in zip(grid.low_mm, grid.high_mm, strict=True))
    planes = ((x_mm, point_mm[1], z_mm[::-1, None]), (point_mm[0], y_mm, z_mm[::-1, None]))
    return [np.stack(np.broadcast_arrays(*axes), axis=-1) for axes in planes]
