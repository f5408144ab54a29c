"""The sums of truth and error that every score is computed from, accumulated in one pass over the values.

The constants index the last axis of an array of sums. Each sum is over the scored values, in float64.
"""

import numpy as np
from numpy.typing import DTypeLike

from forecasters.core.chunks import allocate_scratch
from forecasters.core.jit import compile_kernel

COUNT, SQUARED_ERROR, ABSOLUTE_ERROR = 0, 1, 2
RELATIVE_ERROR, MINMAX_RELATIVE_ERROR = 3, 4
"""The sums of |error| / (|truth| + |forecast|), on the physical and on the min-max scale."""
ENERGY = 5
"""The sum of the truth squared."""
SHIFTED_TRUTH, SHIFTED_ENERGY = 6, 7
"""The sums of the truth minus the training minimum, and of that difference squared."""
TRUTH_LOW, TRUTH_HIGH = 8, 9
"""Two values that are equal only if the truth is constant, which leaves R² undefined. They are not its extremes."""
WEIGHTED_COUNT, WEIGHTED_SQUARED_ERROR, WEIGHTED_ENERGY = 10, 11, 12
"""COUNT, SQUARED_ERROR and ENERGY with each cell weighted by its size, for the ranking score."""
SUM_COUNT = 13


class AbsoluteErrorBuffer:
    """Stores up to `capacity` absolute errors for each horizon and variable, since no sum gives their median."""

    def __init__(self, p: int, variable_count: int, capacity: int, dtype: DTypeLike):
        self.values = allocate_scratch((p, variable_count, capacity), dtype)
        self.counts = np.zeros((p, variable_count), np.int64)

    def list_errors(self) -> list[np.ndarray]:
        """Return a view of the stored errors for each horizon and variable, with the variable changing fastest."""
        return [self.values[index][: self.counts[index]] for index in np.ndindex(self.counts.shape)]


def compute_error_sums(
    truth: np.ndarray,
    forecast: np.ndarray,
    low: np.ndarray,
    error_buffer: AbsoluteErrorBuffer | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the sums, (window, p, c, SUM_COUNT), of `truth` and `forecast`, both (window, p, *space, c).

    Values whose truth is NaN are not scored. `low` is each variable's training minimum, and `weights` are the cell
    sizes. The absolute errors are appended to `error_buffer`, if there is one.
    """
    p, variable_count = truth.shape[1], len(low)
    sums = np.zeros((len(truth), p, variable_count, SUM_COUNT))
    point_count = truth[0, 0].size // variable_count
    buffer = error_buffer or AbsoluteErrorBuffer(p, variable_count, point_count, truth.dtype)
    for window_truth, window_forecast, window_sums in zip(truth, forecast, sums, strict=True):
        flat_truth = _flatten_read_only(window_truth, truth.dtype)
        flat_forecast = _flatten_read_only(window_forecast, truth.dtype)
        _sum_window(flat_truth, flat_forecast, low, window_sums, buffer.values, buffer.counts)
        if error_buffer is None:
            buffer.counts[:] = 0
        if weights is not None:
            _sum_weighted_window(flat_truth, flat_forecast, weights.ravel(), window_sums)
    if weights is None:
        sums[..., WEIGHTED_COUNT:] = sums[..., [COUNT, SQUARED_ERROR, ENERGY]]
    return sums


def _flatten_read_only(fields: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `fields`, (p, *space, c), as a contiguous read-only (p, cells), so that Numba compiles one signature."""
    flat_fields = np.ascontiguousarray(fields, dtype).reshape(len(fields), -1)
    flat_fields.flags.writeable = False
    return flat_fields


@compile_kernel(nogil=True)
def _sum_weighted_window(
    truth: np.ndarray, forecast: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Write the weighted sums of one window's `truth` and `forecast`, (p, cells), to `sums`, (p, c, SUM_COUNT)."""
    variable_count = sums.shape[1]
    for horizon in range(len(truth)):
        for column in range(variable_count):
            count = squared_error = energy = 0.0
            for point, weight in enumerate(weights):
                cell = point * variable_count + column
                true_value = np.float64(truth[horizon, cell])
                if true_value == true_value:  # not NaN
                    count += weight
                    squared_error += weight * (true_value - forecast[horizon, cell]) ** 2
                    energy += weight * true_value * true_value
            sums[horizon, column, WEIGHTED_COUNT] = count
            sums[horizon, column, WEIGHTED_SQUARED_ERROR] = squared_error
            sums[horizon, column, WEIGHTED_ENERGY] = energy


@compile_kernel(nogil=True)
def _sum_window(
    truth: np.ndarray,
    forecast: np.ndarray,
    low: np.ndarray,
    sums: np.ndarray,
    errors: np.ndarray,
    error_counts: np.ndarray,
) -> None:
    """Write the unweighted sums of one window's `truth` and `forecast`, (p, cells), to `sums`, (p, c, SUM_COUNT).

    `errors` and `error_counts` are the arrays of an AbsoluteErrorBuffer, to which the absolute errors are appended.
    """
    variable_count = len(low)
    point_count = truth.shape[1] // variable_count
    scored_truth, scored_forecast = np.empty(point_count, truth.dtype), np.empty(point_count, truth.dtype)
    for horizon in range(len(truth)):
        for column in range(variable_count):
            truth_row, forecast_row = truth[horizon, column:], forecast[horizon, column:]
            count = np.uint64(0)
            # Pack the values whose truth is not NaN, without a branch.
            for point in range(point_count):
                index = np.uint64(point * variable_count)
                scored_truth[count], scored_forecast[count] = truth_row[index], forecast_row[index]
                count += np.uint64(truth_row[index] == truth_row[index])
            free_errors = errors[horizon, column, error_counts[horizon, column] :]
            _sum_values(
                scored_truth[:count], scored_forecast[:count], low[column], sums[horizon, column], free_errors
            )
            error_counts[horizon, column] += np.int64(count)


@compile_kernel(nogil=True, fastmath=True, error_model="numpy")
def _sum_values(
    truth: np.ndarray, forecast: np.ndarray, low: float, sums: np.ndarray, errors: np.ndarray
) -> None:
    """Write the unweighted sums of the 1-D `truth` and `forecast` to `sums`, and the absolute errors to `errors`."""
    squared_error = absolute_error = relative_error = minmax_relative_error = 0.0
    energy = shifted_truth = shifted_energy = variation = 0.0
    first_value = np.float64(truth[0]) if len(truth) else 0.0
    for index in range(len(truth)):
        true_value, forecast_value = np.float64(truth[index]), np.float64(forecast[index])
        error = abs(true_value - forecast_value)
        errors[index] = error
        squared_error += error * error
        absolute_error += error
        relative_error += error / max(abs(true_value) + abs(forecast_value), 1e-300)
        minmax_relative_error += error / max(abs(true_value - low) + abs(forecast_value - low), 1e-300)
        energy += true_value * true_value
        shifted_truth += true_value - low
        shifted_energy += (true_value - low) ** 2
        variation += abs(true_value - first_value)
    sums[COUNT] = len(truth)
    sums[SQUARED_ERROR] = squared_error
    sums[ABSOLUTE_ERROR] = absolute_error
    sums[RELATIVE_ERROR] = relative_error
    sums[MINMAX_RELATIVE_ERROR] = minmax_relative_error
    sums[ENERGY] = energy
    sums[SHIFTED_TRUTH] = shifted_truth
    sums[SHIFTED_ENERGY] = shifted_energy
    sums[TRUTH_LOW], sums[TRUTH_HIGH] = (
        (first_value, first_value + variation) if len(truth) else (1e300, -1e300)
    )
