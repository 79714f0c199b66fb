"""Nested dicts, lists and tuples of arguments and results, and placements nested like them.

They may be nested to any depth. A container that is met again within itself counts as a leaf.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

Leaf = Callable[[Any, Any, str], Any]
"""Takes a leaf, its placement text or None, and its path."""

Recursion = Generator[Any, Any, Any]
"""A recursive function that yields its inner calls, and is sent their results."""

LONGEST_PATH = 500
"""In characters. Without a limit, the paths of a deep tree would take quadratic memory."""


def run_recursion(call: Recursion) -> Any:
    """Its result, with no limit on the depth."""
    stack, result = [call], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as end:
            stack.pop()
            result = end.value
    return result


def _is_node(value: Any) -> bool:
    kind = type(value)
    if not issubclass(kind, (dict, list, tuple)):
        return False
    return kind in (list, tuple) or issubclass(kind, dict) or hasattr(kind, "_make")


def _dict_base(node: Any) -> Any:
    """The class whose methods to use, as those of a user's subclass would run unwatched."""
    return OrderedDict if isinstance(node, OrderedDict) else dict


def _items(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict):
        return list(_dict_base(node).items(node))
    return list(enumerate(node if type(node) is list else tuple.__iter__(node)))


def _rebuilt(node: Any, items: Iterable[tuple[Any, Any]]) -> Any:
    if not isinstance(node, dict):
        children = [child for _, child in items]
        return children if type(node) is list else tuple.__new__(type(node), children)
    result, base = copy.copy(node), _dict_base(node)
    for key, child in items:
        base.__setitem__(result, key, child)
    return result


def _placements_for(node: Any, keys: list[Any], placements: Any, path: str) -> Iterable[Any]:
    if placements is None or isinstance(placements, str):
        return [placements] * len(keys)
    if isinstance(node, dict) and isinstance(placements, dict):
        if unknown := [key for key in placements if key not in node]:
            raise ValueError(f"{path} has no key {unknown[0]!r}, but its placements do")
        return map(placements.get, keys)
    if isinstance(node, dict) or not isinstance(placements, list | tuple):
        ours, theirs = type(node).__name__, type(placements).__name__
        raise ValueError(f"{path} is a {ours}, but its placements are a {theirs}")
    if len(placements) != len(keys):
        raise ValueError(f"{path} has {len(keys)} entries, but {len(placements)} placements")
    return placements


class _Walk:
    """Maps the leaves of one tree. Without a path, the function takes just the leaf."""

    def __init__(self, leaf: Callable[..., Any], replaced: list[tuple[Any, Any]]) -> None:
        self._leaf, self._replaced = leaf, replaced
        self._closed: set[int] = set()
        """The containers that are being mapped, and those that lie on a cycle."""
        self._repeats = 0

    def __call__(self, tree: Any, placements: Any, path: str | None) -> Any:
        if _is_node(tree):
            return run_recursion(self._node(tree, placements, path))
        return self._of_leaf(tree, placements, path)

    def _of_leaf(self, leaf: Any, placement: Any, path: str | None) -> Any:
        if path is None:
            return self._leaf(leaf)
        if placement is not None and not isinstance(placement, str):
            raise ValueError(f"{path} is one value, but its placements are {placement!r}")
        if (mapped := self._leaf(leaf, placement, path)) is not leaf:
            self._replaced.append((mapped, leaf))
        return mapped

    def _node(self, node: Any, placements: Any, path: str | None) -> Recursion:
        items, mapped, is_same, repeats = _items(node), [], True, self._repeats
        nested = _placements_for(node, [key for key, _ in items], placements, path or "")
        self._closed.add(id(node))
        for (key, child), placement in zip(items, nested):
            inner = None if path is None else f"{path[-LONGEST_PATH:]}[{key!r}]"
            if not _is_node(child):
                new = self._of_leaf(child, placement, inner)
            elif id(child) in self._closed:
                self._repeats += 1
                new = self._of_leaf(child, None, inner)
            else:
                new = yield self._node(child, placement, inner)
            mapped.append((key, new))
            is_same = is_same and new is child
        if self._repeats == repeats:
            self._closed.remove(id(node))
        if is_same:
            return node
        self._replaced.append((_rebuilt(node, mapped), node))
        return self._replaced[-1][0]


class TreeMap:
    """Maps leaves. A container whose leaves are all unchanged is passed on as it is."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self._originals: dict[int, tuple[Any, Any]] = {}
        """By its id, each new leaf or container and what it stands for."""
        self._copies: list[tuple[Any, list[tuple[Any, Any]]]] = []
        """Each rebuilt list or dict, with the items that it was given."""

    def __call__(self, tree: Any, placements: Any = None, path: str = "") -> Any:
        replaced: list[tuple[Any, Any]] = []
        result = _Walk(self.leaf, replaced)(tree, placements, path)
        for new, old in replaced:
            self._originals[id(new)] = (new, old)
            if isinstance(new, list | dict):
                self._copies.append((new, _items(new)))
        return result

    def original(self, value: Any) -> Any:
        return self._originals[id(value)][1] if id(value) in self._originals else value

    def originals(self) -> list[Any]:
        """The leaves and containers that it has replaced."""
        return [original for _, original in self._originals.values()]

    def write_back(self) -> list[Any]:
        """Repeat on the originals what has been done to rebuilt lists and dicts, and give those."""
        changed: list[Any] = []
        while self._copies:
            rebuilt, before = self._copies.pop()
            after = _items(rebuilt)
            if [(k, id(c)) for k, c in before] == [(k, id(c)) for k, c in after]:
                continue
            changed.append(original := self.original(rebuilt))
            if type(original) is list:
                original[:] = [self.original(child) for _, child in after]
                continue
            base = _dict_base(original)
            base.clear(original)
            for key, child in after:
                base.__setitem__(original, key, self.original(child))
        return changed


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return _Walk(function, [])(tree, None, None)


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(lambda leaf: leaves.append(leaf) or leaf, tree)
    return leaves


def leaves_along(tree: Any, other: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """Each leaf, what another tree has in its place, and its path. None covers a container."""
    if not _is_node(tree) or other is None:
        yield from ((leaf, other, path) for leaf in leaves_of(tree))
        return
    items = _items(tree)
    if not _is_node(other) or (theirs := dict(_items(other))).keys() != dict(items).keys():
        wanted = f"the keys {list(tree)}" if isinstance(tree, dict) else f"{len(items)} entries"
        raise ValueError(f"{path} must be a {type(tree).__name__} with {wanted}")
    for key, child in items:
        yield from leaves_along(child, theirs[key], f"{path}[{key!r}]")
