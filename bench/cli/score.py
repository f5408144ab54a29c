"""`score`: score forecasts made elsewhere on the same windows."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

from bench.cli.arguments import add_comparison_options


def add_arguments(parser: ArgumentParser) -> None:
    """Add the file of forecasts, its options and those of `run` to `parser`."""
    parser.add_argument(
        "forecasts", type=Path, metavar="FORECASTS", help=".npy, .npz or .mat of shape (windows, p, y, x, c)"
    )
    parser.add_argument("--label", help="their label in the report (the file's name)")
    parser.add_argument(
        "--deterministic", action="store_true", help="declare that no other seed would give other forecasts"
    )
    add_comparison_options(parser, "persistence")


def execute_command(forecasts: Path, label: str | None, deterministic: bool, **options: Any) -> int:
    """Call `bench.score` on the file `forecasts`, and return 1 if another forecaster failed, else 0."""
    from bench.api.comparisons import score
    from bench.cli.common import run_comparison

    return run_comparison(partial(score, forecasts, label=label, deterministic=deterministic), **options)
