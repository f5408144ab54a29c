"""Writing snapshots as a .pvd collection, which ParaView opens as a time series."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bench.support.errors import import_extra
from bench.support.outputs import validate_output_path, write_output_atomically


def write_pvd(snapshots: Any, path: Path, input_paths: list[Path]) -> None:
    """Write `snapshots`, an xarray data set along `time`, to `path`, without overwriting any of `input_paths`.

    The VTK file of each snapshot goes into the directory STEM-pieces beside `path`.
    """
    mesh, suffix = _create_mesh(snapshots)
    piece_paths = [
        Path(f"{path.stem}-pieces", f"{index:05}{suffix}") for index in range(snapshots.sizes["time"])
    ]
    for piece_path in piece_paths:
        validate_output_path(path.parent / piece_path, (suffix,), input_paths)
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for index, (piece_path, time) in enumerate(zip(piece_paths, snapshots.time.values.tolist(), strict=True)):
        for name, variable in snapshots.data_vars.items():
            mesh.point_data[name] = variable.values[index].ravel()
        with write_output_atomically(path.parent / piece_path) as temporary_path:
            mesh.save(temporary_path)
        ElementTree.SubElement(
            collection, "DataSet", timestep=repr(time), part="0", file=piece_path.as_posix()
        )
    with write_output_atomically(path) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, "utf-8", xml_declaration=True)


def _create_mesh(snapshots: Any) -> tuple[Any, str]:
    """Return a PyVista mesh of the points of `snapshots`, and its file suffix. Indices replace absent coordinates."""
    pyvista = import_extra("pyvista", "vtk")
    point_count = snapshots.sizes.get("n")
    if point_count is None:
        coordinates = (
            snapshots[axis].values.astype(float) if axis in snapshots.dims else np.zeros(1) for axis in "xyz"
        )
        return pyvista.RectilinearGrid(*coordinates), ".vtr"
    columns = [snapshots.coords.get(axis, np.arange(point_count) * (axis == "x")) for axis in "xyz"]
    return pyvista.PolyData(np.column_stack(columns).astype(float)), ".vtp"
