"""Reader for GRIB files, through cfgrib."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr

from bench.data.config import DatasetConfig
from bench.data.readers.cf.groups import merge_groups
from bench.data.readers.cf.netcdf import NO_TIME_DECODING
from bench.data.readers.cf.xarray_objects import from_xarray
from bench.data.readers.contents import FileContents
from bench.support.errors import InputError, import_extra


def read_grib(path: Path, config: DatasetConfig) -> FileContents:
    """Open the GRIB file at `path` lazily. Overlapping forecasts from several start times are trajectories."""
    datasets = _open_hypercubes(path, "time", "step")
    forecasts = [dataset for dataset in datasets if {"time", "step"} <= set(dataset.dims)]
    valid_times = [dataset["valid_time"].values for dataset in forecasts]
    if forecasts and all(np.unique(times).size == times.size for times in valid_times):
        datasets = _open_hypercubes(path, "valid_time")  # consecutive forecasts, as for a reanalysis's fluxes
    names = [name for dataset in datasets for name in dataset.data_vars]
    groups = []
    for index, dataset in enumerate(datasets):
        # One name may stand for a quantity on several kinds of level.
        unique_names = {
            name: f"{name}_{variable.attrs.get('GRIB_typeOfLevel')}_{index}"
            for name, variable in dataset.data_vars.items()
            if names.count(name) > 1
        }
        groups.append(from_xarray(_select_time_dimension(dataset.rename(unique_names))))
    return merge_groups(groups, config.variables, read_several=True)


def _open_hypercubes(path: Path, *time_dimensions: str) -> list[xr.Dataset]:
    """Return a data set for each set of messages at `path` that share their levels and `time_dimensions`."""
    cfgrib = import_extra("cfgrib", "grib")
    # By default cfgrib writes an index beside the file, and skips a damaged message.
    options = {"indexpath": "", "errors": "raise", "time_dims": time_dimensions}
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about cfgrib's use of xarray
            return cfgrib.open_datasets(str(path), backend_kwargs=options, cache=False, **NO_TIME_DECODING)
    except (EOFError, import_extra("eccodes", "grib").CodesInternalError) as error:
        raise InputError(
            f"a GRIB message is damaged or cut short ({error}); copy or download the file again"
        ) from error


def _select_time_dimension(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset` with the time at which its fields are valid as its only time, or else with runs of steps."""
    if {"time", "step"} <= set(dataset.dims):
        return dataset.drop_vars(["time", "valid_time"]).rename_dims(time="run")
    if dataset["valid_time"].ndim:
        dataset = dataset.swap_dims({dataset["valid_time"].dims[0]: "valid_time"})
    return dataset.drop_vars(["time", "step"], errors="ignore")
