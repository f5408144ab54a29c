"""Physical checks of velocity forecasts on a known two- or three-dimensional grid."""

import itertools
from dataclasses import replace

import numpy as np
from scipy import fft

from bench.data.dataset import FlowDataset
from forecasters.core.layout import Layout

WAVENUMBER_BANDS = {"low": (0, 1 / 8), "middle": (1 / 8, 1 / 2), "high": (1 / 2, np.inf)}
"""The range of wavenumber magnitudes in each band, as fractions of each axis's Nyquist wavenumber."""
PHYSICAL_CHECK_HEADINGS = {
    "divergence": "Divergence",
    "vorticity_error": "Vorticity",
    "energy_error": "Energy",
    **{f"{band}_band_error": f"{band.title()} band" for band in WAVENUMBER_BANDS},
}
"""The table heading of each physical check of a forecast, by its column in runs.csv."""


def can_check_physics(dataset: FlowDataset) -> bool:
    """Return whether `dataset` holds a vector with a component along each axis of a known grid."""
    has_grid = dataset.cartesian and len(dataset.layout.coordinates) > 1
    return has_grid and set(dataset.axes) <= dataset.vector_columns.keys()


def compute_physical_checks(
    truth: np.ndarray, forecast: np.ndarray, dataset: FlowDataset
) -> dict[str, float]:
    """Return the physical checks of `forecast` against `truth` on the grid of `dataset`, by their column in runs.csv.

    Both arrays are (n, *space, c), with NaN where not scored. Each check is a ratio of root mean squares. Divergence
    is relative to the true velocity gradient, and is also given for the truth, as coarse sampling makes it non-zero.
    Band errors need a uniform grid.
    """
    scaled_coordinates = tuple(
        map(np.multiply, dataset.coordinate_scales, dataset.layout.coordinates, strict=True)
    )
    layout = replace(dataset.layout, coordinates=scaled_coordinates)
    vector_columns = list(dataset.vector_columns.values())
    truth, forecast = truth[..., vector_columns], forecast[..., vector_columns]
    axis_components = [list(dataset.vector_columns).index(axis) for axis in dataset.axes]
    true_gradient, true_divergence, true_vorticity = _differentiate_velocity(
        truth[..., axis_components], layout
    )
    _, divergence, vorticity = _differentiate_velocity(forecast[..., axis_components], layout)
    true_gradient_norm = np.sqrt(np.square(true_gradient).sum((0, 1)))
    true_energy = _compute_kinetic_energy(truth, layout)
    checks = {
        "divergence": _compute_norm_ratio(divergence, true_gradient_norm),
        "divergence_of_truth": _compute_norm_ratio(true_divergence, true_gradient_norm),
        "vorticity_error": _compute_norm_ratio(vorticity - true_vorticity, true_vorticity),
        "energy_error": _compute_norm_ratio(
            _compute_kinetic_energy(forecast, layout) - true_energy, true_energy
        ),
    }
    if all(_is_uniform(coordinates) for coordinates in layout.coordinates):
        error_amplitudes, wavenumbers = compute_spectrum(forecast - truth, layout)
        true_amplitudes, _ = compute_spectrum(truth, layout)
        for name, (low, high) in WAVENUMBER_BANDS.items():
            in_band = (wavenumbers >= low) & (wavenumbers < high)
            checks[f"{name}_band_error"] = _compute_norm_ratio(
                error_amplitudes[in_band], true_amplitudes[in_band]
            )
    return checks


def _is_uniform(coordinates: np.ndarray) -> bool:
    return np.allclose(np.diff(coordinates), coordinates[1] - coordinates[0], rtol=0.01, atol=0)


def _compute_kinetic_energy(velocity: np.ndarray, layout: Layout) -> np.ndarray:
    """Return each snapshot's sum of `velocity` squared, weighted by the radius if `layout` is axisymmetric."""
    volume = layout.coordinates[0][:, None, None] if layout.axisymmetric else 1
    return np.nansum(volume * velocity**2, tuple(range(1, velocity.ndim)))


def _differentiate_velocity(
    velocity: np.ndarray, layout: Layout
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradient, divergence and vorticity of `velocity`, whose components follow the axes of `layout`."""
    gradient = _compute_gradient(velocity, layout)
    divergence = np.trace(gradient)
    if layout.axisymmetric:  # adds v / r, whose limit on the axis is ∂v/∂r
        radius = layout.coordinates[0][:, None]
        divergence += np.divide(velocity[..., 0], radius, out=gradient[0, 0].copy(), where=radius > 0)
    axis_pairs = itertools.combinations(range(velocity.shape[-1]), 2)
    vorticity = np.array([gradient[i, j] - gradient[j, i] for i, j in axis_pairs])
    return gradient, divergence, vorticity


def _compute_gradient(velocity: np.ndarray, layout: Layout) -> np.ndarray:
    """Return an array whose [i, j] is the derivative of component i of `velocity` along axis j of `layout`.

    Derivatives are spectral along a periodic axis if no value is NaN, and second-order differences otherwise.
    """
    derivatives = []
    for axis, coordinates in enumerate(layout.coordinates):
        size = len(coordinates)
        if axis in layout.periodic and not np.isnan(velocity).any():
            multipliers = 2j * np.pi * fft.rfftfreq(size, coordinates[1] - coordinates[0])
            spectrum = fft.rfft(np.moveaxis(velocity, axis + 1, -1)) * multipliers
            derivatives.append(np.moveaxis(fft.irfft(spectrum, size), -1, axis + 1))
        else:
            derivatives.append(
                np.gradient(velocity, coordinates, axis=axis + 1, edge_order=2 if size > 2 else 1)
            )
    return np.moveaxis(np.array(derivatives), -1, 0)


def compute_spectrum(fields: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the amplitude and the wavenumber magnitude, both (*space), of each mode of `fields`, (n, *space, c).

    A periodic axis of `layout` gets a Fourier transform, and any other a cosine transform. Wavenumbers are fractions
    of each axis's Nyquist wavenumber.
    """
    coefficients = np.nan_to_num(fields)
    axis_wavenumbers = []
    for axis, size in enumerate(layout.space):
        if axis in layout.periodic:
            coefficients = fft.fft(coefficients, axis=axis + 1, norm="ortho")
            axis_wavenumbers.append(2 * fft.fftfreq(size))
        else:
            coefficients = fft.dct(coefficients, axis=axis + 1, norm="ortho")
            axis_wavenumbers.append(np.arange(size) / size)
    amplitudes = np.sqrt(np.square(abs(coefficients)).sum((0, -1)))
    return amplitudes, np.linalg.norm(np.meshgrid(*axis_wavenumbers, indexing="ij"), axis=0)


def _compute_norm_ratio(numerator: np.ndarray, denominator: np.ndarray) -> float:
    """Return ‖`numerator`‖ / ‖`denominator`‖ over the entries that are finite in both; NaN if the divisor is 0."""
    finite_mask = np.isfinite(numerator) & np.isfinite(denominator)
    denominator_norm = np.linalg.norm(denominator[finite_mask])
    return float(np.linalg.norm(numerator[finite_mask]) / denominator_norm) if denominator_norm else np.nan
