"""Weighting errors by cell size, so that refining a region of the mesh does not give it more influence."""

from functools import reduce

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.readers.lattice import find_varying_axes
from bench.data.readers.units import get_degrees_per_unit, get_units, is_latitude

SPACING_TOLERANCE_STEPS = 0.05
"""How far coordinates may be from an even spacing and count as even: enough for rounding in a text file."""
SIZE_TOLERANCE = 1e-3
"""The largest difference between cell sizes that count as equal, relative to the largest size."""
MIN_WEIGHT = 1e-6
NEIGHBOUR_COUNT = 16
MAX_NEIGHBOUR_SIZE_RATIO = 3


def compute_cell_weights(lazy_dataset: LazyDataset) -> np.ndarray | None:
    """Return the cell sizes of `lazy_dataset`, (*space), scaled to a mean of 1; None if all are equal or unknown."""
    sizes = compute_cell_sizes(lazy_dataset)
    if np.ptp(sizes) <= SIZE_TOLERANCE * sizes.max():
        return None
    return np.maximum(sizes / sizes.mean(), MIN_WEIGHT)


def compute_cell_sizes(lazy_dataset: LazyDataset) -> np.ndarray:
    """Return the relative cell sizes of `lazy_dataset`, (*space): as its file states, or else from its coordinates."""
    if not lazy_dataset.compute_cell_sizes:
        return _multiply_cell_widths(lazy_dataset)
    measures = lazy_dataset.compute_cell_sizes()
    is_stated = np.isfinite(measures)
    if not (measures[is_stated] > 0).any():
        return _multiply_cell_widths(lazy_dataset)
    if not is_stated.all():  # as over land
        measures = np.where(is_stated, measures, measures[is_stated].mean())
    sizes = measures * _multiply_cell_widths(lazy_dataset, lazy_dataset.measured_axes)
    if "n" in lazy_dataset.sizes:
        return sizes
    # Sizes that only repeat the coordinates must give the same weights, by which stored results are keyed.
    inferred_sizes = _multiply_cell_widths(lazy_dataset)
    is_redundant = np.allclose(
        sizes / sizes.mean(), inferred_sizes / inferred_sizes.mean(), SIZE_TOLERANCE, 0
    )
    return inferred_sizes if is_redundant else sizes


def _multiply_cell_widths(lazy_dataset: LazyDataset, excluded_axes: str = "") -> np.ndarray:
    """Return the product, (*space), of the cell widths of `lazy_dataset` along all but `excluded_axes`."""
    widths = [
        np.ones(size) if axis in excluded_axes else _compute_cell_widths(lazy_dataset, axis)
        for axis, size in lazy_dataset.sizes.items()
    ]
    return reduce(np.multiply.outer, widths)


def _compute_cell_widths(lazy_dataset: LazyDataset, axis: str) -> np.ndarray:
    """Return the relative cell widths of `lazy_dataset` along `axis`. Along a latitude they include its cosine."""
    size, points = lazy_dataset.sizes[axis], lazy_dataset.points
    if axis == "n" and points is not None:
        sizes = _estimate_cell_sizes(points.astype(float))
        has_latitudes = points.shape[1] > 1 and is_latitude(lazy_dataset.attributes.get("y", {}))
        return sizes * abs(np.cos(np.radians(points[:, 1]))) if has_latitudes else sizes
    if axis == "n" or axis not in lazy_dataset.coordinates or size < 2:
        return np.ones(size)
    coordinates = lazy_dataset.coordinates[axis].astype(float)
    attributes = lazy_dataset.attributes.get(axis, {})
    if get_units(attributes).startswith("degree"):
        coordinates = np.unwrap(coordinates, period=360)
    order = np.argsort(coordinates)
    sorted_coordinates = coordinates[order]
    even_coordinates = np.linspace(sorted_coordinates[0], sorted_coordinates[-1], len(coordinates))
    tolerance = SPACING_TOLERANCE_STEPS * np.ptp(coordinates) / (len(coordinates) - 1)
    widths = np.ones(len(coordinates))
    if abs(sorted_coordinates - even_coordinates).max() > tolerance:
        widths[order] = np.gradient(sorted_coordinates)
    if is_latitude(attributes):
        return widths * abs(np.cos(np.radians(coordinates * get_degrees_per_unit(attributes))))
    return widths


def _estimate_cell_sizes(points: np.ndarray) -> np.ndarray:
    """Return, for each of the scattered `points`, the relative volume of its simplices in a triangulation.

    The triangulation also spans solid bodies, so each size is capped relative to the median of its neighbours.
    """
    from scipy.spatial import Delaunay, KDTree

    points = points[:, find_varying_axes(points)]
    point_count, dimension = points.shape
    if dimension == 1 and point_count > 1:
        ranks = np.argsort(np.argsort(points[:, 0]))
        return np.gradient(np.sort(points[:, 0]))[ranks]
    if point_count <= NEIGHBOUR_COUNT or not dimension:
        return np.ones(point_count)
    centred_points = points - points.mean(0)
    eigenvalues, eigenvectors = np.linalg.eigh(centred_points.T @ centred_points)
    if eigenvalues[0] < 1e-10 * eigenvalues[-1]:  # an oblique plane or line
        return _estimate_cell_sizes(centred_points @ eigenvectors[:, 1:])
    simplices = Delaunay(centred_points).simplices
    volumes = abs(np.linalg.det(points[simplices[:, 1:]] - points[simplices[:, :1]]))
    sizes = np.bincount(simplices.ravel(), np.repeat(volumes, dimension + 1), point_count)
    _, neighbours = KDTree(points).query(points, NEIGHBOUR_COUNT)
    return np.minimum(sizes, MAX_NEIGHBOUR_SIZE_RATIO * np.median(sizes[neighbours], axis=1))
