"""Two-dimensional Navier-Stokes on a 2π-periodic square, with a steady forcing f of the vorticity.

    ω_t + u ω_x + v ω_y = ∇²ω / Re + f

The solver is pseudo-spectral with the two-thirds rule, and uses fourth-order Runge-Kutta with exact viscous decay.
"""

import math

import numpy as np
from scipy import fft


class SpectralSolver:
    """A solver whose state is the spectrum of `vorticity`, (..., y, x), in its precision. `forcing` is (y, x)."""

    def __init__(self, vorticity: np.ndarray, reynolds: float, forcing: np.ndarray):
        self.size = size = vorticity.shape[-1]
        self.reynolds = reynolds
        self.kx_count = math.ceil(size / 3)
        wavenumbers = fft.rfftfreq(size, 1 / size)[: self.kx_count], fft.fftfreq(size, 1 / size)
        kx, ky = np.array(np.meshgrid(*wavenumbers), vorticity.dtype)
        self.k_squared = k_squared = kx**2 + ky**2
        dealias_mask = (np.maximum(abs(kx), abs(ky)) < size / 3) & (k_squared > 0)
        self.velocity_factors = 1j * np.array([ky, -kx]) / np.maximum(k_squared, 1)
        # Basdevant's form of the advection term needs four transforms instead of five.
        self.stress_factors = np.array([kx * ky, kx**2 - ky**2]) * dealias_mask
        self.forcing = self._to_spectrum(forcing.astype(vorticity.dtype))
        self.spectrum = self._to_spectrum(vorticity) * dealias_mask

    def compute_velocity(self) -> np.ndarray:
        """Return the current velocity, of shape (..., y, x, 2)."""
        return np.stack(self._compute_velocity_components(self.spectrum), -1)

    def compute_vorticity(self) -> np.ndarray:
        """Return the current vorticity, of shape (..., y, x)."""
        return self._to_field(self.spectrum)

    def run_steps(self, step_count: int, dt: float) -> None:
        """Advance the state by `step_count` Runge-Kutta steps of `dt`."""
        # The exponential is in double precision, as processors round the single-precision one differently.
        decay = np.exp(-self.k_squared.astype(float) * dt / (2 * self.reynolds)).astype(self.k_squared.dtype)
        for _ in range(step_count):
            omega = self.spectrum
            k1 = self._compute_tendency(omega)
            k2 = self._compute_tendency(decay * (omega + dt / 2 * k1))
            k3 = self._compute_tendency(decay * omega + dt / 2 * k2)
            k4 = self._compute_tendency(decay * (decay * omega + dt * k3))
            self.spectrum = decay * (decay * (omega + dt / 6 * k1) + dt / 3 * (k2 + k3)) + dt / 6 * k4

    def _to_spectrum(self, field: np.ndarray) -> np.ndarray:
        """Return the Fourier transform of `field`, truncated to the x wavenumbers that the two-thirds rule keeps."""
        return fft.fft(fft.rfft(field)[..., : self.kx_count], axis=-2)

    def _to_field(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft(fft.ifft(spectrum, axis=-2), self.size)

    def _compute_velocity_components(self, spectrum: np.ndarray) -> list[np.ndarray]:
        return [self._to_field(factor * spectrum) for factor in self.velocity_factors]

    def _compute_tendency(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the time derivative of `spectrum` due to advection and forcing, without viscosity."""
        u, v = self._compute_velocity_components(spectrum)
        normal, shear = self.stress_factors
        return normal * self._to_spectrum(v * v - u * u) + shear * self._to_spectrum(u * v) + self.forcing
