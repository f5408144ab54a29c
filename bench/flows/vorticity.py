"""Common parts of the streamfunction-vorticity solvers: the Poisson solver, upwinding and time stepping.

Fields are (row, column), with a no-slip boundary at row 0. Vorticity has GHOST_WIDTH ghost cells on every side.
"""

from collections import deque

import numpy as np
from numba import njit

from forecasters.core.jit import compile_kernel

GHOST_WIDTH = 2
INTERIOR = np.s_[GHOST_WIDTH:-GHOST_WIDTH, GHOST_WIDTH:-GHOST_WIDTH]
_ADAMS_BASHFORTH_WEIGHTS = [(1.0, 0.0, 0.0), (3 / 2, -1 / 2, 0.0), (23 / 12, -16 / 12, 5 / 12)]


class PoissonSolver:
    """A solver of f_ss + A f = -source: eigenvectors of A across the columns, a tridiagonal solve along the rows.

    A is `operator`, which is symmetric under the inner product `weights`. Rows are `spacing` apart. Row 0 of f is
    prescribed, and the last row has zero slope.
    """

    def __init__(
        self, operator: np.ndarray, weights: np.ndarray, row_count: int, spacing: float, dtype: type
    ):
        sqrt_weights = np.sqrt(weights)
        eigenvalues, eigenvectors = np.linalg.eigh(sqrt_weights[:, None] * operator / sqrt_weights)
        self.forward_transform: np.ndarray = np.ascontiguousarray(
            sqrt_weights[:, None] * eigenvectors * spacing**2, dtype
        )
        self.inverse_transform: np.ndarray = np.ascontiguousarray(eigenvectors.T / sqrt_weights, dtype)
        diagonal = 2 - eigenvalues * spacing**2
        inverse_pivots = np.zeros((row_count, len(eigenvalues)))
        for row in range(1, row_count - 1):
            inverse_pivots[row] = 1 / (diagonal - inverse_pivots[row - 1])
        inverse_pivots[-1] = 1 / (diagonal - 2 * inverse_pivots[-2])
        self.inverse_pivots: np.ndarray = inverse_pivots.astype(dtype)
        self.modes = np.empty_like(self.inverse_pivots)
        self.spacing = spacing

    def solve(self, source: np.ndarray, boundary: np.ndarray, out: np.ndarray) -> None:
        """Write the solution f for `source` into `out`, with `boundary` as its row 0."""
        np.matmul(source, self.forward_transform, out=self.modes)
        self.modes[0] = boundary @ self.forward_transform / self.spacing**2
        _solve_tridiagonal(self.modes, self.inverse_pivots)
        np.matmul(self.modes, self.inverse_transform, out=out)


@compile_kernel(fastmath=True)
def _solve_tridiagonal(modes: np.ndarray, inverse_pivots: np.ndarray) -> None:
    """Solve the tridiagonal system in each column of `modes` in place, by the Thomas algorithm."""
    last, column_count = modes.shape[0] - 1, modes.shape[1]
    for i in range(1, last):
        row, previous_row, inverse_pivot = modes[i], modes[i - 1], inverse_pivots[i]
        for j in range(column_count):
            row[j] = _flush_to_zero((row[j] + previous_row[j]) * inverse_pivot[j])
    for j in range(column_count):
        modes[last, j] = (modes[last, j] + 2 * modes[last - 1, j]) * inverse_pivots[last, j]
    for i in range(last - 1, 0, -1):
        row, next_row, inverse_pivot = modes[i], modes[i + 1], inverse_pivots[i]
        for j in range(column_count):
            row[j] += inverse_pivot[j] * next_row[j]


@njit(inline="always", fastmath=True)
def _flush_to_zero(value: np.float32) -> np.float32:
    # Denormal numbers in the quiescent far field would slow every step.
    return value if abs(value) > np.float32(1e-20) else np.float32(0)


@njit(inline="always", fastmath=True)
def compute_advection(speed: np.float32, a: float, b: float, c: float, d: float, e: float) -> np.float32:
    """Return `speed` × the third-order upwind derivative at `c` of the values `a` to `e`, at unit spacing."""
    central_difference = a - e + np.float32(8) * (d - b)
    fourth_difference = a + e - np.float32(4) * (b + d) + np.float32(6) * c
    return (speed * central_difference + abs(speed) * fourth_difference) * np.float32(1 / 12)


class AdamsBashforth:
    """A third-order time stepper for fields with the shape and dtype of `template`.

    For each step, write the time derivative into `tendency` and then call `step`.
    """

    def __init__(self, template: np.ndarray, dt: float):
        self.history = deque(np.zeros_like(template) for _ in range(3))
        self.weights = [np.array(weights, template.dtype) * dt for weights in _ADAMS_BASHFORTH_WEIGHTS]
        self.step_count = 0

    @property
    def tendency(self) -> np.ndarray:
        """The buffer for the current step's time derivative."""
        return self.history[0]

    def step(self, vorticity: np.ndarray) -> None:
        """Advance `vorticity` by one time step, in place. The first two steps have orders one and two."""
        current, previous, oldest = self.history
        _add_weighted_sum(vorticity, current, previous, oldest, self.weights[min(self.step_count, 2)])
        self.history.rotate()
        self.step_count += 1


@compile_kernel(fastmath=True)
def _add_weighted_sum(
    field: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, weights: np.ndarray
) -> None:
    """Add the sum of `a`, `b` and `c`, weighted by `weights`, to the interior of `field`, except its row 0."""
    wa, wb, wc = weights[0], weights[1], weights[2]
    for i in range(1, a.shape[0]):
        row = field[i + GHOST_WIDTH]
        for j in range(a.shape[1]):
            m = j + GHOST_WIDTH
            row[m] = _flush_to_zero(row[m] + wa * a[i, j] + wb * b[i, j] + wc * c[i, j])


@njit(inline="always", fastmath=True)
def fill_ghost_rows(vorticity: np.ndarray) -> None:
    """Fill the ghost rows of `vorticity`: extrapolate at the no-slip boundary, and mirror at the open one."""
    for j in range(vorticity.shape[1]):
        vorticity[1, j] = 3 * (vorticity[2, j] - vorticity[3, j]) + vorticity[4, j]
        vorticity[-2, j] = vorticity[-4, j]
        vorticity[-1, j] = vorticity[-5, j]
