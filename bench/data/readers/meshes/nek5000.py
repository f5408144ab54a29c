"""Reader for the field files of Nek5000, NekRS and Neko, and for their .nek5000 index.

VTK's reader is not used: it narrows float64, misreads it in 2-D, and assumes that all files order their elements alike.
"""

import glob
import math
import re
from functools import lru_cache, partial, reduce
from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import Field, FileContents, TimedContents
from bench.data.readers.failures import DAMAGE_ADVICE
from bench.data.readers.meshes.series import require_distinct_times
from bench.support.errors import InputError

HEADER_BYTES = 132
HEADER = re.compile(
    rb"#std +([48]) +(\d+) +(\d+) +(\d+) +(\d+) +(\d+) +(\S+) +\d+ +\d+ +(\d+) *([XUPT]*)(?:S ?(\d+))?"
)
BYTE_ORDER_MARK = np.array(6.54321, "<f4").tobytes()
COORDINATES = "coordinates"
NAME_BY_CODE = {"X": COORDINATES, "U": "Velocity", "P": "Pressure", "T": "Temperature"}
MERGE_TOLERANCE = 0.01
"""The largest distance between copies of a point, relative to the smallest spacing within an element."""


class FieldFile:
    """The header of the field file at `path`. Raise InputError if the file is shorter than the header implies."""

    def __init__(self, path: Path):
        self.path = path
        with path.open("rb") as file:
            match, mark = HEADER.match(file.read(HEADER_BYTES)), file.read(len(BYTE_ORDER_MARK))
        if not match or mark not in (BYTE_ORDER_MARK, BYTE_ORDER_MARK[::-1]):
            raise InputError(f"{path.name} has no binary Nek5000 header; {DAMAGE_ADVICE}")
        item_bytes, nx, ny, nz, self.element_count, self.total_element_count = map(int, match.groups()[:6])
        self.time, self.file_count = float(match[7]), int(match[8])
        self.dtype = np.dtype(f"{'<' if mark == BYTE_ORDER_MARK else '>'}f{item_bytes}")
        self.element_shape = (nz, ny, nx) if nz > 1 else (ny, nx)
        self.component_counts = {
            NAME_BY_CODE[code]: len(self.element_shape) if code in "XU" else 1 for code in match[9].decode()
        } | {f"S{number:02}": 1 for number in range(1, int(match[10] or 0) + 1)}
        element_bytes = 4 + item_bytes * nx * ny * nz * sum(self.component_counts.values())
        expected_bytes = HEADER_BYTES + len(mark) + self.element_count * element_bytes
        if (actual_bytes := path.stat().st_size) < expected_bytes:
            raise InputError(f"{path.name} has {actual_bytes} bytes, not {expected_bytes}; {DAMAGE_ADVICE}")

    def read_arrays(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the global number of each element, and each array by name as (element, component, *point)."""
        with self.path.open("rb") as file:
            file.seek(HEADER_BYTES + len(BYTE_ORDER_MARK))
            numbers = np.fromfile(file, f"{self.dtype.byteorder}i4", self.element_count)
            shapes = {
                name: (self.element_count, count, *self.element_shape)
                for name, count in self.component_counts.items()
            }
            return numbers, {
                name: np.fromfile(file, self.dtype, math.prod(shape)).reshape(shape)
                for name, shape in shapes.items()
            }


class ElementMesh:
    """The points of spectral elements with `coordinates`, (element, axis, *point), and which of them are distinct."""

    def __init__(self, coordinates: np.ndarray):
        from scipy.spatial import KDTree

        self.coordinates = coordinates
        points = _flatten_elements(coordinates)
        spacing = min(
            np.linalg.norm(np.diff(coordinates, axis=axis), axis=1).min()
            for axis in range(2, coordinates.ndim)
        )
        pairs = KDTree(points).query_pairs(MERGE_TOLERANCE * spacing, output_type="ndarray")
        self.first_copies = np.arange(len(points))
        np.minimum.at(self.first_copies, pairs[:, 1], pairs[:, 0])
        self.rows = np.unique(self.first_copies)
        self.points = points[self.rows]

    def compute_cell_sizes(self) -> np.ndarray:
        """Return the volume or area of each of `points`, by the trapezoidal rule in each element."""
        tangents = np.gradient(self.coordinates.astype(float), axis=tuple(range(2, self.coordinates.ndim)))
        sizes = abs(np.linalg.det(np.moveaxis(np.stack(tangents, -1), 1, -1)))
        sizes *= reduce(np.multiply.outer, [np.r_[0.5, np.ones(size - 2), 0.5] for size in sizes.shape[1:]])
        return np.bincount(self.first_copies, sizes.ravel())[self.rows]


def read_index(path: Path, config: DatasetConfig) -> TimedContents:
    """Return a loader for each time that the .nek5000 file at `path` lists."""
    settings = {key.lower(): value for key, value in re.findall(r"(?m)^\s*(\w+):\s*(\S+)", path.read_text())}
    if absent_keys := {"filetemplate", "firsttimestep", "numtimesteps"} - settings.keys():
        raise InputError(f"it has no {min(absent_keys)}; write it again with Nek5000's visnek")
    template, first_step = settings["filetemplate"], int(settings["firsttimestep"])

    def open_step(step: int) -> list[FieldFile]:
        def open_part(number: int) -> FieldFile:
            return FieldFile(path.parent / (template % (*[number] * (template.count("%") - 1), step)))

        first_file = open_part(0)
        return [first_file, *map(open_part, range(1, first_file.file_count))]

    steps = [open_step(first_step + index) for index in range(int(settings["numtimesteps"]))]
    require_distinct_times([files[0].time for files in steps])
    mesh_files = next((files for files in steps if COORDINATES in files[0].component_counts), None)
    mesh = _read_mesh(mesh_files or [_find_mesh_file(steps[0][0].path)])
    # A file may hold only the mesh.
    field_steps = [files for files in steps if files[0].component_counts.keys() - {COORDINATES}] or steps
    return {files[0].time: partial(_read_snapshot, files, mesh) for files in field_steps}


def read_field_file(path: Path, config: DatasetConfig) -> FileContents:
    """Read the field file at `path` as one snapshot, on the mesh of the first file of its series that has one."""
    file = FieldFile(path)
    if file.file_count > 1:
        raise InputError(
            f"it is one of {file.file_count} parts of a snapshot; give the .nek5000 file, which Nek5000's visnek writes"
        )
    mesh_path = _find_mesh_file(path).path
    status = mesh_path.stat()
    return _read_snapshot([file], _read_cached_mesh(mesh_path.absolute(), status.st_ctime_ns, status.st_size))


def _find_mesh_file(path: Path) -> FieldFile:
    """Return the first file with coordinates in the series of `path`. Often only the first of a run has them."""
    series_paths = sorted(path.parent.glob(f"{glob.escape(path.stem)}.f[0-9]*"))
    for file in map(FieldFile, [*series_paths, path]):
        if COORDINATES in file.component_counts:
            return file
    raise InputError(
        f"no file {path.stem}.f* has coordinates; add the run's first field file to the directory"
    )


@lru_cache(1)
def _read_cached_mesh(path: Path, change_time_ns: int, size_bytes: int) -> ElementMesh:
    """Return the mesh in the file at `path`. `change_time_ns` and `size_bytes` are only part of the cache key."""
    return _read_mesh([FieldFile(path)])


def _read_mesh(files: list[FieldFile]) -> ElementMesh:
    return ElementMesh(_read_elements(files)[COORDINATES])


def _read_elements(files: list[FieldFile]) -> dict[str, np.ndarray]:
    """Return the arrays of `files`, the parts of one snapshot, in the order of the elements' global numbers."""
    numbers, parts = zip(*(file.read_arrays() for file in files), strict=True)
    order = np.argsort(np.concatenate(numbers), kind="stable")
    if len(order) != files[0].total_element_count:
        raise InputError(
            f"{files[0].path.name} has {len(order)} of {files[0].total_element_count} elements; give the .nek5000"
            " file, with all the parts that it lists"
        )
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _flatten_elements(values: np.ndarray) -> np.ndarray:
    """Reshape `values` from (element, component, *point) to (n, component)."""
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def _read_snapshot(files: list[FieldFile], mesh: ElementMesh) -> FileContents:
    """Return the contents of `files`, the parts of one snapshot, at the distinct points of `mesh`."""
    arrays = _read_elements(files)
    if (files[0].total_element_count, *files[0].element_shape) != mesh.coordinates[:, 0].shape:
        raise InputError(f"{files[0].path.name} has another mesh than the first file; read one run at a time")
    columns = {name: _flatten_elements(values)[mesh.rows] for name, values in arrays.items()}
    points = columns.pop(COORDINATES, mesh.points)
    fields = [
        Field(name, values, "nc", tuple(f"{name}_{axis}" for axis in "xyz"[: values.shape[1]]))
        if values.shape[1] > 1
        else Field(name, values[:, 0], "n")
        for name, values in columns.items()
    ]
    return FileContents(
        fields,
        {"t": np.array([files[0].time])},
        points,
        notes=(f"values at the {len(points)} distinct points of {len(mesh.coordinates)} elements",),
        cell_sizes=mesh.compute_cell_sizes,
    )
