"""Chunked iteration and disk-backed arrays, for datasets that may be larger than memory."""

import errno
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

CHUNK_VALUES = 2**22
"""The target number of array elements in a chunk."""
WIDE_ROW_VALUES = 2**16
"""The number of elements per row above which `iterate_model_chunks` enlarges its chunks."""
MAX_IN_MEMORY_BYTES = 2**28
"""The size above which a scratch array is memory-mapped to a temporary file."""


def iterate_chunks(row_count: int, values_per_row: int) -> Iterator[slice]:
    """Yield consecutive slices of `range(row_count)`, each of about CHUNK_VALUES elements and at least one row."""
    rows_per_chunk = max(1, CHUNK_VALUES // max(1, values_per_row))
    starts = range(0, row_count, rows_per_chunk)
    return (slice(start, min(start + rows_per_chunk, row_count)) for start in starts)


def iterate_model_chunks(row_count: int, values_per_row: int, max_growth: int) -> Iterator[slice]:
    """Yield slices as `iterate_chunks` does, but up to `max_growth` times as large if the rows are wide.

    Processing a chunk reads a whole model's parameters, so a chunk of very few rows is inefficient.
    """
    return iterate_chunks(row_count, min(values_per_row, max(WIDE_ROW_VALUES, values_per_row // max_growth)))


def iterate_cache_chunks(row_count: int, values_per_row: int) -> Iterator[slice]:
    """Yield slices as `iterate_chunks` does, but small enough to stay in the CPU cache between passes."""
    return iterate_chunks(row_count, 32 * values_per_row)


def iterate_time_chunks(snapshots: Any) -> Iterator[slice]:
    """Yield chunk slices along the first axis of `snapshots`, which is any object with a `shape` of (t, ...)."""
    return iterate_chunks(snapshots.shape[0], math.prod(snapshots.shape[1:]))


def allocate_scratch(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array. Above MAX_IN_MEMORY_BYTES, a temporary file backs it until it is freed.

    Raise OSError if the temporary directory has too little free space.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count <= MAX_IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    # Writing to a mapped file on a full disk kills the process without a message.
    if byte_count > shutil.disk_usage(tempfile.gettempdir()).free:
        raise OSError(errno.ENOSPC, f"no room for {byte_count / 1e9:.1f} GB of scratch data; set TMPDIR")
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def map_snapshots(function: Callable[[Any], np.ndarray], snapshots: Any) -> np.ndarray:
    """Return `function(snapshots)` as a scratch array, computed chunk by chunk in time order."""
    result = None
    for rows in iterate_time_chunks(snapshots):
        chunk_result = function(snapshots[rows])
        if result is None:
            result = allocate_scratch((snapshots.shape[0], *chunk_result.shape[1:]), chunk_result.dtype)
        result[rows] = chunk_result
    assert result is not None
    return result
