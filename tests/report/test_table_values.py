"""Tests that each table shows the right number under the right heading, on data with analytically known errors."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import create_ramp, create_waves

import bench
from forecasters.baselines.naive import Persistence


def read_table(name):
    return pd.read_csv(f"out/tables/data-{name}.csv", index_col=0)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_horizon_and_rollout_tables_match_analytic_errors_on_a_ramp():
    bench.run(create_ramp(200), "persistence", p=2, rollout=16, threshold=0.05, out="out", figures=False)
    expected_by_horizon = [(h + 1) / compute_rms(np.arange(170, 199) + h) for h in range(2)]
    assert read_table("horizons").loc["persistence"].tolist() == pytest.approx(expected_by_horizon, rel=1e-5)
    assert read_table("ranking").RRMSE["persistence"] == pytest.approx(np.mean(expected_by_horizon))
    # The training mean is 72.
    expected_by_lead = {
        f"t + {lead}": lead / compute_rms(np.arange(170, 185) + lead - 73) for lead in (1, 2, 4, 8, 16)
    }
    assert read_table("rollout").loc["persistence"].to_dict() == pytest.approx(
        expected_by_lead | {"Valid steps": 5}
    )
    mean_field_errors = [compute_rms(np.arange(170, 199) + h - 72) for h in range(2)]
    assert read_table("fluctuations").iloc[0, 0] == pytest.approx(
        np.mean([1 / mean_field_errors[0], 2 / mean_field_errors[1]])
    )


def test_sweep_table_matches_analytic_errors_on_a_ramp():
    bench.sweep("p", [1, 3], create_ramp(), "persistence", out="out", figures=False)
    rows = read_table("sweep-p-physical").set_index("Metric")
    np.testing.assert_allclose(rows.loc[["MSE", "MAE"], ["1", "3"]], [[1, 14 / 3], [1, 2]])


def test_cnn_horizon_table_matches_metrics_csv():
    metrics = bench.run(
        create_waves(), "cnn", settings={"cnn.steps": 8}, p=2, out="out", figures=False
    ).metrics
    rows = metrics.query(
        "forecaster == 'cnn' and scale == 'minmax' and variable == 'all' and horizon != 'mean'"
    )
    np.testing.assert_allclose(
        read_table("horizons-cnn-steps-8-0").loc[["MSE", "sMAPE (%)"]], rows[["mse", "smape"]].T
    )


def test_physics_table_gives_exact_vorticity_and_energy_errors_for_a_scaled_forecast():
    class ScaledPersistence(Persistence):
        def predict(self, past):
            return 1.1 * super().predict(past)

    axis = np.arange(16) * 2 * np.pi / 16
    y, x = axis[:, None], axis
    steady = np.ones((60, 1, 1))
    fields = {"u": steady * np.sin(x) * np.cos(y), "v": -steady * np.cos(x) * np.sin(y)}
    variables = {name: (("t", "y", "x"), field) for name, field in fields.items()}
    bench.run(
        xr.Dataset(variables, {"x": axis, "y": axis}),
        [ScaledPersistence()],
        periodic="xy",
        out="out",
        figures=False,
    )
    row = read_table("physics").loc["ScaledPersistence"]
    assert row[["Divergence", "Vorticity", "Energy"]].tolist() == pytest.approx([0, 0.1, 0.21], abs=1e-9)


def test_ranking_csv_matches_python_ranking_and_the_only_bold_score():
    results = bench.run(create_waves(2000, noise=0.3), "mean,pod", out="out", figures=False)
    stored_ranking = pd.read_csv("out/ranking.csv", dtype={"task": str})
    assert (
        " ".join(stored_ranking)
        == "task dataset label forecaster score low high gap gap_low gap_high standing metric"
    )
    pd.testing.assert_frame_equal(stored_ranking, results.ranking, check_dtype=False, rtol=1e-12)
    assert (
        stored_ranking.standing.tolist() == ["best", "behind", "behind"] and stored_ranking.label[0] == "pod"
    )
    (bold_text,) = re.findall(r"\*\*(.*?)\*\*", Path("out/report.md").read_text("utf-8"))
    assert float(bold_text) == pytest.approx(stored_ranking.score[0], rel=0.01)
