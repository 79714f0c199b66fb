"""The processes of one communicator: who shares memory, and how all agree on each call."""

import ctypes
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI

from ...dialects.support.abi import ALIGNMENT, MPI_TYPES
from ...dialects.support.dtypes import BYTE, DType
from ...dialects.support.mesh import Mesh
from ...lowering.cpu.cgroups import cpu_quotas
from ...targets.shards import Array
from ..cpython.headers import address_of, keep_for_ever
from ..cpython.objects import ARRAY_OF_ARGUMENTS, Tables, dense, new_result
from ..locks import others_may_record
from ..thread_pool import ThreadPool, is_crowded, limit_cpus, positive_setting, thread_count
from . import links, threading_level
from .faults import Notices, listed, supervisor
from .window import LEAST_SEGMENT_BYTES, open_window, segment_limit

LONGEST_MESSAGE = 1 << 30
"""MPI counts in 32 bits."""

POLLS, YIELDS = 4096, 1000
"""A waiter polls so often between yields, and yields so often before it sleeps. That bridges the
gap between two collectives, as waking a sleeper takes far longer."""
POLLS_WHEN_CROWDED, YIELDS_WHEN_CROWDED = 1, 500

_NOBODY = -1
"""In the place of a thread, so that native code leaves the world alone."""

T = TypeVar("T")


def _digest(text: str) -> int:
    raw = blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(raw, "little", signed=True)


def _thread_name() -> str:
    thread = threading.current_thread()
    return "" if thread is threading.main_thread() else thread.name


def _divide_cpus(machine: MPI.Intracomm) -> None:
    """The ranks that may run on the same CPUs, or that have the same quota, divide it."""
    cpus = os.sched_getaffinity(0)
    quotas = {os.stat(folder).st_ino: quota for folder, quota in cpu_quotas().items()}
    all_cpus, all_quotas = zip(*machine.allgather((cpus, quotas)))
    limit_cpus(len(cpus) / sum(not cpus.isdisjoint(theirs) for theirs in all_cpus))
    for group, quota in quotas.items():
        limit_cpus(math.ceil(quota) / sum(group in theirs for theirs in all_quotas))


class Job(NamedTuple):
    """Something that all ranks do together. `run` takes its arrays and gives a status."""

    description: str
    digest: int
    run: Callable[..., int]


class World:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        plain = MPI.Intracomm(comm)  # A subclass may send in its own way, as pkl5's does.
        self.messages, self.notices = plain.Dup(), Notices(plain.Dup())
        self.messages.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        self.state, self._tables = links.State(), Tables()
        self._peers = (links.Peer * self.size)()
        self._turns, self._next_thread = threading.Condition(), None
        self._is_forsaken = False
        self._quick_thread = 0
        self._arenas: list[tuple[Array | None, int, int]] = [(None, 0, 0)] * 2
        self._comms: dict[tuple[int, ...], MPI.Intracomm] = {}
        claim = links.addresses()["mw_claim"]
        self._claim = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(claim)
        host = self._find_host()
        self.hosts: tuple[int, ...] = tuple(self.messages.allgather(host[0]))
        self.is_one_host = len(set(self.hosts)) == 1
        self._prepare(host)
        self.messages.Barrier()

    def _find_host(self) -> list[int]:
        """The ranks that share memory with this one."""
        machine: Any = self.messages.Split_type(MPI.COMM_TYPE_SHARED)
        _divide_cpus(machine)
        stated = (segment_limit(machine.size), positive_setting("MESHWRIGHT_RANKS_PER_HOST"))
        sizes, limits = zip(*machine.allgather(stated))
        most = min(filter(None, limits), default=machine.size)
        host = machine.Split(machine.rank // (most if min(sizes) >= LEAST_SEGMENT_BYTES else 1))
        self.window = open_window(host, min(sizes)) if host.size > 1 else None
        members = [self.rank] if self.window is None else host.allgather(self.rank)
        host.Free()
        machine.Free()
        return members

    def _prepare(self, host: list[int]) -> None:
        state, tables = self.state, self._tables
        threads = 1 if threading_level.level() == MPI.THREAD_SINGLE else thread_count()
        alone = tables.words([0] * (links.HEAD_BYTES // 8))
        segments = [alone] if self.window is None else self.window.segments
        place = host.index(self.rank)
        state.segment, state.peers = segments[place], addressof(self._peers)
        for number, (rank, segment) in enumerate(zip(host, segments)):
            peer = self._peers[rank]
            peer.segment = segment
            peer.inbox = state.segment + links.HEAD_BYTES + number * links.LINE_BYTES
            peer.outbox = segment + links.HEAD_BYTES + place * links.LINE_BYTES
        if self.window is not None and self.is_one_host:
            others = [addressof(self._peers[rank]) for rank in host if rank != self.rank]
            state.neighbours, state.neighbour_count = tables.words(others), len(others)
            state.stage, other = self.window.stages
            state.stage_bits = state.stage ^ other
            state.favourite = self._quick_thread = threading_level.unchecked_thread()
        crowded = POLLS_WHEN_CROWDED, YIELDS_WHEN_CROWDED
        state.polls, state.yields = crowded if is_crowded(threads) else (POLLS, YIELDS)
        notices = self.notices
        state.may_go_on = tables.pointer(lambda slept: notices.check(state.calls, slept / 1e9))
        state.comm, state.sum = links.handle_of(self.messages), links.handle_of(MPI.SUM)
        types = (getattr(MPI, name) for name in MPI_TYPES.values())
        state.types = tables.words(map(links.handle_of, types))
        state.requests = tables.words([0] * links.MOST_REQUESTS)
        state.longest_message = LONGEST_MESSAGE
        self._thread_pool = ThreadPool(1, threads)
        self._context = self._thread_pool.contexts[0]
        state.context, self._context.world = addressof(self._context), addressof(state)

    def forsake(self) -> None:
        """In a forked child, whose parent still is the rank."""
        self._is_forsaken, self.state.holder = True, _NOBODY

    def leave(self) -> None:
        self.state.favourite, self._is_forsaken = 0, True
        self.notices.leave(self.state.calls)

    def free(self) -> None:
        """After `leave`. Meshes and arrays may still refer to this object."""
        if not self._claim(addressof(self.state)) and self.state.holder != _NOBODY:
            keep_for_ever(self)  # A call is still under way.
            return
        self.state.holder = _NOBODY
        if self.notices.failure is not None:
            keep_for_ever(self)  # So may messages be.
            return
        for comm in (self.messages, *self._comms.values()):
            comm.Free()
        self._arenas = [(None, 0, 0)] * 2
        if self.window is not None:
            self.window.heap.close()
        self.window = None
        del self._thread_pool, self._context

    @property
    def is_busy(self) -> bool:
        return self.state.holder not in (0, _NOBODY, threading.get_ident())

    def _check_usable(self) -> None:
        if self._is_forsaken:
            raise RuntimeError(
                "a mesh cannot be used after a fork, once its comm is freed, or once MPI has ended"
            )
        if self.notices.failure is not None:
            raise RuntimeError(f"the mesh cannot be used any more: {self.notices.failure}")

    def empty(self, shape: tuple[int, ...], dtype: DType, size: int, is_shared: bool) -> Array:
        if not is_shared or self.window is None:
            return new_result(shape, dtype, size)
        self._check_usable()
        return self.window.heap.array(shape, dtype, size)

    def shared(self, array: Array) -> Array:
        """The array, or a copy of it, where the other ranks of this host can reach it."""
        if self.window is None:
            return dense(array)
        if self.window.heap.holds(array):
            return array
        copy = self.empty(array.shape, array.dtype, array.nbytes, is_shared=True)
        copy[...] = array
        return copy

    def job(
        self, description: str, fields: Sequence[int] = (), tables: Tables | None = None
    ) -> Job:
        """`fields` are the entry point and those of a `%Job` after its digest. None only agrees."""
        entry, *rest = fields or (0,) * 6
        table = (addressof(self.state), entry, digest := _digest(description), *rest)
        code = links.addresses()["mw_run_job"]
        run = (tables or Tables()).function("mw_run_job", table, ARRAY_OF_ARGUMENTS, code)
        return Job(description, digest, run)

    def _take(self) -> None:
        self._check_usable()
        threading_level.check_thread()
        name, state, began = _thread_name(), self.state, time.monotonic()
        if state.holder == threading.get_ident():
            raise RuntimeError("a call on the mesh was made while this thread was inside another")
        with self._turns:
            while self._next_thread not in (None, name) or not self._claim(addressof(state)):
                self._turns.wait(0.002)  # Native code gives the world back without a word.
                self._check_usable()
                is_late = time.monotonic() - began > self.notices.timeout
                if is_late and (wanted := self._next_thread) is not None:
                    message = f"rank 0 calls from {wanted or 'MainThread'}, but not this rank"
                    raise self.broken_by(TimeoutError(message))
            state.thread_digest = _digest(name) if name else 0
        if threading_level.level() == MPI.THREAD_SERIALIZED and _is_any_busy():
            self._give_back(self._next_thread)
            threading_level.check_thread(is_busy=True)

    def _give_back(self, next_thread: str | None = None) -> None:
        with self._turns:
            state, self._next_thread = self.state, next_thread
            is_quick = next_thread is None and not self._is_forsaken
            state.favourite = self._quick_thread if is_quick else 0
            state.thread_digest, state.holder = 0, 0 if self.notices.failure is None else _NOBODY
            self._turns.notify_all()

    def broken_by(self, error: BaseException) -> BaseException:
        """Tell the other ranks of an error in the middle of a call. Gives the error."""
        self.notices.fail(error)
        self.state.holder = _NOBODY
        return error

    def fail_if_held(self, error: BaseException) -> None:
        """After a quick job. An interrupt that came once it was over has done no harm."""
        if self.state.holder == threading.get_ident():
            self.broken_by(error)

    def wait(self, request: MPI.Request) -> None:
        began = asked = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - began) < 1e-6 * self.state.yields:
                os.sched_yield()
                continue
            time.sleep(min(waited / 64, 5e-4))
            if began + waited - asked > 0.02:
                self.notices.check(self.state.calls, waited)
                asked = began + waited

    def _all_agree(self, job: Job) -> bool:
        """Between hosts. Within one, the job itself asks."""
        digest = np.array([job.digest ^ self.state.thread_digest])
        everyone = np.empty(self.size, np.int64)
        self.state.calls += 1
        self.wait(self.messages.Iallgather(digest, everyone))
        is_agreed = bool((everyone == digest).all())
        self.state.calls -= is_agreed  # The job counts itself.
        return is_agreed

    def _reconcile(self, job: Job) -> tuple[str, ValueError | None]:
        """All ranks have come, but not for the same. Gives whose turn it is, and any fault."""
        names, descriptions = zip(*self.messages.allgather((_thread_name(), job.description)))
        for peer in self._peers if self.window is not None and self.is_one_host else ():
            peer.awaited = ctypes.c_int64.from_address(peer.inbox).value
            self.state.stage = self.window.stages[0]  # pyright: ignore[reportOptionalMemberAccess]
        self.messages.Barrier()
        if len(set(names)) > 1:
            return names[0], None
        lines = (
            f"\n  {listed(r for r, theirs in enumerate(descriptions) if theirs == text)}: {text}"
            for text in list(dict.fromkeys(descriptions))[:8]
        )
        return names[0], ValueError("the ranks do not agree on this call:" + "".join(lines))

    # On another rank, another thread may have come first. Its twin here must be able to come.
    @others_may_record()
    def run(self, job: Job, action: Callable[[], int], refused: bool = False) -> None:
        """Once all ranks have come for this job, and from threads of the same name.

        `action` runs it, and gives its status. `refused` says that this thread has the world, and
        that the ranks have just disagreed.
        """
        while True:
            if not refused:
                self._take()
            turn, fault = None, None
            try:
                is_agreed = not refused and (self.is_one_host or self._all_agree(job))
                if is_agreed and action() != links.DISAGREED:
                    return
                turn, fault = self._reconcile(job)
            except BaseException as error:
                raise self.broken_by(error) from error.__cause__
            finally:
                self._give_back(None if fault else turn)
            if fault is not None:
                raise fault
            refused = False

    def together(self, description: str, work: Callable[[], T]) -> T:
        """`work` may use `messages`, once all ranks have come for the same."""
        job, results = self.job(description), list[T]()

        def action() -> int:
            if (status := job.run()) == 0:
                results.append(work())
            return status

        self.run(job, action)
        return results[0]

    def tell_all(self, description: str, value: object, root: int | None = None) -> Any:
        """Each rank's value, for every rank or only for `root`."""
        if root is None:
            return self.together(description, lambda: self.messages.allgather(value))
        return self.together(description, lambda: self.messages.gather(value, root))

    def communicator(self, groups: Sequence[tuple[int, ...]]) -> int:
        """The handle for this rank's group. Its members make it together, at its first use."""
        members = next((group for group in groups if self.rank in group), None)
        if members is not None and members not in self._comms:
            everyone = self.messages.Get_group()
            self._comms[members] = self.messages.Create_group(group := everyone.Incl(members))
            group.Free()
            everyone.Free()
        return 0 if members is None else links.handle_of(self._comms[members])

    def provide_arena(self, size: int, is_shared: bool) -> None:
        """Two serve all calls, as they take turns. One is for programs that have collectives."""
        if self._arenas[is_shared][1] < size:
            self._arenas[is_shared] = (None, 0, 0)
            arena = self.empty((size + ALIGNMENT,), BYTE, size + ALIGNMENT, is_shared)
            start = address_of(arena) + -address_of(arena) % ALIGNMENT
            self._arenas[is_shared] = (arena, size, start)
        self._context.arena = self._arenas[is_shared][2]

    @property
    def failure_detail(self) -> int:
        return ctypes.c_int64.from_address(self._context.abort + 8).value


@cache
def _key() -> int:
    """A world is kept by its communicator, whose handle another may get once it is freed."""
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, world: supervisor().release(world))


def _is_any_busy() -> bool:
    return any(world.is_busy for world in supervisor().worlds)


_preparing = threading.Lock()
_joining: defaultdict[int, Any] = defaultdict(threading.Lock)
"""A lock for each handle, as ranks may join two communicators in different orders."""


def world_for(comm: Any, mesh: Mesh, names_devices: bool, timeout: float | None) -> World | None:
    """None for a process that is alone, which needs no more than a thread does."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(
            f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}"
        )
    if MPI.Is_finalized() or not MPI.Is_initialized():
        raise RuntimeError("a mesh with a comm needs MPI to be initialised, and not yet finalised")
    with _preparing:
        watch, key = (supervisor(), _key()) if MPI.COMM_WORLD.size > 1 else (None, 0)
    if max(mesh.devices) >= comm.size or (mesh.size < comm.size and not names_devices):
        raise ValueError(
            f"{Mesh.__repr__(mesh)} needs {max(mesh.devices) + 1} processes, but comm has "
            f"{comm.size}; start it with mpiexec -n {max(mesh.devices) + 1}"
        )
    if watch is None or comm.size == 1:
        return None
    threading_level.check_thread(_is_any_busy() and comm.Get_attr(key) is None)
    with others_may_record(), _joining[comm.handle]:
        if (world := comm.Get_attr(key)) is None:
            watch.free_parted()
            comm.Set_attr(key, world := World(comm))
            watch.worlds.append(world)
    assert isinstance(world, World)
    world.notices.timeout = timeout or world.notices.timeout
    return world
