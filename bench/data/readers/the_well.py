"""Reader for the HDF5 layout of The Well (Ohana and others, 2024)."""

import itertools
from typing import Any

import h5py
import numpy as np

from bench.data.readers.contents import Field, FileContents, LazyArray

CONSTANT_REASON = "constant along an axis"
STATIC_REASON = "a static field, which --inputs can name"


def has_well_layout(file: h5py.File) -> bool:
    """Return whether `file` is in the layout of The Well."""
    return "dimensions" in file and "spatial_dims" in file["dimensions"].attrs


def read_the_well(file: h5py.File) -> FileContents:
    """Read the scalar, vector and tensor fields of `file`, each repeated along the axes that the file omits.

    Only a field that varies across trajectories, time and space is a variable by default.
    """
    dimensions = file["dimensions"]
    dimension_names = list(map(_decode_attribute, dimensions.attrs["spatial_dims"]))
    cartesian = set(dimension_names) <= set("xyz")
    spatial_axes = "".join(dimension_names) if cartesian else "xyz"[: len(dimension_names)]
    coordinates = {"t": dimensions["time"][()]}
    for axis, dimension in zip(spatial_axes, dimension_names, strict=True):
        coordinates[axis] = np.atleast_2d(dimensions[dimension][()])[0]
    datasets = [
        (name, dataset, tensor_order)
        for tensor_order in range(3)
        for name, dataset in file.get(f"t{tensor_order}_fields", {}).items()
    ]
    trajectory_count = max(
        (len(dataset) for _, dataset, _ in datasets if _varies_along(dataset, "sample")), default=1
    )
    shape = (trajectory_count, *(values.shape[-1] for values in coordinates.values()))
    fields = []
    for name, dataset, tensor_order in datasets:
        indices = itertools.product(dimension_names, repeat=tensor_order)
        components = tuple(f"{name}_{''.join(index)}" if index else name for index in indices)
        fields += _create_fields(name, components, dataset, shape, f"rt{spatial_axes}")
    periodic_dimensions = [
        _decode_attribute(dimension)
        for boundary in file.get("boundary_conditions", {}).values()
        if _decode_attribute(boundary.attrs["bc_type"]).lower() == "periodic"
        for dimension in boundary.attrs["associated_dims"]
    ]
    periodic = "".join(
        axis for axis, name in zip(spatial_axes, dimension_names, strict=True) if name in periodic_dimensions
    )
    scalars = {
        name: _broadcast_scalar(dataset, shape[:2]) for name, dataset in file.get("scalars", {}).items()
    }
    return FileContents(fields, coordinates, periodic=periodic, cartesian=cartesian, scalars=scalars)


def _create_fields(
    name: str, components: tuple[str, ...], dataset: h5py.Dataset, shape: tuple[int, ...], axes: str
) -> list[Field]:
    """Return `dataset`, with these `components`, as one field of `shape` and `axes`, or one per component if static."""
    if not _varies_along(dataset, "time"):
        return [
            Field(component, _broadcast_field(dataset, shape, index), axes, exclusion_reason=STATIC_REASON)
            for index, component in enumerate(components)
        ]
    reason = "" if _varies_along(dataset, "sample") and _varies_along(dataset, "dim") else CONSTANT_REASON
    if components == (name,):
        return [Field(name, _broadcast_field(dataset, shape, 0), axes, exclusion_reason=reason)]
    array = _broadcast_field(dataset, (*shape, len(components)), None)
    return [Field(name, array, f"{axes}c", components, exclusion_reason=reason)]


def _broadcast_field(dataset: h5py.Dataset, shape: tuple[int, ...], component: int | None) -> LazyArray:
    """Return a lazy view of `shape`, (trajectories, t, *space), of one flattened `component` of `dataset`.

    If `component` is None, the view has all of them along a last axis.
    """
    is_stored = _varies_along(dataset, "sample"), _varies_along(dataset, "time")
    space = shape[2:] if component is not None else shape[2:-1]
    stored_space = dataset.shape[sum(is_stored) :][: len(space)]

    def read_values(index: tuple[Any, ...]) -> np.ndarray:
        values = dataset[tuple(itertools.compress(index, is_stored))]
        kept_axes = [axis for axis in range(2) if isinstance(index[axis], slice)]
        sizes = [len(range(shape[axis])[index[axis]]) for axis in kept_axes]
        stored_sizes = [size if is_stored[axis] else 1 for axis, size in zip(kept_axes, sizes, strict=True)]
        values = values.reshape(*stored_sizes, *stored_space, -1)
        values = np.broadcast_to(values, (*sizes, *space, values.shape[-1]))
        return (values if component is None else values[..., component])[..., *index[2:]]

    return LazyArray(shape, dataset.dtype, read_values)


def _broadcast_scalar(dataset: h5py.Dataset, shape: tuple[int, ...]) -> Any:
    """Return the scalar `dataset` in `shape`, (trajectories, t), or unchanged if no attribute gives its axes."""
    if "time_varying" not in dataset.attrs:
        return dataset
    return np.broadcast_to(
        np.reshape(dataset[()], (-1, shape[1] if _varies_along(dataset, "time") else 1)), shape
    )


def _varies_along(dataset: h5py.Dataset, axis_kind: str) -> bool:
    """Return whether `dataset` stores its values along `axis_kind`: "sample", "time", or "dim" for all of space."""
    return bool(np.all(dataset.attrs.get(f"{axis_kind}_varying", True)))


def _decode_attribute(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
