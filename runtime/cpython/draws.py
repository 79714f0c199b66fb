"""Where generators of random numbers keep their state, and the C functions that draw from it.

Each public function gives an address, or None if there is none to be had. Most are readers.
"""

import ctypes
import struct
import threading
from functools import cache, partial
from typing import Any

import numpy as np

from .. import cache as disk
from ..native.library import compile_sources
from ..native.machine_code import link, machine_code
from .headers import keep_for_ever

BINOMIAL_BYTES = 256
"""More than NumPy's `binomial_t`, in which it keeps what it has worked out for the last `n, p`."""

_scratch = threading.local()


@cache
def _own_functions() -> dict[str, int]:
    vectorised = partial(machine_code, has_cores=True)
    code, names = disk.remembered("draws", lambda: compile_sources(["cpython/draws"], vectorised))
    keep_for_ever(library := link(code, {}, names))
    return {name: library[name] for name in names}


@cache
def function_address(name: str) -> int | None:
    """One of `draws.ll`, or of the distributions that NumPy exports."""
    if name.startswith("mw_"):
        return _own_functions()[name]
    library = ctypes.CDLL(np.random._generator.__file__)  # pyright: ignore[reportAttributeAccessIssue]
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value


def bit_generator_field(generator: Any, field: int | None) -> int:
    """A word of the `bitgen_t` of a `Generator` or a `RandomState`, or with None its address."""
    address = generator._bit_generator.ctypes.bit_generator.value
    return address if field is None else ctypes.c_int64.from_address(address + 8 * field).value


def bit_generator_lock(generator: Any, _: None) -> Any:
    return generator._bit_generator.lock


def binomial_scratch(_: Any, __: None) -> int:
    if not hasattr(_scratch, "binomial"):
        _scratch.binomial = ctypes.create_string_buffer(BINOMIAL_BYTES)
    return ctypes.addressof(_scratch.binomial)


def _offset_of(sample: Any, contents: bytes) -> int:
    """Layouts are found by looking, as no header declares them."""
    return ctypes.string_at(id(sample), type(sample).__basicsize__).find(contents)


@cache
def _legacy_offset() -> int:
    sample = np.random.RandomState(0)
    sample.standard_normal()
    state: Any = sample.get_state(legacy=False)
    offset = _offset_of(sample, struct.pack("id", 1, state["gauss"])) - 8
    if offset < 0:
        return 0
    bit_generator = ctypes.c_void_p.from_address(id(sample) + offset).value or 0
    return offset if id(sample) < bit_generator < id(sample) + offset else 0


def legacy_state(generator: Any, _: None) -> int | None:
    """What a `RandomState` adds to its bit generator."""
    return id(generator) + _legacy_offset() if _legacy_offset() else None


@cache
def _twister_offset() -> int:
    import _random

    sample = _random.Random(0)
    *words, position = sample.getstate()
    return max(_offset_of(sample, struct.pack(f"i{len(words)}I", position, *words)), 0)


def twister_state(generator: Any, _: None) -> int | None:
    """That of a `random.Random`, unless an attribute hides one of its methods."""
    is_plain = vars(generator).keys() <= {"gauss_next"}
    return id(generator) + _twister_offset() if is_plain and _twister_offset() else None
