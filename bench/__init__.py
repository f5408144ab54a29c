"""A benchmark for short-term forecasts of fluid flows. Start with `bench.run`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.api.comparisons import run, score, sweep
    from bench.api.models import forecast, load, modes
    from bench.api.results import Results, read_results
    from bench.api.verification import verify
    from bench.support.errors import InputError

__all__ = [
    "InputError",
    "Results",
    "forecast",
    "load",
    "modes",
    "read_results",
    "run",
    "score",
    "sweep",
    "verify",
]
_NAMES_BY_MODULE = {
    "api.comparisons": ("run", "score", "sweep"),
    "api.results": ("Results", "read_results"),
    "api.verification": ("verify",),
    "api.models": ("forecast", "load", "modes"),
    "support.errors": ("InputError",),
}


def __getattr__(name: str) -> Any:
    """Import the public `name` on first use, so that `--help` does not import NumPy."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"bench.{module}"), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
