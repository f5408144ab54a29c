"""The error of autoregressive rollouts, in which forecasts are fed back as history, by lead time."""

from dataclasses import dataclass

import numpy as np

from bench.data.task import Task
from bench.data.well_protocol import ROLLOUT_WINDOWS
from bench.scoring.metric_evaluator import ScoringConfig, compute_statistics
from bench.scoring.predictor import Predictor
from bench.scoring.ranking_metric import RankingMetric, compute_task_sums
from bench.scoring.reference_errors import broadcast_mean_field
from bench.scoring.sums import SUM_COUNT, WEIGHTED_SQUARED_ERROR
from bench.scoring.window_metrics import ForecastBatch
from bench.support.validation import declare_stored_keys
from forecasters.core.windows import Windows, filter_valid_origins

MAX_ROLLOUT_COUNT = 128
"""How many evenly spaced test windows start a rollout at most, which bounds the run time."""


@dataclass(frozen=True)
class RolloutConfig:
    """The settings of a rollout. Only rollouts with equal settings are comparable."""

    __pydantic_config__ = declare_stored_keys("steps threshold", relative_to_fluctuations="of_fluctuations")

    steps: int
    threshold: float
    relative_to_fluctuations: bool = True
    """Whether `threshold` applies to the error relative to the fluctuations, or to the score as in format 1."""

    def count_valid_steps(self, errors: np.ndarray) -> int:
        """Return the number of lead times before `errors`, (steps,), first exceeds `threshold`."""
        return int(np.argmax(np.append(errors > self.threshold, True)))


def select_rollout_windows(task: Task, step_count: int) -> Windows:
    """Return the test windows of `task` whose trajectory continues for `step_count` snapshots from their origin.

    Under The Well's protocol, only the first window of each trajectory counts.
    """
    test = task.test
    origins = filter_valid_origins(
        test.origins, test.k, step_count, task.dataset.run_starts, len(task.dataset.values)
    )
    if task.config.protocol:
        origins = np.intersect1d(origins, np.add(task.dataset.run_starts, test.k))
    return test[np.isin(test.origins, origins)]


def count_default_rollout_steps(task: Task) -> int | None:
    """Return the rollout length that the protocol of `task` needs and all its test trajectories allow, or None."""
    if not task.config.protocol:
        return None
    first_windows = select_rollout_windows(task, 1)
    return min(ROLLOUT_WINDOWS[-1][1], int(task.count_remaining_snapshots(first_windows.origins).min()))


def format_rollout_metric_prefix(config: RolloutConfig) -> str:
    """Return the prefix of the arrays that hold each metric's values along rollouts of `config`."""
    return f"rollout-metric/{config.steps}"


def evaluate_rollouts(
    predictor: Predictor, task: Task, config: RolloutConfig, scoring: ScoringConfig
) -> dict[str, np.ndarray]:
    """Return the error, as "rollout", and each point metric in `scoring`, along rollouts from test windows of `task`.

    Each array has shape (`config.steps`,). From the first lead time at which any rollout of `predictor` is not finite,
    an error is infinite, and any other metric is NaN.
    """
    metric_sums: dict[str, np.ndarray] = {}
    step_count = config.steps
    windows = select_rollout_windows(task, step_count)
    if not task.config.protocol:
        windows = windows.subsample_evenly(MAX_ROLLOUT_COUNT)
    forecast_sums, mean_sums = np.zeros((2, step_count, len(task.ranked_mask), SUM_COUNT))
    finite_step_count = step_count
    # A later window's history contains an earlier one's truth, so an untrusted rollout ends before the next starts.
    single_windows = (windows[index : index + 1] for index in range(len(windows)))
    batches = windows.batches() if predictor.trusted else single_windows
    for batch in batches:
        inputs = task.get_rollout_inputs(batch.origins, step_count)
        lead = 0
        for forecast in predictor.roll_out(batch.past, step_count, inputs, batch.known_fields):
            leads = slice(lead, lead + forecast.shape[1])
            truth = task.get_truth(batch.origins + lead, forecast.shape[1])
            forecast_sums[leads] += compute_task_sums(task, truth, forecast).sum(0)
            mean_sums[leads] += compute_task_sums(task, truth, broadcast_mean_field(task, truth)).sum(0)
            for name, statistics in compute_statistics(scoring, ForecastBatch(task, truth, forecast)).items():
                metric_sums.setdefault(name, np.zeros((step_count, 2)))[leads] += statistics.sum(0)[:, :2]
            lead = leads.stop
        finite_step_count = min(finite_step_count, lead)
    ranking_metric = RankingMetric.from_task(task)
    if config.relative_to_fluctuations:
        errors = ranking_metric.compute_fluctuation_error(
            forecast_sums[..., WEIGHTED_SQUARED_ERROR], mean_sums[..., WEIGHTED_SQUARED_ERROR]
        )
    else:
        errors = ranking_metric.compute_score_from_sums(forecast_sums)
    errors[finite_step_count:] = np.inf
    arrays = {"rollout": errors}
    for name, metric in scoring.metrics.items():
        if not metric.needs_ensemble:
            values = metric.info.compute_values(metric_sums.get(name, np.zeros((step_count, 2))))
            values[finite_step_count:] = np.inf if metric.info.is_error else np.nan
            arrays[f"{format_rollout_metric_prefix(config)}/{name}"] = values
    return arrays
