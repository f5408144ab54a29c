"""The user's cache directory, which concurrent commands share."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from bench.support.console import print_status
from bench.support.locks import hold_lock

CATEGORIES = ("flows", "fits", "shortcuts")
"""The subdirectories that the `cache` command lists and clears."""
LOCK_NAME = "lock"
CachedValue = tuple[dict[str, Any], dict[str, Any]]
"""A memoized value: a JSON header, and arrays by name."""


def get_cache_directory() -> Path:
    """Return the absolute path of the cache: $BENCH_CACHE, or else the platform's default."""
    return Path(os.environ.get("BENCH_CACHE") or user_cache_path("flowcast-bench")).expanduser().absolute()


def get_entry_directory(category: str, key: str) -> Path:
    """Return the directory of the cache entry `category`/`key`, which may be absent or read-only."""
    return get_cache_directory() / category / key


@contextmanager
def open_entry(category: str, key: str) -> Iterator[Path]:
    """Yield the directory of the cache entry `category`/`key`, locked against other commands.

    If the cache is not writable, the entry is in a temporary directory that is deleted when the process exits.
    """
    with ExitStack() as stack:
        try:
            directory = stack.enter_context(_lock_directory(get_entry_directory(category, key)))
        except OSError:
            directory = stack.enter_context(
                _lock_directory(_create_temporary_cache(get_cache_directory()) / category / key)
            )
        yield directory


def memoize(key: str, compute_value: Callable[[], CachedValue]) -> CachedValue:
    """Return the value cached under `key`; if it is missing or corrupt, call `compute_value` and cache its result."""
    from forecasters.core.archive import (  # `bench cache` needs no NumPy
        ARCHIVE_READ_ERRORS,
        read_archive,
        write_archive,
    )

    with open_entry("shortcuts", key) as directory:
        with suppress(*ARCHIVE_READ_ERRORS):
            return read_archive(directory / "value.npz")
        value = compute_value()
        with suppress(OSError):  # on a full disk, the value is recomputed next time
            write_archive(directory / "value.npz", *value)
        return value


def list_entry_files(directory: Path) -> list[Path]:
    """Return the files in the cache entry at `directory`, except its lock."""
    return [path for path in directory.iterdir() if path.stem != LOCK_NAME and path.is_file()]


def list_entries(category: str) -> list[Path]:
    """Return the directories of the non-empty entries in `category`."""
    # Lock files cannot identify the entries, because Windows deletes a lock on release.
    return [
        directory
        for directory in sorted(get_cache_directory().glob(f"{category}/*/"))
        if list_entry_files(directory)
    ]


def clear_entries(category: str) -> int:
    """Delete the files of each entry in `category` that no command has locked, and return the number of entries."""
    cleared_count = 0
    for directory in list_entries(category):
        # A held lock raises a subclass of OSError, and so does deleting a memory-mapped file on Windows.
        with suppress(OSError), hold_lock(directory / LOCK_NAME, blocking=False):
            for path in list_entry_files(directory):
                path.unlink()
            cleared_count += 1
    return cleared_count


@contextmanager
def _lock_directory(directory: Path) -> Iterator[Path]:
    """Create, lock and yield `directory`, after deleting the partial files that a killed command left in it."""
    directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        raise PermissionError(directory)
    with hold_lock(directory / LOCK_NAME):
        for partial_path in directory.glob(".*"):
            partial_path.unlink()
        yield directory


@cache
def _create_temporary_cache(unwritable_directory: Path) -> Path:
    """Warn once about `unwritable_directory`, and return a replacement that is deleted at exit."""
    print_status(
        f"Nothing is cached, as {unwritable_directory} cannot be written; move the cache with BENCH_CACHE"
    )
    directory = tempfile.mkdtemp(prefix="flowcast-bench-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
