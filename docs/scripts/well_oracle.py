"""Compare `--protocol well` with the loader and metric of the package `the_well`, on a small synthetic data set.

Run it from the repository's root, in an environment of its own that has both `the_well` and this package.
"""

import os
import sys
import tempfile
from contextlib import chdir

import numpy as np
import torch
from the_well.benchmark.metrics import VRMSE
from the_well.data import WellDataset

import bench

sys.path.append(os.path.abspath("tests/helpers"))
from well_files import write_well_dataset

ROLLOUT_STEP_COUNT = 30


def roll_out(model, sample, metadata, step_count):
    """Return the VRMSE at each of `step_count` lead times of `model`, from one `sample` of a WellDataset."""
    names = [name for order in range(3) for name in metadata.field_names[order]]
    assert tuple(names) == model.variables
    # The Well orders a snapshot's axes as x, y, and this package as y, x.
    past = sample["input_fields"].nan_to_num().numpy().swapaxes(1, 2)[None]
    inputs = np.tile(sample["constant_scalars"].numpy(), (1, model.k + 1, 1)) if model.inputs else None
    static_fields = sample["constant_fields"].numpy().swapaxes(0, 1)[None] if model.static_fields else None
    for _ in range(step_count):
        past = np.concatenate([past, model.predict(past[:, -model.k :], inputs, static_fields)], 1)
    forecast = torch.from_numpy(past[0, model.k :].swapaxes(1, 2))
    return VRMSE()(forecast, sample["output_fields"][:step_count].nan_to_num(), metadata).mean(1).numpy()


def compute_reference_scores(model):
    """Return the one-step VRMSE of `model` on the test split, and its VRMSE along rollouts."""
    scores = []
    for step_count in (1, ROLLOUT_STEP_COUNT):
        dataset = WellDataset("waves/data/test", n_steps_input=4, full_trajectory_mode=step_count > 1)
        samples = (dataset[index] for index in range(len(dataset)))
        scores.append(
            np.mean([roll_out(model, sample, dataset.metadata, step_count) for sample in samples], 0)
        )
    return scores


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["BENCH_CACHE"], chdir(os.environ["BENCH_CACHE"]):
        write_well_dataset("waves", trajectory_count=3, space=(16, 12))
        settings = {"unet.steps": 200}
        results = bench.run("waves", "unet", protocol="well", settings=settings, out="out", save_models=True)
        for file_name in sorted(os.listdir("out/models")):
            model = bench.load(f"out/models/{file_name}")
            tables = results.scores, results.rollouts
            for name, table, expected in zip(
                ("one step", "rollout"), tables, compute_reference_scores(model), strict=True
            ):
                actual = table.query("metric == 'vrmse' and forecaster == @model.name").value.to_numpy()
                difference = abs(actual / expected - 1).max()
                print(f"{model.name}, {name}: {actual.mean():.6f}, relative difference {difference:.1e}")
