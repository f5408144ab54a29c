"""The meaning of the `units` and `standard_name` attributes of coordinates."""

import math
import re
from collections.abc import Mapping
from typing import Any

METRES_BY_UNIT_PATTERN = {
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 1e-2,
    r"mm|millimet(er|re)s?": 1e-3,
    r"[uµμ]m|micromet(er|re)s?|microns?": 1e-6,
    r"ft|foot|feet": 0.3048,
    r"in|inch(es)?": 0.0254,
}
PRESSURE_UNITS = re.compile(r"hpa|mb|(m|milli|d|deci)bars?")


def get_units(attributes: Mapping[Any, Any]) -> str:
    """Return the units in `attributes` in lower case, or an empty string."""
    return str(attributes.get("units", "")).strip().lower()


def parse_length_units(units: str) -> float | None:
    """Return the length of `units` in metres, or None if it is not a known unit of length."""
    for pattern, metres in METRES_BY_UNIT_PATTERN.items():
        if re.fullmatch(pattern, units):
            return metres
    return None


def has_spatial_units(attributes: Mapping[Any, Any]) -> bool:
    """Return whether a coordinate's `attributes` give it the units of a length or of a pressure level."""
    units = get_units(attributes)
    return bool(parse_length_units(units) or PRESSURE_UNITS.fullmatch(units))


def is_latitude(attributes: Mapping[Any, Any]) -> bool:
    """Return whether `attributes` describe a latitude, about the true pole or a rotated one."""
    has_units = re.fullmatch(r"degrees?[_ ]?n(orth)?", get_units(attributes))
    return bool(has_units) or attributes.get("standard_name") in ("latitude", "grid_latitude")


def is_longitude(attributes: Mapping[Any, Any]) -> bool:
    """Return whether `attributes` describe a longitude, about the true pole or a rotated one."""
    has_units = re.fullmatch(r"degrees?[_ ]?e(ast)?", get_units(attributes))
    return bool(has_units) or attributes.get("standard_name") in ("longitude", "grid_longitude")


def get_degrees_per_unit(attributes: Mapping[Any, Any]) -> float:
    """Return the factor that converts an angle with these `attributes` to degrees."""
    return math.degrees(1) if get_units(attributes).startswith("rad") else 1.0
