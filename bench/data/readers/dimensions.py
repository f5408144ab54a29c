"""Inference of a dimension's axis from its name, for dimensions that no attribute identifies."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from bench.data.readers.contents import SINGLETON_AXIS, UNKNOWN_AXIS

GEOGRAPHIC_PATTERNS = {"x": r"[nr]?lon(gitude)?", "y": r"[nr]?lat(itude)?"}
AXIS_PATTERNS = {
    "t": r"t|times?|time_?step|step|frame|snapshot|\w+_time|time_\w+",
    "n": r"n|ncol|nod2|nele|(n?mesh[a-z\d]*_)?n?_?(point|node|cell|elem|element|face|edge|station|probe|sensor)s?",
    "c": r"c|comp|components?|channel|variables?",
    "r": r"runs?|(ens(emble)?_?)?members?(_id)?|ens(emble)?|number|reali[sz]ations?|sample|trajectory|cases?|seed",
    # A suffix gives the position on a staggered grid, as in xc, x_faa and xi_rho.
    "x": rf"n?x([a-z]|p1|_\w+)?|(xi|west_east)(_\w+)?|{GEOGRAPHIC_PATTERNS['x']}",
    "y": rf"(?!yr)n?y([a-z]|p1|_\w+)?|(eta|south_north)(_\w+)?|{GEOGRAPHIC_PATTERNS['y']}",
    "z": r"n?z([a-z1]|p1|_\w+)?|bottom_top(_\w+)?|s_(rho|w)|depth[tuvw]?|height|altitude"
    r"|([inp]|sig|nvert|pressure_|model_|mesh\w*_n?)?(lev(el)?|lay(er)?)s?",
}
INDEX_DIMENSIONS = {"i", "j", "k", "row", "col", "column"}
RADIAL_DIMENSIONS = {"r", "radius"}
POLAR_DIMENSIONS = RADIAL_DIMENSIONS | {"phi", "theta", "azimuth"}


def infer_dimension_axis(dimension: str, size: int) -> str:
    """Return the axis letter that the name `dimension` implies, or else the placeholder letter for `size`."""
    for axis, pattern in AXIS_PATTERNS.items():
        if re.fullmatch(pattern, dimension.lower()):
            return axis
    return _get_placeholder_axis(size)


def is_geographic(dimension: str) -> bool:
    """Return whether the name `dimension` denotes a latitude or a longitude."""
    return bool(re.fullmatch("|".join(GEOGRAPHIC_PATTERNS.values()), dimension.lower()))


def complete_axes(
    axes: str,
    shape: tuple[int, ...],
    dimensions: Sequence[str],
    coordinates: Sequence[np.ndarray | None],
    spatial_dimensions: Collection[str] = (),
) -> str:
    """Return the `axes` of one array without ambiguous letters, and with x, y or z for other spatial `dimensions`.

    Those are `spatial_dimensions`, and the grid indices and polar directions that have `coordinates`. Coordinates
    alone are no evidence, as ensemble members and parameter values have them too.
    """
    has_grid = bool(set(axes) & set("xy"))
    letters = [
        _get_placeholder_axis(size) if axes.count(axis) > 1 or (axis == "n" and has_grid) else axis
        for axis, size in zip(axes, shape, strict=True)
    ]
    if "n" in letters:
        unused_axes = [] if "z" in letters else ["z"]
    else:
        unused_axes = [axis for axis in "xyz" if axis not in letters]
    names = [dimension.lower() for dimension in dimensions]
    polar_names = POLAR_DIMENSIONS if len(POLAR_DIMENSIONS & set(names)) > 1 else RADIAL_DIMENSIONS
    for index, values in reversed(list(enumerate(coordinates))):
        has_spatial_name = values is not None and (
            names[index] in polar_names or (names[index] in INDEX_DIMENSIONS and (np.diff(values) == 1).all())
        )
        is_spatial = has_spatial_name or dimensions[index] in spatial_dimensions
        if letters[index] == UNKNOWN_AXIS and is_spatial and unused_axes:
            letters[index] = unused_axes.pop(0)
    return "".join(letters)


def _get_placeholder_axis(size: int) -> str:
    return SINGLETON_AXIS if size == 1 else UNKNOWN_AXIS
