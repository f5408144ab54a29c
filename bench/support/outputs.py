"""Single output files. A command may overwrite only an unmodified output of an earlier command."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.support import cache
from bench.support.digests import compute_file_digest
from bench.support.errors import InputError
from forecasters.core.archive import replace_atomically


def validate_output_path(path: Path, suffixes: tuple[str, ...], input_paths: Iterable[Path]) -> None:
    """Raise InputError if `path` has none of `suffixes`, is one of `input_paths`, or is a file of the user's."""
    if path.suffix not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    if not path.exists():
        return
    if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{path} is one of this command's inputs; choose another name")
    if not (path.is_file() and _compute_marker_path(path).exists()):
        raise InputError(
            f"{path} exists, and is not known as an output of flowcast-bench; choose another name, or delete it"
        )


@contextmanager
def write_output_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, and mark it as an output that may be overwritten."""
    with replace_atomically(path) as temporary_path:
        yield temporary_path
    marker_path = _compute_marker_path(path)
    with suppress(OSError):  # without a marker, later commands only refuse to overwrite the file
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.touch()


def _compute_marker_path(path: Path) -> Path:
    """Return the cache file that marks `path` as an output.

    It is named by digest, because some formats cannot hold metadata, and because an edited file is the user's.
    """
    return cache.get_cache_directory() / "outputs" / compute_file_digest(path)
