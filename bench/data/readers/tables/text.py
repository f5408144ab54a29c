"""Reader for text tables: delimited text, and the exports of PIV programs, solvers and loggers."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.names import infer_coordinate_axis, normalise_name
from bench.data.readers.tables.coordinates import count_lattice_columns
from bench.data.readers.tables.delimited import NumberBlock, parse_number_block, read_text
from bench.data.readers.tables.headers import (
    DAVIS_MARKER,
    TIMED_COLUMN,
    name_columns,
    parse_header,
    shorten_names,
)
from bench.data.readers.tables.interpretation import (
    SERIES_ADVICE,
    build_table_contents,
    is_only_file,
    select_first_vector,
)
from bench.data.readers.tables.openfoam import read_function_output
from bench.data.readers.tables.su2 import read_binary_restart
from bench.data.readers.tables.table import Columns, Table
from bench.data.readers.tables.tecplot import needs_zone_parser, parse_zones
from bench.data.readers.tables.time_series import SERIES_AXES, UNNAMED_VARIABLE
from bench.data.readers.tables.times import find_row_times
from bench.support.errors import InputError

HEADER_TIME = re.compile(r"time(?:stamp)?\s*[=:]\s*([-+]?[\d.]+(?:[de][-+]?\d+)?)(?![\d.:/-])", re.IGNORECASE)
NUMBER_BY_BOOLEAN = {"true": 1.0, "false": 0.0, "": np.nan}


def read_table(path: Path, config: DatasetConfig) -> FileContents:
    """Read the text table or SU2 binary restart file at `path`.

    The file is one snapshot unless it has a time column, one column per time or Tecplot zones, or --axes is given.
    """
    if restart_columns := read_binary_restart(path):
        return build_table_contents(Table(restart_columns), config)
    text = read_text(path)
    if needs_zone_parser(text):
        columns, times, roles = parse_zones(text, config.variables)
        contents = build_table_contents(Table(columns, times=times), config)
        return replace(contents, roles=contents.roles | roles)
    if function_output := read_function_output(path, text, config):
        return function_output
    block = parse_number_block(text)
    selects_by_index = bool(config.variables) and all(name.isdigit() for name in config.variables)
    names = parse_header(block, selects_by_index)
    time_match = HEADER_TIME.search("\n".join(block.preamble))
    times = np.array([float(time_match[1].lower().replace("d", "e"))]) if time_match else None
    if names is None or (selects_by_index and not set(config.variables) <= set(names)):
        return _build_numbered_contents(block, names or [], times, config)
    return _build_named_contents(names, block, times, config)


def create_named_table(names: list[str], arrays: list[np.ndarray]) -> Table:
    """Return the table of `arrays`, whose headers are `names`. A column of True and False becomes 1 and 0."""
    numeric_names, numeric_arrays, texts = [], [], {}
    short_names = shorten_names(names)
    for index, (name, array) in enumerate(zip(names, arrays, strict=False)):
        if array.dtype == object and array[0].lower() in NUMBER_BY_BOOLEAN:
            words = pd.Series(array).str.lower()
            if words.isin(NUMBER_BY_BOOLEAN).all():
                array = words.map(NUMBER_BY_BOOLEAN).to_numpy(float)
        if array.dtype.kind == "f":
            numeric_names.append(name)
            numeric_arrays.append(array)
        else:
            texts[short_names[name] or f"column {index}"] = array
    columns, times = _stack_timed_columns(numeric_names, numeric_arrays)
    titles = {short_name: name for name, short_name in shorten_names(numeric_names).items()}
    return Table(columns, texts, titles, times)


def _build_named_contents(
    names: list[str], block: NumberBlock, times: np.ndarray | None, config: DatasetConfig
) -> FileContents:
    """Return the contents of `block`, whose header is `names` and states `times`."""
    table = create_named_table(names, block.list_columns())
    table = replace(
        table, times=times if table.times is None else table.times, has_empty_rows=block.has_empty_rows
    )
    is_davis = any(map(DAVIS_MARKER.match, block.preamble))
    if not is_davis or {"isvalid", "valid"} & set(map(normalise_name, table.columns)):
        return build_table_contents(table, config)
    contents = build_table_contents(replace(table, columns=_mask_zero_vectors(table.columns)), config)
    return replace(contents, notes=("zero vectors are missing, as DaVis writes disabled ones",))


def _stack_timed_columns(names: list[str], values: list[np.ndarray]) -> tuple[Columns, np.ndarray | None]:
    """Stack the columns whose `names` have the form `u @ t=0.5` into one (t, points) array per variable.

    Return all columns, and the sorted times or None if no name has that form.
    """
    series_by_name: dict[str, dict[float, np.ndarray]] = {}
    untimed = []
    for name, column in zip(names, values, strict=True):
        if match := TIMED_COLUMN.fullmatch(name):
            series_by_name.setdefault(match[1], {})[float(match[2])] = column
        else:
            untimed.append((name, column))
    times = sorted({time for series in series_by_name.values() for time in series})
    stacked = []
    for name, series in series_by_name.items():
        if len(series) < len(times):
            raise InputError(
                f"the variable {name!r} has columns for {len(series)} of the {len(times)} times in the header;"
                " export all variables at the same times"
            )
        stacked.append((name, np.array([series[time] for time in times])))
    pairs = untimed + stacked
    columns = name_columns([name for name, _ in pairs], [column for _, column in pairs])
    return columns, np.array(times) if times else None


def _mask_zero_vectors(columns: Columns) -> Columns:
    """Return `columns` with NaN in every non-coordinate column where all components of the vector are zero."""
    names = [name for name in columns if not infer_coordinate_axis(name)]
    components = select_first_vector(names)
    valid_mask = np.any([columns[name] for name in components], 0) if len(components) > 1 else np.array(True)
    return columns | {name: np.where(valid_mask, columns[name], np.nan) for name in names}


def _build_numbered_contents(
    block: NumberBlock, titles: list[str], times: np.ndarray | None, config: DatasetConfig
) -> FileContents:
    """Return the contents of `block`, with each column named by its index. `titles` are its header, if it has one."""
    values = block.values[:, : block.used_column_count]
    if values.shape[1] > 2 and (values[0] == np.arange(values.shape[1])).all():
        raise InputError("the first row is 0, 1, 2, …, which may be a header or data; name the columns")
    if config.axes == SERIES_AXES[::-1]:  # a snapshot matrix
        return FileContents([Field(UNNAMED_VARIABLE, values, anonymous=True)])
    names = [str(index) for index in range(block.used_column_count)]
    table = replace(
        create_named_table(names, block.list_columns()),
        titles=dict(zip(names, titles, strict=False)),
        has_empty_rows=block.has_empty_rows,
    )
    row_times = find_row_times(table, config.variables)
    if config.axes == SERIES_AXES or (row_times and not row_times.is_constant):
        return build_table_contents(table, config)
    return _build_headerless_snapshot(values, times, config)


def _build_headerless_snapshot(
    values: np.ndarray, times: np.ndarray | None, config: DatasetConfig
) -> FileContents:
    """Return the contents of `values`, (rows, columns), with each column named by its index.

    Leading columns that span a lattice are the coordinates. Raise InputError if the selection is ambiguous.
    """
    column_count = values.shape[1]
    last_index = column_count - 1
    if not all(name.isdigit() and int(name) < column_count for name in config.variables):
        raise InputError(
            f"the table has no header, so --variables takes column numbers from 0 to {last_index},"
            f" as in --variables {last_index}"
        )
    axis_count = count_lattice_columns(values, min(map(int, config.variables), default=last_index))
    if not axis_count and times is None and is_only_file(config) and not config.grid:
        raise InputError(
            f"the table has no coordinates and no named time column; {SERIES_ADVICE}. If each column is a time,"
            " use --axes nt"
        )
    if column_count > 1 and not (axis_count or config.variables):
        all_indices = ",".join(map(str, range(column_count)))
        raise InputError(
            f"the table has {column_count} columns and no header; choose among them by number,"
            f" as in --variables {all_indices}. Or, {SERIES_ADVICE}"
        )
    fields = [Field(str(index), values[:, index], "n") for index in range(axis_count, column_count)]
    return FileContents(
        fields,
        {} if times is None else {"t": times},
        values[:, :axis_count] if axis_count else None,
        is_table=True,
        roles={str(index): f"the {axis} coordinate" for index, axis in enumerate("xyz"[:axis_count])},
        notes=("no header, so the columns go by their numbers",),
    )
