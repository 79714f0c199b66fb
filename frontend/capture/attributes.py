"""Reads and writes attributes as Python does, with guards, and with the user's code watched."""

import enum
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GeneratorType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ...runtime.cpython.headers import is_python_class
from ...runtime.cpython.reads import dict_entry, instance_entry
from ...runtime.sharded import ShardedArray
from ..execution.symbolic import Number, pinned, value_of
from ..numpy.values import PLAIN_ARRAYS, adopted
from ..recording.traced import Traced, is_traced
from .guards import field
from .kinds import ATOMS, CONTAINERS, MISSING, class_attribute, is_fixed, is_ours
from .watcher import Foreign, Watcher

_METADATA = frozenset(
    {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "mesh", "placement"}
)

_GENERIC = frozenset(
    {
        *(object, type, *ATOMS, *CONTAINERS, OrderedDict, defaultdict, SimpleNamespace, slice),
        *(BaseException, partial, property, BuiltinFunctionType, FunctionType, GeneratorType),
    }
)
"""The classes whose methods to get and set attributes are Python's usual ones."""

_TUPLE_FIELD = type(vars(namedtuple("Named", "item"))["item"])
_FIELDS = (MemberDescriptorType, GetSetDescriptorType, _TUPLE_FIELD)

_SELF_CONTAINED = frozenset(
    """__class__ __dict__ __name__ __qualname__ __doc__ args func keywords start stop step value
    maxlen default_factory real imag""".split()
)
"""Fields of Python's own objects that hold only what their maker has put there."""
_FLAGS = type(np.empty(0).flags)

_ONLY_BIND = frozenset(
    {
        *(staticmethod, MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType),
        *(type(lru_cache(len)), type(np.sum)),
    }
)
"""Descriptors that give themselves, what they hold, or a method."""

_ENUM_FIELDS = {id(vars(enum.Enum)[name]): f"_{name}_" for name in ("name", "value")}


def _after(kind: type, key: tuple[type, str]) -> Any:
    return class_attribute(kind, key[1], after=key[0])


def _is_generic(method: Any) -> bool:
    return type(method) is WrapperDescriptorType and method.__objclass__ in _GENERIC


def _has(watcher: Watcher, value: Any, *methods: str) -> bool:
    return any(
        watcher.class_attribute(type(value_of(value)), name) is not MISSING for name in methods
    )


def bound(watcher: Watcher, stored: Any, holder: Any, kind: type) -> Any:
    """Apply the descriptor protocol to a class's attribute. `holder` is None for the class."""
    descriptor = type(value_of(stored))
    if descriptor is FunctionType:
        return stored if holder is None else MethodType(stored, holder)
    if (get := watcher.class_attribute(descriptor, "__get__")) is MISSING:
        return stored
    if descriptor is property and holder is not None and stored.fget is not None:
        return watcher.call(stored.fget, holder)
    if type(get) is FunctionType and not is_ours(get):
        return watcher.call(get, stored, holder, kind)
    if (
        descriptor in _ONLY_BIND
        or descriptor.__name__ == "cython_function_or_method"
        or type(get) is FunctionType
        or (descriptor is classmethod and type(stored.__func__) is not property)
        or (holder is None and descriptor in (*_FIELDS, property))
    ):
        return get(stored, holder, kind)
    return watcher.opaque(f"a {descriptor.__name__}", get, stored, holder, kind)


def _field_of(watcher: Watcher, holder: Any, stored: Any, name: str) -> Any:
    """A slot holds what was put there. A getter in C may do anything, unless it is Python's own."""
    owner = getattr(stored, "__objclass__", tuple)
    is_slot = type(stored) is not GetSetDescriptorType
    is_plain = is_slot or owner in _GENERIC or name == "__dict__"
    if watcher.is_external(holder):
        if type(stored) is _TUPLE_FIELD and id(holder) in watcher.guards.items:
            return watcher.guards.item(holder, stored.__reduce__()[1][0], field(holder, name))
        if is_slot and id(holder) in watcher.guards.positions:
            return watcher.guards.read_number(watcher.guards.positions[id(holder)], field, name)
        if is_plain:
            return watcher.field_of(holder, name)
    else:
        is_users = is_slot and (owner is tuple or is_python_class(owner))
        if is_users or owner is _FLAGS or (is_plain and name in _SELF_CONTAINED):
            return field(holder, name)
    raise Foreign


def _stored_in(watcher: Watcher, holder: Any, name: str) -> Any:
    """In the instance's own dict."""
    position = watcher.guards.positions.get(id(holder))
    if position is None:
        return instance_entry(holder, name)
    if watcher.guards.has_changed_dicts:
        watcher.guards.check_unchanged(field(holder, "__dict__"), position)
    return watcher.guards.read_number(position, instance_entry, name)


def _of_class(watcher: Watcher, kind: type, name: str) -> Any:
    if not is_python_class(kind):
        return class_attribute(kind, name)
    return watcher.guards.read_number(watcher.guards.constant(kind), class_attribute, name)


def _looked_up(watcher: Watcher, holder: Any, name: str) -> Any:
    """As by `object.__getattribute__`, or `type`'s. MISSING if there is none."""
    kind = type(holder)
    stored = _of_class(watcher, kind, name)
    if type(stored) in _FIELDS:
        return _field_of(watcher, holder, stored, name)
    if id(stored) in _ENUM_FIELDS:
        return watcher.field_of(holder, _ENUM_FIELDS[id(stored)])
    if not (_has(watcher, stored, "__get__") and _has(watcher, stored, "__set__", "__delete__")):
        if not issubclass(kind, type):
            if (value := _stored_in(watcher, holder, name)) is not MISSING:
                return value
        elif (value := _of_class(watcher, holder, name)) is not MISSING:
            return bound(watcher, value, None, holder)
    return stored if stored is MISSING else bound(watcher, stored, holder, kind)


def _of_object(watcher: Watcher, holder: Any, name: str) -> Any:
    kind = type(holder)
    lookup = watcher.class_attribute(kind, "__getattribute__")
    if not _is_generic(lookup):
        raise Foreign
    try:
        value = _looked_up(watcher, holder, name)
        return lookup(holder, name) if value is MISSING else value  # That raises Python's error.
    except AttributeError:
        if (last_resort := watcher.class_attribute(kind, "__getattr__")) is MISSING:
            raise
    return watcher.call(bound(watcher, last_resort, holder, kind), name)


def has_usual_class(watcher: Watcher, value: Any) -> bool:
    """Whether its `__class__` is its type, and is found without running code."""
    kind = type(value)
    if not is_python_class(kind):
        return kind not in weakref.ProxyTypes and kind is not GenericAlias
    is_usual = watcher.class_attribute(kind, "__class__") is vars(object)["__class__"]
    return is_usual and _is_generic(watcher.class_attribute(kind, "__getattribute__"))


def _of_module(watcher: Watcher, module: ModuleType, name: str) -> Any:
    guards, namespace = watcher.guards, vars(module)
    if class_attribute(ModuleType, name) is not MISSING and name not in namespace:
        raise Foreign
    position = guards.constant(namespace)
    if name not in namespace:
        if module.__name__ in ("numpy", "meshwright"):
            hasattr(module, name)  # They import their parts on demand.
        elif guards.read(position, dict_entry, "__getattr__") is not MISSING:
            raise Foreign
    if type(value := guards.read_number(position, dict_entry, name)) is Number:
        return value
    if value is not MISSING:
        watcher.module_reads.add((module, name))
    return getattr(module, name)


def _of_array(watcher: Watcher, array: Any, name: str) -> Any:
    if name in _METADATA and watcher.guards.positions.get(id(array)) not in watcher.guards.shapes:
        return getattr(array, name)
    seen = array if name == "shards" else watcher.see(array)
    if is_traced(seen) or not (type(array) is ShardedArray or array.dtype.hasobject):
        return getattr(seen, name)
    raise Foreign


def _of_super(watcher: Watcher, proxy: Any, name: str) -> Any:
    guards, owner, instance = watcher.guards, proxy.__self_class__, proxy.__self__
    if owner is None or name == "__class__":
        raise Foreign
    stored = guards.read(guards.constant(owner), _after, (proxy.__thisclass__, name))
    if stored is MISSING:
        raise Foreign
    return bound(watcher, stored, None if instance is owner else instance, owner)


def get_attribute(watcher: Watcher, holder: Any, name: str) -> Any:
    if type(holder) is Number:
        holder = holder.value if name in _METADATA or name == "__class__" else pinned(holder)
    kind = type(holder)
    if name == "metadata" and is_fixed(kind):
        watcher.recorder.journal.refuse("it reads a dtype's metadata")  # Equal ones differ in that.
    if kind in ATOMS or issubclass(kind, Traced) or is_fixed(kind):
        return getattr(holder, name)
    try:
        if kind is ModuleType:
            return _of_module(watcher, holder, name)
        if kind in PLAIN_ARRAYS or kind is ShardedArray:
            return _of_array(watcher, holder, name)
        return (_of_super if kind is super else _of_object)(watcher, holder, name)
    except Foreign:
        pass
    return watcher.opaque(f"{kind.__name__}.{name}", getattr, holder, name)


def _has_plain_storage(watcher: Watcher, holder: Any, stored: Any, method: Any) -> bool:
    """Whether the attribute lies in a dict or a slot, with no code to run on a change."""
    if type(stored) is MemberDescriptorType:
        return _is_generic(method) and is_python_class(stored.__objclass__)
    is_generic = _is_generic(method) or type(holder) is ModuleType
    return is_generic and not _has(watcher, stored, "__set__", "__delete__")


def _is_repeatable(watcher: Watcher, holder: Any, name: str) -> bool:
    """The guards rely on a class's attributes, and on those of Python's own objects."""
    kind = type(holder)
    if kind is ModuleType:
        return not name.startswith("__")
    is_users = is_python_class(kind) and not issubclass(kind, type | enum.Enum | ModuleType)
    return (is_users or kind is SimpleNamespace) and id(holder) in watcher.guards.positions


def _stored_outside(
    watcher: Watcher, holder: Any, name: str, value: Any, store: Any, attributes: Any
) -> Any:
    """Note the store for a replay. Gives what the attribute is to hold."""
    guards, stores = watcher.guards, watcher.stores
    if type(holder) is ModuleType:
        watcher.module_reads.clear()
        return stores.to_variable((guards.constant(attributes), dict_entry, name), value)
    position = guards.positions[id(holder)]
    if attributes is MISSING:
        return stores.to_attribute((position, field, name), store, value)
    guards.note_changed_dict(attributes, position)
    return stores.to_attribute((position, instance_entry, name), store, value)


def set_attribute(watcher: Watcher, holder: Any, name: str, value: Any, setter: Any = None) -> None:
    """`setter` takes the place of the class's `__setattr__`."""
    kind = type(holder := pinned(holder))
    if kind in PLAIN_ARRAYS or issubclass(kind, Traced):
        if watcher.is_external(holder) or getattr(holder, "_original", None) is not None:
            watcher.side_effect(f"sets the {name} of an array")
        holder, value = watcher.see(holder), watcher.readable(value, "gives an array")
        if is_traced(value) and not is_traced(holder):
            holder = adopted(watcher.recorder, holder)
        return setattr(holder, name, value)
    method, store = setter or watcher.class_attribute(kind, "__setattr__"), setter or setattr
    if type(method) is FunctionType:
        return watcher.call(method, holder, name, value)
    stored = watcher.class_attribute(kind, name)
    if _is_generic(method):
        if type(stored) is property and stored.fset is not None:
            return watcher.call(stored.fset, holder, value)
        if type(assign := watcher.class_attribute(type(stored), "__set__")) is FunctionType:
            return watcher.call(assign, stored, holder, value)
    if not _has_plain_storage(watcher, holder, stored, method):
        reason = f"the setter of {kind.__name__}.{name}"
        return watcher.opaque(reason, store, holder, name, value)
    is_in_dict = type(stored) is not MemberDescriptorType and not issubclass(kind, type)
    if is_traced(value) and value._original is not None and not issubclass(kind, type):
        old = _stored_in(watcher, holder, name) if is_in_dict else _looked_up(watcher, holder, name)
        if old is value._original:
            return None  # As after `holder.name += x`.
    watcher.before_assigning(holder, name)
    watcher.escapes.classes.add(kind)
    attributes = field(holder, "__dict__") if is_in_dict else MISSING
    what = f"sets the attribute {name!r}"
    if _is_repeatable(watcher, holder, name) and watcher.may_store(what):
        is_shared, value = True, _stored_outside(watcher, holder, name, value, store, attributes)
    elif is_shared := watcher.changes(holder, what):
        value = pinned(value)
    if attributes is not MISSING and (is_shared or watcher.changes(attributes, what)):
        watcher.escapes.add_key(attributes, name)
        value = pinned(value)
    elif is_shared:
        watcher.escapes.add(holder)
    store(holder, name, value)


def delete_attribute(watcher: Watcher, holder: Any, name: str) -> None:
    kind = type(holder)
    method, stored = (watcher.class_attribute(kind, x) for x in ("__delattr__", name))
    if not _has_plain_storage(watcher, holder, stored, method):
        return watcher.opaque(f"the deleter of {kind.__name__}.{name}", delattr, holder, name)
    watcher.changes(holder, f"deletes the attribute {name!r}")
    delattr(holder, name)
