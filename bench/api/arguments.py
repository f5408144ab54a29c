"""The full signature of `run`, which accepts every command-line option as a keyword argument."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bench.data.options import ReadOptions, WindowOptions
from bench.running.options import RunOptions
from bench.running.specs.selection import ForecasterSelection
from bench.running.specs.settings import Grid
from bench.support.options import iterate_flags
from forecasters.registry import DEFAULT_FORECASTERS


@dataclass(frozen=True)
class RunArguments(RunOptions, WindowOptions, ReadOptions):
    """A dataclass whose constructor has the signature of `run`."""

    dataset: Any = "jet"
    forecasters: ForecasterSelection = DEFAULT_FORECASTERS
    _: KW_ONLY
    settings: Mapping[str, object] | None = None
    tune: Grid | None = None
    test: Any = None
    validation: Any = None


def copy_signature[**P, R](template: Callable[P, object]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Return a decorator that gives a function the parameters of `template`, and lists the options in its docstring.

    Editors and `help` then show each option that the function accepts as `**options`.
    """

    def decorate_function(function: Callable[..., R]) -> Callable[P, R]:
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(template).parameters.values()
        ]
        function.__signature__ = inspect.signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        option_lines = [f"{name}: {flag.help_text}" for name, flag, _ in iterate_flags(RunArguments)]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *option_lines])
        return function

    return decorate_function
