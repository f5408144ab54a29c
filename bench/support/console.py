"""Console output: results on stdout and progress on stderr. A failed write never aborts a command."""

import os
import sys
import time
from collections.abc import Iterator
from typing import TextIO

PROGRESS_INTERVAL_SECONDS = 10


def print_result(*lines: str) -> None:
    """Print `lines` to stdout."""
    _write_line("\n".join(lines), sys.stdout)


def print_status(message: str) -> None:
    """Print `message`, a progress update, warning or error, to stderr."""
    _write_line(message, sys.stderr)


def track_progress(steps: range, description: str) -> Iterator[int]:
    """Yield `steps`, with progress labelled `description` on stderr: a bar on a terminal, else periodic lines."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        yield from tqdm(steps, description, total=steps.stop, initial=steps.start, leave=False)
        return
    last_print_time = time.monotonic()
    for step in steps:
        yield step
        if time.monotonic() - last_print_time > PROGRESS_INTERVAL_SECONDS:
            print_status(f"{description}: {step + 1}/{steps.stop}")
            last_print_time = time.monotonic()


def _write_line(text: str, stream: TextIO) -> None:
    # Redirected output on Windows uses a local code page, which may lack a character of a name or the ² of R².
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
    except OSError:  # the pipe is closed, for example by `head`
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
