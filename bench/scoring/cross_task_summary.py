"""Each method's mean rank, win rate and geometric mean skill over several tasks, with 95% confidence intervals.

The intervals treat the tasks as independent draws from a population of similar tasks.
"""

import numpy as np
import pandas as pd
from scipy import special

from bench.scoring.confidence_intervals import TAIL_PROBABILITY


def summarise_tasks(scores: pd.DataFrame, baseline_scores: pd.Series) -> pd.DataFrame:
    """Return the columns `rank`, `win_rate` and `skill`, each with `_low` and `_high`, for the methods in `scores`.

    `scores` has a row for each of two or more methods and a column for each of two or more tasks, and
    `baseline_scores` has persistence's score on each task. The rows are sorted by rank.
    """
    method_count, task_count = scores.shape
    mean_ranks = scores.rank().mean(axis=1)
    win_rates = (method_count - mean_ranks) / (method_count - 1)
    # Clopper and Pearson's interval assumes the largest variance that a fraction can have, so it does not shrink to a
    # point when a few tasks agree.
    wins, losses = task_count * win_rates, task_count * (1 - win_rates)
    win_rate_low = special.betaincinv(wins, losses + 1, TAIL_PROBABILITY).where(wins > 0, 0)
    win_rate_high = special.betaincinv(wins + 1, losses, 1 - TAIL_PROBABILITY).where(losses > 0, 1)

    log_ratios = np.log(scores.where(scores > 0) / baseline_scores.where(baseline_scores > 0))
    mean_log_ratios = log_ratios.mean(axis=1, skipna=False)
    margins = special.stdtrit(task_count - 1, 1 - TAIL_PROBABILITY) * log_ratios.sem(axis=1, skipna=False)
    with np.errstate(over="ignore"):
        columns = {
            "rank": mean_ranks,
            "rank_low": method_count - (method_count - 1) * win_rate_high,
            "rank_high": method_count - (method_count - 1) * win_rate_low,
            "win_rate": win_rates,
            "win_rate_low": win_rate_low,
            "win_rate_high": win_rate_high,
            "skill": 1 - np.exp(mean_log_ratios),
            "skill_low": 1 - np.exp(mean_log_ratios + margins),
            "skill_high": 1 - np.exp(mean_log_ratios - margins),
        }
    return pd.DataFrame(columns).sort_values("rank", kind="stable")
