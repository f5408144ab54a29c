"""Checking that the files or data sets that are joined state the same units, however they spell them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bench.support.errors import InputError

SYMBOL_BY_NAME_PATTERN = {
    "met(?:er|re)s?": "m",
    "sec(?:ond)?s?": "s",
    "min(?:ute)?s?": "min",
    "hours?|hrs?": "h",
    "days?": "d",
    "years?": "yr",
    "grams?": "g",
    "moles?": "mol",
    "pascals?": "Pa",
    "bars?": "bar",
    "newtons?": "N",
    "joules?": "J",
    "watts?": "W",
    "rad(?:ian)?s?": "rad",
    "percent": "%",
    "kelvins?|deg(?:ree)?s?_?k(?:elvin)?": "K",
    "celsius|deg(?:ree)?s?_?c(?:elsius)?": "degC",
    "deg(?:ree)?s?(?:_?(?:e|east|n|north))?": "degree",
    "1|none|unitless|dimensionless|nondimensional": "",
}
SYMBOL_BY_PREFIX = {"kilo": "k", "hecto": "h", "centi": "c", "milli": "m", "micro": "u"}
EQUIVALENT_UNITS = {
    "N": "kg m s-2",
    "Pa": "N m-2",
    "J": "N m",
    "W": "J s-1",
    "Hz": "s-1",
    "mbar": "hPa",
    "mb": "hPa",
}
FACTOR = re.compile(r"(/?)\s*(?:\(([^()]*)\)|([^\W\d]+|%|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?))\^?([-+]?\d+)?")
"""A factor in the syntax of UDUNITS: any division sign, a group or else a name or number, and any exponent."""


@dataclass
class UnitChecker:
    """The first unit that any source stated for each quantity, with which later sources must agree."""

    _first_units: dict[str, tuple[str, object]] = field(default_factory=dict)

    def require_same_units(self, units: Mapping[str, str], source: object) -> None:
        """Record `units`, by quantity, of `source`. Raise InputError if one differs from that of an earlier source."""
        for name, unit in units.items():
            first_unit, first_source = self._first_units.setdefault(name, (unit, source))
            if unit != first_unit and parse_unit(unit) != parse_unit(first_unit):
                raise InputError(
                    f"{name} has the units {unit!r} in {source}, but {first_unit!r} in {first_source};"
                    " convert the values to one unit, and state it in both"
                )


def collect_units(
    attributes: Mapping[str, Mapping[str, str]],
    roles: Mapping[str, str],
    variables: Iterable[tuple[str, str]],
) -> dict[str, str]:
    """Return the units that `attributes` state for the axes, the coordinates in `roles`, and `variables`.

    Each of `variables` is a pair of its key in the result and its key in `attributes`.
    """
    coordinate_names = [*"tzyx", *(name for name, role in roles.items() if role.endswith("coordinate"))]
    keys = {name: name for name in coordinate_names} | dict(variables)
    units = {name: attributes.get(key, {}).get("units", "").strip() for name, key in keys.items()}
    return {name: unit for name, unit in units.items() if unit}


def parse_unit(text: str) -> dict[str, int]:
    """Return the exponent of each symbol in `text`, which is the same for m/s, m s-1 and metres per second."""
    text = re.sub(r"(?i)\bper\b", "/", text).replace("**", "^").replace("°", "deg")
    text = re.sub(r"(?i)\b(deg(?:ree)?s?) +(?=[cken])", r"\1_", text)
    text = text.translate(str.maketrans("⁻¹²³µμ", "-123uu", "{}"))
    exponents: Counter[str] = Counter()
    for division_sign, group, name, exponent in FACTOR.findall(re.sub(r"\^\(([-+]?\d+)\)", r"^\1", text)):
        symbol = _get_symbol(name)
        definition = group or EQUIVALENT_UNITS.get(symbol)
        for base, base_exponent in (parse_unit(definition) if definition else {symbol: 1}).items():
            exponents[base] += base_exponent * int(exponent or 1) * (-1 if division_sign else 1)
    return {symbol: exponent for symbol, exponent in exponents.items() if symbol and exponent}


def _get_symbol(name: str) -> str:
    """Return the symbol of the unit `name`, such as km for kilometres, or `name` if it is not known."""
    prefix = next((prefix for prefix in SYMBOL_BY_PREFIX if name.lower().startswith(prefix)), "")
    for pattern, symbol in SYMBOL_BY_NAME_PATTERN.items():
        if re.fullmatch(pattern, name.lower().removeprefix(prefix)):
            return SYMBOL_BY_PREFIX.get(prefix, "") + symbol
    return name
