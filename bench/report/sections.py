"""The text, tables and figures that a report holds for each task."""

from collections import Counter
from dataclasses import dataclass

from bench.report.figures.cache import RenderedFigure, memoize_figures
from bench.report.tables.metrics import build_metric_tables
from bench.report.tables.studies import build_study_tables
from bench.report.tables.table import Table
from bench.report.tables.task import build_task_tables
from bench.report.text import verdicts
from bench.report.text.equations import FoundEquation, collect_equations
from bench.report.text.glossary import describe_methods
from bench.store.results import StoredResults
from bench.store.task_results import TaskResults

MAX_ILLUSTRATED_TEST_COUNT = 3
"""The number of one fit's test data sets that get figures, which take far longer than scoring a small one."""


@dataclass(frozen=True)
class Section:
    """One task's part of a report, independent of the output format."""

    task: TaskResults
    task_description: str
    protocol_description: str
    headline: str
    verdict: str
    remarks: list[str]
    equations: list[FoundEquation]
    method_descriptions: dict[str, str]
    tables: list[Table]
    figures: list[RenderedFigure]


def build_sections(results: StoredResults, include_figures: bool = False) -> list[Section]:
    """Return a section for each task in `results`, except tasks that are only a step of a sweep over the windows."""
    sections = []
    test_counts: Counter[str] = Counter()
    for task in results.by_task.values():
        is_outside_sweep = task.run_rows.sweep == ""
        is_setting_sweep = task.run_rows.sweep.str.contains(".", regex=False)  # such as pod.rank, unlike k
        if (is_outside_sweep | is_setting_sweep).any():
            training_name = task.info.training_name
            test_counts[training_name] += bool(task.info.test_config)
            is_illustrated = (
                not task.info.test_config or test_counts[training_name] <= MAX_ILLUSTRATED_TEST_COUNT
            )
            section = _build_section(task, include_figures and is_illustrated)
            if include_figures and not is_illustrated:
                section.remarks.append(
                    f"Only the first {MAX_ILLUSTRATED_TEST_COUNT} test data sets of a fit have figures."
                )
            sections.append(section)
    return sections


def _build_section(task: TaskResults, include_figures: bool) -> Section:
    tables = build_task_tables(task) + build_metric_tables(task) + build_study_tables(task)
    return Section(
        task=task,
        task_description=verdicts.describe_task(task),
        protocol_description=verdicts.describe_protocol(task),
        headline=verdicts.format_headline(task),
        verdict=verdicts.format_verdict(task),
        remarks=verdicts.collect_remarks(task),
        equations=collect_equations(task),
        method_descriptions=describe_methods(task),
        tables=[table.note_omitted_methods(task.excluded_labels) for table in tables],
        figures=_get_figures(task) if include_figures else [],
    )


def _get_figures(task: TaskResults) -> list[RenderedFigure]:
    """Return the figures of `task` from the cache, rendering them on a cache miss."""

    def render_figures() -> list[RenderedFigure]:
        from bench.report.figures.task import render_task_figures  # Matplotlib is slow to import

        return render_task_figures(task)

    return memoize_figures(task, render_figures)
