"""The nearest-neighbour graphs of scattered points at several resolutions, and weighted sums along their edges."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse, spatial
from torch import Tensor, nn

from forecasters.core.archive import add_key_prefix
from forecasters.core.chunks import iterate_chunks
from forecasters.core.layout import Layout

NEIGHBOUR_COUNTS = {1: 5, 2: 9, 3: 19}
"""The number of points, with the centre, that send messages to a point, by the number of dimensions."""
MIN_LEVEL_SIZE = 8
"""The fewest points of a coarse level."""
SPACING_ITERATION_COUNT, SPACING_NEIGHBOUR_COUNT, MAX_SPACING_SAMPLES = 3, 24, 4096
"""The repetitions, the neighbours of each point and the limit on the points in the estimate of the spacings."""
RIDGE = 1e-3
"""The regularisation of the local polynomial fits, for neighbours that lie on a line or in a plane."""


def create_graph_state(layout: Layout, max_level_count: int) -> dict[str, np.ndarray]:
    """Return the edges of up to `max_level_count` levels over the points of `layout`, as entries for a `state`.

    Level n has the edges "n/local" and, unless it is the coarsest, "n/down" and "n/up" to and from the next one.
    """
    points, periods = _get_positions(layout)
    spacings = _estimate_spacings(points)
    points, periods = points / spacings, periods / spacings
    dimension_count = points.shape[1]
    coarsening_ratio = 2**dimension_count
    state: dict[str, np.ndarray] = {}
    for level in range(max_level_count):
        tree = spatial.KDTree(points, leafsize=1, boxsize=periods)
        edges = {"local": _fit_edges(tree, points, periods, NEIGHBOUR_COUNTS[dimension_count], degree=2)}
        # The first term is a point's own value, and not the fit's smoothed one.
        edges["local"]["sources"][:, 0] = np.arange(len(points))
        edges["local"]["weights"][0] = np.arange(edges["local"]["sources"].shape[1]) == 0
        # Consecutive points of a k-d tree are close together, so every n-th of them is an even sample.
        coarse_points = points[tree.indices[::coarsening_ratio]]
        is_coarsest = level + 1 == max_level_count or len(coarse_points) < MIN_LEVEL_SIZE
        if not is_coarsest:
            coarse_tree = spatial.KDTree(coarse_points, boxsize=periods)
            edges["down"] = _fit_edges(tree, coarse_points, periods, 2 * coarsening_ratio, degree=1)
            edges["up"] = _fit_edges(coarse_tree, points, periods, coarsening_ratio, degree=0)
        for name, arrays in edges.items():
            state |= add_key_prefix(f"{level}/{name}", arrays)
        if is_coarsest:
            break
        points = coarse_points
    return state


def _get_positions(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative positions, (points, dimensions), and each dimension's period, or 0 if it has none."""
    if layout.points is None:
        axes = layout.coordinates or tuple(np.arange(size) for size in layout.space)
        points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes)).astype(float)
        periods = np.array(
            [
                np.ptp(values) * len(values) / max(1, len(values) - 1) * (axis in layout.periodic)
                for axis, values in enumerate(axes)
            ]
        )
    else:
        points, periods = layout.points.astype(float), np.zeros(layout.points.shape[1])
    extents = np.ptp(points, 0)
    is_varying = extents >= 1e-9 * extents.max()
    return (points - points.min(0))[:, is_varying], periods[is_varying]


def _estimate_spacings(points: np.ndarray) -> np.ndarray:
    """Return the median distance along each axis to the next of `points`, so that neighbours lie in every direction.

    The estimate is repeated in its own units, as the nearest points of a stretched mesh may all lie along one axis.
    """
    spacings = np.ones(points.shape[1])
    points = np.unique(points, axis=0)
    for _ in range(SPACING_ITERATION_COUNT if len(points) > SPACING_NEIGHBOUR_COUNT else 0):
        scaled_points = points / spacings
        sample = scaled_points[:: 1 + len(points) // MAX_SPACING_SAMPLES]
        distances, neighbours = spatial.KDTree(scaled_points).query(
            sample, 2 + np.arange(SPACING_NEIGHBOUR_COUNT)
        )
        main_axes = abs(scaled_points[neighbours] - sample[:, None]).argmax(-1)
        for axis in range(len(spacings)):
            spacings[axis] *= np.median(np.where(main_axes == axis, distances, distances[:, -1:]).min(1))
    return spacings


def _fit_edges(
    tree: spatial.KDTree, targets: np.ndarray, periods: np.ndarray, neighbour_count: int, degree: int
) -> dict[str, np.ndarray]:
    """Return the nearest "sources" in `tree` of each of `targets`, (targets, neighbours), and their "weights".

    The weights, (terms, targets, neighbours), give the coefficients of a polynomial of `degree` that is fitted around
    each target by weighted least squares, in units of the local spacing. So a term means the same at every point.
    """
    distances, sources = tree.query(targets, np.arange(min(neighbour_count, tree.n)) + 1)
    spacings = distances.mean(1, keepdims=True) + 1e-300
    exponents = [
        axes
        for order in range(degree + 1)
        for axes in itertools.combinations_with_replacement(range(tree.m), order)
    ]
    weights = np.empty((len(exponents), *sources.shape), np.float32)
    for rows in iterate_chunks(len(targets), weights[:, 0].size):
        offsets = tree.data[sources[rows]] - targets[rows, None]
        offsets -= periods * np.round(offsets / np.where(periods > 0, periods, np.inf))
        offsets /= spacings[rows, None]
        terms = np.stack([offsets[..., list(axes)].prod(-1) for axes in exponents], 1)
        kernel = np.exp(-np.square(offsets).sum(-1))[:, None]
        weighted_terms = terms * kernel / kernel.sum(-1, keepdims=True)
        ridge = np.diag([RIDGE * bool(axes) for axes in exponents])
        weights[:, rows] = np.linalg.solve(weighted_terms @ terms.mT + ridge, weighted_terms).swapaxes(0, 1)
    return {"sources": sources.astype(np.int32), "weights": weights}


class EdgeSum(nn.Module):
    """Sums the features of `source_count` points along `edges` (see `_fit_edges`), once for each term."""

    def __init__(self, edges: Mapping[str, np.ndarray], source_count: int):
        super().__init__()
        weights = edges["weights"]
        self.term_count, self.target_count, neighbour_count = weights.shape
        columns = np.broadcast_to(edges["sources"], weights.shape).ravel()
        matrix = sparse.csr_array(
            (weights.ravel(), columns, np.arange(0, weights.size + 1, neighbour_count)),
            (self.term_count * self.target_count, source_count),
        )
        self.matrix, self.transpose = _SparseMatrix(matrix), _SparseMatrix(matrix.T.tocsr())

    def forward(self, features: Tensor) -> Tensor:
        """Map `features`, (sources, batch, width), to (terms, targets, batch, width)."""
        sums = _SparseProduct.apply(features.flatten(1), self.matrix, self.transpose)
        return sums.view(self.term_count, self.target_count, *features.shape[1:])


class _SparseMatrix(nn.Module):
    """A constant CSR `matrix` in dense buffers. Calling it multiplies, summing each row in a fixed order."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    def __init__(self, matrix: sparse.csr_array):
        super().__init__()
        self.register_buffer("columns", torch.tensor(matrix.indices, dtype=torch.int64), persistent=False)
        self.register_buffer(
            "row_starts", torch.tensor(matrix.indptr[:-1], dtype=torch.int64), persistent=False
        )
        self.register_buffer("values", torch.tensor(matrix.data), persistent=False)

    def forward(self, dense: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.row_starts,
            mode="sum",
            per_sample_weights=self.values,
        )


class _SparseProduct(torch.autograd.Function):
    """A product whose gradient uses the stored transpose. Torch's own would sort the indices at every step."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: _SparseMatrix, transpose: _SparseMatrix) -> Tensor:
        context.transpose = transpose
        return matrix(dense)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return context.transpose(gradient), None, None
