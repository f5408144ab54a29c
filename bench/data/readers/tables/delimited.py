"""Parser for delimited text: finds the block of rows and its decimal mark, and reads it."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import chardet
import numpy as np
import pandas as pd

from bench.data.readers.tables.dialect import (
    ERROR_VALUE,
    MISSING_TOKENS,
    NUMBER,
    SAMPLE_LINE_COUNT,
    Dialect,
    detect_dialect,
    drop_columns,
    find_first_row,
    is_blank_or_comment,
    is_data_row,
    split_cells,
)
from bench.support.errors import InputError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""A table has too few letters to tell one legacy encoding from another, so Windows-1252 is the only one."""
SAMPLE_BYTES = 8192
"""The length of the sample from which a file's header, footer or dialect is detected."""
ROW_START = re.compile(r'[\r\n](?:[ \t"]*[-+.\d]|"?\w[^\r\n,;\t]*+[,;\t] ?"?[-\d])')
FOOTER_LINE = re.compile(r"\s*(?!nan|inf)[a-z_][\w ]*(=|:|\s*$)", re.IGNORECASE)


@dataclass(frozen=True)
class NumberBlock:
    """The numeric rows of a text file, and the lines that precede them."""

    preamble: list[str]
    """The non-empty lines before the first numeric row."""
    separator: str | None
    values: np.ndarray
    texts: dict[int, np.ndarray]
    """The columns that hold text, by index. They are NaN in `values`."""
    has_empty_rows: bool
    """Whether empty rows between the other rows were dropped."""

    def list_columns(self) -> list[np.ndarray]:
        """Return all columns in order, each of floats or of strings."""
        return [self.texts.get(index, column) for index, column in enumerate(self.values.T)]

    @property
    def used_column_count(self) -> int:
        """The number of columns, excluding the empty ones that trailing separators produce."""
        for column_count in range(self.values.shape[1], 1, -1):
            if column_count - 1 in self.texts or not np.isnan(self.values[:, column_count - 1]).all():
                return column_count
        return 1


def read_text(path: Path) -> str:
    """Decode the file at `path`, which is in one of ENCODINGS. Raise InputError if it is binary."""
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            f"the file is binary, and not in a format that is read with the suffix {path.suffix!r}; give it its"
            " format's suffix, or export it as text, NetCDF or VTK"
        )
    return data.decode(encoding, "replace")


def parse_number_block(text: str) -> NumberBlock:
    """Parse the numeric rows of `text`. Raise InputError with the line number of the first malformed row."""
    text = text.replace("\N{MINUS SIGN}", "-")
    table_text = _strip_footer(text)
    lines = _get_leading_lines(table_text)
    dialect = detect_dialect(lines)
    separator, _, text_columns = dialect
    if any(is_data_row(line, dialect) for line in text[len(table_text) :].splitlines()):
        table_text = text  # rows that start with a word resemble a footer
    start_index = find_first_row(lines, dialect)
    body = table_text[sum(map(len, lines[:start_index])) :]
    if separator == ",":
        has_decimal_comma = bool(re.search(r'"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"', body[:SAMPLE_BYTES]))
    else:
        has_decimal_comma = "," in body and bool(re.search(r",\d", body))
    decimal_mark = "," if has_decimal_comma else "."
    try:
        try:
            frame = _parse_rows(body, dialect, decimal_mark)
        except ValueError:  # searching every file for these would be slower than parsing it
            frame = _parse_rows(_convert_fortran_exponents(body), dialect, decimal_mark)
    except ValueError as error:
        message = _describe_first_error(body, start_index, dialect, decimal_mark)
        raise InputError(message or str(error)) from error
    has_empty_rows = False
    if frame.iloc[:, -1].isna().any():  # pandas pads a short row, which could hide a shifted or truncated one
        if message := _describe_first_error(body, start_index, dialect, decimal_mark):
            raise InputError(message)
        empty_row_mask = frame.isna().all(axis=1).to_numpy()
        if empty_row_mask.any() and (text_columns or not re.search("nan|n/?a|null", body, re.IGNORECASE)):
            frame = frame[~empty_row_mask]
            has_empty_rows = bool(empty_row_mask[: len(frame)].any())
    texts = {index: frame[index].str.strip().to_numpy(object, na_value="") for index in text_columns}
    if text_columns:
        frame[list(text_columns)] = np.nan
    preamble = [line.strip("\r\n") for line in lines[:start_index] if line.strip()]
    return NumberBlock(preamble, separator, frame.to_numpy(float), texts, has_empty_rows)


def _parse_rows(body: str, dialect: Dialect, decimal_mark: str) -> pd.DataFrame:
    """Parse `body`, which has only rows in `dialect` and comments. Raise ValueError if a row is malformed."""
    separator, column_count, text_columns = dialect
    column_dtypes = {index: str if index in text_columns else float for index in range(column_count)}
    return pd.read_csv(
        io.BytesIO(body.encode()),
        sep=separator or r"\s+",
        decimal=decimal_mark,
        header=None,
        comment=None if "#" not in body or ERROR_VALUE.search(body) else "#",
        dtype=column_dtypes if text_columns else float,
        # Each of these options slows the parser by a third, so they are enabled only when needed.
        na_values=MISSING_TOKENS if "N" in body else None,
        skipinitialspace=" " in body,
    )


def _convert_fortran_exponents(body: str) -> str:
    """Return `body` with an E in the exponents of numbers such as 0.8D-03 and 0.8000-103."""
    body = re.sub(r"[dD](?<=[\d.].)(?=[-+]?\d)", "E", body)
    return re.sub(r"(\.\d++)(?=[-+]\d{3}(?![\d.]))", r"\1E", body)


def _get_leading_lines(text: str) -> list[str]:
    """Return enough complete lines from the start of `text` to include numeric rows after a long header."""
    length = SAMPLE_BYTES
    while length < len(text) and len(ROW_START.findall(text, 0, length)) <= SAMPLE_LINE_COUNT:
        length *= 4
    lines = text[:length].splitlines(keepends=True)
    return lines[:-1] if len(text) > length else lines


def _strip_footer(text: str) -> str:
    """Return `text` without trailing metadata lines such as `EXT_ITER= 12`."""
    end = len(text)
    for line in reversed(text[-SAMPLE_BYTES:].splitlines(keepends=True)):
        if line.strip() and not FOOTER_LINE.match(line):
            return text[:end] if text[end:].strip() else text
        end -= len(line)
    return text


def _describe_first_error(body: str, start_index: int, dialect: Dialect, decimal_mark: str) -> str | None:
    """Return a message on the first malformed row of `body`, or None. `start_index` lines precede `body`."""
    for line_number, line in enumerate(body.splitlines(), start_index + 1):
        if is_blank_or_comment(line):
            continue
        uncommented = line if ERROR_VALUE.search(line) else line.partition("#")[0]
        cells = split_cells(uncommented, dialect.separator)
        for cell in drop_columns(cells, dialect.text_columns):
            if cell not in MISSING_TOKENS and not NUMBER.fullmatch(cell):
                return (
                    f"line {line_number}: {cell[:40]!r} is not a number, but its column is numeric;"
                    " correct or remove it"
                )
            if decimal_mark == "," and "." in cell:
                return (
                    f"line {line_number}: {cell!r} has a point, but other numbers have commas;"
                    " use one decimal mark"
                )
        if len(cells) != dialect.column_count:
            return (
                f"line {line_number} has {len(cells)} values, but the other rows have {dialect.column_count};"
                " correct or remove it"
            )
    return None
