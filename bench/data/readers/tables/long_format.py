"""Grouping the rows of a long table, which has one row per time and point, into snapshots."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bench.data.readers.lattice import MIN_OCCUPIED_FRACTION
from bench.data.readers.tables.table import Columns, is_time_column_name
from bench.data.readers.tables.times import RowTimes
from bench.support.errors import InputError

ABSENT_ROW = -1
"""The row index of a point that has no row at some time."""


def has_repeats(values: np.ndarray) -> bool:
    """Return whether the distinct `values` are few enough to be the times or the points of a long table."""
    max_count = MIN_OCCUPIED_FRACTION * len(values)
    # Counting the changes between consecutive values gives an upper bound, and is faster than hashing.
    return (
        int(np.count_nonzero(values[1:] != values[:-1])) + 1 <= max_count
        or len(pd.unique(values)) <= max_count
    )


def find_label_column(times: np.ndarray, coordinates: Columns, candidates: Columns) -> str:
    """Return the first of `candidates` that tells apart the rows with equal `times` and `coordinates`, or else ""."""
    rows = np.flatnonzero(times == times[0])
    keys = [values[rows] for values in coordinates.values()]

    def has_duplicates(columns: list[np.ndarray]) -> bool:
        return bool(pd.DataFrame(dict(enumerate(columns))).duplicated().any())

    if not has_repeats(times) or (keys and not has_duplicates(keys)):
        return ""
    for name, values in candidates.items():
        is_eligible = name not in coordinates and not is_time_column_name(name)
        if is_eligible and not has_duplicates([*keys, values[rows]]):
            # Quantised measurements repeat too, but not once at nearly every time.
            cell_count = len(pd.unique(values)) * len(pd.unique(times))
            if MIN_OCCUPIED_FRACTION * cell_count <= len(times):
                return name
    return ""


def group_rows(row_times: RowTimes, keys: Columns, is_snapshot: Callable[[], bool]) -> np.ndarray | None:
    """Return row indices of shape (t, points), sorted by `row_times` and then by the `keys` that identify a point.

    Return None if each row has its own time, or if `is_snapshot()` says that the times are a field of one snapshot.
    Raise InputError if the points move, if a row is duplicated, or if the last snapshot is cut short.
    """
    if (row_indices := _group_regular_rows(row_times.values, keys)) is not None:
        return row_indices
    point_ids = pd.DataFrame(keys).groupby(list(keys), dropna=False).ngroup().to_numpy()
    time_ids, times = pd.factorize(row_times.values, sort=True, use_na_sentinel=False)
    shape = len(times), point_ids.max() + 1
    if is_snapshot():
        return None
    if MIN_OCCUPIED_FRACTION * shape[0] * shape[1] > len(point_ids):
        may_be_temperature = row_times.names == ("t",) and np.ptp(np.bincount(time_ids)) > 0
        if may_be_temperature or not has_repeats(time_ids):
            return None
        raise InputError(
            f"the points ({', '.join(reversed(keys))}) change in time: {len(point_ids)} rows have {shape[1]} points at"
            f" {shape[0]} times. If one of these columns is a field, name it in --variables; if values are missing,"
            " add their rows with NaN"
        )
    cell_ids = time_ids * shape[1] + point_ids
    counts = np.bincount(cell_ids, minlength=shape[0] * shape[1]).reshape(shape)
    if (counts == counts[0]).all():
        return np.argsort(cell_ids, kind="stable").reshape(len(times), -1)
    if counts.max() > 1:
        row = np.flatnonzero(counts.ravel()[cell_ids] == counts.max())[-1]
        point = ", ".join(f"{name}={values[row]}" for name, values in reversed(keys.items()))
        raise InputError(
            f"data row {row + 1} repeats the time and the point ({point}) of an earlier row; remove one"
        )
    row_counts = counts.sum(1)
    if time_ids[-1] == len(times) - 1 and row_counts[-1] < row_counts[:-1].min():
        raise InputError(
            f"the table has {row_counts[-1]} rows at its last time, but {row_counts.max()} at other times, so it may"
            " be cut short; complete or remove those rows"
        )
    row_indices = np.full(counts.size, ABSENT_ROW)
    row_indices[cell_ids] = np.arange(len(cell_ids))
    return row_indices.reshape(shape)


def _group_regular_rows(times: np.ndarray, keys: Columns) -> np.ndarray | None:
    """Return what `group_rows` does, without sorting all rows, if `times` rise and each repeats the first's `keys`."""
    point_count = int((times != times[0]).argmax())
    if not point_count or len(times) % point_count:
        return None
    time_blocks, *key_blocks = (values.reshape(-1, point_count) for values in (times, *keys.values()))
    is_regular = (
        (time_blocks == time_blocks[:, :1]).all()
        and (np.diff(time_blocks[:, 0]) > 0).all()
        and all((blocks == blocks[0]).all() for blocks in key_blocks)
    )
    if not is_regular:
        return None
    point_order = np.lexsort([blocks[0] for blocks in reversed(key_blocks)])
    return np.arange(0, len(times), point_count)[:, None] + point_order
