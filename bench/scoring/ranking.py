"""The ranking of methods: each one's standing, from the confidence interval of its gap to better methods."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bench.scoring.score_estimates import (
    ErrorSums,
    SampleBlocks,
    ScoreEstimate,
    TruthSums,
    compute_gap_interval,
    compute_log_ratio_lower_bound,
    compute_seed_scores,
)

Standing = Literal["best", "tied", "behind", "untested", "unranked"]

INTERVAL_METHOD_DESCRIPTION = (
    "The 95% intervals allow for correlation and drift in time, or for differences between independent runs,"
    " and for random seeds. Gaps to the best also allow for its being the best of several methods."
)
MIN_DISJOINT_WINDOWS = 8
"""The shortest single test trajectory that gets an interval, in units of k + p snapshots.

Overlapping windows are correlated, so a shorter one has too few independent errors to estimate a variance.
"""
SINGLE_TRAJECTORY_REASON = (
    "one test run cannot show how runs differ; put two or more in the test part with --split"
)
FEW_WINDOWS_REASON = (
    f"the test part holds fewer than {MIN_DISJOINT_WINDOWS} windows that do not overlap; lengthen it with --split,"
    " or lower -k and -p"
)
SINGLE_SEED_REASON = "with one seed, the gap to the best could be luck; run again with --seeds 3"
NON_BEST_PAIR_FACTOR = 8
"""The divisor of the significance level for a pair without the best method, so that it adds few false separations."""


@dataclass(frozen=True)
class RankingEntry:
    """One method's score and its gap to the best score, each with a 95% confidence interval; NaN where undefined."""

    score: float
    low: float
    high: float
    gap: float
    gap_low: float
    gap_high: float
    standing: Standing
    untested_reason: str
    """Why there is no interval or no test, as a clause for the report; otherwise empty."""
    beaten_by: str = ""
    """The label of the method that this one is behind, if the best method's score is too uncertain to show that."""


def rank_methods(truth_sums: TruthSums, methods: Mapping[str, ErrorSums]) -> dict[str, RankingEntry]:
    """Return the entry of each of `methods`, best first. Equal scores keep their order, and undefined ones come last.

    The best method is selected by the same scores, so gaps get Bonferroni's correction for all pairs of methods. They
    are tested from the worst method up, and one that is behind no longer counts towards the correction.
    """
    blocks = SampleBlocks(truth_sums)
    seed_scores = {label: compute_seed_scores(truth_sums, sums) for label, sums in methods.items()}
    estimates = {
        label: ScoreEstimate.from_sums(blocks, methods[label], scores)
        for label, scores in seed_scores.items()
        if np.isfinite(scores).all()
    }
    sorted_labels = sorted(estimates, key=lambda label: estimates[label].score)

    entries = {}
    contender_count = len(sorted_labels)
    for index, label in reversed(list(enumerate(sorted_labels))):
        better_labels = sorted_labels[:index] or [label]  # the best method is compared with itself
        better_estimates = {better_label: estimates[better_label] for better_label in better_labels}
        pair_count = math.comb(contender_count, 2)
        entries[label] = _compare_with_better(blocks, estimates[label], better_estimates, pair_count)
        if entries[label].standing == "behind":
            contender_count -= 1

    ranking = {label: entries[label] for label in sorted_labels}
    for label, scores in seed_scores.items():
        if label not in ranking:
            ranking[label] = _create_untested_entry(
                float(scores.mean()), math.nan, "the score is not defined"
            )
    return ranking


def compare_with_competitors(
    truth_sums: TruthSums, method: ErrorSums, competitors: Mapping[str, ErrorSums]
) -> dict[str, RankingEntry]:
    """Compare `method` with each of `competitors` alone, and return the entry of the worse of the two, by competitor.

    The intervals have Bonferroni's correction for the number of competitors.
    """
    blocks = SampleBlocks(truth_sums)

    def estimate_score(error_sums: ErrorSums) -> ScoreEstimate:
        return ScoreEstimate.from_sums(blocks, error_sums, compute_seed_scores(truth_sums, error_sums))

    method_estimate = estimate_score(method)
    entries = {}
    for label, error_sums in competitors.items():
        better, worse = sorted(
            (method_estimate, estimate_score(error_sums)), key=lambda estimate: estimate.score
        )
        entries[label] = _compare_pair(blocks, worse, better, len(competitors))
    return entries


def _get_untested_reason(blocks: SampleBlocks) -> str:
    """Return why `blocks` are too few for a confidence interval, or an empty string.

    This must not depend on the errors, which would bias the intervals towards test data with little variation.
    """
    block_count = len(blocks.sizes)
    if blocks.truth_sums.bin_trajectories is not None:
        return SINGLE_TRAJECTORY_REASON if block_count < 2 else ""
    if block_count < MIN_DISJOINT_WINDOWS * max(blocks.truth_sums.bins_per_window, 1):
        return FEW_WINDOWS_REASON
    return ""


def _create_untested_entry(score: float, gap: float, reason: str) -> RankingEntry:
    return RankingEntry(score, math.nan, math.nan, gap, math.nan, math.nan, "untested", reason)


def _compare_with_better(
    blocks: SampleBlocks,
    estimate: ScoreEstimate,
    better_estimates: Mapping[str, ScoreEstimate],
    pair_count: int,
) -> RankingEntry:
    """Return the entry of `estimate` against the first of `better_estimates`, or "behind" if any other one beats it.

    The gap to that other method is then a lower bound on the gap to whichever method is truly the best.
    """
    (_, best), *runners_up = better_estimates.items()
    entry = _compare_pair(blocks, estimate, best, pair_count)
    if entry.standing == "behind":
        return entry
    for label, runner_up in runners_up:
        pair_entry = _compare_pair(blocks, estimate, runner_up, NON_BEST_PAIR_FACTOR * pair_count)
        if pair_entry.standing == "behind":
            _, gap_high = compute_gap_interval(blocks, estimate, best, pair_count)
            return replace(pair_entry, gap=entry.gap, gap_high=gap_high, beaten_by=label)
    return entry


def _compare_pair(
    blocks: SampleBlocks, worse: ScoreEstimate, better: ScoreEstimate, pair_count: int
) -> RankingEntry:
    """Return the entry of `worse` against `better`: "behind" if the gap's whole interval is above 0, else "tied".

    The standing is "untested" if there are too few `blocks`, or if a tie would rest on an assumed spread over seeds.
    """
    reason = _get_untested_reason(blocks)
    entry = _create_untested_entry(worse.score, worse.score - better.score, reason)
    if not reason:
        low, high = worse.compute_interval(blocks)
        entry = replace(entry, low=low, high=high)
    if entry.gap == 0:
        return replace(entry, gap_low=0.0, gap_high=0.0, standing="best" if worse is better else "tied")
    if reason:
        return entry

    gap_low, gap_high = compute_gap_interval(blocks, worse, better, pair_count)
    min_log_ratio = compute_log_ratio_lower_bound(blocks, worse, better, pair_count)
    if min_log_ratio > 0:
        gap_low = max(gap_low, entry.low * -math.expm1(-min_log_ratio))
    if gap_low <= 0 and (worse.is_seed_std_assumed or better.is_seed_std_assumed):
        return replace(entry, untested_reason=SINGLE_SEED_REASON)
    return replace(entry, gap_low=gap_low, gap_high=gap_high, standing="behind" if gap_low > 0 else "tied")
