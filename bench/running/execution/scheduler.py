"""Running fit jobs serially, in local processes, or on a Dask cluster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from bench.running.execution.workers import WorkerPool
from bench.running.jobs.fit import FitJob, build_failure_result
from bench.running.jobs.pipeline import run_job
from bench.scoring.run_result import RunResult
from bench.support.console import print_status
from bench.support.errors import InputError, import_extra


def run_locally(jobs: Sequence[FitJob], concurrency: int, workers: WorkerPool) -> Iterator[list[RunResult]]:
    """Yield the results of each of `jobs` in order, running up to `concurrency` at a time in `workers`.

    If `concurrency` is 1, only plug-ins run in a worker, and other forecasters run in this process.
    """
    last_job_by_worker_key = {job.spec.worker_key: job for job in jobs}
    free_job_indices: SimpleQueue[int] = SimpleQueue()
    for index in range(concurrency):
        free_job_indices.put(index)

    def dispatch_job(job: FitJob) -> list[RunResult]:
        spec = job.spec
        if concurrency == 1:
            print_status(f"{job.task_source.dataset_spec.config.name}: {spec.label}, seed {job.seed} …")
            if not spec.is_plugin:
                return run_job(job)
        job_index = free_job_indices.get()
        try:
            return workers.call_in_worker(spec.worker_key, run_job, replace(job, job_index=job_index))
        except Exception as error:
            return [build_failure_result(error)] * len(job.task_sources)
        finally:
            free_job_indices.put(job_index)
            if job is last_job_by_worker_key[spec.worker_key]:
                workers.stop_idle_workers(spec.worker_key)

    executor = ThreadPoolExecutor(concurrency)
    try:
        yield from map(dispatch_job, jobs) if concurrency == 1 else executor.map(dispatch_job, jobs)
    finally:
        # Threads that are blocked on a worker end when the WorkerPool is closed.
        executor.shutdown(wait=False, cancel_futures=True)


def connect_to_cluster(address: str) -> Any:
    """Return a Dask client for the scheduler at `address`. Raise InputError if the connection fails."""
    try:
        return import_extra("distributed", "dask").Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error


def get_cluster_thread_count(client: Any) -> int:
    """Return the lowest thread count among the workers of the Dask `client`, or 1 if it has no workers."""
    return min(client.nthreads().values(), default=1)


def run_on_cluster(jobs: Sequence[FitJob], client: Any) -> Iterator[list[RunResult]]:
    """Submit all `jobs` to the Dask `client`, and yield their results in order. Dask reruns a dead worker's jobs."""
    futures = [client.submit(run_job, job, pure=False) for job in jobs]
    for job, future in zip(jobs, futures, strict=True):
        try:
            yield future.result()
        except Exception as error:
            yield [build_failure_result(error)] * len(job.task_sources)
