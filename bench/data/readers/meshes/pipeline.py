"""VTK's readers behind one interface. Times come from the pipeline, since not all of PyVista's readers list them."""

from typing import Any

import numpy as np
import pyvista
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline


class Pipeline:
    """One of VTK's readers, `algorithm`, set to a file. If PyVista wraps it, `wrapper` is PyVista's reader."""

    def __init__(self, algorithm: Any, wrapper: Any = None, is_partitioned: bool = False):
        self.algorithm = algorithm
        self.wrapper = wrapper
        self.is_partitioned = is_partitioned
        """Whether the reader appends pieces, each with its own copy of the points that they share."""
        algorithm.UpdateInformation()

    def list_times(self) -> list[float]:
        """Return the times that the file states."""
        information = self.algorithm.GetOutputInformation(0)
        return list(information.Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or ())

    def read_blocks(self, time: float | None) -> tuple[list[Any], dict[str, np.ndarray]]:
        """Return the non-empty meshes at `time`, and their field data by name."""
        if time is not None:
            self.algorithm.UpdateTimeStep(time)
        elif not self.wrapper:
            self.algorithm.Update()
        output = self.wrapper.read() if self.wrapper else pyvista.wrap(self.algorithm.GetOutputDataObject(0))
        blocks = [block for block in _list_leaves(output) if block.n_points]
        return blocks, {
            name: np.array(mesh.field_data[name]) for mesh in (*blocks, output) for name in mesh.field_data
        }


def _list_leaves(output: Any) -> list[Any]:
    """Return the meshes in `output`, which is a mesh or a tree of them."""
    if isinstance(output, pyvista.DataSet):
        return [output]
    return [leaf for child in output if child is not None for leaf in _list_leaves(pyvista.wrap(child))]
