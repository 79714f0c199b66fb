"""Which threads may use MPI, by the level that it was initialised with."""

import threading
from functools import cache

from mpi4py import MPI

_NAMES = {
    MPI.THREAD_SINGLE: "MPI_THREAD_SINGLE",
    MPI.THREAD_FUNNELED: "MPI_THREAD_FUNNELED",
    MPI.THREAD_SERIALIZED: "MPI_THREAD_SERIALIZED",
}
_ADVICE = "initialise it with MPI_THREAD_MULTIPLE, as mpi4py does by default"


@cache
def level() -> int:
    return MPI.Query_thread()


def may_call() -> bool:
    """Whether this thread ever may."""
    return level() >= MPI.THREAD_SERIALIZED or MPI.Is_thread_main()


def check_thread(is_busy: bool = False) -> None:
    """`is_busy` says that another thread is in a call on another communicator."""
    if not may_call():
        raise RuntimeError(
            f"MPI has the level {_NAMES[level()]}, so only its main thread can use a mesh with a "
            f"comm, and not {threading.current_thread().name}; {_ADVICE}"
        )
    if is_busy and level() < MPI.THREAD_MULTIPLE:
        raise RuntimeError(
            f"MPI has the level {_NAMES[level()]}, so two threads cannot use meshes of different "
            f"communicators at once; {_ADVICE}"
        )


def unchecked_thread() -> int:
    """The thread that native code may let make a call without any check, or 0."""
    main = threading.main_thread()
    is_funneled = level() < MPI.THREAD_SERIALIZED and threading.current_thread() is main
    return (main.ident or 0) if is_funneled or level() == MPI.THREAD_MULTIPLE else 0
