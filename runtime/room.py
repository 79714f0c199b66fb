"""Refuses what cannot fit in memory. Linux would grant it, and kill the process on first use."""

import os
from contextlib import suppress
from functools import cache

_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def machine_bytes() -> int:
    """The memory, or a container's share of it, and the swap."""
    memory, swap = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0
    for path in _GROUP_LIMITS:
        with suppress(OSError, ValueError), open(path) as file:
            memory = min(memory, int(file.read()))
    with suppress(OSError), open("/proc/meminfo") as file:
        swap = sum(1024 * int(line.split()[1]) for line in file if line.startswith("SwapTotal:"))
    return memory + swap


def check_room(size: int, what: str) -> None:
    if size > 2**28 and size > machine_bytes():
        needed = f"{size / 2**30:,.1f} GiB" if size < 2**64 else "more than 2**64 bytes"
        raise MemoryError(
            f"{what} would take {needed}, but this machine has {machine_bytes() / 2**30:,.1f} GiB"
        )
