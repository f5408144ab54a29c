"""The report's sentences about one task. The headline and the verdict depend only on the task's ranking table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench.data.preprocessing.outliers import describe_masking
from bench.scoring.ranking import INTERVAL_METHOD_DESCRIPTION, SINGLE_SEED_REASON, SINGLE_TRAJECTORY_REASON
from bench.store.task_results import TaskResults

PAPER_SCORES = {"rrmse": 0.026, "smape": 1.068}
"""The scores that Lopez-Martin and others (2021) give for their CNN on their jet."""
WINNER_PHRASE = "has the lowest error"
"""The phrase that follows the best method's label in a verdict, by which the audit finds verdicts."""
TIMING_FLAG_REMARKS = {
    "cached": "From the cache, with their first times",
    "contended": "Timed while sharing the machine",
    "published": "From the published leaderboard and not refitted, so their times are another machine's",
}


def describe_task(task: TaskResults) -> str:
    """Return a phrase with the data set, noise level, k, p and test window count of `task`."""
    info = task.info
    noise = f" with {100 * info.config.noise:g}% noise" if info.config.noise else ""
    return f"{task.dataset}{noise}, k = {info.k}, p = {info.p}, {info.window_counts[2]} test windows"


def describe_protocol(task: TaskResults) -> str:
    """Return sentences that say which snapshots each method in `task` received and had to forecast."""
    info = task.info
    window_count = info.window_counts[2]
    protocol = (
        f"{info.k} snapshots and forecast the next {info.p}. That was done in {window_count} such windows"
    )
    if task.table.external.any():
        return f"Each method was to see {protocol}. What the external methods really saw is unknown."
    return f"Each method saw {protocol}, whose forecast snapshots no method had been fitted on."


def format_headline(task: TaskResults) -> str:
    """Return one line, without a full stop, that names the best method in `task` or says why none can be named."""
    compared_rows = task.table[task.table.gap.notna()]
    if task.is_sweep or compared_rows.empty:
        return "No method is ranked"
    best_label = compared_rows.index[0]
    competitors = compared_rows.iloc[1:]
    if competitors.empty:
        return f"Only {best_label} is ranked"
    if compared_rows.low.isna().all():
        has_one_trajectory = (compared_rows.untested_reason == SINGLE_TRAJECTORY_REASON).any()
        cause = "One test run is too few" if has_one_trajectory else "The test record is too short"
        return f"{cause} to tell which method is best"
    unbeaten_labels = list(competitors.index[competitors.standing != "behind"])
    if not unbeaten_labels:
        return f"{best_label} forecasts this flow best"
    return f"{best_label} leads, but is not shown to be better than {_join_labels(unbeaten_labels, 'or')}"


def format_verdict(task: TaskResults) -> str:
    """Return a paragraph on the best method in `task`: its margin, and which methods it is or is not shown to beat."""
    table = task.table
    if task.is_sweep:
        return "This is a sweep. It names no winner, as that would choose a setting on test windows."
    if not (table.standing == "best").any():
        return "No forecaster is ranked."
    compared_rows = table[table.gap.notna()]
    best = compared_rows.iloc[0]
    competitors = compared_rows.iloc[1:]
    score_text = f"{task.metric_title} {_format_significant(best.score, 3)}"
    if not task.metric:
        is_pooled = task.info.ranking_metric.pooled
        normaliser = "the size of the field" if is_pooled else "each variable's standard deviation"
        score_text += f": {_format_significant(100 * best.score, 3)}% of {normaliser}"
    sentences = [
        f"{best.name} {WINNER_PHRASE}, {score_text}.",
        *(_describe_margins(best.score, competitors) if best.score >= 0 else ()),
        *_describe_standings(table, competitors),
        *_describe_untested_reasons(table),
    ]
    if (competitors.untested_reason == SINGLE_SEED_REASON).any() and (
        compared_rows.external & compared_rows.random
    ).any():
        sentences.append("External forecasts count as one seed without --deterministic.")
    return " ".join(sentences)


def _describe_margins(best_score: float, competitors: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence that compares `best_score` with the runner-up and persistence, if `competitors` has them."""
    descriptions = {label: f"the runner-up, {label}" for label in competitors.index[:1]}
    if "persistence" in competitors.index:
        subject = descriptions.get("persistence", "persistence")
        descriptions["persistence"] = f"{subject}, which repeats the last snapshot"
    margins = [
        f"{_format_margin(best_score, competitors.score[label])} that of {description}"
        for label, description in descriptions.items()
    ]
    if margins:
        yield f"That is {', and '.join(margins)}."


def _describe_standings(table: pd.DataFrame, competitors: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each group of methods in the ranking `table` that have the same standing.

    `competitors` holds the rows that were compared with the best method.
    """
    is_beaten_by_best = (competitors.standing == "behind") & (competitors.beaten_by == "")
    labels_by_prefix = {
        "With 95% confidence, it is shown to be better than": competitors.index[is_beaten_by_best],
        "It cannot be told apart from": competitors.index[competitors.standing == "tied"],
        "There is too little evidence to show that it beats": competitors.index[
            competitors.standing == "untested"
        ],
        "A higher error than persistence:": competitors.index[competitors.skill < 0],
        "Not ranked:": table.index[table.standing == "unranked"],
    }
    for prefix, labels in labels_by_prefix.items():
        if len(labels):
            can_abbreviate = len(labels) == len(table) - 1 and len(labels) > 2 and not prefix.endswith(":")
            yield f"{prefix} {'every other method' if can_abbreviate else _join_labels(list(labels))}."
    for label, beaten_rows in competitors[competitors.beaten_by != ""].groupby("beaten_by", sort=False):
        yield f"{label} is shown to be better than {_join_labels(list(beaten_rows.index))}."


def _describe_untested_reasons(table: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence for each reason why rows of the ranking `table` lack a confidence interval or a test."""
    for reason, rows in table[table.untested_reason != ""].groupby("untested_reason", sort=False):
        if len(rows) == table.gap.count():  # the reason applies to every compared method
            yield f"{reason[0].upper()}{reason[1:]}."
        else:
            yield f"For {_join_labels(list(rows.index))}: {reason}."


def _format_significant(value: float, digit_count: int) -> str:
    """Return `value` in positional notation, with at most `digit_count` significant digits."""
    return np.format_float_positional(value, digit_count, fractional=False, trim="-")


def _format_margin(best_score: float, other_score: float) -> str:
    """Return how much lower `best_score` is than `other_score`: as a factor above 2, otherwise as a percentage."""
    if best_score == other_score:
        return "the same as"
    if other_score > 2 * best_score > 0:
        return f"{_format_significant(other_score / best_score, 2)} times lower than"
    return f"{_format_significant(100 * (1 - best_score / other_score), 2)}% lower than"


def _join_labels(labels: list[str], conjunction: str = "and") -> str:
    """Join `labels` with commas, and with `conjunction` before the last one: "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def describe_confidence_intervals(task: TaskResults) -> str:
    """Return a note on what the confidence intervals of `task` account for, or that it has none."""
    return INTERVAL_METHOD_DESCRIPTION if task.table.low.notna().any() else "There are no intervals."


def describe_paper_scores(task: TaskResults) -> str:
    """Return a sentence with PAPER_SCORES, after a space, if `task` is the built-in jet, and otherwise "".

    It belongs only in the caption of the min-max table. Beside physical-scale scores it would mislead.
    """
    if not _is_builtin_jet(task):
        return ""
    return (
        f" On their own data, Lopez-Martin and others (2021) give RRMSE {PAPER_SCORES['rrmse']} and sMAPE"
        f" {PAPER_SCORES['smape']} for their CNN, evidently on this scale."
    )


def _is_builtin_jet(task: TaskResults) -> bool:
    return (task.info.config.flow or {}).get("solver") == "jet" and task.dataset == "jet"


def collect_remarks(task: TaskResults) -> list[str]:
    """Return the remarks on the data and the runs of `task` that a reader needs to interpret its scores."""
    return [*_iterate_data_remarks(task), *_iterate_run_remarks(task)]


def _iterate_data_remarks(task: TaskResults) -> Iterator[str]:
    """Yield remarks on the credits, holdout data, inputs, weighting and unscored values of `task`."""
    info = task.info
    ranking_metric = info.ranking_metric
    if _is_builtin_jet(task):
        yield "This jet is periodic, so a method can win here by memory."
    yield from info.config.attribution
    if info.test_config:
        validation_note = (
            f", and validated on {info.validation_config.name}" if info.validation_config else ""
        )
        holdout_note = "" if task.table.external.any() else ", of which no fit saw anything"
        yield f"Scored on the whole of {info.test_config.name}{holdout_note}{validation_note}."
    if info.config.inputs:
        yield f"Known inputs, at the times of each history and its targets: {', '.join(info.config.inputs)}."
    if ranking_metric.weighted and not task.metric:
        yield "The cells differ in size, and the ranking score weights them by it. The six metrics do not."
    if not ranking_metric.pooled and not task.metric:
        yield "The variables are not one vector, so each one's RMSE is divided by its training standard deviation."
    unranked_names = [
        name for name, is_ranked in zip(info.variables, ranking_metric.ranked, strict=True) if not is_ranked
    ]
    if unranked_names:
        yield f"Left out of the ranking score, as round-off or constant in training: {', '.join(unranked_names)}."
    if info.masked_cell_count or info.intermittent_missing_count:
        yield (
            f"Not scored: {info.masked_cell_count} cells that are always missing,"
            f" and {info.intermittent_missing_count} intermittently missing values."
        )
    if info.outliers:
        yield describe_masking(info.outliers, info.outlier_count, info.masked_test_energy)


def _iterate_run_remarks(task: TaskResults) -> Iterator[str]:
    """Yield remarks on the failures, tuning, calibration, omitted methods, GPUs and timing of the runs in `task`."""
    run_groups = task.runs.groupby(["label", "status", "reason", "notes"], sort=False)
    for (label, status, reason, notes), runs in run_groups:
        is_seed_subset = len(runs) < task.table.seeds[label]
        subject = f"{label}, seed {', '.join(map(str, runs.seed))}" if is_seed_subset else label
        details = [text for text in ("" if status == "ok" else status, reason, notes) if text]
        if details:
            yield f"{subject}: {': '.join(details)}."
    for label in task.table.index:
        for run_config in task.get_run_configs(label).values():
            if run_config.trials:
                setting_names = ", ".join(run_config.tune)
                yield f"{label}: {setting_names} chosen on validation windows, in {len(run_config.trials)} trials."
                break
    is_calibration_requested = any(
        run_config.calibrate
        for label in task.scored_table.index
        for run_config in task.get_run_configs(label).values()
    )
    if is_calibration_requested and task.table.coverage[~task.table.published].isna().all():
        yield (
            f"There are too few windows to calibrate prediction intervals ({task.info.window_counts[1]} for"
            " validation), so none are given; lengthen the validation part with --split."
        )
    if task.excluded_labels:
        yield f"Run too, but left out of this report and its ranking: {', '.join(task.excluded_labels)}."
    for gpu, runs in task.runs[task.runs.gpu != ""].groupby("gpu"):
        yield f"On the GPU {gpu}: {', '.join(runs.label.unique())}."
    for flag, remark in TIMING_FLAG_REMARKS.items():
        is_flagged = task.table[flag]
        if is_flagged.any():
            labels = "every method" if is_flagged.all() else ", ".join(task.table.index[is_flagged])
            yield f"{remark}: {labels}."
