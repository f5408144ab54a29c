"""`--outliers check`: suspect values stay unchanged, and the data is rejected if they could change a score."""

from typing import NamedTuple

import numpy as np

from bench.data.preprocessing.heavy_tails import remove_heavy_tails
from bench.data.preprocessing.outliers import (
    MAX_LISTED_OUTLIERS,
    SuspectValues,
    find_suspects,
    format_outliers,
    mask_suspects,
)
from bench.data.preprocessing.suspect_energy import measure_suspect_energy
from bench.data.splits import SPLIT_NAMES
from bench.data.task import Task, get_outlier_modes


class OutlierFinding(NamedTuple):
    """A message on a task's suspect values, empty if it has none, and whether the user must decide on them."""

    message: str = ""
    needs_decision: bool = False


def check_outliers(task: Task) -> OutlierFinding:
    """Return the finding on those splits of `task` whose config has `outliers = "check"`."""
    dataset = task.dataset
    is_checked = get_outlier_modes(task.config, task.holdout, task.split_ends) == "check"
    if not is_checked.any():
        return OutlierFinding()
    suspects = find_suspects(dataset, task.split_ends).select_snapshots(is_checked)
    if suspects:
        suspects = remove_heavy_tails(suspects, dataset, mask_suspects(dataset, suspects))
    if not suspects:
        return OutlierFinding()
    energy = measure_suspect_energy(dataset, mask_suspects(dataset, suspects), task.split_ends)
    affects_ranking = energy.affects_score & task.ranked_mask
    fractions = energy.fractions * (affects_ranking if affects_ranking.any() else 1)
    split_index, column = np.unravel_index(fractions.argmax(), fractions.shape)
    message = (
        f"{describe_suspects(suspects)}. In the {SPLIT_NAMES[split_index]} split they hold"
        f" {100 * fractions.max():.3g}% of the energy of {dataset.layout.variables[column]}"
    )
    if not affects_ranking.any():
        return OutlierFinding(f"{message}, too little to move a score, so they stay as data")
    alternative = " or --missing-value 0" if suspects.zero_count else ""
    advice = (
        f"Pass --outliers keep if they are real, or --outliers mask{alternative} to count them as missing"
    )
    return OutlierFinding(f"{message}, enough to move a score. {advice}", needs_decision=True)


def describe_suspects(suspects: SuspectValues) -> str:
    """Return text with the number of `suspects` and the locations of the first few."""
    count_text = "1 suspect value" if len(suspects) == 1 else f"{len(suspects)} suspect values"
    if suspects.zero_count:
        count_text += f" ({suspects.zero_count} of them exactly zero, like dropped vectors)"
    return f"{count_text}: {format_outliers(suspects.list_earliest_outliers(MAX_LISTED_OUTLIERS), len(suspects))}"
