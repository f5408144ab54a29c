"""Inter-process file locks, with a fallback for file systems without `flock`."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock

from bench.support.console import print_status

UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def hold_lock(path: Path, blocking: bool = True) -> Iterator[None]:
    """Lock `path` while entered. Without `blocking`, raise TimeoutError if another command holds it.

    Where `flock` is unsupported, as on NFS without a lock daemon, the file `path`.soft exists while it is held.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=blocking))
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                raise
            marker_path = Path(f"{path}.soft")
            if (
                blocking and marker_path.exists()
            ):  # filelock cannot tell that a process on another host has died
                print_status(f"Waiting for {marker_path}; delete it if the command that holds it was killed")
            stack.enter_context(SoftFileLock(marker_path, blocking=blocking))
        yield
