"""A table of text and numbers, and its conversion to Markdown, CSV, LaTeX and plain text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tabulate import tabulate

from bench.report.tables.number_format import NumberCell
from bench.report.text.latex import escape_latex
from bench.store.result_files import escape_formula

LATEX_MARKS = {"†": r"{}^\dagger", "‡": r"{}^\ddagger"}
MAX_SINGLE_COLUMN_CHARACTERS = 52
"""The approximate width of one column of a two-column paper. A wider table spans both columns."""


@dataclass(frozen=True)
class Table:
    """A captioned table whose cells are strings or numbers. `name` is its file stem and its LaTeX label."""

    name: str
    title: str
    caption: str
    header: list[str]
    rows: Sequence[Sequence[str | NumberCell]]

    @property
    def numeric_column_mask(self) -> list[bool]:
        """For each column, whether it contains a `NumberCell`."""
        return [
            any(isinstance(row[column], NumberCell) for row in self.rows)
            for column in range(len(self.header))
        ]

    @property
    def is_shaded(self) -> bool:
        """Whether any cell has a background colour on the HTML page."""
        return any(
            isinstance(cell, NumberCell) and cell.shade is not None for row in self.rows for cell in row
        )

    def drop_empty_columns(self) -> Table:
        """Return a copy without the columns whose cells are all blank."""
        columns = [
            column for column in range(len(self.header)) if any(_get_text(row[column]) for row in self.rows)
        ]
        header = [self.header[column] for column in columns]
        rows = [[row[column] for column in columns] for row in self.rows]
        return replace(self, header=header, rows=rows)

    def note_omitted_methods(self, labels: Sequence[str]) -> Table:
        """Return a copy whose caption says that the methods in `labels`, if any, were left out."""
        note = f" Run too, but left out of this comparison: {', '.join(labels)}." if labels else ""
        return replace(self, caption=self.caption + note)

    def to_plain_text(self) -> str:
        """Return the table, without its caption, as aligned text for a terminal."""
        return self._align_cells(self._format_cells(str, lambda cell: cell.text + cell.mark), "simple")

    def to_markdown(self) -> str:
        """Return the table, without its caption, as a Markdown pipe table."""
        return self._align_cells(self._format_cells(escape_markdown, _format_markdown_number), "pipe")

    def to_csv(self) -> str:
        """Return the table as CSV, with numbers at full precision. Intervals keep their displayed text."""
        buffer = io.StringIO()
        cells = self._format_cells(lambda text: str(escape_formula(text)), _format_csv_number)
        csv.writer(buffer, lineterminator="\n").writerows(cells)
        return buffer.getvalue()

    def to_latex(self) -> str:
        """Return the table as a LaTeX float that needs only the booktabs package."""
        if self._estimate_latex_width() <= MAX_SINGLE_COLUMN_CHARACTERS:
            environment, placement = "table", "htbp"
        else:
            environment, placement = "table*", "tp"
        # The braces keep a leading [ or * from being read as an argument of the line break before it.
        cells = self._format_cells(lambda text: f"{{{escape_latex(text)}}}", _format_latex_number)
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self.numeric_column_mask)
        return "\n".join(
            [
                rf"\begin{{{environment}}}[{placement}]",
                r"\centering",
                rf"\caption{{{escape_latex(self.caption)}}}",
                rf"\label{{tab:{self.name}}}",
                r"\smallskip\footnotesize\setlength{\tabcolsep}{3.5pt}",
                rf"\begin{{tabular}}{{{alignment}}}",
                *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
                r"\end{tabular}",
                f"\\end{{{environment}}}\n",
            ]
        )

    def _estimate_latex_width(self) -> int:
        """Return the width of the typeset table in characters, with two characters of padding per column."""
        cells = self._format_cells(str, lambda cell: re.sub(r"e(?=-?\d)", "·10", cell.text) + cell.mark)
        return sum(2 + max(map(len, column)) for column in zip(*cells, strict=True))

    def _format_cells(
        self, format_text: Callable[[str], str], format_number: Callable[[NumberCell], str]
    ) -> list[list[str]]:
        """Return the header and the rows, with `format_text` applied to strings and `format_number` to numbers."""
        return [
            [format_number(cell) if isinstance(cell, NumberCell) else format_text(cell) for cell in row]
            for row in (self.header, *self.rows)
        ]

    def _align_cells(self, cells: list[list[str]], table_format: str) -> str:
        """Lay out `cells`, header first, in tabulate's `table_format`, with numeric columns right-aligned."""
        alignment = ["right" if is_numeric else "left" for is_numeric in self.numeric_column_mask]
        return tabulate(
            cells[1:],
            cells[0],
            table_format,
            disable_numparse=True,
            colalign=alignment if self.rows else None,
        )


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters that are special in Markdown or HTML escaped."""
    escaped = re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _get_text(cell: str | NumberCell) -> str:
    return cell.text if isinstance(cell, NumberCell) else cell


def _format_markdown_number(cell: NumberCell) -> str:
    return f"**{cell.text}**" if cell.is_best else cell.text + cell.mark


def _format_csv_number(cell: NumberCell) -> str:
    is_scalar = cell.text and not cell.text.startswith("[")
    return repr(cell.value).removesuffix(".0") if is_scalar else cell.text


def _format_latex_number(cell: NumberCell) -> str:
    text = re.sub(r"e(-?\d+)", r"{\\cdot}10^{\1}", cell.text).replace("inf", r"\infty").replace("<", "{<}")
    if not text:
        return ""
    return rf"$\mathbf{{{text}}}$" if cell.is_best else f"${text}{LATEX_MARKS.get(cell.mark, '')}$"
