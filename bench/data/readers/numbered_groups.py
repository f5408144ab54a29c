"""Stacking the numbered groups of an HDF5 file, such as step_0/u and step_1/u, into one array for each name."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from bench.data.readers.contents import UNKNOWN_AXIS, Field, FileContents, LazyStack, read_full_array
from bench.data.readers.names import is_time_name
from bench.data.readers.unlabelled_arrays import classify_arrays

NUMBERED_COMPONENT = re.compile(
    r"(?:^|/)(?:(?P<run>run|case|sim(?:ulation)?|traj(?:ectory)?|sample|member|seed)"
    r"|(?:time_?)?step|time|t(?==|[^/]*/)|snap(?:shot)?|frame|iter(?:ation)?|cycle|)"
    r"[-_=# ]*?(?P<number>-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)(?=/|$)",
    re.IGNORECASE,
)
"""A path component that numbers a snapshot or a trajectory. An array called T1 or Y1 is a variable."""
MIN_MEMBER_COUNT = 3


def classify_numbered_groups(arrays: dict[str, Any]) -> FileContents:
    """Classify `arrays`, after stacking those whose paths differ only in a snapshot's or trajectory's number."""
    paths_by_name: dict[str, dict[float, str]] = defaultdict(dict)
    has_trajectories = False
    for path in arrays:
        if match := NUMBERED_COMPONENT.search(path):
            name = (path[: match.start()] + path[match.end() :]).strip("/") or "data"
            paths_by_name[name][float(match["number"])] = path
            has_trajectories |= bool(match["run"])
    stacks = {
        name: dict(sorted(paths.items()))
        for name, paths in paths_by_name.items()
        if len(paths) >= MIN_MEMBER_COUNT
    }
    if not stacks:
        return classify_arrays(arrays)
    numbers = max(map(list, stacks.values()), key=len)
    time_counts = {array.size for path, array in arrays.items() if is_time_name(path) and array.ndim == 1} - {
        1
    }
    # Times that are not one for each group lie along a dimension of each group's arrays.
    has_trajectories |= bool(time_counts) and (
        len(numbers) not in time_counts or any(map(is_time_name, stacks))
    )
    stacked_arrays: dict[str, Any] = {}
    roles = {}
    for name, paths in stacks.items():
        members = [arrays[path] for path in paths.values()]
        if len({member.shape for member in members}) > 1:
            roles[name] = "differs in shape between the numbered groups"
        elif members[0].size == 1:
            stacked_arrays[name] = read_full_array(LazyStack(members)).ravel()
        else:
            axes = ("r" if has_trajectories else "t") + UNKNOWN_AXIS * members[0].ndim
            reason = "" if list(paths) == numbers else "absent from some of the numbered groups"
            stacked_arrays[name] = Field(name, LazyStack(members), axes, exclusion_reason=reason)
    stacked_paths = {path for paths in stacks.values() for path in paths.values()}
    other_arrays = {path: array for path, array in arrays.items() if path not in stacked_paths}
    contents = classify_arrays(other_arrays | stacked_arrays, roles)
    kind = "independent runs" if has_trajectories else "snapshots"
    contents = replace(contents, notes=(f"{len(numbers)} numbered groups or arrays, as {kind}",))
    if has_trajectories or len(contents.coordinates.get("t", ())) == len(numbers):
        return contents
    first_paths = next(paths for paths in stacks.values() if list(paths) == numbers)
    stored_times = [_find_time_attribute(arrays[path]) for path in first_paths.values()]
    times = np.array(numbers if None in stored_times else stored_times)
    return replace(contents, coordinates=contents.coordinates | {"t": times})


def _find_time_attribute(item: h5py.Dataset | h5py.Group) -> float | None:
    """Return the time in an attribute of `item` or of a group that contains it, other than the root, or None."""
    while item.name != "/":
        for name, value in item.attrs.items():
            if (
                is_time_name(name)
                and name != "T"
                and np.size(value) == 1
                and np.asarray(value).dtype.kind in "fiu"
            ):
                return np.asarray(value).item()
        item = item.parent
    return None
