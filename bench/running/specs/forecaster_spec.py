"""The specification from which the runner builds and identifies a forecaster, and the resolution of its settings."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import JsonValue

from bench.running.execution.workers import WorkerExitedError, WorkerPool
from bench.running.specs.plugins import load_plugin_class
from bench.running.specs.selection import ForecasterSelection, parse_selection, resolve_target
from bench.running.specs.settings import (
    Grid,
    expand_grid,
    get_constructor_parameters,
    group_by_forecaster,
    parse_grid,
    parse_setting,
)
from bench.store.code_version import compute_source_digest
from bench.store.saved_model import import_builtin_class
from bench.support.cache import memoize
from bench.support.digests import compute_digest
from bench.support.errors import InputError
from forecasters.core.interface import Forecaster, has_sample, resolve_capabilities
from forecasters.registry import FORECASTERS

MAX_SETTING_VALUE = 10**12


@dataclass(frozen=True)
class ForecasterSpec:
    """A forecaster in a comparison. `resolve_settings` fills in the fields that depend on its class."""

    name: str
    target: str | Forecaster
    """A built-in name, FILE.py:Class, package.module:Class, or an instance."""
    overrides: Mapping[str, object] = field(default_factory=dict)
    settings: dict[str, JsonValue] = field(default_factory=dict)
    label: str = ""
    tune: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The values to try for each tuned setting."""
    candidates: tuple[ForecasterSpec, ...] = ()
    """A spec for each combination of the values in `tune`."""
    uses_seed: bool = True
    has_sample: bool = False
    label_settings: tuple[str, ...] | None = None
    """The settings to append to a user's label; None if the user gave no label."""

    @property
    def is_builtin(self) -> bool:
        """Whether `target` is a name in the registry."""
        return isinstance(self.target, str) and self.target in FORECASTERS

    @property
    def is_plugin(self) -> bool:
        """Whether `target` is user code that only a worker should import, as it could alter or end the process."""
        return (
            isinstance(self.target, str) and not self.is_builtin and not self.target.startswith("__main__:")
        )

    @property
    def worker_key(self) -> str:
        """The key of the forecaster's worker processes. Only forecasters with equal keys share a process."""
        if self.is_builtin:
            return ""
        return self.target if isinstance(self.target, str) else f"the instance {self.label}"

    @property
    def module_name(self) -> str:
        """The module of the forecaster's class. A built-in is not imported; a file's module is named by its digest."""
        return FORECASTERS[str(self.target)].module if self.is_builtin else self.load_class().__module__

    def load_class(self) -> type[Forecaster]:
        """Import the forecaster's class into this process, and return it."""
        if not isinstance(self.target, str):
            return type(self.target)
        with chdir(os.curdir):  # a module may change the working directory on import
            return import_builtin_class(self.target) if self.is_builtin else load_plugin_class(self.target)

    def parse_overrides(self) -> dict[str, object]:
        """Return `overrides`, converted to the types that the constructor takes."""
        return {
            setting: parse_setting(self.load_class(), self.name, setting, value)
            for setting, value in self.overrides.items()
        }

    def build_forecaster(self) -> Forecaster:
        """Return a new, unfitted forecaster with `overrides` applied."""
        if isinstance(self.target, str):
            return self.load_class()(**self.parse_overrides())
        instance = copy.deepcopy(self.target)
        if not self.overrides:
            return instance
        # The constructor runs again, as it may derive other attributes from the settings.
        inherited_settings = {
            name: getattr(instance, name)
            for name in get_constructor_parameters(self.load_class())
            if name not in self.overrides
        }
        forecaster = self.load_class()(**inherited_settings, **self.parse_overrides())
        vars(forecaster).update(vars(instance) | vars(forecaster))
        return forecaster


def resolve_specs(
    selection: ForecasterSelection,
    settings: Mapping[str, object],
    workers: WorkerPool,
    tune: Grid | None = None,
    swept_settings: Sequence[str] = (),
) -> list[ForecasterSpec]:
    """Return a resolved spec for each distinct forecaster in `selection`. Plug-ins are imported only in `workers`.

    `settings` is like {"pod.rank": 64}, `tune` like {"pod.rank": [8, 64]}, and `swept_settings` like ["pod.rank"].
    """
    tune = tune or {}
    named_targets = parse_selection(selection)
    names = [named_target.name for named_target in named_targets]
    swept_by_name = group_by_forecaster("--vary", dict.fromkeys(swept_settings), names)
    overrides_by_name = group_by_forecaster("--set", settings, names)
    grids_by_name = group_by_forecaster("--tune", parse_grid(tune), names)
    if conflicts := settings.keys() & tune.keys():
        raise InputError(f"{min(conflicts)} is both tuned and set; leave one out")
    specs = [
        ForecasterSpec(
            name,
            resolve_target(target) if isinstance(target, str) else target,
            overrides_by_name[name],
            tune=grids_by_name[name],
            label_settings=tuple(swept_by_name[name]) if is_user_label else None,
        )
        for name, target, is_user_label in named_targets
    ]
    with ThreadPoolExecutor(os.cpu_count()) as executor:  # starts the plug-ins' processes concurrently
        futures = [
            executor.submit(resolve_settings_isolated, spec, workers) if spec.is_plugin else None
            for spec in specs
        ]
        specs = [
            future.result() if future else resolve_settings(spec)
            for spec, future in zip(specs, futures, strict=True)
        ]
    return _deduplicate_specs(specs)


def ensure_persistence(specs: list[ForecasterSpec]) -> list[ForecasterSpec]:
    """Return `specs`, with persistence appended if it is absent, as every skill is relative to that baseline.

    Raise InputError if another forecaster is named "persistence".
    """
    for spec in specs:
        if spec.name == "persistence":
            if spec.target != "persistence" and type(spec.target) is not import_builtin_class("persistence"):
                raise InputError("the name persistence is taken by the baseline; choose another")
            return specs
    return [*specs, resolve_settings(ForecasterSpec("persistence", "persistence"))]


def resolve_settings(spec: ForecasterSpec) -> ForecasterSpec:
    """Return `spec` with all its settings, its tuning candidates, and a label that shows the non-default settings."""
    if spec.is_builtin:  # memoized on disk, so that a fully cached run imports none of its libraries
        code_versions = compute_source_digest(spec.module_name, __name__)
        key = compute_digest(spec.name, spec.target, repr(spec.overrides), code_versions)
        metadata = memoize(key, lambda: (_inspect_forecaster(spec), {}))[0]
    else:
        metadata = _inspect_forecaster(spec)
    candidates = _resolve_candidates(spec)
    settings = json.loads(metadata["settings"])
    if spec.label_settings is None:
        label = metadata["label"]
    else:
        label = _format_label(spec.name, {name: settings[name] for name in spec.label_settings})
    return replace(
        spec,
        settings=settings,
        label=label,
        uses_seed=metadata["uses_seed"],
        has_sample=metadata["has_sample"],
        candidates=candidates,
    )


def resolve_settings_isolated(spec: ForecasterSpec, workers: WorkerPool) -> ForecasterSpec:
    """Return `resolve_settings(spec)`. A plug-in is imported in one of `workers`, and not in this process."""
    try:
        return (
            workers.call_in_worker(spec.worker_key, resolve_settings, spec)
            if spec.is_plugin
            else resolve_settings(spec)
        )
    except WorkerExitedError as error:
        raise InputError(f"cannot load {spec.target}: {error}") from error


def _resolve_candidates(spec: ForecasterSpec) -> tuple[ForecasterSpec, ...]:
    """Return a resolved spec for each distinct combination of the values in `spec.tune`."""
    if not spec.tune:
        return ()
    candidates_by_label = {}
    for combination in expand_grid(spec.tune):
        overrides = {**spec.overrides, **combination}
        candidate = resolve_settings(replace(spec, overrides=overrides, tune={}, label_settings=None))
        candidates_by_label[candidate.label] = candidate
    return tuple(candidates_by_label.values())


def _deduplicate_specs(specs: list[ForecasterSpec]) -> list[ForecasterSpec]:
    """Return `specs` without repeats. Raise InputError if two different forecasters have the same label."""
    specs_by_label: dict[str, ForecasterSpec] = {}
    for spec in specs:
        first = specs_by_label.setdefault(spec.label, spec)
        if first is not spec and not (isinstance(first.target, str) and first.target == spec.target):
            raise InputError(
                f"two forecasters are called {spec.label}; give one a label, as in Other=FILE.py:Class"
            )
    return list(specs_by_label.values())


def _inspect_forecaster(spec: ForecasterSpec) -> dict[str, Any]:
    """Return the fields of `spec` that require importing its class, by name, with `settings` as JSON."""
    parameters = get_constructor_parameters(spec.load_class())
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    values = defaults if isinstance(spec.target, str) else _read_instance_settings(spec, defaults)
    scalars = {name: value for name, value in values.items() if isinstance(value, str | int | float | None)}
    settings = scalars | spec.parse_overrides()
    if spec.is_builtin:
        for name, value in settings.items():
            if isinstance(value, int | float) and not value <= MAX_SETTING_VALUE:  # NaN fails too
                raise InputError(
                    f"--set {spec.name}.{name}: the value must be at most {MAX_SETTING_VALUE:.0e}, not {value}"
                )
    non_default_settings = {name: value for name, value in settings.items() if value != defaults[name]}
    return {
        "settings": json.dumps(settings, default=str),
        "label": _format_label(spec.name, non_default_settings),
        "has_sample": has_sample(spec.load_class()),
        "uses_seed": not resolve_capabilities(
            spec.load_class() if isinstance(spec.target, str) else spec.target
        ).deterministic,
    }


def _read_instance_settings(spec: ForecasterSpec, defaults: Mapping[str, object]) -> dict[str, object]:
    """Return each setting in `defaults` as the instance `spec.target` stores it, or else its default.

    Raise InputError if `spec.overrides` requires rebuilding the instance and another setting is not stored.
    """
    missing = [name for name in defaults if name not in spec.overrides and not hasattr(spec.target, name)]
    if spec.overrides and missing:
        raise InputError(
            f"cannot change the settings of {spec.name}, as its value of {missing[0]} is unknown;"
            f" store it as self.{missing[0]} in the constructor"
        )
    return {name: getattr(spec.target, name, default) for name, default in defaults.items()}


def _format_label(name: str, settings: Mapping[str, object]) -> str:
    """Return `name`, followed by any `settings` in parentheses."""
    assignments = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name}({assignments})" if settings else name
