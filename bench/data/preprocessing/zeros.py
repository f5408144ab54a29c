"""Detection of dropped vectors: exact zeros that PIV software writes where it rejects a measurement."""

import numpy as np

from bench.data.dataset import FlowDataset
from forecasters.core.chunks import allocate_scratch, iterate_cache_chunks

SAMPLE_VALUE_COUNT, MIN_SAMPLE_SNAPSHOTS = 2**20, 16
MIN_RELATIVE_SPEED = 0.01
"""The fraction of the mean training speed below which a vector that becomes zero has come to rest, or underflowed."""
SYMMETRY_TOLERANCE = 0.1
"""A vector passes through zero if its values just before and after cancel to this fraction of their difference."""


def get_vector_columns(dataset: FlowDataset) -> list[int]:
    """Return the columns of `dataset` that a dropped vector would zero: its vector, or 2 or 3 unnamed components."""
    if dataset.vector_columns:
        return list(dataset.vector_columns.values())
    variable_count = len(dataset.layout.variables)
    return list(range(variable_count)) if dataset.has_unnamed_variables and variable_count in (2, 3) else []


def find_dropped_vectors(
    dataset: FlowDataset, training_end: int, time_bounds: np.ndarray
) -> np.ndarray | None:
    """Return a mask, (t, *space), of the vectors of `dataset` that are zero where the flow moved; None if none is.

    Thresholds come from the snapshots before `training_end`. Each snapshot is compared only with those within its
    `time_bounds`, (t, 2).
    """
    values, run_starts = dataset.values, dataset.run_starts
    columns = get_vector_columns(dataset)
    if not columns:
        return None
    onset_times = _find_zero_onsets(values, columns, run_starts)
    if not len(onset_times):
        return None
    sample_size = max(MIN_SAMPLE_SNAPSHOTS, SAMPLE_VALUE_COUNT // values[0].size)
    magnitudes = abs(values[:training_end][-sample_size:][..., columns])
    min_speed = MIN_RELATIVE_SPEED * np.nansum(magnitudes, dtype=float) / magnitudes[..., 0].size
    is_eligible = ~_find_cells_rounding_to_zero(magnitudes)
    zero_mask = allocate_scratch(values.shape[:-1], bool)
    zero_mask[:] = False
    has_dropouts = False
    time = 0
    for onset in onset_times:
        time = max(time, onset)
        is_candidate = np.zeros_like(is_eligible)
        # A dropout can last several snapshots, so it is tracked until no cell has one.
        while time < len(values) and time not in run_starts and (time == onset or is_candidate.any()):
            before = values[time - 1][..., columns]
            current = values[time][..., columns]
            after = values[min(time + 1, len(values) - 1)][..., columns]
            is_zero = (current == 0).all(-1)
            was_slow = abs(before).sum(-1) <= min_speed
            # A snapshot that is zero everywhere is a fluid at rest, or corrupt.
            is_candidate = is_zero & is_eligible & (is_candidate | ~was_slow) & np.nan_to_num(current).any()
            changes_sign = abs(before + after).sum(-1) < SYMMETRY_TOLERANCE * abs(before - after).sum(-1)
            is_dropout = is_candidate & ~changes_sign
            # Without the next snapshot, only earlier dropouts distinguish a dropout from a change of sign.
            zero_mask[time] = is_dropout if time + 1 < time_bounds[time, 1] else is_candidate & has_dropouts
            time += 1
            has_dropouts |= time not in run_starts and bool(is_dropout.any())
    return zero_mask if zero_mask.any() else None


def _find_zero_onsets(values: np.ndarray, columns: list[int], run_starts: tuple[int, ...]) -> np.ndarray:
    """Return the times, other than `run_starts`, at which the `columns` of some cell of `values` all become zero."""
    is_onset = np.zeros(len(values), bool)
    for rows in iterate_cache_chunks(len(values) - 1, values[0].size):
        block = values[rows.start : rows.stop + 1]
        is_zero = np.logical_and.reduce([block[..., column] == 0 for column in columns])
        is_zero = is_zero.reshape(len(block), -1)
        is_onset[1:][rows] = (is_zero[1:] > is_zero[:-1]).any(1)
    is_onset[list(run_starts)] = False
    return np.flatnonzero(is_onset)


def _find_cells_rounding_to_zero(magnitudes: np.ndarray) -> np.ndarray:
    """Return a mask, (*space), of the cells whose `magnitudes`, (t, *space, c), come one rounding step from zero."""
    rounding_step = np.diff(np.unique(magnitudes[np.isfinite(magnitudes)])).min(initial=np.inf)
    max_component = magnitudes.max(-1)
    return ((max_component > 0) & (max_component < 1.5 * rounding_step)).any(0)
