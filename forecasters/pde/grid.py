"""Fourier transforms, derivatives and dealiasing on a periodic grid that may be finer than the data's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from forecasters.pde.library import Axes, Factor


class SpectralGrid:
    """A grid with `refinement` times the points of the data's `space` along each axis, whose sides have `lengths`.

    Products keep the modes that the two-thirds rule allows, less the `trim` highest; or all modes if `trim` is None.
    Fields are (batch, c, *points), and spectra (batch, c, *modes) with each mode's amplitude.
    """

    def __init__(
        self,
        space: tuple[int, ...],
        lengths: Sequence[float],
        refinement: int = 1,
        trim: int | None = 0,
        dtype: torch.dtype = torch.float32,
    ):
        self.space, self.refinement, self.dtype = space, refinement, dtype
        self.points = tuple(refinement * size for size in space)
        ranges = [np.fft.fftfreq(size, 1 / size) for size in self.points[:-1]] + [
            np.arange(self.points[-1] // 2 + 1)
        ]
        indices = np.array(np.meshgrid(*ranges, indexing="ij"))
        axis_shape = (-1, *[1] * len(space))
        cutoffs = np.array(
            [(size - 1) // 2 if trim is None else (size - 1) // 3 - trim for size in self.points]
        )
        self.max_wavenumbers = 2 * np.pi * cutoffs / lengths
        self.wavevectors = 2 * np.pi * indices / np.reshape(lengths, axis_shape)
        self.cutoff_fractions = (np.abs(indices) / cutoffs.reshape(axis_shape)).max(0)
        """Each mode's largest ratio, over the axes, of its wavenumber to the highest that products keep."""
        self.dealias_mask = self.cutoff_fractions <= 1 + 1e-9
        squared_wavenumbers = np.square(self.wavevectors).sum(0)
        self._inverse_laplacian = -1 / np.where(squared_wavenumbers > 0, squared_wavenumbers, np.inf)
        self._directions = self.convert_spectrum(self.wavevectors * np.sqrt(-self._inverse_laplacian))
        # The data's Nyquist modes are omitted, as their phase is unknown.
        data_ranges = [np.arange(-((size - 1) // 2), (size + 1) // 2) for size in space]
        data_ranges[-1] = np.arange((space[-1] + 1) // 2)
        self._data_modes: Any = (..., *(torch.from_numpy(index) for index in np.ix_(*data_ranges)))

    def convert_spectrum(self, values: np.ndarray) -> Tensor:
        """Return `values` as a complex tensor with the grid's precision."""
        return torch.from_numpy(values).to(self.dtype.to_complex())

    def compute_derivative(self, axes: Axes) -> np.ndarray:
        """Return the factor by which the derivative along `axes` multiplies each mode."""
        return math.prod(
            (1j * self.wavevectors[axis] for axis in axes), start=np.ones(self.dealias_mask.shape)
        )

    def compute_multiplier(self, factor: Factor) -> np.ndarray:
        """Return the array by which the spectrum of the variable of `factor` is multiplied to give `factor`."""
        return self.compute_derivative(factor.axes) * (self._inverse_laplacian if factor.is_potential else 1)

    def to_spectra(self, fields: Tensor) -> Tensor:
        """Return the spectra of `fields`, which are on this grid or on the data's."""
        return torch.fft.rfftn(fields, dim=tuple(range(-len(self.space), 0)), norm="forward")

    def to_fields(self, spectra: Tensor) -> Tensor:
        """Return the fields of `spectra` on this grid."""
        return torch.fft.irfftn(spectra, self.points, norm="forward")

    def sample_fields(self, spectra: Tensor) -> Tensor:
        """Return the fields of `spectra` at the data's points."""
        index: Any = (..., *[slice(None, None, self.refinement)] * len(self.space))
        return self.to_fields(spectra)[index]

    def refine_spectra(self, data_spectra: Tensor) -> Tensor:
        """Return `data_spectra`, which are on the data's grid, padded with zeros to this one."""
        return self._resize_spectra(data_spectra, self.points)

    def coarsen_spectra(self, spectra: Tensor) -> Tensor:
        """Return `spectra`, which are on this grid, truncated to the data's."""
        return self._resize_spectra(spectra, self.space)

    def _resize_spectra(self, spectra: Tensor, points: tuple[int, ...]) -> Tensor:
        if self.refinement == 1:
            return spectra
        result = spectra.new_zeros((*spectra.shape[: -len(points)], *points[:-1], points[-1] // 2 + 1))
        result[self._data_modes] = spectra[self._data_modes]
        return result

    def project_velocity(self, spectra: Tensor, velocity: Sequence[int]) -> Tensor:
        """Return `spectra` with the divergence of the variables `velocity`, one for each axis, removed in place."""
        if velocity:
            pairs = list(zip(velocity, self._directions, strict=True))
            longitudinal = sum(spectra[:, component] * direction for component, direction in pairs)
            for component, direction in pairs:
                spectra[:, component] -= direction * longitudinal
        return spectra
