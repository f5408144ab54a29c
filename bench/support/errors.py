"""Errors in the user's input, as distinct from a forecaster's failure or a bug."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A ValueError for an invalid option, data set or file. Its message gives the cause and the fix.

    The command line prints the message, and exits with status 2.
    """


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return the optional `module`. If it is missing, raise InputError with how to install `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise InputError(
            f"{error.name} is not installed; in a clone of flowcast-bench, run: {command}"
        ) from error
