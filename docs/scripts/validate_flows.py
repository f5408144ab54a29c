"""Draw the figures of docs/flows.md and print its numbers or, with --sign, regenerate the flows' signatures."""

import itertools
import json
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from bench.data.config import resolve_config
from bench.data.dataset import load_dataset
from bench.data.signatures import SIGNATURES_PATH, compute_flow_identity, compute_signature
from bench.flows.cylinder import compute_strouhal_number
from bench.flows.simulation import create_flow, load_flow_snapshots
from bench.report.figures.style import PAGE_WIDTH_INCHES, RC_PARAMS, render_figure

FLOWS = ("jet", "jet-irregular", "cylinder", "kolmogorov")
REFINEMENT_FACTORS = (0.5, 1, 2, 4)
INJECTION_SNAPSHOTS = 313
JET_PERIOD_SNAPSHOTS = 624


def save_figure(name: str, figure: Figure) -> None:
    Path(f"docs/figures/{name}.png").write_bytes(render_figure(name, "", figure).png)


def compute_relative_difference(values: np.ndarray, reference: np.ndarray) -> float:
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def plot_jet_refinement() -> None:
    """Simulate the jet's first injection at each of REFINEMENT_FACTORS; plot and print the grid convergence."""
    settings = resolve_config("jet").flow
    snapshots_by_grid = {}
    for factor in REFINEMENT_FACTORS:
        cells = [int(factor * cell_count) for cell_count in settings["cells"]]
        overrides = {
            "cells": cells,
            "steps_per_snapshot": int(8 * factor),
            "snapshots": INJECTION_SNAPSHOTS,
            "keep_every": 1,
        }
        jet = create_flow(settings | overrides)
        grid_name = "×".join(map(str, cells))
        with threadpool_limits(1):
            snapshots_by_grid[grid_name] = np.array(
                list(itertools.islice(jet.simulate_snapshots(), INJECTION_SNAPSHOTS))
            )
    figure = Figure((PAGE_WIDTH_INCHES, 2.3), layout="constrained")
    profile_axes, error_axes = figure.subplots(1, 2, width_ratios=[2, 1])
    for grid_name, snapshots in snapshots_by_grid.items():
        profile_axes.plot(jet.create_layout().coordinates[1], snapshots[-1, 0, :, 0], label=grid_name)
    profile_axes.set(xlabel="x / D", ylabel="u / U on the axis", title="End of the first injection")
    profile_axes.legend()
    *coarse_solutions, finest_solution = snapshots_by_grid.values()
    coarse_grid_names = list(snapshots_by_grid)[:-1]
    errors = [compute_relative_difference(solution, finest_solution) for solution in coarse_solutions]
    error_axes.semilogy(coarse_grid_names, errors, "o-")
    error_axes.set(ylabel="Relative difference", title="To the finest grid, over the injection")
    errors_by_grid = dict(zip(coarse_grid_names, np.round(errors, 4).tolist(), strict=True))
    print("jet, difference to the finest grid:", errors_by_grid)
    save_figure("jet-refinement", figure)


def plot_flows() -> None:
    """Plot a snapshot and the kinetic energy history of each of FLOWS, and print their validation statistics."""
    datasets = {name: load_dataset(resolve_config(name)) for name in FLOWS}
    figure = Figure((PAGE_WIDTH_INCHES, 5), layout="constrained")
    rows = figure.subplots(len(FLOWS), 2, width_ratios=[3, 2], height_ratios=[2, 2, 3, 3])
    for letter, (name, dataset), (field_axes, energy_axes) in zip(
        "abcd", datasets.items(), rows, strict=True
    ):
        values = dataset.values
        layout = dataset.layout
        y, x = layout.coordinates
        mesh = field_axes.pcolormesh(x, y, values[-260 if name == "jet" else -1, ..., 0])
        field_axes.set(
            aspect=1, title=f"({letter}) {name}", xlabel="x", ylabel="r" if layout.axisymmetric else "y"
        )
        colour_bar_axes = field_axes.inset_axes((1.03, 0, 0.15 / np.ptp(x) * np.ptp(y) ** 0.5, 1))
        figure.colorbar(mesh, cax=colour_bar_axes, label="u")
        times = np.arange(len(values)) * layout.dt
        energy_axes.plot(times, np.nanmean(np.square(values).sum(-1), (1, 2)) / 2, linewidth=0.4)
        energy_axes.set(xlabel="Time", ylabel="Energy")
    save_figure("flows", figure)
    jet, cylinder, kolmogorov = (datasets[name] for name in ("jet", "cylinder", "kolmogorov"))
    last_period = jet.values[-JET_PERIOD_SNAPSHOTS:]
    previous_period = jet.values[-2 * JET_PERIOD_SNAPSHOTS : -JET_PERIOD_SNAPSHOTS]
    print("jet, change over the last period:", compute_relative_difference(previous_period, last_period))
    print("cylinder, Strouhal number:", compute_strouhal_number(cylinder.values, cylinder.layout))
    print("kolmogorov, mean kinetic energy:", np.square(kolmogorov.values).sum(-1).mean(dtype=float) / 2)


def write_signatures() -> None:
    """Compute the signature of each simulated flow, and overwrite the signatures file with one line per flow."""
    lines = []
    for name in (*FLOWS, "navier-stokes"):
        flow = create_flow(resolve_config(name).flow)
        signature = [float(f"{value:.7g}") for value in compute_signature(load_flow_snapshots(flow, name))]
        lines.append(f'"{compute_flow_identity(flow)}": {json.dumps(signature)}')
    SIGNATURES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if "--sign" in sys.argv:
        write_signatures()
    else:
        with mpl.rc_context(RC_PARAMS):
            plot_jet_refinement()
            plot_flows()
