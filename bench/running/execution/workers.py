"""Local worker processes. Each serves one worker key, so a crash or a modified global affects no other key."""

import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import loky
import psutil

THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerExitedError(Exception):
    """A worker exited, crashed or was killed before it returned a result."""


class WorkerPool:
    """A pool of processes that start on demand, and stop at the end of the `with` block or of this process."""

    def __init__(self, thread_count: int = 1):
        self._environment = dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count))
        # loky would treat a loaded data set as a memory leak, restart the worker and warn.
        self._environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
        self._idle_workers: defaultdict[str, list[loky.ProcessPoolExecutor]] = defaultdict(list)
        self._busy_workers: set[loky.ProcessPoolExecutor] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def call_in_worker[T](self, worker_key: str, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments)`, run in a process that only serves calls with this `worker_key`.

        Raise WorkerExitedError if the pool is closed, the process dies, or the call raises SystemExit or the like.
        """
        with self._lock:
            if self._is_closed:
                raise WorkerExitedError("the command was stopped")
            idle_workers = self._idle_workers[worker_key]
            worker = idle_workers.pop() if idle_workers else self._start_worker()
            self._busy_workers.add(worker)
            future = worker.submit(function, *arguments)
        error = future.exception()
        with self._lock:
            self._busy_workers.discard(worker)
            if not isinstance(error, loky.BrokenProcessPool):
                self._idle_workers[worker_key].append(worker)
        if isinstance(error, loky.BrokenProcessPool):
            worker.shutdown()
            raise WorkerExitedError("its process exited, crashed or ran out of memory") from error
        if error and not isinstance(error, Exception):  # re-raising it would end this process too
            raise WorkerExitedError(f"it raised {type(error).__name__}") from error
        return future.result()

    def stop_idle_workers(self, worker_key: str) -> None:
        """Shut down the idle workers for `worker_key`, which frees their memory and GPUs."""
        with self._lock:
            workers = self._idle_workers.pop(worker_key, [])
        for worker in workers:
            worker.shutdown()

    def close(self) -> None:
        """Shut down all workers, killing those that are in a call."""
        with self._lock:
            self._is_closed = True
            busy_workers = list(self._busy_workers)
        for worker in busy_workers:
            worker.shutdown(kill_workers=True)
        for worker_key in list(self._idle_workers):
            self.stop_idle_workers(worker_key)

    def _start_worker(self) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(
            1, initializer=_initialise_worker, initargs=(os.getpid(),), env=self._environment
        )


def _initialise_worker(parent_pid: int) -> None:
    """Make this worker ignore SIGINT, which its parent handles, and exit when `parent_pid` ends for any reason."""

    def monitor_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(0.5)
        os._exit(1)

    # loky makes its own start method the default, which a plug-in's DataLoader and process pools cannot use.
    multiprocessing.set_start_method(None, force=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=monitor_parent, daemon=True).start()
