"""Print how much each member and mechanism of `hybrid` lowers its error, cross-validated on validation windows.

Usage: python docs/scripts/ablation.py DIRECTORY [NAME ...]

A NAME is a built-in data set, or one of samples.py, whose files are in DIRECTORY. No test window is read.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from publish import FLOWS
from samples import SAMPLES

from bench.data.config import resolve_dataset_specs
from bench.data.dataset import load_dataset
from bench.data.task import make_task
from forecasters.hybrid.blend import MAX_REGION_COUNT, ErrorCovariance
from forecasters.hybrid.forecaster import Hybrid
from forecasters.hybrid.members import get_member_title, include_base_members
from forecasters.hybrid.model_selection import select_blend
from forecasters.hybrid.stability import RolloutStability
from forecasters.modal.linear import MAX_TUNING_WINDOWS

SAMPLE_SPLIT = 58, 27, 15
"""A second split of each sample, with the same test part and enough validation windows to cross-validate."""


def cross_validate_blend(covariance):
    """Return the RMS error of the blend on each fold of `covariance`, with weights that were fitted to the others.

    A single validation window cannot be split, so the error is then that of the fit.
    """
    if len(covariance.products) == 1:
        return covariance.fit_weights()[1]
    squared_errors = 0
    for index, products in enumerate(covariance.products):
        weights, _ = replace(covariance, products=np.delete(covariance.products, index, 0)).fit_weights()
        vectors = np.stack(np.broadcast_arrays(*(weights.get(name, 0) for name in covariance.names)), -1)
        squared_errors += np.einsum("...i,...ij,...j->...", vectors, products, vectors).sum(2).mean(1)
    return np.sqrt(squared_errors).mean()


def ablate_members(covariance):
    """Return the factor on the error without each member and those stacked on it, and without regional weights."""
    variants = {
        get_member_title(omitted): covariance.select_members(
            [name for name in covariance.names if omitted not in include_base_members([name])]
        )
        for omitted in covariance.names
    }
    variants["regional weights"] = replace(covariance, products=covariance.products.sum(3, keepdims=True))
    error = cross_validate_blend(covariance)
    return {name: cross_validate_blend(variant) / error for name, variant in variants.items()}


def measure_gains(task):
    """Return the percentage by which the validation error of `hybrid` on `task` rises without each of its parts."""
    statistics, validation = task.statistics, task.validation
    inverse_std = statistics.active_mask / np.where(statistics.std > 0, statistics.std, np.inf)
    members = Hybrid().fit_members(task.train, validation, inverse_std)
    if len(members) == 1:
        return {}
    covariance = ErrorCovariance.from_members(
        members, validation.subsample_evenly(MAX_TUNING_WINDOWS), inverse_std, MAX_REGION_COUNT
    )
    ratios = ablate_members(covariance)
    blend, _ = select_blend(members, validation, statistics, inverse_std)
    if blend.fallback:
        with_fallback, without_fallback = (
            RolloutStability.from_blend(variant, validation, statistics, inverse_std)
            for variant in (blend, replace(blend, fallback=None))
        )
        ratio = without_fallback.rollout_error / with_fallback.rollout_error
        ratios["fallback, in rollouts"] = (
            np.inf if without_fallback.diverged > with_fallback.diverged else ratio
        )
    return {name: 100 * (ratio - 1) for name, ratio in ratios.items()}


def create_task(samples_directory, name, split=None):
    """Return the task of `name`, with `split` unless that is None."""
    dataset, options = name, {}
    if name in SAMPLES:
        pattern, options = SAMPLES[name]
        dataset, options = samples_directory / name / pattern, options | ({"split": split} if split else {})
    config, data = resolve_dataset_specs(dataset, options)[0]
    return make_task(config, load_dataset(config, data))


if __name__ == "__main__":
    names = sys.argv[2:] or [*FLOWS, *SAMPLES]
    columns = {name: measure_gains(create_task(Path(sys.argv[1]), name)) for name in names}
    for name in sorted(SAMPLES.keys() & names):
        columns[f"{name}, longer validation"] = measure_gains(
            create_task(Path(sys.argv[1]), name, SAMPLE_SPLIT)
        )
    print(pd.DataFrame(columns).to_markdown(floatfmt=".1f"))
