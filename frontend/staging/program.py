"""A staged program: a loop function (see `dialects/loop/ops.py`) as light Python objects.

It is the key of the disk cache, so it needs no xDSL. Each instruction bears the name of its op.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..locations import CallSite

Type = str
"""`i1`, `i8` to `i64`, `f32`, `f64`, `state`, `memref f64` or `view 2 f64`."""


class Value:
    """An SSA value. Equal computations give the same object, so `is` compares them."""

    __slots__ = ("constant", "depth", "maker", "number", "type")

    def __init__(self, type_: Type, number: int, depth: int) -> None:
        self.type, self.number = type_, number
        self.depth = depth
        """How many regions lie around its definition."""
        self.constant: Any = None
        """The number that it is, if that is known. Integers are signed, and an `i1` is a bool."""
        self.maker: Instruction | None = None

    def __repr__(self) -> str:
        return f"%{self.number}" if self.constant is None else f"{self.constant!r}:{self.type}"


class Region:
    """The one block of a loop's body or a branch's arm."""

    __slots__ = ("arguments", "instructions", "results")

    def __init__(self) -> None:
        self.arguments: list[Value] = []
        self.instructions: list[Instruction] = []
        self.results: list[Value] = []
        """What it yields. In an `scf.while`, the condition comes first."""


class Instruction(NamedTuple):
    """An `scf.while` has one region, and passes its first results back as that one's arguments."""

    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: tuple[tuple[str, Any], ...]
    regions: tuple[Region, ...]
    site: CallSite
    is_removable: bool
    """Whether it may go if nothing uses its results."""


def walk(region: Region) -> Iterator[Instruction]:
    for instruction in region.instructions:
        yield instruction
        for inner in instruction.regions:
            yield from walk(inner)


def remove_dead_code(region: Region, needed: set[Value] | None = None) -> None:
    needed = set() if needed is None else needed
    needed.update(region.results)
    kept: list[Instruction] = []
    for instruction in reversed(region.instructions):
        if instruction.is_removable and needed.isdisjoint(instruction.results):
            continue
        for inner in instruction.regions:
            remove_dead_code(inner, needed)
        needed.update(instruction.operands)
        kept.append(instruction)
    region.instructions = kept[::-1]


def text_of(program: Region) -> str:
    """The same for programs that differ only in their values' numbers and their lines."""
    names: dict[Value, str] = {}
    lines: list[str] = []

    def defined(values: Any) -> str:
        return ", ".join(f"{names.setdefault(x, f'%{len(names)}')}: {x.type}" for x in values)

    def used(values: Any) -> str:
        return ", ".join([names[value] for value in values])

    def add(region: Region, indent: str) -> None:
        lines.append(f"{indent}({defined(region.arguments)})")
        for name, operands, results, attributes, regions, *_ in region.instructions:
            settings = "".join(f" {key}={value!r}" for key, value in attributes)
            lines.append(f"{indent}{defined(results)} = {name} {used(operands)}{settings}")
            for inner in regions:
                add(inner, indent + "  ")
        lines.append(f"{indent}yield {used(region.results)}")

    add(program, "")
    return "\n".join(lines)
