"""The threads and memory that run a mesh's ranks. The structures mirror the `.ll` files."""

import ctypes
import math
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from ctypes import CFUNCTYPE, PYFUNCTYPE, addressof, c_int32, c_int64, c_void_p
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..dialects.support.abi import ALIGNMENT
from ..dialects.support.errors import UnfitError
from ..dialects.support.limits import MOST_LOCAL_RANKS
from ..lowering.cpu.host import usable_cores
from ..targets.shards import Array
from .cpython.headers import address_of, keep_for_ever, let_go
from .native.library import support_addresses

YIELDS_BEFORE_SLEEP = 1000
"""Enough to bridge the gap between two kernels, as waking a sleeper takes far longer."""
YIELDS_WHEN_CROWDED = 4
"""With more threads than CPUs, a waiter that stays awake keeps a CPU from the one it awaits."""

_libc = ctypes.CDLL(None)


class _Gate(ctypes.Structure):
    """Where threads sleep until there is news."""

    _fields_ = (("sleepers", c_int64), ("yields", c_int64), ("pthread", c_int64 * 32))


class _Workers(ctypes.Structure):
    """`%Pool`: the threads that take the tasks of one submitter."""

    _fields_ = (
        ("state", c_int64 * 36),
        ("workers", _Gate),
        ("submitter", _Gate),
        ("used", c_int64),
    )


class _Context(ctypes.Structure):
    _fields_ = (
        ("rank", c_int64),
        ("arena", c_void_p),
        ("buffers", c_void_p),
        ("symbols", c_void_p),
        ("threads", c_int64),
        ("pool", c_void_p),
        ("abort", c_void_p),
        ("contexts", c_void_p),
        ("ranks", c_int64),
        ("counters", c_void_p),
        ("tickets", c_void_p),
        ("published", c_void_p * 3),
        ("entry", c_void_p),
        ("gate", _Gate),
        ("position", c_int64),
        ("members", c_void_p),
        ("moved", c_void_p),
        ("world", c_void_p),
        ("watch", c_void_p),
    )


_cpu_limit = math.inf


def limit_cpus(cpus: float) -> None:
    """Note that other ranks on this machine leave only so many CPUs to this process."""
    global _cpu_limit
    _cpu_limit = min(_cpu_limit, cpus)


def positive_setting(name: str) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{name} must be a positive integer, not {text!r}")
    return int(text)


def _cpus() -> float:
    return min(usable_cores(), _cpu_limit)


def thread_count() -> int:
    stated = positive_setting("MESHWRIGHT_NUM_THREADS")
    return min(stated or max(int(_cpus()), 1), MOST_LOCAL_RANKS)


def is_crowded(threads: int) -> bool:
    return threads > _cpus()


def _function(name: str, result: Any, arguments: int) -> Any:
    return CFUNCTYPE(result, *[c_void_p] * arguments)(support_addresses()[name])


@lru_cache(maxsize=256)
def _words(count: int) -> Any:
    """ctypes would make the type anew for each call."""
    return c_int64 * count


def _stop(
    pools: list[_Workers], threads: list[c_void_p], process: int, is_over: Any = sys.is_finalizing
) -> None:
    if is_over() or process != os.getpid():  # A forked child has none of the threads.
        return
    for pool in pools:
        _function("mw_stop", None, 1)(addressof(pool))
    for thread in filter(None, threads):
        _libc.pthread_join(thread, None)
    let_go(pools)


def check_local_ranks(ranks: int) -> None:
    if ranks > MOST_LOCAL_RANKS:
        raise UnfitError(f"at most {MOST_LOCAL_RANKS} ranks can run as threads, not {ranks}")


class ThreadPool:
    """A thread for each rank, and for each rank an equal part of the other threads as workers."""

    def __init__(self, ranks: int, threads: int) -> None:
        check_local_ranks(ranks)
        per_rank = max(threads // ranks, 1)
        self._yields = YIELDS_WHEN_CROWDED if is_crowded(ranks * per_rank) else YIELDS_BEFORE_SLEEP
        self._pools: list[_Workers] = []
        self._threads: list[c_void_p] = []
        # The threads outlast the interpreter, as exit handlers and finalisers may still call.
        keep_for_ever(self._pools)
        weakref.finalize(self, _stop, self._pools, self._threads, os.getpid()).atexit = False
        self._lock, self._is_running = threading.RLock(), False
        self._run = PYFUNCTYPE(c_int32, c_void_p, c_void_p)(support_addresses()["mw_run"])
        self._abort, self._watch = _words(2)(), _words(7)()
        self._links = np.zeros((2, ranks, ranks + ALIGNMENT // 8), np.int64)
        self._moved = np.zeros((ranks, ranks + ALIGNMENT // 8, 2), np.int64)
        self._arenas = [np.empty(0, np.uint8)] * ranks
        self.contexts = (_Context * ranks)()
        self._thread_count = threads
        self._rank_pool = self._start_pool(ranks - 1, needs_all=True)
        for rank, context in enumerate(self.contexts):
            context.rank, context.ranks, context.contexts = rank, ranks, addressof(self.contexts)
            context.threads = per_rank
            context.pool = self._start_pool(per_rank - 1, needs_all=False)
            context.abort, context.position = addressof(self._abort), rank
            context.watch = addressof(self._watch)
            context.moved = address_of(self._moved[rank])
            context.counters, context.tickets = map(address_of, self._links[:, rank])
            self._open(context.gate)

    def _open(self, gate: _Gate) -> None:
        gate.yields = self._yields
        _function("mw_init_gate", None, 1)(addressof(gate))

    def _start_pool(self, workers: int, needs_all: bool) -> int:
        """A limit on processes or on memory may allow fewer threads."""
        pool = _Workers()
        self._open(pool.workers)
        self._open(pool.submitter)
        self._pools.append(pool)
        body = c_void_p(support_addresses()["mw_worker"])
        for _ in range(workers):
            self._threads.append(thread := c_void_p())
            if error := _libc.pthread_create(ctypes.byref(thread), None, body, ctypes.byref(pool)):
                thread.value = None
                if needs_all:
                    raise OSError(error, f"cannot start a thread: {os.strerror(error)}")
                break
        return addressof(pool)

    def run(
        self,
        entry: int,
        buffers: Sequence[Sequence[Array]],
        symbols: Sequence[int],
        arena_bytes: Sequence[int],
    ) -> tuple[int, int]:
        """Run the entry point on every rank, without the GIL, and give its status and detail."""
        tables = [_words(len(arrays))(*map(address_of, arrays)) for arrays in buffers]
        values = _words(len(symbols))(*symbols)
        with self._lock:
            if self._is_running:  # This is a signal handler, in the middle of another call.
                spare = ThreadPool(len(self.contexts), self._thread_count)
                return spare.run(entry, buffers, symbols, arena_bytes)
            try:
                self._is_running = True
                for rank, context in enumerate(self.contexts):
                    self._provide_arena(rank, arena_bytes[rank])
                    context.entry, context.symbols = entry, addressof(values)
                    context.buffers = addressof(tables[rank])
                # A failed or interrupted call leaves signals that nobody waited for.
                if self._abort[0]:
                    self._links[...] = self._abort[0] = 0
                return self._run(self._rank_pool, addressof(self.contexts)), self._abort[1]
            finally:
                self._is_running = False

    def _provide_arena(self, rank: int, size: int) -> None:
        if self._arenas[rank].size < size + ALIGNMENT:
            arena = np.empty(size + ALIGNMENT, np.uint8)
            start = address_of(arena) + -address_of(arena) % ALIGNMENT
            self._arenas[rank], self.contexts[rank].arena = arena, start

    def bytes_received(self) -> Array:
        """By each rank from the others, in all calls so far."""
        read, written = self._moved[:, : len(self.contexts)].transpose(2, 0, 1)
        return read.sum(1) + written.sum(0)


@lru_cache(maxsize=4)
def _thread_pool(ranks: int, threads: int, process: int) -> ThreadPool:
    return ThreadPool(ranks, threads)


def thread_pool_for(ranks: int) -> ThreadPool:
    return _thread_pool(ranks, thread_count(), os.getpid())


@cache
def _lasting_pool(threads: int, process: int) -> ThreadPool:
    """Native callers hold no reference to it."""
    return ThreadPool(1, threads)


def share_threads() -> None:
    """Prepare for calls on one rank, which all use one lasting pool."""
    pool = _lasting_pool(thread_count(), os.getpid())
    c_void_p.from_address(support_addresses()["mw_shared_context"]).value = addressof(pool.contexts)


def _after_fork() -> None:
    if _lasting_pool.cache_info().currsize:
        share_threads()


os.register_at_fork(after_in_child=_after_fork)
