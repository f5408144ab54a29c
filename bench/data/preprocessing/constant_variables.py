"""Detection and removal of round-off in variables that are otherwise constant during training."""

import numpy as np

from bench.data.dataset import FlowDataset
from bench.data.readers.names import infer_velocity_direction
from forecasters.core.scaling import Statistics
from forecasters.core.streaming import transform_snapshots

RELATIVE_ROUND_OFF = 1e-6
"""About ten times the precision of float32, in which a flow may have been computed whatever its stored dtype."""
MAX_NOISE_CORRELATION = 0.3
"""The largest absolute autocorrelation at which a variable counts as white noise."""
SAMPLE_VALUE_COUNT = 2**20


def find_round_off_variables(
    dataset: FlowDataset, training_values: np.ndarray, statistics: Statistics
) -> np.ndarray:
    """Return a mask, (c,), of the variables of `dataset` that vary in `training_values`, but only by round-off."""
    rms = np.hypot(statistics.mean, statistics.std)
    is_round_off = statistics.fluctuation_std <= 2 * np.finfo(training_values.dtype).eps * rms
    # The components of a vector share a unit, so their magnitudes can be compared.
    is_velocity = np.array([bool(infer_velocity_direction(name)) for name in dataset.layout.variables])
    is_component = is_velocity | bool(dataset.directions)
    is_negligible = is_component & (rms < RELATIVE_ROUND_OFF * rms.max(where=is_component, initial=0))
    # Round-off takes both signs, unlike a trace species whose name only resembles a component's, as NOy beside NOx.
    is_round_off |= is_negligible & (is_velocity | (statistics.low < 0))
    # Any other variable may be small only because of its unit, so it must also be uncorrelated.
    is_small = rms < 10 * RELATIVE_ROUND_OFF * statistics.std.max()
    for column in np.flatnonzero(~is_round_off & is_small):
        is_round_off[column] = _is_white_noise(training_values[..., column])
    return is_round_off & statistics.varying_mask


def _is_white_noise(series: np.ndarray) -> bool:
    """Return whether the end of `series`, (t, *space), is uncorrelated at time lags 1 and 2 and between adjacent cells.

    The mean is not subtracted, so values of a constant sign count as correlated.
    """
    snapshot_count = max(4, SAMPLE_VALUE_COUNT // series[0].size)
    sample = series[-snapshot_count:].astype(float)
    sample = sample.reshape(len(sample), -1)
    lagged_pairs = [(sample[1:], sample[:-1]), (sample[2:], sample[:-2]), (sample[:, 1:], sample[:, :-1])]
    max_product = MAX_NOISE_CORRELATION * np.square(sample).sum()
    return all(abs((first * second).sum()) <= max_product for first, second in lagged_pairs)


def remove_round_off(
    values: np.ndarray, statistics: Statistics, round_off_mask: np.ndarray, training_end: int
) -> np.ndarray:
    """Return `values`, (t, *space, c), with the variables in `round_off_mask`, (c,), constant in time.

    A value that grows beyond twice the round-off of the snapshots before `training_end` is kept.
    """
    is_zero_mean = statistics.fluctuation_std > RELATIVE_ROUND_OFF * np.hypot(statistics.mean, statistics.std)
    constant_field = np.where(is_zero_mean, 0, statistics.mean_field).astype(values.dtype)
    max_magnitude = np.maximum(abs(statistics.low), abs(statistics.high))
    # None of n values is more than √n standard deviations from their mean.
    max_deviation = statistics.fluctuation_std * np.sqrt(values[:training_end, ..., 0].size)
    amplitude = np.where(is_zero_mean, max_magnitude, max_deviation)
    tolerance = np.where(round_off_mask, 2 * amplitude, -1)
    return transform_snapshots(
        lambda block: np.where(abs(block - constant_field) <= tolerance, constant_field, block), values
    )
