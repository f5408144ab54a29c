"""Finding the columns that --variables names, and those that form a vector."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from bench.data.assembly.lazy_dataset import UNSELECTED_ROLE, LazyDataset
from bench.data.readers.names import (
    find_name_index,
    group_vector_components,
    infer_coordinate_axis,
    infer_velocity_direction,
    is_flag_name,
    is_index_name,
    is_quality_name,
    is_time_name,
)
from bench.support.errors import InputError


def select_columns(
    lazy_dataset: LazyDataset, requested_names: Sequence[str]
) -> tuple[list[int], LazyDataset]:
    """Return the column indices for `requested_names` (column names, numbers or array names), and `lazy_dataset`.

    If they are new names, one for each component of the only unnamed array, the returned data set uses them for those
    components. Raise InputError if a name matches nothing.
    """
    columns, names = lazy_dataset.columns, lazy_dataset.variables
    requested_names = _resolve_table_columns(lazy_dataset, requested_names)
    columns_by_array: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        columns_by_array.setdefault(column.array_name, []).append(index)
    array_names = list(columns_by_array)
    first_array_columns = columns_by_array[array_names[0]]
    unnamed_columns = [index for index, column in enumerate(columns) if column.is_unnamed]
    has_only_new_names = all(
        find_name_index(name, (*names, *array_names[1:])) is None and not name.isdigit()
        for name in requested_names
    )
    if (
        unnamed_columns == first_array_columns
        and has_only_new_names
        and len(requested_names) == len(unnamed_columns)
    ):
        renamed_columns = [
            replace(columns[index], name=name, is_unnamed=False)
            for index, name in zip(unnamed_columns, requested_names, strict=True)
        ]
        return unnamed_columns, replace(
            lazy_dataset, columns=(*renamed_columns, *columns[len(renamed_columns) :])
        )
    indices = []
    for name in requested_names:
        array_index, column_index = find_name_index(name, array_names), find_name_index(name, names)
        if array_index is not None and (column_index is None or name not in names):
            indices += columns_by_array[array_names[array_index]]
        elif column_index is not None:
            indices.append(column_index)
        elif name.isdigit() and int(name) < len(first_array_columns) and not lazy_dataset.is_table:
            indices.append(int(name))
        else:
            raise InputError(f"there is no variable {name!r}; {_format_variable_choices(lazy_dataset)}")
    return indices, lazy_dataset


def _format_variable_choices(lazy_dataset: LazyDataset) -> str:
    """Return advice that lists the names in `lazy_dataset` for --variables, and suggests a vector or likely fields."""
    unselected_names = [name for name, role in lazy_dataset.roles.items() if role == UNSELECTED_ROLE]
    names = [*lazy_dataset.variables, *unselected_names]
    non_field_tests = (is_index_name, is_flag_name, is_quality_name, is_time_name, infer_coordinate_axis)
    field_names = [name for name in names if name == "T" or not any(test(name) for test in non_field_tests)]
    vectors = group_vector_components(field_names)
    example = [field_names[index] for index in vectors[0]] if vectors else field_names[:2]
    advice = f"choose with --variables among {', '.join(names)}"
    return f"{advice}, as in --variables {shlex.quote(','.join(example))}" if example else advice


def _resolve_table_columns(lazy_dataset: LazyDataset, requested_names: Sequence[str]) -> list[str]:
    """Return `requested_names` with the columns of a time series, such as p1 and p3, replaced by their variables."""
    names: list[str] = []
    for name in requested_names:
        variables = [
            variable
            for variable, attributes in lazy_dataset.attributes.items()
            if find_name_index(name, attributes.get("columns", "").split(",")) is not None
        ]
        names += [variable for variable in variables if variable not in names] if variables else [name]
    return names


def find_vectors(lazy_dataset: LazyDataset) -> list[dict[int, str]]:
    """Return each vector of `lazy_dataset` as directions by column index, from names or else from standard names."""
    columns = lazy_dataset.columns
    names = [
        "" if column.is_unnamed and re.fullmatch(r"c\d+", column.name) else column.name for column in columns
    ]
    # Unselected components still show how the others are numbered, as U:0 does for U:1 and U:2.
    names += lazy_dataset.roles
    array_names = {column.array_name for column in columns}
    vectors = group_vector_components([_format_subscript(name, array_names) for name in names])
    matched_indices = {index for vector in vectors for index in vector}
    vectors += group_vector_components(
        ["" if index in matched_indices else column.standard_name for index, column in enumerate(columns)]
    )
    selected_components = [
        {index: direction for index, direction in vector.items() if index < len(columns)}
        for vector in vectors
    ]
    return [vector for vector in selected_components if vector]


def _format_subscript(name: str, array_names: set[str]) -> str:
    """Return ARRAY:N if `name` is ARRAY_N, a numbered component of one of `array_names`; else `name`."""
    array_name, _, index = name.rpartition("_")
    return f"{array_name}:{index}" if array_name in array_names and index.isdigit() else name


def sort_components(columns: list[int], lazy_dataset: LazyDataset) -> list[int]:
    """Return `columns` with each vector's components permuted among their positions into the order x, y, z."""
    for vector in find_vectors(lazy_dataset):
        components = iter([index for index in vector if index in columns])
        columns = [next(components) if index in vector else index for index in columns]
    return columns


def find_velocity(lazy_dataset: LazyDataset) -> dict[str, int]:
    """Return the column of each direction of the vector that is named as a velocity, or else of the only vector.

    The result is empty if `lazy_dataset` has no such vector, or has several.
    """
    names = lazy_dataset.variables
    vectors = [vector for vector in find_vectors(lazy_dataset) if len(vector) > 1]
    candidates = [
        vector for vector in vectors if all(infer_velocity_direction(names[index]) for index in vector)
    ]
    if not candidates:
        # A numbered vector that is not named as a velocity, such as B1 and B2, is another quantity.
        candidates = [
            vector for vector in vectors if not any(names[index][-1:].isdigit() for index in vector)
        ]
    if len(candidates) != 1:
        return {}
    return {direction: index for index, direction in candidates[0].items()}


def infer_directions(columns: list[int], lazy_dataset: LazyDataset) -> str:
    """Return the direction of each of `columns`, such as "xy", if all belong to one vector; else an empty string."""
    for vector in find_vectors(lazy_dataset):
        if set(columns) <= set(vector):
            return "".join(vector[index] for index in columns)
    directions = "".join(infer_velocity_direction(lazy_dataset.variables[index]) for index in columns)
    return directions if len(set(directions)) == len(columns) else ""
