"""Built-in data sets: task keys that are equal on every processor, and downloads from a local HTTP server."""

import hashlib
import json
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from synthetic import create_test_task, create_waves, read_test_dataset

import bench
from bench.data import signatures
from bench.data.builtin import list_builtin_cards
from bench.data.config import resolve_config
from bench.data.download import fetch_file
from bench.flows.kolmogorov import Kolmogorov
from bench.flows.simulation import create_flow, load_flow_snapshots
from bench.store.merge import merge_results
from bench.support import cache

CARD_TEXT = """format = 2
[flow]
solver = "kolmogorov"
reynolds = 40
wavenumber = 4
snapshots = 120
snapshot_dt = 0.25
steps_per_snapshot = 8
spin_up = 80
cells = 24
"""


@pytest.fixture
def processor_emulator(monkeypatch):
    """Publish the signature of a small flow, and return a function that emulates another processor.

    That function selects an empty cache, and scales later simulations by 1 + `relative_error`.
    """
    Path("small.toml").write_text(CARD_TEXT)
    flow = create_flow(resolve_config("small.toml").flow)
    simulate = Kolmogorov.simulate_snapshots
    signature = signatures.compute_signature(load_flow_snapshots(flow, "small")).tolist()
    Path("signatures.json").write_text(json.dumps({signatures.compute_flow_identity(flow): signature}))
    monkeypatch.setattr(signatures, "SIGNATURES_PATH", Path("signatures.json").absolute())

    def emulate_processor(relative_error):
        monkeypatch.setenv("BENCH_CACHE", str(Path(f"cache-{relative_error}").absolute()))
        monkeypatch.setattr(
            Kolmogorov,
            "simulate_snapshots",
            lambda self: (values * (1 + relative_error) for values in simulate(self)),
        )

    return emulate_processor


def test_signatures_cover_every_builtin_flow():
    flows = [create_flow(config.flow) for config in map(resolve_config, list_builtin_cards()) if config.flow]
    assert set(map(signatures.compute_flow_identity, flows)) == set(
        json.loads(signatures.SIGNATURES_PATH.read_text())
    )


def test_round_off_preserves_task_key_and_report_verification(processor_emulator):
    original = bench.run("small.toml", "linear,mean", out="original", figures=False)
    checksum = read_test_dataset("small.toml").checksum
    processor_emulator(7e-6)
    assert read_test_dataset("small.toml").checksum != checksum
    assert merge_results([original, bench.run("small.toml", "analog")]).ranking.task.nunique() == 1
    assert bench.verify("original")


def test_signature_mismatch_changes_task_key_and_is_reported(processor_emulator, cli):
    original = bench.run("small.toml", "linear", out="original", figures=False)
    processor_emulator(1e-3)
    assert merge_results([original, bench.run("small.toml", "linear")]).ranking.task.nunique() == 2
    assert "differs from the published one" in cli("data info small.toml")[1]
    assert not bench.verify("original")


def test_sampling_options_change_builtin_task_key(processor_emulator):
    option_sets = [
        {},
        {"crop": "x=0:6"},
        {"crop": "x=6:12"},
        {"variables": "u"},
        {"variables": "v"},
        {"skip": 1},
        {"stop": 119},
    ]
    assert len({create_test_task("small.toml", **options).key for options in option_sets}) == len(option_sets)


def test_results_keyed_by_checksum_verify_and_merge_with_signed_results(processor_emulator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(signatures, "compute_flow_identity", lambda flow: "")
        unsigned = bench.run("small.toml", "linear", out="unsigned", figures=False)
    signed = bench.run("small.toml", "mean")
    assert unsigned.tasks.keys() != signed.tasks.keys() and bench.verify("unsigned")
    assert merge_results([unsigned, signed]).ranking.task.nunique() == 1
    assert merge_results([signed, unsigned]).ranking.task.nunique() == 1


class FlowRequestHandler(SimpleHTTPRequestHandler):
    """Answers with each of the server's `error_statuses` in turn, and then with flow.npy, whatever the path."""

    def do_GET(self):
        if self.server.error_statuses:
            self.send_error(self.server.error_statuses.pop())
        else:
            self.path = "/flow.npy"
            super().do_GET()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a flow file on the loopback interface, and write remote.toml, a card that downloads it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", mock.Mock())  # no sleep between retries
    Path("served").mkdir()
    np.save("served/flow.npy", create_waves())
    handler = partial(FlowRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as http_server:
        http_server.error_statuses = []
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        Path("remote.toml").write_text(
            f'citation = "Someone (2020)"\n[download]\nurl = "http://127.0.0.1:{http_server.server_port}/flow.npy"\n'
            f'sha256 = "{hashlib.sha256(Path("served/flow.npy").read_bytes()).hexdigest()}"\n'
            'terms = "academic use only"'
        )
        yield http_server
        http_server.shutdown()


def test_download_is_cached_and_shows_terms_and_citation(server, cli):
    status, output, _ = cli("run --dataset remote.toml --forecasters mean --no-figures --out out")
    for text in (output, Path("out/report.md").read_text()):
        assert status == 0 and "academic use only" in text and "Someone" in text
    Path("served/flow.npy").unlink()
    np.testing.assert_array_equal(read_test_dataset("remote.toml").values, create_waves())


def test_download_with_wrong_checksum_is_rejected_and_not_cached(server, cli):
    np.save("served/flow.npy", 2 * create_waves())
    status, _, errors = cli("data info remote.toml")
    assert status == 2 and "checksum" in errors and not cache.list_entries("downloads")


def test_download_failure_message_gives_cache_path_for_manual_copy(server, cli):
    server.shutdown()
    server.server_close()
    status, _, errors = cli("data info remote.toml")
    cache_path = Path(errors.split()[-1])
    assert status == 2
    cache_path.write_bytes(b"something else")
    assert "checksum" in cli("data info remote.toml")[2] and cache_path.read_bytes() == b"something else"
    Path("served/flow.npy").replace(cache_path)
    assert cli("data info remote.toml")[0] == 0


@pytest.mark.parametrize(
    ("url_path", "file_name"),
    [
        ("/flow.npy?download=1", "flow.npy"),
        ("/my%20flow.npy#top", "my_flow.npy"),
        ("/files/flow.npy/content", "flow.npy"),
        ("/get.php?file=runs%2Fflow.npy&version=2", "flow.npy"),
        ("/files/1234", "1234"),
        ("/files/%2E%2E", "data"),
        ("?id=7", "data"),
    ],
)
def test_download_file_name_comes_from_url(url_path, file_name, server):
    Path("remote.toml").write_text(Path("remote.toml").read_text().replace("/flow.npy", url_path))
    config = resolve_config("remote.toml")
    path = fetch_file(config, config.download)
    assert path == cache.get_cache_directory() / "downloads" / config.download.sha256[:12] / file_name
    assert path.read_bytes() == Path("served/flow.npy").read_bytes()


def test_download_checksum_may_be_upper_case(server):
    download = resolve_config("remote.toml").download
    Path("remote.toml").write_text(
        Path("remote.toml").read_text().replace(download.sha256, download.sha256.upper())
    )
    assert resolve_config("remote.toml").download == download


def test_download_reports_status_code_and_retries_transient_error(server, cli):
    server.error_statuses = [404] * 3
    assert "HTTP 404" in cli("data info remote.toml")[2]
    server.error_statuses = [503]
    np.testing.assert_array_equal(read_test_dataset("remote.toml").values, create_waves())


def test_download_is_read_from_read_only_cache(server, cli, monkeypatch):
    server.error_statuses = [404] * 9
    monkeypatch.setattr(
        os, "access", lambda path, mode: not Path(path).is_relative_to(cache.get_cache_directory())
    )
    cache_path = Path(cli("data info remote.toml")[2].split()[-1])
    assert cache_path.is_relative_to(cache.get_cache_directory())
    Path("served/flow.npy").replace(cache_path)
    np.testing.assert_array_equal(read_test_dataset("remote.toml").values, create_waves())


def test_cavity_piv_equals_sample_with_dropped_vectors_masked(cavity, samples):
    dataset = read_test_dataset("cavity-piv")
    raw_values = read_test_dataset(samples / "spod-cavity").values
    np.testing.assert_array_equal(dataset.values, np.where(raw_values == 0, np.nan, raw_values))
