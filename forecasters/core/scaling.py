"""Statistics of the training snapshots, and the conversion between physical and scaled units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecasters.core.streaming import iterate_blocks
from forecasters.core.windows import Windows


@dataclass(frozen=True)
class Statistics:
    """Statistics of snapshots over time and valid cells. Each has the shape (c,), except `mean_field`."""

    low: np.ndarray
    """The minimum of each variable."""
    high: np.ndarray
    """The maximum of each variable."""
    mean: np.ndarray
    std: np.ndarray
    mean_field: np.ndarray
    """The time average of each cell, (*space, c)."""
    fluctuation_std: np.ndarray
    """The standard deviation of each variable about `mean_field`."""
    varying_mask: np.ndarray
    """True for each variable that changes over time in at least one cell."""

    @classmethod
    def from_snapshots(
        cls,
        snapshots: np.ndarray,
        valid_mask: np.ndarray,
        imputed_mask: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> Statistics:
        """Compute the statistics of `snapshots` where `valid_mask` is True and `imputed_mask` is not.

        Spatial averages are weighted by `weights`, of shape (*space).
        """
        first = snapshots[0] if imputed_mask is None else _find_first_measured_values(snapshots, imputed_mask)
        cell_min, cell_max = first.copy(), first.copy()
        shifted_sum, shifted_square_sum = np.zeros(first.shape), np.zeros(first.shape)
        for rows, chunk in iterate_blocks(snapshots):
            if imputed_mask is not None:
                # Substituting a cell's first value changes neither its extremes nor its shifted sums.
                chunk = np.where(imputed_mask[rows], first, chunk)
            np.minimum(cell_min, chunk.min(0), out=cell_min)
            np.maximum(cell_max, chunk.max(0), out=cell_max)
            # Shifting by the first values avoids catastrophic cancellation in the variance at a large offset.
            shifted = np.subtract(chunk, first, dtype=np.float64)
            shifted_sum += shifted.sum(0)
            shifted_square_sum += np.einsum("t...,t...->...", shifted, shifted)
        sample_count = (
            len(snapshots) if imputed_mask is None else np.maximum(len(snapshots) - imputed_mask.sum(0), 1)
        )
        shifted_mean = shifted_sum / sample_count
        mean_field = np.where(valid_mask, first + shifted_mean, 0)
        space_axes = tuple(range(valid_mask.ndim - 1))
        cell_weights = 1 if weights is None else weights[..., None]

        def average_over_space(field: np.ndarray) -> np.ndarray:
            mean_weight = (valid_mask * cell_weights).mean(space_axes, where=valid_mask)
            return (field * cell_weights).mean(space_axes, where=valid_mask) / mean_weight

        mean = average_over_space(mean_field)
        temporal_variance = shifted_square_sum / sample_count - shifted_mean**2
        variance = temporal_variance + (mean_field - mean) ** 2
        varying_mask = ((cell_max > cell_min) & valid_mask).any(space_axes)
        low = cell_min.min(space_axes, where=valid_mask, initial=np.inf)
        high = cell_max.max(space_axes, where=valid_mask, initial=-np.inf)
        std = np.sqrt(average_over_space(variance).clip(0)) * (high > low)
        fluctuation_std = np.sqrt(average_over_space(temporal_variance).clip(0))
        return cls(
            low.astype(float), high.astype(float), mean, std, mean_field, fluctuation_std, varying_mask
        )

    @classmethod
    def from_windows(cls, windows: Windows) -> Statistics:
        """Compute the statistics of the measured values in all of `windows.snapshots`."""
        return cls.from_snapshots(
            windows.snapshots, windows.layout.valid, windows.filled, windows.layout.weights
        )

    @property
    def active_mask(self) -> np.ndarray:
        """True for the variables to forecast: those that vary over time, or all of them if the dataset is steady."""
        return self.varying_mask if self.varying_mask.any() else np.ones_like(self.varying_mask)


def _find_first_measured_values(snapshots: np.ndarray, imputed_mask: np.ndarray) -> np.ndarray:
    """Return each cell's earliest value that is not imputed, or its first value if all are imputed."""
    first = snapshots[0].copy()
    pending_mask = imputed_mask[0].copy()
    for snapshot, gap_mask in zip(snapshots, imputed_mask, strict=True):
        np.copyto(first, snapshot, where=pending_mask & ~gap_mask)
        pending_mask &= gap_mask
        if not pending_mask.any():
            break
    return first


@dataclass(frozen=True)
class Scaling:
    """The per-cell map physical = offset + scale × scaled. `scale` is zero in masked cells and constant variables."""

    offset: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit_minmax(cls, train: Windows) -> Scaling:
        """Return the scaling that maps each variable's range in `train` to [0, 1]."""
        statistics = Statistics.from_windows(train)
        return cls._create_masked(train, statistics, statistics.low, statistics.high - statistics.low)

    @classmethod
    def fit_standard(cls, train: Windows, about_mean_field: bool = True) -> Scaling:
        """Return the scaling that centres `train` and divides each variable by its standard deviation.

        The offset is the mean field if `about_mean_field` is True, and each variable's scalar mean otherwise.
        """
        statistics = Statistics.from_windows(train)
        # The lower bound avoids amplifying the round-off of a variable that varies only in its last digits.
        min_scale = 1e4 * np.finfo(train.snapshots.dtype).eps * abs(statistics.mean)
        scale = np.maximum(statistics.std, min_scale) * (statistics.high > statistics.low)
        offset = statistics.mean_field if about_mean_field else statistics.mean
        return cls._create_masked(train, statistics, offset, scale)

    @classmethod
    def fit_inputs(cls, inputs: np.ndarray, target_std: float = 1) -> Scaling:
        """Return the scaling that gives each column of `inputs`, (t, inputs), zero mean and `target_std`."""
        return cls(inputs.mean(0), inputs.std(0) * (np.ptp(inputs, axis=0) > 0) / target_std)

    @classmethod
    def _create_masked(
        cls, train: Windows, statistics: Statistics, offset: np.ndarray, scale: np.ndarray
    ) -> Scaling:
        """Expand `offset` and `scale` to a snapshot's shape, with zeros in masked cells.

        A variable that is constant in time gets its mean field as offset and a zero scale, so no fit depends on it.
        """
        offset = np.where(statistics.active_mask, offset, statistics.mean_field)
        scale = scale * statistics.active_mask
        valid_mask, dtype = train.layout.valid, train.snapshots.dtype
        return cls((valid_mask * offset).astype(dtype), (valid_mask * scale).astype(dtype))

    @cached_property
    def _inverse_scale(self) -> np.ndarray:
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    def encode(self, fields: np.ndarray) -> np.ndarray:
        """Convert `fields` from physical units to scaled float32 values."""
        scaled = np.subtract(fields, self.offset, order="C")
        scaled *= self._inverse_scale
        return scaled.astype(np.float32, copy=False)

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """Convert the `scaled` values to physical units."""
        fields = scaled * self.scale
        fields += self.offset
        return fields

    def to_state(self) -> dict[str, np.ndarray]:
        """Return the scaling as entries for a forecaster's `state`."""
        return {"offset": self.offset, "scale": self.scale}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Scaling:
        """Restore a scaling from the entries that `to_state` returned."""
        return cls(state["offset"], state["scale"])
