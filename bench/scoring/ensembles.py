"""Ensembles of forecasts, and the sums from which their scores follow.

The CRPS and the energy score use the fair estimator (Ferro, 2014), whose expectation does not depend on the number of
members. Cells are weighted by their size. Variables without a common unit are divided by their standard deviation.
"""

from typing import NamedTuple

import numpy as np

from bench.data.task import Task
from bench.scoring.predictor import Predictor, require_finite_forecast
from forecasters.core.jit import compile_kernel
from forecasters.core.windows import Windows

MAX_ERROR_FIELD_COUNT, MAX_ERROR_FIELD_VALUES = 256, 2**25
"""The limits on the number and total size of stored error fields, unless there would be fewer than members."""
BLOCK_SIZE = 1024
"""The number of cells whose pairs of members are compared at once, so that they stay in the processor's cache."""


class EnsembleSums(NamedTuple):
    """Weighted sums over the cells of each forecast snapshot. Each is (windows, p)."""

    weight: np.ndarray
    crps: np.ndarray
    energy_score: np.ndarray
    variance: np.ndarray
    """The members' variance times (members + 1) ÷ members, which makes it equal `squared_error` if calibrated."""
    squared_error: np.ndarray
    """The squared error of the ensemble mean."""


class ErrorFieldEnsemble:
    """An ensemble for any forecaster: its forecast plus whole fields of the errors that it made on other windows."""

    def __init__(self, predictor: Predictor, task: Task, windows: Windows, member_count: int):
        field_count = min(
            MAX_ERROR_FIELD_COUNT, MAX_ERROR_FIELD_VALUES // (windows.p * windows.layout.valid.size)
        )
        windows = windows.subsample_evenly(max(field_count, member_count))
        self.origins, self.member_count = windows.origins, member_count
        errors = [
            task.get_truth(batch.origins) - require_finite_forecast(predictor.forecast(*batch.arguments))
            for batch in windows.batches()
        ]
        self.errors = np.nan_to_num(np.concatenate(errors), copy=False)

    def create_members(self, origin: int, forecast: np.ndarray) -> np.ndarray:
        """Return the members, (members, p, *space, c), around the `forecast` of the window at `origin`.

        Errors on that window's own targets are excluded where others exist. The draw depends only on `origin`.
        """
        indices = np.flatnonzero(abs(self.origins - origin) >= len(forecast))
        indices = indices if len(indices) else np.arange(len(self.origins))
        rng = np.random.default_rng(origin)
        return (
            forecast
            + self.errors[rng.choice(indices, self.member_count, replace=len(indices) < self.member_count)]
        )


class EnsembleScorer:
    """Computes the sums of ensembles on `task`, and accumulates their rank histogram."""

    def __init__(self, task: Task, member_count: int):
        layout, std = task.test.layout, task.statistics.std
        is_scaled = (not task.has_common_unit) & (std > 0)
        cell_sizes = 1.0 if layout.weights is None else layout.weights[..., None]
        self._scales = np.broadcast_to(1 / np.where(is_scaled, std, 1), layout.shape).astype(float).ravel()
        self._weights = (cell_sizes * (layout.valid & task.ranked_mask)).ravel()
        self.rank_histogram = np.zeros(member_count + 1)
        """The total weight of the true values that exceed 0, 1, … members."""

    def add_window(self, members: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Return the fields of EnsembleSums, as (5, p), for `members`, (members, p, *space, c), and their `truth`."""
        member_count, p = members.shape[:2]
        flat_members = np.ascontiguousarray(members, truth.dtype).reshape(member_count, p, -1)
        return _sum_ensemble(
            flat_members, truth.reshape(p, -1).copy(), self._scales, self._weights, self.rank_histogram
        )


@compile_kernel(nogil=True, fastmath={"reassoc", "contract", "nsz"})
def _sum_ensemble(
    members: np.ndarray,
    truth: np.ndarray,
    scales: np.ndarray,
    cell_weights: np.ndarray,
    rank_histogram: np.ndarray,
) -> np.ndarray:
    """Return the fields of EnsembleSums, (5, p), for `members`, (members, p, cells), and add to `rank_histogram`."""
    member_count, p, cell_count = members.shape
    pair_count = member_count * (member_count - 1)
    sums = np.zeros((5, p))
    errors = np.empty((member_count, BLOCK_SIZE))
    for horizon in range(p):
        # The diagonal holds each member's squared distance from the truth, and the rest those between members.
        distances = np.zeros((member_count, member_count))
        for start in range(0, cell_count, BLOCK_SIZE):
            cells = slice(start, min(start + BLOCK_SIZE, cell_count))
            is_scored = ~np.isnan(truth[horizon, cells])
            weights = cell_weights[cells] * is_scored
            true_values = np.where(is_scored, truth[horizon, cells], 0).astype(np.float64)
            block_scales = scales[cells]
            mean_errors, doubled_ranks = np.zeros(len(weights)), np.zeros(len(weights))
            for member in range(member_count):
                values, member_errors = members[member, horizon, cells], errors[member]
                absolute = squared = 0.0
                for cell in range(len(weights)):
                    error = member_errors[cell] = (values[cell] - true_values[cell]) * block_scales[cell]
                    absolute += weights[cell] * abs(error)
                    squared += weights[cell] * error * error
                    mean_errors[cell] += error / member_count
                    doubled_ranks[cell] += 1.0 * (error < 0) + 1.0 * (error <= 0)
                sums[1, horizon] += absolute / member_count
                distances[member, member] += squared
                for other in range(member):
                    other_errors = errors[other]
                    absolute = squared = 0.0
                    for cell in range(len(weights)):
                        difference = abs(member_errors[cell] - other_errors[cell])
                        absolute += weights[cell] * difference
                        squared += weights[cell] * difference * difference
                    sums[1, horizon] -= absolute / pair_count
                    distances[member, other] += squared
            for cell in range(len(weights)):
                sums[0, horizon] += weights[cell]
                sums[4, horizon] += weights[cell] * mean_errors[cell] ** 2
                rank_histogram[int(doubled_ranks[cell]) // 2] += weights[cell]
        for member in range(member_count):
            sums[2, horizon] += np.sqrt(distances[member, member]) / member_count
            sums[2, horizon] -= np.sqrt(distances[member, :member]).sum() / pair_count
            sums[3, horizon] += distances[member, :member].sum() / pair_count * (1 + 1 / member_count)
    return sums
