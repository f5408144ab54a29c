"""`sweep`: repeat a run over options or settings."""

from argparse import ArgumentParser
from functools import partial
from typing import Any

from bench.cli.arguments import add_comparison_options, parse_assignments
from forecasters.registry import DEFAULT_FORECASTERS


def add_arguments(parser: ArgumentParser) -> None:
    """Add --vary and the options of `run` to `parser`."""
    help_text = "k, p, train-windows, noise, or a setting such as pod.rank; repeat it for every combination"
    parser.add_argument("--vary", action="append", required=True, metavar="NAME=A,B,C", help=help_text)
    add_comparison_options(parser, DEFAULT_FORECASTERS)


def execute_command(vary: list[str], **options: Any) -> int:
    """Call `bench.sweep` over `vary` with `options`, and return 1 if a forecaster failed at any step, else 0."""
    from bench.api.comparisons import sweep
    from bench.cli.common import run_comparison

    return run_comparison(partial(sweep, parse_assignments("--vary", vary)), **options)
