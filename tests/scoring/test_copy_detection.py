"""`bench.score` rejects forecasts that copy their targets, and claims nothing about how others were made."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import create_ramp, create_test_task, create_waves

import bench

NOISE = np.random.default_rng(0).standard_normal((600, 4, 5, 1))


def copy_from_later_histories(values):
    last_snapshots = create_test_task(values).test.past[:, -1]
    later_windows = np.arange(len(last_snapshots))[:, None] + np.arange(1, 7)
    return last_snapshots[np.minimum(later_windows, len(last_snapshots) - 1)]


def score_external_forecasts(forecasts, values, **options):
    np.save("external.npy", forecasts)
    return bench.score("external.npy", values, **options)


@pytest.mark.parametrize("values", [NOISE, create_waves(600), create_waves(600, noise=0.1)])
@pytest.mark.parametrize(
    "perturb_copies",
    [
        lambda copies: copies,
        lambda copies: copies.astype(np.float16),
        lambda copies: 0.99 * copies + 0.01 * np.random.default_rng(1).standard_normal(copies.shape),
        lambda copies: copies * (np.arange(6) == 2).reshape(-1, 1, 1, 1),
    ],
)
def test_copy_detection_rejects_copies_from_later_histories(values, perturb_copies):
    with pytest.raises(bench.InputError, match="copy their targets"):
        score_external_forecasts(perturb_copies(copy_from_later_histories(values)), values)


def test_copy_detection_rejects_exact_forecasts_of_unpredictable_dataset():
    with pytest.raises(bench.InputError, match="100% of their targets in every digit"):
        score_external_forecasts(create_test_task(NOISE).test.future, NOISE)


@pytest.mark.parametrize("values", [create_ramp(), create_waves(300), np.tile(NOISE[:30], (10, 1, 1, 1))])
def test_copy_detection_accepts_exact_forecasts_of_predictable_dataset(values):
    assert score_external_forecasts(create_test_task(values).test.future, values).ranking.score[0] == 0


def test_copy_detection_accepts_forecasts_that_miss_final_event():
    values = create_waves(300)
    values[-1] += 5
    forecasts = create_test_task(create_waves(300), p=1).test.future
    assert score_external_forecasts(forecasts, values, p=1, outliers="keep").ranking.label[0] == "external"


def test_report_does_not_claim_external_forecasts_excluded_test_data():
    score_external_forecasts(
        np.zeros((285, 6, 4, 5, 1)), NOISE[:300], test=NOISE[300:], out="out", figures=False
    )
    for name in ("report.md", "report.html", "report.tex"):
        text = Path("out", name).read_text("utf-8")
        assert "no fit saw" not in text and "had been fitted on" not in text and "made elsewhere" in text


def test_external_forecasts_are_random_unless_declared_deterministic():
    values = np.random.default_rng(0).standard_normal((3000, 4, 5, 1))
    forecasts = 0.4 * create_test_task(values).test.past[:, -1:].repeat(6, 1)
    for deterministic, expected in (False, "untested"), (True, "behind"):
        ranking = score_external_forecasts(
            forecasts, values, forecasters="mean", deterministic=deterministic
        ).ranking
        assert ranking.set_index("label").standing["external"] == expected
