"""Decides which numbers of a trace are compiled in, and which are symbols.

Everything is constant until it has been seen to change. Numbers that have always been equal, or in
one whole ratio, share a symbol: extents (4, 8) and then (5, 10) become (n, 2n). A call that fits no
earlier pattern only ever separates numbers, so the compiles for one structure come to an end.
"""

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from ...dialects.support.extents import Extent, symbol


class Sample(NamedTuple):
    numbers: tuple[int, ...]
    """The extents of all steps, and then the starts of their slices."""
    scalars: tuple[bytes | None, ...]
    """None for one that is sure to change."""


class Specialization(NamedTuple):
    numbers: tuple[tuple[int, int | None], ...]
    """Each as a multiple of the number at some position, or of 1."""
    scalars: tuple[bytes | None, ...]
    """None for a scalar that is passed as an input."""

    @staticmethod
    def covering(samples: Sequence[Sample], groups: Sequence[Any] = ()) -> "Specialization":
        """The most specific that fits all samples. `groups` has a key for each of the last numbers.

        If one of a group changes, each gets a symbol. So a loop's offsets need no compile a trip.
        """
        histories = list(zip(*(sample.numbers for sample in samples)))
        numbers: list[tuple[int, int | None]] = [(history[0], None) for history in histories]
        changing = [(math.gcd(*h), at) for at, h in enumerate(histories) if len(set(h)) > 1]
        bases: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        for scale, at in sorted(changing):
            known = bases.setdefault(tuple(value // scale for value in histories[at]), [])
            base = next((base for base in known if scale % base[0] == 0), None)
            if base is None:
                known.append(base := (scale, at))
            numbers[at] = (scale // base[0], base[1])
        grouped = list(enumerate(groups, len(numbers) - len(groups)))
        moving = {group for at, group in grouped if numbers[at][1] is not None}
        for at, group in grouped:
            if group in moving:
                numbers[at] = (1, at)
        columns = zip(*(sample.scalars for sample in samples))
        scalars = [column[0] if len(set(column)) == 1 else None for column in columns]
        return Specialization(tuple(numbers), tuple(scalars))

    def leaving_open(self, positions: Sequence[int], scalars: Container[int]) -> "Specialization":
        """The numbers at these positions and these scalars, although they have not yet changed."""
        numbers = list(self.numbers)
        for at in positions:
            if numbers[at][1] is None:
                numbers[at] = (1, at)
        kept = [None if at in scalars else scalar for at, scalar in enumerate(self.scalars)]
        return Specialization(tuple(numbers), tuple(kept))

    def matches(self, sample: Sample) -> bool:
        numbers = sample.numbers
        expected = tuple([k if at is None else k * numbers[at] for k, at in self.numbers])
        return expected == numbers and all(
            fixed is None or fixed == seen for fixed, seen in zip(self.scalars, sample.scalars)
        )

    def _symbol_positions(self) -> dict[str, int]:
        positions = sorted({at for _, at in self.numbers if at is not None})
        return {f"n{number}": at for number, at in enumerate(positions)}

    def sizes_in(self, sample: Sample) -> dict[str, int]:
        return {name: sample.numbers[at] for name, at in self._symbol_positions().items()}

    def extents(self) -> list[Extent]:
        symbols = {at: symbol(name) for name, at in self._symbol_positions().items()}
        return [k if at is None else k * symbols[at] for k, at in self.numbers]
