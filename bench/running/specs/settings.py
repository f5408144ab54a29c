"""Parsing of a forecaster's settings, which are its constructor's arguments, and of grids of their values."""

import inspect
import itertools
import math
from annotationlib import Format
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError

from bench.support.errors import InputError
from bench.support.validation import format_validation_error

NumberOrText = Annotated[int | float | str, Field(union_mode="left_to_right")]
Grid = Mapping[str, Iterable[object]]
MAX_COMBINATION_COUNT = 1000


def parse_grid(raw_grid: Grid) -> dict[str, list[object]]:
    """Return `raw_grid` with each value as a list, from an iterable or from text such as "1,2,3".

    Raise InputError if a list is empty, or if one forecaster has more than MAX_COMBINATION_COUNT combinations.
    """
    grid: dict[str, list[object]] = {}
    for name, values in raw_grid.items():
        if isinstance(values, str):
            values = [part.strip() for part in values.split(",") if part.strip()]
        grid[name] = (
            list(itertools.islice(values, MAX_COMBINATION_COUNT + 1)) if isinstance(values, Iterable) else []
        )
        if not grid[name]:
            raise InputError(f"{name} needs a list of values, as in {name}=1,2,3")
    for subgrid in split_grid(grid).values():
        if math.prod(map(len, subgrid.values())) > MAX_COMBINATION_COUNT:
            raise InputError(
                f"{' and '.join(grid)} may have at most {MAX_COMBINATION_COUNT} values or combinations"
            )
    return grid


def split_grid(grid: Mapping[str, list[object]]) -> dict[str, dict[str, list[object]]]:
    """Return the entries of `grid` by forecaster name, with their keys unchanged. Keys without a dot go under ""."""
    subgrids: dict[str, dict[str, list[object]]] = {}
    for name, values in grid.items():
        subgrids.setdefault(name.rpartition(".")[0], {})[name] = values
    return subgrids


def expand_grid(grid: Grid) -> list[dict[str, object]]:
    """Return every combination of the values in `grid`. An empty grid has one combination, which is empty."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def group_by_forecaster(
    option: str, values_by_key: Mapping[str, Any], forecaster_names: list[str]
) -> dict[str, dict[str, Any]]:
    """Return `values_by_key`, such as {"pod.rank": 8}, as {"pod": {"rank": 8}}, with all of `forecaster_names`.

    Raise InputError, which names the command-line `option`, if a key refers to any other forecaster.
    """
    groups: dict[str, dict[str, Any]] = {name: {} for name in forecaster_names}
    for key, value in values_by_key.items():
        name, _, setting = key.rpartition(".")
        if name not in groups:
            raise InputError(f"{option} {key}: write FORECASTER.SETTING=VALUE for one of {', '.join(groups)}")
        groups[name][setting] = value
    return groups


def get_constructor_parameters(forecaster_class: type) -> dict[str, inspect.Parameter]:
    """Return the constructor parameters of `forecaster_class` by name, without *args and **kwargs."""
    try:
        parameters = list(inspect.signature(forecaster_class, eval_str=True).parameters.values())
    except NameError:  # an annotation uses a name that is imported only for type checking
        signature = inspect.signature(forecaster_class, annotation_format=Format.STRING)
        parameters = [
            parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
        ]
    variadic_kinds = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return {parameter.name: parameter for parameter in parameters if parameter.kind not in variadic_kinds}


def parse_setting(forecaster_class: type, forecaster_name: str, setting: str, value: Any) -> object:
    """Return `value` as the type that `forecaster_class` declares for `setting`, or else as the type of its default.

    Raise InputError, which names `forecaster_name`, for an unknown setting or an invalid value.
    """
    parameters = get_constructor_parameters(forecaster_class)
    option = f"--set {forecaster_name}.{setting}"
    if setting not in parameters:
        raise InputError(f"{option}: {forecaster_name} has the settings: {', '.join(parameters) or 'none'}")
    parameter = parameters[setting]
    if parameter.annotation is not parameter.empty:
        expected_type = parameter.annotation
    elif parameter.default is None or parameter.default is parameter.empty:
        expected_type = NumberOrText
    else:
        expected_type = type(parameter.default)
    try:
        return TypeAdapter(expected_type).validate_python(value.item() if hasattr(value, "item") else value)
    except ValidationError as error:
        raise InputError(f"{option}: {format_validation_error(error)}") from error
    except PydanticUserError as error:
        raise InputError(f"{option} cannot be given as text; pass an instance to bench.run") from error
