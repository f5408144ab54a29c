"""Separating the known inputs from the variables, and classifying each as a scalar or a static field."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.support.errors import InputError
from forecasters.core.streaming import make_read_only

INPUT_ROLE = "a known input"


class KnownInputs(NamedTuple):
    """The names and values of a data set's scalar inputs and static fields. An array is None if it has no names."""

    scalar_names: tuple[str, ...] = ()
    scalars: np.ndarray | None = None
    """Shape (t, scalars)."""
    field_names: tuple[str, ...] = ()
    fields: np.ndarray | None = None
    """Shape (trajectories, *space, fields), with zeros for missing values."""


class InputExtractor:
    """Collects the columns `names` of `lazy_dataset` while the snapshots of `remove_inputs()` are read."""

    def __init__(self, lazy_dataset: LazyDataset, names: tuple[str, ...]):
        variables = lazy_dataset.variables
        if absent_names := [name for name in names if name not in variables]:
            raise InputError(
                f"--inputs {absent_names[0]}: there is no such scalar or field among"
                f" {', '.join([*variables, *lazy_dataset.roles])}"
            )
        self.lazy_dataset, self.names = lazy_dataset, names
        self._input_columns = [variables.index(name) for name in names]
        self._variable_columns = [index for index, name in enumerate(variables) if name not in names]
        self._series = [np.full((length, len(names)), np.nan) for length in lazy_dataset.lengths]
        self._is_collected = [np.zeros(length, bool) for length in lazy_dataset.lengths]
        self._is_field = np.zeros(len(names), bool)

    def remove_inputs(self) -> LazyDataset:
        """Return the data set without the columns of the inputs."""
        lazy_dataset = self.lazy_dataset
        if not self.names:
            return lazy_dataset
        return replace(
            lazy_dataset,
            trajectories=[
                replace(trajectory, read=partial(self._read_variables, index))
                for index, trajectory in enumerate(lazy_dataset.trajectories)
            ],
            columns=tuple(lazy_dataset.columns[index] for index in self._variable_columns),
            roles=lazy_dataset.roles | dict.fromkeys(self.names, INPUT_ROLE),
            is_view=False,
        )

    def _read_variables(self, trajectory_index: int, rows: slice) -> np.ndarray:
        """Return the variables at `rows` of one trajectory, and collect the inputs there unless that is done."""
        trajectory = self.lazy_dataset.trajectories[trajectory_index]
        values = trajectory.read(rows)
        if not self._is_collected[trajectory_index][rows].all():
            inputs = self._select_inputs(values)
            self._is_field |= ~_is_equal(inputs, inputs[:, :1])
            if self._is_field.any():
                first_inputs = self._select_inputs(trajectory.read(slice(1)))
                self._reject_inputs(
                    self._is_field & ~(_is_equal(inputs, first_inputs) & ~np.isinf(inputs).any((0, 1)))
                )
            self._series[trajectory_index][rows] = inputs[:, 0]
            self._is_collected[trajectory_index][rows] = True
        return values[..., self._variable_columns]

    def _select_inputs(self, values: np.ndarray) -> np.ndarray:
        """Return the inputs in the snapshots `values`, as (t, points, inputs)."""
        return values[..., self._input_columns].reshape(len(values), -1, len(self.names))

    def _reject_inputs(self, invalid_mask: np.ndarray) -> None:
        """Raise InputError naming the first input that `invalid_mask` marks, if there is one."""
        if invalid_mask.any():
            raise InputError(
                f"--inputs {self.names[invalid_mask.argmax()]}: it must be one finite number in each snapshot, or a"
                " field that does not change within a run"
            )

    def get_inputs(self, apply_geometry: Callable[[LazyDataset], LazyDataset]) -> KnownInputs:
        """Return the inputs, once every snapshot has been read. `apply_geometry` crops and resamples the fields."""
        if not self.names:
            return KnownInputs()
        is_field, series = self._is_field, np.concatenate(self._series)
        is_constant = np.all([_is_equal(values[None], values[None, :1]) for values in self._series], 0)
        self._reject_inputs(np.where(is_field, ~is_constant, ~np.isfinite(series).all(0)))
        names = np.array(self.names)
        return KnownInputs(
            tuple(names[~is_field].tolist()),
            None if is_field.all() else make_read_only(np.ascontiguousarray(series[:, ~is_field])),
            tuple(names[is_field].tolist()),
            self._read_fields(apply_geometry) if is_field.any() else None,
        )

    def _read_fields(self, apply_geometry: Callable[[LazyDataset], LazyDataset]) -> np.ndarray:
        """Return the static fields from the first snapshot of each trajectory, after `apply_geometry`."""
        lazy_dataset = self.lazy_dataset
        columns = np.array(self._input_columns)[self._is_field]
        first_snapshots = [trajectory.select_snapshots(slice(1)) for trajectory in lazy_dataset.trajectories]
        fields = replace(lazy_dataset, trajectories=first_snapshots).map_values(
            lambda values: values[..., columns],
            columns=tuple(lazy_dataset.columns[index] for index in columns),
        )
        fields = apply_geometry(fields).map_values(np.nan_to_num)
        return make_read_only(np.asarray(fields.stream_snapshots(fields.trajectories[0].read(slice(1)))))


def _is_equal(inputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return whether each input in `inputs`, (t, points, inputs), equals `reference` everywhere. NaN equals NaN."""
    is_equal = inputs == reference
    if not is_equal.all():
        is_equal |= np.isnan(inputs) & np.isnan(reference)
    return np.array([is_equal[..., column].all() for column in range(inputs.shape[-1])])
