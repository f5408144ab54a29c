"""Readers for NetCDF files and Zarr stores, whose groups are each a CF data set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import xarray as xr

from bench.data.config import DatasetConfig
from bench.data.readers.cf.groups import merge_groups
from bench.data.readers.cf.truncation import require_complete_netcdf
from bench.data.readers.cf.xarray_objects import from_xarray
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.unlabelled_arrays import classify_arrays
from bench.support.errors import import_extra

NO_TIME_DECODING: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def read_netcdf(path: Path, config: DatasetConfig) -> FileContents:
    """Open the NetCDF file at `path` lazily, without decoding its times. `config.variables` may select a group."""
    require_complete_netcdf(path)
    root = xr.backends.NetCDF4DataStore.open(str(path))
    stores = {"": root} | {
        name: xr.backends.NetCDF4DataStore.open(str(path), group=name)
        for name in _iterate_group_paths(root.ds)
    }
    datasets = {
        name: xr.open_dataset(store, cache=False, **NO_TIME_DECODING) for name, store in stores.items()
    }
    return _convert_groups(datasets, stores, config.variables)


def _iterate_group_paths(parent: Any) -> Iterator[str]:
    """Yield the path, without a leading slash, of every group below the netCDF4 group `parent`."""
    for group in parent.groups.values():
        yield group.path.lstrip("/")
        yield from _iterate_group_paths(group)


def read_zarr(path: Path, config: DatasetConfig) -> FileContents:
    """Open the Zarr store at `path`: a single array, or groups with or without dimension names."""
    zarr = import_extra("zarr", "zarr")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return FileContents([Field(path.stem, root, anonymous=True)])
    arrays = {
        name: item for name, item in sorted(root.members(max_depth=None)) if isinstance(item, zarr.Array)
    }
    labelled_groups = {
        name.rpartition("/")[0]
        for name, array in arrays.items()
        if "_ARRAY_DIMENSIONS" in array.attrs or getattr(array.metadata, "dimension_names", None)
    }
    if not labelled_groups:
        return classify_arrays(arrays)
    datasets = {
        group: _open_zarr_group(path, group, root.metadata.zarr_format) for group in sorted(labelled_groups)
    }
    return _convert_groups(datasets, {}, config.variables)


def _open_zarr_group(path: Path, group: str, zarr_format: int) -> xr.Dataset:
    """Open `group` of the store at `path`, which has the version `zarr_format`, lazily."""
    dataset = xr.open_zarr(path, group=group or None, chunks=None, consolidated=False, decode_cf=False)
    for variable in dataset.variables.values():
        # Format 2 uses one fill value for missing data and unwritten chunks, and zarr-python defaults it to 0.
        is_packed = variable.attrs.keys() & {"scale_factor", "add_offset"}
        if zarr_format == 2 and variable.attrs.get("_FillValue") == 0 and not is_packed:
            del variable.attrs["_FillValue"]
    dataset = xr.decode_cf(dataset, **NO_TIME_DECODING)
    return dataset[[*sorted(dataset.data_vars, key=str), *dataset.coords]]  # a store's order is arbitrary


def _convert_groups(
    datasets: dict[str, xr.Dataset], netcdf_stores: dict[str, Any], requested_names: Sequence[str]
) -> FileContents:
    """Return the contents of `datasets`, by group path, with the path before each name. Ancestors lend coordinates."""
    groups = []
    for path, dataset in datasets.items():
        stores = dict.fromkeys(dataset.variables, netcdf_stores.get(path))
        for parent in PurePosixPath(path).parents:
            ancestor = datasets.get("/".join(parent.parts), xr.Dataset())
            inherited_coordinates = {
                name: coordinate
                for name, coordinate in ancestor.coords.variables.items()
                if name not in dataset.variables and coordinate.sizes.items() <= dataset.sizes.items()
            }
            dataset = dataset.assign_coords(inherited_coordinates)
        groups.append(_prefix_names(from_xarray(dataset, stores), f"{path}/" if path else ""))
    root_has_variables = "" in datasets and bool(datasets[""].data_vars)
    return merge_groups(groups, requested_names, read_several=not root_has_variables)


def _prefix_names(contents: FileContents, prefix: str) -> FileContents:
    """Return `contents` with `prefix` before the name of each array."""
    return replace(
        contents,
        fields=[replace(field, name=prefix + field.name) for field in contents.fields],
        roles={prefix + name: role for name, role in contents.roles.items()},
        attributes=contents.attributes
        | {prefix + name: value for name, value in contents.attributes.items()},
    )
