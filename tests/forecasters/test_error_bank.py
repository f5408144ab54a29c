import numpy as np
import pytest
from synthetic import create_test_task

from forecasters.core.error_bank import ErrorBank


def test_error_bank_spread_follows_the_state():
    # The first point is a regime that switches every 50 snapshots, and sets the noise level of the other points.
    regime = np.arange(2000) // 50 % 2
    noise = np.random.default_rng(0).normal(size=(2000, 20)) * np.where(regime, 1, 0.1)[:, None]
    task = create_test_task(np.column_stack([regime, noise])[..., None], axes="txc", k=1, p=1)

    def predict_regime(past, inputs):
        return past * (np.arange(21) == 0)[:, None]

    bank = ErrorBank.from_state(ErrorBank.from_windows(predict_regime, task.train, np.ones(1)).to_state())
    forecasts = predict_regime(np.arange(2.0).reshape(2, 1, 1, 1), None)
    members = bank.create_members(forecasts, 16, np.random.default_rng(0))
    assert members.shape == (2, 16, 1, 21, 1)
    spreads = np.median(abs(members[..., 1:, 0]), (1, 2, 3)) / 0.6745
    assert spreads == pytest.approx([0.1, 1], rel=0.25)
