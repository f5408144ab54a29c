"""The factors that make a grid's coordinates consistent with each other and with its vector, for derivatives."""

import re

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.readers.units import get_units, parse_length_units


def compute_coordinate_scales(
    lazy_dataset: LazyDataset, vector_columns: dict[str, int]
) -> tuple[float, ...] | None:
    """Return a factor for each space axis of `lazy_dataset`, or None if its attributes rule out derivatives.

    The scaled coordinates share one unit, and increase in the direction of the components in `vector_columns`.
    """
    attributes = lazy_dataset.attributes
    components = {
        direction: attributes.get(lazy_dataset.columns[index].array_name, {})
        for direction, index in vector_columns.items()
        if direction in lazy_dataset.sizes
    }
    if len({_normalise_units(get_units(component)) for component in components.values()} - {""}) > 1:
        return None
    units = {axis: get_units(attributes.get(axis, {})) for axis in lazy_dataset.sizes}
    if any(unit.startswith("deg") for unit in units.values()):
        return None
    scales = dict.fromkeys(units, 1.0)
    if len(set(units.values()) - {""}) > 1:
        for axis, unit in units.items():
            if not (metres := parse_length_units(unit)):
                return None
            scales[axis] = metres
    if "z" in components:
        axis_direction = attributes.get("z", {}).get("positive", "").lower()
        component_direction = _find_vertical_direction(components["z"])
        if axis_direction == "down" and not component_direction:  # conventions differ
            return None
        if axis_direction and component_direction and axis_direction != component_direction:
            scales["z"] *= -1
    return tuple(scales.values())


def _normalise_units(units: str) -> str:
    """Return a velocity's `units` in a form that is the same for m/s, m s-1, m s**-1 and meter second-1."""
    return re.sub(r"(?<=m)et(er|re)s?|(?<=s)ec(ond)?s?|per|-1|[\s/.*^]", "", units)


def _find_vertical_direction(attributes: dict[str, str]) -> str:
    """Return "up" or "down" if the `attributes` of a vertical component state its direction, and otherwise ""."""
    match = re.search(
        r"(up|down)ward", f"{attributes.get('standard_name')} {attributes.get('long_name')}".lower()
    )
    return match[1] if match else attributes.get("positive", "").lower()
