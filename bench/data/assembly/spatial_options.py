"""Applying the spatial options: unflattening, lattice detection, resampling, cropping and downsampling."""

import math
import re
from dataclasses import replace

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.config import DatasetConfig
from bench.data.readers.contents import format_shape
from bench.data.readers.lattice import Lattice, find_varying_axes
from bench.support import memory
from bench.support.errors import InputError


def apply_spatial_options(lazy_dataset: LazyDataset, config: DatasetConfig) -> LazyDataset:
    """Return `lazy_dataset` with the spatial options of `config` applied. Points on a lattice become a grid."""
    points = lazy_dataset.points
    if points is not None and not np.isfinite(points).all():
        raise InputError("some points have missing or infinite coordinates; remove those rows")
    if config.grid:
        lazy_dataset = _unflatten_points(lazy_dataset, config.grid, config.order)
    elif points is not None and "z" not in lazy_dataset.sizes and (lattice := Lattice.from_points(points)):
        sizes = {axis: len(values) for axis, values in lattice.coordinates.items()}
        lazy_dataset = lazy_dataset.map_values(
            lattice.to_grid, sizes=sizes, coordinates=lattice.coordinates, points=None
        )
    if config.resample:
        lazy_dataset = _resample_points(lazy_dataset, config.resample)
    if absent_axes := set(config.periodic) - set(lazy_dataset.sizes):
        raise InputError(f"--periodic {config.periodic}: the data has no {min(absent_axes)} axis")
    lazy_dataset = replace(lazy_dataset, periodic=config.periodic or lazy_dataset.periodic)
    return _crop_and_downsample(lazy_dataset, config)


def _unflatten_points(lazy_dataset: LazyDataset, grid: tuple[int, ...], order: str | None) -> LazyDataset:
    """Return `lazy_dataset` with its one space axis reshaped to `grid`, in the memory `order` "C" or "F"."""
    space_shape = tuple(lazy_dataset.sizes.values())
    if space_shape != (math.prod(grid),):
        raise InputError(f"--grid {format_shape(grid)} does not match the {format_shape(space_shape)} points")
    if order is None and len(grid) > 1:
        raise InputError(
            "--grid needs --order: C if x varies fastest (NumPy's ravel), F if y does (MATLAB's A(:))"
        )

    def unflatten_block(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), *grid, values.shape[-1], order="F" if order == "F" else "C")

    sizes = dict(zip("zyx"[-len(grid) :], grid, strict=True))
    return lazy_dataset.map_values(
        unflatten_block, sizes=sizes, coordinates={}, points=None, is_view=lazy_dataset.is_view
    )


def _resample_points(lazy_dataset: LazyDataset, shape: tuple[int, ...]) -> LazyDataset:
    """Return `lazy_dataset` interpolated linearly onto a grid of `shape`, with NaN outside the points' convex hull.

    The triangulation is computed once, for all snapshots.
    """
    from scipy.sparse import csr_array
    from scipy.spatial import Delaunay

    if lazy_dataset.points is None:
        raise InputError("--resample is for scattered points with coordinates; for a grid, use --downsample")
    axis_indices = find_varying_axes(lazy_dataset.points)[::-1]
    if len(shape) != len(axis_indices) or len(shape) < 2:
        raise InputError(
            f"--resample {format_shape(shape)}: the points span {len(axis_indices)} dimensions; give that many sizes"
        )
    memory.require_memory(200 * math.prod(shape), f"--resample {format_shape(shape)}")
    points = lazy_dataset.points[:, axis_indices].astype(float)
    coordinates = {
        "xyz"[axis_index]: np.linspace(values.min(), values.max(), size)
        for axis_index, values, size in zip(axis_indices, points.T, shape, strict=True)
    }
    grid_points = np.stack(np.meshgrid(*coordinates.values(), indexing="ij"), -1).reshape(-1, len(shape))
    triangulation = Delaunay(points)
    simplex_indices = triangulation.find_simplex(grid_points, tol=1e-9)
    offsets = grid_points - triangulation.transform[simplex_indices, -1]
    barycentric = np.einsum("nij,nj->ni", triangulation.transform[simplex_indices, :-1], offsets)
    weights = np.column_stack([barycentric, 1 - barycentric.sum(1)])
    weights[simplex_indices < 0] = np.nan
    rows = np.repeat(np.arange(len(grid_points)), len(shape) + 1)
    columns = triangulation.simplices[simplex_indices].ravel()
    matrix = csr_array((weights.ravel(), (rows, columns)), (len(grid_points), len(points)))

    def interpolate_block(values: np.ndarray) -> np.ndarray:
        layers = values.reshape(-1, *values.shape[-2:])
        return np.stack([matrix @ layer for layer in layers]).reshape(*values.shape[:-2], *shape, -1)

    layer_sizes = {axis: size for axis, size in lazy_dataset.sizes.items() if axis != "n"}
    sizes = layer_sizes | dict(zip(coordinates, shape, strict=True))
    coordinates |= {axis: values for axis, values in lazy_dataset.coordinates.items() if axis != "n"}
    return lazy_dataset.map_values(interpolate_block, sizes=sizes, coordinates=coordinates, points=None)


def _parse_crop(crop: str, sizes: dict[str, int]) -> dict[str, range]:
    """Return the indices that `crop` (--crop) selects along each axis of `sizes`."""
    ranges = {axis: range(size) for axis, size in sizes.items()}
    for term in filter(None, crop.replace(" ", "").split(",")):
        match = re.fullmatch(r"(\w)=(?:(\d+)|(-?\d+)?:(-?\d+)?)", term)
        if not match or match[1] not in ranges:
            raise InputError(
                f"--crop {term}: write AXIS=START:STOP or AXIS=INDEX, with an axis among {', '.join(ranges)}"
            )
        axis = match[1]
        index, start, stop = (None if text is None else int(text) for text in match.groups()[1:])
        ranges[axis] = ranges[axis][slice(start, stop) if index is None else slice(index, index + 1)]
        if not ranges[axis]:
            raise InputError(f"--crop {term} selects none of the {sizes[axis]} points; indices start at 0")
    return ranges


def _crop_and_downsample(lazy_dataset: LazyDataset, config: DatasetConfig) -> LazyDataset:
    """Return `lazy_dataset` cropped and downsampled as `config` specifies, without its axes of length one."""
    original_sizes = lazy_dataset.sizes
    ranges = {
        axis: indices[:: config.downsample]
        for axis, indices in _parse_crop(config.crop, original_sizes).items()
    }
    sizes = {axis: len(indices) for axis, indices in ranges.items() if len(indices) > 1}
    if not sizes:  # a single point keeps the last axis
        sizes = {list(ranges)[-1]: 1}
    if sizes == original_sizes:
        return lazy_dataset
    slices = {axis: slice(indices.start, indices.stop, indices.step) for axis, indices in ranges.items()}

    def slice_block(values: np.ndarray) -> np.ndarray:
        return values[:, *slices.values()].reshape(len(values), *sizes.values(), -1)

    compute_all_sizes = lazy_dataset.compute_cell_sizes
    return lazy_dataset.map_values(
        slice_block,
        sizes=sizes,
        coordinates={
            axis: values[slices[axis]] for axis, values in lazy_dataset.coordinates.items() if axis in sizes
        },
        points=None if lazy_dataset.points is None else lazy_dataset.points[slices["n"]],
        compute_cell_sizes=(lambda: slice_block(compute_all_sizes()[None])[0, ..., 0])
        if compute_all_sizes
        else None,
        periodic="".join(
            axis
            for axis in lazy_dataset.periodic
            if sizes.get(axis, 0) * config.downsample == original_sizes[axis]
        ),
    )
