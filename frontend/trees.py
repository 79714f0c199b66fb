"""Nested dicts, lists and tuples of arguments and results, and placements nested like them."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Leaf = Callable[[Any, Any, str], Any]
"""Takes a leaf, its placement text or None, and its path."""

_CONTAINERS = (dict, list, tuple)


def _items(node: Any) -> list[tuple[Any, Any]] | None:
    kind = type(node)
    if not issubclass(kind, _CONTAINERS):
        return None
    if issubclass(kind, dict):
        return list(node.items())
    is_sequence = kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    return list(enumerate(node)) if is_sequence else None


def _rebuilt(node: Any, children: list[Any]) -> Any:
    if not isinstance(node, dict):
        return getattr(node, "_make", type(node))(children)
    result = copy.copy(node)
    for key, child in zip(node, children):
        result[key] = child
    return result


def _placements_for(node: Any, keys: list[Any], placements: Any, path: str) -> Iterable[Any]:
    if placements is None or isinstance(placements, str):
        return [placements] * len(keys)
    if isinstance(node, dict) and isinstance(placements, dict):
        if unknown := [key for key in placements if key not in node]:
            raise ValueError(f"{path} has no key {unknown[0]!r}, but its placements do")
        return map(placements.get, keys)
    if isinstance(node, dict) or not isinstance(placements, list | tuple):
        own, theirs = type(node).__name__, type(placements).__name__
        raise ValueError(f"{path} is a {own}, but its placements are a {theirs}")
    if len(placements) != len(keys):
        raise ValueError(f"{path} has {len(keys)} entries, but {len(placements)} placements")
    return placements


class TreeMap:
    """Maps leaves. A container whose leaves are all unchanged is passed on as it is."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.mutable: dict[int, tuple[Any, Any, list[tuple[Any, Any]]]] = {}
        """By the id of each mapped list or dict: it, its original, and its items when mapped."""

    def __call__(self, node: Any, placements: Any = None, path: str = "") -> Any:
        items = _items(node)
        if items is None:
            if placements is not None and not isinstance(placements, str):
                raise ValueError(f"{path} is one value, but its placements are {placements!r}")
            return self.leaf(node, placements, path)
        nested = _placements_for(node, [key for key, _ in items], placements, path)
        children = [self(child, p, f"{path}[{key!r}]") for (key, child), p in zip(items, nested)]
        same = all(new is old for new, (_, old) in zip(children, items))
        mapped = node if same else _rebuilt(node, children)
        if mapped is not node and not isinstance(node, tuple):
            self.mutable[id(mapped)] = (
                mapped,
                node,
                [(k, c) for (k, _), c in zip(items, children)],
            )
        return mapped

    def _restored(self, node: Any) -> Any:
        if id(node) in self.mutable:
            return self.mutable[id(node)][1]
        items = _items(node)
        return node if items is None else _rebuilt(node, [self._restored(c) for _, c in items])

    def write_back(self) -> list[Any]:
        """Repeat on the originals what has been done to rebuilt lists and dicts, and give those."""
        changed: list[Any] = []
        for mapped, original, before in self.mutable.values():
            after = _items(mapped) or []
            if [(k, id(c)) for k, c in before] == [(k, id(c)) for k, c in after]:
                continue
            contents = [(key, self._restored(child)) for key, child in after]
            changed.append(original)
            original.clear()
            if isinstance(original, dict):
                original.update(dict(contents))
            else:
                original.extend(child for _, child in contents)
        return changed


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if (items := _items(tree)) is None:
        return function(tree)
    children = [map_leaves(function, child) for _, child in items]
    is_same = all(new is old for new, (_, old) in zip(children, items))
    return tree if is_same else _rebuilt(tree, children)


def leaves_of(tree: Any) -> list[Any]:
    if (items := _items(tree)) is None:
        return [tree]
    return [leaf for _, child in items for leaf in leaves_of(child)]


def leaves_along(tree: Any, other: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """Each leaf, what another tree has in its place, and its path. None covers a container."""
    if (items := _items(tree)) is None or other is None:
        yield from ((leaf, other, path) for leaf in leaves_of(tree))
        return
    theirs = dict(_items(other) or ())
    if _items(other) is None or theirs.keys() != dict(items).keys():
        wanted = f"the keys {list(tree)}" if isinstance(tree, dict) else f"{len(items)} entries"
        raise ValueError(f"{path} must be a {type(tree).__name__} with {wanted}")
    for key, child in items:
        yield from leaves_along(child, theirs[key], f"{path}[{key!r}]")
