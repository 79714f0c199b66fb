"""Where paths meet, one staged value must stand for several. Its *form* says what they share.

A form is a tree like the values' own. What is the same on all paths, and defined before them, is
`Fixed`. Each other leaf is a `Slot`: a result of an `scf.if`, or a value that a loop carries.
Values of different types give a `Choice`, whose tag says which it is.

    x = 0 on one path, and a[i] on the other    Choice(int, float64) in an i8 and one f64
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from ...dialects.support.linear import GREATEST, LEAST, Linear, terms_of
from .builder import Builder, Unstageable
from .objects import Items, Records
from .program import Type, Value
from .values import Array, Constant, Number, Outside, Range, Reference, Storage, Union, part_types

MOST_OPTIONS = 6
"""Of a union. Each operation on it is staged once for each."""

_STATIC_FIELDS = frozenset({"kind", "name", "origin", "code", "names", "namespace", "keys"})
_ATOMS = (Constant, Outside, Reference)
_LEAVES = (Value, Linear, int)


class Fixed(NamedTuple):
    value: Any


@dataclass(eq=False)
class Slot:
    type: Type
    is_integer: bool = False
    """It stands for an `Integer`, and not for a `Value`."""
    low: int = GREATEST
    high: int = LEAST
    """The range of the integers that have been put in it."""


class Node(NamedTuple):
    key: tuple[Any, ...]
    """A class, and all that is static about its instance."""
    children: tuple[Form, ...]


class Choice(NamedTuple):
    """The options are numbers of these kinds, and then values of the other forms."""

    kinds: tuple[type, ...]
    others: tuple[Form, ...]
    tag: Slot
    shared: tuple[Slot, ...]
    """All the numbers use these, so `s = 0` that becomes a sum of floats is one float."""


Form: TypeAlias = Fixed | Slot | Node | Choice


class ListsDiffer(Exception):
    """Lists with these contents meet, and so must lie in memory, with rows of the same form."""


@cache
def _field_names(kind: type) -> tuple[list[str], list[str]]:
    names = [field.name for field in fields(kind)]
    return [n for n in names if n in _STATIC_FIELDS], [n for n in names if n not in _STATIC_FIELDS]


def parts(value: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The key and the children of what is neither a leaf nor an atom."""
    if (kind := type(value)) is tuple:
        return (tuple,), value
    if kind is Array:
        dims, steps = tuple([dim for dim, _ in value.axes]), tuple([x for _, x in value.axes])
        key = (Array, value.dtype, value.is_writeable, len(dims), dims, len(value.starts))
        return key, (value.shape, value.storage, value.starts, steps)
    static, others = _field_names(kind)
    children = tuple([getattr(value, name) for name in others])
    lengths = tuple([len(child) for child in children if type(child) is tuple])
    return (kind, *(getattr(value, name) for name in static), lengths), children


def rebuilt(key: tuple[Any, ...], children: Any) -> Any:
    if (kind := key[0]) is tuple:
        return tuple(children)
    if kind is Array:
        shape, storage, starts, steps = children
        return Array(key[1], shape, storage, starts, tuple(zip(key[4], steps)), key[2])
    static, others = _field_names(kind)
    return kind(**dict(zip(static, key[1:])), **dict(zip(others, children)))


def leaves_of(value: Any) -> Iterator[Any]:
    """Its `Value`s, its `Integer`s, and the atoms that refer to other things."""
    if isinstance(value, (*_LEAVES, *_ATOMS)):
        yield value
    elif type(value) is Union:
        others = tuple([option for option in value.options if type(option) is not Number])
        yield from leaves_of((value.tag, value.shared, others))
    else:
        for child in parts(value)[1]:
            yield from leaves_of(child)


def values_in(build: Builder, value: Any) -> Iterator[Value]:
    for leaf in leaves_of(value):
        if type(leaf) is Value:
            yield leaf
        elif type(leaf) is Linear:
            yield from (build.variable_value(number) for number, _ in terms_of(leaf))


def _new_slot(leaf: Any) -> Slot:
    return Slot(leaf.type) if type(leaf) is Value else Slot("i64", is_integer=True)


def form_of(build: Builder, value: Any, depth: int) -> Form:
    """What is defined within more regions than `depth` gets a slot."""
    if all(found.depth <= depth for found in values_in(build, value)):
        return Fixed(value)
    if isinstance(value, _LEAVES):
        return _new_slot(value)
    if type(value) is Union:
        return _choice([form_of(build, option, depth) for option in value.options])
    key, children = parts(value)
    return _node(key, tuple([form_of(build, child, depth) for child in children]))


def _node(key: tuple[Any, ...], children: tuple[Form, ...]) -> Node:
    if key[0] is Range and type(children[2]) is Slot:
        raise Unstageable("a range whose step depends on a branch")
    return Node(key, children)


def expanded(form: Form) -> Form:
    if type(form) is not Fixed or isinstance(form.value, (*_LEAVES, *_ATOMS)):
        return form
    if type(form.value) is Union:
        return _choice(list(map(Fixed, form.value.options)))
    key, children = parts(form.value)
    return Node(key, tuple(map(Fixed, children)))


def family(form: Form) -> Any:
    """Forms of one family join without a tag."""
    if type(form := expanded(form)) is Node:
        return form.key[:4] if form.key[0] is Array else form.key
    return form


def joined(first: Form, second: Form) -> Form:
    """It is `first` itself if that has room for the second."""
    if type(first) is Slot or (type(first) is Fixed and type(second) is Fixed and first == second):
        return first
    if type(first) is Fixed and isinstance(first.value, _LEAVES):
        return _new_slot(first.value)
    old, new = expanded(first), expanded(second)
    if type(old) is Node and type(new) is Node:
        if family(old) == family(new):
            return _joined_nodes(first, old, new)
        if old.key[0] in (Items, Records):
            raise ListsDiffer(old, new)
    return _choice(_options(new), old if type(old) is Choice else _choice([old]))


def _joined_nodes(first: Form, old: Node, new: Node) -> Form:
    if old.key != new.key:
        old, new = _flat(old), _flat(new)
    children = tuple(map(joined, old.children, new.children))
    is_same = all(child is before for child, before in zip(children, old.children))
    return first if is_same and old is first else _node(old.key, children)


def _children(form: Form) -> tuple[Form, ...]:
    node = expanded(form)
    assert type(node) is Node
    return node.children


def _flat(array: Node) -> Node:
    """The form of an array once its storage has just its own dimensions."""
    rank, dims = array.key[3:5]
    if (key := (*array.key[:4], tuple(range(rank)), rank)) == array.key:
        return array
    shape, storage, _, steps = array.children
    memory, _, old_strides = _children(storage)

    def stride(dim: int | None, step: Form) -> Form:
        factors = [step, Fixed(0) if dim is None else _children(old_strides)[dim]]
        known = [factor.value for factor in factors if type(factor) is Fixed]
        is_linear = len(known) == 2 and int in map(type, known)
        return Fixed(known[0] * known[1]) if is_linear else _new_slot(0)

    strides = Node((tuple,), tuple(map(stride, dims, _children(steps))))
    storage = Node((Storage, (rank,)), (memory, _new_slot(0), strides))
    return Node(key, (shape, storage, Fixed((0,) * rank), Fixed((1,) * rank)))


def _options(form: Form) -> list[Form | type]:
    return [*form.kinds, *form.others] if type(form) is Choice else [form]


def shared_types(kinds: tuple[type, ...]) -> tuple[Type, ...]:
    types = [part_types(kind) for kind in kinds]
    has_floats = any(parts[0][0] == "f" for parts in types)
    if has_floats and any(parts[0] == "i64" and len(parts) > 1 for parts in types):
        raise Unstageable("a variable that may hold a float or an int of more than 64 bits")
    return ("f64" if has_floats else "i64",) * max(map(len, types), default=0)


def _family_of_option(option: Form | type) -> Any:
    return (Number, option) if isinstance(option, type) else family(option)


def _choice(options: list[Any], start: Choice | None = None) -> Choice:
    kinds, others = (list(start.kinds), list(start.others)) if start else ([], [])
    for option in options:
        key = _family_of_option(option)
        if type(key) is tuple and key[0] is Number:
            kinds += [key[1]] * (key[1] not in kinds)
        elif key in (families := list(map(family, others))):
            at = families.index(key)
            others[at] = joined(others[at], option)
        else:
            others.append(option)
    if len(kinds) + len(others) > MOST_OPTIONS:
        raise Unstageable("a variable of too many types")
    if start and len(start.kinds) == len(kinds) and len(start.others) == len(others):
        if all(new is old for new, old in zip(others, start.others)):
            return start
    # With one order for all, a tag passes through joins unchanged, and a maximum stays a reduction.
    kinds.sort(key=lambda kind: (kind.__module__, kind.__name__))
    shared = tuple(map(Slot, shared_types(tuple(kinds))))
    return Choice(tuple(kinds), tuple(others), Slot("i8"), shared)


def slots_of(form: Form) -> list[Slot]:
    match form:
        case Slot():
            return [form]
        case Node():
            return [slot for child in form.children for slot in slots_of(child)]
        case Choice():
            return [form.tag, *form.shared, *(s for other in form.others for s in slots_of(other))]
        case _:
            return []
