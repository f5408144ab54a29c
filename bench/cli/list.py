"""`list`: show the forecasters and the built-in data sets."""

import tomllib
from argparse import ArgumentParser
from importlib.metadata import entry_points

from bench.data.builtin import list_builtin_cards
from bench.support.console import print_result
from forecasters.registry import ENTRY_POINT_GROUP, FORECASTERS


def add_arguments(parser: ArgumentParser) -> None:
    """Add nothing to `parser`, as `list` has no arguments."""


def execute_command() -> None:
    """Print the built-in and installed forecasters and the built-in data sets, with their descriptions."""
    forecasters = {name: builtin.description for name, builtin in FORECASTERS.items()}
    forecasters |= {
        entry_point.name: f"installed: {entry_point.value}"
        for entry_point in entry_points(group=ENTRY_POINT_GROUP)
    }
    datasets = {
        name: tomllib.loads(path.read_text("utf-8"))["description"]
        for name, path in list_builtin_cards().items()
    }
    for title, descriptions in (("Forecasters", forecasters), ("Data sets", datasets)):
        print_result(title, *(f"  {name:<15}{description}" for name, description in descriptions.items()))
