"""`run`, `sweep` and `score`, which turn options into results and write them to the output directory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bench.api.arguments import RunArguments, copy_signature
from bench.api.results import Results, commit_results, create_directory_update, to_public_results
from bench.data.assembly.file_discovery import list_source_files
from bench.data.config import DatasetSpec, is_card, resolve_dataset_specs
from bench.data.holdout import HoldoutDatasets
from bench.data.options import ReadOptions
from bench.data.well_protocol import FIXED_OPTIONS, resolve_well_splits
from bench.running.external import ExternalForecasts
from bench.running.options import RunOptions
from bench.running.runner import Runner
from bench.running.specs.comparison import Comparison
from bench.running.specs.metric_spec import resolve_scoring_spec
from bench.running.specs.selection import ForecasterSelection
from bench.running.specs.settings import Grid
from bench.running.specs.sweeps import iterate_sweep_steps
from bench.support.errors import InputError
from bench.support.options import select_options
from bench.support.validation import validate_as
from forecasters.registry import DEFAULT_FORECASTERS

Settings = Mapping[str, object] | None


@copy_signature(RunArguments)
def run(
    dataset: Any = "jet",
    forecasters: ForecasterSelection = DEFAULT_FORECASTERS,
    *,
    settings: Settings = None,
    **options: Any,
) -> Results:
    """Fit `forecasters` on `dataset`, score them on the same test windows, and return the `Results`.

    `dataset` is a built-in name, a path, a card, a NumPy array or an xarray object, or a list of these. `forecasters`
    are names or instances. `settings` fixes their settings, as in {"pod.rank": 64}, and `tune` selects settings on
    validation windows, as in {"pod.rank": [8, 64]}. `test` is one or several other data sets to score on, and
    `validation` is one to validate on. No report is written without `out`. Invalid input raises `InputError`.

    The other `options` are those of the command line. An omitted option takes the card's value, if it has one.
    """
    return _run_comparisons(_create_comparisons(dataset, forecasters, settings, options), options)


def sweep(
    vary: str | Grid,
    values: Sequence[object] = (),
    dataset: Any = "jet",
    forecasters: ForecasterSelection = DEFAULT_FORECASTERS,
    *,
    settings: Settings = None,
    **options: Any,
) -> Results:
    """Repeat `run` with `vary` set to each of `values`, and return the combined `Results`.

    `vary` is "k", "p", "train_windows", "noise" or a setting such as "pod.rank". To run every combination of several,
    pass a dictionary from their names to their values as `vary`, and omit `values`. `dataset`, `forecasters`,
    `settings` and `options` are as for `run`.
    """
    if not isinstance(vary, str) and len(values):
        raise InputError("with a dictionary to vary, pass the data as dataset=")
    grid = {vary: values} if isinstance(vary, str) else vary
    comparisons = _create_comparisons(dataset, forecasters, settings, options)
    return _run_comparisons(
        [step for comparison in comparisons for step in iterate_sweep_steps(comparison, grid)], options
    )


def score(
    forecasts: str | os.PathLike[str],
    dataset: Any = "jet",
    forecasters: ForecasterSelection = "persistence",
    *,
    label: str | None = None,
    deterministic: bool = False,
    settings: Settings = None,
    **options: Any,
) -> Results:
    """Score the file `forecasts`, which another program wrote, together with `forecasters`, and return the `Results`.

    `forecasts` is a .npy, .npz or .mat file with a forecast for each test window of `dataset`. `label` names its row,
    and defaults to the file's stem. It counts as one seed of a random method, unless `deterministic` is true.
    `dataset`, `forecasters`, `settings` and `options` are as for `run`.
    """
    external_forecasts = ExternalForecasts(Path(forecasts), label or Path(forecasts).stem, deterministic)
    comparisons = _create_comparisons(dataset, forecasters, settings, options)
    if any(len(comparison.holdouts) > 1 for comparison in comparisons):
        raise InputError("one file holds the forecasts of one --test data set")
    return _run_comparisons(
        [replace(comparison, external=external_forecasts) for comparison in comparisons], options
    )


def _create_comparisons(
    dataset: Any, forecasters: ForecasterSelection, settings: Settings, options: dict[str, Any]
) -> list[Comparison]:
    """Return a comparison for each data set in `dataset`, from the arguments of `run`."""
    run_option_names = {"tune", "test", "validation", *(field.name for field in fields(RunOptions))}
    dataset_options = {name: value for name, value in options.items() if name not in run_option_names}
    dataset_specs = resolve_dataset_specs(dataset, dataset_options)
    if not dataset_specs:
        raise InputError("no data set is named")
    test_specs = _resolve_holdout_specs(options.get("test"), "test", dataset_options)
    validation_specs = _resolve_holdout_specs(options.get("validation"), "validation", dataset_options)
    if len(validation_specs) > 1 or (validation_specs and not test_specs):
        raise InputError("--validation names one data set, and needs --test to name another")
    if validation_specs and options.get("split"):
        raise InputError("--split has no effect with --validation and --test; leave it out")
    run_options = validate_as(RunOptions, select_options(RunOptions, options))
    comparisons = []
    for dataset_spec in dataset_specs:
        if run_options.protocol or (dataset_spec.config.protocol and not options.get("test")):
            if fixed_options := [name for name in FIXED_OPTIONS if options.get(name) not in (None, [])]:
                raise InputError(f"--protocol well sets {fixed_options[0]} itself; leave that option out")
            dataset_spec, *holdout_specs = resolve_well_splits(dataset_spec)
            holdouts = [HoldoutDatasets(*(_inherit_inputs(spec, dataset_spec) for spec in holdout_specs))]
            config = replace(
                dataset_spec.config,
                metric=("vrmse", *dataset_spec.config.metric),
                rank_by=dataset_spec.config.rank_by or "vrmse",
            )
        else:
            config = dataset_spec.config
            validation_spec = _inherit_inputs(validation_specs[0], dataset_spec) if validation_specs else None
            holdouts = [
                HoldoutDatasets(validation_spec, _inherit_inputs(test_spec, dataset_spec))
                for test_spec in test_specs
            ]
        scoring = resolve_scoring_spec(
            [*config.metric, *run_options.metric], run_options.rank_by or config.rank_by, run_options.members
        )
        dataset_spec = dataset_spec._replace(config=replace(config, metric=(), rank_by=""))
        tuning_grid = options.get("tune") or {}
        comparisons.append(
            Comparison(
                dataset_spec,
                forecasters,
                settings or {},
                tuning_grid,
                tuple(holdouts) or (HoldoutDatasets(),),
                scoring=scoring,
            )
        )
    return comparisons


def _inherit_inputs(holdout_spec: DatasetSpec, training_spec: DatasetSpec) -> DatasetSpec:
    """Return `holdout_spec` with the known inputs of `training_spec`, unless it declares its own, and no metrics."""
    inputs = holdout_spec.config.inputs or training_spec.config.inputs
    return holdout_spec._replace(config=replace(holdout_spec.config, inputs=inputs, metric=(), rank_by=""))


def _resolve_holdout_specs(argument: Any, role: str, options: dict[str, object]) -> list[DatasetSpec]:
    """Return the uniquely named data sets in `argument`, the value of the option `role` ("test" or "validation").

    Files are read with the command's `options`, and a card with its own. In-memory data is named `role`.
    """
    if argument is None:
        return []
    read_options = select_options(ReadOptions, options | {"name": None})
    dataset_specs: list[DatasetSpec] = []
    for item in argument if isinstance(argument, list | tuple) else [argument]:
        dataset_specs += resolve_dataset_specs(item, {} if is_card(item) else read_options)
    names = [
        role if dataset_spec.data is not None else dataset_spec.config.name for dataset_spec in dataset_specs
    ]
    names = [f"{name} {index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names)]
    return [
        dataset_spec._replace(config=replace(dataset_spec.config, name=name))
        for dataset_spec, name in zip(dataset_specs, names, strict=True)
    ]


def _run_comparisons(comparisons: list[Comparison], options: dict[str, object]) -> Results:
    """Run `comparisons` with the `RunOptions` in `options`, and write the results to `out` if that is set."""
    run_options = validate_as(RunOptions, select_options(RunOptions, options))
    if run_options.threshold != RunOptions.threshold and not (run_options.rollout or run_options.protocol):
        raise InputError("--threshold has no effect without --rollout; leave it out")
    configs = [comparison.dataset_spec.config for comparison in comparisons]
    if options.get("noise_seed") and not any(config.noise for config in configs):
        raise InputError("--noise-seed has no effect without --noise; leave it out")
    if not run_options.out:
        if run_options.save_models or run_options.save_forecasts:
            raise InputError("save_models and save_forecasts need an output directory: pass out")
        with Runner(run_options) as runner:
            runner.plan_comparisons(comparisons)
            return to_public_results(runner.run_jobs(), runner.fitted_model_loaders)
    update = create_directory_update(Path(run_options.out))
    update.require_inputs_preserved(_iterate_input_paths(comparisons))
    with Runner(run_options, update.staging_directory) as runner:
        runner.plan_comparisons(comparisons)
        with update.open_staging():
            results = to_public_results(runner.run_jobs(), runner.fitted_model_loaders)
            commit_results(results, update, run_options.figures)
    return results


def _iterate_input_paths(comparisons: list[Comparison]) -> Iterator[Path]:
    """Yield the files of every training, validation and test data set in `comparisons`."""
    for comparison in comparisons:
        for holdout in comparison.holdouts:
            for dataset_spec in (comparison.dataset_spec, *holdout):
                if dataset_spec:
                    yield from list_source_files(dataset_spec.config)
