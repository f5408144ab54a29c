"""Loading a user's forecaster class from a file or a module."""

import importlib
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from bench.support import cache
from bench.support.digests import compute_digest
from bench.support.errors import InputError
from forecasters.core.archive import replace_atomically
from forecasters.core.interface import Forecaster

LOADER_TEMPLATE = "__file__ = {path!r}\nexec(compile({source!r}, __file__, 'exec'))\n"
"""The source of an importable module that runs a plug-in's file."""


@dataclass(frozen=True)
class _ImportState:
    """A copy of `sys.path` and of the names in `sys.modules`, from before a plug-in's file was imported."""

    search_path: list[str]
    module_names: set[str]

    def restore_imports(self) -> None:
        """Restore `sys.path` and unload the modules from added directories, so each file gets its own `model.py`."""
        added_directories = [Path(entry) for entry in sys.path if entry not in self.search_path]
        sys.path[:] = self.search_path
        for name in sys.modules.keys() - self.module_names:
            package = name.partition(".")[0]
            is_local = any(
                (directory / package).is_dir() or (directory / f"{package}.py").is_file()
                for directory in added_directories
            )
            if package.startswith("_forecaster_") or (is_local and package not in self.module_names):
                del sys.modules[name]


_saved_import_states: list[_ImportState] = []
"""The state before the latest file was imported. Only a Dask worker imports several; elsewhere each has a process."""


def load_plugin_class(target: str) -> type[Forecaster]:
    """Import and return the class at `target`, which is FILE.py:Class or package.module:Class.

    Raise InputError if the import fails, or if the class is not a concrete subclass of Forecaster.
    """
    location, _, class_name = target.rpartition(":")
    try:
        module = (
            _import_file(Path(location)) if location.endswith(".py") else importlib.import_module(location)
        )
        plugin_class = getattr(module, class_name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {target}: {type(error).__name__}: {error}") from error
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, Forecaster)):
        raise InputError(f"{target} must be a subclass of forecasters.Forecaster")
    if inspect.isabstract(plugin_class):
        raise InputError(f"{target} must implement {' and '.join(sorted(plugin_class.__abstractmethods__))}")
    return plugin_class


def _import_file(path: Path) -> ModuleType:
    """Import `path` as a module named by a digest of its content, so that a long-lived process sees edits."""
    source = path.read_bytes()
    module_name = f"_forecaster_{compute_digest(path, source)}"
    if module_name in sys.modules:
        return sys.modules[module_name]
    if _saved_import_states:
        _saved_import_states.pop().restore_imports()
    _saved_import_states.append(_ImportState(list(sys.path), set(sys.modules)))
    sys.path.insert(0, str(path.parent))  # as if the file were run as a script
    sys.dont_write_bytecode = True  # cached bytecode misses a same-sized edit within one second
    # A process that the plug-in starts finds its functions by their module's name, and inherits `sys.path`.
    with (
        cache.open_entry("shortcuts", module_name) as directory,
        replace_atomically(directory / f"{module_name}.py") as loader_path,
    ):
        loader_path.write_text(LOADER_TEMPLATE.format(path=str(path), source=source), "utf-8")
    sys.path.append(str(directory))
    importlib.invalidate_caches()
    return importlib.import_module(module_name)
