"""Reader for Parquet files, which hold the same kinds of table as delimited text."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.config import DatasetConfig
from bench.data.readers.contents import FileContents
from bench.data.readers.tables.interpretation import build_table_contents
from bench.data.readers.tables.text import create_named_table
from bench.support.errors import InputError, import_extra


def read_parquet(path: Path, config: DatasetConfig) -> FileContents:
    """Read the Parquet file at `path`. An index that pandas stored counts as columns, unless it only numbers rows."""
    import_extra("pyarrow", "parquet")
    frame = pd.read_parquet(path, engine="pyarrow")
    if frame.empty:
        raise InputError(f"the table has {len(frame)} rows of {frame.shape[1]} columns, so it is empty")
    has_row_numbers = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=has_row_numbers)
    names = [
        "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame
    ]
    return build_table_contents(
        create_named_table(names, [_to_array(column) for _, column in frame.items()]), config
    )


def _to_array(column: pd.Series) -> np.ndarray:
    """Return `column` as floats with durations in seconds, as datetime64 in UTC, or else as strings."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float)
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column))
    if column.dtype.kind in "fiub" or pd.api.types.infer_dtype(column) in ("decimal", "boolean"):
        is_single_precision = str(column.dtype).lower() == "float32"
        return column.to_numpy(np.float32 if is_single_precision else float, na_value=np.nan)
    return column.astype(str).to_numpy(object, na_value="")
