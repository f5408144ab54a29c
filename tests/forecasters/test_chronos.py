"""`chronos`: the smallest published model on a signal that it knows, and a random Chronos-2 for the plumbing."""

from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic import create_test_task, create_waves

import bench
from bench.support.errors import InputError
from forecasters.core.interface import BadSetting

SMALLEST_MODEL = "amazon/chronos-bolt-tiny"


def save_random_model(seed=0):
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    patches = {"input_patch_size": 8, "input_patch_stride": 8, "output_patch_size": 8}
    config = Chronos2CoreConfig(
        d_model=16,
        d_kv=4,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        chronos_config={
            "context_length": 64,
            "use_reg_token": True,
            "quantiles": [index / 10 for index in range(1, 10)],
            **patches,
        },
        chronos_pipeline_class="Chronos2Pipeline",
    )
    torch.manual_seed(seed)
    Chronos2Model(config).save_pretrained("model")


def test_published_model_continues_a_periodic_signal_and_is_marked_as_pretrained():
    from forecasters.neural.chronos import Chronos

    t = np.arange(400)[:, None]
    values = 5 + np.sin(2 * np.pi * t / [12, 20, 7])
    try:
        Chronos(SMALLEST_MODEL).check(create_test_task(values, axes="tn").train)
    except BadSetting as error:
        pytest.skip(str(error))
    settings = {"chronos.model": SMALLEST_MODEL}
    results = bench.run(values, "chronos,mean", axes="tn", k=200, split=(240, 80, 80), settings=settings)
    assert results.runs.score[0] < 0.3 * results.runs.score[1:].min()
    assert "pretrained" in repr(results) and '"revision"' in results.runs.settings[0]


def test_changed_weights_invalidate_the_cache_and_a_saved_forecaster():
    save_random_model()
    options = {"settings": {"chronos.model": "model"}, "figures": False, "calibrate": False}
    first = bench.run(create_waves(), "chronos", out="out", save_models=True, **options)
    assert not first.has_failures and bench.run(create_waves(), "chronos", **options).runs.cached[0]
    (path,) = Path("out/models").glob("*chronos*")
    test = create_test_task(create_waves()).test
    error = np.square(bench.load(path).predict(test.past) - test.future).mean()
    assert error == pytest.approx(
        first.metrics.query("scale == 'physical' and horizon == 'mean'").mse.iloc[0], 1e-4
    )

    save_random_model(seed=1)
    second = bench.run(create_waves(), "chronos", **options)
    assert not second.runs.cached[0] and second.runs.score[0] != first.runs.score[0]
    with pytest.raises(InputError, match="changed since the fit"):
        bench.load(path)


def test_chronos_passes_bench_check(cli):
    save_random_model()
    status, output, _ = cli("check chronos --set chronos.model=model")
    assert status == 0 and output.count("ok ") == 7, output


def test_missing_model_is_named_before_any_training():
    with pytest.raises(InputError, match="not a directory, and could not be downloaded"):
        bench.run(create_waves(), "chronos", settings={"chronos.model": "no/such/directory"})
