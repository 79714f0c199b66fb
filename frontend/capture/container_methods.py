"""The methods of Python's containers that are modelled."""

from typing import Any

from . import roles
from .kinds import MISSING, builtin_base, class_attribute
from .special_methods import keeps_to_itself
from .watcher import Args, Call, Foreign, Kwargs, Watcher

_SEQUENCE_READS = {"copy": (), "__len__": (), "__iter__": (), "__getitem__": (roles.data,)}
_SEQUENCE_CHANGES = {
    **dict.fromkeys(("append", "appendleft"), (roles.kept,)),
    **dict.fromkeys(("extend", "extendleft"), (roles.iterated,)),
    **dict.fromkeys(("pop", "rotate"), (roles.data,)),
    **dict.fromkeys(("clear", "popleft", "reverse"), ()),
    "insert": (roles.data, roles.kept),
}
_DICT_READS = {
    **dict.fromkeys(("copy", "items", "keys", "values", "__len__", "__iter__"), ()),
    **dict.fromkeys(("get", "__contains__"), (roles.key, roles.kept)),
}
_DICT_CHANGES = {
    **dict.fromkeys(("pop", "setdefault", "__setitem__"), (roles.key, roles.kept)),
    **dict.fromkeys(("clear", "popitem"), ()),
    "update": (roles.pairs,),
}
_SET_READS = {
    **dict.fromkeys(("copy", "__len__", "__iter__"), ()),
    **dict.fromkeys(
        ("union", "intersection", "difference", "issubset", "isdisjoint"), (roles.members,)
    ),
    "__contains__": (roles.key,),
}
_SET_CHANGES = {
    **dict.fromkeys(("add", "discard", "remove"), (roles.member,)),
    **dict.fromkeys(("clear", "pop"), ()),
    "update": (roles.members,),
}
"""For each method that is modelled, what it does with each of its arguments."""

_COMPARING = ("index", "count", "remove", "sort")


def resolve_method(watcher: Watcher, function: Any, args: Args, kwargs: Kwargs) -> Call:
    """A method of one of Python's containers. Raises `Foreign`."""
    holder, name = function.__self__, function.__name__
    base = builtin_base(type(holder))
    if not keeps_to_itself(watcher, holder) or class_attribute(base, name) is MISSING:
        raise Foreign
    if issubclass(base, dict):
        reads, changes = _DICT_READS, _DICT_CHANGES
    elif base in (set, frozenset):
        reads, changes = _SET_READS, _SET_CHANGES
    else:
        reads, changes = _SEQUENCE_READS, _SEQUENCE_CHANGES
    is_change = name in changes or name in ("remove", "sort")
    if (wanted := changes.get(name, reads.get(name))) is not None:
        if len(args) > len(wanted) or (kwargs and name != "update"):
            raise Foreign
        args = tuple([role(watcher, value) for role, value in zip(wanted, args)])
    elif name in _COMPARING and watcher.prepared(holder) is holder:
        args, kwargs = watcher.prepared(args), watcher.prepared(kwargs)
    else:
        raise Foreign
    if id(holder) in watcher.guards.items:
        if name == "get" and args and args[0] in holder:
            return watcher.guards.item, (holder, args[0], holder[args[0]]), kwargs
        if name not in ("get", "keys", "__len__", "__contains__"):
            watcher.guards.pin_items(holder)
    if is_change and watcher.changes(holder, f"calls {type(holder).__name__}.{name}"):
        watcher.escapes.add(holder, base.__len__(holder) if name in ("append", "extend") else 0)
    return function, args, kwargs
