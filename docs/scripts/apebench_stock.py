"""Generate the data for apebench_scores.py with the apebench package. --network also scores one of its networks.

Usage: .venv-apebench/bin/python docs/scripts/apebench_stock.py DIRECTORY SCENARIO ... [--network 'Res;26;8;relu']

A scenario that ends in, say, _2d64 is on 64² points; any other is 1-D. The files are SCENARIO-train.npy and
SCENARIO-test.npy, of shape (r, t, *space, c).
"""

import argparse
import re
from pathlib import Path

import apebench
import jax
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("directory", type=Path)
parser.add_argument("scenarios", nargs="+")
parser.add_argument("--network")
arguments = parser.parse_args()
arguments.directory.mkdir(parents=True, exist_ok=True)
jax.config.update("jax_threefry_partitionable", False)  # JAX's default has changed since APEBench's paper

for name in arguments.scenarios:
    match = re.fullmatch(r"(.*)_(\d)d(\d+)", name)
    grid_options = {"num_spatial_dims": int(match[2]), "num_points": int(match[3])} if match else {}
    scenario = apebench.scenarios.scenario_dict[match[1] if match else name](**grid_options)
    np.save(
        arguments.directory / f"{name}-train.npy", np.moveaxis(np.asarray(scenario.get_train_data()), 2, -1)
    )
    np.save(
        arguments.directory / f"{name}-test.npy", np.moveaxis(np.asarray(scenario.get_test_data()), 2, -1)
    )
    if arguments.network:
        errors = scenario(network_config=arguments.network, num_seeds=1)[0].filter(like="mean_nRMSE_").iloc[0]
        print(name, arguments.network, np.exp(np.log(errors.sort_index()[:100].astype(float)).mean()))
