"""The values of a run that `verify` compares, and their tolerances."""

import numpy as np
import pandas as pd

from bench.scoring.long_run import LONG_RUN_HEADINGS
from bench.scoring.metric_evaluator import METRIC_PREFIX
from bench.scoring.metrics import METRICS
from bench.scoring.physics import PHYSICAL_CHECK_HEADINGS
from bench.store.results import StoredResults

# These tolerances are relative. Other hardware or libraries round differently, and training amplifies that.
SAME_SETUP_TOLERANCE = 1e-6
DETERMINISTIC_TOLERANCE = 1e-2
RANDOM_TOLERANCE = 0.2
ROUND_OFF_RRMSE = 1e-4
"""On another setup, any two relative errors below this value agree."""
RELATIVE_ERROR_COLUMNS = ["pod_floor", "divergence_of_truth", *PHYSICAL_CHECK_HEADINGS]
"""The relative errors in runs.csv that may be at round-off level even if the score is not."""
SAME_SETUP_COLUMNS = ["parameters", "trials", "steps", "valid_steps"]
"""The columns that are compared only on the same setup: round-off can change tuning, and a rollout amplifies it."""


def collect_run_values(
    results: StoredResults, task_id: str, label: str, seed: int, is_same_setup: bool
) -> pd.Series:
    """Return the comparable values of the run of `label` with `seed` on `task_id`, indexed by description.

    R² and skill are given as their distance from 1, to which a relative tolerance is sensitive. Counts, prediction
    intervals and rollouts are included only if `is_same_setup`.
    """

    def select_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.task == task_id) & (table.label == label) & (table.seed == seed)]

    run = select_rows(results.runs).iloc[0]
    required_columns = ["score", *RELATIVE_ERROR_COLUMNS]
    optional_columns = ["validation_score"]  # earlier versions did not record these
    if is_same_setup:
        required_columns += SAME_SETUP_COLUMNS
        optional_columns += ["coverage", "bounds_width", "blown_up", *LONG_RUN_HEADINGS]
    values = {column: run[column] for column in required_columns}
    values |= {column: run[column] for column in optional_columns if pd.notna(run[column])}
    if pd.notna(run.fluctuation_error):  # format 1 lacks both
        values |= {"fluctuation_error": run.fluctuation_error, "1 - mean_skill": 1 - run.mean_skill}
    for row in select_rows(results.metrics).to_dict("records"):
        prefix = f"{row['scale']} {row['variable']} {row['horizon']}"
        for name, metric in METRICS.items():
            if metric.best_at_one:
                values[f"{prefix} 1 - {name}"] = 1 - row[name]
            else:
                values[f"{prefix} {name}"] = row[name]
    arrays = results.get_arrays(task_id, label, seed)
    for name, info in results.tasks[task_id].metrics.items():
        if METRIC_PREFIX + name in arrays:
            horizon_values = info.compute_values(arrays[METRIC_PREFIX + name].sum(0))
            values |= {f"{name} t + {horizon}": value for horizon, value in enumerate(horizon_values, 1)}
    if is_same_setup:
        errors = arrays.get("rollout", np.zeros(0))
        values |= {f"rollout t + {lead_time}": error for lead_time, error in enumerate(errors, 1)}
    return pd.Series(values, dtype="Float64").astype(float)


def find_value_mismatches(
    expected: pd.Series, actual: pd.Series, is_same_setup: bool, is_random: bool
) -> pd.DataFrame:
    """Return the values of `expected` that `actual` does not match, in columns of those names.

    `is_same_setup` and `is_random` select the tolerance.
    """
    pairs = pd.DataFrame({"expected": expected, "actual": actual.reindex(expected.index)})
    relative_errors = pairs[pairs.index.str.fullmatch(r"score|\w+ all \w+ rrmse")]
    if is_same_setup:
        tolerance = SAME_SETUP_TOLERANCE
    elif relative_errors.max(axis=None) < ROUND_OFF_RRMSE:
        return pairs[:0]
    else:
        tolerance = RANDOM_TOLERANCE if is_random else DETERMINISTIC_TOLERANCE
    absolute_tolerances = np.where(
        pairs.index.isin(RELATIVE_ERROR_COLUMNS) & (not is_same_setup), ROUND_OFF_RRMSE, 0
    )
    is_close = np.isclose(
        pairs.expected, pairs.actual, rtol=tolerance, atol=absolute_tolerances, equal_nan=True
    )
    return pairs[~is_close]
