"""Reader for the files of `torch.save`: a tensor, a list of tensors, or nested dictionaries of those."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents, LazyStack
from bench.data.readers.unlabelled_arrays import classify_arrays
from bench.support.errors import InputError

NUMPY_FLOAT_DTYPES = (torch.float16, torch.float32, torch.float64)


class _Float32View:
    """A lazy float32 view of a tensor whose dtype NumPy lacks, such as bfloat16."""

    def __init__(self, tensor: torch.Tensor):
        self.tensor = tensor
        self.shape = tuple(tensor.shape)
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        return self.tensor[index].float().numpy()


def read_torch(path: Path, config: DatasetConfig) -> FileContents:
    """Memory-map the tensors in the file at `path`, without running any code that it holds.

    Raise InputError if it is not a complete archive of tensors, numbers, strings and their containers.
    """
    if not zipfile.is_zipfile(path):
        raise InputError(
            "the file is cut short, or is not in the zip format of PyTorch 1.6 and later; save it again with torch.save"
        )
    try:
        data = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "the file holds objects other than tensors, such as NumPy arrays, and loading those could run code;"
            " save only tensors, as in torch.save({'u': torch.as_tensor(u)}, 'flow.pt')"
        ) from error
    if (array := _convert_to_array(data)) is not None:
        return FileContents([Field(path.stem, array, anonymous=True)])
    arrays = dict(_iterate_arrays(data, ()))
    roles = {name or path.stem: "not a dense array" for name, array in arrays.items() if array is None}
    return classify_arrays({name: array for name, array in arrays.items() if array is not None}, roles)


def _iterate_arrays(item: object, keys: tuple[object, ...]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the array, or None, of each leaf of `item`, which is nested under `keys`."""
    array = _convert_to_array(item)
    if array is None and isinstance(item, Mapping | list | tuple):
        for key, member in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _iterate_arrays(member, (*keys, key))
    else:
        yield ".".join(map(str, keys)), array


def _convert_to_array(item: object) -> Any:
    """Return `item`, a dense tensor, a number or a list of those of one shape, as an array; else None."""
    if isinstance(item, int | float):
        return np.asarray(item)
    if isinstance(item, torch.Tensor) and item.layout == torch.strided and not item.is_quantized:
        if item.is_floating_point() and item.dtype not in NUMPY_FLOAT_DTYPES:
            return _Float32View(item.detach())
        return item.numpy(force=True)
    if isinstance(item, list | tuple):
        arrays = list(map(_convert_to_array, item))
        if all(array is not None for array in arrays) and len({array.shape for array in arrays}) == 1:
            return LazyStack(arrays)
    return None
