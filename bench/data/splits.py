"""Chronological splits. A window's targets lie in its split, but its history may start in the previous one."""

import math
from collections.abc import Sequence

import numpy as np

from bench.data.config import DatasetConfig
from bench.support.errors import InputError
from forecasters.core.windows import filter_valid_origins

PAPER_SPLIT = (11642, 2054, 2416)
SPLIT_NAMES = ("training", "validation", "test")
MIN_SPLIT_FRACTION = 1e-5


def compute_split_ends(config: DatasetConfig, snapshot_count: int) -> list[int]:
    """Return the end indices of the training, validation and test splits of `snapshot_count` snapshots.

    Raise InputError if `config.split` is not fractions, percentages or counts that add up, or if a part is too small.
    """
    parts = config.split or PAPER_SPLIT
    total = sum(parts)
    is_normalised = math.isclose(total, 1, rel_tol=2e-3) or math.isclose(total, 100, rel_tol=2e-3)
    if config.split and not is_normalised and total != snapshot_count:
        raise InputError(
            f"--split adds up to {total:g}; give fractions of 1, percentages, or counts that make {snapshot_count}"
        )
    if min(parts) < MIN_SPLIT_FRACTION * total:
        raise InputError(
            f"--split: each part must be at least {MIN_SPLIT_FRACTION:g} of the total, but one is {min(parts):g}"
        )
    training_size, _, test_size = _compute_split_sizes(parts, snapshot_count)
    return [training_size, snapshot_count - test_size, snapshot_count]


def _compute_split_sizes(parts: tuple[float, ...], snapshot_count: int) -> tuple[int, int, int]:
    """Divide `snapshot_count` in proportion to `parts`. The training split takes the rounding remainder."""
    validation_size, test_size = (round(snapshot_count * part / sum(parts)) for part in parts[1:])
    return max(0, snapshot_count - validation_size - test_size), validation_size, test_size


def compute_window_origins(
    config: DatasetConfig, ends: Sequence[int], run_starts: tuple[int, ...], has_holdout: bool = False
) -> list[np.ndarray]:
    """Return the origins (first targets) of the training, validation and test windows, for splits with these `ends`.

    Raise InputError if a split has no window. With `has_holdout`, the message does not suggest --split.
    """
    snapshot_count = ends[-1]
    starts = [0, *ends[:2]]
    origins = []
    for index, split_name in enumerate(SPLIT_NAMES):
        start, end = starts[index], ends[index]
        k, p = config.k, config.p
        if split_name == "test" and config.test_span:
            k, p = max(k, config.test_span[0]), max(p, config.test_span[1])
        if config.first_targets:
            first_origin = config.first_targets[index]
        else:
            first_origin = min(k, snapshot_count) if split_name == "training" else start
        if first_origin < start:
            raise InputError(
                f"the card's first {split_name} target, {first_origin}, is before that split begins, at {start}"
            )
        max_window_count = config.windows[index] if config.windows else None
        candidates = np.arange(first_origin, end, config.strides[index])[:max_window_count]
        origins.append(filter_valid_origins(candidates, k, p, run_starts, end))
        if not len(origins[-1]):
            raise InputError(
                f"the {end - start} {split_name} snapshots hold no window for k={k}, p={p}; lower -k and -p"
                if has_holdout
                else _describe_empty_split(config, snapshot_count, split_name, len(run_starts))
            )
    if config.train_windows and config.train_windows > len(origins[0]):
        raise InputError(
            f"--train-windows {config.train_windows}: the training split has only {len(origins[0])}"
        )
    return [origins[0][: config.train_windows], *origins[1:]]


def _describe_empty_split(
    config: DatasetConfig, snapshot_count: int, split_name: str, trajectory_count: int
) -> str:
    """Return the error message for a split, `split_name`, that has no window."""
    k, p = config.k, config.p
    advice = "lower -k and -p, or change --split"
    required_count = _compute_min_snapshot_count(config.split or PAPER_SPLIT, (k + p, p, p))
    if required_count > snapshot_count:
        return (
            f"{config.name} has {snapshot_count} snapshots, but k={k}, p={p} and this split need at least"
            f" {required_count}; {advice}"
        )
    detail = f", and a window needs {k + p} snapshots of one run" if trajectory_count > 1 else ""
    return f"{config.name} has no {split_name} window for k={k}, p={p}{detail}; {advice}"


def _compute_min_snapshot_count(parts: tuple[float, ...], min_sizes: tuple[int, ...]) -> int:
    """Return the number of snapshots at which splits in proportion to `parts` reach their `min_sizes`."""
    # Rounding can give a split one snapshot more than its exact fraction.
    lower_bounds = [int((size - 1) * sum(parts) / part) for size, part in zip(min_sizes, parts, strict=True)]
    snapshot_count = max(1, *lower_bounds)
    while np.less(_compute_split_sizes(parts, snapshot_count), min_sizes).any():
        snapshot_count += 1
    return snapshot_count
