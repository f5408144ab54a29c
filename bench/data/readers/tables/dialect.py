"""Detection of a text table's dialect: its separator, its columns of text, and its first row of data."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from bench.data.readers.tables.table import is_time_column_name
from bench.data.readers.tables.times import DATE, TIME_OF_DAY
from bench.support.errors import InputError

SAMPLE_LINE_COUNT = 6
SEPARATORS = (";", "\t", "|", ",", None)
"""The candidate separators in order of precedence. None means whitespace."""
MISSING_TOKENS = [
    *("", "nan", "NaN", "NAN", "Nan", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL"),
    *("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
]
ERROR_VALUE = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!|IND|INF|QNAN)")
"""An error value of a spreadsheet or of Microsoft's C library, whose # does not start a comment."""
NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[ed][-+]?\d+)?|\d*\.\d+[-+]\d{3}|inf(?:inity)?)", re.IGNORECASE
)
"""A number. Fortran writes D for a double's exponent, and no letter before an exponent of three digits."""
WORD = re.compile(r"[^\W\d]")


class Dialect(NamedTuple):
    """The structure of a table's rows."""

    separator: str | None
    column_count: int
    text_columns: tuple[int, ...]


def split_cells(line: str, separator: str | None) -> list[str]:
    """Split `line` into unquoted cells at `separator`, or at whitespace if `separator` is None."""
    if separator is None:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _is_numeric_row(cells: list[str]) -> bool:
    return any(cells) and all(cell in MISSING_TOKENS or NUMBER.fullmatch(cell) for cell in cells)


def is_blank_or_comment(line: str) -> bool:
    """Return whether `line` has only separators, or starts with # or %."""
    return not line.strip(" \t\r\n,;|") or (
        line.lstrip().startswith(("#", "%")) and not ERROR_VALUE.search(line)
    )


def drop_columns(cells: list[str], column_indices: tuple[int, ...]) -> list[str]:
    """Return `cells` without those at `column_indices`."""
    return [cell for index, cell in enumerate(cells) if index not in column_indices]


def detect_dialect(lines: list[str]) -> Dialect:
    """Return the dialect under which most of the last `lines` are numeric rows of equal length.

    Text columns are allowed only if no row is fully numeric. Raise InputError if no dialect matches.
    """
    candidate_lines = [line for line in lines[-8 * SAMPLE_LINE_COUNT :] if not is_blank_or_comment(line)]
    sample = candidate_lines[-SAMPLE_LINE_COUNT:]
    for allow_text in (False, True):
        best_dialect = None
        best_row_count = 0
        for separator in SEPARATORS:
            rows = [split_cells(line, separator) for line in sample if separator is None or separator in line]
            text_columns = _find_text_columns(rows) if allow_text else ()
            lengths = Counter(len(row) for row in rows if _is_numeric_row(drop_columns(row, text_columns)))
            for column_count, row_count in lengths.most_common(1):
                if row_count > best_row_count:
                    best_dialect = Dialect(separator, column_count, text_columns)
                    best_row_count = row_count
            if best_row_count == len(sample):
                break
        if best_dialect is not None:
            return best_dialect
    if not sample or not re.search(r"\b\d", sample[-1]):
        raise InputError("no line is a row of numbers: the file is empty, or has only text")
    raise InputError(
        f"no line is a row of plain numbers, such as {sample[-1].strip()[:80]!r}; if it is a table, write each number"
        " as in -1234.5, with its sign first and without a unit, digit grouping or brackets"
    )


def _find_text_columns(rows: list[list[str]]) -> tuple[int, ...]:
    """Return the indices of the columns that hold a word or a date in most `rows`, and a number in none."""
    return tuple(
        index
        for index, cells in enumerate(zip(*rows, strict=False))
        if not any(map(NUMBER.fullmatch, cells)) and 2 * sum(map(_is_text, cells)) > len(cells)
    )


def _is_text(cell: str) -> bool:
    """Return whether `cell` is a word or a date, and not several cells that another separator divides."""
    if cell in MISSING_TOKENS or re.search(r"[;|\t]-?\d|,-?\d.*,-?\d", cell):
        return False
    return bool(WORD.match(cell) or is_date(cell))


def is_date(cell: str) -> bool:
    """Return whether `cell` starts with a date or a time of day."""
    return bool(DATE.match(cell) or TIME_OF_DAY.match(cell))


def is_data_row(line: str, dialect: Dialect) -> bool:
    """Return whether `line` is a well-formed row in `dialect`."""
    cells = split_cells(line, dialect.separator)
    return len(cells) == dialect.column_count and _is_numeric_row(drop_columns(cells, dialect.text_columns))


def find_first_row(lines: list[str], dialect: Dialect) -> int:
    """Return the index of the first data row in `lines`. Raise InputError if there is none.

    A malformed row counts, so that the parser reports it and it is not skipped as a title.
    """
    for index, line in enumerate(lines):
        if is_blank_or_comment(line):
            continue
        cells = split_cells(line, dialect.separator)
        if _is_numbered_header(cells, dialect):
            continue
        if is_data_row(line, dialect):
            return index
        # A title may start with a number, but a header follows it.
        next_line = next((other for other in lines[index + 1 :] if other.strip(" \t\r\n,;|")), "")
        if _resembles_row(cells, dialect) and any(
            map(NUMBER.fullmatch, split_cells(next_line or "0", dialect.separator))
        ):
            return index
    raise InputError("the file has no rows of numbers")


def _is_numbered_header(cells: list[str], dialect: Dialect) -> bool:
    """Return whether `cells` name their columns by number, after the name of a time or after pandas' unnamed index."""
    if len(cells) > 2 and cells == ["", *map(str, range(len(cells) - 1))]:
        return True
    return is_time_column_name(cells[0]) and (len(cells[0]) > 1 or 0 not in dialect.text_columns)


def _resembles_row(cells: list[str], dialect: Dialect) -> bool:
    """Return whether `cells`, which are not a well-formed row in `dialect`, are more like a row than a title."""
    numeric_cells = drop_columns(cells, dialect.text_columns)
    number_count = sum(bool(NUMBER.fullmatch(cell)) for cell in numeric_cells)
    if number_count > 1 and 2 * number_count > len(numeric_cells):
        return True
    if len(cells) != dialect.column_count:
        return False
    if any(is_date(cells[index]) for index in dialect.text_columns):
        return True
    return bool(NUMBER.fullmatch(numeric_cells[0])) or (
        number_count > 0 and not any(map(WORD.match, numeric_cells))
    )
