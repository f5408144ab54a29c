"""A cached fit is reused if and only if the code and options that produced it are unchanged."""

import shutil
from pathlib import Path

import pytest
from synthetic import create_waves

import bench
from bench.store import code_version

MEMOIZED_FUNCTIONS = (
    code_version.compute_source_digest,
    code_version.compute_module_digest,
    code_version._find_imports,
    code_version._find_metadata_directories,
)


@pytest.fixture
def edit_source(monkeypatch):
    """A function that edits a file in a copy of the source tree, from which cache keys are then computed."""
    for package in ("bench", "forecasters"):
        shutil.copytree(
            code_version.ROOT / package, f"copy/{package}", ignore=shutil.ignore_patterns("__pycache__")
        )
    monkeypatch.setattr(code_version, "ROOT", Path("copy").absolute())

    def append_line(file):
        with Path("copy", file).open("a") as source:
            source.write("EDITED = True\n")
        for function in MEMOIZED_FUNCTIONS:
            function.cache_clear()

    yield append_line
    for function in MEMOIZED_FUNCTIONS:
        function.cache_clear()


@pytest.mark.parametrize(
    ("file", "expected_refits"),
    [
        ("forecasters/modal/dmd.py", {"dmd"}),
        ("forecasters/modal/basis.py", {"dmd", "pod"}),
        ("forecasters/core/windows.py", {"dmd", "pod", "persistence"}),
        ("bench/data/preprocessing/imputation.py", {"dmd", "pod", "persistence"}),
        ("forecasters/neural/cnn/stage.py", set()),
        ("forecasters/registry.py", set()),
        ("bench/data/readers/tables/text.py", set()),
    ],
)
def test_source_edit_refits_only_forecasters_that_import_the_file(file, expected_refits, edit_source):
    bench.run(create_waves(), "pod,dmd")
    edit_source(file)
    runs = bench.run(create_waves(), "pod,dmd").runs
    assert set(runs.label[~runs.cached]) == expected_refits


def test_scoring_source_edit_rescores_the_cached_fit(edit_source, monkeypatch):
    first_runs = bench.run(create_waves(), "pod").runs
    monkeypatch.setattr("bench.scoring.evaluation.compute_projection_floor", lambda forecaster, task: 7.0)
    assert bench.run(create_waves(), "pod").runs.pod_floor[0] == first_runs.pod_floor[0] != 7
    edit_source("bench/scoring/reference_errors.py")
    rescored_runs = bench.run(create_waves(), "pod").runs
    assert rescored_runs.pod_floor[0] == 7 and rescored_runs.fit_s.equals(first_runs.fit_s)


def test_rollout_or_threshold_change_invalidates_cached_scores():
    option_sets = [{}, {"rollout": 8}, {"rollout": 8, "threshold": 9}, {"rollout": 7, "threshold": 9}]
    run_tables = [bench.run(create_waves(), "persistence", **options).runs for options in option_sets]
    assert [runs.valid_steps.fillna(-1)[0] for runs in run_tables] == [-1, 0, 8, 7]


@pytest.mark.parametrize(
    ("distribution", "expected_refits"),
    [("unrelated", set()), ("PyDMD", {"dmd"}), ("numpy", {"dmd", "persistence"})],
)
def test_library_installation_refits_only_forecasters_that_import_it(
    distribution, expected_refits, edit_source, monkeypatch
):
    bench.run(create_waves(), "dmd")
    Path(f"site/{distribution}-999.dist-info").mkdir(parents=True)
    monkeypatch.setattr(code_version, "_SITE_DIRECTORIES", ["site", *code_version._SITE_DIRECTORIES])
    edit_source("forecasters/registry.py")  # clears the memoized digests
    runs = bench.run(create_waves(), "dmd").runs
    assert set(runs.label[~runs.cached]) == expected_refits


def test_plugin_digests_cover_loaded_libraries_only():
    distributions = {
        Path(path).parent.name.partition("-")[0] for path in code_version.compute_plugin_digests(Path)
    }
    assert "numpy" in distributions and "ruff" not in distributions
