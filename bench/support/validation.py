"""Conversion between typed values and the strings or JSON in options and files."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError

from bench.support.errors import InputError

_STRICT_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
"""The configuration of a dataclass whose keys a user types: a misspelt key is an error."""
_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def declare_stored_keys(keys: str, /, *, strict: bool = False, **keys_by_field: str) -> ConfigDict:
    """Return the `__pydantic_config__` of a stored dataclass, which fixes the key of each of its fields.

    `keys` lists, separated by spaces, the keys that equal their field's name. `keys_by_field` gives the others. A field
    without a key raises KeyError, so that renaming one cannot change a file format. With `strict`, unknown keys are
    errors.
    """
    aliases = {key: key for key in keys.split()} | keys_by_field
    config = ConfigDict(alias_generator=aliases.__getitem__, serialize_by_alias=True, validate_by_name=True)
    return config | _STRICT_CONFIG if strict else config


def validate_as[T](target_type: type[T], value: object, origin: object = None) -> T:
    """Return `value` converted to `target_type`, or raise InputError naming the invalid key and any `origin`."""
    try:
        return _get_type_adapter(target_type).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f"{origin}: {format_validation_error(error)}" if origin else format_validation_error(error)
        ) from error


def to_json_values(instance: Any) -> dict[str, JsonValue]:
    """Return the dataclass `instance` as JSON values by stored key, omitting the fields that are at their default."""
    return _get_type_adapter(type(instance)).dump_python(instance, mode="json", exclude_defaults=True)


def format_validation_error(error: ValidationError) -> str:
    """Return the first problem in `error` as one line, with its key and the invalid value."""
    problem = error.errors()[0]
    key_path = ".".join(key for key in problem["loc"] if isinstance(key, str))
    prefix = f"{key_path}: " if key_path else ""
    is_unknown_key = problem["type"] == "unexpected_keyword_argument"
    message = "there is no such option" if is_unknown_key else problem["msg"]
    return f"{prefix}{message} (got {repr(problem['input'])[:80]})"
