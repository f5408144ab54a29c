"""Tables with one row per time, and one column per probe, mode or quantity."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.data.assembly.lazy_dataset import UNSELECTED_ROLE
from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.names import find_name_index, group_vector_components
from bench.data.readers.tables.table import Table, is_time_column_name
from bench.data.readers.tables.times import RowTimes
from bench.support.errors import InputError

SERIES_AXES = "tn"
UNNAMED_VARIABLE = "data"
PROBE_NUMBER = re.compile(r"((?:(?<!\w)-)?(?<![:\d])\d+(?:\.\d+)?)")
"""A probe's number or position in a name. A digit after a colon is a component, as in ParaView's U:0."""
MAX_JITTER_STEPS = 0.1
MIN_RAMP_LENGTH = 8
"""The number of rows from which evenly rising values show that a column counts time."""
Variables = dict[str, list[str]]
"""The names of each variable's columns, one per point, by the variable's name."""


def build_series_contents(table: Table, row_times: RowTimes | None, config: DatasetConfig) -> FileContents:
    """Return the contents of `table`, whose rows are snapshots at `row_times`, or else at those of its first column.

    Columns are the points of one variable only on evidence that they hold one quantity. Otherwise each is a variable.
    """
    input_names = [name for name in table.columns if find_name_index(name, config.inputs) is not None]
    names = [name for name in table.columns if name not in input_names]
    row_times = row_times or _infer_row_times(table, names, config.variables)
    if row_times is None and table.has_empty_rows:
        raise InputError(
            "the table has empty rows and no time column, so each may be a missing snapshot or only a spacer;"
            " write NaN in the cells of a missing snapshot, and remove the other empty rows"
        )
    names = [name for name in names if not row_times or name not in row_times.names]
    selected_names = _select_columns(table, names, config.variables)
    if selected_names:
        roles = dict.fromkeys(sorted(set(names) - set(selected_names), key=names.index), UNSELECTED_ROLE)
    else:
        roles = _find_auxiliary_columns(table, names)
    variables = _group_columns(table, selected_names or [name for name in names if name not in roles], config)
    rows = sort_rows(row_times)
    fields, attributes, notes = [], {}, []
    for variable, column_names in variables.items():
        values = np.array([table.columns[name][rows] for name in column_names]).T
        field = create_series_field(variable, values, config)
        is_unnamed = len(variables) == 1 and (variable == UNNAMED_VARIABLE or variable.isdigit())
        fields.append(replace(field, anonymous=is_unnamed and not selected_names))
        unit = table.get_unit(column_names[0])
        attributes[variable] = {"units": unit} if unit else {}
        if len(column_names) > 1:
            attributes[variable]["columns"] = ",".join(column_names)
            notes.append(f"the columns {column_names[0]} to {column_names[-1]} are the points of {variable}")
    if len(variables) > 1 and not notes:
        notes.append(
            "each column is a variable; for the points of one, choose columns named alike, as p1 and p2"
        )
    contents = FileContents(
        fields,
        is_table=True,
        roles=roles,
        notes=("a row for each time", *notes),
        scalars={name: table.columns[name][rows] for name in input_names},
        attributes=attributes,
    )
    return row_times.assign_times(contents, rows) if row_times else contents


def create_series_field(name: str, values: np.ndarray, config: DatasetConfig) -> Field:
    """Return the field `name` of `values`, (t, points). Named dimensions make the --axes of `config` apply to it."""
    return Field(
        name, values, SERIES_AXES, dimensions=("time", "point") if config.axes == SERIES_AXES else ()
    )


def sort_rows(row_times: RowTimes | None) -> np.ndarray | slice:
    """Return the index that sorts rows by `row_times`. Rows with repeated times keep their order, to be reported."""
    if row_times is None:
        return slice(None)
    index = pd.Index(row_times.values)
    return slice(None) if index.is_monotonic_increasing or not index.is_unique else index.argsort()


def is_ramp(values: np.ndarray) -> bool:
    """Return whether `values` rise in even steps, as a time or a row number does."""
    if len(values) < MIN_RAMP_LENGTH or not values[0] < values[1] < values[2] < values[-1]:
        return False
    even_values, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return bool(abs(values - even_values).max() <= MAX_JITTER_STEPS * step)


def _infer_row_times(table: Table, names: list[str], selected_names: tuple[str, ...]) -> RowTimes | None:
    """Return the first of the columns `names` as times, if it rises like a time and is not in `selected_names`.

    A time may have gaps and restarts, which are reported later, and may follow a row number.
    """
    if len(names) < 2 or find_name_index(names[0], selected_names) is not None:
        return None
    first, second = (table.columns[name] for name in names[:2])
    if len(first) < MIN_RAMP_LENGTH:
        return None
    steps = np.diff(first)
    if (steps == 1).all() and is_ramp(second) and find_name_index(names[1], selected_names) is None:
        return RowTimes(second, (names[1],))
    median_step = np.median(np.nan_to_num(steps))
    is_mostly_even = np.mean(abs(steps - median_step) < MAX_JITTER_STEPS * median_step) > 0.9
    return RowTimes(first, (names[0],)) if is_mostly_even or (steps > 0).all() else None


def _select_columns(table: Table, names: list[str], requested_names: tuple[str, ...]) -> list[str]:
    """Return the columns, among `names`, that `requested_names` name one by one or by their variable's name."""
    families = _find_families(table, names) if requested_names else []
    family_names = [variable for variable, _ in families]
    selected_names = []
    for name in requested_names:
        if (index := find_name_index(name, names)) is not None:
            selected_names.append(names[index])
        elif (index := find_name_index(name, family_names)) is not None:
            selected_names += families[index][1].values()
    return list(dict.fromkeys(selected_names))


def _find_auxiliary_columns(table: Table, names: list[str]) -> dict[str, str]:
    """Return the role of each of the columns `names` that counts time, or is a constant beside the probes."""
    roles = {
        name: "time, or a count of steps"
        for name in names
        if is_time_column_name(table.get_title(name)) or is_ramp(table.columns[name])
    }
    for _, name_by_number in _find_families(table, names):
        name, *other_names = name_by_number.values()
        if not other_names and not np.fmin.reduce(table.columns[name]) < np.fmax.reduce(table.columns[name]):
            roles[name] = "the same in every snapshot"
    return roles if len(roles) < len(names) else {}


def _find_families(table: Table, names: list[str]) -> list[tuple[str, dict[tuple[float, ...], str]]]:
    """Group the columns `names` that have one unit, and headers that differ only in their numbers.

    Return each group's header without those numbers, and its columns' names by number in ascending order.
    """
    tokens_by_template: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for name in names:
        tokens = PROBE_NUMBER.split(table.get_title(name))  # the numbers are at the odd indices
        template = (*(token.lower() for token in tokens[::2]), table.get_unit(name))
        tokens_by_template[template][name] = tokens
    families: list[tuple[str, dict[tuple[float, ...], str]]] = []
    for tokens_by_name in tokens_by_template.values():
        all_tokens = list(zip(*tokens_by_name.values(), strict=True))
        varying_indices = [index for index in range(1, len(all_tokens), 2) if len(set(all_tokens[index])) > 1]
        stem = "".join(tokens[0] for index, tokens in enumerate(all_tokens) if index not in varying_indices)
        stem = re.sub(r"\(\)|\[\]|(?<=_)_", "", stem).strip(" _-.=#@")
        name_by_number = {
            tuple(float(tokens[index]) for index in varying_indices): name
            for name, tokens in tokens_by_name.items()
        }
        if len(name_by_number) == len(tokens_by_name):
            families.append((stem or UNNAMED_VARIABLE, dict(sorted(name_by_number.items()))))
        else:  # such as t and T
            families += [(name, {(): name}) for name in tokens_by_name]
    return families


def _group_columns(table: Table, names: list[str], config: DatasetConfig) -> Variables:
    """Return the variables that the columns `names` form.

    Families with the same numbers, such as u1, v1, u2, v2, are variables at shared points. With --axes tn in `config`,
    so are columns without a header, and those that state one unit and form no vector.
    """
    families = _find_families(table, names)
    variables = {variable: list(name_by_number.values()) for variable, name_by_number in families}
    has_shared_points = len({tuple(name_by_number) for _, name_by_number in families}) == 1
    is_headerless = not table.titles and all(map(str.isdigit, names))
    has_evidence = has_shared_points and (config.axes == SERIES_AXES or not is_headerless)
    if has_evidence and len(names) > len(variables) == len(families):
        return variables
    units = {table.get_unit(name) for name in names}
    has_one_unit = len(units) == 1 and not units & {"", "-"}
    if config.axes == SERIES_AXES and len(names) > 1 and has_one_unit and not group_vector_components(names):
        return {UNNAMED_VARIABLE: names}
    return {name: [name] for name in names}
