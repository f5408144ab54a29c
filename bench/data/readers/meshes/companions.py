"""Finding the files that belong to a mesh, and checking that each is present and complete. VTK often does not."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from bench.data.readers.failures import DAMAGE_ADVICE
from bench.support.errors import InputError

XML_MESH_SUFFIXES = (".vti", ".vtr", ".vts", ".vtu", ".vtp")
XML_INDEX_SUFFIXES = (".pvti", ".pvtr", ".pvts", ".pvtu", ".pvtp", ".vtm", ".vtmb", ".vtpd")
TAIL_BYTES = 1024
ENSIGHT_FILE_LINE = re.compile(
    r'^(?:model:|\w+(?: \w+)? per (?:node|element):)(?:[ \t]+\d+)*(?:[ \t]+([^\s"]+))??[ \t]+("[^"]+"|\S+)[ \t]*$',
    re.MULTILINE,
)
"""A line of a case file that names the geometry or a variable: (variable name, file name pattern)."""


def require_complete_files(path: Path) -> None:
    """Raise InputError if the VTK file at `path`, or a piece that it lists, is absent or cut short."""
    if not path.exists():
        raise InputError(f"{path} is listed but absent; restore it, or leave out its snapshot")
    suffix = path.suffix.lower()
    if suffix in XML_MESH_SUFFIXES + XML_INDEX_SUFFIXES and b"</VTKFile>" not in _read_tail(path):
        raise InputError(f"{path.name} does not end with </VTKFile>; {DAMAGE_ADVICE}")
    if suffix in (*XML_INDEX_SUFFIXES, ".pvtk"):
        for element in ElementTree.parse(path).iter():
            if name := element.get("Source") or element.get("file") or element.get("fileName"):
                require_complete_files(path.parent / name)
    elif suffix == ".vtk":
        with path.open("rb") as file:
            encoding = [file.readline(TAIL_BYTES) for _ in range(3)][-1]
        if encoding.strip().upper() == b"ASCII":
            require_final_newline(path)


def require_final_newline(path: Path) -> None:
    """Raise InputError if the text file at `path` ends inside a number, which would still parse."""
    if not _read_tail(path)[-1:].isspace():
        raise InputError(
            f"{path.name} does not end with a newline, so its last number may be cut short; write it again or,"
            " if it is complete, append a newline"
        )


def require_complete_ensight(case_path: Path, sizes_by_name: Mapping[str, list[int]]) -> None:
    """Raise InputError if a text file of the EnSight case at `case_path` is cut short.

    `sizes_by_name` has each variable's number of values in each part. EnSight Gold writes one value on a line.
    """
    case_text = case_path.read_text("latin-1")
    is_gold = re.search(r"type:\s*ensight\s+gold", case_text, re.IGNORECASE)
    for name, pattern in ENSIGHT_FILE_LINE.findall(case_text):
        # A description, and for each part the keyword `part`, its number and its kind.
        min_line_count = 1 + sum(3 + size for size in sizes_by_name.get(name, ())) if is_gold else 0
        file_glob = glob.escape(str(case_path.parent / pattern.strip('"'))).replace("[*]", "[0-9]")
        for path in map(Path, glob.glob(file_glob)):
            with path.open("rb") as file:
                if b"\0" in (head := file.read(TAIL_BYTES)):
                    break  # VTK checks binary files
                text = head + file.read()
            if text.count(b"BEGIN TIME STEP") > text.count(b"END TIME STEP") or (
                text.count(b"\n") + 1 < min_line_count + text.endswith(b"\n") and b"partial" not in text
            ):
                raise InputError(f"{path.name} has fewer values than the mesh; {DAMAGE_ADVICE}")
            require_final_newline(path)


def require_all_processors(case_directory: Path) -> None:
    """Raise InputError if a subdomain of the OpenFOAM case in `case_directory` has an absent neighbour."""
    for path in case_directory.glob("processor*/constant/polyMesh/boundary"):
        for number in re.findall(r"neighbProcNo\s+(\d+)", path.read_text("latin-1")):
            if not (case_directory / f"processor{number}").is_dir():
                raise InputError(f"the subdomain processor{number} is absent; restore its directory")


def find_fluent_files(path: Path, extension: str) -> tuple[Path, Path]:
    """Return the Fluent case file and data file of which `path` is one. `extension` is ".h5" for CFF, or else ""."""
    stem = path.name[: -len(f".cas{extension}")]
    case_path, data_path = (path.with_name(f"{stem}.{kind}{extension}") for kind in ("cas", "dat"))
    if not data_path.exists():
        raise InputError(
            f"a Fluent case holds only the mesh, and {data_path.name} is absent; give the data files, with a pattern"
            f" such as '{path.parent}/*.dat{extension}'"
        )
    if not case_path.exists():
        case_paths = list(path.parent.glob(f"*.cas{extension}"))
        if len(case_paths) != 1:
            raise InputError(
                f"a Fluent data file needs its mesh, from {case_path.name} or from the only .cas{extension} file in its"
                f" directory, which has {len(case_paths)}"
            )
        case_path = case_paths[0]
    for legacy_path in () if extension else (case_path, data_path):
        if not _read_tail(legacy_path).rstrip().endswith(b")"):
            raise InputError(f"{legacy_path.name} ends inside a section; {DAMAGE_ADVICE}")
    return case_path, data_path


def _read_tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return file.read()
