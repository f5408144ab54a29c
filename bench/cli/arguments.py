"""Command-line arguments that several commands share."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

from bench.data.options import ReadOptions, WindowOptions
from bench.running.options import RunOptions
from bench.support.errors import InputError
from bench.support.options import iterate_flags

DATASET_HELP = "a built-in name, a file, a directory, a quoted pattern, or a .toml card from --save-card"
ASSIGNMENT_EXAMPLES = {
    "--set": "pod.rank=64",
    "--tune": "pod.rank=8,64",
    "--vary": "k=5,10",
    "--future": "a=0,0.5,1",
}
DEFAULT_OUTPUT_DIRECTORY = Path("reports/latest")


def add_options(parser: ArgumentParser, options_class: type) -> None:
    """Add the flags of the dataclass `options_class` to `parser`, in a group titled with its docstring.

    An omitted option parses as None, so that it does not override a card's value.
    """
    group = parser.add_argument_group((options_class.__doc__ or "").lower())
    for name, flag, default in iterate_flags(options_class):
        option = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        if flag.metavar:
            default_text = ",".join(map(str, default)) if isinstance(default, tuple) else default
            help_text = f"{flag.help_text} ({default_text})" if default_text else flag.help_text
            repetition: dict[str, Any] = (
                {"action": "extend", "type": lambda text: text.split(",")} if flag.is_repeatable else {}
            )
            group.add_argument(option, metavar=flag.metavar, help=help_text, **repetition)
        else:
            action: Any = "store_true" if default is False else BooleanOptionalAction
            group.add_argument(option, action=action, help=flag.help_text)


def add_dataset_argument(parser: ArgumentParser) -> None:
    """Add the positional DATASET to `parser`, for a command that takes one data set."""
    parser.add_argument("dataset", nargs="+", metavar="DATASET", help=DATASET_HELP)


def add_card_options(parser: ArgumentParser) -> None:
    """Add --save-card, and every option that a card stores, to `parser`."""
    parser.add_argument(
        "--save-card",
        type=Path,
        metavar="FILE.toml",
        help="save the data's options in a card: a file to pass as the data set next time",
    )
    add_options(parser, ReadOptions)
    add_options(parser, WindowOptions)


def add_settings_option(parser: ArgumentParser) -> None:
    """Add --set to `parser`. Its values, in `settings`, are for `parse_assignments`."""
    help_text = "fix a setting, as in pod.rank=64; may be repeated"
    parser.add_argument(
        "--set", action="append", default=[], dest="settings", metavar="NAME.SETTING=VALUE", help=help_text
    )


def parse_assignments(option: str, assignments: list[str]) -> dict[str, str]:
    """Return the NAME=VALUE `assignments` of the repeatable `option` as a dictionary.

    Raise InputError if one has no "=", or if a name has two values. For --set, the last value wins instead.
    """
    values: dict[str, str] = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"{option} {assignment}: write NAME=VALUE, as in {ASSIGNMENT_EXAMPLES[option]}")
        if values.get(name, value) != value and option != "--set":
            raise InputError(f"{option} names {name} twice; list all its values in one")
        values[name] = value
    return values


def add_comparison_options(parser: ArgumentParser, default_forecasters: str) -> None:
    """Add the options of `run`, `sweep` and `score` to `parser`, with `default_forecasters` for --forecasters."""
    parser.add_argument(
        "--dataset", nargs="+", default=["jet"], help=f"{DATASET_HELP}; a,b runs several (jet)"
    )
    parser.add_argument(
        "--forecasters",
        default=default_forecasters,
        metavar="A,B",
        help=f"names from `list` or FILE.py:Class, each optionally prefixed with LABEL= ({default_forecasters})",
    )
    add_settings_option(parser)
    help_text = "choose a setting on validation windows, as in pod.rank=8,64; repeat it for a grid"
    parser.add_argument("--tune", action="append", default=[], metavar="NAME.SETTING=A,B,C", help=help_text)
    help_text = "score on the whole of another data set, and fit on --dataset; may be repeated"
    parser.add_argument("--test", action="append", nargs="+", default=[], metavar="DATASET", help=help_text)
    parser.add_argument(
        "--validation", nargs="+", metavar="DATASET", help="with --test, validate on another data set too"
    )
    add_card_options(parser)
    add_options(parser, RunOptions)
    parser.set_defaults(out=DEFAULT_OUTPUT_DIRECTORY)
