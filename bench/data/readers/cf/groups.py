"""Merging the groups of one file, which may each have their own times and grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.data.readers.contents import Field, FileContents

OTHER_GROUP_ROLE = "in another group; name it in --variables to read it"


def merge_groups(
    groups: list[FileContents], requested_names: Sequence[str], read_several: bool
) -> FileContents:
    """Return the fields of all `groups`, with the times and other metadata of the main one.

    That is the first with one of `requested_names`, or else with a time-varying field. The fields of the others are
    only listed, unless `read_several` is set and they have the same times.
    """

    def compute_priority(group: FileContents) -> tuple[bool, bool, bool]:
        fields = _get_eligible_fields(group)
        return (
            any(field.name in requested_names for field in group.fields),
            any("t" in field.axes and len(field.axes) > 1 for field in fields),
            bool(fields),
        )

    main_group = max(groups, key=compute_priority)
    fields = []
    for group in groups:
        is_read = group is main_group or (read_several and _get_times(group) == _get_times(main_group))
        fields += [
            field if is_read or field.exclusion_reason else replace(field, exclusion_reason=OTHER_GROUP_ROLE)
            for field in group.fields
        ]
    ordered_groups = [*groups, main_group]  # its entries take precedence
    return replace(
        main_group,
        fields=fields,
        roles={name: role for group in groups for name, role in group.roles.items()},
        scalars={name: value for group in ordered_groups for name, value in group.scalars.items()},
        attributes={name: value for group in ordered_groups for name, value in group.attributes.items()},
    )


def _get_eligible_fields(group: FileContents) -> list[Field]:
    return [field for field in group.fields if not field.exclusion_reason]


def _get_times(group: FileContents) -> tuple[object, ...]:
    """Return the time units of `group` and its fields' times, in a form that can be compared."""
    times = group.coordinates.get("t")
    for field in _get_eligible_fields(group):
        if "t" in field.axes:
            times = field.dimension_coordinates[field.axes.index("t")]
    return group.time_units, np.asarray(times).tolist()
