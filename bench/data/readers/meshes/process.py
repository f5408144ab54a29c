"""A child process that runs VTK, so that a file which crashes or hangs the library is only an InputError.

It is a plain subprocess because a Dask worker is a daemon, which multiprocessing and loky forbid to have children.
"""

import atexit
import os
import pickle
import pkgutil
import resource
import selectors
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from io import BufferedIOBase
from typing import Any

import psutil

from bench.data.readers.failures import DAMAGE_ADVICE, format_read_failure
from bench.support.errors import InputError, import_extra

STALL_TIMEOUT_SECONDS = 15.0
"""The CPU time for which the child may run without a change in its memory use. Reading a large file changes it."""
POLL_INTERVAL_SECONDS = 0.25


class VtkProcess:
    """A process that starts at the first call, serves later calls, and is replaced if it crashes or stalls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: psutil.Popen | None = None
        atexit.register(self.stop)

    def call(self, function_name: str, *arguments: object) -> Any:
        """Return the result of `function_name`, as "module:function", for `arguments`. Raise InputError if it fails."""
        with self._lock:
            if self._child is None or self._child.poll() is not None:
                self._start()
            try:
                _send_message(self._stream, (function_name, arguments))
                self._wait_for_reply()
                error_message, result = pickle.load(self._stream)
            except BaseException as error:
                self.stop()  # the reply to an interrupted call must not answer the next one
                if isinstance(error, EOFError | ConnectionError | pickle.UnpicklingError):
                    raise InputError(f"VTK crashed while reading it; {DAMAGE_ADVICE}") from error
                raise
        if error_message:
            raise InputError(error_message)
        return result

    def stop(self) -> None:
        """Kill the child, if there is one."""
        child, self._child = self._child, None
        if child:
            if child.poll() is None:
                child.kill()
                child.wait()
            self._socket.close()

    def _start(self) -> None:
        self.stop()
        self._socket, child_socket = socket.socketpair()
        self._stream = self._socket.makefile("rwb")
        with child_socket:
            self._child = psutil.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=child_socket,
                stdout=subprocess.DEVNULL,  # VTK's readers print their progress
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    def _wait_for_reply(self) -> None:
        """Return once the child has replied or exited. Raise InputError if it stalls."""
        assert self._child
        resident_bytes, cpu_deadline = 0, float("inf")
        with selectors.DefaultSelector() as selector, suppress(psutil.NoSuchProcess):
            selector.register(self._socket, selectors.EVENT_READ)
            while not selector.select(POLL_INTERVAL_SECONDS):
                cpu_seconds = sum(self._child.cpu_times()[:2])
                if resident_bytes != (resident_bytes := self._child.memory_info().rss):
                    cpu_deadline = cpu_seconds + STALL_TIMEOUT_SECONDS
                elif cpu_seconds > cpu_deadline:
                    raise InputError(
                        f"VTK made no progress on it for {STALL_TIMEOUT_SECONDS:g} s; {DAMAGE_ADVICE}"
                    )


def call_vtk(function_name: str, *arguments: object) -> Any:
    """Return the result of `function_name` of the module `snapshots` for `arguments`, computed in the child."""
    return _get_process(os.getpid()).call(f"{__package__}.snapshots:{function_name}", *arguments)


@cache
def _get_process(parent_pid: int) -> VtkProcess:
    """Return the child of `parent_pid`. A forked process must not share that of its parent."""
    return VtkProcess()


def _send_message(stream: BufferedIOBase, message: object) -> None:
    pickle.dump(message, stream, protocol=5)  # protocol 5 writes arrays without a copy
    stream.flush()


def _serve_calls() -> None:
    """Answer each call that arrives at standard input with (error message, result), until the parent closes it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    stream = socket.socket(fileno=sys.stdin.fileno()).makefile("rwb")
    while stream.peek(1):
        function_name, arguments = pickle.load(stream)
        try:
            import_extra("pyvista", "vtk")
            reply = "", pkgutil.resolve_name(function_name)(*arguments)
        except InputError as error:
            reply = str(error), None
        except Exception as error:
            reply = format_read_failure(error), None
        _send_message(stream, reply)


if __name__ == "__main__":
    _serve_calls()
