"""`data info` and `data export`: show how a data set is read, or write it to a file."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from bench.cli.arguments import add_card_options, add_dataset_argument
from bench.support.console import print_result
from bench.support.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommands `info` and `export` to `parser`."""
    subparsers = parser.add_subparsers(required=True, metavar="ACTION", dest="action")
    help_text = "show how a data set is interpreted"
    info_parser = subparsers.add_parser("info", help=help_text, description=help_text)
    add_dataset_argument(info_parser)
    info_parser.add_argument(
        "--preview", type=Path, metavar="FILE.png", help="plot the first, middle and last snapshot"
    )
    add_card_options(info_parser)
    help_text = "write the snapshots that `run` sees, as (t, y, x, c)"
    export_parser = subparsers.add_parser("export", help=help_text, description=help_text)
    add_dataset_argument(export_parser)
    export_parser.add_argument(
        "output_path", type=Path, metavar="FILE", help=".npy; with --windows, .npz or .mat"
    )
    export_parser.add_argument(
        "--windows", action="store_true", help="write training data and test histories, for `score`"
    )
    add_card_options(export_parser)


def execute_command(action: str, dataset: list[str], **options: Any) -> None:
    """Run the subcommand `action`, "info" or "export", on `dataset` with its parsed `options`."""
    if action == "info":
        _print_dataset_info(dataset, **options)
    else:
        _export_dataset(dataset, **options)


def _print_dataset_info(
    dataset_arguments: list[str], preview: Path | None, save_card: Path | None, **options: Any
) -> None:
    from bench.cli.common import list_input_paths, resolve_single_config, save_card_on_success
    from bench.data import description
    from bench.data.dataset import load_dataset, require_options_used
    from bench.data.outlier_check import check_outliers
    from bench.data.task import make_task
    from bench.support.outputs import validate_output_path

    config = resolve_single_config(dataset_arguments, options)
    if preview:
        validate_output_path(preview, (".png", ".pdf", ".svg"), list_input_paths(dataset_arguments, config))
    with save_card_on_success(save_card, dataset_arguments, [config]):
        dataset = load_dataset(config)
        require_options_used(config, dataset)
        print_result(
            *description.describe_dataset(dataset, list_all_names=True), *description.describe_ranges(dataset)
        )
        try:
            task = make_task(config, dataset)
            print_result(*description.describe_windows(task, check_outliers(task)))
        except InputError as error:
            print_result(
                *description.describe_unsplit_suspects(dataset, config),
                f"  cannot be benchmarked as it is: {error}",
            )
    if preview:
        from bench.report.figures.preview import draw_preview

        draw_preview(dataset, preview)


def _export_dataset(
    dataset_arguments: list[str], output_path: Path, windows: bool, save_card: Path | None, **options: Any
) -> None:
    from bench.cli.common import list_input_paths, resolve_single_config, save_card_on_success
    from bench.data.dataset import load_dataset, require_options_used
    from bench.data.description import describe_dataset
    from bench.data.export import export_snapshots, export_windows
    from bench.support.outputs import validate_output_path

    config = resolve_single_config(dataset_arguments, options)
    suffixes = (".npz", ".mat") if windows else (".npy",)
    validate_output_path(output_path, suffixes, list_input_paths(dataset_arguments, config))
    with save_card_on_success(save_card, dataset_arguments, [config]):
        dataset = load_dataset(config)
        require_options_used(config, dataset)
        print_result(*describe_dataset(dataset))
        if windows:
            export_windows(config, dataset, output_path)
        else:
            export_snapshots(config, dataset, output_path)
    print_result(f"Wrote {output_path}")
