"""Comparison of the tables and verdicts in a report directory with those that its stored results produce."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from bench.report.files import render_report_files
from bench.report.text.verdicts import WINNER_PHRASE
from bench.store.results import StoredResults

NUMBER_PATTERN = re.compile(r"(?<![\w=.#])(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
RESULT_LINE_PATTERN = re.compile(rf"^(?:\||<tr>|<thead>|\\input|.*\\\\$|.* {WINNER_PHRASE}).*", re.MULTILINE)
"""Matches a verdict, or a table row in Markdown, HTML or LaTeX. The user may reword captions and remarks."""
OPTIONAL_FILES = ("report.html", "references.bib")
"""Files that a report may lack. The HTML page is large, and is often omitted when a report is shared."""


def find_report_mismatches(results: StoredResults, directory: Path) -> Iterator[str]:
    """Yield a message for each report file in `directory` that is missing or whose numbers differ from `results`."""
    for file_name, expected_content in render_report_files(results, figures=False).items():
        path = directory / file_name
        if not path.is_file():
            if file_name not in OPTIONAL_FILES:
                yield f"{file_name} is missing"
            continue
        expected = _extract_result_lines(file_name, expected_content)
        actual = _extract_result_lines(file_name, path.read_bytes())
        if len(expected) != len(actual) or not all(map(_is_equivalent_line, expected, actual, strict=True)):
            yield f"{file_name} is not what the stored results give"


def _extract_result_lines(file_name: str, content: bytes) -> list[str]:
    """Return the table rows and verdicts in `content`, or all lines if `file_name` is a CSV file."""
    text = "\n".join(content.decode(errors="replace").splitlines())
    return text.splitlines() if file_name.endswith(".csv") else RESULT_LINE_PATTERN.findall(text)


def _is_equivalent_line(expected: str, actual: str) -> bool:
    """Return whether the lines `expected` and `actual` are equal apart from round-off and padding.

    The last digits of a number may differ between machines, and the width of its column with them.
    """
    expected_text, expected_numbers = _split_line(expected)
    actual_text, actual_numbers = _split_line(actual)
    return expected_text == actual_text and all(
        math.isclose(expected_number, actual_number, rel_tol=1e-6, abs_tol=1e-13)
        for expected_number, actual_number in zip(expected_numbers, actual_numbers, strict=True)
    )


def _split_line(line: str) -> tuple[list[str], list[float]]:
    """Return the text between the numbers in `line`, with its padding collapsed, and the numbers."""
    tokens = NUMBER_PATTERN.split(re.sub(r"\s+|-{3,}", " ", line))
    return tokens[::2], [float(token) for token in tokens[1::2]]
