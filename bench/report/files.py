"""Rendering of all files of a report, in memory."""

from bench.report.figures.cache import RenderedFigure
from bench.report.sections import build_sections
from bench.report.tables.overview import (
    build_leaderboard_table,
    build_summary_tables,
    build_sweep_tables,
    iterate_sweeps,
)
from bench.report.text.templating import render_template
from bench.store.result_files import serialise_csv
from bench.store.results import StoredResults
from bench.store.task_results import TaskResults
from forecasters.registry import FORECASTERS

RANKING_FILE, SCORES_FILE = "ranking.csv", "scores.csv"
DOCUMENT_FILES = ("report.md", "report.html", "report.tex", "references.bib")
"""The report's top-level documents, each rendered from the template of the same name."""


def render_report_files(results: StoredResults, figures: bool) -> dict[str, bytes]:
    """Return the content of each report file for `results`, keyed by its path relative to the output directory.

    Figures and the forecast viewer are included only if `figures` is True.
    """
    sections = build_sections(results, figures)
    tasks = [section.task for section in sections]
    overview_tables = [build_leaderboard_table(tasks), *build_summary_tables(tasks)] if len(tasks) > 1 else []
    overview_tables += build_sweep_tables(results)
    overview_tables = [table.note_omitted_methods(results.excluded_labels) for table in overview_tables]
    overview_figures = _render_overview_figures(results, tasks) if figures else []
    builtin_forecasters = [FORECASTERS[name] for name in set(results.runs.forecaster) & set(FORECASTERS)]
    citation_keys = {key for builtin in builtin_forecasters for key in builtin.citation_keys.split()}

    texts: dict[str, str] = {}
    for file_name in reversed(
        DOCUMENT_FILES
    ):  # report.html embeds references.bib, which must be rendered first
        texts[file_name] = render_template(
            file_name,
            results=results,
            sections=sections,
            overview_tables=overview_tables,
            overview_figures=overview_figures,
            citation_keys=citation_keys,
            rendered_files=texts,
        )
    task_tables = [table for section in sections for table in section.tables]
    for table in overview_tables + task_tables:
        texts[f"tables/{table.name}.md"] = render_template("table.md", table=table)
        texts[f"tables/{table.name}.csv"] = table.to_csv()
        texts[f"tables/{table.name}.tex"] = table.to_latex()

    files = {file_name: text.encode(errors="replace") for file_name, text in texts.items()}
    task_figures = [figure for section in sections for figure in section.figures]
    for figure in overview_figures + task_figures:
        files[f"figures/{figure.name}.png"] = figure.png
        files[f"figures/{figure.name}.pdf"] = figure.pdf
    return files | {RANKING_FILE: serialise_csv(results.ranking), SCORES_FILE: serialise_csv(results.scores)}


def _render_overview_figures(results: StoredResults, tasks: list[TaskResults]) -> list[RenderedFigure]:
    """Return the figures of the sweeps in `results`, and of the error against each parameter of `tasks`."""
    sweeps = list(iterate_sweeps(results))
    parameter_tasks = [
        task for task in tasks if "parameters" in task.shared_arrays and len(task.scored_table)
    ]
    if not sweeps and not parameter_tasks:
        return []
    # Matplotlib is slow to import.
    from bench.report.figures.parameters import render_parameter_figures
    from bench.report.figures.studies import render_sweep_figure

    return [
        *(render_sweep_figure(results, sweep) for sweep in sweeps),
        *render_parameter_figures(parameter_tasks),
    ]
