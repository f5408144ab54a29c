"""Write docs/api.md from the docstrings of the public API."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import bench
from bench.store.saved_model import FittedModel
from forecasters import BadSetting, Capabilities, Forecaster, Layout, NotApplicable, Windows
from forecasters.adapters import PodRegressor
from forecasters.network import TorchForecaster

INTRODUCTION = """# Python API

Look up the arguments of a function or class here. A typical program runs a comparison and reads its ranking:

```python
import bench

results = bench.run("cylinder", "pod,dmd", settings={"pod.rank": 16})
print(results.ranking)
```

This page is generated from the docstrings by `python docs/scripts/reference.py`."""
FUNCTION_NAMES = ("run", "sweep", "score", "read_results", "verify", "load", "forecast", "modes")
CLASSES = {
    "bench.Results": (bench.Results, "ranking scores rollouts against only fitted modes write"),
    "What `bench.load` returns": (FittedModel, "predict save"),
    "bench.InputError": (bench.InputError, ""),
    "forecasters.Forecaster": (Forecaster, "fit predict sample free_run_forcing check memory summary state"),
    "forecasters.Capabilities": (Capabilities, ""),
    "forecasters.Windows": (Windows, "past future known_inputs known_fields scored batches kept"),
    "forecasters.Layout": (Layout, "shape space"),
    "forecasters.NotApplicable": (NotApplicable, ""),
    "forecasters.BadSetting": (BadSetting, ""),
    "forecasters.network.TorchForecaster": (TorchForecaster, "build"),
    "forecasters.adapters.PodRegressor": (PodRegressor, "regressor"),
}
"""Each section's title, with its class and the names of the methods and properties to document."""
CLASSES_WITH_ATTRIBUTES = (Forecaster, Capabilities, Windows, Layout, PodRegressor)


def parse_definition(function_or_class):
    """Return the syntax tree of the definition of `function_or_class`."""
    return ast.parse(textwrap.dedent(inspect.getsource(function_or_class))).body[0]


def format_signature(function) -> str:
    """Return the name and parameters of `function` as they are written, without `self` or annotations."""
    definition = parse_definition(function)
    definition.args.args = [argument for argument in definition.args.args if argument.arg != "self"]
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{definition.name}({ast.unparse(definition.args)})"


def format_attributes(documented_class: type) -> str:
    """Return a Markdown list of the attributes of `documented_class` whose assignment has a docstring."""
    items = []
    for statement, following in itertools.pairwise(parse_definition(documented_class).body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            items.append(f"- `{target.id}`: {' '.join(following.value.value.split())}")
    return "\n".join(items)


def iterate_paragraphs() -> Iterator[str]:
    """Yield the headings and paragraphs of the page."""
    yield INTRODUCTION
    for name in FUNCTION_NAMES:
        function = getattr(bench, name)
        text = re.sub(r"^(\w+): ", r"- `\1`: ", inspect.getdoc(function), flags=re.MULTILINE)
        yield from (f"## bench.{name}", f"`{format_signature(function)}`", text)
    for title, (documented_class, member_names) in CLASSES.items():
        yield from (f"## {title}", inspect.getdoc(documented_class))
        if documented_class in CLASSES_WITH_ATTRIBUTES:
            yield format_attributes(documented_class)
        for name in member_names.split():
            member = getattr(documented_class, name)
            yield f"### `{format_signature(member) if inspect.isfunction(member) else name}`"
            yield inspect.getdoc(member)


def render_page() -> str:
    """Return the Markdown of docs/api.md."""
    return "\n\n".join(iterate_paragraphs()) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "api.md").write_text(render_page(), "utf-8")
