"""Reader for SU2's binary restart files, which have the same suffix as text tables, .dat."""

from pathlib import Path

import numpy as np

from bench.support.errors import InputError

MAGIC_NUMBER = 535532
NAME_BYTES = 33


def read_binary_restart(path: Path) -> dict[str, np.ndarray] | None:
    """Return the columns of the restart file at `path` by name, or None if it has another format.

    The file holds five integers, then the column names, then one row of float64 values per point.
    """
    with path.open("rb") as file:
        header = np.fromfile(file, "<i4", 5)
        if len(header) < 5 or header[0] != MAGIC_NUMBER:
            return None
        column_count, point_count = int(header[1]), int(header[2])
        names = [file.read(NAME_BYTES).partition(b"\0")[0].decode() for _ in range(column_count)]
        values = np.fromfile(file, "<f8", column_count * point_count)
    if len(values) < column_count * point_count:
        raise InputError(
            f"the SU2 restart file is cut short: it has {len(values)} of its {column_count * point_count} values"
        )
    return dict(zip(names, values.reshape(point_count, column_count).T, strict=True))
