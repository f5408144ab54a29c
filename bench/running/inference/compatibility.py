"""Loading a data set with the read options of a fitted model, and checking that the two are compatible."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from bench.data.calendars import compute_month_duration, find_month_step
from bench.data.config import DatasetConfig, DatasetSpec
from bench.data.dataset import FlowDataset, load_dataset
from bench.data.readers.contents import format_shape
from bench.store.saved_model import FittedModel
from bench.support.errors import InputError

SHAPE_OPTIONS = ("axes", "variables", "inputs", "grid", "order", "resample", "crop", "downsample")
MASK_OPTIONS = ("missing_value", "valid_flag", "outliers", "protocol")
LOCKED_OPTIONS = ("order", "crop", "downsample")
"""The options that must not contradict the fit's, as another value can give the same shape with other cells."""


def load_compatible_dataset(
    fitted_model: FittedModel, dataset_spec: DatasetSpec, explicit_options: set[str]
) -> tuple[DatasetConfig, FlowDataset]:
    """Load `dataset_spec` for `fitted_model`, and return the config and data set. Raise InputError on a mismatch.

    An option that has its default value and is not in `explicit_options` is inherited from the fit. A data set that
    is already cropped or subsampled, as by `data export`, is read without those options if it then matches.
    """
    used_names = (*fitted_model.inputs, *fitted_model.static_fields)
    input_names = tuple(name for name in fitted_model.config.inputs if name in used_names) or used_names
    if input_names and dataset_spec.config.inputs not in ((), input_names):
        raise InputError(
            f"the forecaster was fitted with --inputs {','.join(input_names)}; leave that option out"
        )
    config = replace(dataset_spec.config, inputs=input_names or dataset_spec.config.inputs)
    user_options = config.get_non_default_options().keys() | explicit_options
    fit_options = fitted_model.config.get_non_default_options()
    for key in LOCKED_OPTIONS:
        is_set_in_both = key in user_options and key in fit_options
        if is_set_in_both and getattr(config, key) != getattr(fitted_model.config, key):
            raise InputError(
                f"the forecaster was fitted with --{key} {fit_options[key]}; leave that option out"
            )
    inherited_options = {key: value for key, value in fit_options.items() if key not in user_options}
    errors = []
    for candidate in _list_candidate_configs(fitted_model, config, inherited_options):
        try:
            dataset = load_dataset(candidate, dataset_spec.data)
            _require_match(fitted_model, candidate, dataset)
            return candidate, dataset
        except InputError as error:
            errors.append(error)
    options_text = " ".join(
        _format_option(key, fit_options[key]) for key in (*SHAPE_OPTIONS, "every") if key in fit_options
    )
    raise InputError(f"{errors[0]} (the fit used {options_text})" if options_text else errors[0])


def _list_candidate_configs(
    fitted_model: FittedModel, config: DatasetConfig, inherited_options: Mapping[str, object]
) -> list[DatasetConfig]:
    """Return the distinct variants of `config` to try in order, starting with all of `inherited_options` applied."""
    config = config.override_options(**{key: inherited_options.get(key) for key in MASK_OPTIONS})
    shaped_config = config.override_options(**{key: inherited_options.get(key) for key in SHAPE_OPTIONS})
    variants = [shaped_config, config]
    if len(fitted_model.variables) > 1 and not shaped_config.variables:
        # A variable of the fit may be constant in a data set as short as one history, and dropped unless named.
        variants.append(replace(shaped_config, variables=fitted_model.variables))
    inherited_every = fitted_model.config.every if "every" in inherited_options else config.every
    candidates = [
        replace(variant, every=every) for every in (inherited_every, config.every) for variant in variants
    ]
    return list({repr(candidate): candidate for candidate in candidates}.values())


def _require_match(fitted_model: FittedModel, config: DatasetConfig, dataset: FlowDataset) -> None:
    """Raise InputError unless `dataset` has the shape, variables, time step and history that `fitted_model` needs."""
    layout = dataset.layout
    if layout.shape != fitted_model.valid_mask.shape:
        raise InputError(
            f"the forecaster takes snapshots of {format_shape(fitted_model.valid_mask.shape)},"
            f" not {format_shape(layout.shape)}"
        )
    if not _has_matching_variables(fitted_model, dataset):
        raise InputError(
            f"the forecaster takes {', '.join(fitted_model.variables)}, not {', '.join(layout.variables)};"
            " choose or name them with --variables"
        )
    if fitted_model.static_fields and layout.static_fields != fitted_model.static_fields:
        raise InputError(
            f"the forecaster takes the static fields {', '.join(fitted_model.static_fields)}, but the data set has"
            f" {', '.join(layout.static_fields) or 'none that vary in space'}"
        )
    if fitted_model.inputs and layout.inputs != fitted_model.inputs:
        raise InputError(
            f"each of the inputs {', '.join(fitted_model.inputs)} must be one number in each snapshot"
        )
    if fitted_model.dt and layout.dt:
        # The mean step of a few months differs from that of a long data set by more than the tolerance.
        month_step = find_month_step(dataset)
        mean_step = month_step * compute_month_duration(dataset) if month_step else layout.dt
        if not any(math.isclose(fitted_model.dt, step, rel_tol=0.01) for step in (layout.dt, mean_step)):
            raise InputError(
                f"the forecaster's time step is {fitted_model.dt:g}, but the data set's is {layout.dt:g};"
                " see --every and --dt"
            )
    elif config.every != fitted_model.config.every:
        raise InputError(
            f"the forecaster was fitted with a stride of {fitted_model.config.every} snapshots, and no time step shows"
            f" that a stride of {config.every} in this data set is equivalent; leave out --every"
        )
    snapshot_count = len(dataset.values) - dataset.run_starts[-1]
    if snapshot_count < fitted_model.k:
        raise InputError(
            f"the forecaster needs the last {fitted_model.k} snapshots of a run, but the last run has {snapshot_count}"
        )


def _has_matching_variables(fitted_model: FittedModel, dataset: FlowDataset) -> bool:
    """Return whether `dataset` has the variables of `fitted_model`, ignoring case and allowing for generated names."""
    expected = [name.lower() for name in fitted_model.variables]
    actual = [name.lower() for name in dataset.layout.variables]
    if expected == actual or ["data"] in (expected, actual):
        return True
    generated_names = [f"c{index}" for index in range(len(actual))]
    if generated_names in (
        expected,
        actual,
    ):  # an array's components match any names, but not other components
        return not all(re.fullmatch(r"c\d+", name) for name in expected + actual)
    # An array without components takes its file's name, and re100.npy holds the same variable as re200.npy.
    is_named_by_file = expected == [fitted_model.config.name.lower()] and actual == [dataset.name.lower()]
    return is_named_by_file and re.sub(r"[\d.]+", "", expected[0]) == re.sub(r"[\d.]+", "", actual[0])


def _format_option(key: str, value: object) -> str:
    """Return the command-line text that sets the option `key` to `value`."""
    if isinstance(value, list):
        separator = "," if key in ("variables", "inputs") else "x"
        value = separator.join(map(str, value))
    return f"--{key.replace('_', '-')} {value}"
