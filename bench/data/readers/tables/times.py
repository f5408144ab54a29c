"""Finding the time of each row of a table, in a column of numbers, dates or times of day."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bench.data.readers.contents import FileContents, TimeUnits
from bench.data.readers.names import find_name_index, normalise_name
from bench.data.readers.tables.table import Table, is_time_column_name
from bench.support.errors import InputError

MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
NAMED_MONTH_DATE = rf"(?:\d\d?[- ]{MONTH_NAME}|{MONTH_NAME} \d\d?),?[- ]"
DATE = re.compile(rf"\d{{4}}-\d\d|\d{{1,4}}[-/.]\d\d?[-/.]\d|{NAMED_MONTH_DATE}\d\d", re.IGNORECASE)
TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
YEAR_LAST_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
YEAR_FIRST_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p")
SECONDS_BY_CLOCK_COLUMN = {"hour": 3600, "minute": 60, "second": 1}
STEP_NAME = re.compile(r"(?:time)?(?:step|iter(?:ation)?)|frame|snapshot")
DATE_ATTRIBUTES = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}


@dataclass(frozen=True)
class RowTimes:
    """The time of each row of a table."""

    values: np.ndarray
    names: tuple[str, ...]
    """The columns that state the times."""
    are_dates: bool = False
    """Whether `values` are seconds since 1970-01-01 in UTC."""

    @property
    def is_constant(self) -> bool:
        """Whether all rows have the same time."""
        return bool((self.values == self.values[0]).all())

    def assign_times(self, contents: FileContents, rows: np.ndarray | slice) -> FileContents:
        """Return `contents` with the times at `rows` as its snapshots' times. Raise InputError if any is not finite."""
        if missing_rows := np.flatnonzero(~np.isfinite(self.values)).tolist():
            raise InputError(
                f"data row {missing_rows[0] + 1} has no finite time in the column {self.names[0]!r};"
                " correct or remove it"
            )
        field_names = {field.name for field in contents.fields}
        return replace(
            contents,
            coordinates={"t": self.values[rows]},
            time_units=TimeUnits(1.0, 0.0) if self.are_dates else None,
            attributes=contents.attributes | ({"t": DATE_ATTRIBUTES} if self.are_dates else {}),
            roles={name: "time" for name in self.names if name not in field_names} | contents.roles,
        )


def find_row_times(table: Table, selected_names: tuple[str, ...]) -> RowTimes | None:
    """Return the times of the rows of `table`, or None if it has none. A column in `selected_names` is never a time.

    Of a numeric time and a date, the one with more distinct values is used. Without either, a step number is.
    """
    if any(values.ndim > 1 for values in table.columns.values()):
        return None
    names = [name for name in table.columns if find_name_index(name, selected_names) is None]
    time_names = [name for name in names if is_time_column_name(table.get_title(name))]
    name_by_title = {normalise_name(table.get_title(name)): name for name in names}
    date_names = _find_date_columns(table)
    if time_names:
        values = table.columns[time_names[0]]
        if time_names[0] == name_by_title.get("date") and ((values > 1e7) & (values < 3e7)).all():
            dates = _parse_dates(time_names[0], values.astype(int).astype(str))  # such as 20240131
            return _add_clock_columns(RowTimes(dates, (time_names[0],), True), table, name_by_title)
        distinct_counts = [len(pd.unique(table.texts[name])) for name in date_names]
        if not date_names or len(pd.unique(values)) >= max(distinct_counts):
            return RowTimes(values, (time_names[0],))
    if date_names:
        return _add_clock_columns(_read_date_columns(table, date_names), table, name_by_title)
    if name_by_title.keys() >= {"year", "month"}:
        parts = {part: name_by_title[part] for part in ("year", "month", "day") if part in name_by_title}
        frame = pd.DataFrame({"day": 1} | {part: table.columns[name] for part, name in parts.items()})
        dates = _convert_to_seconds(pd.to_datetime(frame, errors="coerce").to_numpy())
        return _add_clock_columns(RowTimes(dates, tuple(parts.values()), True), table, name_by_title)
    for title, name in name_by_title.items():
        if STEP_NAME.fullmatch(title) and np.ptp(table.columns[name]) > 0:
            return RowTimes(table.columns[name], (name,))
    return None


def _find_date_columns(table: Table) -> list[str]:
    """Return the names of the first column of dates in `table` and the first of times of day, where it has them."""
    date_names, clock_names = [], []
    for name, values in table.texts.items():
        if not is_time_column_name(table.get_title(name)) and (values == values[0]).all():
            continue  # such as the date of an export
        if values.dtype.kind == "M" or DATE.match(values[0]):
            date_names.append(name)
        elif TIME_OF_DAY.match(values[0]):
            clock_names.append(name)
    if date_names and ":" in str(table.texts[date_names[0]][0]):
        return date_names[:1]
    return date_names[:1] + clock_names[:1]


def _read_date_columns(table: Table, names: list[str]) -> RowTimes:
    """Return the times in the columns `names` of `table`: dates, times of day, or dates and then times of day."""
    values = table.texts[names[0]]
    if values.dtype.kind == "M" and len(names) == 1:
        return RowTimes(_convert_to_seconds(values), tuple(names), True)
    if len(names) > 1:
        values = values.astype(str).astype(object) + " " + table.texts[names[1]]
    if not TIME_OF_DAY.match(values[0]):
        return RowTimes(_parse_dates(names[0], values), tuple(names), True)
    seconds = pd.to_timedelta(values, errors="coerce").total_seconds().to_numpy()
    if np.isnan(seconds).any():
        raise InputError(
            f"the column {names[0]!r} has the time {values[np.isnan(seconds).argmax()]!r}; write times as"
            " HH:MM:SS, or in seconds"
        )
    return RowTimes(seconds, tuple(names))


def _add_clock_columns(dates: RowTimes, table: Table, name_by_title: dict[str, str]) -> RowTimes:
    """Return `dates` plus the columns hour, minute and second of `table`, unless `dates` have a time of day."""
    if (dates.values % 86400 > 0).any():
        return dates
    for title, seconds in SECONDS_BY_CLOCK_COLUMN.items():
        if name := name_by_title.get(title):
            dates = RowTimes(dates.values + seconds * table.columns[name], (*dates.names, name), True)
    return dates


def _parse_dates(name: str, values: np.ndarray) -> np.ndarray:
    """Return the dates in `values`, the column `name`, as seconds since 1970. Those without a zone count as UTC.

    Raise InputError if one is malformed, or if all are valid both with the day first and with the month first.
    """
    row_indices, unique_values = pd.factorize(values)
    texts = pd.Series(unique_values, dtype=str).str.replace(r"\s*(UTC|GMT)$", "", regex=True)
    day_first = month_first = _parse_unambiguous_dates(
        texts.str.replace(YEAR_LAST_DATE, r"\3-\2-\1", regex=True)
    )
    if texts.str.match(YEAR_LAST_DATE).any():
        month_first = _parse_unambiguous_dates(texts.str.replace(YEAR_LAST_DATE, r"\3-\1-\2", regex=True))
    seconds = min(day_first, month_first, key=lambda dates: np.isnan(dates).sum())
    advice = "write the dates as YYYY-MM-DD or YYYY-MM-DD HH:MM:SS, with any time zone as in +01:00"
    if np.isnan(seconds).any():
        text = str(unique_values[np.isnan(seconds).argmax()])
        raise InputError(f"the column {name!r} has {text!r}, which is not an unambiguous date; {advice}")
    if not np.isnan(day_first + month_first).any() and (day_first != month_first).any():
        text = str(unique_values[(day_first != month_first).argmax()])
        raise InputError(
            f"the column {name!r} has the ambiguous date {text!r}, in which the day or the month may be first; {advice}"
        )
    return seconds[row_indices]


def _parse_unambiguous_dates(texts: pd.Series) -> np.ndarray:
    """Return seconds since 1970 for the `texts` that start with the year or name the month, and NaN for others."""
    seconds = np.full(len(texts), np.nan)
    patterns_by_format = dict.fromkeys(YEAR_FIRST_FORMATS, r"\d{4}") | {
        "mixed": rf"{NAMED_MONTH_DATE}\d{{4}}"
    }
    for date_format, pattern in patterns_by_format.items():
        rows = np.flatnonzero(np.isnan(seconds))
        rows = rows[texts.iloc[rows].str.match(pattern, case=False).to_numpy(bool)]
        dates = pd.to_datetime(texts.iloc[rows], format=date_format, errors="coerce", utc=True)
        seconds[rows] = _convert_to_seconds(dates.dt.tz_localize(None).to_numpy())
    return seconds


def _convert_to_seconds(dates: np.ndarray) -> np.ndarray:
    return (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
