"""Converting a NumPy array or an xarray object to `FileContents`."""

import numpy as np

from bench.data.readers.contents import Field, FileContents
from bench.support.errors import InputError


def wrap_in_memory_data(data: object, array_name: str = "data") -> FileContents:
    """Return the contents of `data`. A NumPy array becomes the field `array_name`, with NaN where it is masked."""
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data, np.float32)), np.nan)
    if isinstance(data, np.ndarray):
        return FileContents([Field(array_name, data, anonymous=True)])
    from bench.data.readers.cf.xarray_objects import from_xarray, xr

    if not isinstance(data, xr.Dataset | xr.DataArray):
        raise InputError(
            f"a data set is a name, a path, a NumPy array or an xarray object, not {type(data).__name__}"
        )
    return from_xarray(data)
