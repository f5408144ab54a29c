"""Arrays of snapshots that stay in their files, and are read a few at a time."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from forecasters.core.chunks import (
    CHUNK_VALUES,
    allocate_scratch,
    iterate_chunks,
    iterate_time_chunks,
    map_snapshots,
)

MIN_STREAMED_BYTES = 2**31
"""The size from which snapshots are read on demand, and from which a function of them is applied on demand."""
MAX_SLICE_BYTES = 2**28
"""The size above which a slice of a StreamedArray is itself streamed."""
PREFETCH_COUNT = 2
"""The number of blocks that are read ahead of the one in use."""
_READ_LOCK = threading.RLock()
"""Serialises reads, because the NetCDF library must not be called from two threads at once."""


class StreamedArray(NDArrayOperatorsMixin):
    """A read-only array whose rows `read_rows` returns on demand, for a slice of consecutive rows.

    Indexing, iterating and reshaping read only the rows that they need, and return NumPy arrays unless a slice exceeds
    MAX_SLICE_BYTES. Any other operation first copies the whole array to scratch space.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read_rows: Callable[[slice], np.ndarray]):
        self.shape, self.dtype, self._read_rows = shape, np.dtype(dtype), read_rows
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for _, block in iterate_blocks(self) for row in block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        values = allocate_scratch(self.shape, dtype or self.dtype)
        for rows in iterate_time_chunks(self):
            values[rows] = self.read_block(rows)
        return values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: Any, **options: Any) -> Any:
        if any(isinstance(output, StreamedArray) for output in options.get("out", ())):
            raise ValueError("the snapshots are read-only")
        arrays = [np.asarray(item) if isinstance(item, StreamedArray) else item for item in operands]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of a NumPy copy, such as its method `mean`."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __deepcopy__(self, memo: dict[int, object]) -> StreamedArray:
        return self

    def read_block(self, rows: slice) -> np.ndarray:
        """Return the consecutive `rows` as a contiguous NumPy array, whatever their size."""
        with _READ_LOCK:
            return np.ascontiguousarray(self._read_rows(rows), self.dtype)

    def reshape(self, *shape: Any) -> np.ndarray:
        """Return the array in `shape`, which stays streamed if the number of rows is the same."""
        new_shape = np.broadcast_to(0, self.size).reshape(*shape).shape
        if new_shape[:1] != self.shape[:1]:
            return np.asarray(self).reshape(new_shape)
        return stream_array(
            new_shape, self.dtype, lambda rows: self.read_block(rows).reshape(-1, *new_shape[1:])
        )

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, *cell_index = index if isinstance(index, tuple) else (index,)
        if rows is Ellipsis:
            rows, cell_index = slice(None), [..., *cell_index]
        if isinstance(rows, int | np.integer):
            row = range(len(self))[rows]
            return self.read_block(slice(row, row + 1))[0, *cell_index]
        array_count = sum(np.ndim(item) > 0 for item in cell_index)
        if isinstance(rows, slice) and (not array_count or len(cell_index) == 1):
            return self._slice_rows(range(len(self))[rows], cell_index)
        if rows is None or isinstance(rows, slice) or np.asarray(rows).dtype == bool:
            return np.asarray(self)[index]
        return self._gather_rows(np.arange(len(self))[rows], cell_index)

    def _slice_rows(self, indices: range, cell_index: list[Any]) -> np.ndarray:
        """Return `self[indices, *cell_index]`, streamed if it is large. `cell_index` must keep the rows first."""
        row_shape = np.broadcast_to(0, (0, *self.shape[1:]))[:, *cell_index].shape[1:]

        def read_rows(rows: slice) -> np.ndarray:
            selected = indices[rows]
            if selected.step == 1 and not cell_index:
                return self.read_block(slice(selected.start, selected.stop))
            blocks = self._iterate_rows(np.array(selected))
            return np.concatenate([block[:, *cell_index].copy() for block in blocks])

        result = StreamedArray((len(indices), *row_shape), self.dtype, read_rows)
        if result.nbytes > MAX_SLICE_BYTES and len(result) > 1:
            return cast(np.ndarray, result)
        return result.read_block(slice(0, len(result))) if indices else np.empty(result.shape, self.dtype)

    def _gather_rows(self, row_indices: np.ndarray, cell_index: list[Any]) -> np.ndarray:
        """Return `self[row_indices, *cell_index]`, reading each distinct row once."""
        paired_count = max(
            (position + 1 for position, item in enumerate(cell_index) if np.ndim(item)), default=0
        )
        paired_items, trailing_items = cell_index[:paired_count], cell_index[paired_count:]
        if any(item is None or item is Ellipsis or isinstance(item, slice) for item in paired_items):
            return np.asarray(self)[row_indices, *cell_index]
        row_indices, *paired_items = np.broadcast_arrays(row_indices, *paired_items)
        item_shape = np.broadcast_to(0, self.shape[1 + paired_count :])[*trailing_items].shape
        result = allocate_scratch((*row_indices.shape, *item_shape), self.dtype)
        remaining_rows = np.unique(row_indices)
        for block in self._iterate_rows(remaining_rows):
            first, last = remaining_rows[[0, len(block) - 1]]
            mask = (first <= row_indices) & (row_indices <= last)
            selected = block[row_indices[mask] - first, *(item[mask] for item in paired_items)]
            result[mask] = selected[:, *trailing_items]
            remaining_rows = remaining_rows[len(block) :]
        return result

    def _iterate_rows(self, row_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rows at `row_indices` in order, in blocks of consecutive rows that are no larger than a chunk."""
        for segment in np.split(row_indices, np.flatnonzero(np.diff(row_indices) != 1) + 1):
            for rows in iterate_chunks(len(segment), math.prod(self.shape[1:])):
                yield self.read_block(slice(int(segment[rows.start]), int(segment[rows.stop - 1]) + 1))


def stream_array(
    shape: tuple[int, ...], dtype: DTypeLike, read_rows: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """Return `StreamedArray(shape, dtype, read_rows)`, typed as the NumPy array that it stands in for."""
    return cast(np.ndarray, StreamedArray(shape, dtype, read_rows))


def needs_streaming(byte_count: int) -> bool:
    """Return whether snapshots of `byte_count` bytes are too large to be copied."""
    return byte_count >= MIN_STREAMED_BYTES


def stream_segments(
    lengths: Sequence[int],
    readers: Sequence[Callable[[slice], np.ndarray]],
    row_shape: tuple[int, ...],
    dtype: DTypeLike,
) -> np.ndarray:
    """Return the streamed concatenation of segments with these `lengths`, whose rows each of `readers` returns."""
    offsets = np.cumsum([0, *lengths])

    def read_rows(rows: slice) -> np.ndarray:
        blocks = []
        for index in range(offsets.searchsorted(rows.start, "right") - 1, offsets.searchsorted(rows.stop)):
            start, stop = np.clip([rows.start, rows.stop] - offsets[index], 0, lengths[index]).tolist()
            blocks.append(readers[index](slice(start, stop)))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    return stream_array((int(offsets[-1]), *row_shape), dtype, read_rows)


class _Concatenation(StreamedArray):
    """`arrays` joined along their first axis without a copy. A slice within one of them is that array's own."""

    def __init__(self, arrays: Sequence[np.ndarray]):
        readers = [array.__getitem__ for array in arrays]
        joined = stream_segments([*map(len, arrays)], readers, arrays[0].shape[1:], arrays[0].dtype)
        super().__init__(joined.shape, joined.dtype, cast(StreamedArray, joined).read_block)
        self._arrays = arrays

    def reshape(self, *shape: Any) -> np.ndarray:
        row_count, *row_shape = np.broadcast_to(0, self.size).reshape(*shape).shape
        if row_count != len(self):
            return super().reshape(*shape)
        return join_without_copy([array.reshape(len(array), *row_shape) for array in self._arrays])

    def _slice_rows(self, indices: range, cell_index: list[Any]) -> np.ndarray:
        if indices.step != 1 or not indices:
            return super()._slice_rows(indices, cell_index)
        parts, offset = [], 0
        for array in self._arrays:
            if indices.start < offset + len(array) and offset < indices.stop:
                parts.append(array[max(0, indices.start - offset) : indices.stop - offset, *cell_index])
            offset += len(array)
        if len(parts) == 1 and parts[0].dtype == self.dtype:
            return parts[0]
        if sum(part.size for part in parts) <= CHUNK_VALUES or parts[0].dtype != self.dtype:
            return super()._slice_rows(indices, cell_index)
        return join_without_copy(parts)


def join_without_copy(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return `arrays` joined along their first axis as a StreamedArray, in the dtype of the first."""
    return cast(np.ndarray, _Concatenation(arrays))


def concatenate_snapshots(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return `join_without_copy(arrays)` if it is large, and otherwise a read-only copy of it."""
    result = join_without_copy(arrays)
    return result if needs_streaming(result.nbytes) else make_read_only(np.asarray(result))


def transform_snapshots(function: Callable[[np.ndarray], np.ndarray], snapshots: np.ndarray) -> np.ndarray:
    """Return `function(snapshots)`, streamed if `snapshots` is large. `function` must treat each row independently."""
    if type(snapshots) is not StreamedArray and not needs_streaming(snapshots.nbytes):
        return map_snapshots(function, snapshots)
    sample = function(snapshots[:1])
    shape = (len(snapshots), *sample.shape[1:])
    return stream_array(shape, sample.dtype, lambda rows: function(np.asarray(snapshots[rows])))


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return `array`, which can no longer be written to."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def prefetch[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, computed by a background thread up to PREFETCH_COUNT items ahead."""
    with ThreadPoolExecutor(1) as executor:
        yield from executor.map(function, items, buffersize=PREFETCH_COUNT)


def iterate_blocks(
    snapshots: Any, chunks: Iterable[slice] | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each of `chunks` (by default `iterate_time_chunks`) with its `snapshots`, read ahead if streamed."""
    chunks = iterate_time_chunks(snapshots) if chunks is None else chunks
    if isinstance(snapshots, StreamedArray):
        return prefetch(lambda rows: (rows, snapshots.read_block(rows)), chunks)
    return ((rows, snapshots[rows]) for rows in chunks)
