"""Steps that several commands share. `dataset_arguments` are always the command-line values of one DATASET."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.cli.arguments import parse_assignments
from bench.data.assembly.file_discovery import list_source_files
from bench.data.config import DatasetConfig, create_config_from_files, resolve_dataset_specs, write_card
from bench.running.options import RunOptions
from bench.support.console import print_result
from bench.support.errors import InputError
from bench.support.outputs import validate_output_path

if TYPE_CHECKING:
    from bench.api.results import Results


def parse_dataset(dataset_arguments: list[str]) -> str | DatasetConfig:
    """Return `dataset_arguments` as the API takes them. Several, as from a shell glob, form one data set."""
    return (
        dataset_arguments[0] if len(dataset_arguments) == 1 else create_config_from_files(dataset_arguments)
    )


def resolve_configs(dataset_arguments: list[str], options: dict[str, object]) -> list[DatasetConfig]:
    """Return the configuration of each data set in `dataset_arguments`, with `options` applied."""
    return [
        dataset_spec.config
        for dataset_spec in resolve_dataset_specs(parse_dataset(dataset_arguments), options)
    ]


def resolve_single_config(dataset_arguments: list[str], options: dict[str, object]) -> DatasetConfig:
    """Return the configuration for `dataset_arguments` and `options`. Raise InputError unless there is exactly one."""
    configs = resolve_configs(dataset_arguments, options)
    if len(configs) != 1:
        raise InputError("this command takes one data set; separate the files of one with spaces, not commas")
    return configs[0]


def list_input_paths(dataset_arguments: list[str], config: DatasetConfig) -> list[Path]:
    """Return the paths that a command reads: `dataset_arguments`, which may name a card, and the files of `config`."""
    return [*map(Path, dataset_arguments), *list_source_files(config)]


@contextmanager
def save_card_on_success(
    path: Path | None, dataset_arguments: list[str], configs: list[DatasetConfig]
) -> Iterator[None]:
    """Validate the card's `path`, if any, on entry, and write the only one of `configs` to it if the block succeeds."""
    if path:
        if len(configs) != 1:
            raise InputError(f"--save-card writes one data set, not {len(configs)}")
        validate_output_path(path, (".toml",), list_input_paths(dataset_arguments, configs[0]))
    yield
    if path:
        write_card(configs[0], path)


def run_comparison(
    api_function: Callable[..., Results],
    dataset: list[str],
    forecasters: str,
    settings: list[str],
    tune: list[str],
    test: list[list[str]],
    validation: list[str] | None,
    save_card: Path | None,
    **options: Any,
) -> int:
    """Call `api_function` (`run`, `sweep` or `score`) with the parsed options, and print its results.

    Return the exit status: 1 if a forecaster failed, else 0.
    """
    dataset_options = {
        name: value for name, value in options.items() if name not in RunOptions.__dataclass_fields__
    }
    with save_card_on_success(save_card, dataset, resolve_configs(dataset, dataset_options)):
        results = api_function(
            dataset=parse_dataset(dataset),
            forecasters=forecasters,
            settings=parse_assignments("--set", settings),
            tune=parse_assignments("--tune", tune),
            test=list(map(parse_dataset, test)),
            validation=validation and parse_dataset(validation),
            **options,
        )
    print_summary(results, Path(options["out"]))
    return int(results.has_failures)


def print_summary(results: Results, output_directory: Path) -> None:
    """Print the summary of `results`, and the path of the HTML report in `output_directory`."""
    print_result("", repr(results), "", f"Report: {output_directory / 'report.html'}")
