"""What generated code is linked with: the runtime's own native code, and BLAS.

The former is the `.ll` files of this folder. They are LLVM IR because installing needs no C
compiler.
"""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache

from ...dialects.support.abi import CARRIERS
from .. import cache as disk
from ..blas import ROUTINES, connect_blas
from ..cpython.headers import keep_for_ever
from ..locks import LLVM_LOCK
from ..memory_limit import most_parked_bytes, most_stacked_bytes
from .machine_code import link, machine_code, quick_machine_code

_RUNTIME = os.path.dirname(os.path.dirname(__file__))
_SOURCES = (
    "native/context native/threads native/ranks native/interrupts native/memory native/stacks "
    "cpython/calls cpython/reads cpython/replays native/integers native/profile native/blas "
    "native/blocks native/launches cpython/loops cpython/words cpython/boxes cpython/entries"
).split()


def compile_sources(
    files: Iterable[str], compile_: Callable[[str], bytes]
) -> tuple[bytes, list[str]]:
    """As one module, with the names that it exports."""
    source = ""
    for name in files:
        with open(os.path.join(_RUNTIME, f"{name}.ll")) as file:
            source += file.read()
    names = re.findall(
        r"^(?:define (?!internal)[^@]+@|@(?!\w+ = external))(mw_\w+)", source, re.MULTILINE
    )
    return compile_(source), names


@cache
def _support() -> dict[str, int]:
    code, names = disk.remembered("support", lambda: compile_sources(_SOURCES, quick_machine_code))
    keep_for_ever(library := link(code, {}, names))
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(library["mw_init_memory"])(most_parked_bytes())
    ctypes.c_int64.from_address(library["mw_most_stacked"]).value = most_stacked_bytes()
    main_thread = ctypes.c_uint64.from_address(library["mw_main_thread"])
    main_thread.value = threading.main_thread().ident or 0
    os.register_at_fork(after_in_child=lambda: setattr(main_thread, "value", threading.get_ident()))
    return {name: library[name] for name in names}


def support_addresses() -> dict[str, int]:
    # A call need not wait for another thread's compile.
    with nullcontext() if _support.cache_info().currsize else LLVM_LOCK:
        return _support()


@cache
def _connect_dots(routines: int) -> None:
    """Fills the variable of `blas.ll` at this address."""
    code, names = disk.remembered("dots", lambda: compile_sources(["native/dots"], machine_code))
    keep_for_ever(library := link(code, {}, names))
    (ctypes.c_int64 * len(names)).from_address(routines)[:] = [library[name] for name in names]


def is_linkable(name: str) -> bool:
    """Whether generated code can call a function of this name."""
    return (
        name in (*ROUTINES, *CARRIERS)
        or name in support_addresses()
        or hasattr(ctypes.CDLL(None), name)
    )


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(
        self, code: bytes, entry: str, numba_imports: tuple[str, ...], externals: dict[str, int]
    ) -> None:
        with LLVM_LOCK:
            imports = dict(support_addresses())
            if b"_cblas_" in code:
                imports |= connect_blas(imports["mw_blas_routines"], imports["mw_blas_places"])
                _connect_dots(imports["mw_dots_routines"])
        if numba_imports:
            from ..numba_support import numba_address

            imports |= {name: numba_address(name) for name in numba_imports}
        self._resources = link(code, imports | externals, [entry])
        self.entry: int = self._resources[entry]
