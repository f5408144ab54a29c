"""Autoregression of each cell, or each wavenumber, on its own past. A "site" is a cell or a wavenumber."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import fft

from forecasters.core.capabilities import Capabilities
from forecasters.core.chunks import iterate_chunks, map_snapshots
from forecasters.core.interface import BadSetting, Forecaster
from forecasters.core.scaling import Scaling
from forecasters.core.windows import Windows, gather_windows, map_window_snapshots
from forecasters.modal.gappy import reestimate_gaps
from forecasters.modal.linear import MAX_TUNING_WINDOWS

Sharing = Literal["all", "cell", "wavenumber"]
LAGS = (1, 2, 3, 4, 6, 10, 20)
"""The candidate lag counts, each capped at k."""
RIDGES = (1e-12, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1)
"""The candidate ridge penalties, relative to the energy of a site's history."""
MAX_TRAINING_WINDOWS = 2048
"""The limit on the evenly spaced training windows that the regression uses, which bounds the fit time."""
SEARCH_SITE_COUNT = 256
"""The size of each half of the site sample on which lags, ridge and coupling are selected, to bound the search time.

One half is the most energetic sites. The other is a strided sample, weighted to represent all remaining sites.
"""
MAX_WEIGHT_COUNT = 2**25
"""The limit on a candidate's coefficients, which bounds the memory. If all exceed it, the smallest are tried."""
MAX_COUPLED_FEATURE_COUNT = 64
"""The limit on lags × variables in a coupled candidate of several lags, whose cost grows with their cube."""


class Hyperparameters(NamedTuple):
    """The settings of one regression, apart from its sharing."""

    lags: int
    ridge: float
    coupled: bool


@dataclass
class Ar(Forecaster):
    """Ridge regression, with an intercept, of a site's next p values on its last `lags` values.

    Settings: `sharing`, which is "all" for one set of coefficients for all cells, or "cell" or "wavenumber" for one
    set per site; `lags`; `ridge`; and `coupled`, whether each variable is also regressed on the other variables.
    A setting that is None is selected on validation windows: `sharing` on all sites, the others on a sample of sites.
    """

    sharing: Sharing | None = None
    lags: PositiveInt | None = None
    ridge: PositiveFloat | None = None
    coupled: bool | None = None
    capabilities = Capabilities(deterministic=True)

    def check(self, train: Windows) -> None:
        """Raise BadSetting if `lags` exceeds `train.k`."""
        if self.lags and self.lags > train.k:
            raise BadSetting(f"lags={self.lags} needs a history that long; lower it or pass -k {self.lags}")

    def memory(self, train: Windows) -> int:
        """Estimate the bytes for the weights of all sharing modes."""
        variable_count = train.layout.shape[-1]
        weights_per_lag = train.snapshots[0].size * train.p * variable_count
        return 16 * max(weights_per_lag * (self.lags or 1), min(weights_per_lag * train.k, MAX_WEIGHT_COUNT))

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit each sharing mode with its best hyperparameters, and keep the one with the lowest validation error."""
        self.check(train)
        scaling = Scaling.fit_standard(train)
        self.state.update(scaling.to_state())
        fits = []
        for sharing in self._list_sharing_modes(train):
            regression = _SiteRegression(sharing, scaling, train, validation)
            errors = dict(regression.evaluate_candidates(self._list_candidates(train, sharing)))
            self.summary.trials += len(errors)
            best = min(sorted(errors), key=errors.__getitem__)
            state = regression.solve_weights(best)
            self.state.update(state)
            error = self._compute_squared_error(validation.subsample_evenly(MAX_TUNING_WINDOWS), scaling)
            chosen = {"sharing": sharing, "lags": best.lags, "ridge": best.ridge, "coupled": best.coupled}
            fits.append((error, state, chosen))
        _, state, chosen = min(fits, key=lambda fit: fit[0])
        self.state.update(state)
        self.summary.chosen.update(chosen)
        self.summary.parameters = self.state["weights"].view(np.float32).size

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Forecast each site from its own values in `past`."""
        scaling = Scaling.from_state(self.state)
        weights = self.state["weights"]
        is_spectral = np.iscomplexobj(weights)
        batch_size, _, *space, variable_count = past.shape
        group_count, target_count, feature_count = weights.shape[-3:]
        group_size = variable_count // group_count
        lag_count, p = feature_count // group_size, target_count // group_size
        history = map_window_snapshots(
            lambda snapshots: _to_sites(scaling.encode(snapshots), is_spectral), past[:, -lag_count:]
        )
        history = history.reshape(*history.shape[:3], group_count, group_size).transpose(2, 3, 1, 4, 0)
        forecast = weights @ history.reshape(-1, group_count, feature_count, batch_size)
        forecast += self.state.get("intercept", 0)
        forecast = forecast.reshape(-1, group_count, p, group_size, batch_size).transpose(4, 2, 0, 1, 3)
        if is_spectral:
            forecast = forecast.reshape(batch_size, -1, *space[:-1], space[-1] // 2 + 1, variable_count)
            forecast = fft.irfftn(forecast, space, range(2, 2 + len(space)), "ortho")
        return scaling.decode(forecast.reshape(batch_size, -1, *space, variable_count))

    def _list_sharing_modes(self, train: Windows) -> list[Sharing]:
        """Return the sharing modes to try. Scattered points have no wavenumbers."""
        if self.sharing:
            return [self.sharing]
        return ["all", "cell", "wavenumber"] if train.layout.points is None else ["all", "cell"]

    def _list_candidates(self, train: Windows, sharing: Sharing) -> list[Hyperparameters]:
        """Return the hyperparameter grid within the size limits, or its smallest models if none is within them."""
        variable_count = train.layout.shape[-1]
        lags = [self.lags] if self.lags else sorted({min(lag, train.k) for lag in LAGS})
        couplings = [False, True][:variable_count] if self.coupled is None else [self.coupled]
        ridges = [self.ridge] if self.ridge else RIDGES
        grid = [Hyperparameters(*values) for values in itertools.product(lags, ridges, couplings)]
        weights_per_lag = 0 if sharing == "all" else train.snapshots[0].size * train.p

        def count_weights(candidate: Hyperparameters) -> int:
            return weights_per_lag * candidate.lags * (variable_count if candidate.coupled else 1)

        def is_within_limits(candidate: Hyperparameters) -> bool:
            max_lags = max(1, MAX_COUPLED_FEATURE_COUNT // variable_count) if candidate.coupled else train.k
            return candidate.lags <= max_lags and count_weights(candidate) <= MAX_WEIGHT_COUNT

        if within_limit := list(filter(is_within_limits, grid)):
            return within_limit
        return [Hyperparameters(lags[0], ridge, couplings[0]) for ridge in ridges]

    def _compute_squared_error(self, windows: Windows, scaling: Scaling) -> float:
        """Return the weighted sum of squared scaled errors on `windows`, or infinity if it is NaN."""
        sqrt_weights = windows.layout.sqrt_weights

        def compute_batch_error(batch: Windows) -> float:
            error = scaling.encode(self.predict(batch.past)) - scaling.encode(batch.future)
            return np.square(error * batch.scored * sqrt_weights).sum(dtype=float)

        return float(np.nan_to_num(sum(map(compute_batch_error, windows.batches())), nan=np.inf))


def _to_sites(fields: np.ndarray, is_spectral: bool) -> np.ndarray:
    """Reshape `fields` from (t, *space, c) to (t, sites, c), after a spatial FFT if `is_spectral`."""
    if is_spectral:
        fields = fft.rfftn(fields, axes=range(1, fields.ndim - 1), norm="ortho")
    return fields.reshape(len(fields), -1, fields.shape[-1])


class _NormalEquations(NamedTuple):
    """XᴴX and XᴴY, each (sites or 1, variable groups, features, ...), and the total trace of YᴴY.

    The features are a constant and then the past values, oldest first.
    """

    gram: np.ndarray
    cross: np.ndarray
    target_energy: float

    def select_latest(self, value_count: int) -> _NormalEquations:
        """Return the equations for the constant and the last `value_count` features."""
        indices = np.r_[0, -value_count:0]
        return self._replace(
            gram=self.gram[..., indices[:, None], indices], cross=self.cross[..., indices, :]
        )


class _SiteRegression:
    """The least-squares problems of all sites for one sharing mode, solved from lagged products of their series."""

    def __init__(self, sharing: Sharing, scaling: Scaling, train: Windows, validation: Windows):
        self.is_shared = sharing == "all"
        is_spectral = sharing == "wavenumber"
        if is_spectral:  # an imputed value cannot be masked out of a spectrum
            train, validation = reestimate_gaps(train, validation)
        self.train = train.subsample_evenly(MAX_TRAINING_WINDOWS)
        self.validation = validation.subsample_evenly(MAX_TUNING_WINDOWS)
        self.series = map_snapshots(
            lambda chunk: _to_sites(scaling.encode(chunk), is_spectral), validation.snapshots
        )
        self.imputed_mask = None
        if not is_spectral and validation.filled is not None:
            self.imputed_mask = validation.filled.reshape(self.series.shape).max(-1)
        self.site_weights = np.ones(self.series.shape[1])
        if not is_spectral and train.layout.weights is not None:
            self.site_weights = train.layout.weights.ravel()

    def evaluate_candidates(
        self, candidates: list[Hyperparameters]
    ) -> Iterator[tuple[Hyperparameters, float]]:
        """Yield each of `candidates` with its squared validation error, estimated on a sample of sites."""
        sites, multiplicities = self._sample_sites()
        for coupled in sorted({candidate.coupled for candidate in candidates}):
            group = [candidate for candidate in candidates if candidate.coupled == coupled]
            max_lags = max(candidate.lags for candidate in group)
            equations = [
                self._build_equations(windows, sites, max_lags, coupled, multiplicities)
                for windows in (self.train, self.validation)
            ]
            for lags, lag_group in itertools.groupby(group, lambda candidate: candidate.lags):
                value_count = lags * (self.series.shape[2] if coupled else 1)
                train, validation = (
                    split_equations.select_latest(value_count) for split_equations in equations
                )
                for candidate in lag_group:
                    weights = _solve_ridge(train.gram, train.cross, candidate.ridge)
                    change = np.vdot(weights, validation.gram @ weights - 2 * validation.cross).real
                    yield (
                        candidate,
                        max(validation.target_energy + float(change), 1e-13 * validation.target_energy),
                    )

    def solve_weights(self, candidate: Hyperparameters) -> dict[str, np.ndarray]:
        """Return the `state` entries "intercept" and "weights", (sites or 1, variable groups, targets, features)."""
        _, site_count, variable_count = self.series.shape
        if self.is_shared:
            site_batches = [self._sample_sites()]
        else:
            group_size = variable_count if candidate.coupled else 1
            values_per_site = (candidate.lags + self.train.p) ** 2 * variable_count * group_size
            all_sites = np.arange(site_count)
            site_batches = [
                (all_sites[rows], np.ones(1)) for rows in iterate_chunks(site_count, values_per_site)
            ]
        solutions = []
        for sites, multiplicities in site_batches:
            gram, cross, _ = self._build_equations(
                self.train, sites, candidate.lags, candidate.coupled, multiplicities
            )
            solution = _solve_ridge(gram, cross, candidate.ridge)
            solutions.append(solution.swapaxes(2, 3).astype(self.series.dtype))
        weights = np.concatenate(solutions)
        return {"weights": weights[..., 1:].copy(), "intercept": weights[..., :1].copy()}

    def _sample_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the sampled sites, and the number of sites that each represents."""
        training_length = len(self.train.snapshots)
        subsampled = self.series[:training_length][:: 1 + training_length // 64]
        order = np.argsort(-np.square(abs(subsampled)).sum((0, 2)) * self.site_weights, kind="stable")
        stride = max(1, -(-(len(order) - SEARCH_SITE_COUNT) // SEARCH_SITE_COUNT))
        sites = np.concatenate([order[:SEARCH_SITE_COUNT], order[SEARCH_SITE_COUNT::stride]])
        return sites, np.where(np.arange(len(sites)) < SEARCH_SITE_COUNT, 1, stride)

    def _build_equations(
        self, windows: Windows, sites: np.ndarray, lags: int, coupled: bool, multiplicities: np.ndarray
    ) -> _NormalEquations:
        """Return the normal equations of `sites` on `windows`, each site weighted by its entry of `multiplicities`.

        If `coupled`, all variables form one group; otherwise each is a group.
        """
        term_count = 1 + lags + windows.p
        variable_count = self.series.shape[2]
        group_size = variable_count if coupled else 1
        window_times = windows.origins[:, None] + np.arange(-lags - 1, windows.p)
        unique_times, inverse_indices = np.unique(window_times, return_inverse=True)
        site_weights = self.site_weights[sites] * multiplicities
        chunk_products, target_energy = [], 0.0
        for rows in iterate_chunks(len(sites), 8 * len(windows) * term_count * variable_count):
            site_series = self.series[unique_times[:, None], sites[rows]]
            site_series = site_series.reshape(*site_series.shape[:2], -1, group_size).transpose(1, 2, 0, 3)
            dtype = np.result_type(site_series, float)
            examples = site_series.astype(dtype, order="C").take(inverse_indices.reshape(-1, term_count), 2)
            # The last value of the oldest term becomes the constant, and its other values are dropped.
            examples = examples.reshape(*examples.shape[:3], -1)[..., group_size - 1 :]
            examples[..., 0] = 1
            if self.imputed_mask is not None:  # drop the examples that have an imputed target
                gap_mask = gather_windows(self.imputed_mask[:, sites[rows]], windows.origins, windows.p).any(
                    1
                )
                examples.swapaxes(1, 2)[gap_mask.T] = 0
            features, targets = np.split(examples, [1 + lags * group_size], -1)
            products = features.conj().swapaxes(2, 3) @ examples * site_weights[rows, None, None, None]
            chunk_products.append(products.sum(0, keepdims=True) if self.is_shared else products)
            target_energy += float(np.vecdot(targets, targets).real.sum((1, 2)) @ site_weights[rows])
        products = np.sum(chunk_products, 0) if self.is_shared else np.concatenate(chunk_products)
        gram, cross = np.split(products, [1 + lags * group_size], -1)
        return _NormalEquations(gram, cross, target_energy)


def _solve_ridge(gram: np.ndarray, cross: np.ndarray, ridge: float) -> np.ndarray:
    """Solve the normal equations `gram` and `cross`, with a penalty of `ridge` times the features' mean energy.

    The constant's penalty is relative to its own energy, as if it were a feature of the site's magnitude.
    """
    energies = np.diagonal(gram, axis1=2, axis2=3).real.copy()
    energies[..., 1:] = energies[..., 1:].mean(-1, keepdims=True)
    # The penalty floor suppresses the coefficients of a site at round-off level, which could diverge in a rollout.
    penalty = ridge * energies + 1e-14 * energies[..., :1] + 1e-30
    return np.linalg.solve(gram + penalty[..., None] * np.eye(gram.shape[-1]), cross)
