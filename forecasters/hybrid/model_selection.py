"""Selection of a blend that is accurate over p steps and stable in an autoregressive rollout.

The candidates are the weighted blend, that blend with a fallback at each of two thresholds, and the best single
members. They are rolled out in order of p-step error, and `RolloutStability.compute_cost` decides between them.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from forecasters.core.error_bank import ErrorBank
from forecasters.core.interface import Forecaster
from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows
from forecasters.hybrid.blend import FOLD_COUNT, MAX_REGION_COUNT, Blend, ErrorCovariance
from forecasters.hybrid.fallback import Fallback
from forecasters.hybrid.members import TRANSLATION_EQUIVARIANT_MEMBERS, include_base_members
from forecasters.hybrid.stability import FORCING_PENALTY, MIN_FORCING_ERROR, RolloutStability
from forecasters.modal.linear import MAX_TUNING_WINDOWS

PENALTY_BY_FALLBACK_THRESHOLD = {3.0: 1.01, 2.0: 1.05}
"""The candidate fallback thresholds, and the factor by which each is assumed to raise the p-step error.

A threshold is a multiple of the RMS distance between the blend and the fallback member on validation windows.
"""
SPREAD_THRESHOLD_RATIO = 1.5
"""The ratio of the spread threshold to the distance threshold, giving 4.5 or 3 times the validation spread."""
DECAY_EXPONENT = 3
"""The usual `Fallback.decay_exponent`. In a rollout a slowly decaying blend keeps perturbing the fallback member."""
FEW_WINDOWS_DECAY_EXPONENT = 1
"""The exponent with few validation windows, where the fallback is for unfamiliar histories and can be gradual."""
INITIAL_INFLATION_PER_STEP = 1e-3
"""The magnitude, per forecast snapshot, of the first `Fallback.inflation` that is tried."""
MAX_INFLATION_TRIALS = 3
"""The limit on the extra rollouts that search for a candidate's inflation."""
LOG_VARIANCE_TOLERANCE = 0.15
"""The magnitude of a rollout's log variance ratio (about 15%) up to which no inflation is tried."""
SINGLE_MEMBER_CANDIDATE_COUNT = 3
"""The number of most accurate members that are also candidates on their own."""
MAX_ERROR_RATIO = 2
"""The ratio to the lowest p-step error above which a candidate is not rolled out."""


class Candidate(NamedTuple):
    """A blend and its p-step validation error, including any fallback penalty."""

    error: float
    blend: Blend


class RolloutTrial(NamedTuple):
    """A blend, its p-step validation error and the result of its rollouts."""

    error: float
    blend: Blend
    stability: RolloutStability

    def can_end_search(self, next_error: float) -> bool:
        """Return whether this trial makes it unnecessary to roll out a candidate with p-step error `next_error`."""
        if self.stability.is_stable:
            return True
        return self.stability.needs_forcing(self.error) and next_error > FORCING_PENALTY * self.error


def select_blend(
    members: Mapping[str, Forecaster], validation: Windows, statistics: Statistics, inverse_std: np.ndarray
) -> tuple[Blend, int]:
    """Return the blend of `members` with the lowest cost on `validation`, and the number of rollout trials.

    With fewer than FOLD_COUNT × p validation windows, the folds share most of their targets, so neither regional
    weights nor inflation are fitted. If the selected blend's rollouts decay to the mean, it gets its validation errors
    as forcing, provided that they bring the variance closer to the training variance.
    """
    has_few_windows = len(validation) < FOLD_COUNT * validation.p
    max_region_count = 1 if has_few_windows else MAX_REGION_COUNT
    covariance = ErrorCovariance.from_members(
        members, validation.subsample_evenly(MAX_TUNING_WINDOWS), inverse_std, max_region_count
    )
    mean_field = statistics.mean_field.astype(validation.snapshots.dtype)
    candidates = sorted(
        _iterate_candidates(members, covariance, has_few_windows, mean_field, inverse_std),
        key=lambda candidate: candidate.error,
    )
    max_error = MAX_ERROR_RATIO * candidates[0].error
    candidates = [candidate for candidate in candidates if candidate.error <= max_error]
    if len(candidates) == 1 and candidates[0].error < MIN_FORCING_ERROR:
        return candidates[0].blend, 0

    measure_stability = partial(
        RolloutStability.from_blend, validation=validation, statistics=statistics, inverse_std=inverse_std
    )
    trials: list[RolloutTrial] = []
    for error, blend in candidates:
        if any(trial.can_end_search(error) for trial in trials):
            break
        trial = RolloutTrial(error, blend, measure_stability(blend))
        trials.append(trial)
        if not has_few_windows and not trial.stability.needs_forcing(error):
            trials += _search_inflation(trial, measure_stability, validation.p)
    best = min(trials, key=lambda trial: trial.stability.compute_cost(trial.error))
    if not best.stability.needs_forcing(best.error):
        return best.blend, len(trials)

    errors = ErrorBank.from_windows(best.blend.predict, validation, inverse_std).errors
    forced_blend = replace(best.blend, forcing=errors)
    forced_variance_ratio = measure_stability(forced_blend).variance_ratio
    is_improved = abs(forced_variance_ratio - 1) < 1 - best.stability.variance_ratio
    return forced_blend if is_improved else best.blend, len(trials) + 1


def _iterate_candidates(
    members: Mapping[str, Forecaster],
    covariance: ErrorCovariance,
    has_few_windows: bool,
    mean_field: np.ndarray,
    inverse_std: np.ndarray,
) -> Iterator[Candidate]:
    """Yield the weighted blend without and with fallbacks, then the best single members.

    A short validation split is so close in time to the training snapshots that it underestimates the modal members'
    errors. So if `has_few_windows`, the blend always has a fallback: at the lower distance threshold, with gradual
    decay, and with no spread threshold.
    """
    weights, blend_error = covariance.fit_weights()
    member_errors = covariance.compute_member_errors()
    fallback_name = _select_fallback_member(include_base_members(weights), member_errors, has_few_windows)

    def create_blend(region_weights: Mapping[str, np.ndarray], fallback: Fallback | None = None) -> Blend:
        cell_weights = {
            name: covariance.expand_to_cells(member_weights).astype(mean_field.dtype, order="C")
            for name, member_weights in region_weights.items()
        }
        return Blend(members, cell_weights, fallback)

    def to_physical_units(distance: np.ndarray) -> np.ndarray:
        std = np.divide(1, inverse_std, out=np.full(len(inverse_std), np.inf), where=inverse_std > 0)
        return (covariance.expand_to_cells(distance + 1e-6) * std).astype(mean_field.dtype)

    def create_fallback(threshold: float) -> Fallback:
        max_distance = to_physical_units(threshold * covariance.compute_distance(weights, fallback_name))
        max_spread = to_physical_units(
            SPREAD_THRESHOLD_RATIO * threshold * covariance.compute_spread(weights)
        )
        if has_few_windows:
            max_spread = np.full_like(max_spread, np.inf)
        decay_exponent = FEW_WINDOWS_DECAY_EXPONENT if has_few_windows else DECAY_EXPONENT
        return Fallback(fallback_name, max_distance, max_spread, decay_exponent, mean_field)

    if len(weights) > 1 and not has_few_windows:
        yield Candidate(blend_error, create_blend(weights))
    if set(weights) != {fallback_name}:
        penalties = (
            {min(PENALTY_BY_FALLBACK_THRESHOLD): 1.0} if has_few_windows else PENALTY_BY_FALLBACK_THRESHOLD
        )
        for threshold, penalty in penalties.items():
            yield Candidate(penalty * blend_error, create_blend(weights, create_fallback(threshold)))
    for name in sorted(member_errors, key=member_errors.__getitem__)[:SINGLE_MEMBER_CANDIDATE_COUNT]:
        single_member_weights, _ = covariance.select_members([name]).fit_weights()
        yield Candidate(member_errors[name], create_blend(single_member_weights))


def _select_fallback_member(
    names: list[str], member_errors: Mapping[str, float], has_few_windows: bool
) -> str:
    """Return the most accurate of `names` that is in TRANSLATION_EQUIVARIANT_MEMBERS, or else the most accurate.

    If `has_few_windows`, a member with more than MAX_ERROR_RATIO times the lowest error is not eligible.
    """
    ranked_names = sorted(names, key=member_errors.__getitem__)
    max_error = MAX_ERROR_RATIO * member_errors[ranked_names[0]] if has_few_windows else math.inf
    for name in ranked_names:
        if name in TRANSLATION_EQUIVARIANT_MEMBERS and member_errors[name] <= max_error:
            return name
    return ranked_names[0]


def _search_inflation(
    trial: RolloutTrial, measure_stability: Callable[[Blend], RolloutStability], p: int
) -> Iterator[RolloutTrial]:
    """Yield the trials of a secant search for the inflation at which the rollouts have the training variance.

    Yield nothing if the blend of `trial` has no fallback, diverged, or is within LOG_VARIANCE_TOLERANCE.
    """
    fallback = trial.blend.fallback
    initial_log_ratio = log_ratio = trial.stability.log_variance_ratio
    inflation = -math.copysign(INITIAL_INFLATION_PER_STEP * p, initial_log_ratio)
    for _ in range(MAX_INFLATION_TRIALS):
        if not fallback or not LOG_VARIANCE_TOLERANCE < abs(log_ratio) < math.inf:
            return
        blend = replace(trial.blend, fallback=replace(fallback, inflation=inflation))
        stability = measure_stability(blend)
        yield RolloutTrial(trial.error, blend, stability)
        log_ratio = stability.log_variance_ratio
        change = log_ratio - initial_log_ratio
        if abs(change) < 0.01 or change * initial_log_ratio > 0:  # no effect, or in the wrong direction
            return
        inflation *= min(initial_log_ratio / -change, 4)
