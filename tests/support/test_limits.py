import errno
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from synthetic import create_waves

import bench
from bench.support import cache, locks, memory


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step/task", {"job/memory.max": 5000, "job/step/memory.max": "max", "other/memory.max": 1}),
        (
            "5:cpu:/\n4:memory:/job/task",
            {"memory/job/memory.limit_in_bytes": 5000, "memory/memory.limit_in_bytes": 2**63},
        ),
        ("0::/outside/the/container", {"memory.max": 5000}),
        (
            "0::/",
            {
                "memory.max": 9000,
                "memory.current": 7000,
                "memory.stat": "active_file 1000\ninactive_file 2000",
            },
        ),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": 9000,
                "memory/memory.usage_in_bytes": 7000,
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 3000",
            },
        ),
    ],
)
def test_available_memory_respects_the_tightest_ancestor_cgroup_limit(membership, limits, monkeypatch):
    for name, content in (limits | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", Path("membership"))
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path())
    assert memory.get_available_bytes() == 5000


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are read only on Linux")
@pytest.mark.parametrize(("resource", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_memory_check_subtracts_usage_from_a_ulimit(resource, field):
    script = (
        "import psutil; from bench.support import memory; process = psutil.Process();"
        f" process.rlimit(psutil.{resource}, (process.memory_info().{field} + 10**7, -1));"
        " print(memory.get_available_bytes())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(1e7, rel=0.2)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_locks_results_and_cache_work_without_flock(error_number, monkeypatch):
    def raise_lock_error(descriptor, operation):
        raise OSError(error_number, "no locks")

    monkeypatch.setattr("fcntl.flock", raise_lock_error)
    for is_cached in (False, True):
        assert bench.run(create_waves(), "mean", out="out", figures=False).runs.cached[0] == is_cached
    assert bench.read_results("out").runs.label.tolist() == ["mean", "persistence"]
    with locks.hold_lock(Path("a")), pytest.raises(TimeoutError), locks.hold_lock(Path("a"), blocking=False):
        pass


def test_cache_is_listed_and_cleared_when_lock_files_are_deleted_on_release(cli, monkeypatch):
    monkeypatch.setattr(locks, "FileLock", filelock.SoftFileLock)
    bench.run(create_waves(), "persistence")
    assert "  1 fits" in cli("cache")[1] and "cleared 1 fits" in cli("cache clear")[1]
    assert not list(cache.get_cache_directory().rglob("*.npz"))


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ("--seeds 1000000000", "1000"),
        ("--jobs 99999", "1000"),
        ("--split 0.5,0.5,1e-9", "1e-05"),
        (f"-k {10**22}", "100000"),
        (f"--rollout {10**22}", "100000"),
        (f"--strides 1,1,{10**22}", "1000000000"),
        (f"--every {10**22}", "1000000000"),
        (f"--set pod.rank={10**400}", "1e+12"),
        ("--noise 1e300", "1000"),
        ("--split 0.5,0.49998,2e-5 -p 100000", "need at least"),
    ],
)
def test_run_rejects_an_oversized_option_and_states_its_limit(options, limit, cli):
    np.save("flow.npy", create_waves())
    status, _, stderr = cli("run --dataset flow.npy --forecasters pod", options)
    assert status == 2 and limit in stderr
