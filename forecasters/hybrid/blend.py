"""Convex combinations of member forecasts, with weights fitted to the members' errors on validation windows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from forecasters.core.interface import Forecaster
from forecasters.core.windows import Windows
from forecasters.hybrid.fallback import Fallback
from forecasters.hybrid.members import get_member_title, predict_members
from forecasters.hybrid.regions import compute_region_distances

FOLD_COUNT = 4
"""The number of contiguous blocks of validation windows in the cross-validation of the weighting schemes."""
MAX_REGION_COUNT = 48
"""The limit on the spatial regions that get separate weights. The next two limits can lower it."""
MAX_WEIGHT_VECTOR_COUNT = 1024
"""The limit on horizons × variables × regions, each of which needs one least-squares solve."""
MAX_REGION_VALUES = 2**25
"""The limit on regions × values per forecast, so that a large forecast gets fewer regions."""
MIN_MEMBER_WEIGHT = 0.01
"""The mean weight that a member must reach at some horizon and variable to justify its prediction time."""
BEST_MEMBER_PENALTY = 1.01
"""The factor on the best single member's cross-validation error, which is optimistic as all folds select it."""

WeightingScheme = Callable[[np.ndarray], np.ndarray]
"""A function from error products, (p, c, region, member, member), to weights, (p, c, region or 1, member)."""


@dataclass(frozen=True)
class Blend:
    """A weighted average of member forecasts, with an optional fallback and optional stochastic forcing."""

    members: Mapping[str, Forecaster]
    weights: Mapping[str, np.ndarray]
    """The weights by member name. Each array broadcasts against (p, *space, c)."""
    fallback: Fallback | None = None
    forcing: np.ndarray | None = None
    """The error samples that `Forecaster.free_run_forcing` returns."""

    def predict(self, past: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        """Return the weighted average of the members' forecasts for `past`, after any fallback."""
        forecasts = predict_members(self.members, self.weights, past, inputs)
        last_snapshot = past[:, -1:]
        # Averaging increments preserves the precision of a variable with a large offset.
        increments = {name: forecasts.pop(name) - last_snapshot for name in list(forecasts)}
        increment = np.asarray(sum(weights * increments[name] for name, weights in self.weights.items()))
        if self.fallback:
            increment = self.fallback.constrain_increment(increment, self.weights, increments, last_snapshot)
        return last_snapshot + increment

    def describe_members(self) -> str:
        """Return a clause with each member's mean weight, largest first, and any fallback member."""
        shares = sorted(
            ((weights.mean(), get_member_title(name)) for name, weights in self.weights.items()), reverse=True
        )
        text = "its weights are " + ", ".join(f"{share:.0%} {title}" for share, title in shares)
        if self.fallback:
            text += (
                f"; it falls back on {get_member_title(self.fallback.member_name)} where its members disagree"
            )
        return text


@dataclass(frozen=True)
class ErrorCovariance:
    """The mean products of the members' errors, pair by pair, in units of each variable's standard deviation."""

    names: tuple[str, ...]
    products: np.ndarray
    """The products, (fold, p, c, region, member, member). A fold is a block of consecutive validation windows."""
    region_indices: np.ndarray
    """The region of each cell, (*space)."""

    @classmethod
    def from_members(
        cls,
        members: Mapping[str, Forecaster],
        windows: Windows,
        inverse_std: np.ndarray,
        max_region_count: int = 1,
    ) -> ErrorCovariance:
        """Measure the errors of `members` on `windows`, excluding any member whose error is not finite."""
        layout = windows.layout
        region_count = min(
            max_region_count,
            MAX_WEIGHT_VECTOR_COUNT // (windows.p * len(inverse_std)),
            MAX_REGION_VALUES // (windows.p * layout.valid.size),
        )
        if region_count > 1:
            region_indices = compute_region_distances(layout, region_count).argmin(0)
        else:
            region_indices = np.zeros(math.prod(layout.space), int)
        region_cells = [
            np.flatnonzero(region_indices == region) for region in range(region_indices.max() + 1)
        ]
        folds = np.array_split(np.arange(len(windows)), min(FOLD_COUNT, len(windows)))
        with np.errstate(all="ignore"):
            sums = np.array(
                [_sum_error_products(members, windows[rows], inverse_std, region_cells) for rows in folds]
            )
        finite_mask = np.isfinite(np.diagonal(sums, axis1=4, axis2=5)).all((0, 1, 2, 3))
        finite_names = [name for name, is_finite in zip(members, finite_mask, strict=True) if is_finite]
        products = sums / (len(windows) * len(region_indices))
        return cls(tuple(members), products, region_indices.reshape(layout.space)).select_members(
            finite_names
        )

    def select_members(self, names: Sequence[str]) -> ErrorCovariance:
        """Return the covariance of the members in `names`."""
        indices = [self.names.index(name) for name in names]
        return ErrorCovariance(
            tuple(names), self.products[..., indices, :][..., indices], self.region_indices
        )

    def compute_member_errors(self) -> dict[str, float]:
        """Return the error of each member alone, by name."""
        total = self.products.sum(0)
        one_hot_rows = np.eye(len(self.names))
        return {name: _compute_error(total, row) for name, row in zip(self.names, one_hot_rows, strict=True)}

    def fit_weights(self) -> tuple[dict[str, np.ndarray], float]:
        """Return the blend's weights by member, each (p, c, region or 1), and the blend's error.

        Members below MIN_MEMBER_WEIGHT are dropped, and the weights of the others are refitted.
        """
        total = self.products.sum(0)
        weights = self._select_weighting_scheme()(total)
        negligible_mask = weights.mean(2).max((0, 1)) < MIN_MEMBER_WEIGHT
        if negligible_mask.any():
            remaining_names = [self.names[index] for index in np.flatnonzero(~negligible_mask)]
            return self.select_members(remaining_names).fit_weights()
        weights_by_name = {name: weights[..., index] for index, name in enumerate(self.names)}
        return weights_by_name, _compute_error(total, weights)

    def expand_to_cells(self, values: np.ndarray) -> np.ndarray:
        """Convert `values`, (p, c, region or 1), to an array that broadcasts against (p, *space, c)."""
        indices = (
            self.region_indices if values.shape[2] > 1 else np.zeros([1] * self.region_indices.ndim, int)
        )
        return np.moveaxis(values[:, :, indices], 1, -1)

    def compute_distance(self, weights: Mapping[str, np.ndarray], name: str) -> np.ndarray:
        """Return the RMS distance, (p, c, 1), between the blend with `weights` and the member `name`."""
        return np.sqrt(self._compute_squared_distance(weights, name).sum(2, keepdims=True))

    def compute_spread(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the weighted RMS distance, (p, c, 1), between the blend with `weights` and its members."""
        squared_spread = sum(
            member_weights * self._compute_squared_distance(weights, name)
            for name, member_weights in weights.items()
        )
        return np.sqrt(np.sum(squared_spread, 2, keepdims=True))

    def _compute_squared_distance(self, weights: Mapping[str, np.ndarray], name: str) -> np.ndarray:
        member_weights = [weights.get(member_name, 0) for member_name in self.names]
        stacked_weights = np.stack(np.broadcast_arrays(*member_weights), -1)
        return _compute_squared_errors(self.products.sum(0), stacked_weights - np.equal(self.names, name))

    def _select_weighting_scheme(self) -> WeightingScheme:
        """Select the weighting scheme by leave-one-fold-out cross-validation.

        In order of flexibility, the schemes are the best member alone, one weight vector, one per horizon and
        variable, and one per horizon, variable and region. A more flexible scheme must have a lower held-out error,
        because it could overfit a small number of windows.
        """
        if (
            len(self.products) == 1
        ):  # one window cannot identify the best member, and averaging lowers the risk
            return _fit_global_weights

        def cross_validate_scheme(scheme: WeightingScheme) -> np.ndarray:
            errors = []
            for index, held_out_fold in enumerate(self.products):
                weights = scheme(np.delete(self.products, index, 0).sum(0))
                errors.append(_compute_error(held_out_fold, weights))
            return np.array(errors)

        total = self.products.sum(0)
        best_scheme: WeightingScheme = _fit_one_hot_weights
        one_hot_weights = best_scheme(total)
        best_errors = np.array([_compute_error(fold, one_hot_weights) for fold in self.products])
        best_errors *= BEST_MEMBER_PENALTY
        schemes = [_fit_global_weights, _fit_horizon_variable_weights]
        if total.shape[2] > 1:
            schemes.append(_fit_regional_weights)
        for scheme in schemes:
            errors = cross_validate_scheme(scheme)
            if np.linalg.norm(errors) < np.linalg.norm(best_errors):
                best_scheme, best_errors = scheme, errors
        return best_scheme


def _sum_error_products(
    members: Mapping[str, Forecaster],
    windows: Windows,
    inverse_std: np.ndarray,
    region_cells: list[np.ndarray],
) -> np.ndarray:
    """Return the products of the members' scaled errors, summed over `windows`, as (p, c, region, member, member)."""
    variable_count, member_count = len(inverse_std), len(members)
    total = np.zeros((windows.p, variable_count, len(region_cells), member_count, member_count))
    for batch in windows.batches():
        future = batch.future
        forecasts = predict_members(members, members, batch.past, batch.known_inputs)
        error_scale = batch.scored * windows.layout.sqrt_weights * inverse_std.astype(future.dtype)
        errors = np.array([(forecasts.pop(name) - future) * error_scale for name in members])
        # From (member, window, p, *space, c) to (p, c, member, window, cell).
        errors = errors.reshape(*errors.shape[:3], -1, variable_count).transpose(2, 4, 0, 1, 3)
        for horizon, region in np.ndindex(windows.p, len(region_cells)):
            region_errors = errors[horizon][..., region_cells[region]].astype(float, order="C")
            region_errors = region_errors.reshape(variable_count, member_count, -1)
            total[horizon, :, region] += region_errors @ region_errors.swapaxes(1, 2)
    return total


def _compute_squared_errors(products: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the squared error, (p, c, region), of the blend with `weights`."""
    return np.einsum("...i,...ij,...j->...", weights, products, weights).clip(0)


def _compute_error(products: np.ndarray, weights: np.ndarray) -> float:
    """Return the RMS error over all cells and variables of the blend with `weights`, averaged over the horizons."""
    return float(np.sqrt(_compute_squared_errors(products, weights).sum(2).mean(1)).mean())


def _fit_one_hot_weights(products: np.ndarray) -> np.ndarray:
    """Return weights that select the member with the lowest error."""
    best_row = min(np.eye(products.shape[-1]), key=lambda row: _compute_error(products, row))
    return np.tile(best_row, (*products.shape[:2], 1, 1))


def _fit_global_weights(products: np.ndarray) -> np.ndarray:
    """Return one weight vector, repeated for all horizons and variables."""
    horizon_products = products.sum((1, 2))
    min_errors = np.sqrt(np.diagonal(horizon_products, axis1=1, axis2=2).min(1, keepdims=True)[..., None])
    pooled_products = (horizon_products / np.where(min_errors > 0, min_errors, 1)).sum(0)
    return np.tile(solve_convex_weights(pooled_products), (*products.shape[:2], 1, 1))


def _fit_horizon_variable_weights(products: np.ndarray) -> np.ndarray:
    """Return a weight vector for each horizon and variable."""
    return _fit_regional_weights(products.sum(2, keepdims=True))


def _fit_regional_weights(products: np.ndarray) -> np.ndarray:
    """Return a weight vector for each horizon, variable and region."""
    matrices = products.reshape(-1, *products.shape[-2:])
    return np.reshape([solve_convex_weights(matrix) for matrix in matrices], products.shape[:-1])


def solve_convex_weights(products: np.ndarray) -> np.ndarray:
    """Return the non-negative weights w, with a sum of 1, that minimise wᵀ P w for the matrix P in `products`."""
    rms_errors = np.sqrt(np.diag(products))
    identity = np.eye(len(rms_errors))
    if rms_errors.min() == 0:
        return identity[rms_errors.argmin()]
    factor = linalg.cholesky(products / np.outer(rms_errors, rms_errors) + 1e-6 * identity)
    # The minimiser of vᵀ P v - 2 Σ v over v ≥ 0 is proportional to w.
    right_hand_side = linalg.solve_triangular(factor, rms_errors.min() / rms_errors, trans="T")
    weights = optimize.nnls(factor, right_hand_side)[0] / rms_errors
    return weights / weights.sum()
