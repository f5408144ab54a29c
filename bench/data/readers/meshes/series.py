"""Readers for the formats that VTK reads. They request times and snapshots from the child process."""

import json
import uuid
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import FileContents, TimedContents
from bench.data.readers.meshes.process import call_vtk
from bench.support.errors import InputError

_latest_points: dict[str, np.ndarray] = {}
"""The points of the latest mesh by its digest, so that a series transfers them once."""


@dataclass(frozen=True)
class MeshSource:
    """The files that together hold a mesh, or an OpenFOAM case's directory."""

    paths: tuple[Path, ...]
    """Absolute paths, because the child has its own working directory."""
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    """A unique cache key, so that a file that is opened again is also read again."""


def read_mesh(path: Path, config: DatasetConfig) -> FileContents | TimedContents:
    """Return a loader for each time of the file or OpenFOAM case at `path`, or its contents if it has at most one."""
    source = MeshSource((path.absolute(),))
    times = call_vtk("list_times", source)
    if len(times) > 1:
        require_distinct_times(times)
        return {time: partial(_load_snapshot, source, time, config) for time in times}
    contents = _load_snapshot(source, times[0] if times else None, config)
    if times and not contents.coordinates:
        return replace(contents, coordinates={"t": np.array(times)})
    return contents


def read_pvd(path: Path, config: DatasetConfig) -> TimedContents:
    """Return a loader for each time in the ParaView collection at `path`."""
    entries = sorted(
        (float(entry.get("timestep", 0)), int(entry.get("part", 0)), entry.attrib["file"])
        for entry in ElementTree.parse(path).iter("DataSet")
    )
    return _create_loaders(path, [(time, name) for time, _, name in entries], config)


def read_file_series(path: Path, config: DatasetConfig) -> TimedContents:
    """Return a loader for each time in the ParaView .series file at `path`."""
    entries = sorted(
        (float(entry["time"]), entry["name"]) for entry in json.loads(path.read_bytes())["files"]
    )
    require_distinct_times([time for time, _ in entries])
    return _create_loaders(path, entries, config)


def require_distinct_times(times: list[float]) -> None:
    """Raise InputError if one of `times` is repeated, because a snapshot is requested by its time."""
    indices_by_time: dict[float, int] = {}
    for index, time in enumerate(times):
        if (first_index := indices_by_time.setdefault(time, index)) != index:
            raise InputError(
                f"the time {time:g} is repeated, in snapshots {first_index} and {index}, as after a restart;"
                " remove the snapshots that were superseded, or correct their times"
            )


def _create_loaders(
    index_path: Path, entries: list[tuple[float, str]], config: DatasetConfig
) -> TimedContents:
    """Return a loader for each time in `entries`, the (time, file name) pairs that `index_path` lists."""
    if not entries:
        raise InputError("it lists no files; give the snapshot files themselves, as a quoted pattern")
    paths_by_time = defaultdict(list)
    for time, name in entries:
        paths_by_time[time].append(index_path.absolute().parent / name)
    return {
        time: partial(_load_snapshot, MeshSource(tuple(paths)), None, config)
        for time, paths in paths_by_time.items()
    }


def _load_snapshot(source: MeshSource, time: float | None, config: DatasetConfig) -> FileContents:
    """Return the snapshot of `source` at `time`, or its only one if `time` is None."""
    known_points = _latest_points.copy()
    contents, digest, has_cells = call_vtk("read_snapshot", source, time, config.variables, set(known_points))
    points = known_points.get(digest, contents.points)
    _latest_points.clear()
    _latest_points[digest] = points
    cell_sizes = partial(call_vtk, "compute_cell_sizes", source, time, config.variables)
    return replace(contents, points=points, cell_sizes=cell_sizes if has_cells else None)
