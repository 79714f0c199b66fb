"""Refuses what cannot fit in memory. Linux would grant it, and kill the process on first use."""

import os
from contextlib import suppress
from functools import cache

from ..lowering.cpu.cgroups import allowed_bytes


@cache
def usable_bytes() -> int:
    """The memory and the swap, or as much of them as the process's control groups allow."""
    memory, swap = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0
    with suppress(OSError), open("/proc/meminfo") as file:
        swap = sum(1024 * int(line.split()[1]) for line in file if line.startswith("SwapTotal:"))
    return allowed_bytes(memory, swap)


def most_parked_bytes() -> int:
    """How much freed memory may be kept for later arrays: little beside what the program needs."""
    return min(usable_bytes() // 16, 2**29)


def most_stacked_bytes() -> int:
    """How much the stacks of gradients may take together. The rest is for the program's arrays."""
    return usable_bytes() // 4 * 3


def check_memory_limit(size: int, what: str) -> None:
    if size > 2**24 and size > usable_bytes():  # A small call need not read the limits' files.
        usable_bytes.cache_clear()  # A running container can be given more.
        if size > (usable := usable_bytes()):
            needed = f"{size / 2**30:,.1f} GiB" if size < 2**64 else "more than 2**64 bytes"
            raise MemoryError(
                f"{what} would take {needed}, but this machine has {usable / 2**30:,.1f} GiB "
                "for the process"
            )
