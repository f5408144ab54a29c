"""POD and ridge regression from the last few coefficient vectors to the next p, with no Galerkin projection."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import PositiveFloat
from scipy import linalg
from sklearn.linear_model import ridge_regression

from forecasters.core.chunks import allocate_scratch, iterate_chunks
from forecasters.core.windows import Windows, gather_windows
from forecasters.modal.lagged import LaggedProducts
from forecasters.modal.linear import (
    CoefficientWindows,
    LinearMap,
    LinearModalForecaster,
    get_recent_inputs,
)

RIDGE_EXPONENTS = range(-14, 2)
"""The base-10 exponents of the candidate ridges: 1e-14 to 10 times the first mode's energy."""
MAX_EXHAUSTIVE_FEATURE_COUNT = 512
"""The largest rank × delays at which every ridge is tried.

Each ridge costs a Cholesky factorisation, so larger problems use a local search from the best ridge so far.
"""
MAX_FEATURE_COUNT = 2560
"""The limit on rank × delays in the search, which bounds the size of the Gram matrix."""


class Trial(NamedTuple):
    """A combination of settings and its validation error, by which trials sort."""

    error: float
    rank: int
    delays: int
    ridge: float


RidgeEvaluator = Callable[[float], list[Trial]]


@dataclass
class Pod(LinearModalForecaster):
    """POD (Sirovich, 1987) and a ridge regression of all p horizons at once.

    Settings: `rank`, the number of POD modes; `delays`, the number of past snapshots in the features; and `ridge`,
    the penalty relative to the first mode's energy. A setting that is None is selected on validation windows.
    """

    ridge: PositiveFloat | None = None

    def fit_linear_map(self, windows: CoefficientWindows) -> LinearMap:
        """Select the settings with the lowest validation error, then fit them with scikit-learn's ridge regression."""
        trials = self._search_settings(windows)
        _, rank, delays, ridge = min(trials)
        self.summary.trials = len(trials)
        self.summary.chosen["ridge"] = ridge
        train, p = windows.train, windows.train.p
        input_feature_count = _count_input_features(train, delays)
        features = allocate_scratch((len(train), input_feature_count + rank * delays), float)
        targets = allocate_scratch((len(train), rank * p), float)
        for rows in iterate_chunks(len(features), features.shape[1] + targets.shape[1]):
            features[rows], targets[rows] = _build_examples(train[rows], delays, rank)
        # Centre in place, because scikit-learn's intercept option would copy the targets.
        feature_means, target_means = features.mean(0), targets.mean(0)
        features -= feature_means
        targets -= target_means
        with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):
            weights = np.atleast_2d(ridge_regression(features, targets, ridge * _compute_ridge_scale(train)))
        input_count = input_feature_count // (delays + p)
        operator = weights[:, input_feature_count:].reshape(rank, p, rank, delays).transpose(3, 2, 1, 0)
        control = (
            weights[:, :input_feature_count].reshape(rank, p, delays + p, input_count).transpose(2, 3, 1, 0)
        )
        intercept = (target_means - weights @ feature_means).reshape(rank, -1).T
        return LinearMap(operator.copy(), intercept, control.copy())

    def _search_settings(self, windows: CoefficientWindows) -> list[Trial]:
        """Return a trial for each combination of rank, delays and ridge that the search evaluates."""
        trials: list[Trial] = []
        products = LaggedProducts(windows.train.snapshots, windows.train.origins)
        for delays, ranks in self.build_search_grid(windows, MAX_FEATURE_COUNT).items():
            evaluate_ridge = _create_ridge_evaluator(windows, products, delays, ranks)
            if self.ridge:
                trials += evaluate_ridge(self.ridge)
            elif trials and delays * ranks[-1] > MAX_EXHAUSTIVE_FEATURE_COUNT:
                trials += _search_nearby_ridges(evaluate_ridge, round(np.log10(min(trials).ridge)))
            else:
                for exponent in RIDGE_EXPONENTS:
                    trials += evaluate_ridge(10.0**exponent)
        return trials


def _create_ridge_evaluator(
    windows: CoefficientWindows, products: LaggedProducts, delays: int, ranks: list[int]
) -> RidgeEvaluator:
    """Return a function that scores one ridge at all `ranks`.

    Features are ordered by mode, so one Cholesky factor serves every rank. The search uses only SciPy's BLAS:
    NumPy's has a separate thread pool, and the two pools contend.
    """
    p = windows.train.p
    ridge_scale = _compute_ridge_scale(windows.train)
    input_feature_count = _count_input_features(windows.train, delays)
    feature_means, target_means, gram, cross = _compute_moments(windows.train, products, delays, ranks[-1])
    validation_features = _build_examples(windows.validation, delays, ranks[-1])[0] - feature_means
    right_hand_sides = np.vstack([cross.T, validation_features]).T

    def evaluate_ridge(ridge: float) -> list[Trial]:
        regularised_gram = gram.copy("F")
        regularised_gram[np.diag_indices_from(gram)] += ridge * ridge_scale
        factor, error_code = linalg.lapack.dpotrf(regularised_gram, lower=True, clean=False, overwrite_a=True)
        if error_code:
            return [Trial(np.inf, ranks[0], delays, ridge)]
        solutions = linalg.blas.dtrsm(1.0, factor, right_hand_sides, lower=True)
        weights, whitened_features = np.hsplit(solutions, [len(target_means)])
        forecast = np.tile(target_means, (len(validation_features), 1))
        trials = []
        feature_ends = [input_feature_count + rank * delays for rank in ranks]
        for rank, (start, end) in zip(ranks, itertools.pairwise([0, *feature_ends]), strict=True):
            # Add, in place, the contribution of the features that this rank adds to the previous one.
            forecast = linalg.blas.dgemm(
                1.0, weights[start:end], whitened_features[start:end], 1.0, forecast.T, 1, 0, True
            ).T
            truncated_forecast = forecast[:, : rank * p].reshape(-1, rank, p).transpose(0, 2, 1)
            trials.append(Trial(windows.compute_validation_error(truncated_forecast), rank, delays, ridge))
        return trials

    return evaluate_ridge


def _search_nearby_ridges(evaluate_ridge: RidgeEvaluator, start_exponent: int) -> list[Trial]:
    """Return the trials of a search from 10^`start_exponent`, by factors of ten while the error falls by 0.1%.

    Smaller ridges are tried only if the next larger ridge is no improvement.
    """
    trials = evaluate_ridge(10.0**start_exponent)
    for direction in (1, -1):
        exponent = start_exponent + direction
        while exponent in RIDGE_EXPONENTS:
            best_error = min(trials).error
            new_trials = evaluate_ridge(10.0**exponent)
            trials += new_trials
            if min(new_trials).error > 0.999 * best_error:
                break
            exponent += direction
        if exponent != start_exponent + direction:
            break
    return trials


def _compute_moments(
    train: Windows, products: LaggedProducts, delays: int, rank: int
) -> tuple[np.ndarray, ...]:
    """Return the feature means, the target means, and the centred products XᵀX (lower triangle) and XᵀY."""
    inputs = get_recent_inputs(train, delays).reshape(len(train), -1)
    first_coefficient = inputs.shape[1]  # the input features precede the coefficients
    constant_and_inputs = np.column_stack([np.ones(len(train)), inputs])
    feature_count, target_count = first_coefficient + rank * delays, rank * train.p
    gram = np.zeros((feature_count, feature_count), order="F")
    cross = np.empty((feature_count, target_count), order="F")
    feature_means, target_means = np.empty(feature_count), np.empty(target_count)
    feature_means[:first_coefficient] = inputs.mean(0)
    gram[:first_coefficient, :first_coefficient] = np.einsum("wi,wj->ij", inputs, inputs)
    for shift in range(-delays, train.p):
        sums = products.sum_weighted_rows(constant_and_inputs, shift, rank)
        if shift < 0:
            matrix = gram
            columns = slice(first_coefficient + delays + shift, None, delays)
            feature_means[columns] = sums[0] / len(train)
            gram[columns, :first_coefficient] = sums[1:].T
        else:
            matrix = cross
            columns = slice(shift, None, train.p)
            target_means[columns] = sums[0] / len(train)
            cross[:first_coefficient, columns] = sums[1:]
        for lag in range(delays):
            matrix[first_coefficient + lag :: delays, columns] = products.sum_products(
                lag - delays, shift, rank
            )
    # POD coefficients are nearly centred, so subtracting the means afterwards causes no cancellation.
    for matrix, means in (gram, feature_means), (cross, target_means):
        linalg.blas.dger(-len(train), feature_means, means, a=matrix, overwrite_a=True)
    return feature_means, target_means, gram, cross


def _build_examples(windows: Windows, delays: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and targets, with one row per window and columns ordered by mode after any inputs."""
    sequences = gather_windows(
        windows.snapshots[:, :rank], windows.origins - delays, delays + windows.p
    ).swapaxes(1, 2)
    features = np.ascontiguousarray(sequences[..., :delays]).reshape(len(windows), -1)
    targets = np.ascontiguousarray(sequences[..., delays:]).reshape(len(windows), -1)
    inputs = get_recent_inputs(windows, delays)
    if inputs.size:
        features = np.hstack([inputs.reshape(len(windows), -1), features])
    return features, targets


def _count_input_features(windows: Windows, delays: int) -> int:
    return get_recent_inputs(windows[:1], delays).size


def _compute_ridge_scale(train: Windows) -> float:
    """Return the unit of `ridge`: the first coefficient's mean square times the number of windows."""
    return float(np.square(train.snapshots[:, 0]).mean() * len(train)) or 1.0
