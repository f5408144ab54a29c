"""Repeating a comparison over the values of options and settings, on fixed test targets."""

import math
from collections.abc import Iterator
from dataclasses import replace

from bench.running.specs.comparison import Comparison
from bench.running.specs.settings import MAX_COMBINATION_COUNT, Grid, expand_grid, parse_grid, split_grid
from bench.support.errors import InputError

SWEEPABLE_OPTIONS = ("k", "p", "train_windows", "noise")


def iterate_sweep_steps(base: Comparison, vary: Grid) -> Iterator[Comparison]:
    """Yield a copy of `base` for each combination of the window options and settings, such as "pod.rank", in `vary`.

    The axis of tables and figures is the first window option or, without one, each forecaster's first setting.
    """
    setting_grids = split_grid(_parse_sweep_grid(vary))
    option_grid = setting_grids.pop("", {})
    option_combinations = expand_grid(option_grid)
    configs = [base.dataset_spec.config.override_options(**options) for options in option_combinations]
    test_span = (max(config.k for config in configs), max(config.p for config in configs))
    initial_settings = {name: values[0] for grid in setting_grids.values() for name, values in grid.items()}
    variants = [
        (forecaster_name, settings)
        for forecaster_name, grid in setting_grids.items()
        for settings in expand_grid(grid)
    ]
    for options, config in zip(option_combinations, configs, strict=True):
        dataset_spec = base.dataset_spec
        if option_grid:
            dataset_spec = dataset_spec._replace(config=replace(config, test_span=test_span))
        # The first step runs every forecaster. Later steps run only the one whose settings they change.
        for index, (forecaster_name, settings) in enumerate(variants or [("", {})]):
            axis_name, axis_value = next(iter((options or settings).items()))
            yield replace(
                base,
                dataset_spec=dataset_spec,
                settings={**base.settings, **initial_settings, **settings},
                sweep=axis_name,
                sweep_value=str(axis_value),
                swept_settings=tuple(initial_settings),
                only_forecaster=forecaster_name if index else "",
            )


def _parse_sweep_grid(vary: Grid) -> dict[str, list[object]]:
    """Return `vary` as lists, with underscores in option names. Raise InputError for an invalid name or grid size."""
    grid = {}
    for name, values in parse_grid(vary).items():
        if "." not in name:
            name = name.replace("-", "_")
            if name not in SWEEPABLE_OPTIONS:
                raise InputError(
                    f"--vary {name}: write NAME=A,B,C with k, p, train-windows, noise or a setting such as pod.rank"
                )
        grid[name] = values
    combination_count = math.prod(map(len, grid.values())) if grid else 0
    if not 0 < combination_count <= MAX_COMBINATION_COUNT:
        raise InputError(
            f"a sweep takes from 1 to {MAX_COMBINATION_COUNT} combinations of values, not {combination_count}"
        )
    return grid
