"""Robust estimates of a dataset's variability, and the outlier thresholds that follow from them."""

from dataclasses import dataclass

import numpy as np

from forecasters.core.chunks import iterate_cache_chunks, iterate_chunks

SAMPLE_VALUE_COUNT = 2**19
"""How many training values are sampled, subject to the limits on the sample's snapshot count."""
MIN_SAMPLE_SNAPSHOTS, MAX_SAMPLE_SNAPSHOTS = 16, 256
QUANTILE_LEVEL, NORMAL_QUANTILE = 0.85, 1.44
"""A fraction QUANTILE_LEVEL of a normal distribution lies within NORMAL_QUANTILE standard deviations of its mean."""
MAX_STEP_STDS = 1e15
"""The size, in standard deviations, at which a step is clipped so that its square fits in float32."""
MIN_TAIL_EVENTS, MAX_TAIL_EVENTS = 10, 30
"""The limits on the length of the tail, which is otherwise the largest quarter of the events."""
LOG_RARITY = 7
"""A power-law tail exceeds the threshold e⁷, or about 1000, times less often than it exceeds its largest event."""
MIN_THRESHOLD_RATIO, MAX_THRESHOLD_RATIO = 1.25, 10
"""The limits on the ratio of the threshold to the tail's largest event."""


@dataclass(frozen=True)
class RobustScales:
    """Per-cell statistics, flattened with the variables last. They come from quantiles, which outliers barely move."""

    median: np.ndarray
    step_std: np.ndarray
    """The standard deviation of the change between consecutive snapshots."""
    scale: np.ndarray
    """The standard deviation of the variable's fluctuations over all cells, or the cell's noise level if higher."""

    @classmethod
    def from_training_values(cls, values: np.ndarray, variable_count: int) -> RobustScales:
        """Estimate the scales from a sample of `values`, (t, cells). It is random, as a stride could alias a period."""
        cell_count = values.shape[1]
        sample_size = min(max(SAMPLE_VALUE_COUNT // cell_count, MIN_SAMPLE_SNAPSHOTS), MAX_SAMPLE_SNAPSHOTS)
        times = np.sort(np.random.default_rng(0).permutation(len(values) - 1)[:sample_size])
        median, cell_std, step_std = np.empty((3, cell_count), values.dtype)
        sample, following_sample = values[times], values[times + 1]
        for cells in iterate_chunks(cell_count, 8 * sample_size):
            current, following = sample[:, cells].T, following_sample[:, cells].T
            median[cells] = compute_nan_quantile(current, 0.5)
            cell_std[cells] = _estimate_std(current - median[cells, None])
            step_std[cells] = _estimate_std(following - current)
        stds = cell_std.reshape(-1, variable_count).astype(float)
        pooled_std = np.sqrt(np.nansum(stds**2, 0) / np.maximum((~np.isnan(stds)).sum(0), 1))
        # White noise steps by 1.4 standard deviations; the rest of the 1.7 allows for sampling error.
        scale = np.fmax(step_std.reshape(-1, variable_count) / 1.7, pooled_std)
        # An almost constant variable has no usable scale, so none of its values is an outlier.
        scale[:, pooled_std < np.finfo(values.dtype).tiny] = np.inf
        return cls(median, step_std, scale.ravel().astype(values.dtype))


def _estimate_std(deviations: np.ndarray) -> np.ndarray:
    """Return a quantile estimate of the standard deviation of zero-centred `deviations`, along the last axis."""
    return compute_nan_quantile(abs(deviations), QUANTILE_LEVEL) / NORMAL_QUANTILE


def compute_step_sizes(
    values: np.ndarray, scales: RobustScales, variable_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the RMS, (t, c), and the maximum, (t,), of each snapshot's absolute change from the previous one.

    `values` is (t, cells), and changes are divided by `scales.scale`. The RMS is NaN where the two snapshots share no
    measured cell. For the maximum, a value that follows a missing one is compared with its cell's median.
    """
    rms_steps = np.full((len(values), variable_count), np.nan)
    max_squares = np.zeros(len(values))
    for previous_rows in iterate_cache_chunks(len(values) - 1, values.shape[1]):
        rows = slice(previous_rows.start + 1, previous_rows.stop + 1)
        block = values[previous_rows.start : rows.stop]
        squares = block[1:] - block[:-1]
        squares /= scales.scale
        squares *= squares
        max_squares[rows] = squares.max(1)
        counts = np.array(values.shape[1] // variable_count)
        if not (max_squares[rows] < MAX_STEP_STDS**2).all():
            is_missing = np.isnan(squares)
            squares_from_median = np.square((block[1:] - scales.median) / scales.scale)
            max_squares[rows] = np.fmax.reduce(np.where(is_missing, squares_from_median, squares), 1)
            squares = np.where(is_missing, 0, np.minimum(squares, MAX_STEP_STDS**2))
            counts = counts - _sum_by_variable(is_missing, variable_count)
        rms_steps[rows] = np.sqrt(_sum_by_variable(squares, variable_count) / counts)
    return rms_steps, np.sqrt(max_squares)


def select_candidates(has_jump: np.ndarray, time_bounds: np.ndarray) -> np.ndarray:
    """Return a mask, (t,), of the snapshots that a step in `has_jump` leads to or from, within `time_bounds`, (t, 2).

    A snapshot that may not be compared with the next one can be the second of two faulty snapshots, so the step to
    the previous snapshot counts instead.
    """
    has_next = np.arange(len(time_bounds)) + 1 < time_bounds[:, 1]
    return has_jump | np.where(has_next, np.roll(has_jump, -1), np.roll(has_jump, 1))


def _sum_by_variable(block: np.ndarray, variable_count: int) -> np.ndarray:
    return np.stack([block[:, column::variable_count].sum(1) for column in range(variable_count)], 1)


def compute_nan_quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Return the `level` quantile of `values` along the last axis, ignoring NaN. Far faster than `np.nanquantile`."""
    sorted_values = np.sort(np.ascontiguousarray(values))
    last_index = np.maximum((~np.isnan(sorted_values)).sum(-1, keepdims=True) - 1, 0)
    return np.take_along_axis(sorted_values, np.rint(level * last_index).astype(int), -1)[..., 0]


def estimate_outlier_threshold(
    times: np.ndarray, sizes: np.ndarray, min_event_size: float, min_threshold: float
) -> float:
    """Return the size, at least `min_threshold`, up to which a brief event counts as part of the flow.

    `times` and `sizes` list all training events above `min_event_size`. A heavy tail decays gradually, whereas faults
    are isolated. So the threshold is raised to the extrapolated tail of the events below it, until it stops rising.
    """
    threshold = min_threshold
    while True:
        is_accepted = sizes <= threshold
        tail = compute_robust_maxima(times[is_accepted], sizes[is_accepted])
        tail = tail[tail > min_event_size]
        if not len(tail):
            return threshold
        tail_count = np.clip(len(tail) // 4, MIN_TAIL_EVENTS, MAX_TAIL_EVENTS)
        tail_start = tail[tail_count] if len(tail) > tail_count else min_event_size
        tail_index = np.log(tail[:tail_count] / tail_start).mean()  # Hill's estimator for a power law
        ratio = np.clip(np.exp(LOG_RARITY * tail_index), MIN_THRESHOLD_RATIO, MAX_THRESHOLD_RATIO)
        next_threshold = tail[0] * ratio
        if next_threshold <= threshold:
            return threshold
        threshold = next_threshold


def compute_robust_maxima(times: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the largest of `sizes` at each time, descending, with zeros for the snapshots that are not in `times`.

    The two largest may be faults, so they are clipped to the third.
    """
    maxima = np.zeros(times.max(initial=0) + 3)
    np.maximum.at(maxima, times, sizes)
    maxima = np.sort(maxima)[::-1]
    return np.minimum(maxima, maxima[2])
