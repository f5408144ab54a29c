"""Imputation of missing values, and selection of the windows that remain usable for fitting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bench.data.dataset import FlowDataset
from bench.data.preprocessing.extrapolation import extrapolate_snapshots
from bench.support.errors import InputError
from forecasters.core.chunks import allocate_scratch, iterate_time_chunks, map_snapshots
from forecasters.core.streaming import iterate_blocks, transform_snapshots
from forecasters.core.windows import Windows, find_overlapping_windows


def compute_cell_means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the time mean of `values`, (t, *space, c), ignoring NaN, and a mask of the cells that have any value."""
    total = np.zeros(values.shape[1:])
    count = np.zeros(values.shape[1:], int)
    for _, block in iterate_blocks(values):
        total += np.nansum(block, 0, float)
        count += (~np.isnan(block)).sum(0)
    return (total / np.maximum(count, 1)).astype(values.dtype), count > 0


def impute_dataset(dataset: FlowDataset, training_end: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the imputed snapshots of `dataset`, and a mask of the cells that are measured before `training_end`.

    Raise InputError if a variable has no such cell.
    """
    mean_field, valid_mask = compute_cell_means(dataset.values[:training_end])
    for column, name in enumerate(dataset.layout.variables):
        if not valid_mask[..., column].any():
            raise InputError(f"{name} is missing in every training snapshot; leave it out with --variables")
    if not dataset.intermittent_missing_count:
        return transform_snapshots(lambda block: np.where(valid_mask, block, 0), dataset.values), valid_mask
    on_grid = dataset.axes != "n"
    return impute_missing_values(
        dataset.values, mean_field, valid_mask, on_grid, dataset.run_starts
    ), valid_mask


def impute_missing_values(
    values: np.ndarray,
    mean_field: np.ndarray,
    valid_mask: np.ndarray,
    on_grid: bool,
    run_starts: tuple[int, ...] = (0,),
) -> np.ndarray:
    """Return a copy of `values`, (t, *space, c), with zeros outside `valid_mask` and an estimate for each NaN in it.

    The estimate is the cell's previous value plus, if `on_grid`, the change since then in the cells on either side.
    Where most of a snapshot is missing, an extrapolation of the preceding snapshots replaces the previous value.
    A snapshot at one of `run_starts` has no previous value, and uses the training `mean_field`.
    """
    imputed = map_snapshots(lambda block: np.where(valid_mask, block, 0), values)
    for trajectory in np.split(imputed, run_starts[1:]):
        for column in range(valid_mask.shape[-1]):
            _impute_series(trajectory[..., column], mean_field[..., column], valid_mask[..., column], on_grid)
    return imputed


def _impute_series(series: np.ndarray, mean_field: np.ndarray, valid_mask: np.ndarray, on_grid: bool) -> None:
    """Impute `series`, one variable of one trajectory with shape (t, *space), in place and in time order."""
    space_axes = tuple(range(1, series.ndim))
    missing_counts = np.concatenate(
        [np.isnan(series[rows]).sum(space_axes) for rows in iterate_time_chunks(series)]
    )
    is_mostly_measured = 2 * missing_counts <= valid_mask.sum()
    extrapolation: Iterator[np.ndarray] = iter(())
    for time in np.flatnonzero(missing_counts):
        if time == 0:
            estimate = mean_field
        elif is_mostly_measured[time]:
            estimate = series[time - 1]
        else:
            if time == 1 or is_mostly_measured[time - 1]:
                extrapolation = extrapolate_snapshots(series[:time], is_mostly_measured[:time])
            estimate = next(extrapolation)
        snapshot = series[time]
        if on_grid:
            estimate = estimate + _interpolate_neighbours(np.where(valid_mask, snapshot - estimate, np.nan))
        np.copyto(snapshot, estimate, where=np.isnan(snapshot))


def _interpolate_neighbours(field: np.ndarray) -> np.ndarray:
    """Return the mean of each cell's pairs of opposite neighbours in `field` that have no NaN, or 0 if it has none."""
    total, count = np.zeros_like(field), np.zeros_like(field)
    for axis in range(field.ndim):
        along_axis = field.swapaxes(0, axis)
        midpoints = (along_axis[:-2] + along_axis[2:]) / 2
        has_pair = ~np.isnan(midpoints)
        total.swapaxes(0, axis)[1:-1] += np.where(has_pair, midpoints, 0)
        count.swapaxes(0, axis)[1:-1] += has_pair
    return total / np.maximum(count, 1)


def compute_imputed_mask(datasets: Sequence[FlowDataset], valid_mask: np.ndarray) -> np.ndarray:
    """Return a read-only mask, (t, *space, c), of the values within `valid_mask` that are NaN in any of `datasets`."""
    mask = allocate_scratch(datasets[0].values.shape, bool)
    for rows in iterate_time_chunks(mask):
        mask[rows] = np.any([np.isnan(dataset.values[rows]) for dataset in datasets], 0) & valid_mask
    mask.flags.writeable = False
    return mask


def attach_imputed_mask(windows: Windows, imputed_mask: np.ndarray) -> Windows:
    """Return `windows` with `filled` set to their part of `imputed_mask`, unless none of their values is imputed."""
    mask = imputed_mask[: len(windows.snapshots)]
    return replace(windows, filled=mask) if mask.any() else windows


def select_usable_windows(windows: Windows, training_end: int, split_name: str) -> Windows:
    """Return `windows` without those that contain missing values, as far as enough windows remain.

    The result is the first of these sets that is large enough:

    1. the windows without any missing value, if they are at least half of the next set;
    2. the windows without a mostly missing snapshot, if they are at least a quarter of the next set;
    3. the windows without a mostly missing target. If there is none, raise an InputError that names `split_name`.
    """
    if windows.filled is None:
        return windows
    origins, k, p = windows.origins, windows.k, windows.p
    is_incomplete, is_mostly_missing = _classify_snapshots(windows.filled, windows.layout.valid, training_end)
    scorable_origins = origins[~find_overlapping_windows(origins, 0, p, is_mostly_missing)]
    if not len(scorable_origins):
        times = np.flatnonzero(is_mostly_missing[origins[0] :]) + origins[0]
        raise InputError(
            f"every {split_name} window has a target that is mostly missing or corrupt (snapshot"
            f" {', '.join(map(str, times[:5]))}{' and more' if len(times) > 5 else ''});"
            " lower -p or change --split, or pass --outliers keep if such snapshots are real"
        )
    mostly_measured_origins = origins[~find_overlapping_windows(origins, k, p, is_mostly_missing)]
    complete_origins = origins[~find_overlapping_windows(origins, k, p, is_incomplete)]
    if 4 * len(mostly_measured_origins) < len(scorable_origins):
        selected_origins, skipped_mask = scorable_origins, is_mostly_missing
    elif 2 * len(complete_origins) < len(mostly_measured_origins):
        selected_origins, skipped_mask = mostly_measured_origins, is_mostly_missing
    else:
        selected_origins, skipped_mask = complete_origins, is_incomplete
    skipped_mask.flags.writeable = False
    return replace(windows, origins=selected_origins, skipped=skipped_mask)


def _classify_snapshots(
    imputed_mask: np.ndarray, valid_mask: np.ndarray, training_end: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks, (t,), of the snapshots with any value in `imputed_mask`, and of the mostly missing ones.

    In a mostly missing snapshot, some variable has under half of its median count of values before `training_end`.
    """
    snapshot_count, variable_count = len(imputed_mask), valid_mask.shape[-1]
    is_incomplete = np.any(imputed_mask.reshape(snapshot_count, -1), axis=1)
    missing_counts = np.zeros((snapshot_count, variable_count), int)
    for time in np.flatnonzero(is_incomplete):
        for column in range(variable_count):
            missing_counts[time, column] = np.count_nonzero(imputed_mask[time, ..., column])
    space_axes = tuple(range(valid_mask.ndim - 1))
    measured_counts = valid_mask.sum(space_axes) - missing_counts
    median_counts = [
        np.median(counts[counts > 0]) if counts.any() else 1 for counts in measured_counts[:training_end].T
    ]
    return is_incomplete, np.any(2 * measured_counts < median_counts, axis=1)
