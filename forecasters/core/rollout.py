"""Autoregressive rollouts, in which each forecast becomes the history of the next."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np

PredictFunction = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""A function from `past` and the known inputs (or None) to a forecast."""
MAX_FORECAST_MAGNITUDE = 1e32
"""A bound that exceeds any dataset's values, but overflows neither float32 nor the sums of squared errors."""


def is_finite(forecast: np.ndarray) -> bool:
    """Return whether `forecast` has no NaN and no magnitude of MAX_FORECAST_MAGNITUDE or more."""
    return float(forecast.min()) > -MAX_FORECAST_MAGNITUDE and float(forecast.max()) < MAX_FORECAST_MAGNITUDE


def add_forcing(predict: PredictFunction, forcing: np.ndarray | None, seed: int) -> PredictFunction:
    """Wrap `predict` to add a random row of `forcing`, with a random sign, to each forecast.

    Return `predict` itself if `forcing` is None.
    """
    if forcing is None:
        return predict
    generator = np.random.default_rng(seed)

    def predict_with_forcing(past: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        perturbations = generator.choice(forcing, len(past))
        perturbations[generator.random(len(past)) < 0.5] *= -1
        return predict(past, inputs) + perturbations

    return predict_with_forcing


def roll_out(
    predict: PredictFunction,
    p: int,
    past: np.ndarray,
    steps: int,
    inputs: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """Yield a rollout of `steps` snapshots from `past`, as arrays (batch, up to p, *space, c).

    The rollout stops before the first forecast that fails `is_finite`. `inputs` is (batch, k + steps, inputs); its
    last values are repeated where the final forecast extends beyond `steps`.
    """

    def predict_in_history_dtype(history: np.ndarray, known_inputs: np.ndarray | None) -> np.ndarray:
        return predict(history, known_inputs).astype(past.dtype)

    padded_inputs = pad_inputs(inputs, past.shape[1], p, steps)
    forecasts = iterate_forecasts(predict_in_history_dtype, p, past, steps, padded_inputs, np.concatenate)
    return takewhile(is_finite, forecasts)


def pad_inputs(inputs: np.ndarray | None, k: int, p: int, step_count: int) -> np.ndarray | None:
    """Return `inputs`, (batch, times, inputs), with the last values repeated up to `k + step_count + p` times."""
    return None if inputs is None else inputs.take(np.arange(k + step_count + p), 1, mode="clip")


def iterate_forecasts(
    predict: Callable[[Any, Any], Any],
    p: int,
    past: Any,
    step_count: int,
    padded_inputs: Any,
    concatenate: Callable[[list[Any], int], Any],
) -> Iterator[Any]:
    """Yield `step_count` snapshots of `predict` from `past`, `p` at a time, each appended to the next history.

    `past` and `padded_inputs` are arrays or tensors, and `concatenate` is their library's function.
    """
    k = past.shape[1]
    for start in range(0, step_count, p):
        known_inputs = None if padded_inputs is None else padded_inputs[:, start : start + k + p]
        forecast = predict(past, known_inputs)[:, : step_count - start]
        yield forecast
        past = concatenate([past, forecast], 1)[:, -k:]
