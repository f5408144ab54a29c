"""Parser for the column names in the lines that precede a table's numeric rows."""

import itertools
import math
import re
from collections import Counter

import numpy as np

from bench.data.readers.names import infer_coordinate_axis, infer_velocity_direction
from bench.data.readers.tables.delimited import NumberBlock
from bench.data.readers.tables.dialect import is_date, split_cells
from bench.data.readers.tables.table import UNIT_SUFFIX, is_time_column_name
from bench.support.errors import InputError

LAST_BRACKET = re.compile(r"\s*(\[[^\[\]]*\]|\([^()]*\))$")
TIMED_COLUMN = re.compile(r"(.*?)\s*@\s*t=([-+.\deE]+)\s*\w*")
"""COMSOL's name for the column of one variable at one time, as in `u (m/s) @ t=0.5`."""
TECPLOT_VARIABLES = re.compile(
    r"VARIABLES\s*=(.*?)(?=\b(?:ZONE|DATASETAUXDATA|VARAUXDATA|FILETYPE|TITLE)\b|$)", re.I | re.S
)
DAVIS_MARKER = re.compile(r'"?#davis', re.IGNORECASE)
DAVIS_GRID_SIZE = re.compile(r"#davis.*?\d(?:D-vector|C vector field)\W+\d+\W+(\d+)\W+(\d+)", re.IGNORECASE)


def parse_header(block: NumberBlock, selects_by_index: bool) -> list[str] | None:
    """Return the column names in the preamble of `block`, with their units, or None if it has no header.

    Raise InputError for a likely header with the wrong number of names, unless `selects_by_index` is True.
    """
    text = " ".join(block.preamble)
    column_count = block.used_column_count
    tecplot_names = parse_tecplot_names(text)
    if tecplot_names:
        unquoted_text = re.sub(r'"[^"]*"', "", text)
        _validate_row_count(re.findall(r"\b[IJK]\s*=\s*(\d+)", unquoted_text, re.IGNORECASE), block)
        candidates = [tecplot_names]
    else:
        candidates = [
            names for line in block.preamble for names in _list_header_candidates(line, block.separator)
        ]
    if block.separator is None and all(
        index in block.texts and is_date(block.texts[index][0]) for index in (0, 1)
    ):
        # One name may stand for a date and its time of day, which a space divides.
        candidates += [
            [names[0], "time of day", *names[1:]] for names in candidates if len(names) == column_count - 1
        ]
    davis_match = DAVIS_GRID_SIZE.search(text)
    if davis_match:
        _validate_row_count(list(davis_match.groups()), block)
    matches = [
        names
        for names in candidates
        if column_count <= len(names) <= block.values.shape[1]
        and sum(map(bool, names)) >= column_count - 1
        and not {"=", ":"} & set(names)
    ]
    if matches:  # a title or a row of units may have as many cells as the header
        return _append_units(max(reversed(matches), key=_rank_header), block)
    if davis_match and column_count in (4, 6):
        return list("xyuv" if column_count == 4 else "xyzuvw")
    names = tecplot_names or _find_mismatched_header(block, candidates, column_count)
    if names and not selects_by_index:
        raise InputError(
            f"the header names {len(names)} columns ({', '.join(names[:12])}), but the rows have {column_count}."
            " If the decimal mark is also the separator, save the file with another separator; otherwise choose"
            f" columns by number, from 0, as in --variables {','.join(map(str, range(column_count)[-2:]))}"
        )
    return None


def _rank_header(names: list[str]) -> tuple[bool, bool, int]:
    """Return a sort key of `names` as a header: whether any is recognised, any is not a unit, and how many differ."""
    has_names = not all(LAST_BRACKET.fullmatch(name) for name in names if name)
    return _count_recognised_names(names) > 0, has_names, len(set(names) - {""})


def _append_units(names: list[str], block: NumberBlock) -> list[str]:
    """Return `names`, the header of `block`, each with its unit in brackets if a row of units follows the header."""
    for line, next_line in itertools.pairwise(block.preamble):
        if names in _list_header_candidates(line, block.separator):
            units = split_cells(next_line.lstrip("#% ") or " ", block.separator)
            if len(names) <= len(units) <= block.values.shape[1]:
                units = [unit[1:-1] if LAST_BRACKET.fullmatch(unit) else unit for unit in units]
                return [
                    f"{name}[{unit}]" if name and unit else name
                    for name, unit in zip(names, units, strict=False)
                ]
    return names


def parse_tecplot_names(text: str) -> list[str]:
    """Return the names in the Tecplot VARIABLES record of `text`, or an empty list if it is not a Tecplot header."""
    match = TECPLOT_VARIABLES.search(text)
    if not match or not re.search(r"\bVARIABLES\s*=\s*\"|^\W*VARIABLES|\bZONE\b", text, re.I | re.M):
        return []
    return [quoted or unquoted for quoted, unquoted in re.findall(r'"([^"]*)"|([^\s,;"]+)', match[1])]


def shorten_names(names: list[str]) -> dict[str, str]:
    """Map each of `names` to itself without its unit, if it stays unique without it."""
    unique_names = set(names)
    short_names = {name: name for name in unique_names}
    for pattern in (LAST_BRACKET, UNIT_SUFFIX):
        stripped_names = {name: pattern.sub("", name) for name in unique_names}
        name_counts = Counter(stripped_names.values())
        for name, stripped in stripped_names.items():
            if stripped and name_counts[stripped] == 1:
                short_names[name] = stripped
    return short_names


def name_columns(names: list[str], values: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Map `names`, as `shorten_names` gives them, to `values`.

    Drop an exact duplicate of a column. Raise InputError if two columns have one name but different values.
    """
    short_names = shorten_names(names)
    columns: dict[str, np.ndarray] = {}
    for index, (name, column) in enumerate(zip(names, values, strict=False)):
        existing_column = columns.setdefault(short_names[name] or f"column {index}", column)
        if existing_column is not column and not np.array_equal(existing_column, column, equal_nan=True):
            first_index = names.index(name)
            raise InputError(
                f"columns {first_index} and {index} have the same name, {name}, but different values; choose"
                f" columns by number, from 0, as in --variables {first_index},{index}"
            )
    return columns


def _find_mismatched_header(block: NumberBlock, candidates: list[list[str]], column_count: int) -> list[str]:
    """Return the likeliest header of `block` when none of `candidates` matches `column_count`, or an empty list."""
    for names in reversed(candidates):
        if _count_recognised_names(names) > 1:
            return names
    if block.preamble and block.separator:
        names = next(iter(_list_header_candidates(block.preamble[-1], block.separator)), [])
        if len(names) > 1 and abs(len(names) - column_count) < 3:
            return names
    return []


def _list_header_candidates(line: str, separator: str | None) -> list[list[str]]:
    """Return each plausible split of `line` into column names, starting with the split at `separator`."""
    if DAVIS_MARKER.match(line):
        return [re.findall(r'"([^"]*)"', line)] if '";"' in line else []
    line = re.sub(r'^\((".*")\)\s*$', r"\1", line.lstrip("#%/ "))  # Fluent's reports enclose the header
    # A space may precede a unit, as in "x [mm]", and a name may contain spaces even if spaces separate the names.
    compact_line = re.sub(r"(?<=\w) +(?=[\[(][^\])]*[\])])", "", line)
    candidates = [_clean_names(split_cells(compact_line, separator))] if line else []
    other_splits = [
        split_cells(compact_line, None),
        re.split(r"\s{2,}|\t", line),
        re.findall(r"(?<![^\[\]])[^\[\]]++\[[^\]]*\]", line),
    ]
    if "@" in line:  # COMSOL lists the coordinates, and then names that each end with a time
        other_splits.append(re.findall(r"\b[xyzr](?=\s)|[^@\s][^@]*@\s*t=\S+", line, re.IGNORECASE))
    return candidates + [names for names in map(_clean_names, other_splits) if _count_recognised_names(names)]


def _clean_names(cells: list[str]) -> list[str]:
    """Strip punctuation and index prefixes such as `1:` from `cells`, and drop trailing empty cells."""
    names = [re.sub(r"^\d+:(?=\D)", "", cell.strip("# ,;\t")) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _count_recognised_names(names: list[str]) -> int:
    """Count the `names` that denote a time, a coordinate or a velocity, which distinguish a header from a title."""
    short_names = (UNIT_SUFFIX.sub("", name) for name in names)
    return sum(
        bool(infer_coordinate_axis(name) or infer_velocity_direction(name) or is_time_column_name(name))
        for name in short_names
    )


def _validate_row_count(grid_sizes: list[str], block: NumberBlock) -> None:
    """Raise InputError if the header declares `grid_sizes` whose product is not the row count of `block`."""
    if grid_sizes and math.prod(map(int, grid_sizes)) != len(block.values):
        raise InputError(
            f"the header declares {'×'.join(grid_sizes)} points, but the table has {len(block.values)} rows"
        )
