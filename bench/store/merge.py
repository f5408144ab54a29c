"""Merging of several stored results. No run is dropped, and only runs on the same task are ranked together."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from bench.store.records import (
    Environment,
    RunConfig,
    assign_task_id,
    compute_run_key,
    format_rollout_name,
    get_task_key,
)
from bench.store.results import StoredResults
from forecasters.core.archive import add_key_prefix

RUN_KEY_COLUMNS = ["task", "label", "seed"]


def merge_results(results_list: Sequence[StoredResults]) -> StoredResults:
    """Return the union of `results_list`. Duplicate runs count once; a later label with other scores is renamed."""
    return reduce(_merge_pair, results_list)


def merge_environments(first: StoredResults, second: StoredResults) -> list[Environment]:
    """Return the environments of `first`, followed by those of `second` that `first` lacks."""
    return first.environments + [
        environment for environment in second.environments if environment not in first.environments
    ]


def _merge_pair(first: StoredResults, second: StoredResults) -> StoredResults:
    excluded_labels = {*first.excluded_labels, *second.excluded_labels} - {
        *first.runs.label,
        *second.runs.label,
    }
    merged = replace(
        first,
        tasks=dict(first.tasks),
        run_configs=dict(first.run_configs),
        arrays=dict(first.arrays),
        environments=merge_environments(first, second),
        source_directories=first.source_directories + second.source_directories,
        relocated_paths=second.relocated_paths | first.relocated_paths,
        excluded_labels=tuple(sorted(excluded_labels)),
    )
    for (task_id, label), runs in second.runs.groupby(["task", "label"], sort=False):
        new_task_id = _add_task(merged, second, task_id)
        new_label = _choose_label(merged.runs[merged.runs.task == new_task_id], label, runs)
        for seed in runs.seed.unique():
            run_config = second.run_configs.get(compute_run_key(task_id, label, seed))
            _add_run(
                merged,
                compute_run_key(new_task_id, new_label, seed),
                run_config,
                second.get_arrays(task_id, label, seed),
            )
        metrics = second.metrics[(second.metrics.task == task_id) & (second.metrics.label == label)]
        new_runs = runs.assign(task=new_task_id, label=new_label)
        new_metrics = metrics.assign(task=new_task_id, label=new_label)
        merged = replace(
            merged,
            runs=pd.concat([merged.runs, new_runs], ignore_index=True),
            metrics=pd.concat([merged.metrics, new_metrics], ignore_index=True),
        )
    # A duplicate run may have values that the first copy lacks, such as a rollout, or be a step of another sweep.
    runs = merged.runs.fillna(merged.runs.groupby(RUN_KEY_COLUMNS).transform("first"))
    return replace(
        merged,
        runs=runs.drop_duplicates([*RUN_KEY_COLUMNS, "sweep", "sweep_value"], ignore_index=True),
        metrics=merged.metrics.drop_duplicates(
            [*RUN_KEY_COLUMNS, "scale", "variable", "horizon"], ignore_index=True
        ),
    )


def _add_task(merged: StoredResults, results: StoredResults, task_id: str) -> str:
    """Add the task `task_id` of `results` to `merged` in place, unless it is there, and return its ID in `merged`."""
    info = results.tasks[task_id]
    # Results that key a built-in flow by its exact bytes merge with those that have a bit-identical data set.
    identical_ids = (
        other_id
        for other_id, other in merged.tasks.items()
        if get_task_key(task_id) == other.exact_key or get_task_key(other_id) == info.exact_key
    )
    task_key = get_task_key(next(identical_ids, task_id))
    new_id = assign_task_id(task_key, merged.tasks, lambda other: other.semantics == info.semantics)
    merged.tasks[new_id] = merged.tasks.get(new_id, info).merge_metrics(info)
    _add_missing_arrays(merged, new_id, results.get_arrays(task_id))
    return new_id


def _choose_label(existing_runs: pd.DataFrame, label: str, new_runs: pd.DataFrame) -> str:
    """Return the first of `label`, `label #2`, … under which `existing_runs` do not contradict `new_runs`."""

    def is_compatible(candidate: str) -> bool:
        pairs = existing_runs[existing_runs.label == candidate].merge(new_runs, on="seed")
        has_same_scores = np.allclose(pairs.score_x, pairs.score_y, rtol=1e-9, atol=0, equal_nan=True)
        return bool(has_same_scores and (pairs.status_x == pairs.status_y).all())

    numbered_labels = (f"{label} #{number}" for number in itertools.count(2))
    return next(filter(is_compatible, itertools.chain([label], numbered_labels)))


def _add_run(
    merged: StoredResults, run_key: str, run_config: RunConfig | None, arrays: dict[str, np.ndarray]
) -> None:
    """Add `run_config` and `arrays` to `merged` in place, numbering new rollouts after those that `run_key` has."""
    if run_config:
        existing_config = merged.run_configs.get(run_key, replace(run_config, rollouts=()))
        rollouts = tuple(dict.fromkeys(existing_config.rollouts + run_config.rollouts))
        errors_by_rollout = {
            rollout: arrays.pop(format_rollout_name(index))
            for index, rollout in enumerate(run_config.rollouts)
        }
        for rollout, errors in errors_by_rollout.items():
            arrays[format_rollout_name(rollouts.index(rollout))] = errors
        if "rank_histogram" in arrays and f"{run_key}/rank_histogram" not in merged.arrays:
            existing_config = replace(existing_config, member_count=run_config.member_count)
        merged.run_configs[run_key] = replace(
            existing_config, rollouts=rollouts, metrics=run_config.metrics | existing_config.metrics
        )
    _add_missing_arrays(merged, run_key, arrays)


def _add_missing_arrays(merged: StoredResults, prefix: str, arrays: dict[str, np.ndarray]) -> None:
    for name, array in add_key_prefix(prefix, arrays).items():
        merged.arrays.setdefault(name, array)
