"""Readers for NumPy files."""

from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents
from bench.data.readers.unlabelled_arrays import classify_arrays
from bench.support import memory

EAGER_FORMAT_HINT = "this format is loaded fully into memory, so save it as .npy, HDF5 or MATLAB v7.3"


def read_npy(path: Path, config: DatasetConfig) -> FileContents:
    """Memory-map the .npy file at `path` as one anonymous field."""
    return FileContents([Field(path.stem, np.lib.format.open_memmap(path, "r"), anonymous=True)])


def read_npz(path: Path, config: DatasetConfig) -> FileContents:
    """Load every array of the .npz file at `path`. Raise InputError if they do not fit in memory."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip
        size_bytes = sum(member.file_size for member in archive.zip.infolist())
        memory.require_memory(size_bytes, "reading the file", EAGER_FORMAT_HINT)
        return classify_arrays(dict(archive))
