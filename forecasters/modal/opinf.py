"""Operator inference: a fitted model of the POD coefficients that is quadratic, like the Navier-Stokes equations.

    x' = x + c + A x + H (x ⊗ x) + B u

Here x' is the next snapshot's coefficients, and u holds any known inputs at both times.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import linalg

from forecasters.core.capabilities import Capabilities
from forecasters.core.chunks import iterate_chunks
from forecasters.core.interface import NotApplicable
from forecasters.core.windows import Windows, gather_windows
from forecasters.modal.basis import Basis
from forecasters.modal.linear import (
    CoefficientWindows,
    ModalForecaster,
    Reduction,
    get_recent_inputs,
    get_shared_reduction,
)

RANKS = (2, 4, 8, 12, 16, 24, 32, 48, 64)
"""The candidate numbers of POD modes. The Gram matrix grows with the fourth power of the rank."""
LINEAR_RIDGES = (1e-12, 1e-8, 1e-6, 1e-4, 1e-2)
"""The candidate penalties on the constant, linear and input terms, relative to the first coefficient's energy."""
QUADRATIC_RIDGES = (1e-12, 1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e1, 1e4)
"""The candidate penalties on the quadratic terms, relative to the square of the first coefficient's energy."""
CLIP_FACTOR = 3
"""The multiple of its training peak at which a coefficient is clipped in the quadratic term, to prevent divergence."""


@dataclass
class OpInf(ModalForecaster):
    """Operator inference (Peherstorfer and Willcox, 2016), with two ridges (McQuarrie, Huang and Willcox, 2021).

    Settings: `rank`, the number of POD modes; `ridge`, the penalty on the constant, linear and input terms; and
    `quadratic_ridge`. A setting that is None is selected by the error of p steps on validation windows.
    """

    rank: PositiveInt | None = None
    ridge: PositiveFloat | None = None
    quadratic_ridge: PositiveFloat | None = None
    capabilities = Capabilities(deterministic=True)

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the POD and the Gram matrix of the quadratic features."""
        rank = min(self.rank or RANKS[-1], len(train.snapshots))
        return Basis.estimate_memory(train, rank) + 6 * (rank + 2) ** 4

    def fit(self, train: Windows, validation: Windows) -> None:
        """Compute the POD modes of `train`, then fit the operators to their coefficients."""
        self.fit_coefficients(get_shared_reduction(self, train, validation, self.rank or RANKS[-1]))

    def fit_coefficients(self, reduction: Reduction) -> None:
        """Fit operators to the coefficients in `reduction`, and store those with the lowest validation error."""
        train = reduction.windows.train
        if not len(train.find_all_origins(1, 1)):
            raise NotApplicable("needs 2 training snapshots in a row without a gap")
        _, chosen, operators, limits = min(
            self._iterate_trials(reduction.windows), key=lambda trial: trial[0]
        )
        self._store_reduction(reduction, len(limits))
        self.state.update(operators=operators, limits=limits, p=np.array(train.p))
        self.summary.chosen.update(chosen)
        self.summary.parameters = self.basis.modes.size + operators.size

    def predict(self, past: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        """Integrate the model for p steps from the last snapshot of `past`."""
        initial_states = self.basis.encode(past[:, -1], float)
        scaled_inputs = self._scale_inputs(inputs, len(past), 1 + int(self.state["p"]))
        forecast = _integrate_model(
            initial_states, scaled_inputs, self.state["operators"], self.state["limits"]
        )
        return self.basis.decode(forecast)

    def _iterate_trials(
        self, windows: CoefficientWindows
    ) -> Iterator[tuple[float, dict[str, object], np.ndarray, np.ndarray]]:
        """Yield (validation error, selected settings, operators, clipping limits) for each candidate rank.

        The two ridges are optimised by coordinate descent, starting from those of the previous rank.
        """
        available_rank = windows.train.snapshots.shape[1]
        ranks = [available_rank] if self.rank else sorted({min(rank, available_rank) for rank in RANKS})
        ridge_grids = (
            [self.ridge] if self.ridge else LINEAR_RIDGES,
            [self.quadratic_ridge] if self.quadratic_ridge else QUADRATIC_RIDGES,
        )
        ridges = [grid[len(grid) // 2] for grid in ridge_grids]
        for rank in ranks:
            regression = _QuadraticRegression(windows, rank)
            for axis in (1, 0, 1):  # quadratic, linear, quadratic
                candidates = [(*ridges[:axis], ridge, *ridges[axis + 1 :]) for ridge in ridge_grids[axis]]
                ridges = list(min(candidates, key=lambda pair: regression.evaluate_ridges(*pair)[0]))
            self.summary.trials += len(regression.results)
            error, operators = regression.evaluate_ridges(*ridges)
            chosen: dict[str, object] = {"rank": rank, "ridge": ridges[0], "quadratic_ridge": ridges[1]}
            yield error, chosen, operators, regression.limits


class _QuadraticRegression:
    """The normal equations of operator inference at one rank, with the solutions memoized by ridge pair."""

    def __init__(self, windows: CoefficientWindows, rank: int):
        self.windows = windows
        train = windows.train
        assert train.inputs is not None
        series = train.snapshots[:, :rank]
        origins = train.find_all_origins(1, 1)
        self.limits = CLIP_FACTOR * abs(train.kept(series)).max(0)
        self.gram, self.cross = np.zeros((2, 1, 1))
        for rows in iterate_chunks(len(origins), rank**2):
            times = origins[rows]
            features = _build_features(
                series[times - 1], gather_windows(train.inputs, times - 1, 2), self.limits
            )
            self.gram = self.gram + features.T @ features
            self.cross = self.cross + features.T @ (series[times] - series[times - 1])
        self.quadratic_mask = np.arange(len(self.gram)) >= len(self.gram) - rank * (rank + 1) // 2
        energy = float(np.square(series[origins - 1, 0]).mean()) or 1.0
        self.penalty_scales = len(origins) * np.where(self.quadratic_mask, energy**2, energy)
        self.penalty_scales[0] = len(origins)
        self.results: dict[tuple[float, float], tuple[float, np.ndarray]] = {}

    def evaluate_ridges(self, ridge: float, quadratic_ridge: float) -> tuple[float, np.ndarray]:
        """Return the validation error and the operators for these penalties. A failed solve has infinite error."""
        key = (ridge, quadratic_ridge)
        if key not in self.results:
            penalties = np.where(self.quadratic_mask, quadratic_ridge, ridge) * self.penalty_scales
            regularised_gram = self.gram.copy()
            regularised_gram[np.diag_indices_from(regularised_gram)] += penalties
            _, operators, error_code = linalg.lapack.dposv(regularised_gram.T, self.cross, overwrite_a=True)
            validation = self.windows.validation
            initial_states = validation.past[:, -1, : len(self.limits)]
            forecast = _integrate_model(
                initial_states, get_recent_inputs(validation, 1), operators, self.limits
            )
            error = np.inf if error_code else self.windows.compute_validation_error(forecast)
            self.results[key] = error, operators
        return self.results[key]


def _build_features(states: np.ndarray, inputs: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return one row per state: 1, x, u, and each distinct product of two coefficients clipped to ±`limits`."""
    clipped = states.clip(-limits, limits)
    products = [clipped[:, : mode + 1] * clipped[:, mode, None] for mode in range(len(limits))]
    return np.hstack([np.ones((len(states), 1)), states, inputs.reshape(len(states), -1), *products])


def _integrate_model(
    states: np.ndarray, inputs: np.ndarray, operators: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the p states, (windows, p, rank), that follow `states`, given `inputs`, (windows, 1 + p, inputs)."""
    forecast = []
    for step in range(inputs.shape[1] - 1):
        features = _build_features(states, inputs[:, step : step + 2], limits)
        # Use SciPy's BLAS, as the solves do: NumPy's has a separate thread pool, and the two pools contend.
        states = states + linalg.blas.dgemm(1.0, features.T, operators, trans_a=True)
        forecast.append(states)
    return np.stack(forecast, 1)
