"""Saving and loading of fitted forecasters, without pickle."""

import importlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from bench.data.config import DatasetConfig
from bench.data.options import WindowLength
from bench.data.preprocessing.imputation import compute_cell_means, impute_missing_values
from bench.scoring.prediction_intervals import Calibration
from bench.support.errors import InputError, import_extra
from bench.support.validation import declare_stored_keys, to_json_values, validate_as
from forecasters.core.archive import (
    ARCHIVE_READ_ERRORS,
    add_key_prefix,
    extract_by_prefix,
    read_archive,
    write_archive,
)
from forecasters.core.interface import Forecaster, Summary, call_predict
from forecasters.registry import FORECASTERS

FORMAT_VERSION = 2
"""Format 1 holds only built-in forecasters, and lacks the keys that have defaults in `ModelHeader`."""
POD_REGRESSOR_NAME = "forecasters.adapters:PodRegressor"
"""The stored name of a `PodRegressor` that loads without the user's code."""


@dataclass(frozen=True, kw_only=True)
class ModelHeader:
    """The JSON metadata of a saved forecaster: its class, its settings and its training data."""

    __pydantic_config__ = declare_stored_keys(
        "name is_plugin settings k p variables dt inputs axes attributes static_fields peak_mb peak_gpu_mb",
        config="card",
        fit_seconds="fit_s",
        constant_inputs="parameters",
    )

    name: str
    """A built-in name, `POD_REGRESSOR_NAME`, or the name of a plug-in class that the user must supply on loading."""
    is_plugin: bool = False
    settings: dict[str, JsonValue]
    k: WindowLength
    p: WindowLength
    variables: tuple[str, ...]
    dt: float | None
    config: DatasetConfig
    fit_seconds: float
    inputs: tuple[str, ...] = ()
    """The names of the known inputs that the forecaster takes."""
    constant_inputs: tuple[str, ...] = ()
    """The names of the inputs that were constant within every training trajectory."""
    static_fields: tuple[str, ...] = ()
    """The names of the static fields that the forecaster takes."""
    peak_mb: float | None = None
    peak_gpu_mb: float | None = None
    axes: str = ""
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FittedModel(ModelHeader):
    """A fitted forecaster, with the metadata needed to apply it to new data.

    `forecaster` is the instance itself. It maps `k` snapshots of the `variables` to the next `p`.
    """

    forecaster: Forecaster
    valid_mask: np.ndarray
    """Shape (*space, c): False in the cells that are always missing."""
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)
    training_mean: np.ndarray | None = None
    """Shape (*space, c), for imputing gaps at the start of a history. Files from before version 0.4.0 lack it."""
    calibration_source: Calibration | Callable[[], Calibration | None] | None = None

    @cached_property
    def calibration(self) -> Calibration | None:
        """The calibration of prediction intervals, computed on first use if `calibration_source` is a function."""
        return self.calibration_source() if callable(self.calibration_source) else self.calibration_source

    def predict(
        self, past: np.ndarray, inputs: np.ndarray | None = None, static_fields: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecast, of shape (batch, p, *space, c), that follows `past`, of shape (batch, k, *space, c).

        Missing values in `past` are imputed as in scoring, and cells that are always missing are NaN in the forecast. A
        forecaster that was fitted with known inputs also needs `inputs`, of shape (batch, k + p, inputs), and
        one with static fields needs `static_fields`, of shape (batch, *space, fields). Raise InputError if a shape
        is wrong or the forecast is not finite.
        """
        history_shape = (self.k, *self.valid_mask.shape)
        if past.shape[1:] != history_shape:
            raise InputError(f"{self.name} takes histories of shape {history_shape}, not {past.shape[1:]}")
        inputs_shape = (len(past), self.k + self.p, len(self.inputs)) if self.inputs else ()
        if np.shape(inputs) != inputs_shape:  # type: ignore[arg-type]
            if not self.inputs:
                raise InputError(f"{self.name} takes no inputs")
            raise InputError(
                f"{self.name} takes the inputs {', '.join(self.inputs)}, of shape {inputs_shape}"
            )
        fields_shape = (
            (len(past), *history_shape[1:-1], len(self.static_fields)) if self.static_fields else ()
        )
        if np.shape(static_fields) != fields_shape:  # type: ignore[arg-type]
            expected = (
                f"{', '.join(self.static_fields)}, of shape {fields_shape}" if self.static_fields else "none"
            )
            raise InputError(f"the static fields that {self.name} takes are {expected}")
        if self.config.missing_value is not None:
            past = np.where(past == self.config.missing_value, np.nan, past)
        past = np.where(self.valid_mask, past, 0)
        if not np.isfinite(past).all():
            past = np.array([self.impute_history(history) for history in past])
        forecast = call_predict(
            self.forecaster, past, inputs, None if static_fields is None else np.nan_to_num(static_fields)
        )
        if not np.isfinite(forecast).all(where=self.valid_mask):
            has_finite_inputs = inputs is None or np.isfinite(inputs).all()
            cause = "it diverged" if has_finite_inputs else "its inputs are not finite"
            raise InputError(f"the forecast of {self.name} holds NaN or infinity, as {cause}")
        return np.where(self.valid_mask, forecast, np.nan)

    def impute_history(self, snapshots: np.ndarray) -> np.ndarray:
        """Return the consecutive `snapshots`, of shape (t, *space, c), with NaN imputed as in scoring.

        Raise InputError for an infinite value, or if there is nothing to impute a missing value from.
        """
        if np.isinf(snapshots).any(where=self.valid_mask):
            raise InputError("the history holds an infinite value; use NaN for a missing one")
        history_mean, is_measured = compute_cell_means(snapshots)
        for index, name in enumerate(self.variables):
            if not is_measured[..., index].any(where=self.valid_mask[..., index]):
                raise InputError(f"{name} is missing throughout the history")
        mean_field = self.training_mean
        if mean_field is None:
            unmeasured_indices = np.argwhere(self.valid_mask & ~is_measured)
            if len(unmeasured_indices):
                *cell_index, variable_index = unmeasured_indices[0].tolist()
                raise InputError(
                    f"{self.variables[variable_index]} at {cell_index} is missing throughout the history, and"
                    " this forecaster was saved without its training mean; run again with --save-models"
                )
            mean_field = history_mean
        is_grid = self.valid_mask.ndim > 2 or self.axes not in ("", "n")
        return impute_missing_values(snapshots, mean_field, self.valid_mask, is_grid)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` for `bench.load`, as a .npz file of arrays with a JSON header.

        Raise InputError if a value in the forecaster's `state` is not a numeric array.
        """
        header: dict[str, object] = {
            **to_json_values(validate_as(ModelHeader, vars(self))),
            "format": FORMAT_VERSION,
            "summary": _serialise_summary(self.forecaster.summary),
        }
        state = {name: np.asarray(values) for name, values in self.forecaster.export_state().items()}
        for name, values in state.items():
            if values.dtype.hasobject:
                raise InputError(f"its state[{name!r}] is not an array of numbers")
        arrays = (
            add_key_prefix("state", state)
            | add_key_prefix("coordinates", self.coordinates)
            | {"valid": self.valid_mask}
        )
        if self.training_mean is not None:
            arrays["training_mean"] = self.training_mean
        if self.calibration:
            arrays |= add_key_prefix("bounds", _serialise_calibration(self.calibration))
        write_archive(Path(path), header, arrays)


def import_builtin_class(name: str) -> type[Forecaster]:
    """Import and return the class of the built-in forecaster `name`. Raise InputError if its extra is not installed."""
    builtin = FORECASTERS[name]
    module = (
        import_extra(builtin.module, builtin.extra)
        if builtin.extra
        else importlib.import_module(builtin.module)
    )
    return getattr(module, builtin.path.partition(":")[2])


def load_fitted_model(path: Path, plugin_class: type[Forecaster] | None = None) -> FittedModel:
    """Read the model at `path`, and check it with one forecast. Raise InputError if it is corrupt.

    The caller supplies a plug-in's `plugin_class`, so that a file never chooses the code that runs.
    """
    try:
        model = read_fitted_model(path, plugin_class)
        # Only a forecast shows that the arrays are consistent with the header.
        past = np.zeros((1, model.k, *model.valid_mask.shape), np.float32)
        inputs = np.zeros((1, model.k + model.p, len(model.inputs))) if model.inputs else None
        static_fields = (
            np.zeros((1, *past.shape[2:-1], len(model.static_fields))) if model.static_fields else None
        )
        actual_shape = np.shape(call_predict(model.forecaster, past, inputs, static_fields))
        expected_shape = (1, model.p, *model.valid_mask.shape[:-1], len(model.variables))
        if actual_shape != expected_shape:
            raise ValueError(
                f"its forecast has shape {actual_shape}, but its header implies {expected_shape}"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(
            f"{path} is damaged, or is not a saved forecaster ({cause}); write one with `run --save-models`"
        ) from error
    return model


def is_saved_forecaster(path: Path) -> bool:
    """Return whether the file at `path` has the header of a saved forecaster. Its arrays are not checked."""
    with suppress(*ARCHIVE_READ_ERRORS, TypeError):
        return {"format", "name", "summary"} <= set(read_archive(path)[0])
    return False


def read_fitted_model(path: Path, plugin_class: type[Forecaster] | None = None) -> FittedModel:
    """Read the model at `path`, like `load_fitted_model` but without a forecast, so that it can still move to a GPU."""
    document, arrays = read_archive(path)
    if document["format"] > FORMAT_VERSION or not (
        document.get("is_plugin") or document["name"] in (*FORECASTERS, POD_REGRESSOR_NAME)
    ):
        raise InputError(
            f"it holds {document['name']} in format {document['format']}; to read that, upgrade flowcast-bench"
        )
    if document["format"] == 1:
        document["card"] = {"format": 1} | document["card"]
    header = validate_as(ModelHeader, document)
    forecaster = _resolve_class(header, plugin_class)(**header.settings)
    vars(forecaster).update(
        state=extract_by_prefix(arrays, "state"), summary=_deserialise_summary(document["summary"])
    )
    calibration_arrays = extract_by_prefix(arrays, "bounds")
    return FittedModel(
        forecaster=forecaster,
        valid_mask=arrays["valid"],
        coordinates=extract_by_prefix(arrays, "coordinates"),
        training_mean=arrays.get("training_mean"),
        calibration_source=_deserialise_calibration(calibration_arrays) if calibration_arrays else None,
        **vars(header),
    )


def _resolve_class(header: ModelHeader, plugin_class: type[Forecaster] | None) -> type[Forecaster]:
    """Return the class that `header` names. For a plug-in, raise InputError unless that is `plugin_class`."""
    if header.name == POD_REGRESSOR_NAME:
        from forecasters.adapters import PodRegressor

        return PodRegressor
    if not header.is_plugin:
        return import_builtin_class(header.name)
    if plugin_class is None or plugin_class.__name__ != header.name:
        raise InputError(
            f"it holds a {header.name}; say where that class is, as in --forecaster FILE.py:{header.name}"
        )
    return plugin_class


def _serialise_summary(summary: Summary) -> dict[str, Any]:
    return {
        "chosen": summary.chosen,
        "trials": summary.trials,
        "steps": summary.steps,
        "parameters": summary.parameters,
        "epoch_s": summary.epoch_s,
        "resumed_s": summary.resumed_s,
        "notes": summary.notes,
        "curves": summary.curves,
    }


def _deserialise_summary(stored_values: dict[str, Any]) -> Summary:
    """Return the summary in `stored_values`, with defaults for the keys that an earlier version did not write."""
    defaults = _serialise_summary(Summary())
    _require_known_keys(stored_values, defaults)
    values = defaults | stored_values
    return Summary(
        chosen=values["chosen"],
        trials=values["trials"],
        steps=values["steps"],
        parameters=values["parameters"],
        epoch_s=values["epoch_s"],
        resumed_s=values["resumed_s"],
        notes=values["notes"],
        curves=values["curves"],
    )


def _serialise_calibration(calibration: Calibration) -> dict[str, np.ndarray]:
    return {"scale": calibration.scale, "quantiles": calibration.quantiles}


def _deserialise_calibration(arrays: dict[str, np.ndarray]) -> Calibration:
    _require_known_keys(arrays, ("scale", "quantiles"))
    return Calibration(scale=arrays["scale"], quantiles=arrays["quantiles"])


def _require_known_keys(keys: Iterable[str], allowed_keys: Iterable[str]) -> None:
    if unknown_keys := set(keys) - set(allowed_keys):
        raise ValueError(f"unknown key {min(unknown_keys)!r}")
