"""The limits of this process's control groups, as a container or Slurm sets them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

PROCESS = "/proc/self"
USUAL_MOUNT = "/sys/fs/cgroup"
_OCTAL = re.compile(r"\\([0-7]{3})")
"""How a space, or another odd character, is written in the path of a mount."""


def _lines(path: str) -> list[str]:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
    return []


def _mounts(controller: str) -> Iterator[tuple[str, str]]:
    """Where a hierarchy is mounted, and which group lies there. Version 2 has no controller."""
    yield os.path.join(USUAL_MOUNT, controller), "/"
    for line in _lines(f"{PROCESS}/mountinfo"):
        if " - cgroup" not in line:
            continue
        fields = [_OCTAL.sub(lambda code: chr(int(code[1], 8)), word) for word in line.split(" ")]
        if controller in fields[-1].split(",") if controller else fields[-3] == "cgroup2":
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
        found = _numbers(folder, "cpu.max")
        found = found or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(found) == 2 and found[1]:
            quotas[folder] = found[0] / found[1]
    return quotas


def allowed_bytes(memory: int, swap: int) -> int:
    """How much of the machine's memory and swap the process may use, together."""
    folders = _folders("memory")

    def least(most: int, *names: str) -> int:
        return min([most, *(n for x in folders for name in names for n in _numbers(x, name))])

    memory = least(memory, "memory.max", "memory.limit_in_bytes")
    return least(memory + least(swap, "memory.swap.max"), "memory.memsw.limit_in_bytes")
