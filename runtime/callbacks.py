"""Python functions that generated code calls as external cores."""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dialects.support.dtypes import DType
from ..targets.shards import Array

Type = tuple[tuple[int, ...], DType]


def _array_at(address: int | None, shape: tuple[int, ...], dtype: DType) -> Array:
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    assert address is not None
    memory: Any = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memory, dtype).reshape(shape)


class Callbacks:
    """Those of one program."""

    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self._functions: list[Any] = []
        self._raised: dict[int, BaseException] = {}
        self._codes = itertools.count(1)

    def add(
        self,
        name: str,
        function: Callable[[list[Array]], Sequence[Array]],
        inputs: Sequence[Type],
        outputs: Sequence[Type],
    ) -> None:
        def core(*addresses: int | None) -> int:
            try:
                # The function may keep or change what it is given, so it gets copies.
                given = [_array_at(at, *type_).copy() for at, type_ in zip(addresses, inputs)]
                for at, type_, result in zip(addresses[len(inputs) :], outputs, function(given)):
                    _array_at(at, *type_)[...] = result
            except BaseException as error:
                self._raised[code := next(self._codes)] = error
                return code
            return 0

        pointers = [ctypes.c_void_p] * (len(inputs) + len(outputs))
        self._functions.append(ctypes.CFUNCTYPE(ctypes.c_int64, *pointers)(core))
        self.addresses[name] = ctypes.cast(self._functions[-1], ctypes.c_void_p).value or 0

    def raised(self, code: int) -> BaseException | None:
        """The exception behind a core's status."""
        return self._raised.pop(code, None)
