"""The memory that the ranks of one host share, and each rank's arrays in it.

The window is reserved once, as large as the limits allow. Pages exist only while they are used.
"""

import bisect
import ctypes
import errno
import mmap
import os
import resource
import threading
import weakref
from collections import OrderedDict, deque
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from mpi4py import MPI

from ...dialects.support.dtypes import DType
from ...targets.shards import Array
from ..memory_limit import most_parked_bytes, usable_bytes
from .links import HEAD_BYTES, LINE_BYTES

STAGE_BYTES = 1 << 19
"""A stage is the buffer through which private arrays pass, in pieces. Two of these stay in a core's
cache, and yet copying one takes far longer than the signals between the pieces."""
LEAST_SEGMENT_BYTES = 1 << 26
"""With less room than this for each, as in a container's defaults, ranks share no memory."""
LEAST_SEGMENT_UNDER_LIMIT = 1 << 30
"""Under `ulimit -v`, a window smaller than this would refuse arrays that fit without one."""

_PAGE = mmap.PAGESIZE
_POPULATE_WRITE, _MAY_MOVE = 23, 1

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
_libc.munmap.argtypes = (c_void_p, c_size_t)
_libc.mremap.argtypes = (c_void_p, c_size_t, c_size_t, c_int)
_libc.mremap.restype = ctypes.c_ssize_t


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _limit(kind: int) -> int | None:
    limit, _ = resource.getrlimit(kind)
    return None if limit == resource.RLIM_INFINITY else limit


def segment_limit(ranks: int) -> int:
    """The size of a segment, of which each process maps one for every rank."""
    try:
        status = os.statvfs("/dev/shm")
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * _PAGE
    except OSError:
        return 0
    free = status.f_bavail * status.f_frsize
    # A tenth is left for MPI's own files, and for other programs'.
    shared = min(free, _limit(resource.RLIMIT_FSIZE) or free) * 9 // 10
    available = min(shared // ranks, usable_bytes())
    if (addresses := _limit(resource.RLIMIT_AS)) is not None:
        # The window is mapped twice as it opens, and private arrays need addresses too.
        if (each := (addresses - mapped) // 4 // ranks) < available:
            available = each if each >= LEAST_SEGMENT_UNDER_LIMIT else 0
    return available // _PAGE * _PAGE


def _unmap(segments: list[int], size: int, munmap: Any = _libc.munmap) -> None:
    for segment in segments:
        munmap(segment, size)


class Window:
    """Each rank's segment has its head, a line from each rank, two stages, and then its heap."""

    def __init__(self, segments: list[int], size: int, rank: int) -> None:
        self.segments = segments
        first = _pages(HEAD_BYTES + LINE_BYTES * len(segments))
        self.stages = first, first + STAGE_BYTES
        used = first + 2 * STAGE_BYTES
        ctypes.memset(segments[rank], 0, used)
        self.heap = Heap(segments[rank] + used, size - used)
        peers = segments[:rank] + segments[rank + 1 :]
        weakref.finalize(self, _unmap, peers, size).atexit = False
        weakref.finalize(self.heap, _unmap, [segments[rank]], size).atexit = False


def open_window(host: MPI.Intracomm, size: int) -> Window | None:
    """MPI makes it, and then gives it up for a second mapping.

    That one lasts as long as its arrays, even past MPI's end, and each rank can drop it alone.
    """
    hints = MPI.Info.Create({"alloc_shared_noncontig": "true"})
    window = MPI.Win.Allocate_shared(size, 1, hints, host)
    hints.Free()
    starts = (_pages(window.Shared_query(rank)[0].address) for rank in range(host.size))
    segments = [_libc.mremap(start, 0, size - _PAGE, _MAY_MOVE) for start in starts]
    window.Free()
    if host.allreduce(-1 in segments, MPI.LOR):
        _unmap([segment for segment in segments if segment != -1], size - _PAGE)
        return None
    return Window(segments, size - _PAGE, host.rank)


class _Lease(ctypes.c_char * (1 << 46)):  # pyright: ignore[reportGeneralTypeIssues]
    """What an array's memory belongs to, and its views' too. NumPy needs no true length."""

    __slots__ = ("block", "heap")

    def __del__(self) -> None:
        self.heap.give_back(self.block)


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
        self._closer: int | None = None
        """The process that has closed it, and not a forked child, whose pages are the parent's."""

    def give_back(self, block: tuple[int, int]) -> None:
        if self._closer is None:
            self._returned.append(block)
        elif self._closer == os.getpid():
            _libc.madvise(*block, mmap.MADV_REMOVE)

    def close(self) -> None:
        """From now on the pages of dead arrays go back to the system."""
        with self._lock:
            self._closer = os.getpid()
            self._park_returned()
            self._unpark(0)

    def holds(self, array: Array) -> bool:
        return type(array.base) is _Lease and array.base.heap is self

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
        for at, (start, available) in enumerate(self._free):
            if available >= size:
                self._free[at : at + 1] = [(start + size, available - size)] * (available > size)
                # Touching a page that cannot be had would kill the process.
                is_had = not _libc.madvise(start, size, _POPULATE_WRITE)
                if is_had or ctypes.get_errno() == errno.EINVAL:
                    return start
                self._release(start, size)
                break
        return None

    def _park_returned(self) -> None:
        while self._returned:
            start, freed = self._returned.popleft()
            self._parked.setdefault(freed, []).append(start)
            self._parked.move_to_end(freed)
            self._parked_bytes += freed

    def _take(self, size: int) -> int:
        self._park_returned()
        if starts := self._parked.get(size):
            self._parked_bytes -= size
            return starts.pop()
        for most in (most_parked_bytes() // 2, 0):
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
        lease.block, lease.heap = (start, size), self
        return np.ndarray(shape, dtype, lease)
