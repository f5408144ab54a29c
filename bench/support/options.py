"""Options that are declared once, as dataclass fields, for the command line, cards and `bench.run`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

MAX_COUNT = 10**9
Count = Annotated[int, Field(gt=0, le=MAX_COUNT)]
Index = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Flag:
    """An annotation that exposes a field as a command-line option. Without a `metavar`, the option is a switch."""

    help_text: str
    metavar: str = ""
    is_repeatable: bool = False


def iterate_flags(options_class: type) -> Iterator[tuple[str, Flag, Any]]:
    """Yield (name, flag, default) for each field of the dataclass `options_class` that is annotated with a Flag."""
    for field in fields(options_class):
        for annotation in getattr(field.type, "__metadata__", ()):
            if isinstance(annotation, Flag):
                yield field.name, annotation, field.default


def select_options(options_class: type, options: Mapping[str, object]) -> dict[str, object]:
    """Return the items of `options` that are fields of the dataclass `options_class` and are not None."""
    names = {field.name for field in fields(options_class)}
    return {name: value for name, value in options.items() if name in names and value is not None}


def create_list_splitter(separator: str) -> BeforeValidator:
    """Return a validator that lets a tuple field accept a string of items joined by `separator`."""

    def split_string(value: object) -> object:
        return [item.strip() for item in value.split(separator)] if isinstance(value, str) else value

    return BeforeValidator(split_string)
