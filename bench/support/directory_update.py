"""Atomic replacement of the generated files in a directory, which preserves the user's files."""

import itertools
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.support.console import print_status
from bench.support.digests import compute_file_digest, compute_text_digest
from bench.support.errors import InputError
from bench.support.locks import hold_lock

MANIFEST_NAME = ".generated"
"""The manifest has a line for each generated file: its relative path, a tab, and its digest."""
LOCK_NAME = ".generated.lock"
RELATIVE_PATH_PATTERN = re.compile(r"(\w+/)?\w[\w.-]*")
BINARY_SUFFIXES = (".nc", ".npz", ".png", ".pdf")
Manifest = dict[str, str]
"""The digest of each generated file, or "" if unknown, by relative path."""


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, or {} if it has none. Earlier versions recorded no digests."""
    path = directory / MANIFEST_NAME
    lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    records = (line.partition("\t") for line in lines)
    return {name: digest for name, _, digest in records if RELATIVE_PATH_PATTERN.fullmatch(name)}


class DirectoryUpdate:
    """A transaction on `directory`: new files stay in `staging_directory` until `commit_files`.

    `find_generated_files` returns the manifest of a directory. Only the files in it may be replaced.
    """

    def __init__(self, directory: Path, find_generated_files: Callable[[Path], Manifest]):
        self.directory = directory.absolute()
        self._find_generated_files = find_generated_files
        self._work_directory = self.directory / f".partial-{uuid.uuid4().hex[:8]}"
        self.staging_directory = self._work_directory / "new"

    def require_no_user_files(self, names: Iterable[str]) -> None:
        """Raise InputError if one of the relative paths `names` exists and is not a generated file."""
        manifest = self._find_generated_files(self.directory)
        for name in names:
            if name not in manifest and (self.directory / name).exists():
                raise InputError(
                    f"{self.directory / name} was not written by flowcast-bench, and would be replaced;"
                    " move it, or choose another directory with --out"
                )

    def require_inputs_preserved(self, input_paths: Iterable[Path]) -> None:
        """Raise InputError if one of `input_paths` is a generated file that the update would replace."""
        directory = self.directory.resolve()
        manifest = self._find_generated_files(self.directory)
        if not manifest:
            return
        for path in map(Path.resolve, input_paths):
            if path.is_relative_to(directory) and path.relative_to(directory).as_posix() in manifest:
                raise InputError(
                    f"{path} is one of this command's inputs; choose another directory with --out"
                )

    @contextmanager
    def open_staging(self) -> Iterator[None]:
        """Create `staging_directory` on entry, and delete it on exit. Raise InputError if it cannot be created."""
        with ExitStack() as stack:
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                with hold_lock(self.directory / LOCK_NAME):
                    self._remove_stale_work_directories()
                    stack.callback(shutil.rmtree, self._work_directory, ignore_errors=True)
                    self.staging_directory.mkdir(parents=True)
                    stack.enter_context(hold_lock(self._work_directory / LOCK_NAME))
            except OSError as error:
                raise InputError(
                    f"cannot write to the directory {self.directory} ({error.strerror}); choose another with --out"
                ) from error
            yield

    def commit_files(self, files: Mapping[str, bytes], should_keep: Callable[[str], bool]) -> None:
        """Replace the generated files with `files` (contents by relative path) and the staged files, all or none.

        An old generated file that has no replacement is deleted unless `should_keep` accepts its relative path.
        """
        new_manifest = self._stage_files(files)
        with hold_lock(self.directory / LOCK_NAME):
            self.require_no_user_files(new_manifest)
            old_manifest = {
                name: digest
                for name, digest in self._find_generated_files(self.directory).items()
                if (self.directory / name).is_file()
            }
            kept_manifest = {
                name: digest
                for name, digest in old_manifest.items()
                if name not in new_manifest and should_keep(name)
            }
            # Both sets are listed first, so that after a power failure the next command recognises them as generated.
            moves = self._plan_manifest_moves("both", dict.fromkeys(old_manifest | new_manifest, ""))
            moves += [
                (self.directory / name, self._choose_backup_path(name, digest))
                for name, digest in old_manifest.items()
                if name not in kept_manifest
            ]
            moves += [(self.staging_directory / name, self.directory / name) for name in new_manifest]
            moves += self._plan_manifest_moves("final", kept_manifest | new_manifest)
            _move_files_atomically(moves)
            for subdirectory in {Path(name).parent for name in old_manifest} - {Path()}:
                with suppress(OSError):  # the subdirectory is not empty
                    (self.directory / subdirectory).rmdir()

    def _stage_files(self, files: Mapping[str, bytes]) -> Manifest:
        """Write `files` to the staging directory, and return the manifest of all staged files."""
        staging = self.staging_directory
        try:
            for name, content in files.items():
                (staging / name).parent.mkdir(exist_ok=True)
                (staging / name).write_bytes(content)
        except OSError as error:
            raise InputError(
                f"cannot write to {self.directory} ({error.strerror}); it is unchanged"
            ) from error
        paths = (path for path in staging.rglob("*") if path.is_file())
        return {path.relative_to(staging).as_posix(): _compute_manifest_digest(path) for path in paths}

    def _plan_manifest_moves(self, stage: str, manifest: Manifest) -> list[tuple[Path, Path]]:
        """Write `manifest` to a work file named `stage`, and return the (source, target) moves that install it."""
        new_path = self._work_directory / stage
        installed_path = self.directory / MANIFEST_NAME
        new_path.write_text("".join(f"{name}\t{manifest[name]}\n" for name in sorted(manifest)), "utf-8")
        if stage == "final" or installed_path.exists():
            return [(installed_path, self._work_directory / f"before-{stage}"), (new_path, installed_path)]
        return [(new_path, installed_path)]

    def _choose_backup_path(self, name: str, recorded_digest: str) -> Path:
        """Return where the old file `name` moves: to the work directory, or to NAME.edited if the user changed it."""
        path = self.directory / name
        if recorded_digest in ("", _compute_manifest_digest(path)):
            return self._work_directory / "old" / name
        candidates = (path.with_name(f"{path.name}.edited{number or ''}") for number in itertools.count())
        backup_path = next(candidate for candidate in candidates if not candidate.exists())
        print_status(f"{path} was edited, so it is kept as {backup_path.name}")
        return backup_path

    def _remove_stale_work_directories(self) -> None:
        for lock_path in self.directory.glob(f".partial-*/{LOCK_NAME}*"):
            with suppress(OSError):  # a running command holds the lock
                with hold_lock(lock_path.with_name(LOCK_NAME), blocking=False):
                    pass
                shutil.rmtree(lock_path.parent)


def _compute_manifest_digest(path: Path) -> str:
    return (
        compute_file_digest(path)
        if path.suffix in BINARY_SUFFIXES
        else compute_text_digest(path.read_bytes())
    )


def _move_files_atomically(moves: list[tuple[Path, Path]]) -> None:
    """Apply the (source, target) `moves` in order, and roll them back on an error or Ctrl-C."""
    started_moves = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            started_moves.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(started_moves):
            if not source.exists():
                target.replace(source)
        raise
