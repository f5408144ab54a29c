"""`load`, `forecast` and `modes`, which operate on a fitted model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.data.assembly.file_discovery import list_source_files
from bench.data.config import resolve_dataset_specs
from bench.data.description import describe_dataset
from bench.data.options import ReadOptions
from bench.data.paraview import write_pvd
from bench.data.xarray_labels import XarrayLabels
from bench.running.inference.compatibility import load_compatible_dataset
from bench.running.inference.forecast import forecast_continuation
from bench.running.specs.forecaster_spec import ForecasterSpec
from bench.running.specs.selection import resolve_target
from bench.store.saved_model import FittedModel, load_fitted_model
from bench.support.console import print_result
from bench.support.errors import InputError
from bench.support.options import select_options
from bench.support.outputs import validate_output_path, write_output_atomically
from forecasters.core.interface import Forecaster
from forecasters.modal.linear import ModalForecaster
from forecasters.modal.spectra import compute_dmd_spectrum, compute_pod_energy_fractions

ModelOrPath = FittedModel | str | os.PathLike[str]
PluginReference = str | type[Forecaster] | None
INTERVAL_SUFFIXES = (".nc", ".pvd")
"""The output formats that can hold prediction intervals."""
ENSEMBLE_SUFFIXES = (".nc", ".npy")
"""The output formats that can hold ensemble members."""
OUTPUT_SUFFIXES = (*INTERVAL_SUFFIXES, ".npy", ".gif")


def load(path: str | os.PathLike[str], forecaster: PluginReference = None) -> FittedModel:
    """Return the fitted model that `run --save-models` wrote to `path`, for its `predict` or for `bench.forecast`.

    For a plug-in, pass its class or "FILE.py:Class" as `forecaster`. The file itself cannot run any code.
    """
    if isinstance(forecaster, str):
        return load_fitted_model(Path(path), ForecasterSpec("", resolve_target(forecaster)).load_class())
    return load_fitted_model(Path(path), forecaster)


def forecast(
    model: ModelOrPath,
    dataset: Any,
    *,
    steps: int | None = None,
    interval: float | None = None,
    sample: int | None = None,
    members: int | None = None,
    future: Mapping[str, Any] | None = None,
    forecaster: PluginReference = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Forecast the snapshots that follow the last one of `dataset`, and return them as an xarray data set.

    `model` is a fitted model, or the path of a saved one; `forecaster` is then as for `load`. `steps` is the number of
    snapshots: p by default, and more by autoregressive rollout. `interval`, such as 0.9, adds prediction intervals with
    that coverage, as NAME_low and NAME_high. `sample` is a seed that draws one possible continuation, with the forcing
    of free runs. `members` gives that many members of a forecaster with an ensemble, along the dimension `member`, with
    `sample` as their seed. `future` maps each known input to its future values. `out` is a .npy, .nc, .pvd or .gif file
    to write. The `options` are those of `run` that say how to read `dataset`.
    """
    dataset_specs = resolve_dataset_specs(dataset, options)
    if len(dataset_specs) != 1:
        raise InputError(f"a forecast takes one data set, not {len(dataset_specs)}")
    (dataset_spec,) = dataset_specs
    input_paths = list(list_source_files(dataset_spec.config))
    if not isinstance(model, FittedModel):
        input_paths.append(Path(model))
    if out:
        validate_output_path(Path(out), OUTPUT_SUFFIXES, input_paths)
        if interval is not None and Path(out).suffix not in INTERVAL_SUFFIXES:
            raise InputError(
                f"--interval needs a file that can hold the bounds: {' or '.join(INTERVAL_SUFFIXES)}"
            )
        if members is not None and Path(out).suffix not in ENSEMBLE_SUFFIXES:
            raise InputError(
                f"--members needs a file that can hold an ensemble: {' or '.join(ENSEMBLE_SUFFIXES)}"
            )
    fitted_model = model if isinstance(model, FittedModel) else load(model, forecaster)
    config, history = load_compatible_dataset(
        fitted_model, dataset_spec, set(select_options(ReadOptions, options))
    )
    print_result(*describe_dataset(history))
    step_count = fitted_model.p if steps is None else steps
    snapshots = forecast_continuation(
        fitted_model, config, history, step_count, interval, future or {}, sample, members
    )
    if out:
        _write_forecast(snapshots, Path(out), input_paths)
    return snapshots


def modes(model: ModelOrPath, kind: str | None = None) -> Any:
    """Return the modes of `model` as an xarray data set along the dimension `mode`, strongest first.

    `model` is a fitted modal forecaster, or the path of a saved one. `kind` is "pod" or "dmd", and defaults to "dmd" if
    the model has DMD modes. POD modes have `energy`, their fraction of the total. DMD modes are complex, and have a
    `frequency`, a `growth_rate` and an `amplitude`. Each mode is in the data's units, scaled to its root-mean-square
    amplitude in training.
    """
    fitted_model = model if isinstance(model, FittedModel) else load(model)
    forecaster = fitted_model.forecaster
    curves = forecaster.summary.curves
    available_kinds = []
    if "dmd_modes" in forecaster.state:
        available_kinds.append("dmd")
    if "total_energy" in curves:
        available_kinds.append("pod")
    if (
        not isinstance(forecaster, ModalForecaster)
        or not available_kinds
        or kind not in (None, *available_kinds)
    ):
        description = f"{kind} modes" if kind else "modes"
        raise InputError(f"{fitted_model.name} has no {description}; fit pod or dmd with this version")
    basis = forecaster.basis
    if (kind or available_kinds[0]) == "dmd":
        coefficients = forecaster.state["dmd_modes"]
        spectrum = compute_dmd_spectrum(curves, fitted_model.dt)
    else:
        coefficients = np.diag(np.sqrt(curves["mode_energy"][: basis.rank]))
        spectrum = {"energy": compute_pod_energy_fractions(curves)[: basis.rank]}
    labels = XarrayLabels(
        fitted_model.axes, fitted_model.variables, fitted_model.coordinates, fitted_model.attributes
    )
    return labels.to_xarray(
        ("mode",),
        {"": np.where(fitted_model.valid_mask, basis.decode_fluctuations(coefficients), np.nan)},
        mode=np.arange(len(coefficients)) + 1,
        **{name: ("mode", values) for name, values in spectrum.items()},
    )


def _write_forecast(snapshots: Any, path: Path, input_paths: list[Path]) -> None:
    """Write the xarray data set `snapshots` in the format of the suffix of `path`, overwriting no `input_paths`."""
    if path.suffix == ".pvd":
        write_pvd(snapshots, path, input_paths)
    elif path.suffix == ".gif":
        from bench.report.figures.animation import write_gif  # Matplotlib is slow to import

        write_gif(snapshots, path)
    else:
        with write_output_atomically(path) as temporary_path:
            if path.suffix == ".nc":
                snapshots.to_netcdf(temporary_path, engine="netcdf4")
            else:
                variables = [variable.values for variable in snapshots.data_vars.values()]
                np.save(temporary_path, np.stack(variables, -1))
