"""Selection of the methods that a report shows."""

from collections.abc import Sequence
from dataclasses import replace

from bench.store.records import compute_run_key
from bench.store.results import StoredResults
from bench.support.errors import InputError


def require_methods(results: StoredResults, names: Sequence[str]) -> None:
    """Raise InputError unless each of `names` is a label or a forecaster name in `results`."""
    if unknown_names := set(names) - {*results.runs.label, *results.runs.forecaster}:
        raise InputError(
            f"there is no method {min(unknown_names)}; the results have {', '.join(results.runs.label.unique())}"
        )


def select_methods[R: StoredResults](results: R, names: Sequence[str]) -> R:
    """Return `results` with only the methods `names` and persistence, the baseline of every skill.

    The other labels are added to `excluded_labels`, so that the report can state them.
    """
    require_methods(results, names)
    runs = results.runs
    forecaster_names = [*(set(names) - set(runs.label)), "persistence"]
    is_selected = runs.label.isin(names) | runs.forecaster.isin(forecaster_names)
    excluded_keys = {
        compute_run_key(run.task, run.label, run.seed) for run in runs[~is_selected].itertuples()
    }
    return replace(
        results,
        runs=runs[is_selected].reset_index(drop=True),
        metrics=results.metrics[results.metrics.label.isin(runs.label[is_selected])].reset_index(drop=True),
        run_configs={
            key: run_config for key, run_config in results.run_configs.items() if key not in excluded_keys
        },
        arrays={
            name: array
            for name, array in results.arrays.items()
            if name.partition("/")[0] not in excluded_keys
        },
        excluded_labels=tuple(sorted({*results.excluded_labels, *runs.label[~is_selected]})),
    )
