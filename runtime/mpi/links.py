"""Loads the `.ll` files of this folder, and mirrors their structures."""

import ctypes
import os
from ctypes import c_int64, c_void_p
from functools import cache, partial

from mpi4py import MPI

from .. import cache as disk
from ..cpython.headers import keep_for_ever
from ..native.library import compile_sources, support_addresses
from ..native.machine_code import link, machine_code

DISAGREED, UNSUITED = -3, -4
"""Statuses of a job."""

MOST_REQUESTS = 4096
"""Messages under way at once, as in `messages.ll`. At so many, a rank waits for them all."""
HEAD_BYTES, LINE_BYTES = 256, 128

_FUTEX_CALLS = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221}

_SOURCES = ("native/context", "mpi/ranks", "mpi/messages", "mpi/jobs")
_CALLED = "Test Isend Irecv Iallreduce Ireduce_scatter_block Iallgather Ialltoall".split()
_SHARED = "mw_python mw_is_array mw_note_step mw_leave_python mw_return_to_python".split()


class Peer(ctypes.Structure):
    _fields_ = tuple((name, c_int64) for name in "segment inbox outbox awaited sent".split())


class State(ctypes.Structure):
    """`%World`."""

    _fields_ = tuple(
        (name, c_int64)
        for name in """peers segment neighbours neighbour_count calls unsettled digest devices comms
        holder favourite thread_digest polls yields may_go_on stage stage_bits comm started finished
        requests longest_message sum types context""".split()
    )


def handle_of(thing: MPI.Comm | MPI.Op | MPI.Datatype) -> int:
    """As a signed word."""
    return c_int64(thing.handle).value


@cache
def addresses() -> dict[str, int]:
    """Generated code is linked with these, in the place of those for threads."""
    compile_ = partial(compile_sources, _SOURCES, machine_code)
    code, names = disk.remembered("ranks", compile_, is_contended=True)
    # Whichever library mpi4py has loaded, its extension module leads to it.
    library = ctypes.CDLL(MPI.__file__)
    imports = {f"MPI_{n}": ctypes.cast(library[f"MPI_{n}"], c_void_p).value or 0 for n in _CALLED}
    imports |= {name: support_addresses()[name] for name in _SHARED}
    keep_for_ever(loaded := link(code, imports, names))
    c_int64.from_address(loaded["mw_futex"]).value = _FUTEX_CALLS[os.uname().machine]
    return {name: loaded[name] for name in names}
