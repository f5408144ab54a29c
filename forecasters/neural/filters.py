"""Fourier filters that are smooth in the wavenumber, and so have few parameters on a grid of any size."""

import itertools
import math
from collections import Counter

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor, nn

SPLINE_COUNT = 10
"""The number of cubic B-splines that span the wavenumber magnitudes, uniformly in their square root."""


def compute_wavevectors(space: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    """Return the wavevectors of a grid of shape `space` and cell size `spacing`, in cycles per unit length.

    The result is (dimensions, modes), with the modes in the order of a flattened `rfftn`.
    """
    frequencies = [*map(np.fft.fftfreq, space[:-1]), np.fft.rfftfreq(space[-1])]
    return np.reshape(np.meshgrid(*frequencies, indexing="ij"), (len(space), -1)) / spacing[:, None]


class SplineFilterBank(nn.Module):
    """Learned filters on the wavevectors `vectors`, in named groups that have the shapes `group_shapes`.

    A filter is a sum of cubic splines in the wavenumber magnitude, times polynomials of the direction up to degree 3.
    This basis spans derivatives, inverse Laplacians and the pressure projection. Its even part is real and its odd
    part imaginary, so that a real field stays real.
    """

    basis: Tensor

    def __init__(self, vectors: np.ndarray, group_shapes: dict[str, tuple[int, ...]]):
        super().__init__()
        magnitudes = np.linalg.norm(vectors, axis=0)
        radial_basis = _compute_radial_basis(magnitudes)
        directions = vectors / np.where(magnitudes > 0, magnitudes, 1)
        even_monomials = _compute_monomials(directions, 2)
        odd_monomials = _compute_monomials(directions, 3)
        basis_blocks = [
            *(monomial * radial_basis for monomial in even_monomials),
            [magnitudes == 0],
            *(1j * monomial * radial_basis for monomial in odd_monomials),
        ]
        basis = torch.view_as_real(torch.from_numpy(np.vstack(basis_blocks).astype(np.complex64))).flatten(1)
        self.register_buffer("basis", basis, persistent=False)
        self.group_shapes = group_shapes
        self._monomial_counts = len(even_monomials), len(odd_monomials)
        filter_count = sum(map(math.prod, group_shapes.values()))
        self.weights = nn.Parameter(torch.zeros(filter_count, len(basis)))

    @torch.no_grad()
    def randomise_weights(self, filter_count: int, std: float) -> None:
        """Set the first `filter_count` filters to random mixtures of a constant and an approximate derivative.

        `std` is the standard deviation of the mixing coefficients.
        """
        even, odd = (std * torch.randn(filter_count, count, 1) for count in self._monomial_counts)
        blocks = [even.expand(-1, -1, SPLINE_COUNT), even[:, :1], odd * torch.linspace(0.3, 2, SPLINE_COUNT)]
        self.weights[:filter_count] = torch.cat([block.flatten(1) for block in blocks], 1)

    def forward(self) -> dict[str, Tensor]:
        """Return each group of filters by name, as a complex tensor of shape (*group shape, modes)."""
        filters = torch.view_as_complex((self.weights @ self.basis).unflatten(1, (-1, 2)))
        groups = filters.split([math.prod(shape) for shape in self.group_shapes.values()])
        return {
            name: group.view(*shape, -1)
            for (name, shape), group in zip(self.group_shapes.items(), groups, strict=True)
        }


def _compute_radial_basis(magnitudes: np.ndarray) -> np.ndarray:
    """Return the cubic B-splines at the wavenumber `magnitudes`, as (SPLINE_COUNT, modes)."""
    roots = np.sqrt(magnitudes)
    min_root = roots.min(where=magnitudes > 0, initial=roots.max())
    coordinates = ((roots - min_root) / (roots.max() - min_root or 1)).clip(0, 1)
    knots = np.pad(np.linspace(0, 1, SPLINE_COUNT - 2), 3, "edge")
    return BSpline.design_matrix(coordinates, knots, 3).toarray().T


def _compute_monomials(directions: np.ndarray, degree: int) -> list[np.ndarray]:
    """Return the monomials of `degree` in the unit vectors `directions`, (dimensions, modes).

    They are scaled so that their squares sum to 1. Lower degrees of the same parity are sums of them.
    """
    axis_tuples = itertools.product(range(len(directions)), repeat=degree)
    multiplicities = Counter(tuple(sorted(axes)) for axes in axis_tuples)
    return [math.sqrt(count) * directions[list(axes)].prod(0) for axes, count in multiplicities.items()]
