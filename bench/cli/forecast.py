"""`forecast`: continue a data set with a saved forecaster."""

import os
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from bench.cli.arguments import add_dataset_argument, add_options, parse_assignments
from bench.data.options import ReadOptions
from bench.support.console import print_result
from bench.support.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the saved model, the data set, its reading options and the output file to `parser`."""
    parser.add_argument("model", type=Path, metavar="MODEL.npz", help="from `run --save-models`")
    add_dataset_argument(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help=".npy, .nc, .pvd (for ParaView) or .gif"
    )
    parser.add_argument(
        "--steps", type=int, metavar="N", help="snapshots to forecast; past p, by rollout (p)"
    )
    parser.add_argument(
        "--interval",
        type=float,
        metavar="FRACTION",
        help="add pointwise prediction intervals with this coverage, as in 0.9",
    )
    parser.add_argument(
        "--sample", type=int, metavar="SEED", help="one possible continuation, with the forcing of free runs"
    )
    parser.add_argument(
        "--members", type=int, metavar="N", help="write an ensemble of N members; --sample seeds it"
    )
    help_text = "a known input's future values, one constant value, or a file with one on each line"
    parser.add_argument("--future", action="append", default=[], metavar="NAME=A,B,C", help=help_text)
    parser.add_argument(
        "--forecaster", metavar="FILE.py:Class", help="the class of a saved plug-in forecaster"
    )
    add_options(parser, ReadOptions)


def execute_command(model: Path, dataset: list[str], out: Path, future: list[str], **options: Any) -> None:
    """Continue `dataset`, read with the options that `model` was fitted with, and write the forecast to `out`."""
    from bench.api.models import forecast
    from bench.cli.common import parse_dataset

    assignments = parse_assignments("--future", future)
    future_values = {name: _parse_future_values(name, text) for name, text in assignments.items()}
    snapshots = forecast(model, parse_dataset(dataset), out=out, future=future_values, **options)
    print_result(f"Wrote the next {snapshots.sizes['time']} snapshots to {out}")


def _parse_future_values(name: str, text: str) -> Any:
    """Return the values of the input `name` from `text`: comma-separated numbers, or the path of a file of them."""
    import numpy as np

    try:
        if not os.path.isfile(text):
            return np.array(text.split(","), float)
        values = np.load(text) if text.endswith(".npy") else np.loadtxt(text, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(
            f"--future {name}: give numbers, or a file with one on each line ({error})"
        ) from error
    if values.squeeze().ndim > 1:
        raise InputError(f"--future {name}: {text} has several columns; it must hold this input alone")
    return values
