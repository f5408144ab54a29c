"""Aggregation of tasks and run results into `StoredResults`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bench.data.config import DatasetConfig
from bench.data.holdout import format_task_name
from bench.data.task import Task
from bench.scoring import samples
from bench.scoring.metric_evaluator import ScoringConfig
from bench.scoring.ranking_metric import RankingMetric, average_over_horizons
from bench.scoring.reference_errors import compute_mean_field_sums
from bench.scoring.run_result import RunResult, RunRow
from bench.scoring.sums import WEIGHTED_COUNT, WEIGHTED_ENERGY, WEIGHTED_SQUARED_ERROR
from bench.store.columns import METRIC_COLUMNS, create_run_table, serialise_metric_row
from bench.store.provenance import capture_environment, redact_home
from bench.store.records import RunConfig, TaskInfo, assign_task_id, compute_run_key
from bench.store.results import StoredResults
from bench.store.task_results import compute_skills
from forecasters.core.archive import add_key_prefix

FIGURE_ARRAY_NAMES = ("sample_errors", "sample_scale", "probe")
"""The arrays of a run that only figures use."""
MAX_LISTED_OUTLIERS = 100


class ResultAggregator:
    """A builder of `StoredResults`: call `add_task`, then `add_run` for each run on it, and finally `build_results`."""

    def __init__(self) -> None:
        self.tasks: dict[str, TaskInfo] = {}
        self._runs: list[RunRow] = []
        self._metric_rows: list[dict[str, object]] = []
        self._run_configs: dict[str, RunConfig] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._mean_field_sums: dict[str, np.ndarray] = {}
        self._run_ids: set[str] = set()
        self._labels_with_figure_arrays: set[tuple[str, str]] = set()

    def add_task(self, task: Task, in_memory: bool, store_samples: bool, scoring: ScoringConfig) -> str:
        """Add `task` with the metrics in `scoring`, unless an equivalent one is present, and return its ID.

        `in_memory` records that its data has no file. `store_samples` keeps the sample fields for figures, which the
        steps of a sweep do not need.
        """
        metrics = {name: metric.info for name, metric in scoring.metrics.items()}
        info = replace(_create_task_info(task, in_memory), metrics=metrics, rank_by=scoring.rank_by)

        def is_equivalent(other: TaskInfo) -> bool:
            return (other.semantics, other.config.name, other.dt) == (
                info.semantics,
                info.config.name,
                info.dt,
            )

        task_id = assign_task_id(task.key, self.tasks, is_equivalent)
        if task_id not in self.tasks:
            sums = compute_mean_field_sums(task)
            self.tasks[task_id] = info
            self._mean_field_sums[task_id] = sums.sum(0)
            self._arrays |= add_key_prefix(task_id, _compute_shared_arrays(task, sums, store_samples))
        self.tasks[task_id] = self.tasks[task_id].merge_metrics(info)
        return task_id

    def add_run(self, result: RunResult, run_config: RunConfig | None = None) -> None:
        """Add `result` and its `run_config`. The task ID, forecaster, label and seed must be set in `result.run`."""
        run = self._complete_run_row(result)
        self._runs.append(run)
        run_key = compute_run_key(run.task, run.label, run.seed)
        if run_key in self._run_ids:  # the same run is also a step of a sweep
            return
        self._run_ids.add(run_key)
        if run_config:
            self._run_configs[run_key] = run_config
        self._metric_rows += [serialise_metric_row(run, row) for row in result.metrics]
        # Figures show only the first seed of each label.
        needs_figure_arrays = (
            f"{run.task}/samples" in self._arrays
            and (run.task, run.label) not in self._labels_with_figure_arrays
        )
        arrays = {
            name: array
            for name, array in result.arrays.items()
            if needs_figure_arrays or name not in FIGURE_ARRAY_NAMES
        }
        if arrays:
            self._arrays |= add_key_prefix(run_key, arrays | {"squared": _round_mantissas(arrays["squared"])})
            self._labels_with_figure_arrays.add((run.task, run.label))

    def build_results(self) -> StoredResults:
        """Return the results of all added tasks and runs, with their skills and this process's environment."""
        runs = create_run_table(self._runs).drop_duplicates(
            ["task", "label", "seed", "sweep", "sweep_value"], ignore_index=True
        )
        metrics = pd.DataFrame(self._metric_rows, columns=METRIC_COLUMNS)
        runs["skill"] = compute_skills(runs)
        return StoredResults(
            metrics, runs, self.tasks, self._run_configs, [capture_environment()], self._arrays
        )

    def _complete_run_row(self, result: RunResult) -> RunRow:
        """Return `result.run` with its task's columns, and its errors relative to the training mean field."""
        info = self.tasks[result.run.task]
        run = replace(
            result.run,
            dataset=info.config.name,
            k=info.k,
            p=info.p,
            train_windows=info.window_counts[0],
            windows=info.window_counts[2],
            first_target=info.first_target,
            reason=redact_home(result.run.reason),
        )
        if run.score is None:
            return run
        baseline_sums = self._mean_field_sums[run.task]
        baseline_score = average_over_horizons(info.ranking_metric.compute_score_from_sums(baseline_sums))
        squared_errors = result.arrays["squared"].sum(0)
        fluctuation_errors = info.ranking_metric.compute_fluctuation_error(
            squared_errors, baseline_sums[..., WEIGHTED_SQUARED_ERROR]
        )
        return replace(
            run,
            fluctuation_error=average_over_horizons(fluctuation_errors),
            mean_skill=1 - run.score / baseline_score if baseline_score > 0 else None,
        )


def _create_task_info(task: Task, in_memory: bool) -> TaskInfo:
    dataset = task.dataset
    test = task.test
    layout = test.layout
    holdout = task.holdout
    return TaskInfo(
        config=replace(_redact_sources(task.config), name=format_task_name(task)),
        validation_config=_redact_sources(holdout.validation) if holdout and holdout.validation else None,
        test_config=_redact_sources(holdout.test) if holdout else None,
        in_memory=in_memory,
        fingerprint=dataset.fingerprint,
        exact_key="" if task.exact_key == task.key else task.exact_key,
        shape=dataset.values.shape,
        axes=dataset.axes,
        variables=layout.variables,
        directions=dataset.directions,
        axisymmetric=layout.axisymmetric,
        ranking_metric=RankingMetric.from_task(task),
        dt=layout.dt,
        units={
            name: attributes["units"].partition(" since ")[0]
            for name, attributes in dataset.attributes.items()
            if "units" in attributes and name in ("t", *dataset.axes, *layout.variables)
        },
        k=test.k,
        p=test.p,
        window_counts=(len(task.train), len(task.validation), len(test)),
        first_target=int(test.origins[0]),
        masked_cell_count=int((~layout.valid).any(-1).sum()),
        intermittent_missing_count=dataset.intermittent_missing_count,
        outlier_count=len(task.masked_outliers),
        outliers=task.masked_outliers.list_earliest_outliers(MAX_LISTED_OUTLIERS),
        masked_test_energy=task.masked_test_energy,
        bin_size=samples.compute_bin_size(len(test)),
        sample_origins=tuple(test.origins[task.sample_window_indices].tolist()),
        sample_horizons=tuple((samples.select_sample_horizons(test.p) + 1).tolist()),
        probe_index=tuple(int(index) for index in np.unravel_index(task.probe_index, layout.shape)[:-1]),
    )


def _redact_sources(config: DatasetConfig) -> DatasetConfig:
    """Return `config` with "~" for the home directory in its source paths."""
    return replace(config, source=tuple(map(redact_home, config.source)))


def _compute_shared_arrays(task: Task, sums: np.ndarray, store_samples: bool) -> dict[str, np.ndarray]:
    """Return the arrays that describe the truth of `task`. `sums` are its mean field's error sums for each window."""
    dataset = task.dataset
    test = task.test
    layout = test.layout
    axis_slices = samples.compute_thumbnail_slices(layout)
    arrays = {
        "energy": _round_mantissas(samples.sum_into_bins(sums[..., WEIGHTED_ENERGY])),
        "count": samples.sum_into_bins(sums[..., WEIGHTED_COUNT]),
        "origins": test.origins,
        "probe": dataset.values.reshape(len(dataset.values), -1)[test.origins + test.p - 1, task.probe_index],
    }
    for axis, coordinates, axis_slice in zip(dataset.axes, layout.coordinates, axis_slices, strict=False):
        arrays[axis] = coordinates[axis_slice]
    if layout.points is not None:
        arrays["points"] = layout.points[axis_slices[0]]
    # If a holdout data set has one trajectory, the confidence intervals are about that trajectory alone.
    if dataset.run_starts[-1] > (task.split_ends[1] if task.holdout else 0):
        arrays["runs"] = samples.find_bin_trajectories(test.origins, dataset.run_starts)
    if test.known_inputs is not None:
        bin_parameters = samples.find_bin_parameters(test.known_inputs)
        parameters = np.full((len(bin_parameters), len(task.config.inputs)), np.nan)  # NaN for a static field
        parameters[:, np.isin(task.config.inputs, layout.inputs)] = bin_parameters
        if not np.isnan(parameters).all():
            arrays["parameters"] = parameters
    if store_samples:
        truths = (task.get_truth(test.origins[[index]])[0] for index in task.sample_window_indices)
        thumbnails = np.array([samples.create_thumbnail(truth, layout) for truth in truths], float)
        arrays["samples"] = samples.round_for_compression(thumbnails)
    return arrays


def _round_mantissas(sums: np.ndarray) -> np.ndarray:
    """Round `sums` to 20 bits (six digits), which suffices for a confidence interval and compresses to a third."""
    mantissa, exponent = np.frexp(sums)
    return np.ldexp(np.round(mantissa * 2**20) / 2**20, exponent)
