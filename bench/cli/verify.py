"""`verify`: refit a report's forecasters and compare every number."""

from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the results directory and --forecasters to `parser`."""
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("--forecasters", metavar="A,B", help="refit only these")


def execute_command(directory: Path, forecasters: str | None) -> int:
    """Verify the comma-separated `forecasters`, or all, in `directory`; return 0 if every check passed, else 1."""
    from bench.api.verification import verify

    return int(not verify(directory, forecasters.split(",") if forecasters else None))
