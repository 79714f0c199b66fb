"""Stores to the objects from outside, which are made when a staged program leaves.

The program has worked on what it read at its start, and without the GIL. So only what it has
changed is stored, and what another thread has put in the other places meanwhile stays there.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .values import NUMPY_KINDS, PYTHON_KINDS

_NUMBERS = frozenset({*PYTHON_KINDS, *NUMPY_KINDS})


def _is_unchanged(old: Any, new: Any) -> bool:
    """Numbers and tuples come back as new objects."""
    if old is new or (kind := type(old)) is not type(new):
        return old is new
    if kind in _NUMBERS:
        is_close = old == new or old != old
        return is_close and (kind is int or repr(old) == repr(new))
    return kind is tuple and len(old) == len(new) and all(map(_is_unchanged, old, new))


def store_value(store: Callable[..., Any], holder: Any, key: Any, old: Any, new: Any) -> None:
    if not _is_unchanged(old, new):
        store(holder, key, new)


def store_items(items: list[Any], old: list[Any], new: Sequence[Any]) -> None:
    with suppress(ValueError):  # Another thread has put an array there.
        if items == old:
            items[:] = new
            return
    for at, pair in enumerate(zip(old, new)):
        if at < len(items) and not _is_unchanged(*pair):
            items[at] = pair[1]
    del items[len(new) : len(old)]
    items.extend(new[len(old) :])
