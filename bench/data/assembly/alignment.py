"""Checking that a file agrees with the others of its data set, and putting its points and variables in their order."""

import shlex

import numpy as np

from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.assembly.units import UnitChecker, collect_units
from bench.data.readers.contents import format_shape
from bench.data.readers.names import find_name_index, is_index_name
from bench.support.errors import InputError


class FileAligner:
    """Aligns files with `reference`, the data set of the file that `reference_label` names."""

    def __init__(self, reference: LazyDataset, reference_label: object):
        self.reference = reference
        self._unit_checker = UnitChecker()
        self._unit_checker.require_same_units(self._collect_units(reference), reference_label)

    def align_dataset(self, lazy_dataset: LazyDataset, label: object) -> LazyDataset:
        """Return `lazy_dataset` with its points and variables in the order of the reference.

        Raise InputError, naming `label`, if they differ in more than their order.
        """
        lazy_dataset = self.align_points(lazy_dataset, label)
        if lazy_dataset.variables == self.reference.variables:
            return lazy_dataset
        return _align_variables(lazy_dataset, self.reference.variables, label)

    def align_points(self, lazy_dataset: LazyDataset, label: object) -> LazyDataset:
        """Return `lazy_dataset` with its points in the order of the reference.

        Raise InputError, naming `label`, if it has other points, or other units than a file before it.
        """
        self._unit_checker.require_same_units(self._collect_units(lazy_dataset), label)
        return _align_points(lazy_dataset, self.reference, label)

    def _collect_units(self, lazy_dataset: LazyDataset) -> dict[str, str]:
        """Return the units of the coordinates of `lazy_dataset`, and of the variables that the reference has too."""
        variables = [
            (name, lazy_dataset.columns[index].array_name)
            for name in self.reference.variables
            if (index := find_name_index(name, lazy_dataset.variables)) is not None
        ]
        units = collect_units(lazy_dataset.attributes, lazy_dataset.roles, variables)
        if not lazy_dataset.time_units:
            return units
        # `convert_times` converts between any two units of dates.
        return {name: "dates" if " since " in unit else unit for name, unit in units.items()}


def _align_points(lazy_dataset: LazyDataset, reference: LazyDataset, label: object) -> LazyDataset:
    """Return `lazy_dataset` with its points in the order of `reference`. Raise InputError if it has other points."""
    if lazy_dataset.sizes != reference.sizes:
        actual, expected = format_shape(lazy_dataset.sizes.values()), format_shape(reference.sizes.values())
        raise InputError(
            f"{label} has {actual} points where other files have {expected}; narrow the pattern or repair the file"
        )
    for axis in lazy_dataset.coordinates.keys() & reference.coordinates.keys():
        if not is_close(lazy_dataset.coordinates[axis], reference.coordinates[axis]):
            raise InputError(
                f"{label} differs from the other files in its {axis} coordinates; all must share one grid"
            )
    points = lazy_dataset.points
    if points is None or reference.points is None or is_close(points, reference.points):
        return lazy_dataset
    order = np.lexsort(points.T)[np.argsort(np.lexsort(reference.points.T))]
    if not is_close(points[order], reference.points):
        advice = _format_moving_points_advice(lazy_dataset, reference)
        raise InputError(f"{label} has other points than the other files; {advice}")
    return lazy_dataset.map_values(lambda values: values[:, order])


def _align_variables(
    lazy_dataset: LazyDataset, expected_names: tuple[str, ...], label: object
) -> LazyDataset:
    """Return `lazy_dataset` reading the columns of `expected_names`, in order. Raise InputError if one is absent."""
    columns = [find_name_index(name, lazy_dataset.variables) for name in expected_names]
    if None in columns:
        common_names = [
            name
            for name, column in zip(expected_names, columns, strict=True)
            if column is not None and not is_index_name(name)
        ]
        advice = "narrow the pattern"
        if common_names:
            advice = (
                f"choose those that all files have, as in --variables {shlex.quote(','.join(common_names))}"
            )
        raise InputError(
            f"{label} has {', '.join(lazy_dataset.variables)}, not {', '.join(expected_names)}; {advice}"
        )
    return lazy_dataset.map_values(lambda values: values[..., np.array(columns)])


def _format_moving_points_advice(lazy_dataset: LazyDataset, reference: LazyDataset) -> str:
    """Return advice for a `lazy_dataset` whose points differ from those of `reference`.

    A table's column may be named like a coordinate, and yet be a field such as the height of a surface.
    """
    assert lazy_dataset.points is not None and reference.points is not None
    names = [name for name, role in reference.roles.items() if role.endswith(" coordinate")]
    changed_roles = [
        f"the {axis} coordinate"
        for axis, actual, expected in zip("xyz", lazy_dataset.points.T, reference.points.T, strict=False)
        if not is_close(np.sort(actual), np.sort(expected))
    ]
    changed_names = [name for name in names if reference.roles[name] in changed_roles]
    if not reference.is_table or len(changed_names) in (0, len(names)):
        return "all snapshots must share their points"
    example = shlex.quote(",".join([*changed_names, *reference.variables]))
    return f"if {changed_names[0]} is a field, name it, as in --variables {example}"


def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether `actual` has the shape of `expected`, and equals it to within 1e-5 of its extent."""
    if actual.shape != expected.shape:
        return False
    return np.array_equal(actual, expected) or bool(
        abs(actual - expected).max() <= 1e-5 * np.ptp(expected, axis=0).max()
    )
