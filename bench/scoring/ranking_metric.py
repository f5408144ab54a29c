"""The metric that turns a task's error sums into the score that ranks its forecasters."""

from dataclasses import dataclass

import numpy as np

from bench.data.task import Task
from bench.scoring.score_estimates import compute_ranking_score
from bench.scoring.sums import WEIGHTED_COUNT, WEIGHTED_ENERGY, WEIGHTED_SQUARED_ERROR, compute_error_sums
from bench.support.validation import declare_stored_keys


@dataclass(frozen=True)
class RankingMetric:
    """The RRMSE if the variables share a unit, or else the mean over variables of RMSE ÷ `std`.

    Pooling different units would let the largest variable, such as pressure, dominate the score.
    """

    __pydantic_config__ = declare_stored_keys("pooled std ranked weighted")

    pooled: bool
    """Whether the variables share a unit."""
    std: tuple[float, ...]
    """Each variable's training standard deviation."""
    ranked: tuple[bool, ...]
    """Whether each variable counts in the score; False for one that is round-off or constant in training."""
    weighted: bool = False
    """Whether cells are weighted by their size, so that refining a part of the grid does not change the ranking."""

    @classmethod
    def from_task(cls, task: Task) -> RankingMetric:
        """Return the ranking metric for the variables and cells of `task`."""
        return cls(
            task.has_common_unit,
            tuple(task.statistics.std.tolist()),
            tuple(task.ranked_mask.tolist()),
            task.test.layout.weights is not None,
        )

    @property
    def name(self) -> str:
        """The metric's name in table headings and axis labels."""
        return "RRMSE" if self.pooled else "RMSE/std"

    @property
    def key(self) -> str:
        """The metric's name in the column `metric` of ranking.csv and scores.csv."""
        return ("weighted_rrmse" if self.weighted else "rrmse") if self.pooled else "rmse_std"

    @property
    def ranked_std(self) -> np.ndarray | None:
        """The standard deviations of the ranked variables, or None if the metric is pooled."""
        return None if self.pooled else self.select_ranked_variables(np.array(self.std))

    def select_ranked_variables(self, values: np.ndarray) -> np.ndarray:
        """Return the columns of `values`, (..., c), that belong to ranked variables."""
        return values[..., list(self.ranked)]

    def compute_score(self, squared_error: np.ndarray, energy: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Return the scores, (...), from the sums `squared_error`, `energy` and `count`, each (..., c)."""
        return compute_ranking_score(
            self.select_ranked_variables(squared_error),
            self.select_ranked_variables(energy),
            self.select_ranked_variables(count),
            self.ranked_std,
        )

    def compute_score_from_sums(self, sums: np.ndarray) -> np.ndarray:
        """Return the scores, (...), from `sums`, (..., c, SUM_COUNT)."""
        return self.compute_score(
            sums[..., WEIGHTED_SQUARED_ERROR], sums[..., WEIGHTED_ENERGY], sums[..., WEIGHTED_COUNT]
        )

    def compute_fluctuation_error(
        self, squared_error: np.ndarray, fluctuation_energy: np.ndarray
    ) -> np.ndarray:
        """Return the RMSE divided by the RMS fluctuation, (...), from two sums of shape (..., c).

        `fluctuation_energy` is the `squared_error` of the training mean field, which a strong mean flow cannot inflate.
        """
        squared_error, fluctuation_energy = (
            self.select_ranked_variables(squared_error),
            self.select_ranked_variables(fluctuation_energy),
        )
        if self.pooled:
            squared_error = squared_error.sum(-1, keepdims=True)
            fluctuation_energy = fluctuation_energy.sum(-1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.sqrt(squared_error / fluctuation_energy)
            return np.nansum(ratios, -1) / (~np.isnan(ratios)).sum(-1)


def compute_task_sums(task: Task, truth: np.ndarray, forecast: np.ndarray) -> np.ndarray:
    """Return `compute_error_sums` of `truth` and `forecast`, with the training minimum and cell weights of `task`."""
    return compute_error_sums(truth, forecast, task.statistics.low, weights=task.test.layout.weights)


def average_over_horizons(scores: np.ndarray) -> float:
    """Return the mean of `scores`, (p,), ignoring NaN; NaN if no horizon has a score."""
    defined_scores = scores[~np.isnan(scores)]
    return float(defined_scores.mean()) if len(defined_scores) else np.nan
