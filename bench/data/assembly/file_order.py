"""Ordering snapshot files by the numbers in their paths."""

import glob
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np

from bench.data.assembly.time_spacing import MAX_JITTER_STEPS, format_time
from bench.support.errors import InputError

NUMBER_PATTERN = re.compile(r"(?:(?<![^/\\_=])-)?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2}(?!\d))?")


def group_by_template(paths: list[Path]) -> list[list[Path]]:
    """Group `paths` by their template: the lower-case path with each number replaced by a placeholder."""
    groups = defaultdict(list)
    for path in paths:
        groups[NUMBER_PATTERN.sub("#", str(path)).lower()].append(path)
    return list(groups.values())


def create_glob_pattern(paths: list[Path]) -> str:
    """Return a glob pattern that matches `paths`, which share a template, with a wildcard where they differ."""
    tokenised_paths = [re.split(f"({NUMBER_PATTERN.pattern})", str(path)) for path in paths]
    return "".join(
        glob.escape(tokens[0]) if len(set(tokens)) == 1 else "[0-9-]*"
        for tokens in zip(*tokenised_paths, strict=False)
    )


def is_shell_order(paths: list[Path]) -> bool:
    """Return whether `paths` are sorted as a shell may expand a pattern: as text, perhaps without case or symbols."""
    keys = (str, lambda path: re.sub(r"[\W_]", "", str(path)).casefold(), lambda path: str(path).casefold())
    return any(paths == sorted(paths, key=key) for key in keys)


def group_into_trajectories(paths: list[Path]) -> list[dict[float, Path]]:
    """Return each trajectory among `paths`, which share a template, as its files keyed by the number that varies.

    A second varying number, in a directory's name, separates trajectories. Raise InputError if the numbers are
    ambiguous or a time is repeated.
    """
    tokens = np.array([NUMBER_PATTERN.findall(str(path)) for path in paths], str).reshape(len(paths), -1)
    numbers = np.array([_parse_numbers(column.tolist()) for column in tokens.T]).T.reshape(tokens.shape)
    varying_columns = np.flatnonzero((numbers != numbers[0]).any(0))
    if len(varying_columns) > 1:
        sorted_numbers = numbers[np.lexsort(numbers.T[::-1])][:, varying_columns]
        if not (np.diff(sorted_numbers, axis=0) > 0).all():
            return _group_by_directory(paths, numbers[:, varying_columns])
    times = numbers[:, varying_columns[-1]] if len(varying_columns) else np.zeros(len(paths))
    paths_by_time: dict[float, Path] = {}
    for time, path in sorted(zip(times.tolist(), paths, strict=True)):
        if paths_by_time.setdefault(time, path) != path:
            raise InputError(
                f"time {format_time(time)} is repeated, in {paths_by_time[time]} and {path}; remove one"
            )
    return [paths_by_time]


def _group_by_directory(paths: list[Path], varying_numbers: np.ndarray) -> list[dict[float, Path]]:
    """Return the trajectories of each directory of `paths`, whose `varying_numbers` have the shape (paths, numbers).

    Raise InputError if the directories do not account for the additional varying numbers.
    """
    directories = sorted({path.parent for path in paths}, key=get_natural_sort_key)
    if varying_numbers.shape[1] > 2 or len(directories) in (1, len(paths)):
        is_in_first_series = (varying_numbers[:, :-1] == varying_numbers[0, :-1]).all(1)
        pattern = create_glob_pattern([paths[index] for index in np.flatnonzero(is_in_first_series)])
        raise InputError(
            f"several numbers change from {paths[0].name} to {paths[-1].name}. If they are dates that start with the"
            f" year, give the time step, as in --dt 1; otherwise use a pattern such as {shlex.quote(pattern)}"
        )
    trajectories = []
    for directory in directories:
        trajectories += group_into_trajectories([path for path in paths if path.parent == directory])
    return trajectories


def get_natural_sort_key(path: Path) -> list[int]:
    """Return each sequence of digits in `path` as an integer: a key that sorts dates chronologically."""
    return [int(digits) for digits in re.findall(r"\d+", str(path))]


def _parse_numbers(tokens: list[str]) -> list[float]:
    """Return `tokens` as decimal numbers, or as the integers after their points if those are more evenly spaced.

    ParaView writes block 0, step 12 as 0.12.
    """
    decimals = [float(token) for token in tokens]
    matches = [re.fullmatch(r"(\d+)\.(0|[1-9]\d*)", token) for token in tokens]
    if not all(matches) or len({match[1] for match in matches if match}) > 1:
        return decimals
    step_numbers = [float(match[2]) for match in matches if match]
    return (
        step_numbers if _count_irregular_steps(step_numbers) < _count_irregular_steps(decimals) else decimals
    )


def _count_irregular_steps(times: list[float]) -> int:
    """Return the number of duplicates in `times`, plus the number of steps that deviate from the median step."""
    steps = np.diff(np.unique(times))
    duplicate_count = len(times) - len(steps) - 1
    if not len(steps):
        return duplicate_count
    median_step = np.median(steps)
    return duplicate_count + int((abs(steps - median_step) > MAX_JITTER_STEPS * median_step).sum())
