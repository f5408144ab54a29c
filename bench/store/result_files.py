"""Serialisation of `StoredResults` as four files: provenance.json, details.npz, runs.csv and metrics.csv."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bench.scoring.metrics import METRICS
from bench.scoring.run_result import RunRow
from bench.store import format_1, format_2
from bench.store.columns import METRIC_COLUMNS, RUN_DTYPES, create_run_table
from bench.store.consistency import find_score_mismatches, require_complete_results
from bench.store.provenance import PACKAGE_NAME, get_library_versions
from bench.store.records import Environment, RunConfig, TaskInfo
from bench.store.relocation import compute_relative_paths, resolve_relative_paths
from bench.store.results import StoredResults
from bench.support.digests import compute_text_digest
from bench.support.errors import InputError
from bench.support.validation import declare_stored_keys, to_json_values, validate_as
from forecasters.core.archive import ARCHIVE_READ_ERRORS, dump_archive, read_archive

FORMAT_VERSION = 3
PROVENANCE_FILE = "provenance.json"
DETAILS_FILE = "details.npz"
RUNS_FILE = "runs.csv"
METRICS_FILE = "metrics.csv"
RESULT_FILES = (PROVENANCE_FILE, DETAILS_FILE, RUNS_FILE, METRICS_FILE)
_FORMULA_START_PATTERN = re.compile(r"^(?=[=+\-@\t\r'])")


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The content of provenance.json."""

    __pydantic_config__ = declare_stored_keys(
        "environments tasks relative_paths",
        format_version="format",
        writer_version="written_by",
        run_configs="recipes",
        reference_method="compared",
        excluded_labels="left_out",
    )

    format_version: int
    writer_version: str = ""
    """The version of flowcast-bench that wrote the directory and rendered its report; empty if unknown."""
    environments: list[Environment]
    tasks: dict[str, TaskInfo]
    run_configs: dict[str, RunConfig]
    relative_paths: dict[str, str] = field(default_factory=dict)
    reference_method: str = ""
    excluded_labels: tuple[str, ...] = ()


class Inspection(NamedTuple):
    """A directory's results, the version that wrote them, and a message for each mismatch between its files."""

    results: StoredResults
    writer_version: str
    mismatches: list[str]


def escape_formula(value: object) -> object:
    """Return `value`, with a leading apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return _FORMULA_START_PATTERN.sub("'", value) if isinstance(value, str) else value


def serialise_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as CSV, with numbers at full precision and spreadsheet formulas escaped."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    escaped_table = table.assign(**{column: table[column].map(escape_formula) for column in text_columns})
    return escaped_table.to_csv(index=False, lineterminator="\n").encode(errors="replace")


def serialise_results(results: StoredResults, directory: Path) -> dict[str, bytes]:
    """Return, by file name, the contents of the four files that store `results` in `directory`.

    details.npz holds the digests of the other three, so that an edited or foreign file is detected.
    """
    provenance = Provenance(
        format_version=FORMAT_VERSION,
        writer_version=get_library_versions().get(PACKAGE_NAME, ""),
        environments=results.environments,
        tasks=results.tasks,
        run_configs=results.run_configs,
        relative_paths=compute_relative_paths(results, directory),
        reference_method=results.reference_method,
        excluded_labels=results.excluded_labels,
    )
    files = {
        PROVENANCE_FILE: (json.dumps(to_json_values(provenance), indent=1) + "\n").encode(),
        RUNS_FILE: serialise_csv(results.runs),
        METRICS_FILE: serialise_csv(results.metrics),
    }
    digests = {name: compute_text_digest(content) for name, content in files.items()}
    details = io.BytesIO()
    dump_archive(details, {"format": FORMAT_VERSION, "digests": digests}, results.arrays, compress=True)
    return files | {DETAILS_FILE: details.getvalue()}


def read_stored_results(directory: Path) -> StoredResults:
    """Return the results in `directory`, of any released format. Raise InputError if its files are inconsistent."""
    results, _, mismatches = inspect_stored_results(directory)
    if mismatches:
        raise InputError(f"{mismatches[0]}; run the command that made {directory} again")
    return results


def inspect_stored_results(directory: Path) -> Inspection:
    """Read the results in `directory`, listing edits to runs.csv and metrics.csv as mismatches.

    Raise InputError if a file is unreadable or incomplete, or if provenance.json was edited.
    """
    if not (directory / PROVENANCE_FILE).is_file():
        raise InputError(f"{directory} is not a directory that `run` wrote: it has no {PROVENANCE_FILE}")
    with _translate_read_errors(directory / PROVENANCE_FILE) as path:
        provenance = _read_provenance(path)
    with _translate_read_errors(directory / DETAILS_FILE) as path:
        header, arrays = read_archive(path)
    with _translate_read_errors(directory / RUNS_FILE) as path:
        runs = _read_runs(path)
    with _translate_read_errors(directory / METRICS_FILE) as path:
        metrics = _read_metrics(path)
    digests = header.get("digests", {})
    changed_files = [
        name for name in digests if digests[name] != compute_text_digest((directory / name).read_bytes())
    ]
    if PROVENANCE_FILE in changed_files or header.get("format") != provenance.format_version:
        raise InputError(
            f"{directory / PROVENANCE_FILE} was edited, or is from another run than {directory / DETAILS_FILE}"
        )
    results = StoredResults(
        metrics,
        runs,
        provenance.tasks,
        provenance.run_configs,
        provenance.environments,
        arrays,
        (directory.resolve(),),
        resolve_relative_paths(provenance.relative_paths, directory),
        provenance.reference_method,
        provenance.excluded_labels,
    )
    if provenance.format_version == 1:
        results = format_1.migrate_results(results)
    require_complete_results(results, directory)
    mismatches = [
        f"{directory / name} was edited, or is from another run than {DETAILS_FILE}" for name in changed_files
    ]
    return Inspection(
        results, provenance.writer_version, mismatches or find_score_mismatches(results, directory)
    )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[Path]:
    """Yield `path`, and turn an error from reading or parsing it into an InputError that names it."""
    try:
        yield path
    except (*ARCHIVE_READ_ERRORS, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"cannot read {os.fspath(path)}: {cause}") from error


def _read_provenance(path: Path) -> Provenance:
    """Parse the provenance.json at `path`, migrating an earlier format."""
    document = json.loads(path.read_bytes())
    if document["format"] > FORMAT_VERSION:
        raise InputError(f"it is in format {document['format']}; upgrade flowcast-bench")
    for format_version, migrate in (1, format_1.migrate_provenance), (2, format_2.migrate_provenance):
        if document["format"] <= format_version:
            document = migrate(document)
    provenance = validate_as(Provenance, document)
    if not provenance.environments:
        raise InputError("it lists no environment")
    return provenance


def _read_string_table(path: Path) -> pd.DataFrame:
    """Read the CSV file at `path` with every cell as a string, undoing `escape_formula`."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False).fillna("")
    return table.assign(**{column: table[column].str.removeprefix("'") for column in table})


def _read_runs(path: Path) -> pd.DataFrame:
    """Read the runs.csv at `path`. Empty cells, and columns that format 1 lacks, take the defaults of `RunRow`."""
    table = _read_string_table(path)
    columns = [name for name in RUN_DTYPES if name in table or name not in format_1.ADDED_COLUMNS]
    rows = [
        {column: text for column, text in row.items() if text} for row in table[columns].to_dict("records")
    ]
    return create_run_table(validate_as(list[RunRow], rows))


def _read_metrics(path: Path) -> pd.DataFrame:
    table = _read_string_table(path)[METRIC_COLUMNS]
    table = table.assign(**{name: table[name].replace("", "nan").astype(float) for name in METRICS})
    return table.astype(dict.fromkeys(("seed", "k", "p"), int))
