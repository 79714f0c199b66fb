"""Keys for what must be told apart by identity, or by its bits."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..capture.kinds import ATOMS
from ..execution.steps import complex_bits


def number_key(value: Any) -> Hashable:
    """Equal for atoms that no computation can tell apart. Other objects go by their identity."""
    kind = type(value)
    if issubclass(kind, np.generic):
        return value.dtype, value.tobytes()
    if kind is float or kind is complex:
        return kind, complex_bits(value)
    return (kind, value) if kind in ATOMS else id(value)


class Ref:
    """An object as a key. It is kept alive, so that no other can take its identity."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, number_key(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Ref and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
