"""Detection of white noise from the plateau that it leaves at the end of a spatial spectrum."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from forecasters.pde.grid import SpectralGrid

INNER_SHELL, OUTER_SHELL = (0.6, 0.8), (0.8, 1.0)
"""Two ranges of wavenumbers, relative to the highest, whose energies per mode are compared."""
MAX_PLATEAU_RATIO = 1.2
"""The largest ratio between the two shells' energies at which the spectrum counts as flat."""
MIN_SIGNAL_RATIO = 2
"""The ratio of a mode's energy to the noise's above which it holds more signal than noise."""


class Noise(NamedTuple):
    """The white noise of each variable. It is zero where the spectrum has no plateau."""

    variances: np.ndarray
    """Shape (c,)."""
    signal_mask: np.ndarray
    """Whether each mode holds more signal than noise, (c, *modes)."""


def estimate_noise(snapshots: Tensor, grid: SpectralGrid, velocity: tuple[int, ...]) -> Noise:
    """Return the noise of `snapshots`, (t, c, *space), on the undealiased `grid`. `velocity` shares one mask."""
    energies = grid.to_spectra(snapshots).abs().square().mean(0).numpy()
    inner, outer = (
        np.median(energies[:, (low < grid.cutoff_fractions) & (grid.cutoff_fractions <= high)], 1)
        for low, high in (INNER_SHELL, OUTER_SHELL)
    )
    floors = np.where(np.maximum(inner, outer) < MAX_PLATEAU_RATIO * np.minimum(inner, outer), outer, 0)
    signal_mask = (MIN_SIGNAL_RATIO * floors <= energies.T).T | (grid.cutoff_fractions == 0)
    signal_mask[list(velocity)] = signal_mask[list(velocity)].any(0)
    return Noise(floors * math.prod(grid.space), signal_mask)
