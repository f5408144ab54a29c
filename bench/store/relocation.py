"""Relocation of data and plug-in files that have moved together with a results directory."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path

from bench.data.config import make_relative_path
from bench.store.provenance import redact_home
from bench.store.results import StoredResults


def compute_relative_paths(results: StoredResults, directory: Path) -> dict[str, str]:
    """Map each data, plug-in or metric path recorded in `results` to its current path relative to `directory`."""
    recorded_paths = [path for info in results.tasks.values() for path in info.source_paths]
    targets = [
        target
        for config in results.run_configs.values()
        for target in (config.target, *config.metrics.values())
    ]
    locations = ((target or "").rpartition(":")[0] for target in targets)
    recorded_paths += [location for location in locations if location.endswith(".py")]
    directory = directory.absolute()
    is_under_home = redact_home(str(directory / "_")).startswith("~")
    relative_paths = {}
    for recorded_path in dict.fromkeys(recorded_paths):
        current_path = results.relocated_paths.get(recorded_path, os.path.expanduser(recorded_path))
        # A relative path that enters the home directory would reveal the user's name.
        if is_under_home or not redact_home(current_path).startswith("~"):
            relative_paths[recorded_path] = make_relative_path(current_path, directory)
    return relative_paths


def resolve_relative_paths(relative_paths: Mapping[str, str], directory: Path) -> dict[str, str]:
    """Return `relative_paths` with its values made absolute from `directory`, omitting those that do not exist."""
    absolute_paths = {
        recorded_path: os.path.normpath(directory.absolute() / path)
        for recorded_path, path in relative_paths.items()
    }
    return {recorded_path: path for recorded_path, path in absolute_paths.items() if has_matching_path(path)}


def has_matching_path(pattern: str) -> bool:
    """Return whether `pattern` is an existing path, or a glob pattern with a match."""
    return os.path.exists(pattern) or any(glob.iglob(pattern, recursive=True))
