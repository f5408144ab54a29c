"""The cache of finished fits: fitted models and their run results."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench.scoring.metrics import MetricRow
from bench.scoring.run_result import RunResult, RunRow
from bench.store.code_version import has_unchanged_files
from bench.store.saved_model import FittedModel, read_fitted_model
from bench.support import cache
from bench.support.console import print_status
from forecasters.core.archive import ARCHIVE_READ_ERRORS, read_archive, replace_atomically, write_archive


@dataclass(frozen=True)
class CachedFit:
    """The cache entry of one fit. A file that is missing, corrupt or stale reads as None."""

    directory: Path

    @property
    def checkpoint_path(self) -> Path:
        """The path of the checkpoint of an unfinished training."""
        return self.directory / "checkpoint.npz"

    def read_model(self) -> FittedModel | None:
        """Return the cached fitted model, or None."""
        with suppress(*ARCHIVE_READ_ERRORS, TypeError):
            return read_fitted_model(self.directory / "model.npz")
        return None

    def store_model(self, fitted_model: FittedModel) -> None:
        """Cache `fitted_model`, and delete the checkpoints that it supersedes."""
        with _warn_on_write_error():
            fitted_model.save(self.directory / "model.npz")
            for path in self.directory.glob(f"{self.checkpoint_path.stem}*"):
                path.unlink()

    def read_result(self, key: str) -> RunResult | None:
        """Return the result cached under `key`, or None if there is none or a source file of its plug-in changed."""
        with suppress(*ARCHIVE_READ_ERRORS, TypeError):
            header, arrays = read_archive(self._get_result_path(key))
            if has_unchanged_files(header["sources"]):
                run = replace(RunRow(**header["run"]), cached=True)
                metrics = [MetricRow(**row) for row in header["metrics"]]
                return RunResult(run, metrics, arrays, header["setup"])
        return None

    def store_result(self, key: str, result: RunResult, source_digests: dict[str, str]) -> None:
        """Cache `result` under `key`. `source_digests` has the digest of each file that its plug-in loaded."""
        header = {
            "run": asdict(result.run),
            "metrics": [vars(row) for row in result.metrics],
            "setup": result.environment_digest,
            "sources": source_digests,
        }
        with _warn_on_write_error():
            write_archive(self._get_result_path(key), header, result.arrays)

    def store_saved_model(self, key: str, path: Path) -> None:
        """Cache under `key` a copy of the file at `path`, which --save-models wrote."""
        with _warn_on_write_error(), replace_atomically(self.get_saved_model_path(key)) as temporary_path:
            shutil.copyfile(path, temporary_path)

    def get_saved_model_path(self, key: str) -> Path:
        """Return the path of the copy from `store_saved_model`. It is valid only while `read_result(key)` is."""
        return self.directory / f"saved-{key}.npz"

    def _get_result_path(self, key: str) -> Path:
        return self.directory / f"scores-{key}.npz"


@contextmanager
def open_cached_fit(fit_key: str | None, discard: bool) -> Iterator[CachedFit]:
    """Yield the cache entry for `fit_key`, locked so that other commands wait, and emptied first if `discard`.

    If `fit_key` is None, the entry is a temporary directory that is deleted on exit.
    """
    if fit_key is None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield CachedFit(Path(temporary_directory))
        return
    with cache.open_entry("fits", fit_key) as directory:
        if discard:
            for path in cache.list_entry_files(directory):
                path.unlink()
        yield CachedFit(directory)


@contextmanager
def _warn_on_write_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        print_status(f"Not cached ({error.strerror}); free some space, or move the cache with BENCH_CACHE")
