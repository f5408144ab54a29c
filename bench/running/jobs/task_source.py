"""Loading a task in any process. Few tasks stay in memory, so many data sets need little more memory than one."""

from dataclasses import dataclass

from bench.data.config import DatasetSpec
from bench.data.dataset import load_dataset
from bench.data.holdout import HoldoutDatasets, TaskReader
from bench.data.task import Task, make_task
from bench.support.errors import InputError
from forecasters.core.chunks import MAX_IN_MEMORY_BYTES

NO_HOLDOUT = HoldoutDatasets()
_loaded_tasks: list[tuple[str, Task]] = []
"""The tasks in memory, each with the `repr` of its configs. A config with a NaN would never equal itself."""
_readers: dict[str, tuple[TaskReader, object]] = {}
"""At most one reader, with its specs, which keep the identities of in-memory data in its key from being reused."""


@dataclass(frozen=True)
class TaskSource:
    """A reference to a task: its data sets, and the key that the loaded task must have."""

    dataset_spec: DatasetSpec
    task_key: str
    holdout: HoldoutDatasets = NO_HOLDOUT

    def get_task(self) -> Task:
        """Return the task, reading its data unless it is in memory. Raise InputError if its key is not `task_key`."""
        for configs_text, task in _loaded_tasks:
            if task.key == self.task_key and configs_text == _format_configs(self.dataset_spec, self.holdout):
                return task
        task = load_task(self.dataset_spec, self.holdout)
        if task.key != self.task_key:
            raise InputError(
                "the data differs from what the command first read; workers need the same files and BENCH_CACHE"
            )
        return task


def load_task(dataset_spec: DatasetSpec, holdout: HoldoutDatasets = NO_HOLDOUT) -> Task:
    """Read and return the task of `dataset_spec` and `holdout`, and keep it in memory.

    Earlier tasks are evicted, unless they differ only in their test data set and own at most MAX_IN_MEMORY_BYTES.
    """
    if not holdout.test:
        release_tasks()
        task = make_task(dataset_spec.config, load_dataset(*dataset_spec))
    else:
        shared_specs = dataset_spec, holdout.validation
        reader_key = repr([spec and (spec.config, id(spec.data)) for spec in shared_specs])
        if reader_key not in _readers:
            release_tasks()
            _readers[reader_key] = TaskReader(*shared_specs), shared_specs
        if sum(_count_own_bytes(task) for _, task in _loaded_tasks) > MAX_IN_MEMORY_BYTES:
            _loaded_tasks.clear()
        task = _readers[reader_key][0].read_task(holdout.test)
    _loaded_tasks.append((_format_configs(dataset_spec, holdout), task))
    return task


def _count_own_bytes(task: Task) -> int:
    """Return the size of the snapshots of `task` that it does not share: its test split, or an imputed copy."""
    first_own_index = task.split_ends[1] if task.observed_values is task.dataset.values else 0
    return task.observed_values[first_own_index:].nbytes


def _format_configs(dataset_spec: DatasetSpec, holdout: HoldoutDatasets) -> str:
    return repr([spec.config if spec else None for spec in (dataset_spec, *holdout)])


def release_tasks() -> None:
    """Evict all loaded tasks from memory."""
    _loaded_tasks.clear()
    _readers.clear()
