"""The stability of a blend in autoregressive rollouts from the histories of validation windows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forecasters.core.rollout import add_forcing, roll_out
from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows, filter_valid_origins
from forecasters.hybrid.blend import Blend

ROLLOUT_COUNT = 4
"""The number of validation windows from which rollouts start."""
MIN_ROLLOUT_STEPS = 48
"""The lower limit on a rollout's length, which covers SCORED_STEPS."""
MAX_ROLLOUT_STEPS = 1000
"""The upper limit on a rollout's length."""
MAX_ROLLOUT_VALUES = 2**22
"""The limit on steps × values per snapshot, which bounds the time of a rollout.

A rollout is twice as long as the dataset or has this many values, whichever is shorter, within the two limits above.
"""
SCORED_STEPS = 48
"""The number of initial rollout steps that are compared with the truth, if the validation split is long enough."""
ROLLOUT_ERROR_EXPONENT = 0.25
"""The weight of the log rollout error in the cost: 16 times the rollout error equals twice the p-step error."""
DIVERGENCE_FACTOR = 1.8
"""A rollout has diverged when it is this many times as far from the mean as any training or initial value."""
MIN_VARIANCE_RATIO = 0.7
"""The ratio of rollout variance to training variance at or below which a rollout has decayed."""
MAX_VARIANCE_RATIO = 1.35
"""The ratio of rollout variance to training variance at or above which a rollout is not stable."""
DIVERGENCE_PENALTY = 1.5
"""The factor on the p-step error of a blend whose rollouts diverge."""
WRONG_VARIANCE_PENALTY = 1.15
"""The factor on the p-step error of a blend whose rollouts stay bounded but have the wrong variance."""
FORCING_PENALTY = 1.03
"""The factor on the p-step error of a blend that `needs_forcing`. It is small because forcing restores the variance."""
LOG_VARIANCE_PENALTY = 0.05
"""The fraction added to a stable blend's p-step error per unit of its absolute log variance ratio."""
MIN_FORCING_ERROR = 0.05
"""The p-step error, in standard deviations, below which the errors are too small to sustain a rollout's variance."""


@dataclass(frozen=True)
class RolloutStability:
    """The error, divergence and variance of a blend's rollouts."""

    rollout_error: float
    """The geometric mean of the RMS error over the scored steps, in standard deviations."""
    diverged: bool
    variance_ratio: float
    """The variance about the training mean field in the rollouts' second half, over that of the training data."""

    @classmethod
    def from_blend(
        cls, blend: Blend, validation: Windows, statistics: Statistics, inverse_std: np.ndarray
    ) -> RolloutStability:
        """Roll out `blend` from up to ROLLOUT_COUNT windows of `validation`. `statistics` are the training data's."""
        windows, scored_step_count = _select_initial_windows(validation)
        layout = windows.layout
        step_count = min(MAX_ROLLOUT_VALUES // layout.valid.size, 2 * len(windows.snapshots))
        step_count = int(np.clip(step_count, MIN_ROLLOUT_STEPS, MAX_ROLLOUT_STEPS))
        error_scale = layout.valid * layout.sqrt_weights * inverse_std
        mean = statistics.mean
        training_deviation = np.maximum(abs(statistics.low - mean), abs(statistics.high - mean))
        leading_axes = tuple(range(windows.past.ndim - 1))
        initial_deviation = abs(windows.past - mean).max(leading_axes, where=layout.valid, initial=0)
        max_deviation = DIVERGENCE_FACTOR * np.maximum(training_deviation, initial_deviation)
        squared_errors: list[float] = []
        variances = []
        for step, forecast in enumerate(_iterate_rollout(blend, windows, step_count)):
            if not (abs(forecast - mean) * (error_scale > 0) <= max_deviation).all():
                break
            if step < scored_step_count:
                times = windows.origins + step
                measured_mask = 1 if windows.filled is None else ~windows.filled[times]
                error = (forecast - windows.snapshots[times]) * error_scale * measured_mask
                squared_errors.append(np.square(error).mean())
            variances.append(np.square((forecast - statistics.mean_field) * error_scale).sum() / len(windows))
        rollout_error = _compute_geometric_mean_error(squared_errors or [math.inf])
        if len(variances) < step_count:
            return cls(rollout_error, diverged=True, variance_ratio=math.inf)
        training_variance = float(np.square(statistics.fluctuation_std * error_scale).sum())
        rollout_variance = float(np.mean(variances[step_count // 2 :]))
        variance_ratio = rollout_variance / training_variance if training_variance else 1
        return cls(rollout_error, diverged=False, variance_ratio=variance_ratio)

    def compute_cost(self, p_step_error: float) -> float:
        """Return the selection cost: the log of the penalised `p_step_error` plus the weighted log rollout error."""
        if self.is_stable:
            penalty = 1 + LOG_VARIANCE_PENALTY * abs(self.log_variance_ratio)
        elif self.diverged:
            penalty = DIVERGENCE_PENALTY
        elif self.needs_forcing(p_step_error):
            penalty = FORCING_PENALTY
        else:
            penalty = WRONG_VARIANCE_PENALTY
        rollout_cost = ROLLOUT_ERROR_EXPONENT * math.log(self.rollout_error + 1e-30)
        return math.log(penalty * p_step_error + 1e-30) + rollout_cost

    def needs_forcing(self, p_step_error: float) -> bool:
        """Return whether the rollouts lost their variance and `p_step_error` is at least MIN_FORCING_ERROR.

        That is expected of an unpredictable flow, whose forecast of least error decays to the mean field.
        """
        return self.variance_ratio <= MIN_VARIANCE_RATIO and p_step_error >= MIN_FORCING_ERROR

    @property
    def log_variance_ratio(self) -> float:
        """The natural logarithm of `variance_ratio`, ideally 0."""
        return math.log(self.variance_ratio + 1e-30)

    @property
    def is_stable(self) -> bool:
        """Whether the rollouts stayed bounded, with a variance close to that of the training data."""
        return MIN_VARIANCE_RATIO < self.variance_ratio < MAX_VARIANCE_RATIO


def _iterate_rollout(blend: Blend, windows: Windows, step_count: int) -> Iterator[np.ndarray]:
    """Yield the forecast, (windows, *space, c), at each step. Past the dataset's end, inputs keep their last value."""

    @np.errstate(all="ignore")
    def predict_masked(past: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        return np.where(windows.layout.valid, blend.predict(past, inputs), 0)

    times = (windows.origins[:, None] + np.arange(-windows.k, step_count)).clip(
        max=len(windows.snapshots) - 1
    )
    inputs = None if windows.inputs is None else windows.inputs[times]
    predict = add_forcing(predict_masked, blend.forcing, 0)
    for forecast in roll_out(predict, windows.p, windows.past, step_count, inputs):
        yield from forecast.swapaxes(0, 1)


def _select_initial_windows(validation: Windows) -> tuple[Windows, int]:
    """Return up to ROLLOUT_COUNT windows, and the number of steps to score, for which all of them have a truth."""
    end = len(validation.snapshots)
    for step_count in range(max(SCORED_STEPS, validation.p), validation.p - 1, -1):
        origins = filter_valid_origins(
            validation.origins, validation.k, step_count, validation.run_starts, end
        )
        if len(origins) >= min(ROLLOUT_COUNT, len(validation)):
            break
    return validation[np.isin(validation.origins, origins)].subsample_evenly(ROLLOUT_COUNT), step_count


def _compute_geometric_mean_error(squared_errors: list[float]) -> float:
    """Return the geometric mean of the square roots of `squared_errors`."""
    return float(np.exp(np.log(np.add(squared_errors, 1e-60, dtype=float)).mean() / 2))
