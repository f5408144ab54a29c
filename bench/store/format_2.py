"""Migration of results that were stored in format 2."""

from typing import Any


def migrate_provenance(provenance: Any) -> Any:
    """Return the JSON `provenance` with the former default of `outliers` stated wherever it masked a value."""
    for task in provenance["tasks"].values():
        for role in ("card", "validation", "test"):
            if task.get("outlier_count") and task.get(role):
                task[role].setdefault("outliers", "mask")
    return provenance
