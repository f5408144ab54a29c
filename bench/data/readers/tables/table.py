"""The parsed table that the readers of text and Parquet files share, and the conventions for its columns' names."""

import re
from dataclasses import dataclass, field

import numpy as np

from bench.data.readers.names import is_time_name, normalise_name

UNIT_SUFFIX = re.compile(r"\s*[\[(].*[\])]$|\s+(pixels?|px|mm|cm|m|m/s|mm/s)$", re.IGNORECASE)
BRACKETED_UNIT = re.compile(r"\s*(?:\[(?!\d+\])([^\[\]]*)\]|\((?!\d+\))([^()]*)\))$")
"""A unit at the end of a name. A whole number in brackets is an index, as in T(2)."""
TIME_COLUMN_NAME = re.compile(
    r"(?:date|valid|elapsed|cur(?:rent)?|rel(?:ative)?|unix|utc)?(?:time(?:stamp)?|date)(?:s|sec|ms|us|ns|utc)?"
    r"|t(?:sec|ms)|seconds"
)
Columns = dict[str, np.ndarray]
"""A table's columns by name, of shape (rows,) or, in a file of several snapshots, (t, points)."""


@dataclass(frozen=True)
class Table:
    """The columns of one file, before their roles are known."""

    columns: Columns
    """The numeric columns."""
    texts: Columns = field(default_factory=dict)
    """The columns of strings or of datetime64."""
    titles: dict[str, str] = field(default_factory=dict)
    """Each column's header with its unit, by name, if the file has more than the name."""
    times: np.ndarray | None = None
    """The snapshots' times, if the header states them."""
    has_empty_rows: bool = False
    """Whether empty rows between the other rows were dropped."""

    def get_title(self, name: str) -> str:
        """Return the header of the column `name`, without its unit."""
        return BRACKETED_UNIT.sub("", self.titles.get(name, name))

    def get_unit(self, name: str) -> str:
        """Return the unit of the column `name`, or an empty string if its header states none."""
        match = BRACKETED_UNIT.search(self.titles.get(name, name))
        return (match[1] or match[2] or "").strip() if match else ""


def is_time_column_name(name: str) -> bool:
    """Return whether `name`, with or without a unit, denotes a time per row. A capital T is a temperature."""
    name = UNIT_SUFFIX.sub("", name)
    return (is_time_name(name) and name != "T") or bool(TIME_COLUMN_NAME.fullmatch(normalise_name(name)))
