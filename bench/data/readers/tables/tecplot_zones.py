"""Parser for one ZONE record of a Tecplot ASCII file: point or block packing, ordered or finite-element."""

import math
import re
from dataclasses import dataclass

import numpy as np

from bench.support.errors import InputError

DATA_START = re.compile(r"^[ \t]*(?:[-+.\d]|nan\b)", re.IGNORECASE | re.MULTILINE)
OTHER_RECORD_START = re.compile(
    r"\n[ \t]*+(?=[A-Z])(?:TEXT|GEOMETRY|CUSTOMLABELS|\w*AUXDATA|TITLE|VARIABLES)\b", re.I
)
SETTING = re.compile(r'(\w+)\s*=\s*(\([^)]*\)|"[^"]*"|[^\s,]+)')
ELEMENT_TYPES = {
    "LINESEG": (2, 1),
    "TRIANGLE": (3, 2),
    "QUADRILATERAL": (4, 2),
    "TETRAHEDRON": (4, 3),
    "BRICK": (8, 3),
}
"""The node count and the dimension of each supported type of finite element."""


@dataclass(frozen=True)
class Zone:
    """One parsed ZONE record."""

    values: list[np.ndarray]
    """One flat array per variable."""
    cell_variables: set[int]
    """The indices of the variables that have a value per cell, not per node."""
    shape: list[int]
    """The node counts (K, J, I) of an ordered zone. I varies fastest."""
    connectivity: np.ndarray | None
    """The zero-based node indices of each finite element."""
    dimension: int
    time: float | None
    is_static: bool
    """Whether the zone has STRANDID=0, which Tecplot shows at every time."""

    def compute_cell_values(self, variable_index: int) -> np.ndarray:
        """Return one value per cell of the variable at `variable_index`, averaging a nodal variable."""
        values = self.values[variable_index]
        if variable_index in self.cell_variables:
            return values
        if self.connectivity is not None:
            return values[self.connectivity].mean(1)
        values = values.reshape(self.shape)
        for axis in np.flatnonzero(np.array(self.shape) > 1):
            values = (np.delete(values, 0, axis) + np.delete(values, -1, axis)) / 2
        return values.ravel()


def parse_zone(text: str, variable_count: int, previous_zones: list[Zone]) -> Zone:
    """Parse `text`, which follows a ZONE keyword. Shared variables and connectivity come from `previous_zones`."""
    match = DATA_START.search(text)
    data_offset = match.start() if match else len(text)
    settings = parse_settings(text[:data_offset])
    body = OTHER_RECORD_START.split(text[data_offset:], 1)[0]
    zone_type = settings.get("ET") or settings.get("ZONETYPE", "ORDERED").removeprefix("FE")
    if zone_type != "ORDERED" and zone_type not in ELEMENT_TYPES:
        raise InputError(
            f"the zone type FE{zone_type} is not supported; export the file to VTK, or with simple elements"
        )
    shape = [int(settings.get(key, 1)) for key in "KJI"]
    if zone_type == "ORDERED":
        node_count = math.prod(shape)
        cell_count = math.prod(max(1, size - 1) for size in shape)
    else:
        node_count = int(settings.get("NODES") or settings["N"])
        cell_count = int(settings.get("ELEMENTS") or settings["E"])
    cell_index_lists = re.findall(r"\[([^\]]*)\]\s*=\s*CELL", settings.get("VARLOCATION", ""))
    cell_variables = {index for index_list in cell_index_lists for index in _parse_indices(index_list)}
    cell_variables &= set(range(variable_count))  # Eilmer lists one index too many

    values_by_index = _get_shared_variables(settings, previous_zones)
    for index in _parse_indices(settings.get("PASSIVEVARLIST", "")):
        values_by_index[index] = np.zeros(cell_count if index in cell_variables else node_count)
    stored_indices = [index for index in range(variable_count) if index not in values_by_index]
    numbers = _parse_numbers(body)
    lengths = [cell_count if index in cell_variables else node_count for index in stored_indices]
    if zone_type == "ORDERED" and not settings.keys() & set("IJK"):  # the data determines the zone's size
        if cell_variables:
            raise InputError(
                f"zone {len(previous_zones) + 1} is ordered and has cell-centred variables, but no I, J or K;"
                " add its numbers of nodes to the ZONE record, as in I=65, J=33"
            )
        node_count = len(numbers) // len(stored_indices)
        lengths = [node_count] * len(stored_indices)
        shape = [1, 1, node_count]
    data, node_numbers = np.split(numbers, [sum(lengths)])
    nodes_per_cell, dimension = ELEMENT_TYPES.get(zone_type, (0, sum(size > 1 for size in shape)))
    if len(data) < sum(lengths) or len(node_numbers) not in (0, cell_count * nodes_per_cell):
        raise InputError(
            f"zone {len(previous_zones) + 1} has {len(numbers)} numbers, which does not match its header"
        )

    first_row = body.lstrip().partition("\n")[0].replace(",", " ").split()
    has_row_per_node = len(first_row) == len(stored_indices) and not cell_variables
    packing = settings.get("DATAPACKING") or settings.get("F") or ("POINT" if has_row_per_node else "BLOCK")
    is_point_packed = packing.endswith("POINT")
    columns = data.reshape(node_count, -1).T if is_point_packed else np.split(data, np.cumsum(lengths[:-1]))
    values_by_index |= dict(zip(stored_indices, columns, strict=True))
    values = [values_by_index[index] for index in range(variable_count)]

    connectivity = None
    if len(node_numbers):
        connectivity = node_numbers.astype(int).reshape(cell_count, nodes_per_cell) - 1
    elif nodes_per_cell and previous_zones:
        connectivity = previous_zones[int(settings.get("CONNECTIVITYSHAREZONE", 0)) - 1].connectivity
    time = _parse_numbers(settings["SOLUTIONTIME"].strip('"')).item() if "SOLUTIONTIME" in settings else None
    is_static = int(settings.get("STRANDID", -1)) == 0
    return Zone(values, cell_variables, shape, connectivity, dimension, time, is_static)


def _get_shared_variables(settings: dict[str, str], previous_zones: list[Zone]) -> dict[int, np.ndarray]:
    """Return, by index, the variables that `settings` shares with one of `previous_zones`: by default the last."""
    entries = re.findall(r"\[([^\]]*)\]\s*(?:=\s*(\d+))?", settings.get("VARSHARELIST", ""))
    if not entries:
        entries = [(settings.get("D", ""), "")]
    return {
        index: previous_zones[int(zone_number or 0) - 1].values[index]
        for index_list, zone_number in entries
        for index in _parse_indices(index_list)
    }


def _parse_indices(index_list: str) -> list[int]:
    """Convert a one-based `index_list`, such as 1,3-5, to zero-based indices."""
    ranges = re.findall(r"(\d+)(?:\s*-\s*(\d+))?", index_list)
    return [index for first, last in ranges for index in range(int(first) - 1, int(last or first))]


def parse_settings(header: str) -> dict[str, str]:
    """Return the KEY=VALUE pairs in `header`, in upper case."""
    header = re.sub(r"(?i)(PASSIVEVARLIST\s*=\s*)(\[[^\]]*\])", r"\1(\2)", header)
    return {key.upper(): value.upper() for key, value in SETTING.findall(header)}


def _parse_numbers(body: str) -> np.ndarray:
    """Return the numbers in `body` as a flat array, accepting Fortran's D exponents and repeats such as 3*0.0."""
    if "*" in body:
        body = re.sub(r"(\d+)\*([^\s,]+)", lambda match: f"{match[2]} " * int(match[1]), body)
    row = body.translate(str.maketrans("dD,\r\n", "ee   "))
    return np.loadtxt([row], ndmin=1) if row.strip() else np.empty(0)
