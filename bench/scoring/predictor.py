"""Calls to a fitted forecaster that keep windows isolated from each other, and validation of its forecasts."""

import copy
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bench.data.task import Task
from forecasters.core.interface import Forecaster, call_predict, call_sample, takes_inputs
from forecasters.core.rollout import PredictFunction, add_forcing, is_finite, roll_out
from forecasters.core.windows import Windows, filter_valid_origins


class InvalidForecastError(Exception):
    """A forecaster violated the contract of the Forecaster interface."""


class DivergedForecastError(InvalidForecastError):
    """A forecast cannot be scored, as it is not finite."""


@dataclass
class Predictor:
    """A wrapper that validates and times the forecasts of a fitted forecaster.

    A later window's history contains an earlier window's targets. So unless the forecaster is `trusted`, as the
    built-in ones are, it gets one window at a time, in time order, as a copy that references no other data.
    """

    forecaster: Forecaster
    p: int
    valid_mask: np.ndarray
    """The cells that are forecast, (*space, c)."""
    trusted: bool = False
    batched: bool = False
    """Whether an untrusted forecaster gets whole batches too, which is safe for windows before the test split."""
    seconds: float = 0.0
    """The total time that the forecaster has spent in `forecast_batch`."""

    def clone(self) -> Predictor:
        """Return a predictor for one pass over the data, so that any state that the forecaster gains is discarded.

        A forecaster that cannot be copied is shared, and only `require_repeatability` guards it.
        """
        if not self.trusted:
            with suppress(Exception):
                return replace(self, forecaster=copy.deepcopy(self.forecaster), seconds=0)
        return replace(self, seconds=0)

    def to_batched(self) -> Predictor:
        """Return a shallow copy that forecasts whole batches, for the untimed training and validation windows."""
        return replace(self, batched=True)

    def forecast(
        self, past: np.ndarray, inputs: np.ndarray | None = None, static_fields: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecast, (batch, p, *space, c), from `past`, (batch, k, *space, c), and what else is known.

        Masked cells are zero. Raise InvalidForecastError if the forecaster returns a wrong shape or dtype.
        """
        if self.trusted or self.batched:
            return self.forecast_batch(past, inputs, static_fields)
        forecasts = []
        for index in range(len(past)):
            row = slice(index, index + 1)
            known_arrays = (None if array is None else array[row] for array in (inputs, static_fields))
            forecasts.append(self._call_forecaster(past[row], *known_arrays)[0])
        return np.concatenate(forecasts)

    def roll_out(
        self,
        past: np.ndarray,
        step_count: int,
        inputs: np.ndarray | None,
        static_fields: np.ndarray | None = None,
        seed: int | None = None,
    ) -> Iterator[np.ndarray]:
        """Yield the forecasts of a rollout from `past`, until they total `step_count` snapshots or one is not finite.

        With a `seed`, the forecaster's `free_run_forcing`, if it has any, is added to each forecast.
        """
        # A user's subclass of a network may override `predict`, which a rollout on the device would bypass.
        if self.trusted and (
            rollout := self.forecaster.roll_out_on_device(past, step_count, inputs, static_fields)
        ):
            return rollout
        predict: PredictFunction = partial(self.forecast, static_fields=static_fields)
        if seed is not None:
            predict = add_forcing(predict, self.get_forcing(), seed)
        return roll_out(predict, self.p, past, step_count, inputs)

    def sample_members(
        self, window: Windows, member_count: int, seed: int, forecast: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecaster's ensemble, (`member_count`, p, *space, c), for the single `window`.

        Its generator depends only on `seed` and the window. `forecast` is the window's point forecast, if known.
        Raise InvalidForecastError if the members are invalid.
        """
        rng = np.random.default_rng([seed, int(window.origins[0])])
        if self.trusted and forecast is not None and (error_bank := self.forecaster.get_error_bank()):
            return error_bank.create_members(forecast[None], member_count, rng)[0]
        return require_finite_forecast(self._call_sample(*window.arguments, member_count, rng))

    def roll_out_members(
        self,
        past: np.ndarray,
        step_count: int,
        inputs: np.ndarray | None,
        static_fields: np.ndarray | None,
        member_count: int,
        seed: int,
    ) -> Iterator[np.ndarray]:
        """Yield the chunks, (`member_count`, up to p, *space, c), of an ensemble's rollout from the single `past`.

        Each member continues from its own history. The rollout ends as that of `roll_out` does.
        """
        rng = np.random.default_rng(seed)

        def draw_members(histories: np.ndarray, known_inputs: np.ndarray | None) -> np.ndarray:
            if (histories == histories[0]).all():  # a forecaster may draw the members of one history jointly
                return self._call_sample(histories[:1], known_inputs, static_fields, member_count, rng)
            return np.concatenate(
                [
                    self._call_sample(history[None], known_inputs, static_fields, 1, rng)
                    for history in histories
                ]
            )

        return roll_out(draw_members, self.p, past.repeat(member_count, 0), step_count, inputs)

    def _call_sample(
        self,
        past: np.ndarray,
        inputs: np.ndarray | None,
        static_fields: np.ndarray | None,
        member_count: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the validated members, (`member_count`, p, *space, c), for the single history `past`."""
        past = past.copy()
        past.flags.writeable = False
        inputs = inputs.copy() if inputs is not None and takes_inputs(self.forecaster) else None
        members = call_sample(self.forecaster, past, member_count, rng, inputs, copy.copy(static_fields))
        expected_shape = (1, member_count, self.p, *self.valid_mask.shape)
        try:
            return validate_forecast(members, expected_shape, self.valid_mask)[0].copy()
        except InvalidForecastError as error:
            raise InvalidForecastError(f"from `sample`, {error}") from error

    def get_forcing(self) -> np.ndarray | None:
        """Return the forecaster's `free_run_forcing`, (n, p, *space, c), validated like a forecast; or None."""
        forcing = self.forecaster.free_run_forcing()
        if forcing is None:
            return None
        return validate_forecast(
            np.asarray(forcing), (max(1, len(forcing)), self.p, *self.valid_mask.shape), self.valid_mask
        )

    def forecast_batch(
        self, past: np.ndarray, inputs: np.ndarray | None = None, static_fields: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecasts of all windows in `past` from one call, whose duration is added to `seconds`."""
        forecast, seconds = self._call_forecaster(past, inputs, static_fields)
        self.seconds += seconds
        return forecast

    def _call_forecaster(
        self, past: np.ndarray, inputs: np.ndarray | None, static_fields: np.ndarray | None
    ) -> tuple[np.ndarray, float]:
        """Return the validated forecast from `past`, `inputs` and `static_fields`, and the call's seconds."""
        if not self.trusted:
            past = past.copy()
            past.flags.writeable = False
            inputs, static_fields = copy.copy(inputs), copy.copy(static_fields)
        start_time = time.perf_counter()
        forecast = np.asarray(call_predict(self.forecaster, past, inputs, static_fields))
        seconds = time.perf_counter() - start_time
        forecast = validate_forecast(forecast, (len(past), self.p, *self.valid_mask.shape), self.valid_mask)
        if not self.trusted:
            forecast = forecast.copy()  # the forecaster may reuse its output buffer
        return forecast, seconds


def validate_forecast(
    forecast: np.ndarray, expected_shape: tuple[int, ...], valid_mask: np.ndarray
) -> np.ndarray:
    """Return `forecast` with zeros where `valid_mask` is False.

    Raise InvalidForecastError if its dtype is not real or its shape is not `expected_shape`.
    """
    if forecast.shape != expected_shape:
        raise InvalidForecastError(f"the forecast has shape {forecast.shape}, not {expected_shape}")
    if forecast.dtype.kind not in "fiu":
        raise InvalidForecastError(f"the forecast is {forecast.dtype}, not real")
    return forecast if valid_mask.all() else np.where(valid_mask, forecast, 0)


def require_finite_forecast(forecast: np.ndarray) -> np.ndarray:
    """Return `forecast`, or raise DivergedForecastError if a value is NaN, infinite or too large to be scored."""
    if not is_finite(forecast):
        raise DivergedForecastError("the forecast diverged, or holds NaN or infinity")
    return forecast


def require_independence(predictor: Predictor, task: Task) -> None:
    """Raise InvalidForecastError unless a window gets the same forecast before, after and among its neighbours.

    In a batch, the forecast may differ by round-off plus 1% of its error. The check uses windows from before the test
    split of `task`, so that it leaks no test data to `predictor`.
    """
    windows = _select_consecutive_windows(task.validation)
    middle = len(windows) // 2
    window = windows[middle : middle + 1]
    first_forecast = require_finite_forecast(predictor.forecast(*window.arguments))[0].astype(float)
    sequential_forecast = predictor.forecast(*windows.arguments)[middle]
    batched_forecast = predictor.forecast_batch(*windows.arguments)[middle]
    last_forecast = predictor.forecast(*window.arguments)[0]
    truth = window.future[0]
    for repeated_forecast in (sequential_forecast, last_forecast):
        require_repeatability(first_forecast, repeated_forecast, truth, task)
    # This tolerance is looser, since a batched forecast is never scored and libraries round it differently.
    statistics = task.statistics
    float32_round_off = np.finfo(np.float32).eps * np.maximum(abs(statistics.low), abs(statistics.high))
    error = _compute_rms_difference(first_forecast, truth)
    tolerance = 2e-4 * statistics.std + 8 * float32_round_off + 0.01 * error
    if not (_compute_rms_difference(first_forecast, batched_forecast) <= tolerance).all():
        raise InvalidForecastError("a window's forecast changes with its batch; forecast each one alone")


def require_repeatability(
    forecast: np.ndarray, repeated_forecast: np.ndarray, truth: np.ndarray, task: Task
) -> None:
    """Raise InvalidForecastError unless `repeated_forecast` equals `forecast`, as it does for a stateless forecaster.

    The tolerance is one unit of round-off plus 0.1% of the error of `forecast` against `truth`.
    """
    statistics = task.statistics
    round_off = np.finfo(truth.dtype).eps * np.maximum(abs(statistics.low), abs(statistics.high))
    tolerance = round_off + 1e-3 * _compute_rms_difference(forecast, truth)
    if not (_compute_rms_difference(forecast, repeated_forecast) <= tolerance).all():
        raise InvalidForecastError(
            "a window's forecast changes between calls; keep no memory, and draw no random numbers"
        )


def require_repeatable_members(first: np.ndarray, second: np.ndarray, window: Windows, task: Task) -> None:
    """Raise InvalidForecastError unless `first` and `second`, ensembles of `window` from equal generators, agree."""
    try:
        require_repeatability(first, second, window.future[0], task)
    except InvalidForecastError:
        raise InvalidForecastError(
            "`sample` changes between calls with equal generators; keep no memory, and draw only from `rng`"
        ) from None


def _compute_rms_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the root-mean-square difference of `first` and `second`, (..., c), for each variable."""
    return np.sqrt(np.square(first.astype(float) - second).mean(tuple(range(first.ndim - 1))))


def _select_consecutive_windows(windows: Windows) -> Windows:
    """Return the last windows at stride 1 in the snapshots of `windows`.

    There are enough to overlap the middle one on both sides, if they fit in one batch.
    """
    end = len(windows.snapshots)
    origins = filter_valid_origins(np.arange(end), windows.k, windows.p, windows.run_starts, end)
    window_count = 2 * (windows.k + windows.p) + 1
    last_windows = replace(windows, origins=origins[-window_count:])
    batch_size = len(next(last_windows.batches()))
    return last_windows[-max(3, batch_size) :]
