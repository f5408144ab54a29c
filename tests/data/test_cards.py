"""Reading and writing cards."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pytest
from synthetic import create_waves, read_test_dataset


@pytest.fixture(autouse=True)
def flow_file(private_directories):
    Path("data").mkdir()
    np.save("data/flow.npy", create_waves())


def test_card_source_with_backslashes_is_portable():
    Path("card.toml").write_text(r"source = 'data\flow.npy'")
    assert np.array_equal(read_test_dataset("card.toml").values, create_waves())


def test_card_on_another_drive_stores_absolute_source_path(cli, monkeypatch):
    def raise_cross_drive_error(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", raise_cross_drive_error)
        assert cli("data info data/flow.npy --save-card card.toml")[0] == 0
    sources = tomllib.loads(Path("card.toml").read_text())["source"]
    assert sources == [Path("data/flow.npy").absolute().as_posix()]


@pytest.mark.parametrize(
    "text",
    [b"k = 'ten'", b"evrey = 2", b"k = ", b"\xff\xfe", b"format = 3", b"[flow]\nsolver = 1", b"grid = {}"],
)
def test_invalid_card_error_names_the_file(text, cli):
    Path("card.toml").write_bytes(b"source = 'data/flow.npy'\n" + text)
    status, _, errors = cli("run --dataset card.toml")
    assert status == 2 and "card.toml" in errors


def test_invalid_flow_table_error_names_the_card(cli):
    Path("card.toml").write_text("[flow]\nsolver = 'jet'")
    status, _, errors = cli("run --forecasters pod --dataset card.toml")
    assert status == 2 and "card.toml" in errors


def test_card_stores_stop_option(cli):
    assert cli("data info data/flow.npy --skip 3 --stop 100 --every 2 -k 2 --save-card card.toml")[0] == 0
    assert np.array_equal(read_test_dataset("card.toml").values, create_waves()[3:100:2])
