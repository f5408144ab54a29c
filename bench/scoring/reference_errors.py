"""Reference errors that put a score in context: those of the mean field, and of the truth projected on modes."""

from collections.abc import Callable

import numpy as np

from bench.data.task import Task
from bench.scoring.ranking_metric import RankingMetric, average_over_horizons, compute_task_sums
from forecasters.core.chunks import iterate_chunks
from forecasters.core.windows import gather_windows
from forecasters.modal.linear import ModalForecaster


def compute_mean_field_sums(task: Task) -> np.ndarray:
    """Return the test error sums, (window, p, c, SUM_COUNT), of the training mean field of `task`.

    Its errors are the flow's fluctuations.
    """
    return _compute_target_sums(task, lambda times, truth: broadcast_mean_field(task, truth))


def broadcast_mean_field(task: Task, truth: np.ndarray) -> np.ndarray:
    """Return the training mean field of `task`, with the shape and dtype of `truth`."""
    return np.broadcast_to(task.statistics.mean_field.astype(truth.dtype), truth.shape)


def compute_projection_floor(forecaster: ModalForecaster, task: Task) -> float:
    """Return the ranking score of the test truth of `task` projected on the modes of `forecaster`."""

    def project_truth(times: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return forecaster.project_snapshots(
            np.where(np.isnan(truth), gather_windows(task.test.snapshots, times, 1), truth)
        )

    sums = _compute_target_sums(task, project_truth).sum(0)
    return average_over_horizons(RankingMetric.from_task(task).compute_score_from_sums(sums))


def _compute_target_sums(
    task: Task, get_forecast: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the test error sums, (window, p, c, SUM_COUNT), of `get_forecast(times, truth)`.

    The forecast depends only on its target, so each snapshot is scored once and not p times.
    """
    test = task.test
    times = np.arange(test.origins[0], test.origins[-1] + test.p)
    sum_chunks = []
    for rows in iterate_chunks(len(times), 2 * test.layout.valid.size):
        truth = task.get_truth(times[rows], 1)
        forecast = get_forecast(times[rows], truth)
        # Passed as the horizons of one window, all snapshots need only one kernel call.
        sum_chunks.append(compute_task_sums(task, truth.swapaxes(0, 1), forecast.swapaxes(0, 1))[0])
    return gather_windows(np.concatenate(sum_chunks), test.origins - times[0], test.p)
