"""Lists. One whose length is static is just its items. Any other lies in memory, in rows.

Which it is, and the form of its rows, is a lesson about the place that made it. When a list turns
out to need more than it was given, staging starts again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

from ...dialects.support.linear import Integer
from ...runtime.cpython.reads import the_source
from .arrays.slices import range_of
from .builder import AlwaysLeaves, Unstageable
from .forms import Fixed, ListsDiffer, Node, expanded, slots_of
from .inputs import MOST_ITEMS
from .joins import choose_by_number
from .lessons import Restage
from .machine import Machine
from .objects import Items, Location, Records
from .program import Value
from .records import (
    close_gap,
    copy_rows,
    dropping,
    learn_rows,
    load_row,
    new_rows,
    store_row,
    with_room,
    words_of,
)
from .rows import copied, from_word, word_type
from .scalars.operators import index as as_index
from .slots import MOST_EXTENT, filled
from .values import (
    NONE,
    NUMPY_KINDS,
    PYTHON_KINDS,
    Outside,
    Reference,
    Slice,
    Staged,
    Tuple,
    is_list,
    staged_constant,
)

MOST_STATIC_NUMBERS = 8
"""A longer list of numbers goes to memory, so that a loop over it is not unrolled."""
MOST_CHOICES = 16
"""A static sequence of up to so many items is indexed at run time by branches."""

_BAD_INDEX = "an index out of range"


def _key_of(reference: Any) -> Hashable:
    return reference.key if type(reference) is Reference else Location(reference, the_source, list)


# Lessons


def _origin(machine: Machine, origin: Hashable) -> Hashable:
    aliases = machine.lessons.list_aliases
    while origin in aliases:
        origin = aliases[origin]
    return origin


def _origin_of(machine: Machine, given: Outside) -> Hashable:
    return _origin(machine, machine.inputs.paths[given.position])


def reconcile(machine: Machine, difference: ListsDiffer) -> NoReturn:
    """Lists that meet must have one origin, and lie in memory if their lengths differ."""
    rows, nodes = machine.lessons.list_rows, list[Node](difference.args)
    first, second = (node.key[1] for node in nodes)
    if first != second:
        machine.lessons.list_aliases[second] = first
        learn_rows(machine, first, [rows.pop(second)]) if second in rows else None
    else:
        tuples: list[Any] = [expanded(node.children[0]) for node in nodes if node.key[0] is Items]
        learn_rows(machine, first, [form for each in tuples for form in each.children])
    raise Restage


def _move_to_memory(machine: Machine, contents: Items, *more: Staged) -> NoReturn:
    if not (items := (*contents.items, *more)):
        raise AlwaysLeaves(_BAD_INDEX)
    learn_rows(machine, contents.origin, map(Fixed, items))
    raise Unstageable("this use of a list")


# Contents


def _is_plain(item: Any) -> bool:
    kind = type(item)
    return (
        kind in PYTHON_KINDS or kind in NUMPY_KINDS or (kind is tuple and all(map(_is_plain, item)))
    )


def _signature(item: Any) -> Any:
    return tuple(map(_signature, item)) if type(item) is tuple else type(item)


def _first_contents(machine: Machine, given: Outside, is_only_appended: bool) -> Items | Records:
    inputs, lessons, sample = machine.inputs, machine.lessons, given.sample
    origin, size = _origin_of(machine, given), (inputs.paths[given.position], len)
    is_long = len(sample) > MOST_STATIC_NUMBERS or not lessons.keeps(size, len(sample))
    if origin not in lessons.list_rows and not (is_long and all(map(_is_plain, sample)) and sample):
        if len(sample) > MOST_ITEMS:
            raise Unstageable("a long list of objects")
        inputs.guard(given.position, the_source, None, len)
        items = [machine.read(given, operator.getitem, at) for at in range(len(sample))]
        for item in items:
            machine.note_shared(item)
        return Items(origin, tuple(items))
    if is_only_appended and origin not in lessons.read_lists:
        (word,) = inputs.words(given.position, lambda items: [len(items)])
        memory = machine.no_memory(f"memref {word_type(lessons.list_rows[origin])}")
        return Records(origin, memory, 0, 0, inputs.integer(word, size))
    if not all(map(_is_plain, sample)):
        raise Unstageable("a list of arrays or objects that changes, or is indexed, at run time")
    examples = {_signature(item): item for item in sample}.values()
    if examples:
        learn_rows(machine, origin, (Fixed(staged_constant(machine, x)) for x in examples))
    form = lessons.list_rows[origin]
    try:
        address, count = inputs.words(given.position, copied(form))
    except ValueError:
        raise Unstageable("a list whose items have different shapes") from None
    length = inputs.integer(count, size)
    return Records(origin, inputs.argument(address, f"memref {word_type(form)}"), length, length)


def contents_of(machine: Machine, reference: Any, is_only_appended: bool = False) -> Any:
    key = _key_of(reference)
    if type(reference) is Outside and key not in machine.first_contents:
        machine.first_contents[key] = _first_contents(machine, reference, is_only_appended)
    contents = machine.content(key)
    if type(contents) is Records:
        machine.facts.assume_within(contents.length, 0, MOST_EXTENT)
        machine.facts.assume_within(contents.capacity, contents.length, MOST_EXTENT)
    return contents


def _readable(machine: Machine, reference: Staged) -> Items | Records:
    contents = contents_of(machine, reference)
    if type(contents) is Records and contents.unread != 0:
        machine.lessons.read_lists.add(contents.origin)
        raise Restage
    return contents


def _update(machine: Machine, reference: Staged, contents: Staged) -> Staged:
    machine.current.heap[_key_of(reference)] = contents
    machine.changed_lists.add(_key_of(reference))
    return NONE


def new_list(machine: Machine, items: Iterable[Staged], origin: Hashable = None) -> Reference:
    origin, reference = _origin(machine, origin or machine.site), machine.new_reference(list)
    if (form := machine.lessons.list_rows.get(origin)) is None:
        _update(machine, reference, Items(origin, tuple(items)))
        return reference
    items = list(items)
    contents = Records(origin, new_rows(machine, form, len(items)), len(items), len(items))
    for position, item in enumerate(items):
        store_row(machine, contents, position, words_of(machine, contents, item))
    _update(machine, reference, contents)
    return reference


def _copy_of(
    machine: Machine, source: Records, first: Integer, count: Integer, step: Integer
) -> Reference:
    form, result = machine.lessons.list_rows[source.origin], machine.new_reference(list)
    target = Records(
        source.origin, new_rows(machine, form, count), count, count, dropped=source.dropped
    )
    copy_rows(machine, source, target, first, step)
    _update(machine, result, target)
    return result


# Operations


def length(machine: Machine, reference: Staged) -> Integer:
    contents = contents_of(machine, reference, is_only_appended=_is_appended(machine, reference))
    return len(contents.items) if type(contents) is Items else contents.unread + contents.length


def _is_appended(machine: Machine, reference: Staged) -> bool:
    is_given = type(reference) is Outside
    return is_given and _origin_of(machine, reference) in machine.lessons.list_rows


def static_items(machine: Machine, reference: Staged) -> list[Staged]:
    contents = _readable(machine, reference)
    if type(contents) is Items:
        return list(contents.items)
    if (count := machine.fixed(length(machine, reference))) > MOST_ITEMS:
        raise Unstageable("a long list where its items are needed one by one")
    return [item_at(machine, reference, position) for position in range(count)]


def chosen_item(machine: Machine, items: tuple[Staged, ...], position: Integer) -> Staged:
    if isinstance(position, int):
        return items[position]
    if len(items) > MOST_CHOICES:
        raise Unstageable("a long tuple with a computed index")
    return choose_by_number(machine, machine.value_of(position), [lambda x=x: x for x in items])


def item_at(machine: Machine, reference: Staged, position: Integer) -> Staged:
    """The position is known to be within the list."""
    contents = _readable(machine, reference)
    if type(contents) is Records:
        form = machine.lessons.list_rows[contents.origin]
        pairs = zip(load_row(machine, contents, position), slots_of(form))
        return filled(machine, form, iter([from_word(machine, x, slot.type) for x, slot in pairs]))
    assert type(contents) is Items
    if not isinstance(position, int) and len(contents.items) > MOST_STATIC_NUMBERS:
        _move_to_memory(machine, contents)
    return chosen_item(machine, contents.items, position)


def position_of(machine: Machine, key: Staged, count: Integer) -> Integer:
    index = as_index(machine, key)
    if machine.facts.proves(-1 - index):
        index += count
    elif not machine.facts.proves(index):
        is_negative = machine.compare("slt", machine.value_of(index), machine.value_of(0))
        options = map(machine.value_of, (index + count, index))
        index = machine.integer(machine.select(is_negative, *options))
    machine.require_index(index, count, _BAD_INDEX)
    return index


def get_item(machine: Machine, reference: Staged, key: Staged) -> Staged:
    if type(key) is not Slice:
        return item_at(machine, reference, position_of(machine, key, length(machine, reference)))
    if key == Slice(NONE, NONE, NONE):
        return copy(machine, reference)
    try:
        items = sliced(machine, static_items(machine, reference), key)
    except Unstageable:
        if type(contents := _readable(machine, reference)) is Items and contents.items:
            _move_to_memory(machine, contents)
        if type(contents) is not Records:
            raise
        first, count, step = range_of(machine, key, contents.length)
        contents = dropping(machine, contents, NONE, contents.length - count)
        return _copy_of(machine, contents, first, count, step)
    return new_list(machine, items)


def sliced(machine: Machine, items: Any, key: Slice) -> Any:
    try:
        return items[machine.static(key)]
    except (TypeError, ValueError):
        raise AlwaysLeaves("a bad slice") from None


def set_item(machine: Machine, reference: Staged, key: Staged, item: Staged) -> Staged:
    position = position_of(machine, key, length(machine, reference))
    contents = _readable(machine, reference)
    if type(contents) is Items:
        if not isinstance(position, int):
            _move_to_memory(machine, contents, item)
        items = (*contents.items[:position], item, *contents.items[position + 1 :])
        return _update(machine, reference, replace(contents, items=items))
    assert type(contents) is Records
    words, contents = words_of(machine, contents, item), dropping(machine, contents, item)
    machine.before_write()
    store_row(machine, contents, position, words)
    return _update(machine, reference, contents)


def append(machine: Machine, reference: Staged, item: Staged, /) -> Staged:
    item = machine.nameable(item)
    if type(reference) is Outside and _key_of(reference) not in machine.first_contents:
        learn_rows(machine, _origin_of(machine, reference), [Fixed(item)])
    contents = contents_of(machine, reference, is_only_appended=True)
    if type(contents) is Items:
        return _update(machine, reference, replace(contents, items=(*contents.items, item)))
    return _extend_rows(machine, reference, contents, [item])


def _extend_rows(
    machine: Machine, reference: Staged, contents: Records, items: list[Staged]
) -> Staged:
    rows = [words_of(machine, contents, item) for item in items]
    longer = with_room(machine, contents, len(rows))
    machine.before_write()
    for position, words in enumerate(rows):
        store_row(machine, longer, contents.length + position, words)
    return _update(machine, reference, replace(longer, length=contents.length + len(rows)))


def extend(machine: Machine, reference: Staged, source: Staged, /) -> Staged:
    contents, items = contents_of(machine, reference), machine.items(source)
    if type(contents) is Items:
        return _update(machine, reference, replace(contents, items=(*contents.items, *items)))
    if type(reference) is Outside or contents.length != 0:
        return _extend_rows(machine, reference, contents, items)
    fresh = new_list(machine, items, contents.origin)  # As for a display of constants.
    return _update(machine, reference, machine.current.heap.pop(fresh.key))


def pop(machine: Machine, reference: Staged, key: Staged = NONE, /) -> Staged:
    contents, count = _readable(machine, reference), length(machine, reference)
    machine.require(1, count, "a pop from an empty list")
    position = count - 1 if key is NONE else position_of(machine, key, count)
    item = item_at(machine, reference, position)
    if type(contents) is Items and isinstance(position, int):
        items = (*contents.items[:position], *contents.items[position + 1 :])
        _update(machine, reference, replace(contents, items=items))
    elif type(contents) is Items:
        _move_to_memory(machine, contents)
    else:
        assert type(contents) is Records
        contents = dropping(machine, contents, item)
        if position != count - 1:
            machine.before_write()
            close_gap(machine, contents, position)
        _update(machine, reference, replace(contents, length=count - 1))
    return item


def copy(machine: Machine, reference: Staged, /) -> Staged:
    contents = _readable(machine, reference)
    if type(contents) is Items:
        return new_list(
            machine, contents.items, contents.origin if type(reference) is Reference else None
        )
    assert type(contents) is Records
    return _copy_of(machine, contents, 0, contents.length, 1)


def tabulated(machine: Machine, count: Integer, item: Callable[[Integer], Staged]) -> Staged:
    """A new list in memory, with the item for each position."""
    origin, result = _origin(machine, machine.site), machine.new_reference(list)
    if origin not in machine.lessons.list_rows:
        learn_rows(machine, origin, [Fixed(item(0))])
    memory = new_rows(machine, machine.lessons.list_rows[origin], count)
    contents = Records(origin, memory, count, count)

    def store(position: Integer, _: Any) -> list[Value]:
        store_row(machine, contents, position, words_of(machine, contents, item(position)))
        return []

    machine.loop(0, count, (), store, is_independent=True)
    _update(machine, result, contents)
    return result


def is_in_memory(machine: Machine, value: Staged) -> bool:
    return is_list(value) and type(_readable(machine, value)) is Records


def repeated(machine: Machine, reference: Staged, times: Integer) -> Staged:
    items, origin = static_items(machine, reference), _origin(machine, machine.site)
    if isinstance(times, int) and len(items) * times <= MOST_STATIC_NUMBERS:
        return new_list(machine, items * times)
    if len(items) != 1:
        raise Unstageable("a list of several items, repeated")
    learn_rows(machine, origin, [Fixed(items[0])])
    count, result = machine.maximum(times, 0), machine.new_reference(list)
    memory = new_rows(machine, machine.lessons.list_rows[origin], count)
    contents = Records(origin, memory, count, count)
    words = words_of(machine, contents, items[0])
    machine.loop(0, count, (), lambda at, _: store_row(machine, contents, at, words) or (), True)
    _update(machine, result, contents)
    return result


def as_tuple(machine: Machine, reference: Staged) -> Tuple:
    return Tuple(tuple(static_items(machine, reference)))


METHODS = {"append": append, "extend": extend, "pop": pop, "copy": copy}
