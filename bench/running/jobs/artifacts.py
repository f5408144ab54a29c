"""The output files of a fit job: the saved model with its calibration, and the test forecasts."""

import copy
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.calibration import shift_validation_windows
from bench.data.task import Task
from bench.data.xarray_labels import XarrayLabels
from bench.running.jobs.cache_keys import compute_scoring_key
from bench.running.jobs.fit import (
    FitJob,
    TrainingResult,
    build_failure_result,
    build_fitted_model,
    compute_source_digests,
    load_or_train,
    open_fit_cache,
)
from bench.running.jobs.fit_summary import sanitise_summary
from bench.running.jobs.tuning import select_candidate
from bench.scoring.evaluation import BatchCallback
from bench.scoring.prediction_intervals import Calibration
from bench.scoring.predictor import Predictor
from bench.scoring.run_result import RunResult, RunRow
from bench.store.code_version import compute_module_digest
from bench.store.fit_cache import CachedFit
from bench.store.saved_model import POD_REGRESSOR_NAME, FittedModel, is_saved_forecaster, load_fitted_model
from bench.support.console import print_status
from forecasters.adapters import PodRegressor
from forecasters.core.interface import Forecaster, has_sample, resolve_capabilities


def calibrate_forecaster(job: FitJob, forecaster: Forecaster) -> Calibration | None:
    """Return the prediction interval calibration of `forecaster`, which `job` fitted; None with too few windows.

    If no windows were withheld from `forecaster`, the errors are those of a second fit, tuned again, that ends before
    the validation split. That fit has less data, so its intervals tend to be too wide.
    """
    task, windows = job.split_validation(job.task_source.get_task())
    if job.calibrate and windows is None:
        task, windows = shift_validation_windows(task)
        if windows is not None and (resolve_capabilities(forecaster).needs_fit or job.spec.candidates):
            try:
                tuning = select_candidate(replace(job, finished_trials=()), task)
                with open_fit_cache(tuning.job, task) as cache_entry:
                    training = tuning.training or load_or_train(tuning.job, task, cache_entry)
                forecaster = training.forecaster
            except Exception as error:  # the first fit is still worth saving
                reason = build_failure_result(error, job.spec).run.reason
                print_status(f"{job.spec.label} has no prediction intervals: {reason}")
                return None
    if windows is None:
        return None
    predictor = Predictor(forecaster, task.config.p, task.test.layout.valid, job.spec.is_builtin)
    predictor = predictor.clone().to_batched()
    return Calibration.from_predictor(predictor, task, windows).extend_lead_times(predictor, task, windows)


def save_model(
    job: FitJob,
    tuned_job: FitJob,
    task: Task,
    get_training: Callable[[], TrainingResult],
    cache_entry: CachedFit,
) -> str:
    """Write the forecaster of `tuned_job`, the candidate that tuning selected for `job`, to `job.model_path`.

    Return why it could not be saved, or "". `get_training` is called only if `cache_entry` has no copy of the file.
    """
    path = job.model_path
    assert path
    options = (
        replace(task.config, source=()),
        task.dataset.attributes,
        job.calibrate,
        job.spec.tune,
        job.scoring.rank_by,
    )
    key = compute_scoring_key(task, "saved", *options, compute_module_digest(__name__))
    path.parent.mkdir(parents=True, exist_ok=True)
    if cached_result := cache_entry.read_result(key):
        if cached_result.run.notes:
            return cached_result.run.notes
        if is_saved_forecaster(cache_entry.get_saved_model_path(key)):
            shutil.copyfile(cache_entry.get_saved_model_path(key), path)
            return ""
    training = get_training()
    fitted_model = build_fitted_model(tuned_job, task, training.forecaster, training.fit_seconds)
    fitted_model = replace(fitted_model, calibration_source=calibrate_forecaster(job, training.forecaster))
    failure_note = ""
    if job.spec.is_builtin:
        fitted_model.save(path)
    else:
        failure_note = save_plugin(fitted_model, task, path)
    if not failure_note:
        cache_entry.store_saved_model(key, path)
    cache_entry.store_result(key, RunResult(RunRow(notes=failure_note)), compute_source_digests(job.spec))
    return failure_note


def save_plugin(fitted_model: FittedModel, task: Task, path: Path) -> str:
    """Write `fitted_model` to `path`, and check that it gives the same forecasts on `task` after reloading.

    Return "" on success. Otherwise delete the file and return the reason. An OSError propagates.
    """
    forecaster_class = type(fitted_model.forecaster)
    windows = task.validation.subsample_evenly(8)
    try:
        forecaster = copy.copy(fitted_model.forecaster)
        vars(forecaster)["summary"] = sanitise_summary(forecaster.summary)[0]
        model_to_save = replace(fitted_model, forecaster=forecaster)
        if isinstance(forecaster, PodRegressor) and forecaster_class.predict is PodRegressor.predict:
            # The adapter alone can forecast, so loading needs none of the user's code.
            model_to_save = replace(model_to_save, name=POD_REGRESSOR_NAME, is_plugin=False, settings={})
        model_to_save.save(path)
        inputs = windows.known_inputs if fitted_model.inputs else None
        static_fields = windows.known_fields if fitted_model.static_fields else None
        reloaded_model = load_fitted_model(path, forecaster_class)
        expected = fitted_model.predict(windows.past, inputs, static_fields)
        actual = reloaded_model.predict(windows.past, inputs, static_fields)
        if has_sample(forecaster):
            expected_members, actual_members = (
                Predictor(model.forecaster, model.p, model.valid_mask).sample_members(windows[:1], 2, 0)
                for model in (fitted_model, reloaded_model)
            )
            expected, actual = (
                np.concatenate([expected, expected_members]),
                np.concatenate([actual, actual_members]),
            )
        if not np.allclose(expected, actual, rtol=1e-6, atol=1e-4 * task.statistics.std, equal_nan=True):
            raise ValueError("the reloaded model gives different forecasts")
    except OSError:
        raise
    except Exception as error:
        path.unlink(missing_ok=True)
        cause = build_failure_result(error.__cause__ or error).run.reason
        return f"not saved, as only arrays in `self.state` can be stored ({cause})"
    return ""


@contextmanager
def open_forecast_writer(task: Task, path: Path) -> Iterator[BatchCallback]:
    """Yield a callback that writes each batch of test forecasts on `task` to the NetCDF file `path`.

    The file is deleted if the `with` block raises, so an incomplete one never remains.
    """
    import netCDF4

    test = task.test
    labels = XarrayLabels.from_dataset(task.dataset)
    target_indices = test.origins[:, None] + np.arange(test.p)
    path.parent.mkdir(parents=True, exist_ok=True)
    labels.to_xarray(
        (),
        {},
        horizon=np.arange(test.p) + 1,
        first_target=("window", test.origins - (task.split_ends[1] if task.holdout else 0)),
        time=(("window", "horizon"), task.dataset.times[target_indices], labels.attributes.get("t")),
    ).to_netcdf(path, engine="netcdf4")
    try:
        with netCDF4.Dataset(path, "a") as file:
            for axis in set(labels.axes) - set(file.dimensions):
                file.createDimension(axis, test.layout.space[labels.axes.index(axis)])
            dimensions = ("window", "horizon", *labels.axes)
            variables = [
                file.createVariable(name, test.snapshots.dtype, dimensions) for name in labels.netcdf_names
            ]
            for variable, name in zip(variables, labels.variables, strict=True):
                variable.setncatts(labels.attributes.get(name, {}))

            def write_batch(origins: np.ndarray, truth: np.ndarray, forecast: np.ndarray) -> None:
                start = np.searchsorted(test.origins, origins[0])
                masked_forecast = np.where(test.layout.valid, forecast, np.nan)
                for column, variable in enumerate(variables):
                    variable[start : start + len(origins)] = masked_forecast[..., column]

            yield write_batch
    except BaseException:
        path.unlink(missing_ok=True)
        raise
