"""The metrics that --metric and --rank-by select: each is a function of two statistics, summed over windows.

At each horizon, a metric is (Σ numerator ÷ Σ denominator) ** exponent. Batching therefore cannot change it, and the
sums for consecutive windows give its confidence interval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.data.task import Task
from bench.scoring.ensembles import EnsembleSums
from bench.scoring.ranking_metric import compute_task_sums
from bench.scoring.reference_errors import broadcast_mean_field
from bench.scoring.sums import (
    ABSOLUTE_ERROR,
    COUNT,
    ENERGY,
    RELATIVE_ERROR,
    SHIFTED_ENERGY,
    SHIFTED_TRUTH,
    SQUARED_ERROR,
    WEIGHTED_ENERGY,
    WEIGHTED_SQUARED_ERROR,
)
from bench.support.validation import declare_stored_keys

VRMSE_EPSILON = 1e-7
"""The term that The Well (version 1.2.0) adds to each variance."""

Statistics = tuple[np.ndarray, ...]
"""A metric's numerator and denominator, each (windows, p).

A metric whose score is not the mean of its horizons has a third array: the numerator that gives that score.
"""


@dataclass(frozen=True)
class ForecastBatch:
    """The `truth` and `forecast`, (windows, p, *space, c), of some windows of `task`. Unscored truth is NaN."""

    task: Task
    truth: np.ndarray
    forecast: np.ndarray
    ensemble_sums: EnsembleSums | None = None

    @cached_property
    def sums(self) -> np.ndarray:
        """The error sums, (windows, p, c, SUM_COUNT)."""
        return compute_task_sums(self.task, self.truth, self.forecast)


@dataclass(frozen=True, kw_only=True)
class MetricInfo:
    """The stored description of a metric, which suffices to rank and report its statistics."""

    __pydantic_config__ = declare_stored_keys("title exponent is_error source_digest")

    title: str
    exponent: float = 1.0
    is_error: bool = True
    """Whether lower is better, so that methods can be ranked and compared by it."""
    source_digest: str = ""
    """For a user's metric, the digest of its function's source, which tells apart two of one name."""

    def compute_values(self, sums: np.ndarray) -> np.ndarray:
        """Return the metric, (...), from the numerators and denominators in `sums`, (..., 2); NaN if undefined."""
        return (sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)) ** self.exponent


def select_score_sums(sums: np.ndarray) -> np.ndarray:
    """Return the numerators and denominators, (..., 2), that give a metric's score, from its statistics `sums`."""
    return sums if sums.shape[-1] == 2 else sums[..., [2, 1]]


@dataclass(frozen=True)
class WindowMetric:
    """A metric's description, and the function that returns its statistics, or None where they do not apply."""

    info: MetricInfo
    compute_statistics: Callable[[ForecastBatch], Statistics | None]
    needs_ensemble: bool = False
    needs_common_unit: bool = False
    """Whether it pools all variables in physical units."""


def _create_pooled_metric(
    info: MetricInfo, numerator_index: int, denominator_index: int, factor: float = 1, has_unit: bool = True
) -> WindowMetric:
    """Return the metric that is `factor` times the ratio of two error sums, each summed over the variables."""

    def compute_statistics(batch: ForecastBatch) -> Statistics:
        return factor * batch.sums[..., numerator_index].sum(-1), batch.sums[..., denominator_index].sum(-1)

    return WindowMetric(info, compute_statistics, needs_common_unit=has_unit)


def _create_ensemble_metric(
    info: MetricInfo, select_statistics: Callable[[EnsembleSums], Statistics]
) -> WindowMetric:
    """Return the metric whose statistics `select_statistics` takes from the sums of an ensemble."""

    def compute_statistics(batch: ForecastBatch) -> Statistics | None:
        return None if batch.ensemble_sums is None else select_statistics(batch.ensemble_sums)

    return WindowMetric(info, compute_statistics, needs_ensemble=True)


def _average_variables(values: np.ndarray, is_defined: np.ndarray) -> Statistics:
    """Return the statistics of the mean of `values`, (windows, p, c), over the variables where it `is_defined`."""
    counts = is_defined.sum(-1)
    return np.where(is_defined, values, 0).sum(-1) / np.maximum(counts, 1), (counts > 0).astype(float)


def _compute_vrmse(batch: ForecastBatch) -> Statistics:
    """Return the statistics of each snapshot's RMSE over its spatial standard deviation (Ohana and others, 2024)."""
    sums = batch.sums
    counts = np.maximum(sums[..., COUNT], 2)
    variance = (sums[..., SHIFTED_ENERGY] - sums[..., SHIFTED_TRUTH] ** 2 / counts).clip(0) / (counts - 1)
    return _average_variables(
        np.sqrt(sums[..., SQUARED_ERROR] / counts / (variance + VRMSE_EPSILON)), sums[..., COUNT] > 1
    )


def _compute_relative_l2(batch: ForecastBatch) -> Statistics:
    """Return the statistics of ‖error‖ ÷ ‖truth‖, per variable unless they have a common unit.

    A horizon's value is that of its snapshot. The score is that of the whole forecast (Li and others, 2021).
    """

    def average_ratios(sums: np.ndarray) -> Statistics:
        energy = sums[..., WEIGHTED_ENERGY]
        return _average_variables(
            np.sqrt(sums[..., WEIGHTED_SQUARED_ERROR] / np.where(energy > 0, energy, 1)), energy > 0
        )

    sums = batch.sums[:, :, batch.task.ranked_mask]
    if batch.task.has_common_unit:
        sums = sums.sum(2, keepdims=True)
    snapshot_ratios, counts = average_ratios(sums)
    return snapshot_ratios, counts, counts * average_ratios(sums.sum(1, keepdims=True))[0]


def _compute_correlation(batch: ForecastBatch) -> Statistics:
    """Return the statistics of each snapshot's anomaly correlation, about the training mean field.

    A forecast of exactly the mean field has a correlation of 0.
    """
    task = batch.task
    mean_field = broadcast_mean_field(task, batch.truth)
    sums = compute_task_sums(task, batch.truth - mean_field, batch.forecast - mean_field)
    forecast_anomaly = np.where(np.isnan(batch.truth), np.nan, batch.forecast - mean_field)
    energies = np.stack(
        [
            sums[..., WEIGHTED_ENERGY],
            compute_task_sums(task, forecast_anomaly, forecast_anomaly)[..., WEIGHTED_ENERGY],
            sums[..., WEIGHTED_SQUARED_ERROR],
        ]
    )[..., task.ranked_mask]
    truth_energy, forecast_energy, squared_error = (
        energies.sum(-1, keepdims=True) if task.has_common_unit else energies
    )
    norms = np.sqrt(truth_energy * forecast_energy)
    covariance = (truth_energy + forecast_energy - squared_error) / 2
    return _average_variables((covariance / np.where(norms > 0, norms, np.inf)).clip(-1, 1), truth_energy > 0)


BUILTIN_METRICS = {
    "mse": _create_pooled_metric(MetricInfo(title="MSE"), SQUARED_ERROR, COUNT),
    "mae": _create_pooled_metric(MetricInfo(title="MAE"), ABSOLUTE_ERROR, COUNT),
    "rrmse": _create_pooled_metric(MetricInfo(title="RRMSE", exponent=0.5), SQUARED_ERROR, ENERGY),
    "smape": _create_pooled_metric(MetricInfo(title="sMAPE (%)"), RELATIVE_ERROR, COUNT, 200, has_unit=False),
    "vrmse": WindowMetric(MetricInfo(title="VRMSE"), _compute_vrmse),
    "relative_l2": WindowMetric(MetricInfo(title="Relative L2"), _compute_relative_l2),
    "correlation": WindowMetric(MetricInfo(title="Correlation", is_error=False), _compute_correlation),
    "crps": _create_ensemble_metric(MetricInfo(title="CRPS"), lambda sums: (sums.crps, sums.weight)),
    "energy_score": _create_ensemble_metric(
        MetricInfo(title="Energy score"), lambda sums: (sums.energy_score, (sums.weight > 0).astype(float))
    ),
    "spread_skill": _create_ensemble_metric(
        MetricInfo(title="Spread ÷ skill", exponent=0.5, is_error=False),
        lambda sums: (sums.variance, sums.squared_error),
    ),
}
ENSEMBLE_METRIC_NAMES = tuple(name for name, metric in BUILTIN_METRICS.items() if metric.needs_ensemble)


class InvalidMetricError(Exception):
    """A user's metric raised an error, or returned something other than a finite (windows, p) array."""


def wrap_user_metric(function: Callable[..., object], info: MetricInfo) -> WindowMetric:
    """Return the metric that averages `function(forecast, truth, layout)` over the windows that have any truth.

    Where the truth is missing, both arrays hold the training mean field, so that no error is scored there.
    """

    def compute_statistics(batch: ForecastBatch) -> Statistics:
        missing_mask = np.isnan(batch.truth)
        mean_field = broadcast_mean_field(batch.task, batch.truth)
        forecast, truth = (
            np.where(missing_mask, mean_field, fields) for fields in (batch.forecast, batch.truth)
        )
        try:
            values = np.asarray(function(forecast, truth, batch.task.test.layout))
        except (Exception, SystemExit) as error:
            raise InvalidMetricError(
                f"the metric {info.title} raised {type(error).__name__}: {error}"
            ) from error
        if values.shape != truth.shape[:2] or values.dtype.kind not in "fiub":
            raise InvalidMetricError(
                f"the metric {info.title} returned {values.dtype} of shape {values.shape}; it must return real numbers"
                f" of shape (windows, p) = {truth.shape[:2]}"
            )
        is_scored = ~missing_mask.all(tuple(range(2, truth.ndim)))
        if not np.isfinite(values[is_scored]).all():
            raise InvalidMetricError(f"the metric {info.title} returned NaN or infinity")
        return np.where(is_scored, values, 0).astype(float), is_scored.astype(float)

    return WindowMetric(info, compute_statistics)
