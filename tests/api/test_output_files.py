"""An output directory is updated atomically, and no command overwrites a user's file."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic import create_waves

import bench

RUN_COMMAND = "run --dataset flow.npy --no-figures --out out --forecasters"


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    np.save("flow.npy", create_waves(noise=0.05))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("error", [KeyboardInterrupt, PermissionError])
@pytest.mark.parametrize(
    ("method", "call_number"), [("write_bytes", 5), ("replace", 1), ("replace", 20), ("replace", 60)]
)
def test_interrupted_write_leaves_the_output_directory_unchanged(
    error, method, call_number, cli, monkeypatch
):
    cli(RUN_COMMAND, "pod --save-models")
    expected_files = read_files("out")
    original_method = getattr(Path, method)
    calls = []

    def fail_on_nth_call(path, argument):
        calls.append(path)
        if len(calls) == call_number:
            raise error
        return original_method(path, argument)

    monkeypatch.setattr(Path, method, fail_on_nth_call)
    assert cli(RUN_COMMAND, "mean --save-models")[0] in (2, 130) and read_files("out") == expected_files


def test_concurrent_runs_leave_one_consistent_report():
    processes = [
        subprocess.Popen([sys.executable, "-m", "bench", *RUN_COMMAND.split(), name])
        for name in ("mean", "linear")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert bench.verify("out") and len(bench.read_results("out").runs) == 2


def test_rerun_deletes_stale_models_and_figures_but_rebuild_keeps_models(cli):
    bench.run("flow.npy", "mean", out="out", save_models=True)
    assert len(list(Path("out").glob("figures/*"))) == 12
    assert cli("report out --no-figures")[0] == 0 and len(list(Path("out").glob("models/*"))) == 2
    shutil.copy("out/models/flow-mean-seed0.npz", "out/models/kept-seed0.npz")
    cli(RUN_COMMAND, "linear --save-models")
    models = {path.stem for path in Path("out").glob("models/*")}
    assert models == {"flow-linear-seed0", "flow-persistence-seed0", "kept-seed0"}
    assert not Path("out/figures").exists()


@pytest.mark.parametrize("name", ["references.bib", "report.tex", "metrics.csv", "tables/flow-ranking.tex"])
def test_run_never_overwrites_a_user_file(name, cli):
    Path("out/tables").mkdir(parents=True)
    Path("out", name).write_text("user content")
    status, _, stderr = cli(RUN_COMMAND, "mean")
    assert status == 2 and Path(name).name in stderr
    assert list(filter(None, read_files("out").values())) == [b"user content"]


def test_run_backs_up_an_edited_generated_file(cli):
    cli(RUN_COMMAND, "mean")
    Path("out/references.bib").write_text("user content")
    assert (
        cli(RUN_COMMAND, "mean")[0] == 0 and Path("out/references.bib.edited").read_text() == "user content"
    )


def test_run_recognises_generated_files_without_a_manifest(cli):
    cli(RUN_COMMAND, "mean --save-models")
    shutil.copytree("out", "copy", ignore=shutil.ignore_patterns(".*"))
    assert cli("run --dataset flow.npy --forecasters mean --name other --no-figures --out copy")[0] == 0
    assert not list(Path("copy").glob("*/flow*"))


def test_save_models_keeps_both_of_two_datasets_with_one_name(cli):
    for directory, factor in (("a", 1), ("b", 2)):
        Path(directory).mkdir()
        np.save(f"{directory}/u.npy", factor * create_waves())
    cli("run --dataset a/u.npy,b/u.npy --forecasters mean --save-models --no-figures --out out")
    means = sorted(
        bench.load(path).forecaster.state["forecast"].mean() for path in Path("out").glob("models/*mean*")
    )
    assert len(means) == 2 and means[1] == pytest.approx(2 * means[0])


@pytest.mark.parametrize(
    ("command", "file_name"),
    [
        ("data export flow.npy", "other.npy"),
        ("data export flow.npy --windows", "other.mat"),
        ("data info flow.npy --save-card", "card.toml"),
        ("data info flow.npy --preview", "photo.png"),
        (f"{RUN_COMMAND} mean --save-card", "card.toml"),
        ("forecast out/models/flow-mean-seed0.npz flow.npy --out", "next.nc"),
    ],
)
def test_output_file_overwrites_an_earlier_output_but_not_a_user_file(command, file_name, cli):
    cli(RUN_COMMAND, "mean --save-models")
    assert cli(command, file_name)[0] == cli(command, file_name)[0] == 0
    Path(file_name).write_text("user content")
    status, _, stderr = cli(command, file_name)
    assert status == 2 and file_name in stderr and Path(file_name).read_text() == "user content"


def test_output_file_never_overwrites_an_input(cli):
    Path("series").mkdir()
    for index in range(3):
        np.save("one.npy", create_waves()[index : index + 1])
        assert cli(f"data export one.npy series/f_{index}.npy")[0] == 0
    cli("data info flow.npy --save-card card.toml")
    expected_files = read_files(".")
    assert cli("data export series series/f_2.npy")[0] == 2
    assert cli("data info card.toml --skip 1 --save-card card.toml")[0] == 2
    assert cli("data info absent.npy --save-card card.toml")[0] == 2 and read_files(".") == expected_files
