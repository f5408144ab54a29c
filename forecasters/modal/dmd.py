"""Higher-order dynamic mode decomposition (DMD), initialised from each window's last `delays` snapshots.

The state vector is the stacked POD coefficients, oldest first, and one constant that represents the mean flow.
With known inputs the model is DMD with control (Proctor, Brunton and Kutz, 2016): the next state is A x + B u, where u
holds the inputs at the times of both states.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field
from pydmd import DMD

from forecasters.core.chunks import iterate_chunks
from forecasters.core.interface import NotApplicable
from forecasters.core.windows import Windows, gather_windows
from forecasters.modal.linear import (
    CoefficientWindows,
    LinearMap,
    LinearModalForecaster,
    get_recent_inputs,
)
from forecasters.modal.spectra import find_dominant_modes

TOLERANCES = (0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 0.0)
"""The candidate thresholds of the second truncation, relative to the delay matrix's largest singular value."""
MIN_SINGULAR_VALUE_RATIO = 1e-7
"""The relative singular value below which a direction is round-off, and is dropped even at a tolerance of 0."""
MAX_FEATURE_COUNT = 1024
"""The limit on rank × delays in the search, which bounds the size of each eigenproblem."""


@dataclass(frozen=True)
class CompressedStatePairs:
    """The matrices X and Y of successive states, reduced to what DMD needs: U, S and Y V, where X = U S Vᵀ."""

    left_vectors: np.ndarray
    """The left singular vectors U, as columns."""
    singular_values: np.ndarray
    """The diagonal of S, in decreasing order."""
    successors: np.ndarray
    """The product Y V."""
    input_weights: tuple[np.ndarray, np.ndarray]
    """The regression weights of X and of Y on the inputs. Other fields use the residuals, to separate A from B."""

    @classmethod
    def from_gram(cls, gram: np.ndarray, rank: int, delays: int, input_count: int) -> CompressedStatePairs:
        """Compress the pairs from the `gram` of `_compute_delay_gram` for `delays` + 1 snapshots and `rank` or more."""
        input_start = len(gram) - input_count * (delays + 1)
        input_gram_inverse = np.linalg.pinv(gram[input_start:, input_start:], rcond=1e-12, hermitian=True)
        input_weights = gram[:input_start, input_start:] @ input_gram_inverse
        if input_count:
            gram = gram[:input_start, :input_start] - input_weights @ gram[input_start:, :input_start]
        constant_index = input_start - 1
        snapshot_indices = np.arange(constant_index).reshape(delays + 1, -1)[:, :rank]
        x_indices = np.append(snapshot_indices[:-1], constant_index)
        y_indices = np.append(snapshot_indices[1:], constant_index)
        eigenvalues, eigenvectors = np.linalg.eigh(gram[np.ix_(x_indices, x_indices)])
        retained_indices = np.flatnonzero(eigenvalues > MIN_SINGULAR_VALUE_RATIO**2 * eigenvalues[-1])[::-1]
        left_vectors = eigenvectors[:, retained_indices]
        singular_values = np.sqrt(eigenvalues[retained_indices])
        successors = gram[np.ix_(y_indices, x_indices)] @ left_vectors / singular_values
        return cls(
            left_vectors, singular_values, successors, (input_weights[x_indices], input_weights[y_indices])
        )

    @cached_property
    def reduced_operator(self) -> np.ndarray:
        """The operator A in the basis `left_vectors`. Each leading block is the operator of that truncation."""
        return self.left_vectors.T @ self.successors / self.singular_values

    def compute_control(self, svd_rank: int, pod_rank: int, p: int) -> np.ndarray:
        """Return the response of the newest coefficients to each input, as (delays + p, inputs, p, pod_rank)."""
        delays = (len(self.left_vectors) - 1) // pod_rank
        left_vectors = self.left_vectors[:, :svd_rank]
        x_weights, y_weights = self.input_weights
        input_count = x_weights.shape[1] // (delays + 1)
        control = np.zeros((delays + p, input_count, p, pod_rank))
        if not input_count:
            return control

        def apply_operator(states: np.ndarray) -> np.ndarray:
            return left_vectors @ (self.reduced_operator[:svd_rank, :svd_rank] @ (left_vectors.T @ states))

        response = y_weights - apply_operator(x_weights)  # B
        for lag in range(p):
            if lag:
                response = apply_operator(response)  # Aˡᵃᵍ B
            newest_response = response[-1 - pod_rank : -1].T.reshape(-1, input_count, pod_rank)
            for horizon in range(lag, p):
                control[horizon - lag : horizon - lag + delays + 1, :, horizon] += newest_response
        return control

    def compute_svd_rank(self, tolerance: float) -> int:
        """Return the number of singular values above `tolerance` times the largest."""
        return int((self.singular_values > tolerance * self.singular_values[0]).sum())

    def fit_dmd(self, svd_rank: int) -> DMD:
        """Return PyDMD's decomposition of the pairs, truncated to the leading `svd_rank` singular vectors."""
        states = self.left_vectors[:, :svd_rank] * self.singular_values[:svd_rank]
        successors = self.successors[:, :svd_rank]
        if svd_rank == 1:  # as for a steady dataset; PyDMD rejects a single pair
            return DMD(svd_rank=1).fit(states.repeat(2, 1), successors.repeat(2, 1))
        return DMD(svd_rank=-1).fit(states, successors)


@dataclass
class Dmd(LinearModalForecaster):
    """Higher-order DMD (Le Clainche and Vega, 2017), with modes and eigenvalues from PyDMD.

    The decomposition is fitted once, to all consecutive delay vectors of the training snapshots. Each window sets
    the mode amplitudes from its own last `delays` snapshots.

    Settings: `rank`, the number of POD modes; `delays`, the number of snapshots in the state; and `tolerance`, the
    threshold of the second truncation relative to the largest singular value, where 0 keeps all above round-off.
    A setting that is None is selected on validation windows.
    """

    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None

    def fit_linear_map(self, windows: CoefficientWindows) -> LinearMap:
        """Return the powers, one per horizon, of the DMD operator with the lowest validation error."""
        constant = float(windows.train.snapshots[:, 0].std()) or 1.0
        best_trial = min(self._iterate_trials(windows, constant), key=lambda trial: trial[0], default=None)
        if best_trial is None:
            raise NotApplicable(f"needs {(self.delays or 1) + 1} training snapshots in a row without a gap")
        _, rank, delays, tolerance, pairs = best_trial
        svd_rank = pairs.compute_svd_rank(tolerance)
        with warnings.catch_warnings(
            action="ignore", category=UserWarning
        ):  # PyDMD's condition number warning
            dmd = pairs.fit_dmd(svd_rank)
        inverse_modes = np.linalg.pinv(dmd.modes)
        newest_modes = dmd.modes[-1 - rank : -1]
        horizons = range(1, windows.train.p + 1)
        powers = [((newest_modes * dmd.eigs**horizon) @ inverse_modes).real for horizon in horizons]
        operator = np.transpose(powers, (2, 0, 1))
        self.summary.chosen["tolerance"] = tolerance
        amplitudes = inverse_modes @ (pairs.left_vectors[:, :svd_rank] * pairs.singular_values[:svd_rank])
        sqrt_pair_count = np.sqrt(len(windows.train.find_all_origins(0, delays + 1)))
        self._store_modes(dmd.eigs, newest_modes * np.linalg.norm(amplitudes, axis=1) / sqrt_pair_count)
        return LinearMap(
            operator[:-1].reshape(delays, rank, -1, rank).copy(),
            operator[-1] * constant,
            pairs.compute_control(svd_rank, rank, windows.train.p),
        )

    def _store_modes(self, eigenvalues: np.ndarray, modes: np.ndarray) -> None:
        """Store the spectrum in `summary.curves`, and the dominant `modes` in `state`.

        `modes` has one column of POD coefficients per eigenvalue, scaled to its RMS amplitude in training.
        """
        amplitudes = np.linalg.norm(modes, axis=0)
        self.summary.curves.update(
            eigenvalue_real=eigenvalues.real.tolist(),
            eigenvalue_imag=eigenvalues.imag.tolist(),
            mode_amplitude=amplitudes.tolist(),
        )
        self.state["dmd_modes"] = modes.T[find_dominant_modes(eigenvalues, amplitudes)].astype(np.complex64)

    def _iterate_trials(
        self, windows: CoefficientWindows, constant: float
    ) -> Iterator[tuple[float, int, int, float, CompressedStatePairs]]:
        """Yield (validation error, rank, delays, tolerance, pairs) for each candidate.

        Candidates are scored with powers of the reduced operator, which avoids an eigendecomposition for each.
        """
        tolerances = TOLERANCES if self.tolerance is None else [self.tolerance]
        p = windows.train.p
        for delays, ranks in self.build_search_grid(windows, MAX_FEATURE_COUNT).items():
            if not len(windows.train.find_all_origins(0, delays + 1)):
                continue
            gram = _compute_delay_gram(windows.train, ranks[-1], delays + 1, constant)
            inputs = get_recent_inputs(windows.validation, delays)
            for rank in ranks:
                pairs = CompressedStatePairs.from_gram(gram, rank, delays, inputs.shape[2])
                histories = windows.validation.past[:, -delays:, :rank]
                initial_states = _build_states(histories, constant) @ pairs.left_vectors
                tolerance_by_svd_rank = {
                    pairs.compute_svd_rank(tolerance): tolerance for tolerance in tolerances
                }
                for svd_rank, tolerance in tolerance_by_svd_rank.items():
                    readout = pairs.left_vectors[-1 - rank : -1, :svd_rank]
                    horizon_forecasts = []
                    for _ in range(p):
                        readout = readout @ pairs.reduced_operator[:svd_rank, :svd_rank]
                        horizon_forecasts.append(initial_states[:, :svd_rank] @ readout.T)
                    self.summary.trials += 1
                    forecast = np.stack(horizon_forecasts, 1)
                    if inputs.size:
                        forecast += np.tensordot(inputs, pairs.compute_control(svd_rank, rank, p))
                    yield windows.compute_validation_error(forecast), rank, delays, tolerance, pairs


def _build_states(histories: np.ndarray, constant: float) -> np.ndarray:
    """Flatten `histories`, (n, delays, rank), to one row each, and append `constant` to every row."""
    return np.column_stack([histories.reshape(len(histories), -1), np.full(len(histories), constant)])


def _compute_delay_gram(train: Windows, rank: int, length: int, constant: float) -> np.ndarray:
    """Return the Gram matrix of the vectors [`length` consecutive snapshots, `constant`, their inputs] of `train`."""
    assert train.inputs is not None
    series = train.snapshots[:, :rank]
    starts = train.find_all_origins(0, length)
    feature_count = (rank + train.inputs.shape[1]) * length + 1
    gram = np.zeros((feature_count, feature_count))
    for rows in iterate_chunks(len(starts), feature_count):
        states = _build_states(gather_windows(series, starts[rows], length), constant)
        if train.inputs.size:
            states = np.hstack(
                [states, gather_windows(train.inputs, starts[rows], length).reshape(len(states), -1)]
            )
        gram += states.T @ states
    return gram
