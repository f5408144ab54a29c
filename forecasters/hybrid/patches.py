"""A ridge regression for each patch of the domain, on the history of its neighbourhood only.

A dataset contains far more examples of local events than of whole fields, so this generalises better than `pod`.
Together, the patches' regressions are still one linear map of the global POD coefficients.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from forecasters.core.chunks import iterate_chunks
from forecasters.core.interface import Forecaster, call_predict
from forecasters.core.windows import Windows, map_window_snapshots
from forecasters.hybrid.regions import compute_region_distances
from forecasters.modal.basis import Basis
from forecasters.modal.linear import ModalForecaster, Reduction, compute_max_rank

PATCH_COUNT = 16
"""The number of patches, or the number of valid cells if that is smaller."""
MAX_PATCH_RANK = 160
"""The limit on the local POD modes of a patch, and on those of its neighbourhood."""
DELAY_COUNT = 4
"""The number of past snapshots in the features, or k if that is smaller."""
MAX_TRAINING_WINDOWS = 4096
"""The limit on the evenly spaced training windows, which bounds the time and memory of a fit."""
NEIGHBOURHOOD_RADIUS = 1.5
"""The radius of a patch's Gaussian neighbourhood, in RMS distances of a cell from the nearest patch centre."""
RIDGES = 10.0 ** np.arange(-14, 2, 0.5)
"""The candidate ridge penalties, relative to the largest eigenvalue of the features' Gram matrix."""
STACKED_DELAY_COUNT = 2
"""The number of past snapshots in a stacked regression's features. The base forecast replaces a longer history."""
MAX_STACKED_HORIZON_COUNT = 3
"""The limit on the evenly spaced horizons of the base forecast in a stacked regression's features."""


class Patch(NamedTuple):
    """The maps between global POD coefficients and a patch's. Each is (rank, at most MAX_PATCH_RANK)."""

    feature_encoder: np.ndarray
    """The map from global coefficients to the POD coefficients of the patch's neighbourhood."""
    target_encoder: np.ndarray
    """The map from global coefficients to the POD coefficients of the field times the patch's membership weights."""
    target_modes: np.ndarray
    """The POD modes of that weighted field, as columns of global coefficients."""


def build_patches(reduction: Reduction) -> list[Patch]:
    """Divide the domain into up to PATCH_COUNT overlapping patches, whose smooth weights sum to 1 in each cell."""
    basis, train = reduction.basis, reduction.windows.train
    coefficient_std = train.kept(train.snapshots).std(0) + 1e-30
    squared_distances = compute_region_distances(train.layout, PATCH_COUNT)
    memberships = softmax(-squared_distances, 0)
    neighbourhoods = np.exp(-squared_distances / NEIGHBOURHOOD_RADIUS**2)
    patches = []
    for membership, neighbourhood in zip(memberships, neighbourhoods, strict=True):
        covariance = coefficient_std[:, None] * _compute_weighted_gram(basis, neighbourhood) * coefficient_std
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        scaled_eigenvectors = eigenvectors * np.sqrt(eigenvalues.clip(0))
        feature_encoder = scaled_eigenvectors[:, -MAX_PATCH_RANK:] / coefficient_std[:, None]
        membership_gram = _compute_weighted_gram(basis, membership)
        target_covariance = membership_gram * coefficient_std**2 @ membership_gram
        target_modes = np.linalg.eigh(target_covariance).eigenvectors[:, -MAX_PATCH_RANK:]
        matrices = feature_encoder, membership_gram @ target_modes, target_modes
        patches.append(Patch(*(matrix.astype(np.float32) for matrix in matrices)))
    return patches


class PatchRegression(ModalForecaster):
    """The sum of all patches' regressions, a member of `hybrid` designed for it. It ignores known inputs."""

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for several copies of the examples and the operator, without the shared POD modes."""
        rank = min(compute_max_rank(train), len(train.snapshots), train.layout.valid.size)
        window_count = min(len(train), MAX_TRAINING_WINDOWS)
        return 24 * (DELAY_COUNT + train.p) * rank * (window_count + DELAY_COUNT * rank)

    def fit(self, train: Windows, validation: Windows) -> None:
        """Compute the POD modes and patches of `train`, then fit the regressions."""
        reduction = Reduction.from_windows(train, validation, compute_max_rank(train))
        self.fit_patches(build_patches(reduction), reduction)

    def fit_patches(self, patches: Sequence[Patch], reduction: Reduction) -> None:
        """Fit the regressions of `patches`, which must have been built from `reduction`."""
        train = reduction.windows.train.subsample_evenly(MAX_TRAINING_WINDOWS)
        validation_features = reduction.windows.validation.past[:, -DELAY_COUNT:]
        self._fit_operator(
            patches, reduction, train.past[:, -DELAY_COUNT:], train.future, validation_features
        )

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Forecast all patches and horizons from `past` with one matrix product."""
        return self._apply_operator(map_window_snapshots(self.basis.encode, past[:, -DELAY_COUNT:]))

    def _apply_operator(self, features: np.ndarray) -> np.ndarray:
        return self.basis.decode(np.tensordot(features, self.state["operator"]) + self.state["intercept"])

    def _fit_operator(
        self,
        patches: Sequence[Patch],
        reduction: Reduction,
        features: np.ndarray,
        targets: np.ndarray,
        validation_features: np.ndarray,
    ) -> None:
        """Fit each patch with its own best ridge on validation windows, and store the sum as one operator.

        `features`, `targets` and `validation_features` are global coefficients, (windows, snapshots, rank).
        """
        snapshot_count, rank = features.shape[1:]
        p = targets.shape[1]
        feature_means, target_means = features.mean(0, float), targets.mean(0)
        features = (features - feature_means).astype(np.float32)
        validation_features = (validation_features - feature_means).astype(np.float32)
        targets = (targets - target_means).astype(np.float32)
        validation_targets = (reduction.windows.validation_targets - target_means).astype(np.float32)
        operator = np.zeros((snapshot_count, rank, p, rank), np.float32)
        for feature_encoder, target_encoder, target_modes in patches:
            patch_features = _encode_patch(features, feature_encoder)
            weights = _solve_tuned_ridge(
                patch_features.T @ patch_features,
                patch_features.T @ _encode_patch(targets, target_encoder),
                _encode_patch(validation_features, feature_encoder),
                _encode_patch(validation_targets, target_encoder),
            )
            weights = weights.astype(np.float32).reshape(snapshot_count, -1, weights.shape[1])
            patch_operator = (feature_encoder @ weights).reshape(snapshot_count * rank * p, -1)
            operator += (patch_operator @ target_modes.T).reshape(operator.shape)
        self._store_reduction(reduction, rank)
        self.state.update(operator=operator, intercept=target_means - np.tensordot(feature_means, operator))
        self.summary.trials = len(patches) * len(RIDGES)
        self.summary.parameters = self.basis.modes.size + operator.size + target_means.size


class StackedPatchRegression(PatchRegression):
    """Patch regressions whose features also include the forecast of a base network.

    The network supplies the nonlinear dynamics. The regressions add the dependence on position, and remove the
    network's small-scale noise.
    """

    def fit_on_base(
        self,
        base_model: Forecaster,
        field_windows: Windows,
        patches: Sequence[Patch],
        reduction: Reduction,
        max_window_count: int,
    ) -> None:
        """Fit the regressions to the forecasts of `base_model` on at most `max_window_count` training windows.

        `field_windows.snapshots` must hold the physical fields of both the training and the validation windows.
        """
        self.basis = reduction.basis

        def compute_features(windows: Windows) -> np.ndarray:
            batch_features = [
                self._build_features(batch.past, call_predict(base_model, batch.past, batch.known_inputs))
                for batch in replace(field_windows, origins=windows.origins).batches()
            ]
            return np.concatenate(batch_features)

        train = reduction.windows.train.subsample_evenly(min(max_window_count, MAX_TRAINING_WINDOWS))
        validation = reduction.windows.validation
        self._fit_operator(
            patches, reduction, compute_features(train), train.future, compute_features(validation)
        )

    def predict_from_base(self, past: np.ndarray, base_forecast: np.ndarray) -> np.ndarray:
        """Return the forecast for `past`, given the base model's `base_forecast`."""
        return self._apply_operator(self._build_features(past, base_forecast))

    def _build_features(self, past: np.ndarray, base_forecast: np.ndarray) -> np.ndarray:
        """Return the coefficients of the last snapshots of `past`, then of some horizons of `base_forecast`."""
        horizon_stride = math.ceil(base_forecast.shape[1] / MAX_STACKED_HORIZON_COUNT)
        past_features = map_window_snapshots(self.basis.encode, past[:, -STACKED_DELAY_COUNT:])
        forecast_features = map_window_snapshots(self.basis.encode, base_forecast[:, ::-horizon_stride])
        return np.hstack([past_features, forecast_features])


def _compute_weighted_gram(basis: Basis, cell_weights: np.ndarray) -> np.ndarray:
    """Return the inner products, (rank, rank), of the modes of `basis`, weighted by `cell_weights`."""
    modes = basis.modes.reshape(basis.rank, len(cell_weights), -1)
    gram = np.zeros(())
    for cells in iterate_chunks(len(cell_weights), modes[:, 0].size):
        weighted_modes = (modes[:, cells] * np.sqrt(cell_weights[cells, None])).reshape(len(modes), -1)
        gram = gram + weighted_modes @ weighted_modes.T
    return gram


def _encode_patch(coefficients: np.ndarray, encoder: np.ndarray) -> np.ndarray:
    """Apply `encoder` to `coefficients`, and return one row per window, in the float64 that a Gram matrix needs."""
    return np.tensordot(coefficients, encoder, 1).reshape(len(coefficients), -1).astype(float)


def _solve_tuned_ridge(
    gram: np.ndarray, cross: np.ndarray, validation_features: np.ndarray, validation_targets: np.ndarray
) -> np.ndarray:
    """Solve the normal equations `gram` and `cross` with the penalty in RIDGES of the lowest validation error."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    validation_features = validation_features @ eigenvectors
    cross = eigenvectors.T @ cross
    # The validation error is quadratic in the inverse regularised eigenvalues, so each ridge is cheap to evaluate.
    quadratic_term = (validation_features.T @ validation_features) * (cross @ cross.T)
    linear_term = (validation_features * (validation_targets @ cross.T)).sum(0)
    inverse_eigenvalues = 1 / (eigenvalues.clip(0) + RIDGES[:, None] * eigenvalues[-1] + 1e-30)
    errors = ((inverse_eigenvalues @ quadratic_term - 2 * linear_term) * inverse_eigenvalues).sum(1)
    return (eigenvectors * inverse_eigenvalues[errors.argmin()]) @ cross
