"""The functions that the child process serves. They return plain arrays, and raise what VTK only logs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import pyvista

from bench.data.readers.contents import FileContents
from bench.data.readers.failures import DAMAGE_ADVICE
from bench.data.readers.meshes.conversion import Snapshot
from bench.data.readers.meshes.format_pipelines import OpenFoamPipeline, open_pipeline
from bench.data.readers.meshes.pipeline import Pipeline
from bench.data.readers.meshes.series import MeshSource
from bench.support.errors import InputError

DAMAGE_WARNING = re.compile(
    r"(?!.*(?:skipping|unsupported|not supported))"
    r".*(?:error|fail|cannot|can't|could not|unable|premature|unexpected|mismatch|missing)",
    re.IGNORECASE | re.DOTALL,
)
"""A warning of damage, such as "Error reading binary data". Others say that a reader leaves out a feature."""


def list_times(source: MeshSource) -> list[float]:
    """Return the times of `source`, which has one path. The list is empty if the file states none."""
    return _open_source(source)[0].list_times()


def read_snapshot(
    source: MeshSource, time: float | None, variables: tuple[str, ...], known_digests: set[str]
) -> tuple[FileContents, str, bool]:
    """Return the contents of `source` at `time`, the digest of its points, and whether it has cell sizes.

    `variables` may select cell or point data. The contents have no points if their digest is in `known_digests`.
    """
    snapshot = _read_source(source, time, variables)
    contents = snapshot.create_contents(include_points=snapshot.digest not in known_digests)
    return contents, snapshot.digest, snapshot.has_cell_sizes


def compute_cell_sizes(source: MeshSource, time: float | None, variables: tuple[str, ...]) -> np.ndarray:
    """Return a cell size for each point that `read_snapshot` returns for `source`, `time` and `variables`."""
    return _read_source(source, time, variables).compute_cell_sizes()


@lru_cache(1)
def _open_source(source: MeshSource) -> list[Pipeline]:
    pipelines = []
    for path in source.paths:
        with _raise_vtk_errors(path.name):
            pipelines.append(open_pipeline(path))
    return pipelines


def _read_source(source: MeshSource, time: float | None, variables: tuple[str, ...]) -> Snapshot:
    blocks = []
    scalars: dict[str, np.ndarray] = {}
    pipelines = _open_source(source)
    try:
        for path, pipeline in zip(source.paths, pipelines, strict=True):
            with _raise_vtk_errors(path.name, isinstance(pipeline, OpenFoamPipeline), variables):
                file_blocks, file_scalars = pipeline.read_blocks(time)
            blocks += file_blocks
            scalars |= file_scalars
    except Exception:
        _open_source.cache_clear()  # a pipeline would return its partial output again, without the error
        raise
    return Snapshot(blocks, scalars, variables, any(pipeline.is_partitioned for pipeline in pipelines))


@contextmanager
def _raise_vtk_errors(
    file_name: str, is_openfoam: bool = False, variables: tuple[str, ...] = ()
) -> Iterator[None]:
    """Raise InputError if VTK logs an error or a sign of damage in the block, which reads `file_name`.

    With `is_openfoam`, warnings pass, because they concern boundary conditions. So do errors if there are
    `variables`: that reader omits a field whose file it cannot parse, and a variable that is absent is refused later.
    """
    with pyvista.VtkErrorCatcher(send_to_logging=False) as catcher:
        try:
            yield
        except RuntimeError:  # PyVista's, which says less than the first of VTK's errors
            if not catcher.error_events:
                raise
    events = [*catcher.error_events]
    if not is_openfoam:
        events += [event for event in catcher.warning_events if DAMAGE_WARNING.match(event.alert)]
    if events and not (is_openfoam and variables):
        description = " ".join(events[0].alert.split())[:300]
        advice = "; to read only the other fields, name them with --variables" if is_openfoam else ""
        raise InputError(f"VTK cannot read {file_name} ({description}); {DAMAGE_ADVICE}{advice}")
