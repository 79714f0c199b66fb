"""The limits of this process's control groups, as a container or Slurm sets them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

PROCESS = "/proc/self"
USUAL_MOUNT = "/sys/fs/cgroup"


def _lines(path: str) -> list[str]:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
    return []


def _mounts(controller: str) -> Iterator[tuple[str, str]]:
    """Where a hierarchy is mounted, and which group lies there. Version 2 has no controller."""
    yield os.path.join(USUAL_MOUNT, controller), "/"
    for line in _lines(f"{PROCESS}/mountinfo"):
        fields = [
            re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
            for field in (line.split(" ") if " - cgroup" in line else ())
        ]
        if fields and (
            controller in fields[-1].split(",") if controller else fields[-3] == "cgroup2"
        ):
            yield fields[4], fields[3]


def _folders(controller: str) -> set[str]:
    """Those of the process's group and of its ancestors, whose limits all apply."""
    folders = set[str]()
    for line in _lines(f"{PROCESS}/cgroup"):
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for mount, top in _mounts(controllers and controller):
            steps = os.path.relpath(group, top).split("/")
            if ".." not in (*steps, *group.split("/")):
                paths = (os.path.join(mount, *steps[:depth]) for depth in range(len(steps) + 1))
                folders.update(map(os.path.realpath, paths))
    return folders


def _numbers(folder: str, *names: str) -> list[int]:
    """Those in these files. There are none where `max` or -1 says that there is no limit."""
    words = [word for name in names for line in _lines(f"{folder}/{name}") for word in line.split()]
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


@cache
def cpu_quotas() -> dict[str, float]:
    """For the folder of each group that has a quota, the CPUs that its processes share.

    A cpuset is not among them, as it shows in the process's affinity.
    """
    quotas: dict[str, float] = {}
    for folder in _folders("cpu"):
        match _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [time, period] if period:
                quotas[folder] = time / period
            case _:
                pass
    return quotas


def allowed_bytes(memory: int, swap: int) -> int:
    """How much of the machine's memory and swap the process may use, together."""
    folders = _folders("memory")

    def least(most: int, *names: str) -> int:
        return min([most, *(n for x in folders for name in names for n in _numbers(x, name))])

    memory = least(memory, "memory.max", "memory.limit_in_bytes")
    return least(memory + least(swap, "memory.swap.max"), "memory.memsw.limit_in_bytes")
