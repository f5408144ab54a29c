"""Pointwise prediction intervals for any forecaster, by split conformal prediction (Lei and others, 2018).

Errors on training windows give each cell a scale. Errors on calibration windows, which no fit or tuning has used, give
a quantile of the scaled error for each lead time and variable. The cells of a window can be fully correlated, so the
finite-sample correction counts windows: a level q needs q / (1 - q) of them at each lead time, 9 for 0.9 and 99 for
0.99. Coverage holds on average over cells and times, and only while the flow stays as it was during calibration.
"""

from dataclasses import dataclass, replace

import numpy as np

from bench.data.task import Task
from bench.scoring.predictor import Predictor
from forecasters.core.rollout import is_finite
from forecasters.core.windows import Windows

REPORTED_LEVEL = 0.9
"""The nominal level whose coverage and width on the test windows are reported."""
COVERAGE_LEVELS = 1 - np.logspace(0, -4, 161)
"""The nominal levels, from 0 to 0.9999, at which quantiles are stored. Other levels are interpolated."""
MAX_SCALE_WINDOWS, MAX_CALIBRATION_WINDOWS, MAX_COVERAGE_WINDOWS = 64, 256, 512
"""The evenly spaced training, calibration and test windows that are used. The limits bound the run time."""
MAX_ROLLOUT_COUNT, MIN_ROLLOUT_COUNT = 128, 4
"""The rollouts that calibrate lead times beyond p: the most that start, and the fewest that must reach the last."""
MAX_ROLLOUT_STEPS, MAX_ROLLOUT_FORECASTS = 256, 16
"""A calibration rollout is limited to this many steps or this many forecasts of p steps, whichever is longer."""
SAMPLE_VALUE_COUNT = 2**16
"""How many errors are sampled for each lead time and variable, which bounds the memory."""
VARIANCE_FLOOR = 0.1
"""The term added to each cell's relative error variance, so that an overfitted cell gets no zero-width interval."""


@dataclass(frozen=True)
class Calibration:
    """The distribution of a forecaster's errors on calibration windows. A half-width is a quantile times `scale`."""

    scale: np.ndarray
    """The relative error scale of each cell, (*space, c)."""
    quantiles: np.ndarray
    """The quantiles of |error| / `scale`, (lead, c, COVERAGE_LEVELS); infinite where there are too few errors."""

    @classmethod
    def from_predictor(cls, predictor: Predictor, task: Task, windows: Windows) -> Calibration:
        """Return the calibration of `predictor`, fitted on `task`, for the p horizons of `windows`."""
        scale = _estimate_cell_scale(predictor, task.train.subsample_evenly(MAX_SCALE_WINDOWS))
        windows = windows.subsample_evenly(MAX_CALIBRATION_WINDOWS)
        return cls(scale, _compute_quantiles(predictor, task, windows, task.config.p, scale))

    def extend_lead_times(self, predictor: Predictor, task: Task, windows: Windows) -> Calibration:
        """Return a copy with later lead times, from rollouts of `predictor` that stay within the split of `windows`."""
        windows = windows.subsample_evenly(MAX_ROLLOUT_COUNT)
        available_steps = int(
            np.sort(task.count_remaining_snapshots(windows.origins))[-MIN_ROLLOUT_COUNT:][0]
        )
        step_count = min(available_steps, max(MAX_ROLLOUT_STEPS, MAX_ROLLOUT_FORECASTS * task.config.p))
        rollout_quantiles = _compute_quantiles(predictor, task, windows, step_count, self.scale)
        quantiles = np.concatenate([self.quantiles, rollout_quantiles[len(self.quantiles) :]])
        return replace(self, quantiles=quantiles)

    def interpolate_quantiles(self, level: float) -> np.ndarray:
        """Return the quantiles at `level`, (lead, c), for the lead times before the first with an infinite one."""
        upper_index = min(int(np.searchsorted(COVERAGE_LEVELS, level - 1e-12)), len(COVERAGE_LEVELS) - 1)
        bracket = self.quantiles[..., max(upper_index - 1, 0) : upper_index + 1]
        finite_lead_count = np.append(np.isfinite(bracket).all((1, 2)), False).argmin()
        lower, upper = bracket[:finite_lead_count, :, 0], bracket[:finite_lead_count, :, -1]
        fraction = np.interp(level, COVERAGE_LEVELS, np.arange(len(COVERAGE_LEVELS))) - (upper_index - 1)
        return lower + fraction * (upper - lower)

    def compute_half_widths(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the half-widths, (lead, *space, c), for `quantiles`, (lead, c), from `interpolate_quantiles`."""
        return np.expand_dims(quantiles, tuple(range(1, self.scale.ndim))) * self.scale


class CoverageAccumulator:
    """Counts the values inside the prediction intervals at REPORTED_LEVEL, on evenly spaced test windows."""

    def __init__(self, calibration: Calibration, task: Task):
        self.task = task
        self.sample_origins = task.test.subsample_evenly(MAX_COVERAGE_WINDOWS).origins
        self.half_widths = calibration.compute_half_widths(calibration.interpolate_quantiles(REPORTED_LEVEL))
        self.covered_count = 0
        self.scored_count = 0

    def add_batch(self, origins: np.ndarray, truth: np.ndarray, forecast: np.ndarray) -> None:
        """Count the values of `truth` and `forecast`, (batch, p, *space, c), of the sample windows among `origins`."""
        is_sampled = np.isin(origins, self.sample_origins)
        if len(self.half_widths) == self.task.config.p and is_sampled.any():
            errors = abs(truth[is_sampled] - forecast[is_sampled])
            if not self.task.ranked_mask.all():
                errors = np.where(self.task.ranked_mask, errors, np.nan)
            self.covered_count += int(np.count_nonzero(errors <= self.half_widths))
            self.scored_count += errors.size - int(np.count_nonzero(np.isnan(errors)))

    def compute_columns(self) -> dict[str, float]:
        """Return the coverage and the mean width by their column in runs.csv; none if no value was counted.

        The width is in standard deviations of the training fluctuations.
        """
        std = self.task.statistics.fluctuation_std
        variable_mask = self.task.ranked_mask & (std > 0)
        if not self.scored_count or not variable_mask.any():
            return {}
        averaged_axes = tuple(range(self.half_widths.ndim - 1))
        widths = 2 * self.half_widths.mean(averaged_axes, float, where=self.task.test.layout.valid)
        return {
            "coverage": self.covered_count / self.scored_count,
            "bounds_width": float((widths[variable_mask] / std[variable_mask]).mean()),
        }


def _estimate_cell_scale(predictor: Predictor, windows: Windows) -> np.ndarray:
    """Return each cell's RMS error on `windows`, (*space, c), relative to its variable's and with VARIANCE_FLOOR."""
    valid_mask = windows.layout.valid
    squared_errors = np.zeros(windows.layout.shape)
    for batch in windows.batches():
        forecast = predictor.forecast(*batch.arguments)
        if is_finite(forecast):
            errors = (forecast - batch.future) * batch.scored
            squared_errors += np.einsum("wp...,wp...->...", errors, errors, dtype=float)
    means = squared_errors.mean(tuple(range(valid_mask.ndim - 1)), where=valid_mask)
    relative_variance = np.divide(squared_errors, means, out=np.ones_like(squared_errors), where=means > 0)
    return np.sqrt(relative_variance + VARIANCE_FLOOR).astype(np.float32)


def _compute_quantiles(
    predictor: Predictor, task: Task, windows: Windows, step_count: int, scale: np.ndarray
) -> np.ndarray:
    """Return the conformal quantiles of |error| / `scale` in rollouts from `windows`, as (`step_count`, c, levels)."""
    errors = _sample_scaled_errors(predictor, task, windows, step_count, scale)
    errors = np.sort(errors.transpose(1, 3, 0, 2).reshape(step_count, scale.shape[-1], -1))
    error_counts = (~np.isnan(errors)).sum(-1, keepdims=True)
    # The errors within a window can be fully correlated, so the finite-sample correction counts windows, not values.
    has_truth = np.arange(step_count)[:, None] < task.count_remaining_snapshots(windows.origins)
    window_counts = has_truth.sum(1).clip(1)[:, None, None]
    ranks = np.ceil(error_counts * (1 + 1 / window_counts) * COVERAGE_LEVELS - 1e-6).astype(int)
    quantiles = np.take_along_axis(errors, (ranks - 1).clip(0, errors.shape[-1] - 1), -1)
    return np.where((ranks <= error_counts) & (error_counts > 0), quantiles, np.inf)


def _sample_scaled_errors(
    predictor: Predictor, task: Task, windows: Windows, step_count: int, scale: np.ndarray
) -> np.ndarray:
    """Return |error| / `scale` at random points in rollouts from `windows`, as (window, `step_count`, point, c).

    The result is NaN for a value that is not scored, and infinite after a rollout has diverged.
    """
    variable_count = scale.shape[-1]
    scale = scale.reshape(-1, variable_count)
    valid_mask = windows.layout.valid.reshape(-1, variable_count)
    values = task.dataset.values.reshape(len(task.dataset.values), -1, variable_count)
    point_count = len(valid_mask)
    min_window_count = MAX_CALIBRATION_WINDOWS if step_count > windows.p else 1
    sample_size = min(max(1, SAMPLE_VALUE_COUNT // max(len(windows), min_window_count)), point_count)
    generator = np.random.default_rng(0)
    error_batches = []
    for batch in windows.batches():
        shape = (len(batch), 1, sample_size)
        if sample_size < point_count:
            points = generator.integers(point_count, size=shape)
        else:
            points = np.broadcast_to(np.arange(point_count), shape)
        forecasts = np.full((len(batch), step_count, sample_size, variable_count), np.inf)
        lead = 0
        for forecast in predictor.roll_out(
            batch.past, step_count, task.get_rollout_inputs(batch.origins, step_count), batch.known_fields
        ):
            flat_forecast = forecast.reshape(*forecast.shape[:2], -1, variable_count)
            leads = slice(lead, lead + forecast.shape[1])
            forecasts[:, leads] = np.take_along_axis(flat_forecast, points[..., None], 2)
            lead = leads.stop
        has_truth = np.arange(step_count) < task.count_remaining_snapshots(batch.origins)[:, None]
        target_times = batch.origins[:, None] + np.arange(step_count) * has_truth
        truth = values[target_times[..., None], points]
        is_scored = has_truth[..., None, None] & valid_mask[points]
        error_batches.append(np.where(is_scored, abs(truth - forecasts) / scale[points], np.nan))
    return np.concatenate(error_batches)
