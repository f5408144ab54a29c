"""Forecasts of an equation under given numerical settings, and their error on validation windows."""

from typing import NamedTuple

import numpy as np

from forecasters.core.scaling import Statistics
from forecasters.core.windows import Windows
from forecasters.pde.identification import Fit
from forecasters.pde.integrator import Integrator, Scheme
from forecasters.pde.sampling import count_windows, to_tensor

MAX_VALIDATION_STEPS = 3
"""The limit on the horizons at which numerical settings are compared, which bounds the time of the search."""
MIN_GAIN = 0.1
"""The fraction by which a more expensive numerical setting must lower the validation error."""
MIN_NOISE_FRACTION = 0.01
"""The least squared error, relative to the noise variance, that can be told from the error of that variance."""


class Assimilation(NamedTuple):
    """How the history gives the initial state: by integrating through it, with a correction at each snapshot.

    That restores scales which the data's grid does not resolve and, with a `min_gain` under 1, averages out noise.
    """

    interval_count: int = 0
    min_gain: float = 1.0
    """The least weight of a new snapshot against the integrated state. The n-th one gets at least 1 / n."""


NO_ASSIMILATION = Assimilation()


class Trial(NamedTuple):
    """An equation with its numerical settings, and their validation error."""

    error: float
    fit: Fit
    scheme: Scheme
    assimilation: Assimilation

    def improves_on(self, other: Trial) -> bool:
        """Return whether the error is lower than that of `other` by more than MIN_GAIN."""
        return self.error < (1 - MIN_GAIN) * other.error


def forecast_windows(
    integrator: Integrator, assimilation: Assimilation, past: np.ndarray, step_count: int
) -> np.ndarray:
    """Return `step_count` snapshots after `past`, (batch, k, *space, c), by `integrator` and `assimilation`."""
    grid = integrator.grid
    history = to_tensor(past[:, -1 - assimilation.interval_count :], len(grid.space))
    states = integrator.assimilate_history(history, assimilation.min_gain)
    forecast = np.empty((len(past), step_count, *past.shape[2:]), np.result_type(past, np.float32))
    for horizon in range(step_count):
        states = integrator.advance_states(states)
        forecast[:, horizon] = grid.sample_fields(states).movedim(1, -1).numpy()
    return forecast


class ValidationScorer:
    """Measures errors on the first horizons of a few `validation` windows, in standard deviations of `train`.

    The targets' `noise_variances` are subtracted, as they would hide the differences between forecasts.
    """

    def __init__(self, train: Windows, validation: Windows, noise_variances: np.ndarray):
        windows = validation.subsample_evenly(count_windows(train))
        self.past, self.truth = windows.past, windows.future[:, :MAX_VALIDATION_STEPS]
        statistics = Statistics.from_windows(train)
        is_scored = np.broadcast_to(windows.scored, windows.future.shape)[:, :MAX_VALIDATION_STEPS]
        self.error_scale = is_scored / np.where(
            statistics.active_mask & (statistics.std > 0), statistics.std, np.inf
        )
        self.noise_error = float((noise_variances * self.error_scale**2).mean())
        self.naive_error = min(
            self._measure_error(self.past[:, -1:]), self._measure_error(statistics.mean_field)
        )
        self.trial_count = 0

    def score_trial(self, fit: Fit, scheme: Scheme, assimilation: Assimilation = NO_ASSIMILATION) -> Trial:
        """Return the trial of `fit` under `scheme` and `assimilation`. Its error is NaN if a forecast diverges."""
        self.trial_count += 1
        forecast = forecast_windows(
            Integrator(fit.equation, scheme), assimilation, self.past, self.truth.shape[1]
        )
        return Trial(self._measure_error(forecast), fit, scheme, assimilation)

    def _measure_error(self, forecast: np.ndarray) -> float:
        squared_error = np.square((forecast - self.truth) * self.error_scale).mean() - self.noise_error
        return float(np.sqrt(np.maximum(squared_error, MIN_NOISE_FRACTION * self.noise_error)))
