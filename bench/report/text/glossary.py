"""Definitions of a report's column headings and methods, for a first-time reader."""

from collections.abc import Iterable

from bench.store.task_results import TaskResults
from forecasters.registry import FORECASTERS

HEADING_DEFINITIONS = {
    "RRMSE": "the root-mean-square error over the root mean square of the true field; 0 is perfect",
    "RMSE/std": "each variable's root-mean-square error over its standard deviation in training, averaged",
    "95% interval": "where the figure before it would probably lie, on more data of this kind",
    "Skill": "the share of persistence's error that is removed; 1 is perfect, and below 0 is worse than persistence",
    "Fit (s)": "the time to fit, with all tuning",
    "Predict (s)": "the time to forecast all test windows",
    "Latency (ms)": "the median time to forecast one window alone",
    "P99 (ms)": "the time within which 99% of single windows were forecast",
    "RAM (MB)": "the largest rise of the process's resident memory during the fit",
    "GPU (MB)": "the largest rise of allocated GPU memory during the fit",
    "MSE": "the mean squared error",
    "MAE": "the mean absolute error",
    "MAD": "the median absolute error",
    "R²": "the share of the true field's variance that is explained; 1 is perfect",
    "sMAPE (%)": "the mean of each error over the mean size of its truth and forecast",
    "VRMSE": "each snapshot's root-mean-square error over the true one's standard deviation in space, averaged",
    "Relative L2": "the norm of a whole forecast's error over that of its truth, averaged over windows",
    "Correlation": "of forecast and truth in space, about the training mean field; 1 is perfect",
    "CRPS": "the continuous ranked probability score: like the mean absolute error, but for an ensemble",
    "Energy score": "the counterpart of the CRPS for whole fields",
    "Spread ÷ skill": "the ensemble's spread over the error of its mean; 1 if it is calibrated",
    "Behind best": "the score less the best one",
    "Seeds": "how many times it was fitted, each time with other random numbers",
    "Seed s.d.": "the standard deviation of the score over those fits",
    "POD floor": "the score of the truth projected on the method's own modes, which it cannot beat",
    "Trials": "the settings that were compared on validation windows",
    "Optimiser steps": "the batches that its networks were trained on",
    "Parameters": "how many numbers were fitted",
    "Valid steps": "how long forecasts that are fed back stay under the threshold",
}


def get_heading_definitions(header: Iterable[str]) -> dict[str, str]:
    """Return the definition of each heading in `header` that has one."""
    return {heading: HEADING_DEFINITIONS[heading] for heading in header if heading in HEADING_DEFINITIONS}


def describe_methods(task: TaskResults) -> dict[str, str]:
    """Return a one-line description of each method in `task`, keyed by label, best first."""
    descriptions = {}
    for label in task.table.index:
        target = next((run_config.target for run_config in task.get_run_configs(label).values()), None)
        if task.table.external[label]:
            descriptions[label] = "forecasts that were made by another program"
        elif target in FORECASTERS:
            descriptions[label] = FORECASTERS[target].description
        else:
            descriptions[label] = "a method of the user's own"
    return descriptions
