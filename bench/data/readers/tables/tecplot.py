"""Parser for Tecplot ASCII files, whose zones are snapshots, partitions of one, boundaries or static parts.

A series needs the zones' times and shared variables, which the readers of VTK and meshio both ignore.
"""

import re
from collections import Counter

import numpy as np

from bench.data.readers.lattice import find_unique_point_indices
from bench.data.readers.names import find_name_index, infer_coordinate_axis
from bench.data.readers.tables.delimited import SAMPLE_BYTES
from bench.data.readers.tables.headers import UNIT_SUFFIX, name_columns, parse_tecplot_names
from bench.data.readers.tables.tecplot_zones import DATA_START, Zone, parse_settings, parse_zone
from bench.support.errors import InputError

MAX_HEADER_LENGTH = 8 * SAMPLE_BYTES
"""The number of leading characters that are searched for the end of the file header."""
# Searching for a pattern that starts with a line break is ten times faster than for one that starts with ^.
ZONE_START = re.compile(r"\n[ \t]*ZONE\b", re.IGNORECASE)


def needs_zone_parser(text: str) -> bool:
    """Return whether `text` is a Tecplot file other than one ordered zone with a row per point, a plain table."""
    match = DATA_START.search(text, 0, MAX_HEADER_LENGTH)
    if not match:
        return False
    data_offset = match.start()
    header = _strip_comments(text[:data_offset])
    names = parse_tecplot_names(header)
    if not names:
        return False
    settings = parse_settings(header)
    packing = settings.get("DATAPACKING", settings.get("F", ""))
    if packing.endswith("BLOCK") or packing.startswith("FE") or settings.get("ZONETYPE", "").startswith("FE"):
        return True
    if "CELL" in settings.get("VARLOCATION", ""):
        return True
    row = text[data_offset : data_offset + SAMPLE_BYTES].splitlines()[0]
    column_counts = {len(row.split()), len(row.strip(", ").split(",")), len(row.strip("; ").split(";"))}
    return len(names) not in column_counts or any(
        text.find(keyword, data_offset) > 0 for keyword in ("ZONE", "zone", "Zone")
    )


def parse_zones(
    text: str, variables: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], np.ndarray | None, dict[str, str]]:
    """Parse the zones in `text`. Return the columns, the snapshots' times or None, and the roles of omitted parts.

    Values are at the cells if one of `variables` is cell-centred or, if none is selected, all non-coordinates are.
    """
    names, all_zones = _parse_all_zones(text)
    zones, zone_roles = _select_flow_zones(all_zones)
    short_names = [UNIT_SUFFIX.sub("", name) for name in names]
    coordinate_indices = [index for index, name in enumerate(short_names) if infer_coordinate_axis(name)]
    selected_indices = {find_name_index(name, short_names) for name in variables} - {None}
    cell_variables = zones[0].cell_variables
    if selected_indices:
        on_cells = bool(cell_variables & selected_indices)
    else:
        on_cells = bool(cell_variables) and cell_variables == set(range(len(names))) - set(coordinate_indices)
    used_indices = [index for index in range(len(names)) if on_cells or index not in cell_variables]

    times, snapshots = [], []
    for group in _group_zones_by_snapshot(zones, coordinate_indices):
        rows = np.vstack([_stack_zone_columns(zone, used_indices, on_cells) for zone in group])
        if len(group) > 1 and coordinate_indices:  # partitions repeat their interface nodes
            points = rows[:, [used_indices.index(index) for index in coordinate_indices]]
            rows = rows[find_unique_point_indices(points)]
        times.append(group[0].time)
        snapshots.append(rows.T)
    point_counts = {snapshot.shape[1] for snapshot in snapshots}
    if len(point_counts) > 1:
        raise InputError(
            f"the snapshots differ in their number of points, from {min(point_counts)} to {max(point_counts)}"
        )
    values = np.stack(snapshots, 1) if len(snapshots) > 1 else snapshots[0]
    columns = name_columns([names[index] for index in used_indices], list(values))
    # One time for several snapshots is a writer's placeholder. Any other repeat is reported with the time step.
    has_times = None not in times and (len(times) == 1 or len(set(times)) > 1)
    roles = {
        name: "given at the cells; --variables can choose those"
        for index, name in enumerate(short_names)
        if index not in used_indices
    }
    return columns, np.array(times) if has_times else None, roles | zone_roles


def _parse_all_zones(text: str) -> tuple[list[str], list[Zone]]:
    """Return the variable names in `text`, and its zones."""
    text = _strip_comments(text if "\n" in text else text.replace("\r", "\n"))
    # The first ZONE may be on the line of VARIABLES.
    leading_text = re.sub(r'(?i)(?<=[",]) +ZONE\b', "\nZONE", text[:MAX_HEADER_LENGTH], count=1)
    header, *zone_texts = ZONE_START.split(leading_text + text[MAX_HEADER_LENGTH:])
    names = parse_tecplot_names(header)
    if not zone_texts:
        raise InputError(
            f"the header names {len(names)} variables, but the rows have another length and there is no ZONE record"
        )
    zones: list[Zone] = []
    for zone_text in zone_texts:
        zones.append(parse_zone(zone_text, len(names), zones))
    return names, zones


def _select_flow_zones(zones: list[Zone]) -> tuple[list[Zone], dict[str, str]]:
    """Return the `zones` that are neither static nor boundaries, of a lower dimension, and the static ones' roles."""
    # Some programs write STRANDID=0 in every zone of a series.
    has_transient_zones = any(zone.time is not None and not zone.is_static for zone in zones)
    roles = {
        f"zone {number}": "static, with STRANDID=0"
        for number, zone in enumerate(zones, 1)
        if has_transient_zones and zone.is_static
    }
    zones = [zone for zone in zones if not (has_transient_zones and zone.is_static)]
    max_dimension = max(zone.dimension for zone in zones)
    return [zone for zone in zones if zone.dimension == max_dimension], roles


def _stack_zone_columns(zone: Zone, variable_indices: list[int], on_cells: bool) -> np.ndarray:
    """Return the variables of `zone` at `variable_indices`, with one row per cell if `on_cells`, else per node."""
    return np.column_stack(
        [zone.compute_cell_values(index) if on_cells else zone.values[index] for index in variable_indices]
    )


def _group_zones_by_snapshot(zones: list[Zone], coordinate_indices: list[int]) -> list[list[Zone]]:
    """Group `zones` by time. A zone with the points and the time of an earlier one is in the next snapshot."""
    groups: dict[tuple[float, int], list[Zone]] = {}
    occurrence_counts: Counter[tuple[float, int]] = Counter()
    has_distinct_times = len({zone.time for zone in zones} - {None}) > 1
    for zone in zones:
        time = zone.time if has_distinct_times else 0.0
        if time is None:
            continue
        points_hash = hash(b"".join(zone.values[index].tobytes() for index in coordinate_indices))
        # Without coordinates, zones with the same time are partitions.
        occurrence_counts[time, points_hash] += bool(coordinate_indices) or not has_distinct_times
        groups.setdefault((time, occurrence_counts[time, points_hash]), []).append(zone)
    return [groups[key] for key in sorted(groups)]


def _strip_comments(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", text) if "#" in text else text
