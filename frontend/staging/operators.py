"""Python's operators and subscripts. Those on numbers and arrays go to their own models."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...dialects.support.linear import Integer
from . import attributes, iteration, lists, tables
from .arrays import indexing
from .arrays import operators as arrays
from .arrays.sorting import sort
from .builder import AlwaysLeaves, Unstageable, Values
from .joins import choose, condition_for_each, for_each_option
from .machine import Machine
from .objects import UNBOUND, Character, Function
from .program import Value
from .scalars import operators as scalars
from .scalars.casts import cast, for_storing, kind_of, weakly
from .values import (
    NONE,
    NUMPY_KINDS,
    Array,
    Constant,
    Expression,
    Number,
    Range,
    Reference,
    Slice,
    Staged,
    Tuple,
    Union,
    described,
    dtype_of_kind,
    is_list,
)

_ARRAYS = (Array, Expression)
_SORTABLE = {int, float, *(kind for kind in NUMPY_KINDS if np.dtype(kind).kind in "iuf")}


def _is_number(value: Staged) -> bool:
    return type(value) is Number or (type(value) is Constant and type(value.value) is int)


def _is_union_of_numbers(value: Staged) -> bool:
    return type(value) is Union and all(type(option) is Number for option in value.options)


def _as_operand_of(machine: Machine, array: Staged, value: Staged) -> Staged:
    """A union that gives one float dtype in all cases, as that. The loop is then staged once."""
    if (
        not isinstance(array, _ARRAYS)
        or type(value) is not Union
        or not _is_union_of_numbers(value)
    ):
        return value
    dtypes = {np.result_type(array.dtype, kind_of(x)(0)) for x in value.options}
    if len(dtypes) > 1 or (dtype := dtypes.pop()).kind != "f":
        return value

    def converted(number: Staged) -> Staged:
        assert type(number) is Number
        return for_storing(machine, weakly(machine, number, dtype), dtype)

    return for_each_option(machine, converted, value)


def binary(
    machine: Machine, name: str, left: Staged, right: Staged, in_place: bool = False
) -> Staged:
    if type(left) is Number and type(right) is Number and name != "matmul":
        return scalars.binary(machine, name, left, right)
    if name not in ("pow", "matmul"):
        left, right = _as_operand_of(machine, right, left), _as_operand_of(machine, left, right)
    return for_each_option(machine, partial(_binary, machine, name, in_place), left, right)


def _binary(machine: Machine, name: str, in_place: bool, left: Staged, right: Staged) -> Staged:
    if isinstance(left, _ARRAYS) or isinstance(right, _ARRAYS):
        return arrays.binary(machine, name, left, right, in_place)
    if _is_number(left) and _is_number(right) and name != "matmul":
        return scalars.binary(machine, name, left, right)
    if name in ("eq", "ne"):
        is_equal = _are_equal(machine, left, right)
        return Number(bool, (is_equal if name == "eq" else machine.negation(is_equal),))
    if NONE in (left, right) and {type(left), type(right)} == {Constant, Number}:
        raise AlwaysLeaves("None in the place of a number")
    if name == "add" and type(left) is Tuple and type(right) is Tuple:
        return Tuple((*left.items, *right.items))
    if name == "add" and is_list(left) and is_list(right):
        if in_place:
            lists.extend(machine, left, right)
            return left
        return lists.new_list(machine, [*machine.items(left), *machine.items(right)])
    if name == "mul" and is_list(left) and _is_python_int(right) and not in_place:
        return lists.repeated(machine, left, scalars.index(machine, right))
    raise Unstageable(f"the operator {name} on {described(left)} and {described(right)}")


def _is_python_int(value: Staged) -> bool:
    return type(value) is Number and value.kind is int


def _is_word(value: Staged) -> bool:
    return type(value) is Constant and (value.value is None or type(value.value) in (str, bytes))


def _are_equal(machine: Machine, left: Staged, right: Staged) -> Value:
    if type(left) is Tuple and type(right) is Tuple:
        if len(left.items) != len(right.items):
            return machine.constant(False, "i1")
        pairs = (_is_same_item(machine, *pair) for pair in zip(left.items, right.items))
        return reduce(machine.both, pairs, machine.constant(True, "i1"))
    if is_list(left) and is_list(right):
        return _are_equal_lists(machine, left, right)
    kinds = {type(left), type(right)}
    if Character in kinds and all(codes := [tables.code_of(machine, x) for x in (left, right)]):
        return machine.compare("eq", *codes)  # pyright: ignore[reportArgumentType]
    is_python = all(
        type(x) is not Number or not issubclass(x.kind, np.generic) for x in (left, right)
    )
    if (_is_word(left) or _is_word(right)) and kinds <= {Constant, Number, Tuple} and is_python:
        if all(_is_word(x) or type(x) is not Constant for x in (left, right)):
            return machine.constant(left == right, "i1")
    if type(left) is Constant and type(right) is Constant:
        if isinstance(left.value, np.dtype) or {type(left.value), type(right.value)} == {type}:
            return machine.constant(bool(left.value == right.value), "i1")
    raise Unstageable(f"a comparison of {described(left)} with {described(right)}")


def _for_any(machine: Machine, count: Integer, holds: Callable[[Integer], Value]) -> Value:
    def step(position: Integer, found: Values) -> Values:
        return [machine.either(found[0], holds(position))]

    return machine.loop(0, count, [machine.constant(False, "i1")], step)[0]


def _are_equal_lists(machine: Machine, *pair: Staged) -> Value:
    if not any(lists.is_in_memory(machine, x) for x in pair):
        return _are_equal(machine, *(lists.as_tuple(machine, x) for x in pair))
    first, second = (lists.length(machine, x) for x in pair)

    def differs(position: Integer) -> Value:
        items = (lists.item_at(machine, x, position) for x in pair)
        return machine.negation(_is_same_item(machine, *items))

    is_as_long = machine.compare("eq", machine.value_of(first), machine.value_of(second))
    if first == 0 or second == 0:
        return is_as_long
    count = machine.minimum(first, second)
    return machine.both(is_as_long, machine.negation(_for_any(machine, count, differs)))


def _is_same_item(machine: Machine, left: Staged, right: Staged) -> Value:
    """As a container compares. It would find a NaN by its identity, which is not known here."""

    def compared(first: Staged, second: Staged) -> Value:
        if isinstance(first, _ARRAYS) or isinstance(second, _ARRAYS):
            raise Unstageable("a container of arrays in a comparison")
        if type(first) is Number and dtype_of_kind(first.kind).kind in "fc":
            machine.check(
                truth(machine, binary(machine, "eq", first, first)), "a NaN in a container"
            )
        return truth(machine, binary(machine, "eq", first, second))

    return condition_for_each(machine, compared, left, right)


def contains(machine: Machine, item: Staged, container: Staged) -> Value:
    if attributes.is_dict(container):
        return machine.negation(
            is_same(machine, attributes.entry(machine, container, item), UNBOUND)
        )
    if type(container) is Constant and type(container.value) is str and type(item) is Character:
        container = Tuple(tuple(map(Constant, container.value)))
    if type(container) is Range and container.step == 1 and _is_python_int(item):
        numbers = (container.start, scalars.index(machine, item), container.stop)
        start, number, stop = map(machine.value_of, numbers)
        is_within = machine.compare("sle", start, number), machine.compare("slt", number, stop)
        return machine.both(*is_within)
    if type(container) is not Tuple and not is_list(container):
        raise Unstageable(f"`in` on {described(container)}")
    if lists.is_in_memory(machine, container):

        def matches(position: Integer) -> Value:
            return _is_same_item(machine, item, lists.item_at(machine, container, position))

        return _for_any(machine, lists.length(machine, container), matches)
    found = (_is_same_item(machine, item, x) for x in machine.items(container))
    return reduce(machine.either, found, machine.constant(False, "i1"))


def is_same(machine: Machine, left: Staged, right: Staged) -> Value:
    """`is`, where one side is an object of which there is only one."""

    def compared(first: Staged, second: Staged) -> Value:
        if type(first) is Number and type(second) is Number and bool in (first.kind, second.kind):
            if first.kind is not second.kind:
                return machine.constant(False, "i1")
            return machine.negation(machine.apply("arith.xori", first.value, second.value))
        is_known = NONE in (first, second) or UNBOUND in (first, second)
        if not is_known and {type(first), type(second)} != {Reference}:
            if not all(type(x) is Constant and isinstance(x.value, type) for x in (first, second)):
                raise Unstageable(f"`is` on {described(first)} and {described(second)}")
        return machine.constant(first == second, "i1")

    return condition_for_each(machine, compared, left, right)


def unary(machine: Machine, name: str, operand: Staged) -> Staged:
    def model(value: Staged) -> Staged:
        if isinstance(value, _ARRAYS):
            return arrays.unary(machine, name, value)
        if _is_number(value):
            return scalars.unary(machine, name, value)
        raise Unstageable(f"the operator {name} on {described(value)}")

    return for_each_option(machine, model, operand)


def truth(machine: Machine, value: Staged) -> Value:
    match value:
        case Number():
            return scalars.truth(machine, value)
        case Union():
            return condition_for_each(machine, partial(truth, machine), value)
        case Array() | Expression():
            return arrays.truth(machine, value)
        case Constant(thing) if _is_word(value) or type(thing) is int:
            return machine.constant(bool(thing), "i1")
        case Function() | Character():
            return machine.constant(True, "i1")
        case _:
            count = machine.value_of(iteration.length(machine, value))
            return machine.compare("sgt", count, machine.value_of(0))


def extreme(machine: Machine, name: str, best: Staged, other: Staged) -> Staged:
    """One step of `min`, with "lt", or of `max`."""
    wins = truth(machine, binary(machine, name, other, best))
    return choose(machine, wins, lambda: other, lambda: best)


def sorted_(machine: Machine, iterable: Staged, /, *, reverse: Staged | None = None) -> Staged:
    """Of a fixed count of real numbers of one type."""
    step = -1 if reverse is not None and machine.static(reverse) else 1
    items: list[Any] = machine.items(iterable)[::step]
    kinds = {item.kind if type(item) is Number else object for item in items}
    if len(kinds) != 1 or (kind := kinds.pop()) not in _SORTABLE:
        raise Unstageable("sorted of anything but real numbers of one type")
    for item in items:  # Where one would end up depends on CPython's own method.
        is_number = truth(machine, binary(machine, "eq", item, item))
        machine.check(is_number, "a NaN to be sorted")
    ordered = sort(machine, Tuple(tuple(items)))
    found = [cast(machine, machine.load(ordered, [n]), kind) for n in range(len(items))]
    return lists.new_list(machine, found[::step])


# Subscripts


def get_item(machine: Machine, holder: Staged, key: Staged) -> Staged:
    def model(holder: Staged, key: Staged) -> Staged:
        holder, key = iteration.flat_element(machine, holder, key)
        if isinstance(holder, _ARRAYS):
            return for_each_option(machine, partial(indexing.get_item, machine, holder), key)
        if is_list(holder):
            return for_each_option(machine, partial(lists.get_item, machine, holder), key)
        if attributes.is_dict(holder):
            return attributes.bound_value(machine, attributes.entry(machine, holder, key))
        if type(holder) is Tuple and type(key) is Slice:
            return Tuple(lists.sliced(machine, holder.items, key))
        if type(holder) in (Tuple, Range) or tables.is_table(holder):
            position = lists.position_of(machine, key, iteration.length(machine, holder))
            return iteration.item_at(machine, holder, position)
        kind = AlwaysLeaves if holder == NONE else Unstageable
        raise kind(f"a subscript of {described(holder)}")

    return for_each_option(machine, model, holder, key, is_deep=False)


def set_item(machine: Machine, holder: Staged, key: Staged, value: Staged) -> None:
    if isinstance(holder, _ARRAYS) and _is_union_of_numbers(value) and _is_element(holder, key):
        value = for_each_option(machine, lambda x: for_storing(machine, x, holder.dtype), value)  # pyright: ignore

    def into_array(array: Array | Expression, key: Staged, value: Staged) -> Staged:
        indexing.set_item(machine, array, key, value)
        return NONE

    def model(holder: Staged, key: Staged) -> Staged:
        if isinstance(holder, _ARRAYS):
            return for_each_option(machine, partial(into_array, holder), key, value)
        if is_list(holder) and type(key) is not Slice:
            return lists.set_item(machine, holder, key, machine.nameable(value))
        if not attributes.is_dict(holder):
            raise Unstageable(f"a store to a subscript of {described(holder)}")
        attributes.set_entry(machine, holder, key, machine.nameable(value))
        return NONE

    for_each_option(machine, model, holder, key, is_deep=False)


def _is_element(array: Array | Expression, key: Staged) -> bool:
    entries = key.items if type(key) is Tuple else (key,)
    return len(entries) == len(array.shape) and all(type(x) in (Number, Union) for x in entries)
