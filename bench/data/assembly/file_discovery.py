"""Expanding paths, directories and glob patterns to the data files of a data set."""

import glob
import re
from pathlib import Path

from bench.data.builtin import list_builtin_cards
from bench.data.config import DatasetConfig
from bench.data.download import fetch_file
from bench.data.readers.format_detection import NEK5000_FIELD_SUFFIX, is_zarr_store
from bench.data.readers.formats import find_plugin_readers, list_readable_suffixes
from bench.data.readers.unread_formats import ADVICE_BY_UNREAD_SUFFIX
from bench.support.errors import InputError

IGNORED_NAME_PREFIXES = ("readme", "license", "licence", "copyright", ".")
INDEX_SUFFIXES = (
    (".pvd",),
    (".series",),
    (".xdmf", ".xmf"),
    (".vtm", ".vtmb", ".vtpd"),
    (".pvtu", ".pvti", ".pvtr", ".pvts", ".pvtp", ".pvtk"),
    (".case", ".encas", ".nek5000", ".p3d"),
)
"""The suffixes of files that list other files, by priority. In a directory with any, the other files are parts."""
SECONDARY_SUFFIXES = (".out", ".cas", ".cas.h5", ".pt", ".pth")
"""The suffixes of logs, meshes and checkpoints as well as of data. They count only if a directory has no other data."""


def list_source_files(config: DatasetConfig) -> list[Path]:
    """Return the files that the paths, directories and patterns of `config` match, or fetch and return its download."""
    if config.download:
        return [fetch_file(config, config.download)]
    return [path for pattern in config.source for path in _expand_pattern(pattern)]


def _expand_pattern(pattern: str) -> list[Path]:
    """Return the files that `pattern` matches, with each directory replaced by its data files."""
    matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        raise InputError(
            f"no file matches {pattern}; give a path, a quoted pattern or one of {', '.join(list_builtin_cards())}"
        )
    paths = []
    for path in map(Path, matches):
        paths += _find_data_files(path) if path.is_dir() else [path]
    return paths


def _find_data_files(directory: Path) -> list[Path]:
    """Return the Zarr store, OpenFOAM cases or data files in `directory` or else in its immediate subdirectories."""
    if is_zarr_store(directory) or directory.suffix.lower() in (
        *find_plugin_readers(),
        ".bp",
        ".bp4",
        ".bp5",
    ):
        return [directory]
    for candidates in ([directory], sorted(directory.glob("*/"))):
        if case_paths := [path for path in candidates if _is_openfoam_case(path)]:
            return case_paths
    for pattern in ("*", "*/*"):
        paths = [
            path
            for path in sorted(directory.glob(pattern))
            if not path.name.lower().startswith(IGNORED_NAME_PREFIXES)
        ]
        if data_paths := _select_data_files(paths):
            return data_paths
    for path in sorted(directory.iterdir()):
        if advice := ADVICE_BY_UNREAD_SUFFIX.get(path.suffix.lower()):
            raise InputError(f"{directory} holds no file that can be read; {path.name} is {advice}")
    raise InputError(
        f"{directory} holds no file of a known format ({' '.join(list_readable_suffixes())}); for tables with another"
        f" suffix, give a quoted pattern such as '{directory / '*.log'}'"
    )


def _select_data_files(paths: list[Path]) -> list[Path]:
    """Return the first of these kinds among `paths`: index files, data files, numbered files, secondary files."""
    readable_suffixes = set(list_readable_suffixes()) - {
        NEK5000_FIELD_SUFFIX
    }  # the rest of its series is numbered
    secondary_paths = [path for path in paths if path.name.lower().endswith(SECONDARY_SUFFIXES)]
    primary_paths = sorted(set(paths) - set(secondary_paths))
    for suffixes in (*INDEX_SUFFIXES, readable_suffixes):
        if matching_paths := [path for path in primary_paths if path.suffix.lower() in suffixes]:
            return matching_paths
    # Some programs end each file's name with its number or time instead of a suffix.
    numbered_paths = [path for path in primary_paths if path.is_file() and re.search(r"\d$", path.name)]
    # Nek5000 writes its field files beside numbered files of other kinds, such as its .re2 mesh.
    field_paths = [path for path in numbered_paths if re.fullmatch(r"\.f\d{5}", path.suffix)]
    return field_paths or numbered_paths or secondary_paths


def _is_openfoam_case(directory: Path) -> bool:
    marker_paths = ("system/controlDict", "constant/polyMesh", "processor0/constant/polyMesh")
    return any((directory / marker_path).exists() for marker_path in marker_paths)
