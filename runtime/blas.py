"""A private OpenBLAS. Our pool supplies the threads, so it must use none of its own."""

import ctypes
import importlib.util
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

ROUTINES = [f"scipy_cblas_{precision}{name}" for name in ("gemm", "gemv") for precision in "sd"]

_THREADS = "OPENBLAS_NUM_THREADS"
_CLOSE_ON_EXEC = 1


@contextmanager
def _single_threaded() -> Iterator[None]:
    """Otherwise it would start a thread for each of the machine's CPUs as it loads."""
    try:
        os.putenv(_THREADS, "1")
        yield
    finally:
        if _THREADS in os.environ:
            os.putenv(_THREADS, os.environ[_THREADS])
        else:
            os.unsetenv(_THREADS)


def _nameless_copy(path: Path) -> ctypes.CDLL:
    """threadpoolctl sets the threads of each library whose file has a name that it knows."""
    for needed in path.parent.glob("libgfortran*"):
        ctypes.CDLL(str(needed))
    # It stays open, or the loader would take another file of its number for this one.
    copy = ctypes.CDLL(None).memfd_create(b"meshwright-blas", _CLOSE_ON_EXEC)  # Not always in `os`.
    if copy < 0:
        raise OSError("cannot make a file in memory")
    with open(path, "rb") as source, open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    return ctypes.CDLL(f"/proc/self/fd/{copy}")


def _load() -> ctypes.CDLL:
    """Importing the package would load it globally, in the place of SciPy's copy."""
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise ImportError("matrix products need the package scipy-openblas32")
    path = min(Path(spec.origin).with_name("lib").glob("libscipy_openblas*"))
    with _single_threaded():
        with suppress(OSError, AttributeError):  # Some systems forbid code in memory files.
            return _nameless_copy(path)
        return ctypes.CDLL(str(path))


@cache
def connect_blas(routines: int, places: int) -> dict[str, int]:
    """Fills the two variables of `blas.ll` at these addresses, and gives the routines by name."""
    library = _load()
    library.scipy_openblas_set_num_threads(1)
    addresses = [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in ROUTINES]
    (ctypes.c_int64 * len(addresses)).from_address(routines)[:] = addresses
    # It has buffers for twice as many callers as it can have threads, and dies without one.
    library.scipy_openblas_get_config.restype = ctypes.c_char_p
    stated = re.search(rb"MAX_THREADS=(\d+)", library.scipy_openblas_get_config())
    callers = int(stated[1]) if stated else 1
    empty_places = partial(ctypes.CDLL(None).sem_init, ctypes.c_void_p(places), 0, callers)
    empty_places()
    os.register_at_fork(after_in_child=empty_places)
    return dict(zip(ROUTINES, addresses))
