"""Short summaries of results, for a terminal or a notebook."""

import textwrap

from bench.report.sections import build_sections
from bench.report.tables.overview import build_sweep_tables
from bench.report.text.templating import render_template
from bench.report.text.verdicts import describe_confidence_intervals
from bench.scoring.window_metrics import ENSEMBLE_METRIC_NAMES
from bench.store.results import StoredResults

LINE_WIDTH = 110
EXTRA_TABLE_SUFFIXES = ("-fluctuations", "-costs", "-against", "-trials", "-long-run", "-ensembles", "-well")
"""Name suffixes of the tables that the text summary shows after the ranking and the main metrics."""


def render_text_summary(results: StoredResults) -> str:
    """Return each task's ranking, main metrics and verdict in `results`, then the sweep tables, as plain text."""
    blocks = []
    for section in build_sections(results):
        blocks.append(section.task_description)
        ranking_tables = section.tables[:1]  # empty if no method was scored
        metrics_tables = section.tables[1:2]
        task = section.task
        metric_suffixes = [
            f"-{task.select_metric(name).metric_slug}"
            for name in task.info.metrics
            if name not in ENSEMBLE_METRIC_NAMES
        ]
        suffixes = (*EXTRA_TABLE_SUFFIXES, *metric_suffixes)
        extra_tables = [table for table in section.tables if table.name.endswith(suffixes)]
        blocks += [table.to_plain_text() for table in ranking_tables]
        blocks += [f"{table.title}\n{table.to_plain_text()}" for table in metrics_tables + extra_tables]
        interval_note = describe_confidence_intervals(section.task)
        equations = [f"{equation.label} found the equation {equation.text}" for equation in section.equations]
        blocks.append(
            _wrap_paragraphs(
                f"{section.headline}.", section.verdict, interval_note, *section.remarks, *equations
            )
        )
    for table in build_sweep_tables(results):
        blocks.append(f"{_wrap_paragraphs(table.caption)}\n{table.to_plain_text()}")
    return "\n\n".join(blocks)


def render_html_summary(results: StoredResults) -> str:
    """Return each task's verdict and ranking in `results`, then the sweep tables, as an HTML fragment."""
    return render_template(
        "summary.html", sections=build_sections(results), sweep_tables=build_sweep_tables(results)
    )


def _wrap_paragraphs(*paragraphs: str) -> str:
    return "\n".join(textwrap.fill(paragraph, LINE_WIDTH, subsequent_indent="  ") for paragraph in paragraphs)
