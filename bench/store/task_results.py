"""The stored results of one task, by label, and the ranking that is computed from them."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bench.scoring.metric_evaluator import METRIC_PREFIX
from bench.scoring.metrics import METRICS
from bench.scoring.ranking import ErrorSums, RankingEntry, TruthSums, compare_with_competitors, rank_methods
from bench.scoring.ranking_metric import average_over_horizons
from bench.scoring.rollout import RolloutConfig
from bench.scoring.window_metrics import MetricInfo, select_score_sums
from bench.store.columns import serialise_ranking_entry
from bench.store.records import RunConfig, TaskInfo, compute_run_key, format_rollout_name
from forecasters.core.archive import extract_by_prefix
from forecasters.registry import FORECASTERS

PAIRED_COLUMNS = ["label", "rival", "difference", "low", "high", "verdict"]
SWEEP_UNTESTED_REASON = "a step of a sweep is not compared with the others"


@dataclass(frozen=True, eq=False)
class TaskResults:
    """One task's view of `StoredResults`. `run_rows` and `metric_rows` are its rows of runs.csv and metrics.csv."""

    task_id: str
    slug: str
    """The task's name in file names and LaTeX labels."""
    info: TaskInfo
    run_rows: pd.DataFrame
    metric_rows: pd.DataFrame
    run_configs: dict[str, RunConfig]
    all_arrays: dict[str, np.ndarray]
    reference_method: str = ""
    excluded_labels: tuple[str, ...] = ()

    @property
    def dataset(self) -> str:
        """The data set's name, as in the column `dataset`."""
        return str(self.run_rows.dataset.iloc[0])

    @property
    def metric(self) -> MetricInfo | None:
        """The metric that ranks the task, or None for the default score."""
        return self.info.metrics.get(self.info.rank_by)

    @property
    def metric_key(self) -> str:
        """The name of the ranking's metric in CSV files."""
        return self.info.rank_by or self.info.ranking_metric.key

    @property
    def metric_title(self) -> str:
        """The name of the ranking's metric in headings and on axes."""
        return self.metric.title if self.metric else self.info.ranking_metric.name

    @property
    def metric_slug(self) -> str:
        """A unique name for `metric` in file names and LaTeX labels."""
        slugs = [create_slug(name) for name in self.info.metrics]
        index = list(self.info.metrics).index(self.info.rank_by)
        return f"metric-{slugs[index]}" + (f"-{index}" if slugs.count(slugs[index]) > 1 else "")

    def select_metric(self, name: str) -> TaskResults:
        """Return the same results, scored and ranked by the metric `name`. A method that lacks it is not complete."""
        return replace(self, info=replace(self.info, rank_by=name))

    @property
    def is_sweep(self) -> bool:
        """Whether the task was run only as part of a sweep."""
        return bool((self.run_rows.sweep != "").all())

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each label and seed. `run_rows` repeats a run that is a step of several sweeps."""
        return self.run_rows.drop_duplicates(["label", "seed"])

    @cached_property
    def shared_arrays(self) -> dict[str, np.ndarray]:
        """The arrays that describe the truth, which all runs on the task share."""
        return extract_by_prefix(self.all_arrays, self.task_id)

    def get_arrays(self, label: str) -> dict[str, np.ndarray]:
        """Return the arrays of the run of `label` with its first seed."""
        return extract_by_prefix(self.all_arrays, self._compute_run_keys(label)[0])

    def get_run_configs(self, label: str) -> dict[int, RunConfig]:
        """Return the configuration of each run of `label` that has one, by seed."""
        return {
            seed: self.run_configs[run_key]
            for seed, run_key in zip(self._seeds_by_label[label], self._compute_run_keys(label), strict=True)
            if run_key in self.run_configs
        }

    @property
    def user_labels(self) -> list[str]:
        """The labels of the user's methods, including built-in ones that the user has renamed."""
        return [str(label) for label, name in self.table.forecaster.items() if name not in FORECASTERS]

    def compare_with_competitors(self, method: str) -> pd.DataFrame:
        """Return the score of `method` minus each competitor's, with a 95% confidence interval and a verdict.

        `method` is a label or a forecaster name. The columns are `PAIRED_COLUMNS`; a negative difference is better.
        """
        table = self.table[self.table.gap.notna()]
        errors = {
            label: self._compute_error_sums(label, is_random) for label, is_random in table.random.items()
        }
        labels = [method] if method in table.index else table.index[table.forecaster == method]
        rows = []
        for label in labels:
            competitor_errors = {
                competitor: sums for competitor, sums in errors.items() if competitor != label
            }
            for competitor, entry in compare_with_competitors(
                self._get_truth_sums(label), errors[label], competitor_errors
            ).items():
                # `entry` describes whichever of the two has the higher score.
                is_worse = table.score[label] > table.score[competitor]
                sign = 1 if is_worse else -1
                verdict: str = entry.standing
                if verdict == "behind":
                    verdict = "worse" if is_worse else "better"
                low, high = sorted([sign * entry.gap_low, sign * entry.gap_high])
                rows.append([label, competitor, sign * entry.gap, low, high, verdict])
        return pd.DataFrame(rows, columns=PAIRED_COLUMNS)

    def _get_squared_errors(self, label: str) -> np.ndarray:
        """Return the sums of squared errors of `label`, with shape (seeds, bins, p, c)."""
        return np.array([self.all_arrays[f"{run_key}/squared"] for run_key in self._compute_run_keys(label)])

    def compute_seed_scores(self, label: str, bins: np.ndarray | slice = slice(None)) -> list[float]:
        """Return the ranking score of `label` for each seed, over the selected `bins` of test windows."""
        if self.metric:
            scores = self.metric.compute_values(self._get_metric_sums(label)[:, bins].sum(1))
        else:
            scores = self.compute_horizon_scores(label, bins)
        return [*map(average_over_horizons, scores)]

    def compute_horizon_scores(self, label: str, bins: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the ranking's metric for `label` at each horizon, (seeds, p), over the `bins` of test windows."""
        if self.metric:
            return self.metric.compute_values(self._get_metric_sums(label, for_score=False)[:, bins].sum(1))
        energy = self.shared_arrays["energy"][bins].sum(0)
        counts = self.shared_arrays["count"][bins].sum(0)
        squared_errors = self._get_squared_errors(label)[:, bins].sum(1)
        return self.info.ranking_metric.compute_score(squared_errors, energy, counts)

    def compute_bin_scores(self, label: str) -> np.ndarray:
        """Return the ranking score of `label` in each bin of test windows, with shape (seeds, bins, p)."""
        if self.metric:
            return self.metric.compute_values(self._get_metric_sums(label))
        energy, counts = self.shared_arrays["energy"], self.shared_arrays["count"]
        return self.info.ranking_metric.compute_score(self._get_squared_errors(label), energy, counts)

    def _get_metric_sums(self, label: str, for_score: bool = True) -> np.ndarray:
        """Return the statistics of `metric` for `label`, (seeds, bins, p, 2); NaN for a run that lacks them.

        They give the score if `for_score`, and otherwise the value at each horizon.
        """
        missing_sums = np.full((*self.shared_arrays["count"].shape[:2], 2), np.nan)
        names = [f"{run_key}/{METRIC_PREFIX}{self.info.rank_by}" for run_key in self._compute_run_keys(label)]
        seed_sums = [self.all_arrays.get(name, missing_sums) for name in names]
        return np.array([select_score_sums(sums) if for_score else sums[..., :2] for sums in seed_sums])

    def get_metrics(self, scale: str, variable: str = "all") -> pd.DataFrame:
        """Return the metrics of `variable` on `scale`, averaged over seeds and indexed by label and horizon."""
        return self._mean_metrics.loc[scale, variable]

    @cached_property
    def _mean_metrics(self) -> pd.DataFrame:
        return self.metric_rows.groupby(["scale", "variable", "label", "horizon"])[list(METRICS)].mean()

    @cached_property
    def rollouts(self) -> dict[RolloutConfig, dict[str, np.ndarray]]:
        """The rollout errors, with shape (seeds, steps), by rollout configuration and then by label."""
        seed_errors: dict[RolloutConfig, dict[str, list[np.ndarray]]] = {}
        for label in self.scored_table.index:
            for run_key in self._compute_run_keys(label):
                rollouts = self.run_configs[run_key].rollouts if run_key in self.run_configs else ()
                for index, rollout in enumerate(rollouts):
                    errors = self.all_arrays[f"{run_key}/{format_rollout_name(index)}"]
                    seed_errors.setdefault(rollout, {}).setdefault(label, []).append(errors)
        return {
            rollout: {label: np.array(errors) for label, errors in errors_by_label.items()}
            for rollout, errors_by_label in seed_errors.items()
        }

    @cached_property
    def flags(self) -> dict[str, list[str]]:
        """The annotations that follow each label in a table, such as "published" or "failed"."""
        flags: dict[str, list[str]] = {label: [] for label in self.runs.label}
        for run in self.runs.itertuples():
            run_flags = [column for column in ("external", "published", "diverged") if getattr(run, column)]
            if run.forecaster in FORECASTERS and FORECASTERS[run.forecaster].is_pretrained:
                run_flags.append("pretrained")
            if run.status != "ok" and not run.diverged:
                run_flags.append(run.status.replace("-", " "))
            flags[run.label] += [flag for flag in run_flags if flag not in flags[run.label]]
        return flags

    @cached_property
    def scored_table(self) -> pd.DataFrame:
        """The rows of `table` for which every seed produced forecasts."""
        return self.table[self.table.complete]

    @property
    def labels_with_samples(self) -> list[str]:
        """The labels that have stored sample fields, best first. A sweep over window options stores none."""
        return [label for label in self.scored_table.index if "sample_errors" in self.get_arrays(label)]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The ranking, by label and best first: runs.csv aggregated over seeds, and each `RankingEntry`."""
        table = self._aggregate_seeds()
        is_unranked = ~table.complete | table.diverged
        sweep_labels = self._find_sweep_labels()
        errors = {
            label: self._compute_error_sums(label, table.random[label]) for label in table.index[~is_unranked]
        }
        is_comparable = not self.metric or self.metric.is_error
        compared_errors = {
            label: sums for label, sums in errors.items() if is_comparable and label not in sweep_labels
        }
        entries = (
            rank_methods(self._get_truth_sums(next(iter(compared_errors))), compared_errors)
            if compared_errors
            else {}
        )
        reason = SWEEP_UNTESTED_REASON if is_comparable else ""
        for label in errors.keys() - compared_errors.keys():
            entry = rank_methods(self._get_truth_sums(label), {label: errors[label]})[label]
            entries[label] = RankingEntry(
                entry.score, entry.low, entry.high, np.nan, np.nan, np.nan, "untested", reason
            )
        for label in table.index[is_unranked]:
            entries[label] = RankingEntry(np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, "unranked", "")
        entry_rows = [serialise_ranking_entry(entries[label]) for label in table.index]
        table = table.join(pd.DataFrame(entry_rows, table.index))
        table[["low", "high"]] -= self._metric_offset
        order = np.lexsort([table.standing != "best", table.score, is_unranked])
        return table.iloc[order]

    def _aggregate_seeds(self) -> pd.DataFrame:
        """Return a row for each label: the mean of each numeric column, and whether any seed sets each Boolean one."""
        runs = self._rescore_runs() if self.metric else self.runs
        labels = runs.label
        numeric_groups = runs.select_dtypes("number").astype(float).groupby(labels, sort=False)
        boolean_groups = self.runs.select_dtypes(bool).groupby(labels, sort=False)
        is_complete = (runs.status == "ok").groupby(labels, sort=False).all()
        means = numeric_groups.mean().assign(spread=numeric_groups.score.std())
        # A mean over only the successful seeds would be biased in the method's favour.
        table = means.where(is_complete, axis=0).join(boolean_groups.any())
        return table.assign(
            forecaster=self.runs.groupby("label").forecaster.first(),
            complete=is_complete,
            seeds=numeric_groups.size(),
            random=(table.spread > 0).where(numeric_groups.size() > 1, table.random),
        )

    def _rescore_runs(self) -> pd.DataFrame:
        """Return `runs` with the score and skill of `metric`, and with the status "failed" where a run lacks it."""
        runs = self.runs.assign(score=np.nan, pod_floor=np.nan)
        for label in self._seeds_by_label:
            rows = runs.index[runs.label == label]
            runs.loc[rows, "score"] = self.compute_seed_scores(label)
            runs.loc[rows[np.isnan(self._get_metric_sums(label)[:, 0, 0, 0])], "status"] = "failed"
        return runs.assign(skill=compute_skills(runs))

    def _find_sweep_labels(self) -> set[str]:
        """Return every label if the task is only a step of a sweep; else the variants that only a sweep requested."""
        rows = self.run_rows
        if self.is_sweep:
            return set(rows.label)
        is_varied = rows.forecaster == rows.sweep.map(lambda sweep: sweep.rpartition(".")[0])
        return set(rows.label[is_varied]) - set(rows.label[~is_varied])

    @cached_property
    def _metric_offset(self) -> float:
        """The shift that makes `metric` non-negative in every bin, since confidence intervals work on its logarithm."""
        if not self.metric:
            return 0.0
        return -min(np.nanmin(self.compute_bin_scores(label), initial=0) for label in self._seeds_by_label)

    def _get_truth_sums(self, label: str) -> TruthSums:
        """Return the denominators of the score. They depend on `label` only for a metric that is not an error."""
        info = self.info
        bins_per_window = math.ceil((info.k + info.p) / info.config.strides[2] / info.bin_size)
        trajectories = self.shared_arrays.get("runs")
        counts = info.ranking_metric.select_ranked_variables(self.shared_arrays["count"])
        if self.metric:
            denominators = self._get_metric_sums(label)[..., 1:].mean(0)
            counts = counts.sum(-1, keepdims=True) * (denominators > 0)
            return TruthSums(denominators, counts, None, bins_per_window, trajectories, self.metric.exponent)
        energy = info.ranking_metric.select_ranked_variables(self.shared_arrays["energy"])
        return TruthSums(energy, counts, info.ranking_metric.ranked_std, bins_per_window, trajectories)

    def _compute_error_sums(self, label: str, is_random: bool) -> ErrorSums:
        """Return the numerators of the score of `label`. Rounded ones are rescaled to give its exact scores."""
        if self.metric:
            sums = self._get_metric_sums(label)
            return ErrorSums((sums[..., :1] + self._metric_offset * sums[..., 1:]).clip(0), bool(is_random))
        exact_scores = self.runs.score[self.runs.label == label].to_numpy()
        rounded_scores = np.array(self.compute_seed_scores(label))
        is_positive = (exact_scores > 0) & (rounded_scores > 0)
        ratios = np.divide(exact_scores, rounded_scores, out=np.ones(len(exact_scores)), where=is_positive)
        squared_errors = self._get_squared_errors(label) * ratios[:, None, None, None] ** 2
        return ErrorSums(self.info.ranking_metric.select_ranked_variables(squared_errors), bool(is_random))

    def _compute_run_keys(self, label: str) -> list[str]:
        return [compute_run_key(self.task_id, label, seed) for seed in self._seeds_by_label[label]]

    @cached_property
    def _seeds_by_label(self) -> dict[str, list[int]]:
        return {str(label): seeds.tolist() for label, seeds in self.runs.seed.groupby(self.runs.label)}


def compute_skills(runs: pd.DataFrame) -> pd.Series:
    """Return 1 - score / persistence's score on the same task for each row of `runs`; NaN unless that is positive."""
    baseline_scores = runs[runs.forecaster == "persistence"].groupby("task").score.first()
    return 1 - runs.score / runs.task.map(baseline_scores[baseline_scores > 0])


def create_slug(name: str) -> str:
    """Return `name` as at most 40 lower-case letters, digits and hyphens, or "data" if none remain."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "data"
