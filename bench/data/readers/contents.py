"""The types in which a reader returns a file's arrays and metadata."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

SPATIAL_AXES = "zyxn"
"""The letters of the spatial axes; n indexes scattered points."""
UNKNOWN_AXIS = "?"
"""The placeholder letter of an axis that the file does not identify."""
SINGLETON_AXIS = "1"
"""The placeholder letter of an axis of length one, which is dropped."""


class Geometry(NamedTuple):
    """The geometry of one field of a file. Each member replaces or refines its namesake in `FileContents`."""

    points: np.ndarray | None
    attributes: dict[str, dict[str, str]]
    cartesian: bool
    cell_sizes: Callable[[], np.ndarray] | None
    measured_axes: str


@dataclass(frozen=True)
class Field:
    """One numeric array or table column of a file."""

    name: str
    array: Any
    """Any object with a shape, a dtype and basic slicing."""
    axes: str = ""
    """One axis letter per dimension, or empty if the file identifies no axis."""
    components: tuple[str, ...] = ()
    """The names along the component axis, if the file has them."""
    anonymous: bool = False
    """Whether `name` is only the file's name, which --variables may replace."""
    dimensions: tuple[str, ...] = ()
    """The names of the dimensions, or empty if they are unnamed."""
    dimension_coordinates: tuple[np.ndarray | None, ...] = ()
    """The coordinates along each named dimension."""
    exclusion_reason: str = ""
    """Why the array is not a variable, such as "a coordinate". If set, it is read only if --variables names it."""
    standard_name: str = ""
    """The CF standard name, which may identify the array as a vector component."""
    describe_geometry: Callable[[str], Geometry] | None = None
    """For a file whose fields may lie on different grids, a function from this one's final axes to its geometry."""


class TimeUnits(NamedTuple):
    """The length of a file's time unit in seconds, and the epoch of its times in seconds after 1970-01-01."""

    unit_seconds: float
    epoch_seconds: float


@dataclass(frozen=True)
class FileContents:
    """The arrays and metadata of one file."""

    fields: list[Field]
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)
    """Coordinates by axis letter. Times may have one row per trajectory; a single snapshot's have shape (1,)."""
    points: np.ndarray | None = None
    """The positions of scattered points, one row per point."""
    time_step: float | None = None
    """The time between snapshots, for a file that stores no times."""
    time_units: TimeUnits | None = None
    periodic: str = ""
    """The letters of the periodic axes."""
    cartesian: bool = True
    is_table: bool = False
    roles: dict[str, str] = field(default_factory=dict)
    """A description of each array or column that is not in `fields`, by name."""
    notes: tuple[str, ...] = ()
    scalars: dict[str, Any] = field(default_factory=dict)
    """The scalar values that are not in `fields`, which --inputs can select."""
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)
    """Units and other descriptive attributes, by axis letter or field name."""
    cell_sizes: Callable[[], np.ndarray] | None = None
    """A function that computes the size of each cell, (*space); for a mesh, one per row of `points`."""
    measured_axes: str = "n"
    """The axes whose extent `cell_sizes` includes. The coordinates give the widths along the others."""


TimedContents = dict[float, Callable[[], FileContents]]
"""A loader for each snapshot by time, for a format that lists its times and reads one snapshot per call."""


@dataclass(frozen=True)
class LazyArray:
    """An array whose values `read` returns on demand, for an index with an integer or a slice per dimension."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[tuple[Any, ...]], np.ndarray]

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        return self.read(index)


class LazyStack:
    """A lazy view of equally shaped arrays, stacked along a new first axis."""

    def __init__(self, arrays: list[Any]):
        shapes = {array.shape for array in arrays}
        if len(shapes) != 1:
            raise ValueError(f"the arrays differ in shape: {', '.join(sorted(map(format_shape, shapes)))}")
        self.arrays = arrays
        self.shape = (len(arrays), *arrays[0].shape)
        self.dtype = np.result_type(*{array.dtype for array in arrays})

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        if isinstance(index[0], slice):
            return np.array([array[index[1:]] for array in self.arrays[index[0]]], self.dtype)
        return self.arrays[index[0]][index[1:]]


def read_full_array(array: Any) -> np.ndarray:
    """Read all of `array`, which may be lazy, and return it as a NumPy array."""
    return np.asarray(array[(slice(None),) * len(array.shape)])


def format_shape(shape: Iterable[int]) -> str:
    """Format `shape` for a message, as in 35×50."""
    return "×".join(map(str, shape))
