"""`run`: fit and score forecasters, and write a report."""

from argparse import ArgumentParser
from typing import Any

from bench.cli.arguments import add_comparison_options
from forecasters.registry import DEFAULT_FORECASTERS


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options for the data, the forecasters and their execution to `parser`."""
    add_comparison_options(parser, DEFAULT_FORECASTERS)


def execute_command(**options: Any) -> int:
    """Call `bench.run` with `options`, and return 1 if a forecaster failed, else 0."""
    from bench.api.comparisons import run
    from bench.cli.common import run_comparison

    return run_comparison(run, **options)
