"""Classifying each column, in any format, as a variable, a flag, or neither.

A variable changes in time, and is not a measure of quality. A name in --variables overrides the classification.
"""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.data.assembly.column_roles import (
    CODES_ROLE,
    VARIABLE_ROLE,
    classify_columns,
    has_several_snapshots,
)
from bench.data.assembly.column_statistics import MAX_CODE_COUNT, sample_columns
from bench.data.assembly.flags import (
    OPENPIV_FLAG_NAMES,
    FlagRule,
    compute_valid_mask,
    find_conventional_rule,
    parse_valid_flag,
)
from bench.data.assembly.lazy_dataset import UNSELECTED_ROLE, LazyDataset
from bench.data.assembly.variable_selection import (
    infer_directions,
    select_columns,
    sort_components,
)
from bench.data.config import DatasetConfig
from bench.support.errors import InputError


def assign_roles(lazy_dataset: LazyDataset, config: DatasetConfig) -> LazyDataset:
    """Return `lazy_dataset` with only its variables as columns, NaN for flagged vectors, and other columns in `roles`.

    Raise InputError if there is no variable, or if a column of integer codes may be a flag that `config` leaves open.
    """
    names = lazy_dataset.variables
    variable_columns, lazy_dataset = select_columns(lazy_dataset, config.variables)
    other_columns = [index for index in range(len(names)) if index not in variable_columns]
    rules = {}
    for index in other_columns:
        if rule := find_conventional_rule(names[index], lazy_dataset.is_table):
            rules[index] = rule
    unclassified_columns = [index for index in other_columns if index not in rules]
    if variable_columns and config.valid_flag is None:
        unclassified_columns = [index for index in unclassified_columns if names[index].lower() == "flag"]
    lazy_dataset, roles, statistics = classify_columns(
        lazy_dataset, unclassified_columns, needs_variable=not variable_columns
    )
    code_counts = {
        index: statistics[index].code_counts or Counter()
        for index, role in roles.items()
        if role == CODES_ROLE
    }
    if config.valid_flag is not None:
        if explicit_rules := _resolve_explicit_rules(
            config.valid_flag, names, rules, code_counts, other_columns
        ):
            rules |= explicit_rules
            lazy_dataset = replace(lazy_dataset, used_options=lazy_dataset.used_options | {"valid_flag"})
    else:
        code_counts |= _find_ambiguous_mask(lazy_dataset, rules)
    if not variable_columns:
        variable_columns = [
            index for index, role in roles.items() if role == VARIABLE_ROLE and index not in rules
        ]
        variable_columns = sort_components(variable_columns, lazy_dataset)
    if not variable_columns:
        raise InputError(_describe_missing_variables(lazy_dataset, rules, roles))
    for index, counts in code_counts.items():
        is_resolved = index in rules and config.valid_flag is not None
        if not is_resolved and _needs_user_decision(names[index], counts, lazy_dataset, config):
            variable_names = [names[column] for column in variable_columns]
            has_several_flags = len(code_counts | rules) > 1
            raise InputError(_describe_unknown_flag(names[index], counts, variable_names, has_several_flags))
    other_roles = {
        names[index]: UNSELECTED_ROLE if config.variables else roles.get(index, UNSELECTED_ROLE)
        for index in other_columns
        if index not in variable_columns
    }
    return _apply_roles(lazy_dataset, variable_columns, rules, other_roles)


def find_variable_columns(lazy_dataset: LazyDataset) -> tuple[LazyDataset, list[int]]:
    """Return `lazy_dataset`, loaded if it had to be scanned, and the indices of its variables in the file's order."""
    columns = [
        index
        for index, name in enumerate(lazy_dataset.variables)
        if not find_conventional_rule(name, lazy_dataset.is_table)
    ]
    lazy_dataset, roles, _ = classify_columns(lazy_dataset, columns, needs_variable=True)
    return lazy_dataset, [index for index in columns if roles[index] == VARIABLE_ROLE]


def _resolve_explicit_rules(
    valid_flag: int | str,
    names: Sequence[str],
    conventional_rules: dict[int, FlagRule],
    code_counts: dict[int, Counter[int]],
    other_columns: list[int],
) -> dict[int, FlagRule]:
    """Return the rules, by column index, that `valid_flag` (--valid-flag) specifies for `other_columns`."""
    code_names = [names[index] for index in code_counts]
    flag_names = [
        names[index]
        for index in other_columns
        if index in conventional_rules or names[index].lower() == "flag"
    ]
    rules = parse_valid_flag(valid_flag, code_names, flag_names, [names[index] for index in other_columns])
    return {names.index(name): rule for name, rule in rules.items()}


def _find_ambiguous_mask(lazy_dataset: LazyDataset, rules: dict[int, FlagRule]) -> dict[int, Counter[int]]:
    """Return the code counts, by index, of the only OpenPIV flag in `rules` if it rejects most vectors; else empty.

    Other programs also write a single `mask`, with the opposite meaning. OpenPIV's rule would keep only bad vectors.
    """
    columns = [index for index in rules if lazy_dataset.variables[index].lower() in OPENPIV_FLAG_NAMES]
    if len(columns) != 1:
        return {}
    (index,) = columns
    counts = sample_columns(lazy_dataset, columns)[index].code_counts or Counter()
    return {index: counts} if 2 * counts[0] < counts.total() else {}


def _needs_user_decision(
    name: str, counts: Counter[int], lazy_dataset: LazyDataset, config: DatasetConfig
) -> bool:
    """Return whether the user must declare the column `name`, with these code `counts`, as a flag or a variable.

    A single snapshot is exempt, as it can only be described.
    """
    if name.lower() == "flag" and counts.keys() == {0, 1}:
        return True
    if name.lower() in OPENPIV_FLAG_NAMES and lazy_dataset.is_table:
        return True
    return len(counts) > 1 and has_several_snapshots(lazy_dataset) and not config.variables


def _describe_missing_variables(
    lazy_dataset: LazyDataset, rules: dict[int, FlagRule], roles: dict[int, str]
) -> str:
    """Return the error message for a `lazy_dataset` with only flags, in `rules`, and columns with other `roles`."""
    if not roles.keys() - rules.keys():
        name = shlex.quote(lazy_dataset.variables[0])
        return f"the data has only flags; to forecast one, name it, as in --variables {name}"
    all_roles = {
        lazy_dataset.columns[index].array_name: role for index, role in roles.items()
    } | lazy_dataset.roles
    listing = "; ".join(f"{name}: {role}" for name, role in all_roles.items())
    return f"no array or column is a field to forecast ({listing}); if one is, name it in --variables"


def _describe_unknown_flag(
    name: str, counts: Counter[int], variables: list[str], has_several_flags: bool
) -> str:
    """Return the error message for the column `name`, whose code `counts` follow no known convention."""
    frequencies = ", ".join(
        f"{code} ({count / counts.total():.0%})" for code, count in counts.most_common(MAX_CODE_COUNT)
    )
    most_common_code = counts.most_common(1)[0][0]
    example = shlex.quote(f"{name}={most_common_code}") if has_several_flags else most_common_code
    return (
        f"{name!r} holds only the codes {frequencies}, and their convention is not known. If it is a flag, say which"
        f" code is valid, as in --valid-flag {example}. If it is a field, name it:"
        f" --variables {shlex.quote(','.join([*variables, name]))}"
    )


def _apply_roles(
    lazy_dataset: LazyDataset,
    variable_columns: list[int],
    rules: dict[int, FlagRule],
    other_roles: dict[str, str],
) -> LazyDataset:
    """Return `lazy_dataset` with only `variable_columns`, NaN where `rules` reject a vector, and the roles recorded."""
    names = lazy_dataset.variables
    flag_roles = {
        names[index]: f"a flag: a vector is valid where it {rule.description}"
        for index, rule in rules.items()
    }
    columns = tuple(lazy_dataset.columns[index] for index in variable_columns)
    component_attributes = {
        column.name: {"units": units}
        for column in columns
        if (units := lazy_dataset.attributes.get(column.array_name, {}).get("units"))
    }
    lazy_dataset = replace(
        lazy_dataset,
        attributes=component_attributes | lazy_dataset.attributes,
        roles=lazy_dataset.roles | other_roles | flag_roles,
        directions=infer_directions(variable_columns, lazy_dataset),
    )
    if variable_columns == list(range(len(names))):
        return lazy_dataset

    def select_variables(values: np.ndarray) -> np.ndarray:
        if not rules:
            return values[..., variable_columns]
        valid_mask = compute_valid_mask(values, rules)[..., None]
        dtype = np.result_type(values, np.float32)
        return np.where(valid_mask, values[..., variable_columns].astype(dtype), np.nan)

    return lazy_dataset.map_values(select_variables, columns=columns)
