"""The few snapshots of a split, of bounded total size, to which an equation is fitted."""

import numpy as np
import torch
from torch import Tensor

from forecasters.core.chunks import CHUNK_VALUES
from forecasters.core.windows import Windows, gather_windows
from forecasters.pde.equation import Equation
from forecasters.pde.grid import SpectralGrid
from forecasters.pde.identification import Identifier
from forecasters.pde.invariants import find_conserved_means, find_velocity
from forecasters.pde.latex import select_symbols
from forecasters.pde.library import Library
from forecasters.pde.noise import estimate_noise

MIN_PAIR_COUNT, MAX_PAIR_COUNT, MAX_PAIR_VALUES = 8, 128, 2**16
"""The range of the number of snapshot pairs in the regression, and the limit on their values within that range."""
MIN_WINDOW_COUNT, MAX_WINDOW_COUNT, MAX_WINDOW_VALUES = 4, 32, 2**14
"""The same for the validation windows on which numerical settings are compared."""
MAX_SHOOTING_STEPS = 8
"""The limit on the length of the forecasts to which an equation is refitted on a refined grid."""


def to_tensor(snapshots: np.ndarray, dimension_count: int) -> Tensor:
    """Return a float64 copy of `snapshots`, (..., *space, c), as (..., c, *space)."""
    return torch.from_numpy(np.moveaxis(snapshots, -1, -1 - dimension_count).astype(float, order="C"))


def create_identifier(train: Windows) -> tuple[Identifier, np.ndarray]:
    """Return an identifier for a random sample of the consecutive pairs in `train`, and their noise variances, (c,)."""
    layout = train.layout
    space = layout.space
    pair_count = np.clip(MAX_PAIR_VALUES // layout.valid.size, MIN_PAIR_COUNT, MAX_PAIR_COUNT)
    origins = np.sort(np.random.default_rng(0).permutation(train.find_all_origins(1, 1))[:pair_count])
    starts, ends = (to_tensor(train.snapshots[times], len(space)) for times in (origins - 1, origins))
    lengths = [
        float(values[-1] - values[0]) * len(values) / (len(values) - 1) for values in layout.coordinates
    ]
    lengths = lengths or list(map(float, space))
    grid = SpectralGrid(space, lengths, trim=None, dtype=torch.float64)
    velocity = find_velocity(ends, grid)
    noise = estimate_noise(ends, grid, velocity)
    forcing = np.zeros(noise.signal_mask.shape, complex)
    template = Equation(
        space, tuple(lengths), velocity, find_conserved_means(ends - starts), noise.signal_mask, forcing, {}
    )
    blocks = Library(select_symbols(layout.variables), len(space), velocity).create_blocks()
    return Identifier(template, blocks, starts, ends), noise.variances


def select_resolved_trajectories(train: Windows, grid: SpectralGrid) -> Tensor:
    """Return a few stretches of `train`, (windows, times, c, *space), whose first snapshots `grid` resolves best."""
    step_count = next(
        count
        for count in range(MAX_SHOOTING_STEPS, 0, -1)
        if len(train.find_all_origins(1, count)) >= MIN_PAIR_COUNT
    )
    candidate_count = max(MIN_PAIR_COUNT, CHUNK_VALUES // 8 // train.layout.valid.size)
    starts = (
        np.sort(np.random.default_rng(0).permutation(train.find_all_origins(1, step_count))[:candidate_count])
        - 1
    )
    energies = grid.to_spectra(to_tensor(train.snapshots[starts], len(grid.space))).abs().square().numpy()
    tail_energies = energies[..., grid.cutoff_fractions > 2 / 3].sum(-1)
    tail_fractions = (tail_energies / (energies[..., grid.cutoff_fractions > 0].sum(-1) + 1e-300)).sum(1)
    starts = np.sort(starts[np.argsort(tail_fractions, kind="stable")[: count_windows(train)]])
    return to_tensor(gather_windows(train.snapshots, starts, step_count + 1), len(grid.space))


def count_windows(train: Windows) -> int:
    """Return the number of windows, of the size of those of `train`, that one comparison of settings integrates."""
    return int(np.clip(MAX_WINDOW_VALUES // train.layout.valid.size, MIN_WINDOW_COUNT, MAX_WINDOW_COUNT))
