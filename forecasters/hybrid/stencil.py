"""One ridge regression for all cells of a grid, on the recent values at each cell and its neighbours.

Every cell is a training example, so the regression learns advection from a dataset too short for any other member.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from forecasters.core.chunks import iterate_chunks
from forecasters.core.interface import Forecaster
from forecasters.core.layout import Layout
from forecasters.core.scaling import Scaling
from forecasters.core.windows import Windows

DELAY_COUNT = 2
"""The number of past snapshots in the features, or k if that is smaller."""
SPACINGS = (1, 2, 4)
"""The distances, in cells, of the neighbours in the features. The fields are smoothed to match each distance."""
RIDGES = 10.0 ** np.arange(-8, 1.5, 0.5)
"""The candidate ridge penalties, relative to the features' mean energy."""
MAX_EXAMPLE_COUNT = 2**17
"""The limit on windows × cells that are sampled from a split, which bounds the fit time."""
MAX_WINDOW_COUNT = 512
"""The limit on the evenly spaced windows that are sampled from a split."""
MAX_FEATURE_COUNT = 1000
"""The number of features above which `hybrid` omits the stencil, as its cost grows with their square."""
MEAN_BLUR_SIGMAS = (0, 3)
"""The candidate widths, in cells, of a Gaussian blur of the mean field. A short dataset's mean has transient eddies."""


class Stencil(Forecaster):
    """A linear stencil that is shared by all cells, a member of `hybrid` designed for it. It ignores known inputs."""

    @staticmethod
    def is_applicable(layout: Layout) -> bool:
        """Return whether `layout` is a grid on which the stencil has at most MAX_FEATURE_COUNT features."""
        feature_count = DELAY_COUNT * len(SPACINGS) * 3 ** len(layout.space) * layout.shape[-1]
        return layout.points is None and feature_count <= MAX_FEATURE_COUNT

    def fit(self, train: Windows, validation: Windows) -> None:
        """Fit the weights to `train`, with the mean-field blur and the ridge of the lowest error on `validation`."""
        layout = train.layout
        standard_scaling = Scaling.fit_standard(train)
        self.state["wraps"] = np.array([axis in layout.periodic for axis in range(len(layout.space))])
        fits = []
        for sigma in MEAN_BLUR_SIGMAS:
            scaling = self._blur_offset(standard_scaling, sigma)
            train_gram = self._compute_gram(train, scaling)
            validation_gram = self._compute_gram(validation, scaling)
            feature_count = len(train_gram) - train.p * layout.shape[-1]
            features, targets = slice(feature_count), slice(feature_count, None)
            eigenvalues, eigenvectors = np.linalg.eigh(train_gram[features, features])
            for ridge in RIDGES:
                inverse_eigenvalues = 1 / (eigenvalues + ridge * eigenvalues.mean() + 1e-30)
                weights = (eigenvectors * inverse_eigenvalues) @ (
                    eigenvectors.T @ train_gram[features, targets]
                )
                error = validation_gram[targets, targets].trace() + np.vdot(
                    weights,
                    validation_gram[features, features] @ weights - 2 * validation_gram[features, targets],
                )
                fits.append((error, scaling.to_state() | {"weights": weights.astype(np.float32)}))
        _, best_state = min(fits, key=lambda fit: fit[0])
        self.state.update(best_state)
        self.summary.trials = len(fits)
        self.summary.parameters = self.state["weights"].size

    def predict(self, past: np.ndarray) -> np.ndarray:
        """Forecast all horizons from `past` at once, in chunks along the first spatial axis."""
        scaling = Scaling.from_state(self.state)
        weights = self.state["weights"]
        feature_groups = self._build_features(past, scaling)

        def predict_rows(rows: slice) -> np.ndarray:
            return np.concatenate([group[:, rows] for group in feature_groups], -1) @ weights

        values_per_row = len(weights) * past[:, 0, 0, ..., 0].size
        forecast = np.hstack([predict_rows(rows) for rows in iterate_chunks(past.shape[2], values_per_row)])
        return scaling.decode(np.moveaxis(forecast.reshape(*forecast.shape[:-1], -1, past.shape[-1]), -2, 1))

    def _blur_offset(self, scaling: Scaling, sigma: int) -> Scaling:
        """Return `scaling` with its offset blurred by `sigma` cells, where its scale is not zero."""
        active_mask = scaling.scale > 0
        blurred_offset = self._blur_fields(scaling.offset.astype(float)[None], sigma)[0]
        blurred_mask = self._blur_fields(active_mask.astype(float)[None], sigma)[0]
        offset = np.divide(blurred_offset, blurred_mask, out=scaling.offset.astype(float), where=active_mask)
        return replace(scaling, offset=offset.astype(scaling.offset.dtype))

    def _compute_gram(self, windows: Windows, scaling: Scaling) -> np.ndarray:
        """Return the Gram matrix of the concatenated features and targets, over a sample of `windows` and cells."""
        layout = windows.layout
        valid_cells = np.argwhere(layout.valid.any(-1))
        cells = np.random.default_rng(0).permutation(valid_cells)[: MAX_EXAMPLE_COUNT // 8]
        cell_index = (slice(None), *cells.T)
        windows = windows.subsample_evenly(min(MAX_WINDOW_COUNT, MAX_EXAMPLE_COUNT // len(cells)))
        gram = np.zeros(())
        for rows in iterate_chunks(len(windows), max(windows.p * layout.valid.size, 256 * len(cells))):
            batch = windows[rows]
            groups = [*self._build_features(batch.past, scaling), _to_channels(scaling.encode(batch.future))]
            measured_mask = np.broadcast_to(batch.scored == layout.valid, batch.future.shape).min((1, -1))
            examples = np.concatenate([group[cell_index] for group in groups], -1, dtype=float)
            examples *= (measured_mask[..., None] * layout.sqrt_weights)[cell_index]
            examples = examples.reshape(-1, examples.shape[-1])
            gram = gram + examples.T @ examples
        return gram

    def _build_features(self, past: np.ndarray, scaling: Scaling) -> list[np.ndarray]:
        """Return one array, (batch, *space, delays × c), for each point of the stencil."""
        fields = _to_channels(scaling.encode(past[:, -DELAY_COUNT:]))
        return [shifted for spacing in SPACINGS for shifted in self._iterate_shifted_fields(fields, spacing)]

    def _iterate_shifted_fields(self, fields: np.ndarray, spacing: int) -> Iterator[np.ndarray]:
        """Yield `fields`, smoothed for `spacing`, at every shift of -`spacing`, 0 or `spacing` along each axis."""
        space = fields.shape[1:-1]
        padded = self._blur_fields(fields, spacing // 2)
        for axis, is_periodic in enumerate(self.state["wraps"], 1):
            pad_widths = [(0, 0)] * fields.ndim
            pad_widths[axis] = (spacing, spacing)
            padded = np.pad(padded, pad_widths, "wrap" if is_periodic else "constant")
        for starts in itertools.product((0, spacing, 2 * spacing), repeat=len(space)):
            yield padded[:, *(slice(start, start + size) for start, size in zip(starts, space, strict=True))]

    def _blur_fields(self, fields: np.ndarray, sigma: int) -> np.ndarray:
        boundary_modes = ["wrap" if is_periodic else "constant" for is_periodic in self.state["wraps"]]
        return ndimage.gaussian_filter(fields, sigma, mode=boundary_modes, axes=range(1, fields.ndim - 1))


def _to_channels(windows: np.ndarray) -> np.ndarray:
    """Reshape `windows` from (batch, t, *space, c) to (batch, *space, t × c)."""
    return np.moveaxis(windows, 1, -2).reshape(len(windows), *windows.shape[2:-1], -1)
