"""Estimation of a dataset's noise floor: the error that even the best forecast has."""

import numpy as np

from forecasters.core.windows import filter_valid_origins

MAX_ORDER, MAX_CELL_COUNT, MAX_WINDOW_COUNT = 12, 128, 256


def estimate_noise_variance(
    values: np.ndarray, valid_mask: np.ndarray, run_starts: tuple[int, ...]
) -> np.ndarray:
    """Return each variable's mean squared one-step error under an autoregression that all cells share, as (c,).

    `values` is (t, *space, c) with NaN where missing, and only a sample of the cells in `valid_mask` is used. The
    result is 0 where too few segments within the trajectories at `run_starts` are complete.
    """
    generator = np.random.default_rng(0)
    variances = np.zeros(values.shape[-1])
    max_trajectory_length = np.diff([*run_starts, len(values)]).max()
    order = int(np.clip(max_trajectory_length // 4, 1, MAX_ORDER))
    origins = filter_valid_origins(np.arange(len(values)), order, 1, run_starts, len(values))
    times = generator.permutation(origins)[:MAX_WINDOW_COUNT, None] + np.arange(-order, 1)
    series = values.reshape(len(values), -1, len(variances))
    for column in range(len(variances)):
        cells = generator.permutation(np.flatnonzero(valid_mask[..., column]))[:MAX_CELL_COUNT]
        segments = series[times, cells[:, None, None], column].reshape(-1, order + 1).astype(float)
        segments = segments[~np.isnan(segments).any(1)]
        if len(segments) > 2 * order:
            changes = np.diff(segments)  # differencing removes each cell's mean
            features, targets = changes[:, :-1], changes[:, -1]
            residuals = targets - features @ np.linalg.lstsq(features, targets)[0]
            variances[column] = np.square(residuals).mean()
    return variances
