"""`report`: rebuild or merge reports, without refitting."""

import re
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from bench.cli.arguments import DEFAULT_OUTPUT_DIRECTORY

LABEL_SEPARATOR_PATTERN = re.compile(r",(?![^(]*\))")
"""A comma outside parentheses, as a label may contain commas inside them."""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the input directories, the output directory and the report's options to `parser`."""
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR")
    help_text = f"the output directory (DIR itself; for several, {DEFAULT_OUTPUT_DIRECTORY})"
    parser.add_argument("--out", type=Path, metavar="DIR", help=help_text)
    parser.add_argument(
        "--show", nargs="+", metavar="A,B", help="only these methods, and persistence; needs --out"
    )
    parser.add_argument(
        "--against", metavar="NAME", help="tabulate this method's paired difference to each other one"
    )
    parser.add_argument("--no-figures", action="store_false", dest="figures", help="write only the tables")


def execute_command(
    directories: list[Path], out: Path | None, show: list[str] | None, against: str | None, figures: bool
) -> None:
    """Merge the results in `directories`, and write their report to `out`. Failed runs do not fail this command."""
    from bench.api.results import require_no_data_loss, to_public_results
    from bench.cli.common import print_summary
    from bench.store.merge import merge_results
    from bench.store.method_filter import require_methods
    from bench.store.provenance import capture_environment
    from bench.store.result_files import read_stored_results

    results = to_public_results(merge_results([read_stored_results(directory) for directory in directories]))
    is_merge = len(directories) > 1
    if show:
        methods = [name.strip() for argument in show for name in LABEL_SEPARATOR_PATTERN.split(argument)]
        results = results.only(*methods)
    if against:
        require_methods(results, [against])
        results = replace(results, reference_method=against)
    if is_merge or show or against:  # the recorded commands alone would not reproduce this report
        results = replace(results, environments=[*results.environments, capture_environment()])
    if is_merge and not out:
        require_no_data_loss(results, DEFAULT_OUTPUT_DIRECTORY)
    output_directory = out or (DEFAULT_OUTPUT_DIRECTORY if is_merge else directories[0])
    results.write(output_directory, figures)
    print_summary(results, output_directory)
