"""Numeric table cells and their formatting. All numbers in a column use one format."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bench.scoring.metrics import METRICS

NumberFormatter = Callable[[float], str]
DEFAULT_DIGITS = 3
MAX_DIGITS = 6
MAX_FIXED_POINT_DECIMALS = 5
"""A column that needs more decimals to show DEFAULT_DIGITS significant digits uses scientific notation."""
MAX_FIXED_POINT_MAGNITUDE = 1e6
"""A column with a value of at least this magnitude uses scientific notation."""
STANDING_MARKS = {"tied": "†", "untested": "‡"}
STANDING_DESCRIPTIONS = {
    "tied": "no detectable difference from the best",
    "untested": "too little evidence to compare with the best",
}


@dataclass(frozen=True)
class NumberCell:
    """A number in a table, with its displayed text and emphasis.

    Only `format_ranking_scores` sets `is_best` and `mark`, so that both always agree with ranking.csv.
    """

    value: float
    text: str
    is_best: bool = False
    mark: str = ""
    shade: float | None = None
    """The cell's position on the colour scale: 0 for the lowest error in its column, 1 for the highest."""


def create_formatter(values: Iterable[float], digit_count: int = DEFAULT_DIGITS) -> NumberFormatter:
    """Return a formatter that gives the smallest non-zero magnitude in `values` `digit_count` significant digits.

    The formatter returns "" for NaN.
    """
    magnitudes = [abs(value) for value in values if value and math.isfinite(value)] or [1]
    decimal_count = max(0, digit_count - 1 - math.floor(math.log10(min(magnitudes))))
    max_decimal_count = MAX_FIXED_POINT_DECIMALS + digit_count - DEFAULT_DIGITS
    is_fixed_point = decimal_count <= max_decimal_count and max(magnitudes) < MAX_FIXED_POINT_MAGNITUDE

    def format_value(value: float) -> str:
        if not math.isfinite(value):
            return "" if math.isnan(value) else str(value)
        if is_fixed_point:
            return f"{value:.{decimal_count}f}"
        mantissa, exponent = f"{value:.{digit_count - 1}e}".split("e")
        return f"{mantissa}e{int(exponent)}" if value else "0"

    return format_value


def format_number(value: float) -> str:
    """Return a single `value` with DEFAULT_DIGITS significant digits."""
    return create_formatter([value])(value)


def format_column(values: Iterable[float], formatter: NumberFormatter | None = None) -> list[NumberCell]:
    """Return a cell for each of `values`, formatted by `formatter` or else by one that suits all of them."""
    floats = [float(value) for value in values]
    formatter = formatter or create_formatter(floats)
    return [NumberCell(value, formatter(value)) for value in floats]


def format_near_one(values: Iterable[float]) -> list[NumberCell]:
    """Return cells for `values` of R² or skill, with enough decimals to resolve their distance from 1."""
    floats = [float(value) for value in values]
    if any(abs(value) >= MAX_FIXED_POINT_MAGNITUDE for value in floats):
        return format_column(floats)
    min_distance = min((1 - value for value in floats if value < 1), default=1)
    decimal_count = min(MAX_DIGITS, max(DEFAULT_DIGITS, 1 - math.floor(math.log10(min_distance))))
    return format_column(floats, lambda value: "" if math.isnan(value) else f"{value:.{decimal_count}f}")


def format_counts(values: Iterable[float]) -> list[NumberCell]:
    """Return cells that show `values` as integers, and are blank for zero and NaN."""
    return format_column(values, lambda value: f"{value:.0f}" if value > 0 else "")


def format_durations(seconds: Iterable[float]) -> list[NumberCell]:
    """Return cells that show `seconds` with two decimals, or as "<0.01" so that no duration reads as zero."""

    def format_duration(value: float) -> str:
        if np.isnan(value):
            return ""
        return "<0.01" if value < 0.01 else f"{value:.2f}"

    return format_column(seconds, format_duration)


def format_metric_values(metric_key: str, values: Iterable[float]) -> list[NumberCell]:
    """Return cells for `values` in the format that suits `METRICS[metric_key]`."""
    return format_near_one(values) if METRICS[metric_key].best_at_one else format_column(values)


def format_intervals(
    lower_bounds: Iterable[float], upper_bounds: Iterable[float], formatter: NumberFormatter
) -> list[NumberCell]:
    """Return "[low, high]" cells for `lower_bounds` and `upper_bounds`. A cell sorts by its lower bound."""
    return [
        NumberCell(low, "" if np.isnan(low) else f"[{formatter(low)}, {formatter(high)}]")
        for low, high in zip(lower_bounds, upper_bounds, strict=True)
    ]


def shade_cells(
    cells: list[NumberCell], ranking: pd.DataFrame, lower_is_better: bool = True
) -> list[NumberCell]:
    """Return `cells` with `shade` set from the rank of each displayed value.

    `ranking` has a row for each cell. Only rows that were compared with the best method are ranked and shaded.
    """
    values = np.array([float(cell.text or "nan") for cell in cells]) * (1 if lower_is_better else -1)
    values[ranking.gap.isna().to_numpy()] = np.nan
    distinct_values = np.unique(values[~np.isnan(values)])
    if len(distinct_values) < 2:
        return cells
    shades = np.searchsorted(distinct_values, values) / (len(distinct_values) - 1)
    return [
        cell if np.isnan(value) else replace(cell, shade=float(shade))
        for cell, value, shade in zip(cells, values, shades, strict=True)
    ]


def create_score_formatter(ranking: pd.DataFrame) -> NumberFormatter:
    """Return a formatter with enough digits, up to MAX_DIGITS, to separate `ranking`'s scores by standing."""
    distinct_rows = ranking[ranking.gap.notna()].drop_duplicates("score")
    for digit_count in range(DEFAULT_DIGITS, MAX_DIGITS + 1):
        formatter = create_formatter(ranking.score, digit_count)
        standings_per_text = distinct_rows.standing.groupby(distinct_rows.score.map(formatter)).nunique()
        if (standings_per_text <= 1).all():
            break
    return formatter


def format_ranking_scores(ranking: pd.DataFrame) -> list[NumberCell]:
    """Return shaded cells for the scores in `ranking`: the best in bold, and a mark on each not shown to be worse.

    Scores with the same displayed text get the same emphasis.
    """
    formatter = create_score_formatter(ranking)
    is_compared = ranking.gap.notna()
    standings_by_text = ranking.standing.where(is_compared).groupby(ranking.score.map(formatter))
    displayed_standings = standings_by_text.transform("first").where(is_compared)
    cells = [
        NumberCell(score, formatter(score), standing == "best", STANDING_MARKS.get(standing, ""))
        for score, standing in zip(ranking.score, displayed_standings, strict=True)
    ]
    return shade_cells(cells, ranking)


def describe_marks(cells: Iterable[NumberCell]) -> str:
    """Return sentences that explain the bold type and marks in `cells`, each after a space, to end a caption."""
    cells = list(cells)
    sentences = [" Bold marks the best."] if any(cell.is_best for cell in cells) else []
    used_marks = {cell.mark for cell in cells}
    for standing, mark in STANDING_MARKS.items():
        if mark in used_marks:
            sentences.append(f" {mark} marks {STANDING_DESCRIPTIONS[standing]}.")
    return "".join(sentences)
