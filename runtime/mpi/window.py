"""The memory that the ranks of one host share, and each rank's arrays in it.

The window is reserved once, as large as shared memory allows. Pages exist only while they are used.
"""

import bisect
import ctypes
import errno
import mmap
import os
import threading
from collections import OrderedDict, deque
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from mpi4py import MPI

from ...dialects.dtypes import DType
from ...targets.shards import Array
from .links import HEAD_BYTES, LINE_BYTES

STAGE_BYTES = 1 << 19
LEAST_SEGMENT_BYTES = 1 << 26
"""With less room than this for each, as in a container's defaults, ranks share no memory."""
MOST_PARKED_BYTES = 1 << 28

_PAGE = mmap.PAGESIZE
_POPULATE_WRITE, _MAY_MOVE = 23, 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
_libc.mremap.argtypes, _libc.mremap.restype = (
    (c_void_p, c_size_t, c_size_t, c_int),
    ctypes.c_ssize_t,
)


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def room_for_each(ranks: int) -> int:
    try:
        status = os.statvfs("/dev/shm")
    except OSError:
        return 0
    return status.f_bavail * status.f_frsize * 9 // 10 // ranks // _PAGE * _PAGE


class Window:
    """Each rank's segment has its head, a line from each rank, two stages, and then its heap."""

    def __init__(self, host: MPI.Intracomm, size: int) -> None:
        hints = MPI.Info.Create({"alloc_shared_noncontig": "true"})
        self._window = MPI.Win.Allocate_shared(size, 1, hints, host)
        hints.Free()
        self.segments = [
            self._mapped(self._window.Shared_query(r)[0].address, size) for r in range(host.size)
        ]
        first = _pages(HEAD_BYTES + LINE_BYTES * host.size)
        self.stages = first, first + STAGE_BYTES
        own, used = self.segments[host.rank], first + 2 * STAGE_BYTES
        ctypes.memset(own, 0, used)
        self.heap = Heap(own + used, size - _PAGE - used)

    @staticmethod
    def _mapped(address: int, size: int) -> int:
        """A second mapping keeps the arrays readable once MPI is finalised, and its own gone."""
        again = _libc.mremap(start := _pages(address), 0, size - _PAGE, _MAY_MOVE)
        return start if again == -1 else again


class _Lease(ctypes.c_char * (1 << 46)):  # pyright: ignore[reportGeneralTypeIssues]
    """What an array's memory belongs to, and its views' too. NumPy needs no true length."""

    __slots__ = ("block", "returned")

    def __del__(self) -> None:
        self.returned.append(self.block)


class Heap:
    """Fresh shared pages are slow, so freed blocks are parked for the next array of their size."""

    def __init__(self, start: int, size: int) -> None:
        self.start, self.end = start, start + size
        self._free = [(start, size)]
        self._parked: OrderedDict[int, list[int]] = OrderedDict()
        self._parked_bytes = 0
        self._returned: deque[tuple[int, int]] = deque()
        """The collector may free an array at any time, and so only notes it here."""
        self._lock = threading.Lock()

    def holds(self, array: Array) -> bool:
        return type(array.base) is _Lease and array.base.returned is self._returned

    def _release(self, start: int, size: int) -> None:
        _libc.madvise(start, size, mmap.MADV_REMOVE)
        at = bisect.bisect(self._free, (start, 0))
        if at < len(self._free) and self._free[at][0] == start + size:
            size += self._free.pop(at)[1]
        if at and sum(self._free[at - 1]) == start:
            start, before = self._free.pop(at := at - 1)
            size += before
        self._free.insert(at, (start, size))

    def _unpark(self, most: int) -> None:
        while self._parked_bytes > most:
            size, starts = next(iter(self._parked.items()))
            if starts:
                self._release(starts.pop(), size)
                self._parked_bytes -= size
            else:
                del self._parked[size]

    def _carve(self, size: int) -> int | None:
        for at, (start, room) in enumerate(self._free):
            if room >= size:
                self._free[at : at + 1] = [(start + size, room - size)] * (room > size)
                # Touching a page that cannot be had would kill the process.
                is_had = not _libc.madvise(start, size, _POPULATE_WRITE)
                if is_had or ctypes.get_errno() == errno.EINVAL:
                    return start
                self._release(start, size)
                break
        return None

    def _take(self, size: int) -> int:
        while self._returned:
            start, freed = self._returned.popleft()
            self._parked.setdefault(freed, []).append(start)
            self._parked.move_to_end(freed)
            self._parked_bytes += freed
        if starts := self._parked.get(size):
            self._parked_bytes -= size
            return starts.pop()
        for most in (MOST_PARKED_BYTES, 0):
            self._unpark(most)
            if (start := self._carve(size)) is not None:
                return start
        raise MemoryError(
            f"there is no room for {size} more bytes in this rank's {self.end - self.start} of "
            "shared memory; enlarge /dev/shm, or set MESHWRIGHT_RANKS_PER_HOST=1 to share none"
        )

    def array(self, shape: tuple[int, ...], dtype: DType, size: int) -> Array:
        """Of `size` bytes. Blocks grow by eighths, so that changing sizes find parked ones."""
        step = max(1 << size.bit_length() >> 4, _PAGE)
        size = max(-(-size // step), 1) * step
        with self._lock:
            start = self._take(size)
        lease: Any = _Lease.from_address(start)
        lease.block, lease.returned = (start, size), self._returned
        return np.ndarray(shape, dtype, lease)
