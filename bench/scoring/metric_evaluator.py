"""Accumulation of the selected metrics over the forecasts and ensembles of one forecaster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bench.data.task import Task
from bench.scoring.ensembles import EnsembleScorer, EnsembleSums, ErrorFieldEnsemble
from bench.scoring.predictor import Predictor, require_finite_forecast
from bench.scoring.samples import sum_into_bins
from bench.scoring.window_metrics import ForecastBatch, WindowMetric
from forecasters.core.interface import has_sample
from forecasters.core.windows import Windows

METRIC_PREFIX = "metric/"
"""The start of the name of a run's array of statistics, (bins, p, 2 or 3). The metric's name follows."""


@dataclass(frozen=True)
class ScoringConfig:
    """The metrics that are computed besides the paper's six and the default score."""

    metrics: Mapping[str, WindowMetric] = field(default_factory=dict)
    rank_by: str = ""
    """The name of the metric that ranks and tunes, or empty for the default score."""
    member_count: int = 16
    seed: int = 0
    """The seed of the generators that a forecaster's `sample` receives."""


class MetricEvaluator:
    """Accumulates the statistics of each metric in `config`, for consecutive batches of windows of `task`.

    The ensemble is the `sample` of the forecaster in `predictor`, or else adds its errors on `error_windows`. Without a
    predictor there is none, and the ensemble metrics are omitted.
    """

    def __init__(
        self,
        task: Task,
        config: ScoringConfig,
        predictor: Predictor | None = None,
        error_windows: Windows | None = None,
    ):
        self.task, self.config = task, config
        self._statistics: dict[str, list[np.ndarray]] = {}
        self._scorer = self._sampler = self._error_fields = None
        if predictor and any(metric.needs_ensemble for metric in config.metrics.values()):
            self._scorer = EnsembleScorer(task, config.member_count)
            if has_sample(predictor.forecaster):
                self._sampler = predictor.clone()
            else:
                windows = task.validation if error_windows is None else error_windows
                self._error_fields = ErrorFieldEnsemble(
                    predictor.clone().to_batched(), task, windows, config.member_count
                )

    def add_batch(self, windows: Windows, forecast: np.ndarray) -> None:
        """Add the statistics of `forecast`, (windows, p, *space, c), which is that of `windows`."""
        if not self.config.metrics:
            return
        truth = self.task.get_truth(windows.origins)
        require_finite_forecast(forecast)
        ensemble_sums = None
        if self._scorer:
            window_sums = [
                self._scorer.add_window(
                    self._create_members(windows[index : index + 1], forecast[index]), truth[index]
                )
                for index in range(len(windows))
            ]
            ensemble_sums = EnsembleSums(*np.stack(window_sums, 1))
        batch = ForecastBatch(self.task, truth, forecast, ensemble_sums)
        for name, statistics in compute_statistics(self.config, batch).items():
            self._statistics.setdefault(name, []).append(statistics)

    def _create_members(self, window: Windows, forecast: np.ndarray) -> np.ndarray:
        """Return the members, (members, p, *space, c), for the single `window`, whose point forecast is `forecast`."""
        if self._error_fields:
            return self._error_fields.create_members(int(window.origins[0]), forecast)
        assert self._sampler
        return self._sampler.sample_members(window, self.config.member_count, self.config.seed, forecast)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store: each metric's binned statistics, and any ensemble's rank histogram."""
        arrays = {
            METRIC_PREFIX + name: sum_into_bins(np.concatenate(batches))
            for name, batches in self._statistics.items()
        }
        if self._scorer:
            arrays["rank_histogram"] = self._scorer.rank_histogram
            arrays["has_own_ensemble"] = np.array(self._sampler is not None)
        return arrays


def compute_statistics(config: ScoringConfig, batch: ForecastBatch) -> dict[str, np.ndarray]:
    """Return the statistics, (windows, p, 2 or 3), of each metric in `config` that applies to `batch`, by name."""
    statistics = {name: metric.compute_statistics(batch) for name, metric in config.metrics.items()}
    return {name: np.stack(arrays, -1) for name, arrays in statistics.items() if arrays is not None}
