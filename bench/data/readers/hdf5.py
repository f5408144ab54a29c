"""Reader for HDF5 files: a public collection's layout, NetCDF-4, or datasets with or without dimension scales."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.dimensions import POLAR_DIMENSIONS, complete_axes, infer_dimension_axis
from bench.data.readers.hdf5_layouts import read_collection_layout
from bench.data.readers.names import is_time_name
from bench.data.readers.numbered_groups import classify_numbered_groups
from bench.data.readers.unlabelled_arrays import TIME_STEP_NAME, classify_arrays


def read_hdf5(path: Path, config: DatasetConfig) -> FileContents:
    """Open the HDF5 file at `path` lazily. Root attributes that `config.inputs` names become scalars."""
    file = h5py.File(path)
    contents = _read_contents(file, path, config)
    input_attributes = {name: file.attrs[name] for name in config.inputs if name in file.attrs}
    return replace(contents, scalars=input_attributes | contents.scalars)


def _read_contents(file: h5py.File, path: Path, config: DatasetConfig) -> FileContents:
    """Detect the convention that `file` follows, and return its contents under that convention."""
    if contents := read_collection_layout(file):
        return contents
    datasets: dict[str, h5py.Dataset] = {}
    file.visititems(
        lambda name, item: datasets.update({name: item}) if isinstance(item, h5py.Dataset) else None
    )
    if any("_Netcdf4Dimid" in dataset.attrs for dataset in datasets.values()):
        from bench.data.readers.cf.netcdf import read_netcdf  # xarray is slow to import

        return read_netcdf(path, config)
    labelled_names = [
        name
        for name, dataset in datasets.items()
        if {"DIMENSION_LIST", "DIMENSION_LABELS"} & set(dataset.attrs)
    ]
    if labelled_names:
        fields = [_build_labelled_field(name, datasets[name]) for name in labelled_names]
        excluded_fields = [
            Field(
                name,
                dataset,
                exclusion_reason="a dimension scale" if dataset.is_scale else "has no dimension scales",
            )
            for name, dataset in datasets.items()
            if name not in labelled_names and dataset.shape
        ]
        cartesian = not any(POLAR_DIMENSIONS & set(field.dimensions) for field in fields)
        scalars = {name: dataset for name, dataset in datasets.items() if dataset.shape == ()}
        return FileContents(fields + excluded_fields, cartesian=cartesian, scalars=scalars)
    time_attributes = {
        name: np.asarray(value)
        for name, value in file.attrs.items()
        if is_time_name(name) or TIME_STEP_NAME.fullmatch(name)
    }
    names_stored_array = any(name in datasets for name in config.variables)
    return (classify_arrays if names_stored_array else classify_numbered_groups)(
        {**time_attributes, **datasets}
    )


def _build_labelled_field(name: str, dataset: h5py.Dataset) -> Field:
    """Return `dataset` as a field, with axes and coordinates from its dimension labels and scales.

    If a dimension has several scales, use the first that is named like a time, or else the first.
    """
    dimension_names, coordinates = [], []
    for dimension in dataset.dims:
        scales = sorted(dimension.values(), key=lambda scale: not is_time_name(scale.name))
        numeric_scales = [scale for scale in scales if scale.dtype.kind in "fiu"]
        dimension_names.append(dimension.label or (scales[0].name.rpartition("/")[2] if scales else ""))
        coordinates.append(numeric_scales[0][()] if numeric_scales else None)
    axes = "".join(map(infer_dimension_axis, dimension_names, dataset.shape, strict=True))
    return Field(
        name,
        dataset,
        complete_axes(axes, dataset.shape, dimension_names, coordinates),
        dimensions=tuple(dimension_names),
        dimension_coordinates=tuple(coordinates),
        exclusion_reason="" if np.all(dataset.attrs.get("grid_space", True)) else "spectral coefficients",
    )
