"""Text summaries of a data set and its windows, for the console."""

import itertools
from collections.abc import Iterator

import numpy as np

from bench.data.config import DatasetConfig
from bench.data.dataset import FlowDataset
from bench.data.outlier_check import OutlierFinding, describe_suspects
from bench.data.preprocessing.outliers import MAX_LISTED_OUTLIERS, describe_masking, find_suspects
from bench.data.readers.contents import format_shape
from bench.data.splits import compute_window_origins
from bench.data.task import Task
from forecasters.core.streaming import iterate_blocks

MAX_NAMES_PER_ROLE = 10


def describe_dataset(dataset: FlowDataset, list_all_names: bool = False) -> list[str]:
    """Return lines on the size, variables and missing values of `dataset`, and on how its files were read.

    Each role lists at most MAX_NAMES_PER_ROLE arrays or columns, unless `list_all_names` is set.
    """
    layout = dataset.layout
    size_text = f"{len(dataset.values)} snapshots"
    if len(dataset.run_starts) > 1:
        size_text += f" in {len(dataset.run_starts)} runs"
    points_text = "scattered points" if dataset.axes == "n" else f"points ({', '.join(dataset.axes)})"
    step_text = f"time step {layout.dt:g}" if layout.dt else "time step unknown"
    lines = [
        f"{dataset.name}: {size_text} of {format_shape(layout.space)} {points_text}, {step_text}",
        f"  shape {dataset.values.shape}, axes t{dataset.axes}c, {dataset.values.dtype}",
        f"  variables {', '.join(layout.variables)}{' (one vector)' if dataset.directions else ''}",
        *(f"  {sentence}" for sentence in dataset.attribution),
        *(f"  read: {note}" for note in dataset.notes),
        *_describe_roles(dataset.roles, list_all_names),
        *(f"  warning: {reason}" for reason in dataset.unused_options),
    ]
    if dataset.missing_count:
        cell_count = (~layout.valid).any(-1).sum()
        lines.append(
            f"  missing: {cell_count} cells always, and {dataset.intermittent_missing_count} values intermittently;"
            " neither is scored"
        )
    if dataset.intermittent_missing_count:
        locations = "; ".join(itertools.islice(_iterate_missing_locations(dataset), MAX_LISTED_OUTLIERS))
        lines.append(f"  the first intermittently missing values, with indices from 0: {locations}")
    return lines


def _describe_roles(roles: dict[str, str], list_all_names: bool) -> list[str]:
    """Return a line for each distinct value of `roles`, with the names that have that role."""
    names_by_role: dict[str, list[str]] = {}
    for name, role in roles.items():
        names_by_role.setdefault(role, []).append(name)

    def format_names(names: list[str]) -> str:
        if list_all_names or len(names) <= MAX_NAMES_PER_ROLE:
            return ", ".join(names)
        return f"{', '.join(names[:MAX_NAMES_PER_ROLE])} and {len(names) - MAX_NAMES_PER_ROLE} more"

    return [f"  not forecast: {format_names(names)} ({role})" for role, names in names_by_role.items()]


def _iterate_missing_locations(dataset: FlowDataset) -> Iterator[str]:
    """Yield, as text, the locations of the first intermittently missing values in each snapshot of `dataset`."""
    for time_index, snapshot in enumerate(dataset.values):
        for *cell, column in np.argwhere(np.isnan(snapshot) & dataset.layout.valid)[:MAX_LISTED_OUTLIERS]:
            cell_text = ", ".join(f"{axis}={index}" for axis, index in zip(dataset.axes, cell, strict=True))
            yield f"{dataset.layout.variables[column]} in snapshot {time_index} at {cell_text}"


def describe_ranges(dataset: FlowDataset) -> list[str]:
    """Return a line with the minimum and maximum of each coordinate and variable of `dataset`."""
    values, layout = dataset.values, dataset.layout
    cell_minima = cell_maxima = values[0]
    for _, block in iterate_blocks(values):
        cell_minima = np.fmin(cell_minima, np.fmin.reduce(block))
        cell_maxima = np.fmax(cell_maxima, np.fmax.reduce(block))
    ranges = [
        (axis, coordinates.min(), coordinates.max())
        for axis, coordinates in zip(dataset.axes, layout.coordinates, strict=False)
    ]
    ranges += [
        (name, np.fmin.reduce(cell_minima[..., column], None), np.fmax.reduce(cell_maxima[..., column], None))
        for column, name in enumerate(layout.variables)
    ]
    return [f"  {name} from {minimum:.6g} to {maximum:.6g}" for name, minimum, maximum in ranges]


def describe_windows(task: Task, finding: OutlierFinding) -> list[str]:
    """Return lines on the windows of `task`, on what is masked or excluded, and on its outlier `finding`."""
    config, layout = task.config, task.test.layout
    counts = "/".join(str(len(windows)) for windows in (task.train, task.validation, task.test))
    lines = [
        f"  k={config.k}, p={config.p}: {counts} training/validation/test windows,"
        f" first test target {task.test.origins[0]}"
    ]
    if config.noise:
        lines.append(
            f"  noise of {config.noise:g} standard deviations on what forecasters see; scores use the clean truth"
        )
    if layout.weights is not None:
        size_ratio = layout.weights.max() / layout.weights.min()
        lines.append(f"  cells are weighted by their size, which varies {size_ratio:.3g}-fold")
    excluded_cell_count = int((task.dataset.layout.valid & ~layout.valid).any(-1).sum())
    if excluded_cell_count:
        lines.append(
            f"  {excluded_cell_count} more cells are missing throughout training, and are excluded too"
        )
    if task.masked_outliers:
        lines.append(
            "  "
            + describe_masking(
                task.masked_outliers.list_earliest_outliers(MAX_LISTED_OUTLIERS),
                len(task.masked_outliers),
                task.masked_test_energy,
            )
        )
    if finding.message:
        lines.append(f"  warning: {finding.message}")
    all_origins = compute_window_origins(config, task.split_ends, task.dataset.run_starts)
    dropped_training_count = len(all_origins[0]) - len(task.train)
    dropped_validation_count = len(all_origins[1]) - len(task.validation)
    if dropped_training_count or dropped_validation_count:
        lines.append(
            f"  {dropped_training_count} training and {dropped_validation_count} validation windows are excluded"
            " because of missing values"
        )
    unranked_names = list(itertools.compress(layout.variables, ~task.ranked_mask))
    if unranked_names:
        lines.append(
            f"  not ranked, being constant or round-off throughout training: {', '.join(unranked_names)}"
        )
    return lines


def describe_unsplit_suspects(dataset: FlowDataset, config: DatasetConfig) -> list[str]:
    """Return a line on any suspect values of a `dataset` that cannot be split, unless `config` keeps them."""
    if config.outliers == "keep":
        return []
    suspects = find_suspects(dataset)
    return [f"  warning: {describe_suspects(suspects)}"] if suspects else []
