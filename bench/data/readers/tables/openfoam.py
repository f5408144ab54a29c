"""Parser for the output of OpenFOAM's function objects, such as probes and forces, with vectors in parentheses."""

import re
from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.readers.contents import FileContents
from bench.data.readers.tables.delimited import parse_number_block
from bench.data.readers.tables.interpretation import build_table_contents
from bench.data.readers.tables.table import Table
from bench.data.readers.tables.time_series import create_series_field
from bench.data.readers.tables.times import RowTimes
from bench.support.errors import InputError

HEADER_AND_FIRST_ROW = re.compile(r"((?:\s*+#[^\r\n]*+)++)\s*+([-\d][^\r\n]*)")
PROBE = re.compile(r"#\s*Probe\s+\d+\s+\((\S+) (\S+) ([^\s)]+)\)([^\r\n]*)")
TIME_HEADER = re.compile(r"#\s*(Time\s[^\r\n]*)")
CELL = re.compile(r"[^\s(]*\((?:[^()]|\([^()]*\))*\)|\S+")
"""A number or a name, with any parentheses, which may be nested once."""
SUFFIXES_BY_COMPONENT_COUNT = {
    1: [""],
    3: ["_x", "_y", "_z"],
    6: ["_xx", "_xy", "_xz", "_yy", "_yz", "_zz"],
    9: [f"_{row}{column}" for row in "xyz" for column in "xyz"],
}
UNSET_VALUE = -1e37
"""A probe outside the mesh has the value -VGREAT, which is this in single precision and -1e300 in double."""
NO_PARENTHESES = str.maketrans("()\t", "   ")


def read_function_output(path: Path, text: str, config: DatasetConfig) -> FileContents | None:
    """Return the contents of `text`, from the file at `path`, or None if it has neither probes nor vectors."""
    match = HEADER_AND_FIRST_ROW.match(text)
    if not match:
        return None
    header, cells = match[1], CELL.findall(match[2])
    probes, time_headers = PROBE.findall(header), TIME_HEADER.findall(header)
    if not probes and not (time_headers and "(" in match[2]):
        return None
    if not text.endswith(("\n", "\r", ")")):
        raise InputError(
            "the last line has no line break, so it may be cut short; remove it, or end it with one"
        )
    values = parse_number_block(text.translate(NO_PARENTHESES)).values
    if probes:
        name = path.stem if path.suffix in (".csv", ".dat", ".txt") else path.name
        return _build_probe_contents(name, probes, values, len(cells) - 1, config)
    titles = CELL.findall(time_headers[-1])
    names = [
        name for title, cell in zip(titles, cells, strict=False) for name in _name_components(title, cell)
    ]
    if len(names) != values.shape[1]:
        raise InputError(
            f"the header {time_headers[-1].strip()!r} does not match the {values.shape[1]} numbers in a row; remove"
            " the parentheses, and write one name for each column"
        )
    return build_table_contents(Table(dict(zip(names, values.T, strict=True))), config)


def _name_components(title: str, cell: str) -> list[str]:
    """Return a name for each number in `cell`, whose header is `title`, such as forces(pressure viscous)."""
    prefix, _, inner_text = title.partition("(")
    parts = re.findall(r"[^\s,()]+", inner_text)
    if not prefix:  # such as (total_x total_y total_z)
        return parts
    if cell.startswith("(("):
        return [f"{prefix}_{part}_{axis}" for part in parts for axis in "xyz"]
    suffixes = SUFFIXES_BY_COMPONENT_COUNT.get(len(cell.strip("()").split()), [])
    return ["_".join([prefix, *parts]) + suffix for suffix in suffixes]


def _build_probe_contents(
    name: str, probes: list[tuple[str, ...]], values: np.ndarray, probe_count: int, config: DatasetConfig
) -> FileContents:
    """Return the field `name` in `values`, whose rows hold a time and then the components at `probe_count` probes.

    `probes` are the header's x, y, z and remark for each probe. Those outside the mesh are dropped.
    """
    if len(probes) != probe_count:
        probes = [probe for probe in probes if "Not Found" not in probe[3]]
    suffixes = SUFFIXES_BY_COMPONENT_COUNT.get((values.shape[1] - 1) // max(probe_count, 1))
    if len(probes) != probe_count or not suffixes:
        raise InputError(
            f"the header lists {len(probes)} probes, but the first row has values for {probe_count}"
        )
    components = values[:, 1:].reshape(len(values), probe_count, -1)
    points = np.array([probe[:3] for probe in probes], float)
    notes = ["OpenFOAM's probes, at the positions in the header"]
    outside_mask = (components <= UNSET_VALUE).all((0, 2))
    if outside_mask.any():
        notes.append(
            f"probes outside the mesh are dropped: {', '.join(map(str, np.flatnonzero(outside_mask)))}"
        )
        components, points = components[:, ~outside_mask], points[~outside_mask]
    fields = [
        create_series_field(name + suffix, components[..., index], config)
        for index, suffix in enumerate(suffixes)
    ]
    attributes = {field.name: {"columns": name} for field in fields}
    contents = FileContents(fields, points=points, is_table=True, notes=tuple(notes), attributes=attributes)
    return RowTimes(values[:, 0], ("Time",)).assign_times(contents, slice(None))
