"""Loading and validating a data set: the snapshots that `bench.run` works on."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xxhash

from bench.data.assembly.array_selection import assemble_dataset
from bench.data.assembly.files import open_files, prefix_errors
from bench.data.assembly.input_extraction import InputExtractor
from bench.data.assembly.lazy_dataset import LazyDataset, allocate_snapshots
from bench.data.assembly.roles import assign_roles
from bench.data.assembly.spatial_options import apply_spatial_options
from bench.data.assembly.time_axis import compute_snapshot_times, compute_time_step, select_time_range
from bench.data.assembly.variable_selection import find_velocity
from bench.data.card_migration import migrate_card
from bench.data.config import DatasetConfig
from bench.data.coordinate_scales import compute_coordinate_scales
from bench.data.layers import flatten_layers
from bench.data.readers.contents import Field, FileContents, format_shape
from bench.data.readers.in_memory import wrap_in_memory_data
from bench.data.weights import compute_cell_weights
from bench.data.well_protocol import zero_missing_values
from bench.support import memory
from bench.support.digests import compute_digest
from bench.support.errors import InputError
from forecasters.core.chunks import MAX_IN_MEMORY_BYTES, iterate_cache_chunks, iterate_chunks
from forecasters.core.layout import Layout
from forecasters.core.streaming import StreamedArray, iterate_blocks, make_read_only, transform_snapshots

MIN_WORKING_SNAPSHOT_COUNT = 24
"""Every forecaster needs memory for at least this many snapshots."""
MAX_MAGNITUDE = 1e30
"""A value of larger magnitude is rejected, as it is probably a marker of missing data."""


@dataclass(frozen=True, eq=False)
class FlowDataset:
    """A data set's snapshots and their metadata."""

    name: str
    values: np.ndarray
    """The snapshots, (t, *space, c): read-only, NaN where missing, with the trajectories concatenated in time."""
    layout: Layout
    axes: str
    run_starts: tuple[int, ...]
    directions: str
    """Each variable's direction, such as "xy", if they are components of one vector; else empty."""
    vector_columns: dict[str, int]
    """The variable's index for each direction of the vector. There may be other variables too."""
    has_unnamed_variables: bool
    """Whether the files name none of the variables."""
    cartesian: bool
    """Whether derivatives along the axes, scaled by `coordinate_scales`, give the divergence and the vorticity."""
    coordinate_scales: tuple[float, ...]
    """A factor for each axis that gives all coordinates one unit, and the direction of the vector's components."""
    missing_count: int
    """The number of NaN in `values`."""
    checksum: str
    """A bit-exact hash of `values`."""
    fingerprint: str
    """The data set's identity: `checksum`, except for a built-in flow, whose last bits vary by processor."""
    notes: tuple[str, ...]
    attribution: tuple[str, ...]
    """Sentences with the terms of use and the citation of a downloaded file."""
    roles: dict[str, str]
    """The role, by name, of each array or column that is not a variable."""
    unused_options: tuple[str, ...]
    """A message for each option that had no effect, with the reason."""
    times: np.ndarray
    attributes: dict[str, dict[str, str]]
    """Metadata such as units, keyed by an axis's letter or a variable's name."""
    inputs: np.ndarray | None
    """The known inputs, (t, inputs), in the order of `layout.inputs`."""
    static_fields: np.ndarray | None
    """The static fields, (trajectories, *space, fields), in the order of `layout.static_fields`."""
    compute_weights: Callable[[], np.ndarray | None]
    """A function that returns the cell weights for a task. It is deferred because it may need a triangulation."""

    @property
    def intermittent_missing_count(self) -> int:
        """The number of missing or masked values outside the cells that are always missing."""
        return self.missing_count - len(self.values) * int((~self.layout.valid).sum())


def load_dataset(config: DatasetConfig, data: Any = None) -> FlowDataset:
    """Read and validate the data set of `config`. An array or xarray object in `data` replaces its source."""
    lazy_dataset, is_axisymmetric, flow_identity = _open_dataset(config, data)
    lazy_dataset, values, input_extractor = _read_dataset(lazy_dataset, config)
    if _has_decreasing_times(lazy_dataset):  # the file names did not give the time order
        del values
        lazy_dataset, values, input_extractor = _read_dataset(
            open_files(config, sort_by_stored_times=True), config
        )
    trajectories, sizes = lazy_dataset.trajectories, lazy_dataset.sizes
    dt = config.dt * config.every if config.dt else compute_time_step(trajectories, config)
    # This is the first read of streamed snapshots, at which a damaged file fails.
    with prefix_errors(config.name) if isinstance(values, StreamedArray) else nullcontext():
        valid_mask, missing_count, checksum = scan_values(values, lazy_dataset.variables)
    with prefix_errors(config.name):
        inputs = input_extractor.get_inputs(partial(_apply_geometry, config=config))
    directions = _resolve_directions(lazy_dataset, config.vector)
    vector_columns = _find_vector_columns(lazy_dataset, directions, config.vector)
    coordinate_scales = compute_coordinate_scales(lazy_dataset, vector_columns)
    has_coordinates = lazy_dataset.coordinates.keys() == sizes.keys()
    layout = Layout(
        lazy_dataset.variables,
        valid_mask,
        tuple(lazy_dataset.coordinates[axis].astype(float) for axis in sizes if has_coordinates),
        lazy_dataset.points,
        dt,
        tuple(index for index, axis in enumerate(sizes) if axis in lazy_dataset.periodic),
        is_axisymmetric,
        inputs=inputs.scalar_names,
        static_fields=inputs.field_names,
    )
    return FlowDataset(
        name=config.name,
        values=values,
        layout=layout,
        axes="".join(sizes),
        run_starts=tuple(np.cumsum([0, *lazy_dataset.lengths[:-1]]).tolist()),
        directions=directions,
        vector_columns=vector_columns,
        has_unnamed_variables=all(column.is_unnamed for column in lazy_dataset.columns),
        cartesian=lazy_dataset.cartesian and coordinate_scales is not None,
        coordinate_scales=coordinate_scales or (1.0,) * len(sizes),
        missing_count=missing_count,
        checksum=checksum,
        fingerprint=_compute_flow_fingerprint(flow_identity, lazy_dataset, config)
        if flow_identity
        else checksum,
        notes=lazy_dataset.notes,
        attribution=config.attribution,
        roles=lazy_dataset.roles,
        unused_options=_describe_unused_options(config, lazy_dataset),
        times=np.concatenate([compute_snapshot_times(trajectory, config) for trajectory in trajectories]),
        attributes=lazy_dataset.attributes | ({"t": {}} if config.dt else {}),
        compute_weights=(lambda: None)
        if config.protocol
        else partial(compute_cell_weights, replace(lazy_dataset, trajectories=[])),
        inputs=inputs.scalars,
        static_fields=inputs.fields,
    )


def require_options_used(config: DatasetConfig, dataset: FlowDataset) -> None:
    """Raise InputError if an option of `config` had no effect on `dataset`."""
    if dataset.unused_options:
        raise InputError(f"{dataset.name}: {dataset.unused_options[0]}; remove the option")


def _open_dataset(config: DatasetConfig, data: Any) -> tuple[LazyDataset, bool, str]:
    """Return the lazy data set of `data` or else of `config`, whether it is axisymmetric, and its flow identity.

    The identity is empty unless the data set is a built-in flow that matches its published signature.
    """
    if data is not None:
        return assemble_dataset(wrap_in_memory_data(data), config), False, ""
    if not config.flow:
        return open_files(config), False, ""
    from bench.data.signatures import verify_signature
    from bench.flows.simulation import create_flow, load_flow_snapshots

    flow = create_flow(config.flow)
    layout = flow.create_layout()
    snapshots = load_flow_snapshots(flow, config.name)
    coordinates = dict(zip("yx", layout.coordinates, strict=True))
    coordinates["t"] = np.arange(flow.snapshots) * (layout.dt or 1)
    field = Field("flow", snapshots, "tyxc", layout.variables)
    if flow.trajectory_count > 1:
        field = replace(
            field, array=snapshots.reshape(flow.trajectory_count, -1, *layout.shape), axes="rtyxc"
        )
    flow_identity, notes = verify_signature(flow, snapshots)
    periodic = "".join("yx"[axis] for axis in layout.periodic)
    contents = FileContents([field], coordinates, periodic=periodic, notes=notes)
    return assemble_dataset(contents, config), layout.axisymmetric, flow_identity


def _compute_flow_fingerprint(flow_identity: str, lazy_dataset: LazyDataset, config: DatasetConfig) -> str:
    """Return a digest of `flow_identity` and of every option that selects which of the flow's values are read."""
    sampling = config.axes, config.crop, config.downsample, config.skip, config.every, config.missing_value
    stop = [config.stop] if config.stop else []  # absent by default, so that stored keys still match
    return compute_digest(flow_identity, lazy_dataset.variables, *sampling, *stop)


def _read_dataset(
    lazy_dataset: LazyDataset, config: DatasetConfig
) -> tuple[LazyDataset, np.ndarray, InputExtractor]:
    """Return `lazy_dataset` with the reading options of `config` applied, its snapshots, and its known inputs."""
    raw_snapshot_size = math.prod(lazy_dataset.shape)
    lazy_dataset = select_time_range(lazy_dataset, config)
    trajectories = lazy_dataset.trajectories
    if not config.dt and all(trajectory.stored_times is None for trajectory in trajectories):
        compute_time_step(trajectories, config)  # reports a gap before the slow read
    purpose = f"{config.name}, at {format_shape(lazy_dataset.shape)} a snapshot,"
    memory.require_memory(4 * 2 * raw_snapshot_size, purpose)
    with prefix_errors(config.name):
        input_extractor = InputExtractor(lazy_dataset, config.inputs)
        lazy_dataset = input_extractor.remove_inputs()
        if config.format == 1:
            config, lazy_dataset = migrate_card(config, lazy_dataset)
        lazy_dataset = assign_roles(lazy_dataset, config)
    lazy_dataset = _apply_geometry(lazy_dataset, config)
    if config.protocol:
        lazy_dataset = lazy_dataset.map_values(zero_missing_values)
    names = lazy_dataset.variables
    if len(set(names)) < len(names) or "all" in names:
        raise InputError(f"the variables {', '.join(names)} need distinct names, none of them 'all'")
    memory.require_memory(4 * MIN_WORKING_SNAPSHOT_COUNT * math.prod(lazy_dataset.shape), purpose)
    with prefix_errors(config.name):
        values = _read_snapshots(lazy_dataset, raw_snapshot_size)
    if (marker := config.missing_value) is not None and _contains_marker(values, marker):
        values = transform_snapshots(
            lambda block: np.where(block == block.dtype.type(marker), np.nan, block), values
        )
        lazy_dataset = replace(lazy_dataset, used_options=lazy_dataset.used_options | {"missing_value"})
    return lazy_dataset, make_read_only(values), input_extractor


def _apply_geometry(lazy_dataset: LazyDataset, config: DatasetConfig) -> LazyDataset:
    """Return `lazy_dataset` on the points that the spatial options of `config` select."""
    return flatten_layers(apply_spatial_options(lazy_dataset, config))


def _read_snapshots(lazy_dataset: LazyDataset, raw_snapshot_size: int) -> np.ndarray:
    """Return all snapshots of `lazy_dataset`, which has `raw_snapshot_size` values a snapshot in its files.

    A single trajectory that is a view or is small takes one read. It is then not copied. A large data set is streamed.
    """
    trajectories, lengths = lazy_dataset.trajectories, lazy_dataset.lengths
    is_small = 4 * raw_snapshot_size * lengths[0] <= MAX_IN_MEMORY_BYTES
    is_single_read = len(lengths) == 1 and (lazy_dataset.is_view or is_small)
    first_block = trajectories[0].read(slice(None if is_single_read else 1))
    is_contiguous_float = first_block.dtype in (np.float32, np.float64) and first_block.flags.c_contiguous
    if is_single_read and is_contiguous_float:
        return first_block.view()
    if lazy_dataset.is_streamed:
        return lazy_dataset.stream_snapshots(first_block)
    values = allocate_snapshots((sum(lengths), *lazy_dataset.shape), first_block)
    for trajectory, destination in zip(trajectories, np.split(values, np.cumsum(lengths[:-1])), strict=True):
        for rows in iterate_chunks(trajectory.length, raw_snapshot_size):
            destination[rows] = first_block[rows] if is_single_read else trajectory.read(rows)
    return values


def _has_decreasing_times(lazy_dataset: LazyDataset) -> bool:
    """Return whether the times stored in the files of `lazy_dataset`, once read, decrease within a trajectory."""
    return any(
        trajectory.stored_times is not None and np.any(np.diff(trajectory.stored_times) < 0)
        for trajectory in lazy_dataset.trajectories
    )


def _contains_marker(values: np.ndarray, marker: float) -> bool:
    """Return whether any element of `values` equals `marker` in their dtype."""
    return any((block == values.dtype.type(marker)).any() for _, block in iterate_blocks(values))


def scan_values(values: np.ndarray, variables: tuple[str, ...]) -> tuple[np.ndarray, int, str]:
    """Return the mask, (*space, c), of the cells of `values` that are ever present, its NaN count, and its checksum."""
    missing_counts = np.zeros(values.shape[1:], int)
    hasher = xxhash.xxh3_64(f"{values.shape}{values.dtype}".encode())
    chunks = None if isinstance(values, StreamedArray) else iterate_cache_chunks(len(values), values[0].size)
    for rows, block in iterate_blocks(values, chunks):
        if not np.vdot(block, block) < MAX_MAGNITUDE:  # one pass rules out both NaN and huge values
            _require_bounded_values(block, rows.start, variables)
            missing_mask = np.isnan(block)
            missing_counts += missing_mask.sum(0)
            block = np.where(missing_mask, np.nan, block)  # one bit pattern for every NaN
        hasher.update(block.data)
    return missing_counts < len(values), int(missing_counts.sum()), hasher.hexdigest()


def _require_bounded_values(block: np.ndarray, start: int, variables: tuple[str, ...]) -> None:
    """Raise InputError if a value in `block`, the snapshots from index `start`, exceeds MAX_MAGNITUDE."""
    if np.fmax.reduce(abs(block), None) > MAX_MAGNITUDE:
        time_index, *cell = np.argwhere(abs(block) > MAX_MAGNITUDE)[0]
        value = block[(time_index, *cell)]
        raise InputError(
            f"{variables[cell[-1]]} is {value!s} in snapshot {start + time_index};"
            f" if that marks missing data, pass --missing-value={value!s}"
        )


def _resolve_directions(lazy_dataset: LazyDataset, is_vector: bool | None) -> str:
    """Return the direction of each column of `lazy_dataset`, as detected or as --vector, `is_vector`, overrides."""
    if is_vector is None or (is_vector and lazy_dataset.directions):
        return lazy_dataset.directions
    if not is_vector:
        return ""
    column_count = len(lazy_dataset.columns)
    if column_count > 3:
        raise InputError(
            f"--vector: {column_count} variables cannot be one vector; choose some with --variables"
        )
    return "xyz"[:column_count]


def _find_vector_columns(
    lazy_dataset: LazyDataset, directions: str, is_vector: bool | None
) -> dict[str, int]:
    """Return the column of each of `directions`, or else of a velocity's components, unless `is_vector` is False."""
    if directions or is_vector is False:
        return {direction: index for index, direction in enumerate(directions)}
    return find_velocity(lazy_dataset)


def _describe_unused_options(config: DatasetConfig, lazy_dataset: LazyDataset) -> tuple[str, ...]:
    """Return a message for each option that is set in `config` and had no effect on `lazy_dataset`."""
    reasons = {
        "axes": "a table or a mesh takes its axes from its coordinates",
        "valid_flag": "no column consists of a few integer codes",
        "missing_value": "no value equals that number",
        "order": "it applies only with --grid",
    }
    used_options = lazy_dataset.used_options | ({"order"} if config.grid else set())
    return tuple(
        f"--{option.replace('_', '-')} has no effect, as {reason}"
        for option, reason in reasons.items()
        if getattr(config, option) is not None and option not in used_options
    )
