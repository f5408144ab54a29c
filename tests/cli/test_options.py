import inspect
import os
import pydoc
import subprocess
import sys

import pytest

import bench
from bench.cli.main import COMMANDS, main


def test_help_and_list_do_not_import_numpy():
    for arguments, expected in [
        ("--help", "--axes cyxt"),
        ("run --help", "--outliers"),
        ("list", "kolmogorov"),
    ]:
        command = [sys.executable, "-m", "bench", *arguments.split()]
        process = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        )
        assert expected in process.stdout and "numpy" not in process.stderr


@pytest.mark.parametrize("command", [*COMMANDS, "data info", "data export"])
def test_help_exists_for_every_command(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"bench {command}" in capsys.readouterr().out


def test_run_signature_lists_the_command_line_options_with_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    usage = capsys.readouterr().out
    parameters = inspect.signature(bench.run).parameters
    assert list(parameters)[:2] == ["dataset", "forecasters"] and parameters["k"].default == 10
    assert [name for name in parameters if f"-{name.replace('_', '-')}" not in usage] == ["settings"]
    assert "noise_seed: the noise's seed" in pydoc.render_doc(bench.run)


def test_run_names_a_misspelt_option():
    with pytest.raises(bench.InputError, match="seedz: there is no such option"):
        bench.run("jet", seedz=2)
