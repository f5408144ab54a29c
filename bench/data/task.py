"""A task: the windows that forecasters see, and the truth that only the runner holds."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from bench.data.config import DatasetConfig
from bench.data.dataset import FlowDataset
from bench.data.preprocessing.constant_variables import find_round_off_variables, remove_round_off
from bench.data.preprocessing.imputation import (
    attach_imputed_mask,
    compute_imputed_mask,
    impute_dataset,
    select_usable_windows,
)
from bench.data.preprocessing.outliers import SuspectValues, find_suspects, mask_suspects
from bench.data.preprocessing.suspect_energy import measure_suspect_energy
from bench.data.splits import compute_split_ends, compute_window_origins
from bench.support.digests import compute_digest
from forecasters.core.chunks import map_snapshots
from forecasters.core.scaling import Statistics
from forecasters.core.streaming import iterate_blocks, make_read_only
from forecasters.core.windows import Windows, gather_windows

StatisticsCache = dict[bool, Statistics]
"""The statistics of one training split, by whether any split of its task has imputed values."""


@dataclass(frozen=True)
class HoldoutSplit:
    """The splits of a data set that has holdout data sets appended, to validate and test on."""

    validation: DatasetConfig | None
    test: DatasetConfig
    split_ends: tuple[int, int, int]
    """The end indices of the training, validation and test splits."""
    checksum: str
    """A digest of the checksums of the data sets before the test data set."""


@dataclass(frozen=True, eq=False)
class Task:
    """One data set, split and cut into windows according to its config."""

    config: DatasetConfig
    dataset: FlowDataset
    """The ground truth, with NaN at the masked outliers as well as at missing values."""
    observed_values: np.ndarray
    """The snapshots as forecasters see them: missing values imputed, round-off removed and noise added."""
    train: Windows
    validation: Windows
    test: Windows
    statistics: Statistics
    """The statistics of the measured values of the whole training split, without noise."""
    key: str
    """The task's identifier in stored results. For a built-in flow it is the same on every processor."""
    exact_key: str
    """The equivalent of `key` that uses the data set's checksum instead of its fingerprint."""
    fit_key: str
    """A digest of all that a fit sees. It is equal for tasks that differ only in their test data set."""
    split_ends: tuple[int, ...]
    """The end indices of the training, validation and test splits."""
    holdout: HoldoutSplit | None = None
    masked_outliers: SuspectValues = field(default_factory=SuspectValues)
    """The values that `--outliers mask` removed from the truth."""
    masked_test_energy: float | None = None
    """The largest fraction of any variable's energy in the test split that the masked outliers held."""
    shared_results: dict[object, dict[object, Any]] = field(default_factory=dict)
    """The `Context.shared` of fits on this task, by their `fit_key` and thread count."""

    def get_truth(self, origins: np.ndarray, steps: int | None = None) -> np.ndarray:
        """Return `steps` (by default p) noise-free targets from each of `origins`, NaN where they are not scored."""
        targets = gather_windows(self.dataset.values, origins, steps or self.config.p)
        valid_mask = self.test.layout.valid
        return targets if valid_mask is self.dataset.layout.valid else np.where(valid_mask, targets, np.nan)

    def count_remaining_snapshots(self, origins: np.ndarray) -> np.ndarray:
        """Return the number of snapshots from each of `origins` to the nearer end of its trajectory or its split."""
        boundaries = np.union1d(self.dataset.run_starts, self.split_ends)
        return boundaries[np.searchsorted(boundaries, origins, "right")] - origins

    def get_rollout_inputs(self, origins: np.ndarray, steps: int) -> np.ndarray | None:
        """Return the known inputs, (windows, k + steps, inputs), for rollouts from `origins`; None if there are none.

        Beyond the end of an origin's trajectory or split, the last value is repeated.
        """
        if self.dataset.inputs is None:
            return None
        offsets = np.minimum(
            np.arange(-self.config.k, steps), self.count_remaining_snapshots(origins)[:, None] - 1
        )
        return self.dataset.inputs[origins[:, None] + offsets]

    @property
    def has_common_unit(self) -> bool:
        """Whether the variables share one unit, so that a score over all of them is meaningful."""
        return bool(self.dataset.directions) or len(self.dataset.layout.variables) == 1

    @property
    def ranked_mask(self) -> np.ndarray:
        """A mask of the variables that count in the ranking: those that are not round-off or constant in training."""
        return self.statistics.active_mask

    @cached_property
    def probe_index(self) -> int:
        """The flat index of the interior cell where the first variable changes fastest, late in training."""
        layout = self.dataset.layout
        snapshot_count = max(2, 2**23 // self.train.snapshots[0].size)
        last_snapshots = self.train.snapshots[-snapshot_count:, ..., 0]
        changes = np.square(np.diff(last_snapshots, axis=0)).sum(0)
        margins = [(size + 6) // 10 if layout.points is None else 0 for size in layout.space]
        interior_shape = np.subtract(layout.space, np.multiply(margins, 2))
        interior_changes = changes * np.pad(np.ones(interior_shape), np.c_[margins, margins])
        cell_index = (interior_changes if interior_changes.any() else changes).argmax()
        return int(cell_index) * len(layout.variables)

    @cached_property
    def sample_window_indices(self) -> list[int]:
        """The indices of up to four test windows for the figures.

        They are those whose last target is highest and lowest at the probe (or a jet's orifice), the first and last.
        """
        test = self.test
        cell_index = 0 if test.layout.axisymmetric else self.probe_index
        last_targets = test.snapshots.reshape(len(test.snapshots), -1)[test.origins + test.p - 1, cell_index]
        return list(dict.fromkeys([int(last_targets.argmax()), int(last_targets.argmin()), 0, len(test) - 1]))


def make_task(
    config: DatasetConfig,
    dataset: FlowDataset,
    holdout: HoldoutSplit | None = None,
    statistics_cache: StatisticsCache | None = None,
) -> Task:
    """Return the task that `config` and any `holdout` define: `dataset`, preprocessed and cut into windows.

    Tasks that differ only in their test data set may share a `statistics_cache`.
    """
    ends = holdout.split_ends if holdout else tuple(compute_split_ends(config, len(dataset.values)))
    training_end, test_start, _ = ends
    origins = compute_window_origins(config, ends, dataset.run_starts, has_holdout=bool(holdout))
    unmasked_dataset = replace(dataset, layout=replace(dataset.layout, weights=dataset.compute_weights()))

    # Outliers in the truth may be detected from later snapshots, but a history must not depend on what follows it.
    is_masked = get_outlier_modes(config, holdout, ends) == "mask"
    truth_suspects, history_suspects = (
        find_suspects(unmasked_dataset, ends, causal).select_snapshots(is_masked)
        if is_masked.any()
        else SuspectValues()
        for causal in (False, True)
    )
    dataset = mask_suspects(unmasked_dataset, truth_suspects)
    history_dataset = mask_suspects(unmasked_dataset, history_suspects)

    observed_values, layout = history_dataset.values, dataset.layout
    if history_dataset.missing_count:
        observed_values, valid_mask = impute_dataset(history_dataset, training_end)
        if not (valid_mask == layout.valid).all():
            layout = replace(layout, valid=valid_mask)
    imputed_mask = training_imputed_mask = None
    if dataset.intermittent_missing_count or history_dataset.intermittent_missing_count:
        imputed_mask = compute_imputed_mask([dataset, history_dataset], layout.valid)
        training_imputed_mask = imputed_mask[:training_end]

    def compute_training_statistics(values: np.ndarray) -> Statistics:
        return Statistics.from_snapshots(
            values[:training_end], layout.valid, training_imputed_mask, layout.weights
        )

    statistics_cache = {} if statistics_cache is None else statistics_cache
    has_gaps = imputed_mask is not None
    if has_gaps not in statistics_cache:
        statistics_cache[has_gaps] = compute_training_statistics(observed_values)
    statistics = statistics_cache[has_gaps]
    is_round_off = find_round_off_variables(dataset, observed_values[:training_end], statistics)
    if is_round_off.any():
        observed_values = remove_round_off(observed_values, statistics, is_round_off, training_end)
        statistics = compute_training_statistics(observed_values)
    if config.noise:
        amplitude = config.noise * statistics.std * statistics.active_mask * layout.valid
        observed_values = _add_noise(observed_values, amplitude, config.noise_seed)
    make_read_only(observed_values)

    train, validation, test = (
        _create_windows(observed_values, split_origins, config, replace(dataset, layout=layout))
        for split_origins in origins
    )
    if imputed_mask is not None:
        train = select_usable_windows(attach_imputed_mask(train, imputed_mask), training_end, "training")
        validation = select_usable_windows(
            attach_imputed_mask(validation, imputed_mask), training_end, "validation"
        )
        test = attach_imputed_mask(test, imputed_mask)

    origin_digests = [xxhash.xxh3_64_hexdigest(split_origins.astype("<i8").data) for split_origins in origins]
    noise_key = (config.noise, config.noise_seed) if config.noise else None
    key_parts = [dataset.run_starts, origin_digests, training_end, config.k, config.p, noise_key]
    # Only a data set that needed preprocessing has these parts, so that stored results on others still match.
    if imputed_mask is not None or is_round_off.any() or not statistics.active_mask.all():
        mask_key = _get_mask_key_parts(truth_suspects, history_suspects)
        key_parts += [mask_key, is_round_off.tolist(), statistics.active_mask.tolist()]
    key_parts += _hash_weights_and_inputs(dataset, len(observed_values))
    key_parts += [config.protocol] if config.protocol else []
    fit_key = exact_key = compute_digest(dataset.checksum, *key_parts)[:12]
    if holdout:
        is_before_test = np.arange(len(observed_values)) < test_start
        mask_key = _get_mask_key_parts(
            truth_suspects.select_snapshots(is_before_test), history_suspects.select_snapshots(is_before_test)
        )
        fit_parts = [
            validation.run_starts,
            origin_digests[:2],
            ends[:2],
            config.k,
            config.p,
            noise_key,
            mask_key,
        ]
        fit_key = compute_digest(holdout.checksum, *fit_parts, *_hash_weights_and_inputs(dataset, test_start))

    masked_test_energy = None
    if truth_suspects:
        masked_test_energy = float(
            measure_suspect_energy(unmasked_dataset, dataset, ends).fractions[-1].max()
        )
    return Task(
        config=config,
        dataset=dataset,
        observed_values=observed_values,
        train=train,
        validation=validation,
        test=test,
        statistics=statistics,
        key=compute_digest(dataset.fingerprint, *key_parts)[:12],
        exact_key=exact_key,
        fit_key=fit_key,
        split_ends=ends,
        holdout=holdout,
        masked_outliers=truth_suspects,
        masked_test_energy=masked_test_energy,
    )


def get_outlier_modes(
    config: DatasetConfig, holdout: HoldoutSplit | None, ends: tuple[int, ...]
) -> np.ndarray:
    """Return the value of `outliers` for each snapshot: that of `config`, or of its split's config in `holdout`."""
    split_configs = [config, holdout.validation or config, holdout.test] if holdout else [config] * 3
    return np.repeat([split_config.outliers for split_config in split_configs], np.diff([0, *ends]))


def _get_mask_key_parts(truth_suspects: SuspectValues, history_suspects: SuspectValues) -> list[object]:
    """Return the parts of a task's key that identify the masked values.

    `history_suspects` adds parts only if it differs or has zeros, so that other stored results keep their key.
    """
    parts: list[object] = [astuple(outlier) for outlier in truth_suspects.outliers]
    if history_suspects.outliers != truth_suspects.outliers or history_suspects.zero_count:
        history_outliers = [astuple(outlier) for outlier in history_suspects.outliers]
        parts += [history_outliers, truth_suspects.zero_count, history_suspects.zero_count]
    return parts


def _create_windows(
    values: np.ndarray, origins: np.ndarray, config: DatasetConfig, dataset: FlowDataset
) -> Windows:
    """Return the windows of `values` at `origins`, with every array truncated after the last target."""
    end = origins[-1] + config.p
    run_starts = tuple(start for start in dataset.run_starts if start < end)
    inputs = None if dataset.inputs is None else dataset.inputs[:end]
    static_fields = None if dataset.static_fields is None else dataset.static_fields[: len(run_starts)]
    return Windows(
        make_read_only(values[:end]),
        origins,
        config.k,
        config.p,
        dataset.layout,
        run_starts,
        inputs=inputs,
        static_fields=static_fields,
    )


def _hash_weights_and_inputs(dataset: FlowDataset, end: int) -> list[str]:
    """Return digests of any cell weights of `dataset`, and of any inputs and static fields before `end`."""
    arrays = []
    if dataset.layout.weights is not None:
        # Rounded, as processors differ in the last digits.
        arrays.append(np.rint(1000 * np.log(dataset.layout.weights)).astype("<i4"))
    if dataset.inputs is not None:
        arrays.append(dataset.inputs[:end].astype("<f8"))
    digests = [xxhash.xxh3_64_hexdigest(array.tobytes()) for array in arrays]
    if dataset.static_fields is not None:
        hasher = xxhash.xxh3_64()
        for _, block in iterate_blocks(dataset.static_fields[: np.searchsorted(dataset.run_starts, end)]):
            hasher.update(block.tobytes())
        digests.append(hasher.hexdigest())
    return digests


def _add_noise(values: np.ndarray, amplitude: np.ndarray, seed: int) -> np.ndarray:
    """Return a copy of `values` plus Gaussian noise with the standard deviation `amplitude`, (*space, c)."""
    generator = np.random.default_rng(seed)
    return map_snapshots(
        lambda block: block + (amplitude * generator.standard_normal(block.shape)).astype(block.dtype), values
    )
