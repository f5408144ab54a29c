"""Holdout data sets for validation and testing, appended to the training data set as further trajectories."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bench.data.assembly.units import UnitChecker, collect_units
from bench.data.config import DatasetSpec
from bench.data.dataset import FlowDataset, load_dataset, scan_values
from bench.data.overlap import OverlapChecker
from bench.data.readers.contents import format_shape
from bench.data.splits import PAPER_SPLIT
from bench.data.task import HoldoutSplit, StatisticsCache, Task, make_task
from bench.support.digests import compute_digest
from bench.support.errors import InputError
from forecasters.core.streaming import concatenate_snapshots, join_without_copy, transform_snapshots


class HoldoutDatasets(NamedTuple):
    """The data sets that --validation and --test name. `validation` is set only if `test` is."""

    validation: DatasetSpec | None = None
    test: DatasetSpec | None = None


class TaskReader:
    """Loads `dataset_spec` and any `validation_spec` once, for the tasks of any number of test data sets."""

    def __init__(self, dataset_spec: DatasetSpec, validation_spec: DatasetSpec | None):
        self.config, self.validation_spec = dataset_spec.config, validation_spec
        self.datasets = [load_dataset(*dataset_spec)]
        self._overlap_checker = OverlapChecker(self.datasets[0], self.config)
        if validation_spec:
            self.datasets.append(self._load_holdout(validation_spec))
            self._overlap_checker.add_validation(self.datasets[1], validation_spec.config)
        values = [dataset.values for dataset in self.datasets]
        self._values = concatenate_snapshots(values) if validation_spec else values[0]
        self._statistics_cache: StatisticsCache = {}

    def _load_holdout(self, spec: DatasetSpec) -> FlowDataset:
        """Return the data set of `spec`. Raise InputError unless it has the layout and units of those before it."""
        training_dataset = self.datasets[0]
        dataset = _reorder_variables(load_dataset(*spec), training_dataset.layout.variables)
        dataset = _convert_dates(dataset, training_dataset)
        _require_matching_datasets([*self.datasets, dataset])
        return dataset

    def read_task(self, test_spec: DatasetSpec) -> Task:
        """Return the task that tests on `test_spec`. It shares the snapshots of the earlier splits with the others."""
        test_dataset = self._load_holdout(test_spec)
        self._overlap_checker.check_test(test_dataset, test_spec.config)
        training_end = len(self.datasets[0].values)
        if not self.validation_spec:
            training_part, validation_part, _ = self.config.split or PAPER_SPLIT
            training_end -= round(training_end * validation_part / (training_part + validation_part))
        values = join_without_copy([self._values, test_dataset.values])
        holdout_split = HoldoutSplit(
            self.validation_spec.config if self.validation_spec else None,
            test_spec.config,
            (training_end, len(self._values), len(values)),
            compute_digest([dataset.checksum for dataset in self.datasets]),
        )
        config = replace(self.config, first_targets=None, windows=None)
        dataset = _concatenate_datasets([*self.datasets, test_dataset], values)
        return make_task(config, dataset, holdout_split, self._statistics_cache)


def format_task_name(task: Task) -> str:
    """Return the name of the data of `task` in a report: "TRAINING to TEST" if it has a holdout data set."""
    return (
        f"{task.config.name} to {task.holdout.test.name}"
        if task.holdout and not task.config.protocol
        else task.config.name
    )


def _reorder_variables(dataset: FlowDataset, expected_names: tuple[str, ...]) -> FlowDataset:
    """Return `dataset` with its variables in the order of `expected_names`, if those are a permutation of its own."""
    names = dataset.layout.variables
    if names == expected_names or sorted(names) != sorted(expected_names):
        return dataset
    order = [names.index(name) for name in expected_names]
    values = transform_snapshots(lambda block: block.take(order, -1), dataset.values)
    valid_mask, _, checksum = scan_values(values, expected_names)
    is_builtin_flow = dataset.fingerprint != dataset.checksum
    return replace(
        dataset,
        values=values,
        layout=replace(dataset.layout, variables=expected_names, valid=valid_mask),
        checksum=checksum,
        fingerprint=compute_digest(dataset.fingerprint, order) if is_builtin_flow else checksum,
    )


def _convert_dates(dataset: FlowDataset, reference: FlowDataset) -> FlowDataset:
    """Return `dataset` with its times and time step in the units of `reference`, if the times of both are dates."""
    source, target = dataset.attributes.get("t", {}), reference.attributes.get("t", {})
    if source.get("units") == target.get("units"):
        return dataset
    import cftime

    calendar = source.get("calendar", "standard")
    try:
        dates = cftime.num2date([0, 1], source["units"], calendar)
        offset = float(cftime.date2num(dates[0], target["units"], calendar))
        scale = (dates[1] - dates[0]) / np.ptp(cftime.num2date([0, 1], target["units"], calendar))
    except KeyError, ValueError:
        return dataset
    layout = replace(dataset.layout, dt=dataset.layout.dt and scale * dataset.layout.dt)
    attributes = dataset.attributes | {"t": target}
    return replace(dataset, layout=layout, times=scale * dataset.times + offset, attributes=attributes)


def _require_matching_datasets(datasets: list[FlowDataset]) -> None:
    """Raise InputError if `datasets` differ in their units or their layouts."""
    reference, unit_checker = datasets[0], UnitChecker()
    for dataset in datasets:
        variables = zip(reference.layout.variables, dataset.layout.variables, strict=False)
        units = collect_units(dataset.attributes, dataset.roles, variables)
        # Dates may count from different epochs, so only the unit of their step must agree.
        units = {
            name: unit.partition(" since ")[0]
            for name, unit in units.items()
            if name == "t" or " since " not in unit
        }
        # Different units explain a different time step or coordinates, but different variables explain the units.
        mismatch = _describe_array_mismatch(dataset, reference)
        if not mismatch:
            unit_checker.require_same_units(units, dataset.name)
            mismatch = _describe_sampling_mismatch(dataset, reference)
        if mismatch:
            raise InputError(f"{dataset.name} does not match {reference.name}: it has {mismatch}")


def _describe_array_mismatch(dataset: FlowDataset, reference: FlowDataset) -> str:
    """Return how the shape, variables or inputs of `dataset` differ from those of `reference`; empty if they match."""
    actual, expected = dataset.layout, reference.layout
    if actual.space != expected.space:
        return f"{format_shape(actual.space)} points, not {format_shape(expected.space)}"
    has_same_names = list(map(str.lower, actual.variables)) == list(map(str.lower, expected.variables))
    if actual.shape != expected.shape or not (
        has_same_names or reference.has_unnamed_variables or dataset.has_unnamed_variables
    ):
        return f"the variables {', '.join(actual.variables)}, not {', '.join(expected.variables)}"
    if actual.static_fields != expected.static_fields:
        actual_names, expected_names = (
            ", ".join(layout.static_fields) or "none" for layout in (actual, expected)
        )
        return f"the static fields {actual_names}, not {expected_names}"
    if actual.inputs != expected.inputs:
        return f"the inputs {', '.join(actual.inputs)}, not {', '.join(expected.inputs) or 'none'}"
    return ""


def _describe_sampling_mismatch(dataset: FlowDataset, reference: FlowDataset) -> str:
    """Return how the time step or coordinates of `dataset` differ from those of `reference`; empty if they match."""
    actual, expected = dataset.layout, reference.layout
    if expected.dt and actual.dt and not math.isclose(expected.dt, actual.dt, rel_tol=0.01):
        return f"a time step of {actual.dt:g}, not {expected.dt:g}; a card can give it its own `every`"
    axis_coordinates = list(zip(reference.axes, expected.coordinates, actual.coordinates, strict=False))
    if expected.points is not None and actual.points is not None:
        axis_coordinates += zip("xyz", expected.points.T, actual.points.T, strict=False)
    extent = max((np.ptp(expected_values) for _, expected_values, _ in axis_coordinates), default=0)
    for axis, expected_values, actual_values in axis_coordinates:
        distances = abs(expected_values - actual_values)
        if distances.max() > 1e-4 * extent:
            index = distances.argmax()
            return (
                f"other {axis} coordinates, such as {actual_values[index]:g} for {expected_values[index]:g}"
            )
    return ""


def _concatenate_datasets(datasets: list[FlowDataset], values: np.ndarray) -> FlowDataset:
    """Return `datasets` concatenated in time, with their joined `values` and the geometry of the first."""
    first = datasets[0]
    offsets = np.cumsum([0, *(len(dataset.values) for dataset in datasets)]).tolist()
    run_starts = [
        offset + start
        for dataset, offset in zip(datasets, offsets, strict=False)
        for start in dataset.run_starts
    ]
    valid_mask = np.logical_or.reduce([dataset.layout.valid for dataset in datasets])
    notes = [f"then the {len(dataset.values)} snapshots of {dataset.name}" for dataset in datasets[1:]]
    unused_options = tuple(
        reason
        for reason in first.unused_options
        if all(reason in dataset.unused_options for dataset in datasets)
    )
    inputs = [dataset.inputs for dataset in datasets if dataset.inputs is not None]
    static_fields = [dataset.static_fields for dataset in datasets if dataset.static_fields is not None]
    return replace(
        first,
        values=values,
        layout=replace(first.layout, valid=valid_mask),
        run_starts=tuple(run_starts),
        missing_count=sum(dataset.missing_count for dataset in datasets),
        checksum=compute_digest([dataset.checksum for dataset in datasets]),
        fingerprint=compute_digest([dataset.fingerprint for dataset in datasets]),
        notes=(*first.notes, *notes),
        unused_options=unused_options,
        times=np.concatenate([dataset.times for dataset in datasets]),
        inputs=np.concatenate(inputs) if inputs else None,
        static_fields=concatenate_snapshots(static_fields) if static_fields else None,
    )
