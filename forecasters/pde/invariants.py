"""Detection of what a flow conserves: the spatial mean of a variable, and the divergence of a velocity."""

import itertools

import numpy as np
from torch import Tensor

from forecasters.pde.grid import SpectralGrid

MAX_DIVERGENCE_RATIO = 0.1
"""The largest ratio of the longitudinal to the whole amplitude of a divergence-free velocity. It allows for noise."""
MAX_MEAN_CHANGE_RATIO = 1e-4
"""The largest ratio of the change of a conserved mean to the root-mean-square change of the field."""


def find_velocity(snapshots: Tensor, grid: SpectralGrid) -> tuple[int, ...]:
    """Return the variable along each axis of a divergence-free vector in `snapshots`, (t, c, *space), or ()."""
    if len(grid.space) == 1:
        return ()
    spectra = grid.to_spectra(snapshots).flatten(2).numpy()[..., 1:]
    wavevectors = grid.wavevectors.reshape(len(grid.space), -1)[:, 1:]
    directions = wavevectors / np.linalg.norm(wavevectors, axis=0)
    ratios: dict[tuple[int, ...], float] = {(): MAX_DIVERGENCE_RATIO}
    for variables in itertools.permutations(range(spectra.shape[1]), len(directions)):
        components = spectra[:, variables]
        # The weakest component is the reference, so that a negligible variable cannot pass for one.
        min_norm = np.sqrt((abs(components) ** 2).sum((0, 2)).min() * len(variables))
        if min_norm > 0:
            ratios[variables] = float(np.linalg.norm((directions * components).sum(1)) / min_norm)
    return min(ratios, key=ratios.__getitem__)


def find_conserved_means(changes: Tensor) -> np.ndarray:
    """Return whether the spatial mean of each variable stays constant in `changes`, (pairs, c, *space)."""
    flat_changes = changes.flatten(2)
    mean_squares = flat_changes.mean(2).square().mean(0)
    return (mean_squares <= MAX_MEAN_CHANGE_RATIO**2 * flat_changes.square().mean((0, 2))).numpy()
