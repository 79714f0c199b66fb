"""Strings, bytes and long tuples of numbers, which staged code reads as it would an array."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from ...dialects.support.linear import Integer
from ...runtime.cpython.words import packer
from .arguments import Copied
from .builder import Unstageable
from .machine import Machine
from .objects import Character
from .program import Value
from .scalars.casts import cast
from .stage import whole
from .values import (
    DYNAMIC,
    Array,
    Constant,
    Number,
    Outside,
    Staged,
    Storage,
    constant_of,
    dtype_of_kind,
    int_number,
    stored_type,
)

_TEXTS = {str: np.dtype(np.uint32), bytes: np.dtype(np.uint8)}


def is_table(value: Staged) -> bool:
    if type(value) is Outside:
        return type(value.sample) in (*_TEXTS, tuple)
    return type(value) is Constant and type(value.value) in _TEXTS


def _item_kind(items: Any) -> Any:
    """The one type of a tuple's items, or None."""
    kinds = set(map(type, items)) if type(items) is tuple else {type(items)}
    return kinds.pop() if len(kinds) == 1 else None


def _bytes_of(kind: type) -> Callable[[Any], Any]:
    """For a string or bytes, or a tuple of items of this kind."""
    if kind in _TEXTS:
        return bytes if kind is bytes else methodcaller("encode", "utf-32-le", "surrogatepass")
    return lambda items: packer(kind)(list(items))


def _elements(machine: Machine, table: Any) -> tuple[Array, type]:
    inputs = machine.inputs
    position = table.position if type(table) is Outside else inputs.position_of_data(table)
    if position not in machine.tables:
        sample = inputs.objects[position]
        kind = _item_kind(sample)  # Copying the items tests them again.
        if kind not in (*_TEXTS, int, float) or (kind in _TEXTS and type(sample) is tuple):
            raise Unstageable("a long tuple whose items are not all ints or all floats")
        dtype = _TEXTS.get(kind) or dtype_of_kind(kind)
        try:
            address, count = inputs.words(position, Copied(_bytes_of(kind), dtype.itemsize))
        except ValueError:
            raise Unstageable("an int of more than 64 bits") from None
        memory = inputs.argument(address, f"memref {stored_type(dtype)}")
        shape = [inputs.integer(count, (inputs.paths[position], len))]
        machine.tables[position] = whole(dtype, shape, Storage(memory, 0, (1,)), False), kind
    return machine.tables[position]


def length(machine: Machine, table: Staged) -> Integer:
    return _elements(machine, table)[0].shape[0]


def item_at(machine: Machine, table: Staged, position: Integer) -> Staged:
    array, kind = _elements(machine, table)
    item = machine.load(array, [position])
    if kind is str:
        return Character(item.value)
    if kind is bytes:
        return int_number(machine, machine.bounded(cast(machine, item, np.int64).value, 0, 255))
    return Number(kind, item.parts)


def of_constants(value: Staged) -> Staged | None:
    """A tuple in the code as a table, if it can be one."""
    items = constant_of(value)
    return None if items is DYNAMIC or _item_kind(items) not in (int, float) else Constant(items)


def code_of(machine: Machine, value: Staged) -> Value | None:
    """That of a string of one character."""
    if type(value) is Character:
        return value.ordinal
    is_one = type(value) is Constant and type(value.value) is str and len(value.value) == 1
    return machine.constant(ord(value.value), "i32") if is_one else None  # pyright: ignore


def ord_(machine: Machine, character: Staged, /) -> Staged:
    if (code := code_of(machine, character)) is None:
        raise Unstageable("ord of something else than a character")
    number = cast(machine, Number(np.uint32, (code,)), np.int64)
    return int_number(machine, machine.bounded(number.value, 0, 0x10FFFF))
