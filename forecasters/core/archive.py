"""Arrays and a JSON header in one .npz file: written atomically, read without pickle."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

ARCHIVE_READ_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    SyntaxError,
    TokenError,
)
"""The exceptions that `read_archive` can raise for a missing, truncated or wrongly formatted file."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def dump_archive(
    file: IO[bytes], header: Mapping[str, object], arrays: Mapping[str, Any], compress: bool = False
) -> None:
    """Write `header` as JSON, and `arrays`, to the open binary `file` in .npz format."""
    header_json = json.dumps(header, default=lambda number: number.item())
    save = np.savez_compressed if compress else np.savez
    save(file, header=np.frombuffer(header_json.encode(), np.uint8), **arrays)


def write_archive(path: Path, header: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> None:
    """Write `header` and `arrays` to the .npz file at `path` atomically."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        dump_archive(file, header, arrays)


def read_archive(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the decoded JSON header and the arrays of the .npz file at `path`."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def extract_by_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the entries of `arrays` whose keys start with `prefix` and a slash, with that prefix removed."""
    key_prefix = f"{prefix}/"
    return {
        key.removeprefix(key_prefix): array for key, array in arrays.items() if key.startswith(key_prefix)
    }


def add_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix` and a slash before each key, to avoid key collisions in one archive."""
    return {f"{prefix}/{key}": array for key, array in arrays.items()}
