"""Converting arrays to xarray objects with a data set's names, coordinates and units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data.dataset import FlowDataset

RESERVED_NAMES = (
    "time",
    "lead",
    "member",
    "window",
    "horizon",
    "first_target",
    "mode",
    "energy",
    "frequency",
    "growth_rate",
    "amplitude",
)
"""The names of the non-spatial dimensions and coordinates in exported data sets, which no variable may take."""


@dataclass(frozen=True)
class XarrayLabels:
    """The metadata needed to convert arrays of shape (..., *space, c) to an xarray data set."""

    axes: str
    variables: tuple[str, ...]
    coordinates: dict[str, np.ndarray]
    """The coordinates by axis letter; for scattered points, the x, y and z of each point."""
    attributes: dict[str, dict[str, str]]

    @classmethod
    def from_dataset(cls, dataset: FlowDataset) -> XarrayLabels:
        """Return the labels of `dataset`."""
        layout = dataset.layout
        if layout.points is None:
            coordinates = dict(zip(dataset.axes, layout.coordinates, strict=False))
        else:
            coordinates = dict(zip("xyz", layout.points.T, strict=False))
        return cls(dataset.axes, layout.variables, coordinates, dataset.attributes)

    @property
    def netcdf_names(self) -> list[str]:
        """The variables' names, made valid for NetCDF and distinct from each other and from the coordinates'."""
        names: list[str] = []
        for variable in self.variables:
            name = re.sub(r"^\W|[/\x00-\x1f]|\s$", "_", variable)
            while name in (*names, *self.axes, *self.coordinates, *RESERVED_NAMES):
                name += "_"
            names.append(name)
        return names

    def to_xarray(
        self,
        leading_dimensions: tuple[str, ...],
        arrays_by_suffix: Mapping[str, np.ndarray],
        **coordinates: Any,
    ) -> Any:
        """Return an xarray data set with a variable NAME + suffix for each column of each of `arrays_by_suffix`.

        The arrays have the shape (*leading_dimensions, *space, c). `coordinates` are added to the spatial ones.
        """
        import xarray as xr

        for axis, axis_values in self.coordinates.items():
            dimension = axis if axis in self.axes else "n"
            coordinates[axis] = (dimension, axis_values, self.attributes.get(axis))
        variables: dict[str, Any] = {}
        for suffix, values in arrays_by_suffix.items():
            for index, name in enumerate(self.netcdf_names):
                name += suffix
                while suffix and name in (*self.netcdf_names, *variables):
                    name += "_"
                attributes = self.attributes.get(self.variables[index])
                variables[name] = ((*leading_dimensions, *self.axes), values[..., index], attributes)
        return xr.Dataset(variables, coordinates)
