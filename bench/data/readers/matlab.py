"""Reader for MATLAB files. A struct's member is named `struct.member`; a cell or struct vector is a time series."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat

from bench.data.config import DatasetConfig
from bench.data.readers.arrays import EAGER_FORMAT_HINT
from bench.data.readers.contents import (
    UNKNOWN_AXIS,
    Field,
    FileContents,
    LazyArray,
    LazyStack,
    read_full_array,
)
from bench.data.readers.unlabelled_arrays import classify_arrays
from bench.support import memory

PIVLAB_RAW_FIELDS = ("u_original", "v_original", "w_original", "typevector_original", "typevector_filtered")


def read_matlab(path: Path, config: DatasetConfig) -> FileContents:
    """Read the .mat file at `path`: lazily if it has version 7.3, and otherwise fully into memory."""
    if h5py.is_hdf5(path):
        variables = {
            name: _convert_hdf5_item(item)
            for name, item in h5py.File(path).items()
            if not name.startswith("#")
        }
    else:
        memory.require_memory(path.stat().st_size, "reading the file", EAGER_FORMAT_HINT)
        variables = {
            name: _convert_v5_item(item)
            for name, item in _load_v5_file(path).items()
            if not name.startswith("__")
        }
    members = dict(_iterate_members(variables))
    arrays = {name: array for name, array in members.items() if array is not None}
    roles = {name: "not numbers of one shape" for name in members if name not in arrays}
    contents = classify_arrays(arrays, roles)
    if "typevector_original" not in arrays:
        return contents
    return replace(contents, fields=list(map(_exclude_derived_pivlab_field, contents.fields)))


def _load_v5_file(path: Path) -> dict[str, Any]:
    """Load the file at `path`. MATLAB stores whole-numbered doubles as small integers; they get their class back."""
    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        try:
            return loadmat(path, mat_dtype=True)
        except np.exceptions.ComplexWarning:  # `mat_dtype` discards imaginary parts
            return loadmat(path)


def _exclude_derived_pivlab_field(field: Field) -> Field:
    """Return `field` with an exclusion reason, unless it is one of PIVlab's raw outputs."""
    if field.name in PIVLAB_RAW_FIELDS or field.exclusion_reason:
        return field
    return replace(field, exclusion_reason="derived by PIVlab from the original vectors")


def _convert_v5_item(item: Any) -> Any:
    """Convert `item` from `loadmat`: a struct to a dict, and several cells or structs to a list.

    Return any other array unchanged, and None for an empty array or a non-array.
    """
    if not isinstance(item, np.ndarray) or not item.size:
        return None
    if item.dtype.names:
        elements = [
            {name: _convert_v5_item(struct[name]) for name in item.dtype.names} for struct in item.flat
        ]
    elif item.dtype.kind == "O":
        elements = list(map(_convert_v5_item, item.flat))
    else:
        return item
    return _unwrap_elements(elements, item.shape)


def _convert_hdf5_item(item: Any) -> Any:
    """Convert `item` of a v7.3 file like `_convert_v5_item`, following the references in cell and struct arrays."""
    if isinstance(item, h5py.Group):
        return {name: _convert_hdf5_item(member) for name, member in item.items()}
    if item.attrs.get("MATLAB_class") == b"char" or item.attrs.get("MATLAB_empty"):
        return None
    if h5py.check_dtype(ref=item.dtype):
        elements = [_convert_hdf5_item(item.file[reference]) for reference in item[()].flat]
        return _unwrap_elements(elements, item.shape)
    return _create_column_major_view(item)


def _unwrap_elements(elements: list[Any], shape: tuple[int, ...]) -> Any:
    """Return the only element, or `elements` if `shape` is a vector's. A matrix has no unique order: return None."""
    if len(elements) == 1:
        return elements[0]
    return elements if max(shape) == len(elements) else None


def _iterate_members(item: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the array of each leaf of `item`. A list of structs gives one series per member."""
    if isinstance(item, list) and all(
        isinstance(element, dict) and element.keys() == item[0].keys() for element in item
    ):
        item = {member: [struct[member] for struct in item] for member in item[0]}
    if isinstance(item, dict):
        for member, value in item.items():
            yield from _iterate_members(value, f"{name}.{member}" if name else member)
    else:
        yield name, _stack_series(name, item) if isinstance(item, list) else item


def _stack_series(name: str, arrays: list[Any]) -> Any:
    """Stack `arrays` along time, as a Field or a vector of scalars. Return None unless they have one shape."""
    if not all(hasattr(array, "shape") for array in arrays) or len({array.shape for array in arrays}) > 1:
        return None
    stack = LazyStack(arrays)
    if max(stack.shape[1:]) == 1:  # one scalar per snapshot, such as its time
        return read_full_array(stack).ravel()
    return Field(name, stack, "t" + UNKNOWN_AXIS * len(arrays[0].shape))


def _create_column_major_view(dataset: h5py.Dataset) -> LazyArray:
    """Return a lazy view of a v7.3 `dataset` with its dimensions in MATLAB's order, the reverse of the stored order."""
    is_complex = dataset.dtype.names == ("real", "imag")

    def read_values(index: tuple[Any, ...]) -> np.ndarray:
        values = dataset[index[::-1]].T
        return values["real"] + 1j * values["imag"] if is_complex else values

    dtype = np.result_type(dataset.dtype["real"], 1j) if is_complex else dataset.dtype
    return LazyArray(dataset.shape[::-1], dtype, read_values)
