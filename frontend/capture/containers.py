"""Subscripts, keys and membership, for watched code."""

import operator
from collections import OrderedDict, defaultdict
from typing import Any

import numpy as np

from ..execution.symbolic import Number, pinned, settled
from ..locations import NUMPY
from ..numpy.dispatch import assign_item
from ..numpy.values import PLAIN_ARRAYS, adopted, holds_traced, is_array
from ..recording.traced import class_of, is_traced, original_of
from ..trees import map_leaves
from . import iteration, numbers, operators
from .kinds import ATOMS, BUILTIN_CONTAINERS, MISSING, builtin_base
from .special_methods import has_builtin_method, is_made_here, is_plain_container, users_method
from .watcher import Foreign, Watcher

_KEYS = (type({}.keys()), type(OrderedDict().keys()))
_PLAIN_FACTORIES = (list, int, float, dict, set)
"""Those of a `defaultdict` that run none of the user's code."""
_INDEX_TRICKS = (np.r_, np.c_, np.mgrid, np.ogrid)


def hashable(watcher: Watcher, key: Any) -> Any:
    """The key as a dict or a set is to hold it. A traced scalar gives its value."""
    if type(key) in ATOMS:
        return key

    if watcher.guards.items and issubclass(type(key), tuple | frozenset):
        watcher.guards.pin_all_items()

    def materialized(part: Any) -> Any:
        if not is_traced(part) or not part._is_scalar:
            return pinned(part)
        watcher.recorder.refuse_loss("use as a key", [part])
        return part._materialize("use as a key")

    key = map_leaves(materialized, key) if type(key) not in (list, dict) else key
    if not watcher.guards.is_plain_key(key):
        watcher.lose_track(f"hashes a {type(key).__name__}")
    return key


def member(watcher: Watcher, item: Any) -> Any:
    """For a set, whose order follows the hashes. No guard covers those of identities."""
    item = hashable(watcher, item)
    watcher.readable(item, "puts into a set")
    return item


def members(watcher: Watcher, source: Any) -> Any:
    if issubclass(type(source), set | frozenset):  # Python reads it without its `__iter__`.
        for item in builtin_base(type(source)).__iter__(source):
            member(watcher, item)
        return source
    if type(source) not in BUILTIN_CONTAINERS:
        return iteration.mapped(watcher, member, source)
    watcher.guards.pin_items(source)
    items = [member(watcher, item) for item in source]
    # The order of the set depends on the kind of its source.
    return source if all(map(operator.is_, items, source)) else items


def _pair(watcher: Watcher, pair: Any) -> Any:
    items = list(iteration.iterable(watcher, pair))
    return [hashable(watcher, key) for key in items[:1]] + items[1:]


def pairs(watcher: Watcher, source: Any) -> Any:
    """What a dict is made from, or updated with."""
    if type(source) not in (list, tuple, *PLAIN_ARRAYS) and not is_traced(source):
        if not is_made_here(watcher, source):
            return mapping(watcher, source)
    return iteration.mapped(watcher, _pair, source)


def mapping(watcher: Watcher, source: Any) -> Any:
    """For code in C that goes through it as a mapping."""
    is_dict = issubclass(type(source), dict) and is_plain_container(watcher, source)
    if not is_dict or (
        type(source) is not dict
        and any(users_method(watcher, source, name) for name in ("keys", "get"))
    ):
        watcher.lose_track(f"unpacks a {type(source).__name__}")
    return watcher.guards.with_symbols(source) if is_dict else source


def _is_item(watcher: Watcher, item: Any, sought: Any) -> bool:
    if type(item) not in ATOMS and operators.is_same(None, item, sought):
        return True
    equal = settled(item) is sought or operators.binary(watcher, item, sought, "eq")
    return operators.truth(watcher, equal)


def contains(watcher: Watcher, container: Any, item: Any) -> bool:
    kind = type(container)
    if type(item) is Number and item.value != item.value:
        item = pinned(item)  # A NaN is found by its identity.
    if method := users_method(watcher, container, "__contains__"):
        return operators.truth(watcher, watcher.call(method, container, item))
    if has_builtin_method(watcher, container, "__contains__"):
        if isinstance(container, dict | set | frozenset):
            return hashable(watcher, item) in container
        watcher.guards.pin_items(container)
        iterate = builtin_base(kind).__iter__
        if type(item) in ATOMS and ATOMS.issuperset(map(type, iterate(container))):
            return item in container
        return any(_is_item(watcher, each, item) for each in iterate(container))
    if kind in _KEYS and is_made_here(watcher, container):
        return hashable(watcher, item) in container
    if watcher.class_attribute(kind, "__contains__") is MISSING:
        if watcher.class_attribute(kind, "__iter__") is not MISSING:
            items = iteration.iterable(watcher, container)
            return any(_is_item(watcher, each, item) for each in items)
    try:
        return operator.contains(*watcher.prepared((container, item)))
    except Foreign:
        pass
    return watcher.opaque(f"{kind.__name__}.__contains__", operator.contains, container, item)


def _subscripted(watcher: Watcher, holder: Any, key: Any) -> tuple[Any, Any]:
    """The holder and the key, ready for Python's own subscript. Raises `Foreign`."""
    kind = type(holder)
    if is_array(holder) or kind in ATOMS:
        (holder, key), _ = watcher.for_numpy((holder, key), {}, is_traced(watcher.see(holder)))
        if type(holder) in PLAIN_ARRAYS and holds_traced(key):
            holder = adopted(watcher.recorder, holder)
        return holder, key
    if has_builtin_method(watcher, holder, "__getitem__"):
        if not isinstance(holder, dict):
            return holder, watcher.prepared(key)
        key = hashable(watcher, key)
        if watcher.class_attribute(kind, "__missing__") is MISSING:
            return holder, key
        if watcher.guards.is_plain_key(key) and dict.__contains__(holder, key):
            return holder, key
        if kind is defaultdict and getattr(holder, "default_factory", None) in _PLAIN_FACTORIES:
            _note_change(watcher, holder, key)
            return holder, key
    elif holder is np.s_ or holder is np.index_exp:
        return holder, key
    elif any(holder is trick for trick in _INDEX_TRICKS):
        # A string alone is an expression in the caller's variables.
        if type(key) is not str and not holds_traced(key := watcher.prepared(key)):
            return holder, key
    elif kind is type and holder in BUILTIN_CONTAINERS:
        return holder, key  # As in the annotation `list[int]`.
    raise Foreign


def _item_or_symbol(watcher: Watcher, container: Any, key: Any) -> Any:
    guards = watcher.guards
    if type(container) is dict:
        return guards.item(container, key, container[key])
    if type(key) is slice:
        return (list if type(container) is list else tuple)(guards.with_symbols(container))[key]
    plain = container[key]
    return guards.item(container, operator.index(key) % len(container), plain)


def get_item(watcher: Watcher, holder: Any, key: Any, /) -> Any:
    method = users_method(watcher, holder, "__getitem__")
    if method and not method.__code__.co_filename.startswith(NUMPY):
        return watcher.call(method, holder, key)
    try:
        ready, index = _subscripted(watcher, holder, key)
        if id(ready) in watcher.guards.items:
            return _item_or_symbol(watcher, ready, index)
        return ready[index]
    except Foreign:
        pass
    return watcher.opaque(f"{class_of(holder).__name__}.__getitem__", operator.getitem, holder, key)


def _note_escape(watcher: Watcher, holder: Any, key: Any) -> None:
    if isinstance(holder, dict) and watcher.guards.is_plain_key(key):
        watcher.escapes.add_key(holder, key)
    else:
        watcher.escapes.add(holder)


def _note_change(watcher: Watcher, holder: Any, key: Any) -> bool:
    if is_shared := watcher.changes(holder, f"changes a {type(holder).__name__}"):
        _note_escape(watcher, holder, key)
    return is_shared


def _is_repeatable(watcher: Watcher, holder: Any, key: Any) -> bool:
    """Whether it is a store to a container from outside that a replay can make again."""
    if id(holder) not in watcher.guards.positions:
        return False
    if type(holder) is dict:
        return type(key) in ATOMS and key == key
    return type(holder) is list and type(key) is int and -len(holder) <= key < len(holder)


def _holds(holder: Any, key: Any, value: Any) -> bool:
    if isinstance(holder, dict):
        return type(key) in ATOMS and dict.get(holder, key) is value
    is_inside = type(holder) is list and type(key) is int and -len(holder) <= key < len(holder)
    return is_inside and holder[key] is value


def _key_to_change(watcher: Watcher, holder: Any, key: Any, method: str) -> Any:
    """Raises `Foreign`, unless the holder is a container that Python's own code changes."""
    if not has_builtin_method(watcher, holder, method):
        raise Foreign
    return hashable(watcher, key) if isinstance(holder, dict) else watcher.prepared(key)


def _set_elements(watcher: Watcher, array: Any, key: Any, value: Any) -> None:
    if type(value) is Number:
        array = numbers.traced_beside_a_number(watcher, array)
    (array, index, data), _ = watcher.for_numpy(
        (array, key, value), {}, is_traced(watcher.see(array))
    )
    if is_traced(array) or not holds_traced((index, data)):
        array[index] = data
    else:
        assign_item(watcher.recorder, array, index, data)


def set_item(watcher: Watcher, holder: Any, key: Any, value: Any, /) -> None:
    if method := users_method(watcher, holder, "__setitem__"):
        return watcher.call(method, holder, key, value)
    try:
        if is_array(holder):
            return _set_elements(watcher, holder, key, value)
        index = _key_to_change(watcher, holder, key, "__setitem__")
        if is_traced(value) and _holds(holder, index, original_of(value)):
            return None  # As after `holder[key] += x`.
        if _is_repeatable(watcher, holder, index) and watcher.may_store("stores an item"):
            index = index if type(holder) is dict else index % len(holder)
            value = watcher.stores.to_item(holder, index, value)
            _note_escape(watcher, holder, index)
        elif _note_change(watcher, holder, index):
            value = pinned(value)
        is_range = type(index) is slice and not isinstance(holder, dict)
        holder[index] = iteration.iterable(watcher, value) if is_range else value
        return None
    except Foreign:
        pass
    watcher.opaque(f"{type(holder).__name__}.__setitem__", operator.setitem, holder, key, value)


def delete_item(watcher: Watcher, holder: Any, key: Any, /) -> None:
    try:
        index = _key_to_change(watcher, holder, key, "__delitem__")
        _note_change(watcher, holder, index)
        return operator.delitem(holder, index)
    except Foreign:
        pass
    watcher.opaque(f"{type(holder).__name__}.__delitem__", operator.delitem, holder, key)
