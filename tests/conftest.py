"""Fixtures that all tests share."""

import shutil
from pathlib import Path

import pytest

from bench.cli.main import main
from bench.data.config import resolve_config
from bench.support import cache

SAMPLES_DIRECTORY = Path(__file__).parents[2] / "shared" / "samples"


@pytest.fixture(autouse=True)
def private_directories(tmp_path, monkeypatch):
    """A temporary working directory and cache directory for each test."""
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def samples():
    """The directory of real sample files. The test is skipped if it is missing."""
    if not SAMPLES_DIRECTORY.is_dir():
        pytest.skip("the real sample files, in ../shared/samples, are absent")
    return SAMPLES_DIRECTORY


@pytest.fixture
def cavity(samples):
    """A copy of the cavity-piv file in the download cache, so that nothing is downloaded."""
    download_directory = (
        cache.get_cache_directory() / "downloads" / resolve_config("cavity-piv").download.sha256[:12]
    )
    download_directory.mkdir(parents=True)
    shutil.copyfile(samples / "spod-cavity/cavityPIV.mat", download_directory / "cavityPIV.mat")


@pytest.fixture
def cli(capsys):
    """A function that runs a command line, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        """Run `arguments`. A string is split at whitespace; any other value, such as a path, is one argument."""
        argv = []
        for argument in arguments:
            argv += argument.split() if isinstance(argument, str) else [str(argument)]
        exit_status = main(argv)
        return exit_status, *capsys.readouterr()

    return run_command
