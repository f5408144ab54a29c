"""Validation of a forecaster's `summary`, which keeps only the values that can be stored and plotted."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bench.support.validation import validate_as
from forecasters.core.interface import Summary

NonNegativeCount: Any = Annotated[int, Field(ge=0, lt=2**53)]
Seconds: Any = Annotated[float, Field(ge=0, allow_inf_nan=False)]
CURVE_GROUPS = (
    {"step": 0, "validation_loss": 0, "training_loss": 1},
    {"mode_energy": 0},
    {"total_energy": 0},
    {"eigenvalue_real": 0, "eigenvalue_imag": 0},
    {"eigenvalue_real": 0, "mode_amplitude": 0},
)
"""For each figure, the curves that it plots together, and how many points fewer each has than the first."""


def sanitise_summary(raw_summary: object) -> tuple[Summary, list[str]]:
    """Return a Summary with the valid fields of `raw_summary`, and the names of the invalid fields."""
    parsers: dict[str, Callable[[Any], object]] = {
        "chosen": lambda chosen: json.loads(json.dumps(dict(chosen), default=_to_json_value, skipkeys=True)),
        "trials": lambda count: validate_as(NonNegativeCount, count),
        "steps": lambda count: validate_as(NonNegativeCount, count),
        "parameters": lambda count: None if count is None else validate_as(NonNegativeCount, count),
        "epoch_s": lambda seconds: None if seconds is None else validate_as(Seconds, seconds),
        "resumed_s": lambda seconds: validate_as(Seconds, seconds),
        "notes": lambda notes: [notes] if isinstance(notes, str) else [str(note) for note in notes],
        "curves": _validate_curves,
    }
    summary = Summary()
    invalid_fields = []
    for name, parse_field in parsers.items():
        try:
            setattr(summary, name, parse_field(getattr(raw_summary, name)))
        except Exception:
            invalid_fields.append(name)
    return summary, invalid_fields


def _to_json_value(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _validate_curves(raw_curves: dict[str, list[float]]) -> dict[str, list[float]]:
    """Return the complete CURVE_GROUPS in `raw_curves`. Raise ValueError for an empty curve or mismatched lengths."""
    curves: dict[str, list[float]] = {}
    for group in CURVE_GROUPS:
        if group.keys() <= raw_curves.keys():
            group_curves = {name: validate_as(list[float], list(raw_curves[name])) for name in group}
            lengths = {len(group_curves[name]) + length_offset for name, length_offset in group.items()}
            if len(lengths) > 1 or not all(group_curves.values()):
                raise ValueError(f"the curves {', '.join(group)} are empty or have mismatched lengths")
            curves |= group_curves
    return curves
