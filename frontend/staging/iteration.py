"""Sequences and their iterators. An iterator is a position, which runs up to a stop."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from ...dialects.support.linear import Integer
from ..flow import iterators as plain
from . import lists, tables
from .arrays import indexing
from .builder import AlwaysLeaves, Unstageable
from .inputs import MOST_ITEMS
from .joins import for_each_option
from .machine import Machine
from .objects import Enumerated, Flat, Items, Iterator, Product, Reversed, Table, Zipped
from .scalars.operators import index as as_index
from .values import (
    Array,
    Number,
    Range,
    Reference,
    Staged,
    Tuple,
    Union,
    constant_of,
    described,
    int_number,
    is_list,
)


def _indices_of(array: Array) -> Product:
    return Product(tuple([Range(0, extent, 1) for extent in array.shape]))


def length(machine: Machine, sequence: Staged) -> Integer:
    match sequence:
        case Tuple(items):
            return len(items)
        case Range(start, stop, step):
            return machine.range_length(start, stop, step)
        case _ if hasattr(sequence, "shape"):
            if not (shape := sequence.shape):  # pyright: ignore[reportAttributeAccessIssue]
                raise AlwaysLeaves("the length of an array without dimensions")
            return shape[0]
        case _ if is_list(sequence):
            return lists.length(machine, sequence)
        case _ if tables.is_table(sequence):
            return tables.length(machine, sequence)
        case Product(ranges):
            return reduce(partial(machine.exact, "mul"), [length(machine, x) for x in ranges], 1)
        case Flat(array):
            return length(machine, _indices_of(array))
        case Reference(kind, key) if kind is dict:
            table = machine.content(key)
            assert type(table) is Table
            return len(table.keys)
        case _:
            raise Unstageable(f"{described(sequence)} in the place of a sequence")


def item_at(machine: Machine, sequence: Staged, position: Integer) -> Staged:
    """The position is known to be within the sequence."""
    match sequence:
        case Tuple(items):
            if len(items) > lists.MOST_CHOICES and (table := tables.of_constants(sequence)):
                return tables.item_at(machine, table, position)
            return lists.chosen_item(machine, items, position)
        case Product(ranges):
            found: list[Staged] = []
            for axis, numbers in reversed([*enumerate(ranges)]):
                machine.facts.assume((count := length(machine, numbers)) - 1)
                rest = machine.quotient(position, count) if axis else 0
                within = position - machine.product(rest, count)
                machine.facts.assume_within(within, 0, count - 1)
                found, position = [item_at(machine, numbers, within), *found], rest
            return Tuple(tuple(found))
        case Flat(array):
            return indexing.get_item(machine, array, item_at(machine, _indices_of(array), position))
        case _ if tables.is_table(sequence):
            return tables.item_at(machine, sequence, position)
        case Range(start, stop, step):
            item = start + machine.product(position, step)
            low, high = (start, stop - 1) if machine.facts.proves(step) else (stop + 1, start)
            if not isinstance(step, int):
                machine.facts.assume_within(item, low, high)
            return int_number(machine, item)
        case _ if is_list(sequence):
            return lists.item_at(machine, sequence, position)
        case _:
            array: Any = sequence
            return indexing.get_item(machine, array, int_number(machine, position))


def _is_counter(sequence: Staged) -> bool:
    """The position in such a range is the item itself."""
    return type(sequence) is Range and sequence.step == 1


def iterator(machine: Machine, value: Staged) -> Iterator:
    if type(value) is Iterator:
        return value
    if type(value := machine.settled(value)) is Reference and value.kind is dict:
        raise Unstageable("a loop over a dict")
    if type(value) is Union:
        raise Unstageable("a loop over a value whose type varies")
    if type(value) is not Range:
        length(machine, value)
    return Iterator(value, value.start if type(value) is Range and _is_counter(value) else 0)


def stop_of(machine: Machine, steps: Iterator) -> Integer:
    """It may lie before the position."""
    match sequence := steps.sequence:
        case Range(start, stop, step) if step in (1, -1):
            return stop if step == 1 else start - stop
        case Enumerated(source, _):
            return stop_of(machine, source) - source.position
        case Zipped(sources):
            first, *others = (stop_of(machine, source) - source.position for source in sources)
            for other in others:
                first = machine.minimum(first, other)
            return first
        case Reversed(inner, last):
            if is_list(inner):
                machine.require(last + 1, lists.length(machine, inner), "a list that has shrunk")
            return last + 1
        case _:
            return length(machine, sequence)


def next_item(machine: Machine, steps: Iterator) -> Staged:
    position = steps.position
    match sequence := steps.sequence:
        case Enumerated(source, start):
            item = next_item(machine, Iterator(source.sequence, source.position + position))
            return Tuple((int_number(machine, machine.exact("add", start, position)), item))
        case Zipped(sources):
            advanced = (Iterator(x.sequence, x.position + position) for x in sources)
            return Tuple(tuple([next_item(machine, source) for source in advanced]))
        case Reversed(inner, last):
            return item_at(machine, inner, last - position)
        case _:
            is_item = _is_counter(sequence)
            return (
                int_number(machine, position) if is_item else item_at(machine, sequence, position)
            )


def static_trips(machine: Machine, steps: Staged) -> int | None:
    if type(steps) is not Iterator:
        raise Unstageable(f"a loop over {described(steps)}")
    left = stop_of(machine, steps) - steps.position
    return 0 if machine.facts.proves(-left) else left if isinstance(left, int) else None


def must_be_unrolled(machine: Machine, steps: Any) -> bool:
    """Whether its items are separate values."""
    match steps:
        case Iterator(sequence) | Enumerated(sequence) | Reversed(sequence):
            return must_be_unrolled(machine, sequence)
        case Zipped(sources):
            return any(must_be_unrolled(machine, source) for source in sources)
        case _ if is_list(steps):
            return type(lists.contents_of(machine, steps)) is Items
        case _:
            return type(steps) is Tuple


def static_items(machine: Machine, value: Staged, count: int | None = None) -> list[Staged]:
    """With a count, that it has just so many is checked at run time."""
    if type(value) is Tuple:
        return list(value.items)
    if is_list(value) and count is None:
        return lists.static_items(machine, value)
    steps = iterator(machine, value)
    left = machine.maximum(stop_of(machine, steps) - steps.position, 0)
    if count is None:
        count = machine.fixed(left)
    is_right = machine.compare("eq", machine.value_of(left), machine.value_of(count))
    machine.check(is_right, "a wrong number of values to unpack")
    if count > MOST_ITEMS:
        raise Unstageable("a long sequence where its items are needed one by one")
    positions = (steps.position + n for n in range(count))
    return [next_item(machine, Iterator(steps.sequence, at)) for at in positions]


def unpacked(machine: Machine, value: Staged, count: int) -> tuple[Staged, ...]:
    def items_of(option: Staged) -> Staged:
        if len(items := static_items(machine, option, count)) != count:
            raise AlwaysLeaves("a wrong number of values to unpack")
        return Tuple(tuple(items))

    result = for_each_option(machine, items_of, value, is_deep=False)
    assert type(result) is Tuple
    return result.items


# Python's functions


def range_(machine: Machine, first: Staged, /, *rest: Staged) -> Staged:
    bounds = [as_index(machine, number) for number in (first, *rest)]
    if len(bounds) > 3:
        raise AlwaysLeaves("range with too many arguments")
    start, stop, step = (*bounds, 1)[:3] if rest else (0, bounds[0], 1)
    if not (machine.facts.proves(step - 1) or machine.facts.proves(-1 - step)):
        is_rising = machine.estimate(step) > 0
        machine.require(1, step if is_rising else -step, "a range whose step has another sign")
    if not machine.facts.fits(machine.exact("sub", stop, start) + step) and step != 1:
        machine.exact("add", stop - start, step)
    return Range(start, stop, step)


def enumerate_(machine: Machine, iterable: Staged, start: Staged | None = None) -> Staged:
    first = 0 if start is None else as_index(machine, start)
    return Iterator(Enumerated(iterator(machine, iterable), first), 0)


def zip_(machine: Machine, first: Staged, /, *others: Staged, strict: Any = None) -> Staged:
    sources = tuple([iterator(machine, iterable) for iterable in (first, *others)])
    if strict is not None and machine.static(strict):
        if any(is_list(x.sequence) and not must_be_unrolled(machine, x) for x in sources):
            raise Unstageable("a strict zip of a list whose length varies")
        counts = [machine.maximum(stop_of(machine, x) - x.position, 0) for x in sources]
        for count in counts[1:]:
            is_equal = machine.compare("eq", *map(machine.value_of, (count, counts[0])))
            machine.check(is_equal, "a strict zip of different lengths")
    return Iterator(Zipped(sources), 0)


def reversed_(machine: Machine, sequence: Staged, /) -> Staged:
    if type(sequence) is Range and sequence.step == 1:
        start, stop = (machine.exact("sub", x, 1) for x in (sequence.stop, sequence.start))
        return Iterator(Range(start, stop, -1), 0)
    sequence = machine.settled(sequence)
    if type(sequence) not in (Range, Tuple, Array) and not is_list(sequence):
        raise Unstageable(f"reversed of {described(sequence)}")
    return Iterator(Reversed(sequence, length(machine, sequence) - 1), 0)


def product_(machine: Machine, /, *ranges: Any) -> Staged:
    if not all(type(numbers) is Range for numbers in ranges):
        raise Unstageable("a product of something else than ranges")
    return iterator(machine, Product(ranges))


def ndindex(machine: Machine, first: Staged, /, *others: Staged) -> Staged:
    extents = first.items if type(first) is Tuple and not others else (first, *others)
    ranges = [Range(0, as_index(machine, extent), 1) for extent in extents]
    for numbers in ranges:
        machine.require(0, numbers.stop, "a negative dimension")
    return product_(machine, *ranges)


def ndenumerate(machine: Machine, arr: Staged) -> Staged:
    if type(array := machine.settled(arr)) is not Array:
        raise Unstageable(f"np.ndenumerate of {described(array)}")
    return Iterator(Zipped((Iterator(_indices_of(array), 0), Iterator(Flat(array), 0))), 0)


def flat_element(machine: Machine, holder: Staged, key: Staged) -> tuple[Staged, Staged]:
    """`a.flat[k]` as an array and its index. Any other subscript is left as it is."""
    if type(holder) is Iterator and type(flat := holder.sequence) is Flat and type(key) is Number:
        if key.kind is int or issubclass(key.kind, np.signedinteger):
            position = lists.position_of(machine, key, length(machine, flat))
            return flat.array, item_at(machine, _indices_of(flat.array), position)
    return holder, key


def from_description(machine: Machine, left: Any) -> Iterator:
    """The iterator of a loop that Python has begun. `left` is its `Remaining`, as it was read."""
    if type(left) is not Tuple:
        return iterator(machine, left)
    if left.kind is plain.Zipped:
        sources: Any = left.items[0]
        return Iterator(Zipped(tuple([from_description(machine, x) for x in sources.items])), 0)
    source, number = left.items[0], as_index(machine, left.items[1])
    if left.kind is plain.Enumerated:
        return Iterator(Enumerated(from_description(machine, source), number), 0)
    if (is_backwards := constant_of(left.items[2])) is True:
        if not is_list(source):
            machine.facts.assume(length(machine, source) - 1 - number)
        return Iterator(Reversed(source, number), 0)
    if is_backwards is not False or not machine.facts.proves(number):
        raise Unstageable("an iterator whose direction varies")
    if must_be_unrolled(machine, source) or machine.lessons.keeps(
        machine.site, machine.estimate(number)
    ):
        number = machine.fixed(number)
    return Iterator(iterator(machine, source).sequence, number)
