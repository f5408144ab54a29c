"""Migration of results that were stored in format 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.scoring.samples import find_bin_trajectories
from bench.store.columns import RUN_DTYPES
from bench.store.provenance import compute_setup_digest
from bench.store.records import compute_run_key
from bench.store.results import StoredResults

ADDED_COLUMNS = tuple(RUN_DTYPES)[tuple(RUN_DTYPES).index("fluctuation_error") :]
"""The columns of runs.csv that format 1 lacks."""


def migrate_provenance(provenance: Any) -> Any:
    """Return `provenance`, the parsed provenance.json of format 1, with the keys of format 2."""
    setup_digests = {
        compute_setup_digest(environment["hardware"], environment["libraries"], environment["blas"])
        for environment in provenance["environments"]
    }
    setup_digest = setup_digests.pop() if len(setup_digests) == 1 else ""
    tasks = {task_id: _migrate_task(task) for task_id, task in provenance["tasks"].items()}
    run_configs = {
        run_key: _migrate_run_config(run_config, setup_digest)
        for run_key, run_config in provenance["recipes"].items()
    }
    return provenance | {"tasks": tasks, "recipes": run_configs}


def migrate_results(results: StoredResults) -> StoredResults:
    """Return `results` with what format 1 only implies: each bin's trajectory, the rollouts that ran, and `random`."""
    runs = results.runs
    arrays = dict(results.arrays)
    run_configs = dict(results.run_configs)
    for task_id, info in results.tasks.items():
        origins = arrays.get(f"{task_id}/origins", np.zeros(0, int))
        # No window spans two trajectories, so one starts wherever the test origins jump by more than their stride.
        trajectory_starts = origins[1:][np.diff(origins) > info.config.strides[2]].tolist()
        if trajectory_starts:
            arrays[f"{task_id}/runs"] = find_bin_trajectories(origins, (0, *trajectory_starts))
    for run in runs[runs.status != "ok"].itertuples():
        run_key = compute_run_key(run.task, run.label, run.seed)
        if run_key in run_configs:
            run_configs[run_key] = replace(run_configs[run_key], rollouts=())
    is_trained = runs.steps.fillna(0).astype(int) > 0
    return replace(results, runs=runs.assign(random=is_trained), run_configs=run_configs, arrays=arrays)


def _migrate_task(task: Any) -> Any:
    ranked_mask = [task["pooled"] or std > 0 for std in task["std"]]
    ranking_metric = {"pooled": task["pooled"], "std": task["std"], "ranked": ranked_mask}
    return task | {"card": task["card"] | {"outliers": "keep"}, "measure": ranking_metric}


def _migrate_run_config(run_config: Any, setup_digest: str) -> Any:
    rollout = {"steps": run_config["rollout"], "threshold": run_config["threshold"], "of_fluctuations": False}
    return run_config | {"rollouts": [rollout] if run_config["rollout"] else [], "setup": setup_digest}
