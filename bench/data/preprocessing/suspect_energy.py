"""The energy of a dataset's suspect values, and whether it is large enough to affect a score."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.data.dataset import FlowDataset
from bench.data.preprocessing.imputation import compute_cell_means
from bench.data.preprocessing.noise_floor import estimate_noise_variance
from forecasters.core.chunks import iterate_time_chunks

MAX_ERROR_FRACTION = 0.05
"""The negligible fraction of the best forecast's estimated squared error. It changes that forecast's score by 2.5%."""


@dataclass(frozen=True)
class SuspectEnergy:
    """The energy of the suspect values: their squared distance from the training mean field."""

    fractions: np.ndarray
    """The suspect fraction of each variable's energy in each split, (split, c)."""
    affects_score: np.ndarray
    """Whether the energy exceeds MAX_ERROR_FRACTION of the best forecast's squared error, (split, c)."""


def measure_suspect_energy(
    dataset: FlowDataset, masked_dataset: FlowDataset, split_ends: Sequence[int]
) -> SuspectEnergy:
    """Return the energy of the values of `dataset` that are NaN in `masked_dataset`, in the splits of `split_ends`."""
    training_values = masked_dataset.values[: split_ends[0]]
    mean_field, valid_mask = compute_cell_means(training_values)
    summed_axes = tuple(range(training_values.ndim - 1))
    shape = (len(split_ends), training_values.shape[-1])
    clean_energy, suspect_energy, clean_count, suspect_count = np.zeros((4, *shape))
    for split, (start, end) in enumerate(itertools.pairwise((0, *split_ends))):
        values, masked_values = dataset.values[start:end], masked_dataset.values[start:end]
        for rows in iterate_time_chunks(values):
            squares = np.square(np.subtract(values[rows], mean_field, dtype=float))
            is_masked = np.isnan(masked_values[rows])
            is_clean = ~is_masked & valid_mask
            is_suspect = is_masked & ~np.isnan(squares) & valid_mask
            clean_energy[split] += squares.sum(summed_axes, where=is_clean)
            suspect_energy[split] += squares.sum(summed_axes, where=is_suspect)
            clean_count[split] += is_clean.sum(summed_axes)
            suspect_count[split] += is_suspect.sum(summed_axes)
    # A blank snapshot may have no energy, but it replaces one that does.
    suspect_energy = np.maximum(suspect_energy, suspect_count * clean_energy[0] / clean_count[0].clip(1))
    run_starts = tuple(start for start in dataset.run_starts if start < len(training_values))
    min_squared_error = clean_count * estimate_noise_variance(training_values, valid_mask, run_starts)
    total_energy = clean_energy + suspect_energy
    return SuspectEnergy(
        suspect_energy / np.where(total_energy > 0, total_energy, 1),
        suspect_energy > MAX_ERROR_FRACTION * min_squared_error,
    )
