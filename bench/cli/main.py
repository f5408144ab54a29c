"""The entry point: parses a command line, runs the command and returns its exit status."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence

from bench.support.console import print_status
from bench.support.errors import InputError

COMMANDS = {
    "run": "fit and score forecasters, and write a report",
    "sweep": "repeat a run over k, p, training size, noise or a setting",
    "list": "show the built-in forecasters and data sets",
    "data": "inspect or export a data set",
    "check": "test that a forecaster follows the interface",
    "score": "score forecasts made elsewhere on the same windows",
    "forecast": "continue a data set with a saved forecaster",
    "report": "rebuild or merge reports, without refitting",
    "verify": "refit a report's forecasters and compare every number",
    "cache": "show or clear the simulated flows and finished fits",
}
DESCRIPTION = """Find which method forecasts a flow best: each sees k snapshots, predicts the next p,
and is scored on the same test windows."""
EXAMPLES = """examples:
  python -m bench run --forecasters cnn,dmd,pod        a built-in jet, simulated on first use
  python -m bench run --dataset wake.mat --axes cyxt   your own array
  python -m bench data info 'piv/*.vec'                check how files are read
  python -m bench run --forecasters pod,mine.py:Mine   your own forecaster
  python -m bench run --dataset kolmogorov --forecasters mine.py:Mine --leaderboard
                                                       and among the published methods
  python -m bench sweep --vary k=5,10,20               the effect of the history's length

Exit status: 0 if nothing failed, 1 if a forecaster or a check failed, 2 for bad input."""


def start() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # The libraries create many long-lived objects; garbage collection would spend over a second scanning them.
    gc.set_threshold(50_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    """Run the command line `argv`, which excludes the program name, and return its exit status."""
    parser = _create_parser(argv[0] if argv else "")
    options = vars(parser.parse_args(argv))
    execute_command = options.pop("execute_command")
    try:
        return execute_command(**options) or 0
    except (InputError, OSError, MemoryError) as error:
        print_status(f"error: {str(error) or 'out of memory'}")
        return 2
    except KeyboardInterrupt:
        print_status("Interrupted. The same command continues from here.")
        return 130


def _create_parser(selected_command: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments of only `selected_command`, so that `--help` and `list` import little."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "python -m bench", description=DESCRIPTION, epilog=EXAMPLES, formatter_class=formatter
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", title="commands")
    for name, help_text in COMMANDS.items():
        epilog = EXAMPLES if name == "run" else None
        subparser = subparsers.add_parser(
            name, help=help_text, description=help_text, epilog=epilog, formatter_class=formatter
        )
        if name == selected_command:
            module = importlib.import_module(f"bench.cli.{name}")
            subparser.set_defaults(execute_command=module.execute_command)
            module.add_arguments(subparser)
    return parser
