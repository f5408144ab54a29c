"""The public `Results` class, and reading and writing a results directory."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd

from bench.api.models import modes
from bench.report.files import DOCUMENT_FILES, RANKING_FILE, SCORES_FILE, render_report_files
from bench.report.summary import render_html_summary, render_text_summary
from bench.running.runner import FORECASTS_DIRECTORY, MODELS_DIRECTORY
from bench.store.method_filter import require_methods, select_methods
from bench.store.records import compute_run_key
from bench.store.result_files import PROVENANCE_FILE, RESULT_FILES, read_stored_results, serialise_results
from bench.store.results import StoredResults
from bench.store.saved_model import FittedModel, is_saved_forecaster
from bench.store.score_tables import SCORE_COLUMNS
from bench.support.directory_update import DirectoryUpdate, Manifest, read_manifest
from bench.support.errors import InputError

TOP_LEVEL_FILES = (*RESULT_FILES, RANKING_FILE, SCORES_FILE, *DOCUMENT_FILES)
"""The files that every report writes."""
ARTIFACT_PREFIXES = (f"{MODELS_DIRECTORY}/", f"{FORECASTS_DIRECTORY}/")
"""The subdirectories of saved forecasters and forecasts, which cannot be rebuilt from the results."""
ModelLoaders = Mapping[str, Callable[[], FittedModel]]
"""A function that returns each run's fitted model, by run key."""


@dataclass(frozen=True, repr=False, eq=False)
class Results(StoredResults):
    """The scores of a comparison, as returned by `run`, `sweep`, `score` and `read_results`.

    `ranking`, `scores`, `metrics` and `runs` are DataFrames with the columns of the CSV files of those names. Printing
    a `Results` shows a summary.
    """

    _model_loaders: ModelLoaders = field(default_factory=dict)

    def against(self, method: str) -> pd.DataFrame:
        """Return a DataFrame that compares `method`, a label or a forecaster name, with each `rival` on each task.

        `difference` is the score of `method` minus the competitor's, so a negative one is better. `low` and `high` are
        its 95% confidence interval, and `verdict` is the result of the test.
        """
        require_methods(self, [method])
        tables = [
            task.compare_with_competitors(method).assign(task=task_id, dataset=task.dataset)
            for task_id, task in self.by_task.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def only(self, *methods: str) -> Results:
        """Return new `Results` with only `methods` (labels or forecaster names) and persistence.

        Their report lists the other methods as left out.
        """
        return select_methods(self, methods)

    def fitted(self, method: str, seed: int = 0, dataset: str | None = None) -> FittedModel:
        """Return the fitted model of `method`, a label or a forecaster name, for its `predict` or `bench.forecast`.

        `seed` and the data set name `dataset` select among several runs. The model's `forecaster` attribute is the
        instance itself. A built-in forecaster is read from the cache. A plug-in ran in another process, so it is fitted
        again in this one. Results from `read_results` have no fitted models.
        """
        require_methods(self, [method])
        runs = self.runs[(self.runs.seed == seed) & (self.runs.status == "ok")]
        if dataset:
            runs = runs[runs.dataset == dataset]
        runs = runs[runs.label == method] if method in set(runs.label) else runs[runs.forecaster == method]
        run_keys = {compute_run_key(run.task, run.label, seed) for run in runs.itertuples()}
        if len(run_keys) != 1:
            raise InputError(
                f"{len(run_keys)} runs of {method} have the seed {seed}; choose one by its label and `dataset`"
            )
        (run_key,) = run_keys
        if run_key not in self._model_loaders:
            raise InputError(
                "these results were not fitted here; use bench.load on a file from --save-models"
            )
        return self._model_loaders[run_key]()

    def modes(self, method: str, kind: str | None = None, dataset: str | None = None) -> Any:
        """Return the modes of `method` as `bench.modes` does for that `kind`. `dataset` is as for `fitted`."""
        return modes(self.fitted(method, dataset=dataset), kind)

    def __repr__(self) -> str:
        return render_text_summary(self)

    def _repr_html_(self) -> str:
        return render_html_summary(self)

    def write(self, out: str | os.PathLike[str], figures: bool = True) -> None:
        """Write the results and their report to the directory `out`, atomically replacing any earlier ones there.

        If `figures` is false, the report has no figures.
        """
        update = create_directory_update(Path(out))
        if update.directory.resolve() in self.source_directories:
            stored_labels = set(read_stored_results(update.directory).runs.label)
            if stored_labels & set(self.excluded_labels):
                raise InputError(
                    f"{out} holds the methods that are left out, which would be lost; choose another --out"
                )
        with update.open_staging():
            commit_results(self, update, figures)


def read_results(folder: str | os.PathLike[str]) -> Results:
    """Return the `Results` that this or any earlier version stored in the directory `folder`.

    Raise `InputError` if a result file is missing, corrupt or edited.
    """
    return to_public_results(read_stored_results(Path(folder)))


def to_public_results(stored_results: StoredResults, model_loaders: ModelLoaders | None = None) -> Results:
    """Return `stored_results` as the public `Results`, whose method `fitted` calls `model_loaders`."""
    values = {field.name: getattr(stored_results, field.name) for field in fields(StoredResults)}
    return Results(**values, _model_loaders=model_loaders or {})


def create_directory_update(output_directory: Path) -> DirectoryUpdate:
    """Return an update of `output_directory`. Raise InputError now if a user's file is one of `TOP_LEVEL_FILES`."""
    update = DirectoryUpdate(output_directory, _find_generated_files)
    update.require_no_user_files(TOP_LEVEL_FILES)
    return update


def require_no_data_loss(results: StoredResults, directory: Path) -> None:
    """Raise InputError if writing `results` to `directory` would delete a run, model or forecast that they lack."""
    if directory.resolve() in results.source_directories or not (directory / PROVENANCE_FILE).exists():
        return
    stored_runs = read_stored_results(directory).runs
    key_columns = ["task", "label", "seed", "score"]
    joined_runs = stored_runs.merge(
        results.runs[key_columns].drop_duplicates(), "left", key_columns, indicator=True
    )
    lost_runs = stored_runs[joined_runs._merge != "both"]
    lost_items = [f"{run.label} on {run.dataset}" for run in lost_runs.itertuples()]
    lost_items += [name for name in _find_generated_files(directory) if name.startswith(ARTIFACT_PREFIXES)]
    if lost_items:
        raise InputError(
            f"{directory} holds another run, of which {lost_items[0]} would be deleted; choose a directory with --out"
        )


def commit_results(results: StoredResults, update: DirectoryUpdate, include_figures: bool) -> None:
    """Commit `results` and their report to `update`.

    The directory keeps its earlier saved forecasters and forecasts only if `results` were read from it.
    """
    files = serialise_results(results, update.directory) | render_report_files(results, include_figures)
    is_rebuild = update.directory.resolve() in results.source_directories
    update.commit_files(files, should_keep=lambda name: is_rebuild and name.startswith(ARTIFACT_PREFIXES))


def _find_generated_files(directory: Path) -> Manifest:
    """Return the manifest of `directory`, completed by inspecting its files.

    The manifest of format 1 lists only the report, and a copy of a directory may have none.
    """
    manifest = read_manifest(directory)
    if PROVENANCE_FILE in manifest or not (manifest or _has_provenance(directory)):
        return manifest
    names = [*RESULT_FILES]
    paths = [path for path in directory.glob(f"{MODELS_DIRECTORY}/*-seed*.npz") if is_saved_forecaster(path)]
    if not manifest:
        # A generated report.tex references each of the report's tables and figures.
        latex = _read_optional_text(directory / "report.tex")
        if latex.startswith("% Compile with pdflatex"):
            names += [RANKING_FILE, *DOCUMENT_FILES]
            if _read_optional_text(directory / SCORES_FILE).startswith(",".join(SCORE_COLUMNS)):
                names.append(SCORES_FILE)
            paths += [path for path in directory.glob("*/*") if f"{{{path.parent.name}/{path.stem}" in latex]
    names += [path.relative_to(directory).as_posix() for path in paths]
    return manifest | dict.fromkeys(names, "")


def _has_provenance(directory: Path) -> bool:
    """Return whether `directory` has a provenance.json with this project's keys."""
    with suppress(ValueError, TypeError):
        return {"format", "tasks", "recipes"} <= set(
            json.loads(_read_optional_text(directory / PROVENANCE_FILE))
        )
    return False


def _read_optional_text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
