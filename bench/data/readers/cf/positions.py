"""The auxiliary coordinates of a CF data set: the positions of scattered points, and of a curvilinear grid's cells."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bench.data.readers.names import infer_coordinate_axis
from bench.data.readers.units import get_degrees_per_unit, is_latitude, is_longitude

GEOGRAPHIC_NAME = re.compile(r"(?:nav_|geo|grid_?|x)?(lat|lon)(?:g?itude|g$)?(?:[ctuv]|cell|_\w+)?")
MESH_COORDINATE_NAME = re.compile(r"([xy])c|\w*(?:node|face|edge)_([xy])")
PROJECTED_AXES = {"projection_x_coordinate": "x", "projection_y_coordinate": "y"}


class Position(NamedTuple):
    """A variable that gives positions along one axis."""

    name: Hashable
    axis: str
    is_geographic: bool
    variable: xr.Variable

    def read_values(self) -> np.ndarray:
        """Return the positions, in degrees if they are geographic."""
        values = self.variable.values
        return values * get_degrees_per_unit(self.variable.attrs) if self.is_geographic else values


def find_positions(dataset: xr.Dataset, time_dimensions: Sequence[Hashable]) -> list[Position]:
    """Return the auxiliary positions in `dataset`, each at the first index of any of `time_dimensions`."""
    positions = []
    for name, variable in dataset.variables.items():
        if name in dataset.dims or variable.dtype.kind not in "fiu" or not variable.size:
            continue
        first_time = {dimension: 0 for dimension in variable.dims if dimension in time_dimensions}
        # A field may be named like a position, so a name is evidence only for an array without a time axis.
        axis, is_geographic = _infer_position_axis("" if first_time else str(name), variable)
        if axis and variable.ndim - len(first_time) in (1, 2):
            positions.append(Position(name, axis, is_geographic, variable.isel(first_time)))
    return positions


def _infer_position_axis(name: str, variable: xr.Variable) -> tuple[str | None, bool]:
    """Return the axis along which `variable`, called `name`, gives positions, and whether they are geographic."""
    if is_latitude(variable.attrs) or is_longitude(variable.attrs):
        return "y" if is_latitude(variable.attrs) else "x", True
    if axis := PROJECTED_AXES.get(str(variable.attrs.get("standard_name"))):
        return axis, False
    if match := GEOGRAPHIC_NAME.fullmatch(name.lower()):
        return "y" if match[1] == "lat" else "x", True
    if match := MESH_COORDINATE_NAME.fullmatch(name.lower()):
        return match[1] or match[2], False
    return infer_coordinate_axis(name), False


def select_positions(
    positions: list[Position], variable: xr.Variable, dimensions: set[Hashable]
) -> dict[str, Position]:
    """Return, by axis, the one system of `positions`, planar or geographic, that locates `variable` on `dimensions`.

    FVCOM writes both, and fills an unused one with zeros. Otherwise the `coordinates` attribute decides.
    """
    declared_names = str((variable.encoding | variable.attrs).get("coordinates", "")).split()
    candidates = sorted(
        (position for position in positions if set(position.variable.dims) == dimensions),
        key=lambda position: position.name in declared_names,
    )
    systems = [
        {position.axis: position for position in candidates if position.is_geographic == is_geographic}
        for is_geographic in (False, True)
    ]
    if not all(systems):
        return systems[0] or systems[1]

    def compute_priority(system: dict[str, Position]) -> tuple[bool, bool, bool]:
        return (
            any(position.variable.values.any() for position in system.values()),
            len(system) > 1,
            any(position.name in declared_names for position in system.values()),
        )

    return max(systems, key=compute_priority)
