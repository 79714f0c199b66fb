"""Containers' and Slurm's limits, on folders that stand for the kernel's."""

import os

import numpy as np
import pytest

import meshwright as mw
from meshwright.lowering.cpu import cgroups
from meshwright.runtime import cache
from meshwright.runtime import memory_limit as room
from meshwright.runtime.native.library import support_addresses
from meshwright.runtime.thread_pool import thread_count

GIB = 2**30


def forget_limits():
    cgroups.cpu_quotas.cache_clear()
    room.usable_bytes.cache_clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def describe(groups, mounts, files):
        escaped = str(tmp_path).replace(" ", r"\040")
        lines = (
            f"30 20 0:9 {top} {escaped}/{at} rw shared:4 - {kind}\n" for top, at, kind in mounts
        )
        for name, text in {
            "self/cgroup": groups,
            "self/mountinfo": "".join(lines),
            **files,
        }.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    support_addresses()  # It reads the limits once, for the whole process.
    monkeypatch.setattr(cgroups, "PROCESS", str(tmp_path / "self"))
    monkeypatch.setattr(cgroups, "USUAL_MOUNT", str(tmp_path / "absent"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.delenv("MESHWRIGHT_NUM_THREADS", raising=False)
    forget_limits()
    yield describe
    forget_limits()


VERSION_2 = [("/", r"all\040groups", "cgroup2 none rw")]


def test_the_tightest_limit_of_the_group_and_its_ancestors_counts(machine):
    files = {
        "job/cpu.max": "250000 100000",
        "job/memory.max": 8 * GIB,
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": "max",
        "job/step/memory.swap.max": GIB,
        "other/cpu.max": "100000 100000",
        "other/memory.max": GIB,
    }
    machine("0::/job/step", VERSION_2, {f"all groups/{k}": v for k, v in files.items()})
    assert thread_count() == 3
    assert cgroups.allowed_bytes(64 * GIB, 16 * GIB) == 9 * GIB


def test_version_1_in_a_container_that_sees_only_its_own_group(machine):
    mounts = [
        ("/docker/a", "cpus", "cgroup cgroup rw,cpu,cpuacct"),
        ("/docker/a", "sets", "cgroup cgroup rw,cpuset"),
        ("/docker/a", "memory", "cgroup cgroup rw,memory"),
    ]
    files = {
        "cpus/cpu.cfs_quota_us": 400000,
        "cpus/cpu.cfs_period_us": 100000,
        "cpus/inner/cpu.cfs_quota_us": -1,
        "cpus/inner/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2 * GIB,
        "memory/memory.memsw.limit_in_bytes": 3 * GIB,
    }
    machine("5:cpuset:/\n4:cpu,cpuacct:/docker/a/inner\n3:memory:/docker/a", mounts, files)
    assert thread_count() == 4
    assert cgroups.allowed_bytes(64 * GIB, 16 * GIB) == 3 * GIB
    assert cgroups.allowed_bytes(64 * GIB, 0) == 2 * GIB


def test_a_group_outside_the_mount_has_none_of_its_limits(machine):
    machine("0::/../other", VERSION_2, {"all groups/cpu.max": "100000 100000"})
    assert thread_count() == 64


def test_a_call_that_exceeds_the_groups_memory_is_refused(machine):
    limits = {"all groups/job/memory.max": 2**26, "all groups/job/memory.swap.max": 0}
    machine("0::/job", VERSION_2, limits | {"all groups/cpu.max": "100000 100000"})
    with pytest.raises(MemoryError, match=r"would take 0\.2 GiB"):
        mw.jit(lambda x: x[:, None] + x, strict=True)(np.ones(5000))


def test_cached_code_is_for_one_number_of_cores(monkeypatch):
    found = []
    for cores in (1, 2, 1):
        monkeypatch.setattr(cache, "usable_cores", lambda cores=cores: cores)
        found.append(cache.remembered("cut up for the cores", lambda: len(found)))
    assert found == [0, 1, 0]
