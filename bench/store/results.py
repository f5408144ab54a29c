"""Stored results in memory: two tables, their provenance, and the arrays for confidence intervals and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bench.store.columns import RANKING_COLUMNS
from bench.store.records import Environment, RunConfig, TaskInfo, compute_run_key
from bench.store.score_tables import build_rollout_table, build_score_table
from bench.store.task_results import TaskResults, create_slug
from forecasters.core.archive import extract_by_prefix


@dataclass(frozen=True, repr=False, eq=False)
class StoredResults:
    """The content of a results directory. `metrics` and `runs` are the tables in metrics.csv and runs.csv."""

    metrics: pd.DataFrame
    runs: pd.DataFrame
    tasks: dict[str, TaskInfo]
    """The metadata of each task, by task ID."""
    run_configs: dict[str, RunConfig]
    """The configuration of each run, by `compute_run_key`."""
    environments: list[Environment]
    arrays: dict[str, np.ndarray]
    """The arrays in details.npz, each prefixed with a task ID or a run key."""
    source_directories: tuple[Path, ...] = ()
    """The directories that these results were read from."""
    relocated_paths: dict[str, str] = field(default_factory=dict)
    """The current path of each data or plug-in file that moved with the results, by recorded path."""
    reference_method: str = ""
    """The method whose paired differences to all others the report shows (--against)."""
    excluded_labels: tuple[str, ...] = ()
    """The labels that were also run, and have been filtered out of these results."""

    @property
    def has_failures(self) -> bool:
        """Whether any run has the status "failed"."""
        return bool((self.runs.status == "failed").any())

    @property
    def ranking(self) -> pd.DataFrame:
        """The table in ranking.csv, as a DataFrame: a row for each task and label, best first within a task."""
        tables = [
            task.table.reset_index().assign(task=task_id, dataset=task.dataset, metric=task.metric_key)
            for task_id, task in self.by_task.items()
        ]
        return pd.concat(tables, ignore_index=True)[RANKING_COLUMNS]

    @property
    def scores(self) -> pd.DataFrame:
        """The table in scores.csv, as a DataFrame: a row for each run, metric and horizon."""
        return build_score_table(list(self.by_task.values()))

    @property
    def rollouts(self) -> pd.DataFrame:
        """A DataFrame like `scores` with each lead time of every rollout, whose length is in the column `steps`."""
        return build_rollout_table(list(self.by_task.values()))

    def get_arrays(self, task_id: str, label: str | None = None, seed: int = 0) -> dict[str, np.ndarray]:
        """Return the shared arrays of the task `task_id` or, with a `label`, those of its run with `seed`."""
        return extract_by_prefix(
            self.arrays, task_id if label is None else compute_run_key(task_id, label, seed)
        )

    @cached_property
    def by_task(self) -> dict[str, TaskResults]:
        """The results of each task, by task ID. Runs are ranked only within a task."""
        runs_by_task = {str(task_id): runs for task_id, runs in self.runs.groupby("task", sort=False)}
        slugs = _create_unique_slugs(
            {task_id: runs.dataset.iloc[0] for task_id, runs in runs_by_task.items()}
        )
        return {
            task_id: TaskResults(
                task_id,
                slugs[task_id],
                self.tasks[task_id],
                runs,
                self.metrics[self.metrics.task == task_id],
                self.run_configs,
                self.arrays,
                self.reference_method,
                self.excluded_labels,
            )
            for task_id, runs in runs_by_task.items()
        }


def _create_unique_slugs(dataset_names: Mapping[str, str]) -> dict[str, str]:
    """Return a slug for each of `dataset_names`, by task ID. Slugs that collide get a shortened task ID appended."""
    slugs = [create_slug(name) for name in dataset_names.values()]
    unique_slugs = {}
    for task_id, slug in zip(dataset_names, slugs, strict=True):
        _, separator, number = task_id.partition("-")
        unique_slugs[task_id] = slug if slugs.count(slug) == 1 else f"{slug}-{task_id[:6]}{separator}{number}"
    return unique_slugs
