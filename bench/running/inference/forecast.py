"""Forecasting the snapshots that follow a data set with a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bench.data.calendars import extrapolate_monthly_times, find_month_step
from bench.data.config import DatasetConfig
from bench.data.dataset import FlowDataset
from bench.data.options import MAX_WINDOW_LENGTH
from bench.data.outlier_check import describe_suspects
from bench.data.preprocessing.outliers import find_suspects, mask_suspects
from bench.data.xarray_labels import XarrayLabels
from bench.scoring.prediction_intervals import COVERAGE_LEVELS
from bench.scoring.predictor import Predictor
from bench.store.saved_model import FittedModel
from bench.support import memory
from bench.support.console import print_result
from bench.support.errors import InputError
from forecasters.core.interface import NotApplicable, has_sample


def forecast_continuation(
    fitted_model: FittedModel,
    config: DatasetConfig,
    dataset: FlowDataset,
    step_count: int,
    interval_level: float | None,
    future_inputs: Mapping[str, Any],
    sample_seed: int | None,
    member_count: int | None,
) -> Any:
    """Return the `step_count` snapshots after `dataset` as an xarray data set, with NaN in the model's masked cells.

    `interval_level` adds prediction intervals, `future_inputs` has the future values of the known inputs, and
    `sample_seed` adds random forcing to the rollout. With `member_count`, the result is an ensemble along the dimension
    `member`, and `sample_seed` seeds it.
    """
    if not 1 <= step_count <= MAX_WINDOW_LENGTH:
        raise InputError(f"--steps must be from 1 to {MAX_WINDOW_LENGTH}, not {step_count}")
    _validate_sampling(fitted_model, interval_level, sample_seed, member_count)
    copy_count = 3 * (member_count or 1) if interval_level is None else 5
    required_bytes = copy_count * step_count * dataset.values[0].nbytes
    memory.require_memory(
        required_bytes,
        f"a forecast of {step_count} snapshots",
        "lower --steps" + (" or --members" if member_count else ""),
    )
    half_widths = None
    if interval_level is not None:
        half_widths = _compute_half_widths(fitted_model, interval_level, step_count)
    inputs = _assemble_inputs(fitted_model, dataset, step_count, future_inputs)
    past = _prepare_history(fitted_model, config, dataset)[None]
    static_fields = None if dataset.static_fields is None else dataset.static_fields[-1:]
    predictor = Predictor(
        fitted_model.forecaster, fitted_model.p, fitted_model.valid_mask, not fitted_model.is_plugin
    )
    if member_count:
        rollout = predictor.roll_out_members(
            past, step_count, inputs, static_fields, member_count, sample_seed or 0
        )
    elif sample_seed is not None and predictor.get_forcing() is None:
        raise InputError(f"this fit of {fitted_model.name} has no forcing to draw from; leave out --sample")
    else:
        rollout = predictor.roll_out(past, step_count, inputs, static_fields, sample_seed)
    try:
        with np.errstate(all="ignore"):
            chunks = list(rollout)
    except NotApplicable as error:
        raise InputError(str(error)) from error
    finite_step_count = sum(chunk.shape[1] for chunk in chunks)
    if finite_step_count < step_count:
        raise InputError(f"the rollout diverges after {finite_step_count} snapshots; lower --steps")
    members = np.where(fitted_model.valid_mask, np.concatenate(chunks, 1), np.nan)
    forecast = members if member_count else members[0]
    fields_by_suffix = {"": forecast}
    if half_widths is not None:
        fields_by_suffix |= {"_low": forecast - half_widths, "_high": forecast + half_widths}
    if month_step := find_month_step(dataset):
        lead_times = extrapolate_monthly_times(dataset, month_step, step_count) - dataset.times[-1]
    else:
        lead_times = np.arange(1, step_count + 1) * (dataset.layout.dt or config.every)
    return XarrayLabels.from_dataset(dataset).to_xarray(
        ("member", "time") if member_count else ("time",),
        fields_by_suffix,
        time=("time", dataset.times[-1] + lead_times, dataset.attributes.get("t")),
        lead=("time", lead_times, {"long_name": "time after the last snapshot"}),
    )


def _validate_sampling(
    fitted_model: FittedModel, interval_level: float | None, sample_seed: int | None, member_count: int | None
) -> None:
    """Raise InputError if `sample_seed` or `member_count` is out of range or conflicts with the other arguments."""
    if sample_seed is not None and (sample_seed < 0 or interval_level is not None):
        raise InputError("--sample takes a seed of 0 or more, and cannot be combined with --interval")
    if member_count is None:
        return
    if member_count < 1:
        raise InputError(f"--members must be 1 or more, not {member_count}")
    if interval_level is not None:
        raise InputError("--members cannot be combined with --interval")
    if not has_sample(fitted_model.forecaster):
        raise InputError(
            f"--members needs a forecaster with `sample`, such as hybrid; for {fitted_model.name}, use --interval"
        )


def _prepare_history(fitted_model: FittedModel, config: DatasetConfig, dataset: FlowDataset) -> np.ndarray:
    """Return the last k snapshots of `dataset`, without NaN. Warn of suspected outliers unless `config` keeps them."""
    if config.outliers != "keep":
        suspects = find_suspects(dataset)
        snapshot_count = len(dataset.values)
        is_in_history = np.arange(snapshot_count) >= snapshot_count - fitted_model.k
        if history_suspects := suspects.select_snapshots(is_in_history):
            treatment = (
                "count as missing"
                if config.outliers == "mask"
                else "are used unless you pass --outliers mask"
            )
            print_result(
                f"  warning: the history has {describe_suspects(history_suspects)}. Such values {treatment}"
            )
        if config.outliers == "mask":
            dataset = mask_suspects(dataset, suspects)
    last_trajectory = dataset.values[dataset.run_starts[-1] :]
    snapshots = fitted_model.impute_history(last_trajectory) if dataset.missing_count else last_trajectory
    return np.where(fitted_model.valid_mask, snapshots[-fitted_model.k :], 0)


def _compute_half_widths(fitted_model: FittedModel, level: float, step_count: int) -> np.ndarray:
    """Return the half-widths of the prediction intervals with coverage `level`, for `step_count` horizons."""
    if not 0 < level <= COVERAGE_LEVELS[-1]:
        raise InputError(
            f"--interval must be a fraction above 0 and up to {COVERAGE_LEVELS[-1]:g}, such as 0.9, not {level}"
        )
    if not fitted_model.calibration:
        raise InputError(
            "this forecaster has no prediction intervals, as it had too few validation windows, was fitted with"
            " --no-calibrate, or is in format 1; fit it again, with a longer validation part in --split"
        )
    factors = fitted_model.calibration.interpolate_quantiles(level)
    if len(factors) < step_count:
        raise InputError(
            f"the calibration windows give prediction intervals at {level:g} for {len(factors)} steps;"
            " lower --steps or --interval, or fit with a longer validation split"
        )
    return fitted_model.calibration.compute_half_widths(factors[:step_count])


def _assemble_inputs(
    fitted_model: FittedModel, dataset: FlowDataset, step_count: int, future_inputs: Mapping[str, Any]
) -> np.ndarray | None:
    """Return the known inputs of the history and forecast, (1, k + step_count, inputs), or None if there are none.

    An input that is constant within each trajectory keeps its last value, unless `future_inputs` gives another.
    """
    if unknown_names := future_inputs.keys() - set(fitted_model.inputs):
        raise InputError(
            f"--future {min(unknown_names)}: the forecaster's inputs are: {', '.join(fitted_model.inputs) or 'none'}"
        )
    if dataset.inputs is None or not fitted_model.inputs:
        return None
    past_inputs = dataset.inputs[-fitted_model.k :]
    columns = []
    for name, past_values in zip(fitted_model.inputs, past_inputs.T, strict=True):
        if name not in future_inputs and (name not in fitted_model.constant_inputs or np.ptp(past_values)):
            raise InputError(
                f"the forecaster needs the next {step_count} values of {name}; give them as --future {name}=V1,V2,…,"
                f" as one value to hold, or as --future {name}=FILE with one on each line"
            )
        future_values = np.ravel(np.asarray(future_inputs.get(name, past_values[-1]), float))
        value_count = len(future_values)
        if not np.isfinite(future_values).all():
            raise InputError(f"--future {name}: the values must be finite, but one is NaN or infinite")
        if value_count != 1 and value_count < step_count:
            raise InputError(
                f"--future {name}: give {step_count} finite values, or one; there are {value_count}"
            )
        columns.append(np.concatenate([past_values, np.resize(future_values, step_count)]))
    return np.column_stack(columns)[None]
