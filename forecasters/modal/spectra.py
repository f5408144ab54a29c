"""POD and DMD spectra, computed from a modal forecaster's `summary.curves`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_MODE_COUNT = 128
"""The limit on the DMD modes that are stored and reported."""


def find_dominant_modes(eigenvalues: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return the indices of up to MAX_MODE_COUNT DMD modes, one per conjugate pair, by decreasing energy."""
    order = np.argsort(-_compute_pair_energies(eigenvalues, amplitudes), kind="stable")
    return order[eigenvalues.imag[order] >= 0][:MAX_MODE_COUNT]


def compute_pod_energy_fractions(curves: Mapping[str, Any]) -> np.ndarray:
    """Return each POD mode's fraction of the training fluctuations' energy.

    If `curves` has no "total_energy", the fractions are relative to the energy of all its modes.
    """
    energies = np.asarray(curves["mode_energy"], float)
    return energies / (np.sum(curves.get("total_energy", energies)) or 1)


def compute_dmd_spectrum(curves: Mapping[str, Any], dt: float | None) -> dict[str, np.ndarray]:
    """Return the "frequency", "growth_rate" and "amplitude" of the dominant DMD modes in `curves`.

    Frequencies (in cycles) and growth rates are per unit of time, or per snapshot if `dt` is None. An amplitude is
    the RMS of the mode and its conjugate, relative to the RMS of all training fluctuations.
    """
    real_parts = np.asarray(curves["eigenvalue_real"], float)
    eigenvalues = real_parts + 1j * np.asarray(curves["eigenvalue_imag"], float)
    amplitudes = np.asarray(curves["mode_amplitude"], float)
    indices = find_dominant_modes(eigenvalues, amplitudes)
    energies = _compute_pair_energies(eigenvalues, amplitudes)[indices]
    eigenvalues = eigenvalues[indices]
    with np.errstate(divide="ignore"):
        growth_per_step = np.log(abs(eigenvalues))
    return {
        "frequency": abs(np.angle(eigenvalues)) / (2 * np.pi * (dt or 1)),
        "growth_rate": growth_per_step / (dt or 1),
        "amplitude": np.sqrt(energies / (curves["total_energy"][0] or 1)),
    }


def _compute_pair_energies(eigenvalues: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return each mode's squared amplitude, doubled for a complex mode to include its conjugate."""
    return amplitudes**2 * np.where(eigenvalues.imag != 0, 2, 1)
