"""Accumulators for everything but the metrics that is computed from the test forecasts, one batch at a time."""

import numpy as np

from bench.data.task import Task
from bench.scoring.physics import can_check_physics, compute_physical_checks
from bench.scoring.samples import create_thumbnail, quantise_errors
from forecasters.core.streaming import iterate_blocks

DIVERGENCE_RANGE_FACTOR = 10
"""A forecast has diverged if it lies outside the dataset's range by more than this many times that range."""
PHYSICS_VALUE_COUNT = 2**20
"""About how many forecast values the physical checks use, which bounds their time and memory."""


class DivergenceDetector:
    """Tracks each cell's extreme forecasts, to detect values far outside the range of the dataset of `task`."""

    def __init__(self, task: Task):
        self.task = task
        self.forecast_min = np.full(task.test.layout.shape, np.inf)
        self.forecast_max = np.full(task.test.layout.shape, -np.inf)

    def add_batch(self, forecast: np.ndarray) -> None:
        """Update the extremes with `forecast`, (batch, p, *space, c)."""
        self.forecast_min = np.minimum(self.forecast_min, forecast.min((0, 1)))
        self.forecast_max = np.maximum(self.forecast_max, forecast.max((0, 1)))

    def has_diverged(self) -> bool:
        """Return whether any forecast of a ranked variable has diverged, as DIVERGENCE_RANGE_FACTOR defines it."""
        low, high = self.task.statistics.low, self.task.statistics.high
        if not self._is_out_of_range(low, high):
            return False
        # The training range decides most cases without a pass over the data, but the flow itself may outgrow it.
        values = self.task.dataset.values
        reduced_axes = tuple(range(values.ndim - 1))
        for _, block in iterate_blocks(values):
            low = np.fmin(low, np.fmin.reduce(block, reduced_axes))
            high = np.fmax(high, np.fmax.reduce(block, reduced_axes))
        return self._is_out_of_range(low, high)

    def _is_out_of_range(self, low: np.ndarray, high: np.ndarray) -> bool:
        margin = np.where(
            self.task.ranked_mask & (high > low), DIVERGENCE_RANGE_FACTOR * (high - low), np.inf
        )
        is_outside = (self.forecast_min < low - margin) | (self.forecast_max > high + margin)
        return bool((is_outside & self.task.test.layout.valid).any())


class ProbeAccumulator:
    """Collects each window's forecast at the last horizon, in the probe cell of `task`."""

    def __init__(self, task: Task):
        self.cell_index = task.probe_index
        self.batches: list[np.ndarray] = []

    def add_batch(self, forecast: np.ndarray) -> None:
        """Store the probe values of `forecast`, (batch, p, *space, c)."""
        last_snapshots = forecast[:, -1].reshape(len(forecast), -1)
        # `astype` copies; a view would keep the whole batch in memory.
        self.batches.append(last_snapshots[:, self.cell_index].astype(np.float32))

    def get_series(self) -> np.ndarray:
        """Return the probe values of all windows, as (windows,)."""
        return np.concatenate(self.batches)


class ErrorThumbnailAccumulator:
    """Collects thumbnails of the error fields in the sample windows of `task`."""

    def __init__(self, task: Task):
        self.layout = task.test.layout
        self.sample_origins = task.test.origins[task.sample_window_indices]
        self.thumbnails: dict[int, np.ndarray] = {}

    def add_batch(self, origins: np.ndarray, truth: np.ndarray, forecast: np.ndarray) -> None:
        """Store thumbnails of `forecast - truth`, (batch, p, *space, c), for the sample windows among `origins`."""
        for row in np.flatnonzero(np.isin(origins, self.sample_origins)):
            self.thumbnails[origins[row]] = create_thumbnail(forecast[row] - truth[row], self.layout)

    def quantise_thumbnails(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the thumbnails as integers, and the quantisation step of each field."""
        return quantise_errors(np.array([self.thumbnails[origin] for origin in self.sample_origins]))


class PhysicsAccumulator:
    """Collects the forecasts of evenly spaced test windows of `task`, for the physical checks."""

    def __init__(self, task: Task):
        self.task = task
        test = task.test
        window_count = max(2, PHYSICS_VALUE_COUNT // (test.p * test.layout.valid.size))
        origins = test.subsample_evenly(window_count).origins
        self.sample_origins = origins if can_check_physics(task.dataset) else origins[:0]
        self.forecasts: list[np.ndarray] = []

    def add_batch(self, origins: np.ndarray, truth: np.ndarray, forecast: np.ndarray) -> None:
        """Store `forecast`, (batch, p, *space, c), for the sample windows among `origins`, with the NaNs of `truth`."""
        for row in np.flatnonzero(np.isin(origins, self.sample_origins)):
            self.forecasts.append(np.where(np.isnan(truth[row]), np.nan, forecast[row]))

    def compute_columns(self) -> dict[str, float]:
        """Return the physical checks by their column in runs.csv; none unless the data is a vector on a known grid."""
        if not self.forecasts:
            return {}
        truth = self.task.get_truth(self.sample_origins).reshape(-1, *self.task.test.layout.shape)
        forecast = np.concatenate(self.forecasts, dtype=float)
        return compute_physical_checks(truth.astype(float), forecast, self.task.dataset)
