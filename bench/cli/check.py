"""`check`: test that a forecaster follows the interface."""

from argparse import ArgumentParser

from bench.cli.arguments import add_settings_option, parse_assignments
from bench.support.console import print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the forecaster and --set to `parser`."""
    parser.add_argument("forecaster", help="a name, FILE.py:Class or package.module:Class")
    add_settings_option(parser)


def execute_command(forecaster: str, settings: list[str]) -> int:
    """Print each conformance check of `forecaster` with `settings`, and return 1 if any failed, else 0."""
    from bench.running.conformance import SAVING_RULE, check_conformance
    from bench.running.execution.workers import WorkerPool
    from bench.running.specs.forecaster_spec import resolve_specs

    has_failures = False
    with WorkerPool() as workers:
        for spec in resolve_specs(forecaster, parse_assignments("--set", settings), workers):
            for rule, problem in check_conformance(spec, workers).items():
                if not problem:
                    print_result(f"ok   {spec.name}: {rule}")
                elif rule == SAVING_RULE:
                    print_result(f"note {spec.name}: with --save-models it is {problem}")
                else:
                    print_result(f"FAIL {spec.name}: {rule}: {problem}")
                    has_failures = True
    return int(has_failures)
