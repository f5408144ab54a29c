"""The base classes and shared data of POD-based forecasters, including the linear map of `pod` and `dmd`."""

import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import PositiveInt

from forecasters.core.archive import add_key_prefix, extract_by_prefix
from forecasters.core.capabilities import Capabilities
from forecasters.core.interface import BadSetting, Forecaster
from forecasters.core.scaling import Scaling
from forecasters.core.windows import Windows, gather_windows, map_window_snapshots
from forecasters.modal.basis import Basis
from forecasters.modal.gappy import reestimate_gaps

RANKS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""The candidate numbers of POD modes."""
DELAYS = (1, 2, 3, 4, 6, 10, 20)
"""The candidate numbers of past snapshots, each capped at k."""
MAX_TUNING_WINDOWS = 512
"""The limit on the evenly spaced validation windows that score each candidate, which bounds the search time."""
MAX_BASIS_VALUES = 2**25
"""The limit on rank × values per snapshot in the default search, which bounds the memory of the modes.

It lowers the largest rank for snapshots of more than 65,536 values, but never below 64.
"""


@dataclass(frozen=True)
class CoefficientWindows:
    """Training and validation windows of POD coefficients. Their `inputs` are scaled, and may have zero columns."""

    train: Windows
    validation: Windows
    target_series: np.ndarray | None = None
    """The coefficients from which validation targets are taken, if gaps make them differ from the histories'."""

    def compute_validation_error(self, forecast: np.ndarray) -> float:
        """Return the sum of squared errors of `forecast`, (windows, p, rank), or infinity if it is NaN.

        Coefficients beyond the forecast's rank count as forecasts of zero.
        """
        rank = forecast.shape[-1]
        truncation_error = self._target_energies[rank:].sum()
        error = np.square(forecast - self.validation_targets[..., :rank]).sum() + truncation_error
        return float(np.nan_to_num(error, nan=np.inf))

    @cached_property
    def validation_targets(self) -> np.ndarray:
        """The target coefficients of the validation windows, (windows, p, rank)."""
        series = self.validation.snapshots if self.target_series is None else self.target_series
        return gather_windows(series, self.validation.origins, self.validation.p)

    @cached_property
    def _target_energies(self) -> np.ndarray:
        return np.square(self.validation_targets).sum((0, 1))


@dataclass(frozen=True)
class Reduction:
    """A POD basis and a dataset's coefficients in that basis, which several forecasters can share."""

    basis: Basis
    windows: CoefficientWindows
    input_state: dict[str, np.ndarray]
    """The `state` entries of the known inputs' scaling. Empty if there are no inputs."""
    curves: dict[str, list[float]]
    """The mode energies and the total energy, for `summary.curves`."""

    @classmethod
    def from_windows(cls, train: Windows, validation: Windows, rank: int) -> Reduction:
        """Compute up to `rank` modes of `train`, and project `train` and `validation` onto them."""
        train, gappy_validation = reestimate_gaps(train, validation)
        basis = Basis.from_windows(train, rank)
        # Validation histories keep their initial imputation, as test histories do. Targets use gappy POD.
        history_series = basis.encode(validation.snapshots, float)
        target_series = history_series
        if gappy_validation is not validation:
            target_series = basis.encode(gappy_validation.snapshots, float)
        training_series = target_series[: len(train.snapshots)]
        inputs = np.zeros((len(history_series), 0))
        input_state = {}
        if train.inputs is not None and validation.inputs is not None:
            # Inputs get the first coefficient's standard deviation, so that one ridge or tolerance suits both.
            scaling = Scaling.fit_inputs(train.inputs, float(training_series[:, 0].std()) or 1)
            inputs = scaling.encode(validation.inputs).astype(float)
            input_state = add_key_prefix("inputs", scaling.to_state())
        windows = CoefficientWindows(
            replace(train, snapshots=training_series, filled=None, inputs=inputs),
            replace(
                validation.subsample_evenly(MAX_TUNING_WINDOWS),
                snapshots=history_series,
                filled=None,
                inputs=inputs,
            ),
            target_series,
        )
        coefficients = train.kept(training_series)
        curves = {
            "mode_energy": (np.einsum("tm,tm->m", coefficients, coefficients) / len(coefficients)).tolist(),
            "total_energy": [basis.compute_total_energy(train.kept(train.snapshots))],
        }
        return cls(basis, windows, input_state, curves)


def get_shared_reduction(forecaster: Forecaster, train: Windows, validation: Windows, rank: int) -> Reduction:
    """Return `Reduction.from_windows` for `forecaster`, from its context's `shared` if an earlier fit computed it.

    The time that this saves is added to `summary.resumed_s`, so that a fit's cost does not depend on the others.
    """
    context = forecaster.context
    key = rank, train.layout.inputs
    if context.shared is not None and key in context.shared:
        reduction, seconds = context.shared[key]
        forecaster.summary.resumed_s += seconds
        return reduction
    start_time = time.perf_counter()
    reduction = Reduction.from_windows(train, validation, rank)
    if context.shared is not None:
        context.shared.clear()  # keeping one entry bounds the memory
        context.shared[key] = reduction, time.perf_counter() - start_time
    return reduction


def compute_max_rank(train: Windows) -> int:
    """Return the largest rank that the default search tries for `train`; see MAX_BASIS_VALUES."""
    return min(RANKS[-1], max(64, MAX_BASIS_VALUES // train.snapshots[0].size))


class ModalForecaster(Forecaster):
    """A forecaster limited to the span of POD modes. Its error is at least that of the truth's projection."""

    @cached_property
    def basis(self) -> Basis:
        """The POD basis, set by `fit` or restored from `state`."""
        return Basis.from_state(self.state)

    def project_snapshots(self, windows: np.ndarray) -> np.ndarray:
        """Return the projection of the snapshots in `windows`, (batch, t, *space, c), onto the POD modes."""
        return map_window_snapshots(
            lambda snapshots: self.basis.decode(self.basis.encode(snapshots)), windows
        )

    def _store_reduction(self, reduction: Reduction, rank: int) -> None:
        """Store the leading `rank` modes of `reduction`, its input scaling and its energy curves."""
        self.basis = reduction.basis.truncate_modes(rank)
        self.state.update(self.basis.to_state() | reduction.input_state)
        self.summary.curves.update(reduction.curves)

    def _scale_inputs(self, inputs: np.ndarray | None, batch_size: int, time_count: int) -> np.ndarray:
        """Return the last `time_count` times of `inputs`, scaled as in the fit, as (batch, time_count, inputs).

        The last axis is empty if the forecaster was fitted without inputs.
        """
        if "inputs/scale" not in self.state:
            return np.zeros((batch_size, time_count, 0))
        assert inputs is not None
        return Scaling.from_state(extract_by_prefix(self.state, "inputs")).encode(inputs[:, -time_count:])


class LinearMap(NamedTuple):
    """An affine map from the last `delays` coefficient vectors and the known inputs to the next p vectors."""

    operator: np.ndarray
    """The weights of the past coefficients, (delays, rank, p, rank)."""
    intercept: np.ndarray
    """The constant term, (p, rank)."""
    control: np.ndarray
    """The weights of the known inputs, (delays + p, inputs, p, rank)."""


@dataclass
class LinearModalForecaster(ModalForecaster):
    """A forecaster that applies a LinearMap to POD coefficients. Subclasses implement `fit_linear_map`.

    `rank` and `delays` are selected on validation windows, from RANKS and DELAYS, if they are None.
    """

    rank: PositiveInt | None = None
    delays: PositiveInt | None = None
    capabilities = Capabilities(deterministic=True)

    @abstractmethod
    def fit_linear_map(self, windows: CoefficientWindows) -> LinearMap:
        """Return the map, fitted to `windows.train`, with the lowest error on `windows.validation`."""

    def check(self, train: Windows) -> None:
        """Raise BadSetting if `delays` exceeds `train.k`."""
        if self.delays and self.delays > train.k:
            raise BadSetting(
                f"delays={self.delays} needs a history that long; lower it or pass -k {self.delays}"
            )

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the POD and the regression's Gram matrices."""
        feature_count = min(self.rank or 0, len(train.snapshots)) * (self.delays or 1)
        return Basis.estimate_memory(train, self.rank or compute_max_rank(train)) + 40 * feature_count**2

    def fit(self, train: Windows, validation: Windows) -> None:
        """Compute the POD modes of `train`, then fit the linear map of their coefficients."""
        self.check(train)
        self.fit_coefficients(
            get_shared_reduction(self, train, validation, self.rank or compute_max_rank(train))
        )

    def fit_coefficients(self, reduction: Reduction) -> None:
        """Fit the linear map to the coefficients in `reduction`, and store it with the modes that it uses."""
        if self.rank and reduction.basis.rank < self.rank:
            self.summary.notes.append(f"the training snapshots span only {reduction.basis.rank} modes")
        operator, intercept, control = self.fit_linear_map(reduction.windows)
        delays, rank = operator.shape[:2]
        self._store_reduction(reduction, rank)
        if control.size:
            self.state["control"] = control
        self.state.update(operator=operator, intercept=intercept)
        self.summary.chosen.update(rank=rank, delays=delays)
        self.summary.parameters = self.basis.modes.size + operator.size + intercept.size + control.size

    def predict(self, past: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        """Apply the linear map to the coefficients of `past` and to `inputs`, for all horizons at once."""
        operator = self.state["operator"]
        history = map_window_snapshots(self.basis.encode, past[:, -len(operator) :])
        intercept = self.state["intercept"]
        forecast = (history.reshape(len(past), -1) @ operator.reshape(-1, intercept.size)).reshape(
            -1, *intercept.shape
        )
        forecast += intercept
        if (control := self.state.get("control")) is not None:
            forecast += np.tensordot(self._scale_inputs(inputs, len(past), len(control)), control)
        return self.basis.decode(forecast)

    def build_search_grid(self, windows: CoefficientWindows, max_feature_count: int) -> dict[int, list[int]]:
        """Return the ranks to try for each delay count, with rank × delays at most `max_feature_count`.

        If every combination exceeds the limit, return only the smallest.
        """
        available_rank = windows.train.snapshots.shape[1]
        ranks = [available_rank] if self.rank else sorted({min(rank, available_rank) for rank in RANKS})
        delay_counts = (
            [self.delays] if self.delays else sorted({min(delays, windows.train.k) for delays in DELAYS})
        )
        grid = {}
        for delays in delay_counts:
            if allowed_ranks := [rank for rank in ranks if rank * delays <= max_feature_count]:
                grid[delays] = allowed_ranks
        return grid or {delay_counts[0]: ranks[:1]}


def get_recent_inputs(windows: Windows, delays: int) -> np.ndarray:
    """Return the inputs at each window's last `delays` past and p future times, as (windows, delays + p, inputs).

    `windows` is a split of a CoefficientWindows, whose `inputs` is never None.
    """
    assert windows.inputs is not None
    return gather_windows(windows.inputs, windows.origins - delays, delays + windows.p)
