"""Inferring each column's role from its name and from the statistics of its values."""

import numpy as np

from bench.data.assembly.column_statistics import ColumnStatistics, sample_columns, scan_columns
from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.assembly.variable_selection import find_vectors
from bench.data.readers.names import (
    infer_velocity_direction,
    is_flag_name,
    is_index_name,
    is_quality_name,
    is_time_name,
)

VARIABLE_ROLE = "a variable"
CODES_ROLE = "codes of no known meaning"
CONSTANT_ROLE = "the same in every snapshot"
COUNTER_ROLE = "time, or a count of steps"
POINT_ID_ROLE = "the points' numbers"
QUALITY_ROLE = "a measure of quality"
INDEX_ROLE = "indices of points, cells or partitions"


def classify_columns(
    lazy_dataset: LazyDataset, columns: list[int], needs_variable: bool
) -> tuple[LazyDataset, dict[int, str], dict[int, ColumnStatistics]]:
    """Return `lazy_dataset`, loaded if it had to be scanned, and the role and statistics of `columns`, by index.

    The components of one vector or array share a role. With `needs_variable`, other roles are promoted to variables
    if there would otherwise be none.
    """
    groups = _group_columns(lazy_dataset, columns)
    names = lazy_dataset.variables
    index_columns = {column for column in columns if is_index_name(lazy_dataset.columns[column].array_name)}
    if not columns or (needs_variable and len(groups) == 1 and not index_columns):
        return lazy_dataset, dict.fromkeys(columns, VARIABLE_ROLE), {}
    is_time_series = has_several_snapshots(lazy_dataset)
    statistics = sample_columns(lazy_dataset, columns)
    undetermined_columns = []
    for group in groups:
        if not _is_role_determined([statistics[index] for index in group]):
            undetermined_columns += group
    if undetermined_columns and is_time_series:
        lazy_dataset, full_statistics = scan_columns(lazy_dataset, undetermined_columns)
        statistics |= full_statistics
    vectors = [group for group in groups if len(group) > 1 or infer_velocity_direction(names[group[0]])]
    has_flow_vector = not needs_variable or any(not is_quality_name(names[group[0]]) for group in vectors)
    roles: dict[int, str] = {}
    for group in groups:
        group_statistics = [statistics[index] for index in group]
        role = _infer_role(
            names[group[0]], group_statistics, group in vectors, has_flow_vector, is_time_series
        )
        is_index = group[0] in index_columns and all(statistics[index].is_integer for index in group)
        roles |= dict.fromkeys(group, INDEX_ROLE if is_index and role != POINT_ID_ROLE else role)
    if needs_variable:
        _promote_fallback_columns(roles, statistics)
    return lazy_dataset, roles, statistics


def _promote_fallback_columns(roles: dict[int, str], statistics: dict[int, ColumnStatistics]) -> None:
    """If `roles` has no variable, make variables, in place, of the columns with the most suitable other role.

    A data set with no ordinary field is still usable: it may be a phase indicator, or a steady flow.
    """
    for fallback_role in (CODES_ROLE, COUNTER_ROLE, CONSTANT_ROLE):
        if VARIABLE_ROLE in roles.values():
            return
        must_vary = fallback_role in (CODES_ROLE, COUNTER_ROLE)
        for index, role in roles.items():
            if role == fallback_role and statistics[index].is_time_varying == must_vary:
                roles[index] = VARIABLE_ROLE


def _group_columns(lazy_dataset: LazyDataset, columns: list[int]) -> list[list[int]]:
    """Group `columns` by the vector, or else the array, of `lazy_dataset` that they belong to."""
    vector_indices = {
        column: vector_index
        for vector_index, vector in enumerate(find_vectors(lazy_dataset))
        for column in vector
    }
    groups: dict[object, list[int]] = {}
    for column in columns:
        key = vector_indices.get(column, lazy_dataset.columns[column].array_name)
        groups.setdefault(key, []).append(column)
    return list(groups.values())


def _is_role_determined(group_statistics: list[ColumnStatistics]) -> bool:
    """Return whether more snapshots could not change the role of the columns with `group_statistics`."""
    if len(group_statistics) > 1:
        return any(statistics.is_time_varying for statistics in group_statistics)
    (statistics,) = group_statistics
    is_field = (
        statistics.is_time_varying and statistics.code_counts is None and statistics.uniform_values is None
    )
    return statistics.is_point_id or is_field


def _infer_role(
    name: str,
    group_statistics: list[ColumnStatistics],
    is_vector: bool,
    has_flow_vector: bool,
    is_time_series: bool,
) -> str:
    """Return the role of a group of columns, from `name`, that of its first column, and from `group_statistics`."""
    is_time_varying = any(statistics.is_time_varying for statistics in group_statistics)
    if has_flow_vector and is_quality_name(name):
        return QUALITY_ROLE
    if not is_vector:
        statistics = group_statistics[0]
        if statistics.is_point_id:
            return POINT_ID_ROLE
        if statistics.uniform_values is not None:
            is_increasing = is_time_series and (np.diff(statistics.uniform_values) > 0).all()
            has_time_name = is_time_name(name) and name != "T"  # T may be a temperature
            if has_time_name or (is_increasing and (statistics.is_integer or is_time_name(name))):
                return COUNTER_ROLE
        if statistics.code_counts and (is_time_varying or is_flag_name(name)):
            return CODES_ROLE
    return VARIABLE_ROLE if is_time_varying or not is_time_series else CONSTANT_ROLE


def has_several_snapshots(lazy_dataset: LazyDataset) -> bool:
    """Return whether a trajectory of `lazy_dataset` has more than one snapshot."""
    return max(lazy_dataset.lengths) > 1
