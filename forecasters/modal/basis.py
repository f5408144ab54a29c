"""Proper orthogonal decomposition (POD) of a dataset that is read in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from forecasters.core.chunks import CHUNK_VALUES, allocate_scratch, iterate_chunks, iterate_model_chunks
from forecasters.core.scaling import Scaling
from forecasters.core.streaming import iterate_blocks
from forecasters.core.windows import Windows

OVERSAMPLING = 16
"""The number of extra modes that the randomised POD computes, to make the leading ones accurate."""
POWER_ITERATIONS = 2
"""The number of subspace iterations after the first random sketch."""
MIN_SINGULAR_VALUE_RATIO = 3e-7
"""The singular value, relative to the largest, below which a mode is float32 round-off and is dropped."""


@dataclass(frozen=True)
class Basis:
    """POD modes of the fluctuations about the mean field (Sirovich, 1987).

    Each variable is divided by its standard deviation, and cells are weighted by size.
    """

    scaling: Scaling
    modes: np.ndarray
    """The orthonormal modes, (rank, values per snapshot), in order of decreasing energy."""

    @classmethod
    def from_windows(cls, train: Windows, rank: int) -> Basis:
        """Compute up to `rank` modes of the snapshots of `train` that are not skipped.

        The POD is exact for up to 2 × (`rank` + OVERSAMPLING) snapshots. For more, it uses randomised subspace
        iteration, whose cost is linear in the number of snapshots.
        """
        snapshots = train.kept(train.snapshots)
        sketch_size = rank + OVERSAMPLING
        imputed_mask = None if train.filled is None else train.kept(train.filled)
        scaling = Scaling.fit_standard(replace(train, snapshots=snapshots, filled=imputed_mask))
        scaling = replace(scaling, scale=scaling.scale / train.layout.sqrt_weights)
        if len(snapshots) <= 2 * sketch_size:
            snapshot_matrix = scaling.encode(snapshots).reshape(len(snapshots), -1)
            return cls(scaling, _compute_right_singular_vectors(snapshot_matrix, rank))
        sketch_weights = allocate_scratch((sketch_size, len(snapshots)), np.float32)
        np.random.default_rng(0).standard_normal(dtype=np.float32, out=sketch_weights)
        for iteration in range(POWER_ITERATIONS + 1):
            sketch = np.zeros((len(sketch_weights), snapshots[0].size), np.float32)
            for rows, chunk in _iterate_scaled_chunks(snapshots, scaling):
                sketch += sketch_weights[:, rows] @ chunk
            modes = _compute_right_singular_vectors(sketch, sketch_size)
            if iteration < POWER_ITERATIONS:
                sketch_weights = _compute_right_singular_vectors(
                    cls(scaling, modes).encode(snapshots).T, sketch_size
                )
        return cls(scaling, modes[:rank])

    @staticmethod
    def estimate_memory(train: Windows, rank: int) -> int:
        """Estimate the bytes that `from_windows(train, rank)` needs."""
        return 4 * train.snapshots[0].size * min(4 * (rank + OVERSAMPLING), 2 * len(train.snapshots))

    @property
    def rank(self) -> int:
        """The number of modes."""
        return len(self.modes)

    def truncate_modes(self, rank: int) -> Basis:
        """Return a basis of the leading `rank` modes."""
        return replace(self, modes=self.modes[:rank])

    def encode(self, fields: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Return the coefficients, (n, rank), of `fields`, (n, *space, c)."""
        if fields.size <= CHUNK_VALUES:  # chunking would double the latency of one window
            return (self.scaling.encode(fields).reshape(len(fields), -1) @ self.modes.T).astype(
                dtype, copy=False
            )
        coefficients = allocate_scratch((len(fields), self.rank), dtype)
        for rows, chunk in _iterate_scaled_chunks(fields, self.scaling):
            coefficients[rows] = chunk @ self.modes.T
        return coefficients

    def compute_total_energy(self, fields: np.ndarray) -> float:
        """Return the mean squared norm of the scaled `fields`, which includes the energy that the modes omit."""
        chunk_energies = (
            float(np.einsum("tn,tn->t", chunk, chunk).sum(dtype=float))
            for _, chunk in _iterate_scaled_chunks(fields, self.scaling)
        )
        return sum(chunk_energies) / len(fields)

    def decode_fluctuations(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the fields, (n, *space, c), of real or complex `coefficients`, (n, rank), without the mean field."""
        scale = self.scaling.scale
        return (coefficients @ self.modes).reshape(len(coefficients), *scale.shape) * scale

    def decode(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the fields, (..., *space, c) in physical units, of `coefficients`, (..., rank)."""
        scaled = coefficients.reshape(-1, self.rank).astype(np.float32) @ self.modes
        return self.scaling.decode(scaled.reshape(*coefficients.shape[:-1], *self.scaling.scale.shape))

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the basis as entries for a forecaster's `state`."""
        return self.scaling.to_state() | {"modes": self.modes}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Basis:
        """Restore a basis from the entries that `to_state` returned."""
        return cls(Scaling.from_state(state), state["modes"])


def _iterate_scaled_chunks(snapshots: np.ndarray, scaling: Scaling) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each chunk's slice, and its `snapshots` scaled and flattened to rows."""
    for rows, block in iterate_blocks(
        snapshots, iterate_model_chunks(len(snapshots), scaling.scale.size, max_growth=256)
    ):
        yield rows, scaling.encode(block).reshape(len(block), -1)


def _compute_right_singular_vectors(matrix: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` leading right singular vectors of `matrix` as rows, by the method of snapshots.

    The Gram matrix is float64, which preserves float32 precision despite the squared condition number.
    """
    column_chunks = list(iterate_chunks(matrix.shape[1], len(matrix)))
    gram = np.zeros((len(matrix), len(matrix)))
    for columns in column_chunks:
        block = matrix[:, columns].astype(float)
        gram += block @ block.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    indices = np.flatnonzero(eigenvalues > MIN_SINGULAR_VALUE_RATIO**2 * eigenvalues[-1])[::-1][:max_count]
    if not len(indices):  # a steady dataset has no fluctuations, so any unit vector is a valid mode
        return np.eye(1, matrix.shape[1], dtype=np.float32)
    weights = (eigenvectors[:, indices] / np.sqrt(eigenvalues[indices])).T.copy()
    vectors = allocate_scratch((len(indices), matrix.shape[1]), np.float32)
    for columns in column_chunks:
        vectors[:, columns] = weights @ matrix[:, columns].astype(float)
    return vectors
