"""Masking of values that are outside a variable's valid range or were never written (CF conventions, 2.5.1)."""

import math
import warnings
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from bench.data.readers.contents import LazyArray
from forecasters.core.chunks import iterate_chunks

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
MAX_MARKER_COUNT = 5
"""The most distinct values outside a possibly stale range that are taken for markers of missing data."""


def mask_invalid_values(name: str, variable: xr.Variable, netcdf_store: Any) -> Any:
    """Return a lazy view of `variable` with NaN at invalid values. xarray masks only an explicit fill value.

    `netcdf_store` is the store that holds the variable under `name`, or None if it is not from a NetCDF file.
    """
    attributes, encoding = variable.attrs, variable.encoding
    bounds = {key: np.asarray(attributes[key]) for key in RANGE_ATTRIBUTES if key in attributes}
    has_range = bool(bounds) and all(bound.dtype.kind in "fiu" for bound in bounds.values())
    stored_dtype = np.dtype(encoding.get("dtype", variable.dtype))
    dtype = np.result_type(variable.dtype, np.float32)
    has_packed_range = stored_dtype.kind in "iu" and all(bound.dtype.kind != "f" for bound in bounds.values())
    has_unpacked_range = stored_dtype.kind in "iu" and not has_packed_range
    is_declared_unsigned = str(encoding.get("_Unsigned")).lower() == "true"
    if has_range and has_packed_range and is_declared_unsigned:
        bounds = {key: bound.astype(f"u{stored_dtype.itemsize}") for key, bound in bounds.items()}
    default_range = [bounds.get("valid_min", -np.inf), bounds.get("valid_max", np.inf)]
    valid_range = np.array(
        bounds.get("valid_range", default_range) if has_range else [-np.inf, np.inf], float
    )
    # CF 2.2: a range that signed bytes cannot reach marks them as unsigned.
    is_implicitly_unsigned = (
        stored_dtype == np.int8
        and has_packed_range
        and not is_declared_unsigned
        and 127 < valid_range.max() < 256
    )
    # netCDF4 would compare the signed, packed integers with either range.
    if (
        netcdf_store
        and not (has_unpacked_range or is_implicitly_unsigned)
        and (bounds or "_FillValue" not in encoding)
    ):
        return LazyArray(
            variable.shape, variable.dtype, partial(_read_masked_netcdf, netcdf_store, name, dtype)
        )
    if not has_range:
        return variable
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    if has_packed_range:  # half a quantisation step allows for round-off
        valid_range = (valid_range + np.array([-0.5, 0.5])) * scale + offset

    def read_values(index: Any) -> np.ndarray:
        values = variable[index].values.astype(dtype, copy=False)
        if is_implicitly_unsigned:
            return np.where((values - offset) / scale < -0.5, values + 256 * scale, values).astype(dtype)
        return values

    def find_invalid(values: np.ndarray) -> np.ndarray:
        return (values < valid_range.min()) | (values > valid_range.max())

    @cache
    def is_range_stale() -> bool:
        """Return whether the range excludes more than a few markers, as after arithmetic, which keeps attributes."""
        if (
            "dtype" in encoding and not variable._in_memory and variable.chunks is None
        ):  # still as in its file
            return False
        invalid_values = np.empty(0, dtype)
        for rows in iterate_chunks(variable.shape[0], math.prod(variable.shape[1:])):
            values = read_values(rows)
            invalid_values = np.union1d(invalid_values, values[find_invalid(values)])
            if len(invalid_values) > MAX_MARKER_COUNT:
                return True
        return False

    def read_valid_values(index: tuple[Any, ...]) -> np.ndarray:
        values = read_values(index)
        return values if is_range_stale() else np.where(find_invalid(values), np.nan, values)

    return LazyArray(variable.shape, variable.dtype, read_valid_values)


def _read_masked_netcdf(store: Any, name: str, dtype: np.dtype, index: tuple[Any, ...]) -> np.ndarray:
    """Return the values at `index` of the variable `name` in `store`, as `dtype`, with NaN where netCDF4 masks them."""
    variable = store.ds.variables[name]  # `ds` reopens the file if the store has closed it
    variable.set_auto_maskandscale(True)
    # netCDF4 warns about attributes that it cannot apply.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        values = variable[index]
    return np.ma.filled(values.astype(dtype, copy=False), np.nan)
