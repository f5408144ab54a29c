"""The governing equations that built-in forecasters found, for a report."""

import json
import re
from typing import NamedTuple

from bench.store.task_results import TaskResults

EQUATION_FORECASTERS = ("pde", "hybrid")
EQUATION_PATTERN = re.compile(
    r"(\\(,|(partial|nabla|cdot|mathbf|omega|rho)(?![A-Za-z]))|(?!\^\^)[A-Za-z0-9 .,=+|^_(){}-])+"
)
"""What `pde` writes. Stored results may come from anyone, so nothing else reaches LaTeX or Markdown unescaped."""


class FoundEquation(NamedTuple):
    """An equation, in LaTeX, that the method `label` found."""

    label: str
    latex: str

    @property
    def text(self) -> str:
        """The equation in Unicode characters."""
        from pylatexenc.latex2text import LatexNodes2Text

        return " ".join(
            LatexNodes2Text(strict_latex_spaces="based-on-source").latex_to_text(self.latex).split()
        )


def collect_equations(task: TaskResults) -> list[FoundEquation]:
    """Return the equations of each method in `task` that found any, with its first seed."""
    runs = task.runs[task.runs.forecaster.isin(EQUATION_FORECASTERS) & (task.runs.settings != "")]
    return [
        FoundEquation(run.label, latex)
        for run in runs.drop_duplicates("label").itertuples()
        for latex in json.loads(run.settings).get("equations", ())
        if EQUATION_PATTERN.fullmatch(str(latex))
    ]
