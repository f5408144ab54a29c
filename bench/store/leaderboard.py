"""The published results that ship with the package, and their union with a user's results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.data.builtin import get_builtin_directory
from bench.scoring.long_run import LONG_RUN_HEADINGS
from bench.store.columns import RUN_DTYPES
from bench.store.merge import merge_environments
from bench.store.records import TaskInfo, compute_run_key, get_task_key
from bench.store.result_files import read_stored_results, serialise_results
from bench.store.results import StoredResults
from bench.store.task_results import compute_skills
from bench.support.errors import InputError
from forecasters.core.archive import add_key_prefix

LEADERBOARD_DIRECTORY = get_builtin_directory() / "leaderboard"
"""The parent of the published results, which are in a subdirectory NAME-KEY for each task."""
RANKING_ARRAY_NAMES = ("squared", "energy", "count", "origins", "runs")
PUBLISHED_SUFFIX = "-published"
"""The suffix of a published label that the user has also given to a different method."""


def publish_results(results: StoredResults, directory: Path = LEADERBOARD_DIRECTORY) -> None:
    """Store under `directory` what a ranking needs of the single-task `results`, replacing its data set's rows."""
    ((task_id, info),) = results.tasks.items()
    task_directory = directory / f"{info.config.name}-{task_id}"
    cleared_columns = dict.fromkeys(["valid_steps", "long_steps", "blown_up", *LONG_RUN_HEADINGS])
    ranking_results = replace(
        results,
        runs=results.runs.assign(**cleared_columns, cached=False, long_forced=False).astype(RUN_DTYPES),
        run_configs={
            run_key: replace(run_config, rollouts=()) for run_key, run_config in results.run_configs.items()
        },
        arrays={name: array for name, array in results.arrays.items() if name.endswith(RANKING_ARRAY_NAMES)},
    )
    for previous_directory in directory.glob(f"{info.config.name}-{'?' * len(task_id)}/"):
        previous_directory.rename(task_directory)
    task_directory.mkdir(parents=True, exist_ok=True)
    for name, content in serialise_results(ranking_results, task_directory).items():
        (task_directory / name).write_bytes(content)


def read_published_results(task_id: str, info: TaskInfo) -> StoredResults:
    """Return the published results of the task with `task_id` and `info`. Raise InputError if there are none."""
    task_key = get_task_key(task_id)
    for directory in LEADERBOARD_DIRECTORY.glob(f"*-{task_key}/"):
        published_results = read_stored_results(directory)
        if published_results.tasks[task_key].semantics == info.semantics:
            return published_results
    names = sorted(directory.name.rpartition("-")[0] for directory in LEADERBOARD_DIRECTORY.glob("*/"))
    raise InputError(
        f"--leaderboard: nothing is published for {info.config.name} as it is read and split here. There are rows for"
        f" {', '.join(names)}, each with its own windows: leave out options such as -k, -p, --split and --crop"
    )


def add_published_runs(results: StoredResults) -> StoredResults:
    """Return `results` plus the published runs of each task, except for built-in methods that the user also ran."""
    for task_id, info in results.tasks.items():
        results = _append_published_runs(results, task_id, read_published_results(task_id, info))
    return replace(results, runs=results.runs.assign(skill=compute_skills(results.runs)))


def is_as_published(results: StoredResults, run: Any) -> bool:
    """Return whether `run`, a published row of `results.runs`, has the error sums that this version ships."""
    published_results = read_published_results(run.task, results.tasks[run.task])
    published_label = run.label.removesuffix(PUBLISHED_SUFFIX)
    expected = published_results.get_arrays(get_task_key(run.task), published_label, run.seed)
    actual = results.get_arrays(run.task, run.label, run.seed)
    return np.array_equal(expected.get("squared", ()), actual.get("squared", ()))


def _append_published_runs(results: StoredResults, task_id: str, published: StoredResults) -> StoredResults:
    """Return `results` plus those runs of `published` that it does not already have on the task `task_id`."""
    user_runs = results.runs[results.runs.task == task_id]
    user_targets = _get_targets_by_label(results, user_runs)
    published_targets = _get_targets_by_label(published, published.runs)
    is_new = published.runs.label.map(user_targets) != published.runs.label.map(published_targets)
    new_runs = published.runs[is_new]
    new_labels = {
        label: label + PUBLISHED_SUFFIX if label in user_targets else label for label in new_runs.label
    }
    run_configs = dict(results.run_configs)
    arrays = dict(results.arrays)
    for run in new_runs.itertuples():
        run_key = compute_run_key(task_id, new_labels[run.label], run.seed)
        run_configs[run_key] = published.run_configs[compute_run_key(run.task, run.label, run.seed)]
        arrays |= add_key_prefix(run_key, published.get_arrays(run.task, run.label, run.seed))

    def append_rows(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows.label.isin(new_labels)]
        rows = rows.assign(task=task_id, dataset=user_runs.dataset.iloc[0], label=rows.label.map(new_labels))
        return pd.concat([table, rows], ignore_index=True)

    return replace(
        results,
        runs=append_rows(results.runs, new_runs.assign(published=True)).astype(RUN_DTYPES),
        metrics=append_rows(results.metrics, published.metrics),
        run_configs=run_configs,
        arrays=arrays,
        environments=merge_environments(results, published),
    )


def _get_targets_by_label(results: StoredResults, runs: pd.DataFrame) -> dict[str, str | None]:
    """Return the `RunConfig.target` of each label in `runs`, or None if it has none or its settings were changed."""
    targets = {}
    for run in runs.itertuples():
        run_config = results.run_configs.get(compute_run_key(run.task, run.label, run.seed))
        if run_config and not (run_config.tune or run_config.overrides):
            targets[run.label] = run_config.target
        else:
            targets[run.label] = None
    return targets
