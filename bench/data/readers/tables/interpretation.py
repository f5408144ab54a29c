"""Interpreting a table as one snapshot, as a row per time and point (a long table), or as a row per time."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.dimensions import infer_dimension_axis
from bench.data.readers.names import find_name_index, group_vector_components, is_flag_name
from bench.data.readers.tables.coordinates import (
    GEOGRAPHIC_ATTRIBUTES,
    count_lattice_columns,
    find_coordinate_columns,
    has_geographic_name,
    stack_points,
)
from bench.data.readers.tables.long_format import ABSENT_ROW, find_label_column, group_rows, has_repeats
from bench.data.readers.tables.table import Columns, Table
from bench.data.readers.tables.time_series import SERIES_AXES, build_series_contents, is_ramp
from bench.data.readers.tables.times import RowTimes, find_row_times
from bench.support.errors import InputError

SERIES_ADVICE = f"if each row is a time, pass --axes {SERIES_AXES}"


def build_table_contents(table: Table, config: DatasetConfig) -> FileContents:
    """Split `table` into coordinates, times and fields. A column that `config` selects is always a field."""
    row_times = find_row_times(table, config.variables)
    time_names = row_times.names if row_times else ()
    texts = {name: values for name, values in table.texts.items() if name not in time_names}
    candidates = {
        name: values
        for name, values in table.columns.items()
        if name not in time_names and find_name_index(name, config.variables) is None
    }
    has_repeated_times = row_times is not None and has_repeats(row_times.values)
    first_rows = row_times.values == row_times.values[0] if row_times and has_repeated_times else slice(None)
    name_by_axis = find_coordinate_columns(candidates, first_rows)
    if row_times and not row_times.is_constant:
        long_contents = _build_long_contents(table, row_times, name_by_axis, candidates, texts, config)
        if long_contents is not None:
            return long_contents
    if _is_series(table, row_times, name_by_axis, config):
        contents = build_series_contents(table, row_times, config)
        return _exclude_texts(contents, {name: values[:, None] for name, values in texts.items()}, config)
    contents = _build_point_contents(table, name_by_axis)
    if row_times and row_times.is_constant:
        # The column stays a field: only the whole series can show that it is uniform in every snapshot.
        contents = row_times.assign_times(contents, slice(1))
    has_layout = name_by_axis or contents.coordinates or any(field.axes != "n" for field in contents.fields)
    if not has_layout and contents.fields and is_only_file(config) and not config.grid:
        raise InputError(f"the table has no time column and no coordinates; {SERIES_ADVICE}")
    # In one snapshot, a text that repeats may be a flag, and one that does not is the name of a point.
    repeated_texts = {
        name: values[:, None] if has_repeats(values) else values[None] for name, values in texts.items()
    }
    return _exclude_texts(contents, repeated_texts, config)


def is_only_file(config: DatasetConfig) -> bool:
    """Return whether the source of `config` is one file, which must then hold all snapshots."""
    return len(config.source) == 1 and Path(config.source[0]).is_file()


def select_first_vector(names: list[str]) -> list[str]:
    """Return the components of the first vector in `names`, or all `names` if they contain no vector."""
    vectors = group_vector_components(names)
    return [names[index] for index in vectors[0]] if vectors else names


def _spans_lattice(table: Table, name_by_axis: dict[str, str]) -> bool:
    """Return whether each row of `table` is another node of a lattice in the coordinates `name_by_axis`."""
    coordinates = [table.columns[name] for name in name_by_axis.values()]
    return len(coordinates) > 1 and count_lattice_columns(np.column_stack(coordinates), 3) > 0


def _is_series(
    table: Table, row_times: RowTimes | None, name_by_axis: dict[str, str], config: DatasetConfig
) -> bool:
    """Return whether each row of `table`, which is not a long table, is a snapshot and not a point."""
    is_requested = config.axes == SERIES_AXES
    if row_times is None:
        has_flat_columns = all(values.ndim == 1 for values in table.columns.values())
        return is_requested and has_flat_columns and not _spans_lattice(table, name_by_axis)
    if row_times.is_constant or _spans_lattice(table, name_by_axis):
        return False
    if is_requested or is_only_file(config):
        return True
    # Among several files, t may be a temperature, and a time beside coordinates that of each point's measurement.
    if name_by_axis:
        return is_ramp(row_times.values) and not any(
            is_ramp(table.columns[name]) for name in name_by_axis.values()
        )
    return row_times.names != ("t",) or bool((np.diff(row_times.values) >= 0).mean() > 0.9)


def _build_long_contents(
    table: Table,
    row_times: RowTimes,
    name_by_axis: dict[str, str],
    candidates: Columns,
    texts: Columns,
    config: DatasetConfig,
) -> FileContents | None:
    """Return the contents of `table` if its points repeat at its `row_times`, and otherwise None.

    A point is identified by its coordinates, `name_by_axis`, and if necessary by one of `texts` or `candidates`.
    """
    keys = {name: table.columns[name] for name in reversed(name_by_axis.values())}
    label_name = find_label_column(row_times.values, keys, texts | candidates)
    roles = {}
    label_axis = infer_dimension_axis(label_name, 2)
    if label_axis == "r":
        raise InputError(
            f"the column {label_name!r} numbers independent runs; save each run in its own file or, if it numbers"
            " points, name it probe"
        )
    if label_axis == "z" and label_name in candidates and "z" not in name_by_axis:
        name_by_axis = name_by_axis | {"z": label_name}
    elif label_name:
        roles[label_name] = "the points' names"
    if label_name:
        keys[label_name] = (texts | candidates)[label_name]
    if not keys:
        return None
    row_indices = group_rows(
        row_times, keys, lambda: not is_only_file(config) and _spans_lattice(table, name_by_axis)
    )
    if row_indices is None:
        return None
    absent_mask = row_indices == ABSENT_ROW
    point_rows = row_indices.max(0)
    filled_indices = np.where(absent_mask, point_rows, row_indices) if texts else row_indices
    columns = {}
    for name, values in table.columns.items():
        if name in name_by_axis.values():
            columns[name] = values[point_rows]
        elif name not in row_times.names and name not in roles:
            columns[name] = values[row_indices]
            columns[name][absent_mask] = np.nan
    contents = _build_point_contents(replace(table, columns=columns), name_by_axis)
    contents = _exclude_texts(
        contents, {name: values[filled_indices] for name, values in texts.items()}, config
    )
    return row_times.assign_times(replace(contents, roles=contents.roles | roles), row_indices.max(1))


def _build_point_contents(table: Table, name_by_axis: dict[str, str]) -> FileContents:
    """Return the contents of `table`, whose columns have a value per point, and the coordinates `name_by_axis`."""
    roles = {name: f"the {axis} coordinate" for axis, name in name_by_axis.items()}
    coordinates = {
        axis: _get_static_coordinate(name, table.columns[name]) for axis, name in name_by_axis.items()
    }
    is_geographic = "y" in name_by_axis and has_geographic_name(name_by_axis["y"], "y")
    has_time_axis = any(values.ndim == 2 for values in table.columns.values())
    fields = [
        Field(
            name,
            values,
            "tn" if values.ndim == 2 else "n",
            exclusion_reason="has no time axis" if has_time_axis and values.ndim == 1 else "",
        )
        for name, values in table.columns.items()
        if name not in roles
    ]
    attributes = {field.name: {"units": unit} for field in fields if (unit := table.get_unit(field.name))}
    return FileContents(
        fields,
        {} if table.times is None else {"t": table.times},
        stack_points(coordinates, is_geographic) if coordinates else None,
        cartesian=not is_geographic,
        is_table=True,
        roles=roles,
        attributes=attributes | (GEOGRAPHIC_ATTRIBUTES if is_geographic else {}),
    )


def _get_static_coordinate(name: str, values: np.ndarray) -> np.ndarray:
    """Return `values` without a time axis. Raise InputError if the coordinate `name` changes in time."""
    if values.ndim == 2 and (values != values[0]).any():
        raise InputError(f"the coordinate {name} changes in time; if it is a field, name it in --variables")
    return values[0] if values.ndim == 2 else values


def _exclude_texts(contents: FileContents, texts: Columns, config: DatasetConfig) -> FileContents:
    """Return `contents` with a role for each of `texts`, (t, points).

    Raise InputError if one changes in time, as a flag would, and `config` selects no variables.
    """
    for name, values in texts.items():
        if not config.variables and values.dtype.kind != "M" and (values != values[0]).any():
            candidates = [
                field.name
                for field in contents.fields
                if not (field.exclusion_reason or is_flag_name(field.name))
            ]
            suggestion = shlex.quote(",".join(select_first_vector(candidates)))
            raise InputError(
                f"the column {name!r} holds text. If it names points, each needs one name and all need the same times;"
                f" else, to leave it out, pass --variables {suggestion}"
            )
    return replace(contents, roles=contents.roles | dict.fromkeys(texts, "text"))
