"""Digests of source code for cache keys: a relevant edit invalidates a result, and an unrelated one does not."""

import ast
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from bench.support.digests import compute_digest, compute_file_digest

ROOT = Path(__file__).parents[2]
PROJECT_PACKAGES = ("bench", "forecasters")
DISTRIBUTIONS_BY_PACKAGE = {
    "sklearn": ["scikit-learn"],
    "numba": ["numba", "llvmlite"],
    "neuralop": ["neuraloperator", "tensorly", "tensorly-torch"],
    "PIL": ["pillow"],
}
"""The distributions that compute a package's results, where those are not just the one of the same name."""
DATA_LOADING_PACKAGES = ("bench.data.readers", "bench.data.assembly", "bench.flows")
"""The packages that source digests exclude, because the data's fingerprint already covers their effect."""
_SITE_DIRECTORIES = [*site.getsitepackages(), site.getusersitepackages()]
_LIBRARY_PATH_PREFIXES = tuple(
    f"{directory}{os.sep}" for directory in (*_SITE_DIRECTORIES, sysconfig.get_path("stdlib"), ROOT / "bench")
)
_first_digests: WeakKeyDictionary[ModuleType, str] = WeakKeyDictionary()


@cache
def compute_source_digest(*modules: str) -> str:
    """Return a digest of this project's `modules` and their transitive imports, including those inside functions.

    It covers the source of the project's modules, and the versions of Python and of the libraries that they import.
    """
    visited: set[str] = set()
    distributions: set[str] = set()
    pending = list(modules)
    while pending:
        module = pending.pop()
        package = module.partition(".")[0]
        if package not in PROJECT_PACKAGES:
            distributions.update(DISTRIBUTIONS_BY_PACKAGE.get(package, [package]))
        elif (
            module not in visited
            and not module.startswith(DATA_LOADING_PACKAGES)
            and _get_source_path(module).is_file()
        ):
            visited.add(module)
            pending += _find_imports(module)
    library_versions = [path.name for path in _get_metadata_directories(distributions)]
    return compute_digest([*map(compute_module_digest, sorted(visited))], library_versions, sys.version)


@cache
def compute_module_digest(module: str) -> str:
    """Return the digest of the source file of this project's `module`, without its imports."""
    return compute_file_digest(_get_source_path(module))


@cache
def _find_metadata_directories() -> dict[str, Path]:
    """Return the .dist-info directory, whose name holds the version, of each distribution by its normalised name."""
    directories = (path for root in reversed(_SITE_DIRECTORIES) for path in Path(root).glob("*.dist-info"))
    return {_normalise_name(path.name.partition("-")[0]): path for path in directories}


def _get_metadata_directories(distributions: Iterable[str]) -> list[Path]:
    """Return the sorted .dist-info directories of those of `distributions` that are installed."""
    installed = _find_metadata_directories()
    return sorted(installed[name] for name in set(map(_normalise_name, distributions)) if name in installed)


def _normalise_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


_map_packages_to_distributions = cache(packages_distributions)


def compute_plugin_digests(plugin_class: type) -> dict[str, str]:
    """Return, by path, the digests of the loaded libraries' metadata, and of the loaded modules that a user may edit.

    The latter are the user's modules, `forecasters`, and the top-level package of `plugin_class`.
    """
    packages = {plugin_class.__module__.partition(".")[0], "forecasters"}
    digests = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if not (isinstance(module, ModuleType) and isinstance(path, str)):
            continue
        is_editable = name.partition(".")[0] in packages or not path.startswith(_LIBRARY_PATH_PREFIXES)
        if is_editable and os.path.isfile(path):
            # A module that is edited after its import still runs the old code.
            digests[path] = _first_digests.setdefault(module, compute_file_digest(Path(path)))
    distributions_by_package = _map_packages_to_distributions()
    distributions = [
        name for module in list(sys.modules) for name in distributions_by_package.get(module, ())
    ]
    for directory in _get_metadata_directories(distributions):
        digests[str(directory / "METADATA")] = compute_file_digest(directory / "METADATA")
    return digests


def has_unchanged_files(digests: dict[str, str]) -> bool:
    """Return whether each path in `digests` still exists with the recorded digest."""
    return all(
        os.path.isfile(path) and compute_file_digest(Path(path)) == expected
        for path, expected in digests.items()
    )


def _get_source_path(module: str) -> Path:
    return ROOT.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _find_imports(module: str) -> list[str]:
    """Return the dotted names that `module` imports. Not all of them are modules."""
    names = []
    for node in ast.walk(ast.parse(_get_source_path(module).read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
