"""Opening a data set's paths as one LazyDataset: a single file, a file per variable, a file per snapshot, or a mix."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from bench.data.assembly import file_order
from bench.data.assembly.array_selection import assemble_dataset
from bench.data.assembly.concatenation import convert_times, join_snapshots, join_trajectories, join_variables
from bench.data.assembly.file_discovery import list_source_files
from bench.data.assembly.inputs import add_card_parameters
from bench.data.assembly.lazy_dataset import LazyDataset
from bench.data.config import DatasetConfig
from bench.data.readers.contents import FileContents, TimedContents
from bench.data.readers.failures import format_read_failure
from bench.data.readers.formats import is_table, read_file
from bench.support.errors import InputError

LARGE_TABLE_BYTES = 100_000
"""A series of tables is parsed in threads if its first file is larger than this."""


class PrefixedInputError(InputError):
    """An InputError whose message already starts with the name of its file or data set."""


@contextmanager
def prefix_errors(label: object) -> Iterator[None]:
    """Re-raise any exception in the block as an InputError whose message starts with `label`, unless it has a prefix.

    An exception that a library raises while it reads a file counts as bad input.
    """
    try:
        yield
    except PrefixedInputError:
        raise
    except InputError as error:
        raise PrefixedInputError(f"{label}: {error}") from error
    except Exception as error:
        raise PrefixedInputError(f"{label}: {format_read_failure(error)}") from error


def open_files(config: DatasetConfig, sort_by_stored_times: bool = False) -> LazyDataset:
    """Return the files of `config` as one lazy data set.

    With `sort_by_stored_times`, every snapshot file is opened, and they are ordered by the times stored in them.
    """
    paths = list_source_files(config)
    is_explicit_list = len(paths) > 1 and paths == list(map(Path, config.source))

    def create_series(series_paths: list[Path]) -> _FileSeries:
        return _FileSeries(series_paths, config, is_explicit_list, sort_by_stored_times)

    groups = file_order.group_by_template(paths)
    if len(groups) == 1:
        return create_series(paths).open_dataset()
    try:
        paths_by_variables: dict[tuple[str, ...], set[Path]] = {}
        for group in groups:
            variables = create_series(group).open_file(group[0]).variables
            paths_by_variables.setdefault(variables, set()).update(group)
        lazy_datasets, first_paths = [], []
        for path_set in paths_by_variables.values():
            series_paths = [path for path in paths if path in path_set]
            lazy_datasets.append(create_series(series_paths).open_dataset())
            first_paths.append(series_paths[0])
        return lazy_datasets[0] if len(lazy_datasets) == 1 else join_variables(lazy_datasets, first_paths)
    except InputError as error:
        pattern = shlex.quote(file_order.create_glob_pattern(max(groups, key=len)))
        raise InputError(
            f"{error}. The file names follow {len(groups)} patterns; to read only one, give {pattern}"
        ) from error


@dataclass
class _FileSeries:
    """Files that hold the same variables: each a snapshot, a segment of a trajectory, or a whole trajectory."""

    paths: list[Path]
    config: DatasetConfig
    is_explicit_list: bool
    """Whether the user named each file, instead of a pattern or a directory."""
    sort_by_stored_times: bool

    def __post_init__(self) -> None:
        self._has_one_template = len(file_order.group_by_template(self.paths)) == 1
        # `sample_columns` reads the first and last files again.
        self._open_cached_file = lru_cache(2)(self.open_file)

    def open_dataset(self) -> LazyDataset:
        """Return all files of the series as one lazy data set."""
        if len(self.paths) == 1:
            return self.open_file(self.paths[0])
        first, last = self._open_cached_file(self.paths[0]), self._open_cached_file(self.paths[-1])
        if first.lengths == last.lengths == [1]:
            return self._open_snapshot_files(first)
        paths = self.paths
        if self._has_one_template and not self.is_explicit_list:
            paths = sorted(
                paths, key=lambda path: list(map(float, file_order.NUMBER_PATTERN.findall(str(path))))
            )
        return join_trajectories([self._open_cached_file(path) for path in paths], paths)

    def open_file(self, path: Path) -> LazyDataset:
        """Return the one file at `path` as a lazy data set."""
        in_series = len(self.paths) > 1
        with prefix_errors(path):
            contents = read_file(path, self.config)
            if self.config.protocol and isinstance(contents, FileContents):
                # The protocol counts snapshots, whose time step may differ between files, and never joins two runs.
                coordinates = {axis: values for axis, values in contents.coordinates.items() if axis != "t"}
                contents = replace(contents, coordinates=coordinates)
            if not isinstance(contents, FileContents):
                return self._open_time_series(path, contents)
            if in_series:
                # An array that is named after its file takes the name that the whole series shares.
                name = file_order.NUMBER_PATTERN.sub("", self.paths[0].stem).strip("_-. ") or "data"
                fields = [
                    replace(field, name=name) if field.anonymous else field for field in contents.fields
                ]
                contents = replace(contents, fields=fields)
            contents = add_card_parameters(contents, path, self.config.parameters)
            return assemble_dataset(contents, self.config, in_series)

    def _open_time_series(self, path: Path, loaders_by_time: TimedContents) -> LazyDataset:
        """Return the snapshots that the file at `path` lists, in `loaders_by_time`, as one trajectory."""

        def open_snapshot(label: str, load_contents: Callable[[], FileContents]) -> LazyDataset:
            with prefix_errors(label):
                contents = add_card_parameters(load_contents(), path, self.config.parameters)
                return assemble_dataset(replace(contents, coordinates={}), self.config, in_series=True)

        labels = [f"{path.name} at time {time:g}" for time in loaders_by_time]
        loaders = [
            partial(open_snapshot, label, load_contents)
            for label, load_contents in zip(labels, loaders_by_time.values(), strict=True)
        ]
        # The initial conditions often lack fields. The last snapshot must not hide one by lacking it, as after a crash.
        candidates = [load() for load in reversed(loaders[1:][-2:] or loaders)]
        reference = max(candidates, key=lambda candidate: len(candidate.variables))
        trajectory = join_snapshots(reference, loaders, np.array(list(loaders_by_time)), labels)
        return replace(reference, trajectories=[trajectory], is_view=False, has_snapshot_files=True)

    def _open_snapshot_files(self, reference: LazyDataset) -> LazyDataset:
        """Order and join files that each hold one snapshot like `reference`. Raise InputError if no order is known."""
        numbered_groups: list[dict[float, Path]] = []
        numbering_error = None
        if self._has_one_template:
            try:
                numbered_groups = file_order.group_into_trajectories(self.paths)
            except InputError as error:
                numbering_error = error
        else:
            numbering_error = InputError(
                f"{self.paths[0].name} and {self.paths[-1].name} store no time, and are not numbered alike;"
                " list the files individually, in time order"
            )
        is_shell_expansion = self._has_one_template and file_order.is_shell_order(self.paths)
        numeric_order = [path for group in numbered_groups for path in group.values()]
        has_user_order = self.is_explicit_list and not is_shell_expansion and self.paths != numeric_order
        if has_user_order or numbering_error:
            groups = [self.paths]
        else:
            groups = [list(group.values()) for group in numbered_groups]
        if (self.sort_by_stored_times or numbering_error) and reference.trajectories[0].times is not None:
            sorted_groups = [self._sort_by_stored_time(reference, group) for group in groups]
            if all(sorted_groups):
                return self._join_files(reference, sorted_groups, "in the order of the times that they state")
        if has_user_order:
            return self._join_files(reference, groups, "in the order given")
        if not numbering_error:
            group_times = [np.array(list(group)) for group in numbered_groups]
            return self._join_files(reference, groups, "in the order of their numbers", group_times)
        if self.config.dt and self._has_one_template:
            sorted_paths = sorted(self.paths, key=file_order.get_natural_sort_key)
            return self._join_files(reference, [sorted_paths], "in the order of their numbers")
        raise numbering_error

    def _sort_by_stored_time(self, reference: LazyDataset, paths: list[Path]) -> list[Path]:
        """Return `paths` sorted by the time stored in each file; empty unless every file has a distinct time."""
        paths_by_time = {}
        for path in paths:
            times = convert_times(self._open_cached_file(path), reference)[0]
            if times is not None:
                paths_by_time[float(times[0])] = path
        if len(paths_by_time) < len(paths):
            return []
        return [paths_by_time[time] for time in sorted(paths_by_time)]

    def _join_files(
        self,
        reference: LazyDataset,
        groups: list[list[Path]],
        order_description: str,
        group_times: list[np.ndarray] | None = None,
    ) -> LazyDataset:
        """Return a data set like `reference` with a trajectory for each of `groups`, at `group_times` if known."""
        # pandas parses without the GIL. The NetCDF and VTK libraries must not be called from two threads.
        use_threads = is_table(self.paths[0]) and self.paths[0].stat().st_size > LARGE_TABLE_BYTES
        trajectories = []
        for index, paths in enumerate(groups):
            loaders = [partial(self._open_cached_file, path) for path in paths]
            times = group_times[index] if group_times else None
            trajectories.append(join_snapshots(reference, loaders, times, list(map(str, paths)), use_threads))
        note = (
            f"{len(self.paths)} files, from {groups[0][0].name} to {groups[-1][-1].name}, {order_description}"
        )
        return replace(reference, trajectories=trajectories, is_view=False, has_snapshot_files=True).add_note(
            note
        )
