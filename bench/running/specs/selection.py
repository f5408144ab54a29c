"""Parsing of the user's selection of forecasters: names, paths, labels, classes and instances."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

from bench.support.errors import InputError
from forecasters.core.interface import Forecaster
from forecasters.registry import ENTRY_POINT_GROUP, FORECASTERS

Target = str | Forecaster | type[Forecaster]
ForecasterSelection = Target | Sequence[Target] | Mapping[str, Target]


class NamedTarget(NamedTuple):
    """One forecaster in a selection, with the name by which settings and reports refer to it."""

    name: str
    target: str | Forecaster
    is_user_label: bool
    """Whether the user chose `name`. Otherwise it is derived from `target`."""


def parse_selection(selection: ForecasterSelection) -> list[NamedTarget]:
    """Return the forecasters in `selection`: one target, comma-separated text, a sequence, or a mapping by label."""
    if isinstance(selection, Mapping):
        return [NamedTarget(label, _instantiate_target(target), True) for label, target in selection.items()]
    if isinstance(selection, str):
        selection = [part.strip() for part in selection.split(",") if part.strip()]
    elif isinstance(selection, Forecaster | type):
        selection = [selection]
    return [_split_label(_instantiate_target(target)) for target in selection]


def resolve_target(target: str) -> str:
    """Return `target` in canonical form: a built-in name, package.module:Class, or FILE.py:Class with an absolute path.

    The name of an entry point resolves to its class path. Raise InputError for an unknown name.
    """
    if target in FORECASTERS:
        return target
    if ":" in target:
        location, _, class_name = target.rpartition(":")
        return f"{Path(location).expanduser().resolve()}:{class_name}" if location.endswith(".py") else target
    class_paths = {
        entry_point.name: entry_point.value for entry_point in entry_points(group=ENTRY_POINT_GROUP)
    }
    if target not in class_paths:
        valid_names = [*FORECASTERS, *class_paths]
        close_matches = difflib.get_close_matches(target, valid_names, 1)
        hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
        raise InputError(
            f"there is no forecaster {target!r}; choose among {', '.join(valid_names)}, or give FILE.py:Class.{hint}"
        )
    return class_paths[target]


def _instantiate_target(target: object) -> str | Forecaster:
    """Return `target` if it is a name or a forecaster, or an instance with default settings if it is a class."""
    if isinstance(target, type) and issubclass(target, Forecaster):
        try:
            return target()
        except TypeError as error:
            raise InputError(f"cannot construct {target.__name__} ({error}); pass an instance") from error
    if not isinstance(target, str | Forecaster):
        raise InputError(
            f"{target!r} is not a forecaster; pass a name or an instance of a forecasters.Forecaster subclass"
        )
    return target


def _split_label(target: str | Forecaster) -> NamedTarget:
    """Split `target` if it is LABEL=TARGET and not an existing path that contains "=". Otherwise derive a name."""
    can_have_label = isinstance(target, str) and not os.path.isfile(target.rpartition(":")[0])
    if can_have_label and (match := re.fullmatch(r"([^=]+?)\s*=\s*(.+)", str(target))):
        return NamedTarget(match[1], match[2], True)
    return NamedTarget(_derive_name(target), target, False)


def _derive_name(target: str | Forecaster) -> str:
    """Return the registry name of `target` if it has one, or else an instance's `name`, or else the class name."""
    if isinstance(target, str):
        return target.rpartition(":")[2]
    class_path = f"{type(target).__module__}:{type(target).__name__}"
    for name, entry in FORECASTERS.items():
        if f"forecasters.{entry.path}" == class_path:
            return name
    return str(getattr(target, "name", type(target).__name__))
