"""Consistency checks between the four result files. Format 1 has no digests that would reveal a mismatch."""

import itertools
import math
from pathlib import Path

import numpy as np

from bench.scoring.metrics import SCALES
from bench.scoring.ranking_metric import average_over_horizons
from bench.store.records import TaskInfo, compute_run_key, format_rollout_name
from bench.store.results import StoredResults
from bench.support.errors import InputError

RELATIVE_TOLERANCE = 1e-4
"""The allowed difference between a table's score and the one recomputed from the rounded sums."""


def require_complete_results(results: StoredResults, directory: Path) -> None:
    """Raise InputError, naming a file in `directory`, unless each run in `results` has its task, sums and metrics."""
    runs = results.runs.drop_duplicates(["task", "label", "seed"])
    if runs.empty or set(runs.task) != set(results.tasks):
        raise InputError(f"{directory / 'runs.csv'} and provenance.json name different tasks")
    for task_id, info in results.tasks.items():
        if not _has_consistent_shapes(info, results.get_arrays(task_id)):
            raise InputError(
                f"{directory / 'provenance.json'} and details.npz disagree on the task {task_id}"
            )
    groups = results.metrics.groupby(["task", "label", "seed"])[["scale", "variable", "horizon"]]
    unmatched_rows = {key: set(group.itertuples(False, None)) for key, group in groups}
    for run in runs[runs.status == "ok"].itertuples():
        if not _has_run_arrays(results, run.task, compute_run_key(run.task, run.label, run.seed)):
            raise InputError(
                f"{directory / 'runs.csv'} has a run of {run.label} that details.npz does not hold"
            )
        info = results.tasks[run.task]
        horizons = [*map(str, range(1, info.p + 1)), "mean"]
        expected_rows = set(itertools.product(SCALES, ("all", *info.variables), horizons))
        if unmatched_rows.pop((run.task, run.label, run.seed), None) != expected_rows:
            raise InputError(f"{directory / 'metrics.csv'} lacks rows for {run.label}, which runs.csv has")
    if unmatched_rows:
        _, label, _ = min(unmatched_rows)
        raise InputError(f"{directory / 'metrics.csv'} has rows for {label}, which runs.csv lacks")


def find_score_mismatches(results: StoredResults, directory: Path) -> list[str]:
    """Return a message, naming a file in `directory`, for each score in `results` that its sums contradict."""
    metrics = results.metrics
    is_first_horizon = (metrics.scale == "physical") & (metrics.variable == "all") & (metrics.horizon == "1")
    first_mse = metrics[is_first_horizon].groupby(["task", "label", "seed"]).mse.mean()
    mismatches = []
    for run in results.runs[(results.runs.status == "ok") & ~results.runs.diverged].itertuples():
        ranking_metric = results.tasks[run.task].ranking_metric
        energy = results.arrays[f"{run.task}/energy"].sum(0)
        counts = results.arrays[f"{run.task}/count"].sum(0)
        squared_errors = results.arrays[f"{compute_run_key(run.task, run.label, run.seed)}/squared"].sum(0)
        expected_score = average_over_horizons(ranking_metric.compute_score(squared_errors, energy, counts))
        expected_mse = squared_errors[0].sum() / max(counts[0].sum(), 1)
        checks = {
            "runs.csv": (run.score, expected_score),
            "metrics.csv": (first_mse[run.task, run.label, run.seed], expected_mse),
        }
        if ranking_metric.weighted:  # the sums are weighted by cell size, and the metrics are not
            del checks["metrics.csv"]
        mismatches += [
            f"{directory / name} was edited, or is from another run than details.npz: see {run.label}"
            for name, (actual, expected) in checks.items()
            if abs(actual - expected) > RELATIVE_TOLERANCE * expected
        ]
    return mismatches


def _has_run_arrays(results: StoredResults, task_id: str, run_key: str) -> bool:
    """Return whether the run `run_key` has its error sums and all its rollouts, in the right shapes."""
    rollouts = results.run_configs[run_key].rollouts if run_key in results.run_configs else ()
    shapes = {"squared": results.arrays[f"{task_id}/count"].shape}
    shapes |= {format_rollout_name(index): (rollout.steps,) for index, rollout in enumerate(rollouts)}
    return all(
        np.shape(results.arrays.get(f"{run_key}/{name}", ())) == shape for name, shape in shapes.items()
    )


def _has_consistent_shapes(info: TaskInfo, arrays: dict[str, np.ndarray]) -> bool:
    """Return whether `info` is self-consistent, and implies the shapes of its task's shared `arrays`."""
    test_window_count = info.window_counts[2]
    sums_shape = (math.ceil(test_window_count / info.bin_size), info.p, len(info.variables))
    shapes = {"count": sums_shape, "energy": sums_shape, "origins": (test_window_count,)}
    if "samples" in arrays:
        shapes["samples"] = (
            len(info.sample_origins),
            len(info.sample_horizons),
            *arrays["samples"].shape[2:],
        )
    return (
        all(np.shape(arrays.get(name, ())) == shape for name, shape in shapes.items())
        and len(info.ranking_metric.std) == len(info.variables)
        and len(info.axes) == len(info.shape) - 2
    )
