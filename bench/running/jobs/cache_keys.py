"""The cache keys of a fit and of its scores."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from bench.data.task import Task
from bench.running.specs.forecaster_spec import ForecasterSpec
from bench.store.code_version import compute_module_digest, compute_source_digest
from bench.support.digests import compute_digest, compute_file_digest
from bench.support.errors import InputError
from forecasters.core.interface import BadSetting
from forecasters.registry import FORECASTERS

FIT_SUPPORT_MODULES = (
    "bench.running.jobs.fit",
    "bench.running.execution.isolation",
    "bench.running.jobs.fit_summary",
    "bench.store.saved_model",
)
"""The modules whose source is in every fit key. Their imports are not, as the registry leads to every forecaster."""


def is_cacheable(spec: ForecasterSpec) -> bool:
    """Return whether `spec` is built in, or is a plug-in whose own class declares the files that it reads."""
    return spec.is_builtin or (spec.is_plugin and vars(spec.load_class()).get("depends_on") is not None)


def compute_fit_key(
    spec: ForecasterSpec, task: Task, seed: int, thread_count: int, device: str
) -> str | None:
    """Return the cache key of a fit on `task`, or None if `spec` is not cacheable.

    A plug-in's modules and libraries are checked when its scores are read, as only fitting shows which it imports.
    """
    if not is_cacheable(spec):
        return None
    layout = task.train.layout
    module_name = spec.module_name
    points_digest = None
    if layout.points is not None:
        points_digest = xxhash.xxh3_64_hexdigest(np.ascontiguousarray(layout.points).data)
    geometry = (
        layout.periodic,
        layout.axisymmetric,
        layout.dt,
        [axis_coordinates.tolist() for axis_coordinates in layout.coordinates],
        points_digest,
    )
    code_versions = (
        compute_source_digest(module_name, "bench.data.holdout"),
        [*map(compute_module_digest, FIT_SUPPORT_MODULES)],
    )
    forecaster_identity = (
        spec.target,
        module_name,
        spec.settings,
        _digest_dependencies(_get_dependencies(spec)),
        seed if spec.uses_seed else 0,
        thread_count,
        device.partition(":")[0],
    )
    return compute_digest(
        task.fit_key,
        layout.variables,
        layout.inputs,
        layout.static_fields,
        task.dataset.directions,
        geometry,
        forecaster_identity,
        code_versions,
    )


def _get_dependencies(spec: ForecasterSpec) -> Iterable[str | Path] | None:
    """Return the `depends_on` of a plug-in or a pretrained forecaster. Raise InputError if its model is unavailable."""
    if spec.is_builtin and not FORECASTERS[str(spec.target)].is_pretrained:
        return None
    try:
        return spec.build_forecaster().depends_on
    except BadSetting as error:
        raise InputError(f"{spec.name}: {error}") from error


def _digest_dependencies(paths: Iterable[str | Path] | None) -> list[tuple[str, str]]:
    """Return the name and digest of each file in `paths`, or under a directory among them."""
    if isinstance(paths, str | Path):
        paths = [paths]
    files: list[Path] = []
    for path in paths or ():
        root = Path(path).expanduser()
        files += root.rglob("*", recurse_symlinks=True) if root.is_dir() else [root]
    return sorted((str(file), compute_file_digest(file)) for file in files if not file.is_dir())


def compute_scoring_key(task: Task, *key_parts: object) -> str:
    """Return the key of a result within a fit's cache entry: a digest of `task`'s axes, the code and `key_parts`."""
    dataset = task.dataset
    code_versions = (
        compute_source_digest("bench.scoring.evaluation", "bench.data.calibration"),
        compute_module_digest("bench.running.jobs.pipeline"),
    )
    geometry = dataset.axes, dataset.cartesian, dataset.coordinate_scales
    return compute_digest(*geometry, dataset.vector_columns, key_parts, code_versions)
