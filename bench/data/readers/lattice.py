"""Detection of points that lie on a rectangular lattice."""

import math
from dataclasses import dataclass

import numpy as np

COORDINATE_TOLERANCE = 2e-6
"""The largest difference between coordinates that are treated as equal, relative to the domain's size."""
MIN_OCCUPIED_FRACTION = 0.6
"""The smallest fraction of a lattice's nodes that must have a point."""


@dataclass(frozen=True)
class Lattice:
    """A rectangular grid, and the node at which each of a set of points lies."""

    coordinates: dict[str, np.ndarray]
    """Ascending coordinates by axis letter, in the order z, y, x. An axis with only one value is omitted."""
    flat_indices: np.ndarray
    """Each point's index in the flattened grid."""

    @classmethod
    def from_points(cls, points: np.ndarray) -> Lattice | None:
        """Return the lattice of `points`, (n, axes), or None if they are too sparse on it or share a node."""
        if not np.isfinite(points).all():
            return None
        columns = dict(reversed(list(zip("xyz", np.ascontiguousarray(points.T), strict=False))))
        tolerance = COORDINATE_TOLERANCE * max(map(np.ptp, columns.values()))
        coordinates = {}
        for axis, values in columns.items():
            unique_values = np.unique(values)
            grid_lines = unique_values[np.r_[True, np.diff(unique_values) > tolerance]]
            if len(grid_lines) > 1:
                coordinates[axis] = grid_lines.astype(float)
        shape = [len(grid_lines) for grid_lines in coordinates.values()]
        node_count = math.prod(shape)
        if not shape or not MIN_OCCUPIED_FRACTION * node_count <= len(points) <= node_count:
            return None
        axis_indices = [
            np.searchsorted(coordinates[axis], columns[axis], "right") - 1 for axis in coordinates
        ]
        flat_indices = np.asarray(np.ravel_multi_index(axis_indices, shape))
        return cls(coordinates, flat_indices) if np.bincount(flat_indices).max() == 1 else None

    def to_grid(self, values: np.ndarray) -> np.ndarray:
        """Scatter `values` from shape (t, n, c) to (t, *grid, c), with NaN at the nodes that have no point."""
        shape = [len(grid_lines) for grid_lines in self.coordinates.values()]
        dtype = np.result_type(values, np.float32)
        if np.array_equal(self.flat_indices, np.arange(math.prod(shape))):
            return values.astype(dtype, copy=False).reshape(len(values), *shape, -1)
        grid = np.full((len(values), math.prod(shape), values.shape[-1]), np.nan, dtype)
        grid[:, self.flat_indices] = values
        return grid.reshape(len(values), *shape, -1)


def find_unique_point_indices(points: np.ndarray) -> np.ndarray:
    """Return the index of the first occurrence of each distinct row of `points`, in ascending order."""
    return np.sort(np.unique(points, axis=0, return_index=True)[1])


def find_varying_axes(points: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `points` that vary by more than round-off."""
    extents = np.ptp(points, axis=0)
    return np.flatnonzero(extents > COORDINATE_TOLERANCE * extents.max())
