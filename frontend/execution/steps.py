"""What the recorder writes down: light tuples, with the numbers kept apart from the structure.

A step is an op and its operands, and a node is a step's position. `x + 1` gives the steps
`(input,)`, `(constant,)` and `(add, 0, 1)`; the 1 and the extents of `x` go in other lists. Types
and ops are interned, and compared by identity. One that left its cache only costs a miss.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...dialects.support.dtypes import DType, compiles
from ...dialects.support.mesh import Mesh
from ...dialects.trace.meanings import SAME_VALUE
from ...runtime.sharded import ShardedArray
from ...targets.shards import Array
from ..locations import CallSite
from .symbolic import Number, is_symbolic, pinned, value_of

Shape = tuple[int, ...]
Properties = tuple[tuple[str, Any], ...]
Data = Array | ShardedArray


OFFSET_OPS = {"slice": "starts", "update": "starts", "strided": "strides", "trips": "count"}
"""The ops that take the next entry of `StepList.starts`, and the property that it becomes."""

SIDE_LISTS = {"constant": "scalars", "input": "inputs", **dict.fromkeys(OFFSET_OPS, "starts")}
"""For an op whose value or offsets are kept apart, the list of `StepList` that has them."""

RESULT_OPS = ("result", "whole")
"""The steps that each pick one result of the step before them."""

OF_A_RANK = ("enter", "rank_variable", "position", "coll.")
"""How the names of the steps begin that make each rank's own values in a per-shard function."""

VIEW_OPS = ("slice", "strided", "reshape", "transpose", "broadcast", "real", "imag", *SAME_VALUE)
"""The ops whose results NumPy can give without a copy."""


class Unsupported(Exception):
    """This use of an op has no lowering, so NumPy must run it."""


class Type:
    __slots__ = ("dtype", "fixed", "numbers", "outline", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        is_open = Number in map(type, shape)
        self.fixed = type_of(tuple(map(value_of, shape)), dtype) if is_open else self
        """With the present value of each symbolic extent."""
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        self.outline = tuple([None if n > 1 else n for n in shape])
        """0 and 1 decide broadcasting, so they are structure. None takes the next of `numbers`."""
        self.numbers = tuple([n for n in shape if n > 1])


class Op:
    """An op of `trace` or `dist`, an `input` or a `result`, without its operands and sizes."""

    __slots__ = ("dtype", "name", "outline", "properties")

    def __init__(
        self, name: str, properties: Properties, dtype: DType, outline: tuple[int | None, ...]
    ) -> None:
        self.name, self.properties, self.dtype, self.outline = name, properties, dtype, outline

    def __repr__(self) -> str:
        return repr((self.name, self.properties, self.dtype, self.outline))


def _new_type(shape: Shape, dtype: DType) -> Type:
    """An extent is symbolic only for as long as it is over 1."""
    settled = tuple([n if is_symbolic(n) and n > 1 else pinned(n) for n in shape])
    return Type(shape, dtype) if all(map(operator.is_, shape, settled)) else type_of(settled, dtype)


_shared_type = lru_cache(maxsize=2048)(_new_type)
_shared_op = lru_cache(maxsize=1 << 14)(Op)


def type_of(shape: Shape, dtype: DType) -> Type:
    return _shared_type(shape, dtype) if dtype.metadata is None else _new_type(shape, dtype)


def pinned_type(type_: Type) -> Type:
    for extent in type_.shape if type_.fixed is not type_ else ():
        pinned(extent)
    return type_.fixed


float_bits = struct.Struct("d").pack
"""A key for a float. Equality would take one zero for the other, and `repr` one NaN for another."""


def complex_bits(number: Any) -> bytes:
    return float_bits(number.real) + float_bits(number.imag)


TypedOp = tuple[Op, Type]
"""An op and the type of its result: a step without its operands."""


def _pinned_property(value: Any) -> Any:
    return tuple(map(_pinned_property, value)) if type(value) is tuple else pinned(value)


@lru_cache(maxsize=2048)
def typed_op(name: str, shape: Shape, dtype: DType, properties: Properties = ()) -> TypedOp:
    if not compiles(dtype):
        raise Unsupported
    type_ = type_of(shape, dtype)
    properties = tuple([(key, _pinned_property(value)) for key, value in properties])
    return _shared_op(name, properties, dtype, type_.outline), type_


Step = tuple[Any, ...]
"""An op, and then the nodes of its operands. A node is a position among the steps."""


def nodes_named(steps: Sequence[Step], name: str) -> list[int]:
    return [node for node, step in enumerate(steps) if step[0].name == name]


def of_ranks(steps: Sequence[Step], first: int = 0) -> set[int]:
    """From this node on, the steps within per-shard functions, and those that end them."""
    local: set[int] = set()
    for node, (op, *operands) in enumerate(steps[first:], first):
        if op.name.startswith(OF_A_RANK) or (op.name != "whole" and not local.isdisjoint(operands)):
            local.add(node)
    return local


def numbers_by_node(steps: Sequence[Step], **side_lists: Iterable[Any]) -> dict[int, Any]:
    """For each step that has an entry in one of these side lists, that entry."""
    entries = {side: iter(items) for side, items in side_lists.items()}
    sides = ((node, SIDE_LISTS.get(step[0].name)) for node, step in enumerate(steps))
    return {node: next(entries[side]) for node, side in sides if side in entries}


class Structure(NamedTuple):
    """The cache key: all that calls of different sizes have in common."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    donors: tuple[int, ...]
    """For each output, the node of the donated input that it may overwrite, or -1."""
    mesh: Mesh | None
    fastmath: bool
    checks: tuple[int, ...] = ()
    """The nodes that may raise, and so run even if nothing uses their results."""

    def has_meaning(self) -> bool:
        """Whether it can be interpreted. Per-shard functions and gradients need the compiler."""
        return not any(step[0].name in ("leave", "pullback") for step in self.steps)

    def has_loops(self) -> bool:
        return any(step[0].name == "loop" for step in self.steps)

    def needed(self) -> set[int]:
        needed = {*self.outputs, *self.donors, *self.checks} - {-1}
        for node in reversed(range(len(self.steps))):
            if node in needed:
                needed.update(self.steps[node][1:])
        return needed


class StepList:
    """Steps in the order of their recording, with their types, lines, numbers and inputs."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.types: list[Type] = []
        self.sites: list[CallSite] = []
        self.starts: list[Shape] = []
        self.scalars: list[Any] = []
        """The value of each `constant` step."""
        self.inputs: list[Data] = []
        """The value of each `input` step, whose name and slot in the journal follow."""
        self.input_names: list[str | None] = []
        self.input_slots: list[int] = []

    def repair(self) -> None:
        """Drop a step that an interrupt has left half recorded. No array refers to it yet."""
        count = min(len(self.steps), len(self.types), len(self.sites))
        del self.inputs[len(self.input_slots) :]  # An input's slot is added last.
        used = dict.fromkeys(SIDE_LISTS.values(), 0)
        for node, (op, *_) in enumerate(self.steps[:count]):
            if (side := SIDE_LISTS.get(op.name)) is not None:
                if used[side] == len(getattr(self, side)):
                    count = node
                    break
                used[side] += 1
        del self.steps[count:], self.types[count:], self.sites[count:]
        del self.scalars[used["scalars"] :], self.starts[used["starts"] :]
        for items in (self.inputs, self.input_names, self.input_slots):
            del items[used["inputs"] :]

    def add(self, typed: TypedOp, site: CallSite, *operands: int) -> int:
        self.steps.append((typed[0], *operands))
        self.types.append(typed[1])
        self.sites.append(site)
        return len(self.steps) - 1

    def add_call(
        self, call: TypedOp, site: CallSite, operands: Iterable[int], results: Iterable[Any]
    ) -> list[int]:
        """A step with several results, and one that picks each, given its shape and dtype."""
        picks = [typed_op("result", *type_, (("number", n),)) for n, type_ in enumerate(results)]
        node = self.add(call, site, *operands)
        return [self.add(pick, site, node) for pick in picks]
