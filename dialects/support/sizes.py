"""What is known of the sizes that symbols will stand for. It steers speed, and never a result.

A function states the sizes seen so far, or the range in which they lie, as in
`dist.typical = {n = 4096, m = [8, 64]}`. Passes ask here for any size that they weigh.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr
from xdsl.ir import Attribute, Block, Operation

from .extents import Extent, evaluate, symbols_of
from .symbols import enclosing

SIZES_SEEN = "dist.typical"

WIDE_RANGE = (1, 2**14)
"""Of a symbol of which nothing is stated: from one element, to rows that fill a core's cache."""


class SymbolRanges(NamedTuple):
    """Each method gives an extent's value on the first rank and in the first tile."""

    stated: tuple[tuple[str, tuple[int, int]], ...] = ()

    def _at(self, extent: Extent, point: Callable[[int, int], int]) -> int:
        if isinstance(extent, int):
            return extent
        ranges = dict(self.stated)
        values = {
            name: 0
            if re.fullmatch(r"(axis|tile)\d+", name)
            else point(*ranges.get(name, WIDE_RANGE))
            for name in symbols_of(extent)
        }
        return evaluate(extent, values)

    def low(self, extent: Extent) -> int:
        return self._at(extent, min)

    def typical(self, extent: Extent) -> int:
        """In the geometric middle of the ranges. It is for comparing costs."""
        return self._at(extent, lambda low, high: math.isqrt(max(low, 1) * high))

    def high(self, extent: Extent, cap: int = 2**63) -> int:
        """At the ranges' upper ends, or at `cap` if that is less. It is for cutting up work."""
        return self._at(extent, lambda _, high: min(high, cap))


def _range(stated: Attribute) -> tuple[int, int]:
    ends = stated.data if isinstance(stated, ArrayAttr) else (stated, stated)
    match [end.value.data if isinstance(end, IntegerAttr) else -1 for end in ends]:
        case [low, high] if 0 <= low <= high:
            return low, high
        case _:
            example = "{n = 4096, m = [8, 64]}"
            raise ValueError(f"{SIZES_SEEN} gives symbols their sizes or ranges, as in {example}")


@lru_cache(maxsize=64)
def _parsed(stated: Attribute) -> SymbolRanges:
    entries = stated.data if isinstance(stated, DictionaryAttr) else {"": ArrayAttr(())}
    return SymbolRanges(tuple((name, _range(entry)) for name, entry in entries.items()))


def ranges_at(place: Operation | Block) -> SymbolRanges:
    """Those of the function that is or holds it."""
    function = enclosing(place.parent_op() if isinstance(place, Block) else place, func.FuncOp)
    stated = None if function is None else function.attributes.get(SIZES_SEEN)
    return SymbolRanges() if stated is None else _parsed(stated)


def inherit_sizes(function: func.FuncOp, root: func.FuncOp) -> None:
    if SIZES_SEEN in root.attributes:
        function.attributes[SIZES_SEEN] = root.attributes[SIZES_SEEN]
