"""Gappy POD: estimating a snapshot's coefficients from its measured values alone.

A POD coefficient depends on every cell, so an imputed value cannot be masked out of it as it can from a field.
"""

from dataclasses import replace

import numpy as np

from forecasters.core.chunks import map_snapshots
from forecasters.core.windows import Windows
from forecasters.modal.basis import Basis

MAX_RANK = 128
"""The limit on the POD modes from which gaps are estimated."""
ITERATION_COUNT = 3
"""The number of POD fits. Each uses the previous estimates, and so depends less on the initial imputation."""


def reestimate_gaps(train: Windows, validation: Windows) -> tuple[Windows, Windows]:
    """Return `train` and `validation` with each gap re-estimated from the rest of its snapshot by training modes.

    Return the same objects if no snapshot that is used for fitting or tuning has an imputed value.
    """
    training_end = len(train.snapshots)
    training_times = _find_imputed_times(train)
    validation_times = _find_imputed_times(validation)
    validation_times = validation_times[validation_times >= training_end]
    if not len(training_times) + len(validation_times):
        return train, validation
    snapshots = map_snapshots(np.asarray, validation.snapshots)
    train = replace(train, snapshots=snapshots[:training_end])
    validation = replace(validation, snapshots=snapshots)
    # With as many modes as snapshots or cells, the POD would only reproduce the initial imputation.
    rank = max(1, min(MAX_RANK, training_end // 2, int(train.layout.valid.sum()) // 2))
    for _ in range(ITERATION_COUNT - 1 if len(training_times) else 0):
        _overwrite_gaps(train, rank, train, training_times)
    _overwrite_gaps(train, rank, validation, np.concatenate([training_times, validation_times]))
    return train, validation


def _find_imputed_times(windows: Windows) -> np.ndarray:
    """Return the indices of the snapshots that contain an imputed value and are not skipped."""
    if windows.filled is None:
        return np.empty(0, int)
    has_gap = windows.filled.reshape(len(windows.filled), -1).any(1)
    return np.flatnonzero(has_gap if windows.skipped is None else has_gap & ~windows.skipped)


def _overwrite_gaps(train: Windows, rank: int, windows: Windows, times: np.ndarray) -> None:
    """Re-estimate the imputed values of `windows.snapshots[times]` in place, from `rank` modes of `train`.

    The least-squares fit uses each mode's training energy as its prior variance.
    """
    assert windows.filled is not None
    basis = Basis.from_windows(train, rank)
    energies = np.square(basis.encode(train.kept(train.snapshots), float)).mean(0) + 1e-30
    # The truncation residual per cell is at most the energy of the weakest mode.
    regularised_gram = np.diag(1 + np.maximum(energies.min() / energies, 1e-6))
    offset, scale = basis.scaling.offset, basis.scaling.scale
    for time in times:
        snapshot, gap_mask = windows.snapshots[time], windows.filled[time]
        measured_values = np.where(gap_mask, 0, basis.scaling.encode(snapshot)).ravel()
        gap_modes = basis.modes[:, gap_mask.ravel()].astype(float)
        coefficients = np.linalg.solve(
            regularised_gram - gap_modes @ gap_modes.T, basis.modes @ measured_values
        )
        snapshot[gap_mask] = offset[gap_mask] + scale[gap_mask] * (coefficients @ gap_modes)
