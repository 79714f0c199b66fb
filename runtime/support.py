"""What generated code is linked with: the runtime's own native code, and BLAS.

The former is the `.ll` files of this folder. They are LLVM IR because installing needs no C
compiler.
"""

import ctypes
import importlib.util
import os
import re
from contextlib import nullcontext
from functools import cache

from ..dialects.abi import CARRIERS
from . import cache as disk
from .locks import LLVM_LOCK
from .native import link, quick_machine_code

_SOURCES = ("context", "threads", "memory", "calls", "reads", "integers", "profile")
_BLAS_FUNCTIONS = [f"scipy_cblas_{p}{name}" for p in "sd" for name in ("gemm", "gemv")]


def read_sources(*files: str) -> tuple[str, list[str]]:
    """As one module, with the names that it exports."""
    source = ""
    for name in files:
        with open(os.path.join(os.path.dirname(__file__), f"{name}.ll")) as file:
            source += file.read()
    return source, re.findall(r"^(?:define \w+ )?@(mw_\w+)", source, re.MULTILINE)


def _compile_support() -> tuple[bytes, list[str]]:
    source, names = read_sources(*_SOURCES)
    return quick_machine_code(source), names


def keep_for_ever(value: object) -> None:
    """Arrays and threads use the native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@cache
def _support() -> dict[str, int]:
    code, names = disk.remembered("support", _compile_support)
    keep_for_ever(library := link(code, {}, names))
    ctypes.CFUNCTYPE(None)(library["mw_init_memory"])()
    return {name: library[name] for name in names}


def support_addresses() -> dict[str, int]:
    # A call need not wait for another thread's compile.
    with nullcontext() if _support.cache_info().currsize else LLVM_LOCK:
        return _support()


@cache
def _blas_addresses() -> dict[str, int]:
    """Our pool supplies the threads, so this OpenBLAS must use none of its own.

    Importing the package would load it globally, in the place of SciPy's copy, and make that
    single-threaded too.
    """
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise ImportError("matrix products need the package scipy-openblas32")
    folder = os.path.join(os.path.dirname(spec.origin), "lib")
    name = min(name for name in os.listdir(folder) if name.startswith("libscipy_openblas"))
    library = ctypes.CDLL(os.path.join(folder, name))
    library.scipy_openblas_set_num_threads(1)
    return {
        name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _BLAS_FUNCTIONS
    }


def is_linkable(name: str) -> bool:
    """Whether generated code can call a function of this name."""
    return (
        name in (*_BLAS_FUNCTIONS, *CARRIERS)
        or name in support_addresses()
        or hasattr(ctypes.CDLL(None), name)
    )


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(
        self, code: bytes, entry: str, numba_imports: tuple[str, ...], externals: dict[str, int]
    ) -> None:
        with LLVM_LOCK:
            imports = support_addresses() | (_blas_addresses() if b"scipy_cblas_" in code else {})
        if numba_imports:
            from .numba_support import numba_address

            imports |= {name: numba_address(name) for name in numba_imports}
        self._resources = link(code, imports | externals, [entry])
        self.entry: int = self._resources[entry]
