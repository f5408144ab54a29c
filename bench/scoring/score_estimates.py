"""Estimates of a method's ranking score and of its gap to another method's, with 95% confidence intervals.

The test windows are summed into consecutive bins, and the logarithm of the score is linearised to find each bin's
influence on it. Gaps are paired, so windows that are hard for both methods largely cancel. The margin from the test
data and the margin from seeds are independent, and add in quadrature.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.scoring.confidence_intervals import (
    compute_seed_margin,
    compute_time_margin,
    compute_trajectory_margin,
)

MAX_SCORE_RATIO = 4
"""The ratio to the better method's score at which each block's error is clipped.

A method that is this much worse throughout the test split is behind, however much its error varies.
"""
RELATIVE_ROUND_OFF = 1e-6
"""The smallest relative margin. A smaller difference is within the precision of the forecasts."""
MAX_LOG_MARGIN = 20.0
"""The cap that keeps bounds finite. A larger logarithmic margin would be no more informative."""


@dataclass(frozen=True)
class TruthSums:
    """The sums that all methods on one task share. A bin is a group of consecutive test windows."""

    energy: np.ndarray
    """The sums of the truth squared, (bins, p, c)."""
    count: np.ndarray
    """The number of scored values, (bins, p, c), which can be 0."""
    std: np.ndarray | None
    """The divisor of each variable's RMSE, or None for the pooled RRMSE."""
    bins_per_window: int
    """How many bins the k + p snapshots of one window span."""
    bin_trajectories: np.ndarray | None
    """The index of each bin's independent trajectory, (bins,), or None if the dataset is a single trajectory."""
    exponent: float = 0.5
    """The power to which a score raises the ratio of error to `energy`: 0.5 for an RMSE, and 1 for a plain mean."""


@dataclass(frozen=True)
class ErrorSums:
    """One method's errors on the test windows."""

    squared_error: np.ndarray
    """The sums of squared error, (seeds, bins, p, c)."""
    random: bool
    """Whether the method is random, so that another seed would give another score."""


def compute_ranking_score(
    squared_error: np.ndarray,
    energy: np.ndarray,
    count: np.ndarray,
    std: np.ndarray | None,
    exponent: float = 0.5,
) -> np.ndarray:
    """Return the pooled RRMSE or, with `std`, the mean over variables of RMSE ÷ `std`, from sums of shape (..., c)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if std is None:
            return (squared_error.sum(-1) / np.where(energy.any(-1), energy.sum(-1), np.nan)) ** exponent
        is_scored = (std > 0) & (count > 0)
        return np.where(is_scored, np.sqrt(squared_error / count) / std, 0).sum(-1) / is_scored.sum(-1)


def compute_seed_scores(truth_sums: TruthSums, error_sums: ErrorSums) -> np.ndarray:
    """Return the score of each seed in `error_sums`, averaged over the horizons that have any scored value."""
    squared_error = error_sums.squared_error.sum(1, dtype=float)
    energy, count = truth_sums.energy.sum(0, dtype=float), truth_sums.count.sum(0, dtype=float)
    horizon_mask = count.any(-1)
    if not horizon_mask.any():
        return np.full(len(squared_error), np.nan)
    scores = compute_ranking_score(squared_error, energy, count, truth_sums.std, truth_sums.exponent)
    return scores[:, horizon_mask].mean(1)


class SampleBlocks:
    """The sampling units of the confidence intervals: the test trajectories, or the bins of a single trajectory."""

    def __init__(self, truth_sums: TruthSums) -> None:
        self.truth_sums = truth_sums
        counts = truth_sums.count.sum((1, 2), dtype=float)
        self._scored_bin_mask = counts > 0
        block_ids = (
            np.arange(len(counts)) if truth_sums.bin_trajectories is None else truth_sums.bin_trajectories
        )
        _, self._block_indices = np.unique(block_ids[self._scored_bin_mask], return_inverse=True)
        self.sizes = self.sum_by_block(counts)

    def sum_by_block(self, bin_values: np.ndarray) -> np.ndarray:
        """Return the sum of `bin_values`, (bins,), over the scored bins of each block."""
        return np.bincount(self._block_indices, bin_values[self._scored_bin_mask])

    def compute_margin(
        self, influence: np.ndarray, pair_count: int = 1, fractions: Sequence[np.ndarray] = ()
    ) -> float:
        """Return the margin of error of an estimate from each block's `influence`, for `pair_count` comparisons.

        A trajectory's weight is the largest of its fraction of the scored values and its `fractions` of any sums that
        the estimate is a ratio of.
        """
        if self.truth_sums.bin_trajectories is None:
            return compute_time_margin(influence, pair_count)
        weights = np.max([self.sizes / self.sizes.sum(), *fractions], axis=0)
        return compute_trajectory_margin(influence, weights, pair_count)


@dataclass(frozen=True, eq=False)
class ScoreEstimate:
    """A method's score for each seed, and each block's contribution to it."""

    seed_scores: np.ndarray
    is_random: bool
    error_fractions: np.ndarray
    """Each block's fraction of the score's numerator, the squared error."""
    scale_fractions: np.ndarray
    """Each block's fraction of the score's denominator."""
    exponent: float

    @classmethod
    def from_sums(cls, blocks: SampleBlocks, error_sums: ErrorSums, seed_scores: np.ndarray) -> ScoreEstimate:
        """Return the estimate for the method with these `error_sums` and `seed_scores`.

        A score is a weighted sum of terms (error ÷ scale) ** exponent, which weight the fractions of `blocks`.
        """
        truth_sums = blocks.truth_sums
        error = error_sums.squared_error.astype(float)
        if truth_sums.std is None:
            error = error.sum(-1, keepdims=True)
            scale = truth_sums.energy.sum(-1, keepdims=True, dtype=float)
        else:
            scale = truth_sums.count * truth_sums.std.astype(float) ** 2
        total_error, total_scale = error.sum(1, keepdims=True), scale.sum(0)
        variable_counts = np.count_nonzero(total_scale, axis=-1, keepdims=True)
        terms = _divide_or_zero(
            _divide_or_zero(total_error, total_scale) ** truth_sums.exponent, variable_counts
        )
        term_weights = _divide_or_zero(terms, terms.sum())
        error_fractions = (term_weights * _divide_or_zero(error, total_error)).sum((0, 2, 3))
        scale_fractions = (term_weights.sum(0) * _divide_or_zero(scale, total_scale)).sum((1, 2))
        return cls(
            seed_scores,
            error_sums.random,
            blocks.sum_by_block(error_fractions),
            blocks.sum_by_block(scale_fractions),
            truth_sums.exponent,
        )

    @property
    def score(self) -> float:
        """The mean score over seeds. If all seeds agree, it is exactly their score."""
        return float(self.seed_scores.mean() if np.ptp(self.seed_scores) else self.seed_scores[0])

    @property
    def influence(self) -> np.ndarray:
        """Each block's influence on the logarithm of the score."""
        return (self.error_fractions - self.scale_fractions) * self.exponent

    @property
    def is_seed_std_assumed(self) -> bool:
        """Whether the method is random, but only one seed was run."""
        return self.is_random and len(self.seed_scores) == 1

    def compute_seed_margin(self, pair_count: int = 1) -> float:
        """Return the margin that seeds add to the logarithm of the score, for `pair_count` comparisons."""
        return compute_seed_margin(self.seed_scores, pair_count) if self.is_random else 0.0

    def compute_interval(self, blocks: SampleBlocks) -> tuple[float, float]:
        """Return the score's 95% confidence interval over `blocks` and seeds, which is symmetric in its logarithm.

        It is not corrected for the score being the lowest of several; only gaps are.
        """
        margin = math.hypot(
            blocks.compute_margin(self.influence), self.compute_seed_margin(), RELATIVE_ROUND_OFF
        )
        factor = _compute_capped_exp(margin)
        return self.score / factor, self.score * factor


def compute_gap_interval(
    blocks: SampleBlocks, worse: ScoreEstimate, better: ScoreEstimate, pair_count: int
) -> tuple[float, float]:
    """Return the paired confidence interval of `worse.score - better.score`, for `pair_count` comparisons."""
    gap = worse.score - better.score
    ratio = better.score / worse.score
    worse_seed_factor = _compute_capped_exp(worse.compute_seed_margin(pair_count))
    better_seed_factor = _compute_capped_exp(better.compute_seed_margin(pair_count))
    # A square root compresses bursts, so a few chance bursts would appear significant. The lower bound therefore
    # linearises with the chord to the better score, which is steeper than the tangent.
    chord_slope = 2 / (1 + ratio) if worse.exponent < 1 else 1
    lower_data_margin = blocks.compute_margin(
        chord_slope * worse.influence - ratio * better.influence, pair_count
    )
    upper_log_margin = blocks.compute_margin(worse.influence - ratio * better.influence, pair_count)
    upper_data_margin = _compute_capped_exp(upper_log_margin) - 1
    lower_margin = math.hypot(
        lower_data_margin, 1 - 1 / worse_seed_factor, ratio * (better_seed_factor - 1), RELATIVE_ROUND_OFF
    )
    upper_margin = math.hypot(
        upper_data_margin, worse_seed_factor - 1, ratio * (1 - 1 / better_seed_factor), RELATIVE_ROUND_OFF
    )
    return gap - worse.score * lower_margin, gap + worse.score * upper_margin


def compute_log_ratio_lower_bound(
    blocks: SampleBlocks, worse: ScoreEstimate, better: ScoreEstimate, pair_count: int
) -> float:
    """Return a lower confidence bound on log(`worse.score` ÷ `better.score`), for `pair_count` comparisons.

    The bound is tight if one method is worse nearly everywhere, so an erratic error cannot make it a tie. Bursts that
    both methods share cancel in the ratio. The worse method's error is clipped in each block, once at its outlier
    fence and once at MAX_SCORE_RATIO, so that its bursts neither count as evidence nor inflate the margin. Clipping
    can only lower the ratio, so the higher of the two bounds is returned.
    """
    if better.score == 0:
        return math.inf
    has_errors = (worse.error_fractions > 0) & (better.error_fractions > 0)
    if not has_errors.any():
        return -math.inf
    log_ratio = math.log(worse.score) - math.log(better.score)
    block_log_ratios = np.log(worse.error_fractions[has_errors]) - np.log(better.error_fractions[has_errors])
    lower_quartile, upper_quartile = np.quantile(block_log_ratios, [0.25, 0.75])
    outlier_fence = upper_quartile + 1.5 * (upper_quartile - lower_quartile)
    max_ratio_ceiling = (math.log(MAX_SCORE_RATIO) - log_ratio) / worse.exponent

    lower_bounds = []
    for log_ceiling in outlier_fence, max_ratio_ceiling:
        clipped = np.minimum(worse.error_fractions, _compute_capped_exp(log_ceiling) * better.error_fractions)
        if not clipped.any():
            continue
        clipped_fractions = clipped / clipped.sum()
        influence = replace(worse, error_fractions=clipped_fractions).influence - better.influence
        margin = math.hypot(
            blocks.compute_margin(influence, pair_count, (clipped_fractions, better.error_fractions)),
            worse.compute_seed_margin(pair_count),
            better.compute_seed_margin(pair_count),
            RELATIVE_ROUND_OFF,
        )
        lower_bounds.append(log_ratio + math.log(clipped.sum()) * worse.exponent - margin)
    return max(lower_bounds, default=-math.inf)


def _compute_capped_exp(log_margin: float) -> float:
    return math.exp(min(log_margin, MAX_LOG_MARGIN))


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, with zero where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
