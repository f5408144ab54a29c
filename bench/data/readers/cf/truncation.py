"""Detection of truncated classic NetCDF files, past whose end the netCDF library reads zeros.

The header is read as in the NetCDF Classic Format Specification. SciPy cannot read CDF-5, and netCDF4's in-memory mode,
which does report a missing end, also rejects complete files that have a long header and few values.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bench.support.errors import InputError

FIELD_BYTES_BY_MAGIC = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
"""The sizes of a count and of a file offset in each classic variant."""
ITEM_BYTES_BY_TYPE = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))


def require_complete_netcdf(path: Path) -> None:
    """Raise InputError if `path` is a classic NetCDF file that ends before its last value. HDF5 checks NetCDF-4."""
    with path.open("rb") as file:
        field_bytes = FIELD_BYTES_BY_MAGIC.get(file.read(4))
        if not field_bytes:
            return
        expected_bytes = _HeaderReader(file, *field_bytes).compute_file_size()
    actual_bytes = path.stat().st_size
    if actual_bytes < expected_bytes:
        raise InputError(
            f"the file is cut short: it has {actual_bytes} of the {expected_bytes} bytes that its header declares;"
            " copy or write it again, or leave it out"
        )


@dataclass(frozen=True)
class _HeaderReader:
    """A reader of the header of `file`, from just after its magic number."""

    file: BinaryIO
    count_bytes: int
    offset_bytes: int

    def compute_file_size(self) -> int:
        """Return the offset at which the last value of the file ends."""
        record_count = self._read_count()
        if record_count == 256**self.count_bytes - 1:  # a streamed file does not state it
            record_count = 0
        dimension_sizes = [self._read_count() for _ in self._iterate_list()]
        self._skip_attributes()
        ends, record_ends, record_sizes = [0], [], []
        for _ in self._iterate_list():
            shape = [dimension_sizes[self._read_count()] for _ in range(self._read_count())]
            self._skip_attributes()
            size = ITEM_BYTES_BY_TYPE[self._read_integer(4)] * math.prod(filter(None, shape))
            self._read_count()  # the padded size, which overflows for a large variable
            end = self._read_integer(self.offset_bytes) + size
            if 0 in shape:  # the record dimension has the size 0
                record_ends.append(end)
                record_sizes.append(size)
            else:
                ends.append(end)
        stride = record_sizes[0] if len(record_sizes) == 1 else sum(map(_pad_size, record_sizes))
        return max(ends + [end + (record_count - 1) * stride for end in record_ends if record_count])

    def _iterate_list(self) -> Iterator[None]:
        """Yield once for each element of a list of dimensions, attributes or variables, after skipping its name."""
        self._read_integer(4)  # the list's tag
        for _ in range(self._read_count()):
            self.file.seek(_pad_size(self._read_count()), os.SEEK_CUR)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._iterate_list():
            item_bytes = ITEM_BYTES_BY_TYPE[self._read_integer(4)]
            self.file.seek(_pad_size(item_bytes * self._read_count()), os.SEEK_CUR)

    def _read_count(self) -> int:
        return self._read_integer(self.count_bytes)

    def _read_integer(self, byte_count: int) -> int:
        content = self.file.read(byte_count)
        if len(content) < byte_count:
            raise InputError(
                "the file is cut short within its header; copy or write it again, or leave it out"
            )
        return int.from_bytes(content)


def _pad_size(byte_count: int) -> int:
    return byte_count + -byte_count % 4
