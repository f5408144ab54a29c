"""Finding the columns of a table that give the positions of its points."""

import re

import numpy as np

from bench.data.readers.dimensions import infer_dimension_axis
from bench.data.readers.lattice import Lattice
from bench.data.readers.names import infer_coordinate_axis, infer_velocity_direction, normalise_name
from bench.data.readers.tables.table import UNIT_SUFFIX, Columns
from bench.support.errors import InputError

LENGTH_UNIT = re.compile(r"[\[(][mcµu]?m[\])]")
GEOGRAPHIC_NAMES = {
    "x": re.compile(r"(?:lon|long|lng|longitude)(?:deg(?:rees)?)?"),
    "y": re.compile(r"(?:lat|latitude)(?:deg(?:rees)?)?"),
}
GEOGRAPHIC_ATTRIBUTES = {"x": {"units": "degrees_east"}, "y": {"units": "degrees_north"}}


def find_coordinate_columns(columns: Columns, snapshot_rows: np.ndarray | slice) -> dict[str, str]:
    """Return the names of the coordinates in `columns`, by axis letter in the order x, y, z.

    A name with a length unit takes precedence over an index or a pixel, and x or y over longitude and latitude.
    If the names identify fewer than two axes, leading columns that span a lattice in `snapshot_rows` are used.
    """
    name_by_axis: dict[str, str] = {}
    for name in sorted(columns, key=lambda name: not LENGTH_UNIT.search(name)):
        if axis := infer_coordinate_axis(UNIT_SUFFIX.sub("", name)):
            name_by_axis.setdefault(axis, name)
    if not name_by_axis.keys() & {"x", "y"}:
        name_by_axis |= _find_geographic_columns(columns)
    if len(name_by_axis) < 2:
        candidates = [
            name
            for name, values in columns.items()
            if values.ndim == 1
            and not infer_velocity_direction(name)
            and infer_dimension_axis(name, 2) != "r"
        ][:4]
        for start in range(min(2, len(candidates) - 1)):
            leading_values = np.column_stack([columns[name][snapshot_rows] for name in candidates[start:]])
            if axis_count := count_lattice_columns(leading_values, len(columns) - start - 1):
                return dict(zip("xyz", candidates[start : start + axis_count], strict=False))
    return dict(sorted(name_by_axis.items()))


def _find_geographic_columns(columns: Columns) -> dict[str, str]:
    """Return the names of the longitude, as x, and the latitude, as y, in `columns`; empty without a latitude."""
    name_by_axis = {
        axis: name for name in reversed(columns) for axis in "xy" if has_geographic_name(name, axis)
    }
    return name_by_axis if "y" in name_by_axis else {}


def has_geographic_name(name: str, axis: str) -> bool:
    """Return whether `name` denotes the longitude, if `axis` is x, or the latitude, if it is y."""
    pattern = GEOGRAPHIC_NAMES.get(axis)
    return bool(pattern and pattern.fullmatch(normalise_name(UNIT_SUFFIX.sub("", name))))


def count_lattice_columns(values: np.ndarray, max_count: int) -> int:
    """Return how many leading columns of `values` span a lattice: 2 or 3, at most `max_count`, or 0 if none do."""
    for column_count in range(2, min(3, max_count, values.shape[1]) + 1):
        lattice = Lattice.from_points(values[:, :column_count])
        if lattice and len(lattice.coordinates) > 1:
            return column_count
    return 0


def stack_points(coordinates: Columns, is_geographic: bool) -> np.ndarray:
    """Return `coordinates`, keyed by axis letter, as a row per point with x, y and z in columns 0, 1 and 2.

    An absent axis before the last one is 0. With `is_geographic`, a region stays whole where longitudes wrap around.
    """
    last_axis = max(coordinates)
    zeros = np.zeros_like(coordinates[last_axis])
    points = np.column_stack([coordinates.get(axis, zeros) for axis in "xyz" if axis <= last_axis])
    if is_geographic:
        if len(invalid_latitudes := points[abs(points[:, 1]) > 90, 1]):
            raise InputError(
                f"the latitude {invalid_latitudes[0]:g} is outside -90 to 90 degrees; correct it or, if the"
                " coordinates are not geographic, name them x and y"
            )
        longitudes = np.unique(points[:, 0])
        for western_end in longitudes[:-1][np.diff(longitudes) > 180]:
            points[points[:, 0] <= western_end, 0] += 360
    return points
