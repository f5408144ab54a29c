"""`--protocol well`: the splits, fields and windows with which The Well (Ohana and others, 2024) scores a model."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.data.config import DatasetConfig, DatasetSpec
from bench.support.errors import InputError

SPLIT_DIRECTORIES = ("train", "valid", "test")
FILE_PATTERNS = ("*.hdf5", "*.h5")
HISTORY_LENGTH = 4
ROLLOUT_WINDOWS = ((6, 12), (13, 30))
"""The first and last lead times of each window over which the published tables average a rollout's VRMSE."""
FIXED_OPTIONS = ("k", "p", "split", "strides", "skip", "stop", "every", "outliers", "test", "validation")
"""The options that would change which values are scored, so that a score could not be compared with The Well's."""


def resolve_well_splits(dataset_spec: DatasetSpec) -> list[DatasetSpec]:
    """Return the training, validation and test data sets under the directory that `dataset_spec` names.

    Unless its config selects others, every time-varying field is a variable, and every scalar and static field is a
    known input. Raise InputError if the directory does not have The Well's layout.
    """
    config = dataset_spec.config
    if len(config.source) != 1 or not Path(config.source[0]).is_dir():
        raise InputError(
            f"--protocol well: {config.name} must be one directory, which holds data/train or train"
        )
    root = Path(config.source[0])
    data_directory = root / "data" if (root / "data").is_dir() else root
    sources = [_list_patterns(data_directory / name) for name in SPLIT_DIRECTORIES]
    config = _select_fields(config, Path(min(glob.glob(sources[0][0]))))
    config = replace(config, protocol="well", k=HISTORY_LENGTH, p=1, outliers="keep")
    names = [config.name, *SPLIT_DIRECTORIES[1:]]
    return [
        DatasetSpec(replace(config, source=source, name=name))
        for source, name in zip(sources, names, strict=True)
    ]


def _list_patterns(directory: Path) -> tuple[str, ...]:
    """Return those of FILE_PATTERNS that match a file in `directory`, as paths. Raise InputError if none does."""
    patterns = [str(Path(glob.escape(str(directory)), pattern)) for pattern in FILE_PATTERNS]
    if matching_patterns := tuple(filter(glob.glob, patterns)):
        return matching_patterns
    raise InputError(f"--protocol well: there is no .hdf5 or .h5 file in {directory}")


def _select_fields(config: DatasetConfig, path: Path) -> DatasetConfig:
    """Return `config` with the variables and inputs of the file at `path`, where it names none of its own."""
    import h5py

    from bench.data.assembly.files import prefix_errors
    from bench.data.readers.the_well import STATIC_REASON, has_well_layout, read_the_well

    with prefix_errors(path), h5py.File(path) as file:
        if not has_well_layout(file):
            raise InputError(
                "it is not in the layout of The Well, as it has no `dimensions` with `spatial_dims`"
            )
        contents = read_the_well(file)
    static_names = [field.name for field in contents.fields if field.exclusion_reason == STATIC_REASON]
    variables = tuple(field.name for field in contents.fields if field.name not in static_names)
    inputs = (*contents.scalars, *static_names)
    return replace(config, variables=config.variables or variables, inputs=config.inputs or inputs)


def zero_missing_values(values: np.ndarray) -> np.ndarray:
    """Return `values` with zeros for NaN, which is how The Well scores the cells inside a wall."""
    missing_mask = np.isnan(values)
    return np.where(missing_mask, 0, values) if missing_mask.any() else values
