"""Rules for the flag columns that mark valid vectors: from each program's convention, or from --valid-flag."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.data.readers.names import find_name_index, normalise_name
from bench.support.errors import InputError


class FlagRule(NamedTuple):
    """The condition under which a flag marks a vector as valid, as text and as an element-wise predicate."""

    description: str
    is_valid: Callable[[np.ndarray], np.ndarray]


ZERO_RULE = FlagRule("is 0", lambda flags: flags == 0)
RULES_BY_NAME_PATTERN = {
    r"chc|isvalid|valid|vtkvalidpointmask": FlagRule("is positive", lambda flags: flags > 0),
    r"isnan\??": ZERO_RULE,
    # PIVlab: 0 is masked, 1 measured, 2 rejected and perhaps interpolated, 3 taken from the second peak.
    r"vectortype|typevector(original|filtered)?": FlagRule(
        "is 1 or 3", lambda flags: (flags == 1) | (flags == 3)
    ),
}
OPENPIV_FLAG_NAMES = ("flags", "mask")
"""OpenPIV's flags, which are 0 where valid. They count only in tables: a NetCDF mask is as often 1 over water."""


def find_conventional_rule(name: str, in_table: bool) -> FlagRule | None:
    """Return the rule of the program that writes a flag called `name`, or None if no such program is known."""
    if in_table and name.lower() in OPENPIV_FLAG_NAMES:
        return ZERO_RULE
    for pattern, rule in RULES_BY_NAME_PATTERN.items():
        if re.fullmatch(pattern, normalise_name(name)):
            return rule
    return None


def parse_valid_flag(
    valid_flag: int | str, code_names: list[str], flag_names: list[str], column_names: list[str]
) -> dict[str, FlagRule]:
    """Return the rules, by column name, that `valid_flag` (--valid-flag) specifies.

    NAME=N may name any of `column_names`. A bare N applies to `flag_names`, the columns recognised as flags, or else
    to the only one of `code_names`, the columns of integer codes. Raise InputError if it is ambiguous or malformed.
    """
    if isinstance(valid_flag, int):
        if len(code_names) > 1 and not flag_names:
            raise InputError(
                f"{' and '.join(code_names)} may each be a flag; say which, as in"
                f" --valid-flag '{code_names[0]}={valid_flag}'"
            )
        return dict.fromkeys(flag_names or code_names, _create_equality_rule(valid_flag))
    rules = {}
    for assignment in valid_flag.split(","):
        name, _, value = assignment.rpartition("=")
        index = find_name_index(name.strip(), column_names)
        if index is None or not re.fullmatch(r"\s*-?\d+\s*", value):
            raise InputError(
                f"--valid-flag {valid_flag}: write N, or NAME=N with one of:"
                f" {', '.join(column_names) or 'no other column'}"
            )
        rules[column_names[index]] = _create_equality_rule(int(value))
    return rules


def compute_valid_mask(values: np.ndarray, rules: dict[int, FlagRule]) -> np.ndarray:
    """Return a mask, (t, *space), of the vectors in `values` that satisfy all `rules`, keyed by flag column.

    A flag that is NaN throughout a snapshot is ignored there.
    """
    valid_mask = np.ones(values.shape[:-1], bool)
    space_axes = tuple(range(1, values.ndim - 1))
    for index, rule in rules.items():
        flags = values[..., index]
        valid_mask &= rule.is_valid(flags) | np.isnan(flags).all(space_axes, keepdims=True)
    return valid_mask


def _create_equality_rule(code: int) -> FlagRule:
    return FlagRule(f"is {code}", lambda flags: flags == code)
