"""Results, cards and saved forecasters that version 0.3.0 wrote open unchanged."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import METRICS

import bench
from forecasters.hybrid.members import MEMBER_CLASSES
from forecasters.registry import FORECASTERS

ARCHIVE_PATH = Path(__file__).parents[1] / "format_2" / "written-by-0.3.0.zip"


@pytest.fixture(autouse=True)
def format_2_files(private_directories, tmp_path, monkeypatch):
    """The archive's files, extracted into the home directory, to which their stored paths are relative."""
    zipfile.ZipFile(ARCHIVE_PATH).extractall()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))


@pytest.mark.parametrize("directory", ["results", "sweep", "masked", "holdout", "external"])
def test_report_rebuild_keeps_every_stored_number_and_file(directory, cli):
    tables = {name: pd.read_csv(f"{directory}/{name}") for name in ("runs.csv", "metrics.csv")}
    paths = set(Path(directory).glob("*/*"))
    assert cli("report", directory, "--no-figures")[0] == 0
    for name, expected in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(f"{directory}/{name}")[expected.columns], expected)
    assert paths <= set(Path(directory).glob("*/*"))


@pytest.mark.parametrize("directory", ["results", "sweep", "holdout"])
def test_verify_reproduces_stored_pod_results(directory, cli):
    status, output, _ = cli("verify", directory, "--forecasters pod")
    assert status == 0, output


def test_saved_forecasters_give_the_stored_rollouts_and_prediction_intervals():
    expected = np.load("forecasts.npz")
    names = set()
    for path in Path("results/models").iterdir():
        plugin = next((f"mine.py:{name}" for name in ("Average", "Mixer") if name in path.name), None)
        model = bench.load(path, plugin)
        actual = bench.forecast(model, "flow.toml", steps=4, interval=0.8).to_dataarray()
        np.testing.assert_allclose(actual, expected[path.stem], atol=1e-4, err_msg=path.name)
        names.add(model.name)
    assert len(names) == 17 and len(names & set(FORECASTERS)) == 14


def test_saved_hybrids_with_every_member_give_the_stored_forecasts():
    stored_arrays = np.load("hybrids/forecasts.npz")
    member_names = set()
    for name in ("grid", "points"):
        model = bench.load(f"hybrids/{name}.npz")
        np.testing.assert_allclose(
            model.predict(stored_arrays[f"{name}-past"]), stored_arrays[f"{name}-forecast"], atol=1e-4
        )
        member_names |= {key.removeprefix("blend/") for key in model.forecaster.state}
    assert member_names >= {*MEMBER_CLASSES, "network"} - {"pde"}


def test_card_gives_the_stored_task_and_metrics():
    expected = bench.read_results("results").metrics.query("forecaster == 'pod'")
    actual = bench.run("flow.toml", "pod").metrics.query("forecaster == 'pod'")
    assert set(actual.task) == set(expected.task)
    np.testing.assert_allclose(actual[METRICS], expected[METRICS], rtol=1e-3)


def test_migration_states_the_former_outlier_default_in_results_that_were_masked():
    (info,) = bench.read_results("masked").tasks.values()
    assert (info.config.outliers, info.outlier_count) == ("mask", 2)
    with pytest.raises(bench.InputError, match="--outliers mask"):
        bench.run("spikes.toml", "mean")
    actual = bench.run("spikes.toml", "mean", outliers="mask").runs
    expected = bench.read_results("masked").runs
    assert actual.score[0] == pytest.approx(expected.score[expected.label == "mean"].iloc[0], rel=1e-4)
