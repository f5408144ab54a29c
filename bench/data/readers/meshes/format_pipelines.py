"""Selecting the pipeline for a file, with the settings and corrections that VTK needs for its format."""

import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyvista
import xxhash
from vtkmodules.vtkCommonCore import vtkObject

from bench.data.readers.formats import detect_format
from bench.data.readers.meshes.companions import (
    find_fluent_files,
    require_all_processors,
    require_complete_ensight,
    require_complete_files,
)
from bench.data.readers.meshes.pipeline import Pipeline
from bench.data.readers.meshes.xdmf import normalise_document
from bench.support.errors import InputError

PARALLEL_CLASS_BY_SUFFIX = {".pvts": "vtkXMLPStructuredGridReader", ".pvtp": "vtkXMLPPolyDataReader"}
"""The readers that PyVista does not wrap."""


class CgnsPipeline(Pipeline):
    """The zones of the CGNS file that `wrapper` reads."""

    def __init__(self, wrapper: Any):
        wrapper.load_boundary_patch = False
        super().__init__(wrapper.reader, wrapper)
        times = self.list_times()
        # Without pointers from its times to its solutions, VTK returns the same solution at every time.
        if len(times) > 1 and self._compute_digest(times[0]) == self._compute_digest(times[-1]):
            raise InputError(
                f"it gives the same solution at the times {times[0]:g} and {times[-1]:g}; write it with"
                " FlowSolutionPointers, or as one file for each time"
            )

    def _compute_digest(self, time: float) -> str:
        digest = xxhash.xxh3_128()
        for block in self.read_blocks(time)[0]:
            for values in (*block.point_data.values(), *block.cell_data.values()):
                digest.update(values.tobytes())
        return digest.hexdigest()


class ExodusPipeline(Pipeline):
    """The element blocks of the Exodus file that `wrapper` reads."""

    def __init__(self, wrapper: Any):
        from bench.data.readers.meshes.exodus import read_variable_names

        wrapper.disable_displacements()  # a displacement is a variable on the fixed mesh
        wrapper.reader.GenerateObjectIdCellArrayOff()
        super().__init__(wrapper.reader, wrapper)
        names = read_variable_names(Path(wrapper.path), "nod", "elem")
        self._names_by_lower_case = {name.lower(): name for name in names}

    def read_blocks(self, time: float | None) -> tuple[list[Any], dict[str, np.ndarray]]:
        """Return the blocks at `time` and their field data. VTK's vectors are split into the file's variables."""
        blocks, scalars = super().read_blocks(time)
        blocks = [block.copy(deep=False) for block in blocks]
        for data in (data for block in blocks for data in (block.point_data, block.cell_data)):
            for name, values in data.items():
                component_names = [self._names_by_lower_case.get(name.lower() + axis) for axis in "xyz"]
                if values.shape[1:] in ((2,), (3,)) and all(component_names[:2]):
                    for component_name, column in zip(filter(None, component_names), values.T, strict=False):
                        data.set_array(column, component_name, deep_copy=True)
                    del data[name]
        return blocks, scalars


class FluentPipeline(Pipeline):
    """A Fluent case and data file. VTK pairs them by name, whereas a transient run writes one case for many."""

    def __init__(self, path: Path, suffix: str):
        self._directory = tempfile.TemporaryDirectory()
        extension = ".h5" if suffix.endswith(".h5") else ""
        case_link, data_link = (Path(self._directory.name, name + extension) for name in ("a.cas", "a.dat"))
        for link, target in zip((case_link, data_link), find_fluent_files(path, extension), strict=True):
            link.symlink_to(target)
        super().__init__(pyvista.get_reader(case_link).reader)


class EnSightPipeline(Pipeline):
    """An EnSight case, whose text files VTK would read past their end."""

    def __init__(self, path: Path):
        wrapper = pyvista.EnSightReader(path)
        super().__init__(wrapper.reader, wrapper)
        self._unchecked_path: Path | None = path
        time_sets = {tuple(pyvista.convert_array(times)) for times in self.algorithm.GetTimeSets() or ()}
        if len(counts := sorted(len(times) for times in time_sets if len(times) > 1)) > 1:
            raise InputError(  # VTK would repeat the latest values of a variable at the times that it lacks
                f"it has different time sets, of {counts[0]} and {counts[-1]} times; keep one time set and its"
                " variables in the case file"
            )

    def read_blocks(self, time: float | None) -> tuple[list[Any], dict[str, np.ndarray]]:
        """Return the parts at `time` and their field data. The first call checks all files against their sizes."""
        blocks, scalars = super().read_blocks(time)
        if self._unchecked_path:
            sizes_by_name = defaultdict(list)
            for block in blocks:
                for name, values in (*block.point_data.items(), *block.cell_data.items()):
                    sizes_by_name[name].append(values.size)
            require_complete_ensight(self._unchecked_path, sizes_by_name)
            self._unchecked_path = None
        return blocks, scalars


class XdmfPipeline(Pipeline):
    """An XDMF file, which VTK reads from the text that `normalise_document` returns."""

    def __init__(self, path: Path):
        from vtkmodules.vtkIOXdmf2 import vtkXdmfReader

        self._directory = path.parent
        self._include_directory = tempfile.TemporaryDirectory()
        os.chdir(self._directory)
        text = normalise_document(path, path.parent, Path(self._include_directory.name))
        self._is_planar = any(
            "2dcorectmesh" in document.lower()
            for document in (text, *map(Path.read_text, Path(self._include_directory.name).iterdir()))
        )
        algorithm = vtkXdmfReader()
        algorithm.ReadFromInputStringOn()
        algorithm.SetInputString(text)
        super().__init__(algorithm)

    def read_blocks(self, time: float | None) -> tuple[list[Any], dict[str, np.ndarray]]:
        """Return the meshes at `time`, with only the arrays that the file has for that time, and their field data."""
        os.chdir(self._directory)  # the text has no location of its own, and names its data files relatively
        self.algorithm.Modified()
        start_stamp = vtkObject().GetMTime()
        blocks, scalars = super().read_blocks(time)
        for block in blocks:
            # VTK caches a mesh together with the arrays of the first snapshot that it read.
            for data in (block.GetPointData(), block.GetCellData()):
                for index in reversed(range(data.GetNumberOfArrays())):
                    if data.GetAbstractArray(index).GetMTime() < start_stamp:
                        data.RemoveArray(index)
            if self._is_planar and isinstance(block, pyvista.ImageData) and block.dimensions[0] == 1:
                # XDMF's plane is x-y, and VTK puts it in y-z.
                block.dimensions, block.origin, block.spacing = (
                    np.roll(values, -1).tolist() for values in (block.dimensions, block.origin, block.spacing)
                )
        return blocks, scalars


class OpenFoamPipeline(Pipeline):
    """The internal mesh of an OpenFOAM case, from the processor directories if they hold more times."""

    def __init__(self, case_directory: Path):
        self.algorithm = self._create_algorithm(case_directory, is_decomposed=False)
        if (case_directory / "processor0").is_dir():
            reconstructed, time_count = self.algorithm, len(self.list_times())
            self.algorithm = self._create_algorithm(case_directory, is_decomposed=True)
            if len(self.list_times()) > time_count:
                require_all_processors(case_directory)
            else:
                self.algorithm = reconstructed
        if not self.list_times():
            raise InputError(
                "the OpenFOAM case has no time directories; if it was run with collated output,"
                " run reconstructPar first"
            )
        super().__init__(self.algorithm)

    def list_times(self) -> list[float]:
        """Return the times of the case's time directories."""
        times = self.algorithm.GetTimeValues()
        return [times.GetValue(index) for index in range(times.GetNumberOfValues())] if times else []

    @staticmethod
    def _create_algorithm(case_directory: Path, is_decomposed: bool) -> Any:
        """Return VTK's reader. PyVista's needs a file in `case_directory`, which may be read-only."""
        from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

        reader = vtkPOpenFOAMReader()
        reader.SetFileName(str(case_directory / "case.foam"))
        reader.SetCaseType(reader.DECOMPOSED_CASE if is_decomposed else reader.RECONSTRUCTED_CASE)
        reader.CreateCellToPointOff()
        reader.SkipZeroTimeOff()
        with pyvista.VtkErrorCatcher(send_to_logging=False):  # a case need not exist in both forms
            reader.UpdateInformation()
        reader.DisableAllPatchArrays()
        reader.SetPatchArrayStatus("internalMesh", 1)
        return reader


def open_pipeline(path: Path) -> Pipeline:
    """Return the pipeline for the file or OpenFOAM case at `path`. Raise InputError if a file is absent or partial."""
    require_complete_files(path)
    suffix = detect_format(path)
    if suffix == ".foam":
        return OpenFoamPipeline(path if path.is_dir() else path.parent)
    if suffix in (".xdmf", ".xmf"):
        return XdmfPipeline(path)
    if suffix in (".case", ".encas"):
        return EnSightPipeline(path)
    if suffix in (".cas", ".cas.h5", ".dat.h5"):
        return FluentPipeline(path, suffix)
    is_partitioned = suffix in (".pvtu", ".pvtp", ".pvtk", ".vtm", ".vtkhdf")
    if suffix in PARALLEL_CLASS_BY_SUFFIX:
        from vtkmodules import vtkIOXML

        algorithm = getattr(vtkIOXML, PARALLEL_CLASS_BY_SUFFIX[suffix])()
        algorithm.SetFileName(str(path))
        return Pipeline(algorithm, is_partitioned=is_partitioned)
    wrapper = pyvista.get_reader(path, suffix)
    if isinstance(wrapper, pyvista.ExodusIIReader):
        return ExodusPipeline(wrapper)
    if isinstance(wrapper, pyvista.CGNSReader):
        return CgnsPipeline(wrapper)
    return Pipeline(wrapper.reader, wrapper, is_partitioned)
