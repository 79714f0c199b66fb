"""A code object's instructions as a list, in which jumps and handlers name positions."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr, Label
from bytecode.instr import TryBegin, TryEnd

SPARE_STACK = 8
"""Slots beyond a function's own, for the instructions that we add to it."""

OPERATORS = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
}
"""`operator`'s names for the arguments of BINARY_OP, where they differ by more than case."""

_SIMPLER = {
    "LOAD_FAST_BORROW": ("LOAD_FAST",),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}


class Handler(NamedTuple):
    """Where an exception goes."""

    target: int
    depth: int
    pushes_offset: bool


class Op(NamedTuple):
    name: str
    argument: Any
    """As the `bytecode` package has it. That of a jump is a position."""
    handler: Handler | None
    offset: int
    """In the code object, in bytes."""
    source: Instr

    @property
    def jumps(self) -> bool:
        return self.source.has_jump() and self.name == self.source.name

    @property
    def falls_through(self) -> bool:
        return not self.source.is_final()

    def instruction(self, argument: Any) -> Instr:
        return Instr(self.name, argument, location=self.source.location)


def taken_apart(code: CodeType) -> Bytecode:
    return Bytecode.from_code(code, conserve_exception_block_stackdepth=True)


def put_together(bytecode: Bytecode, stack_size: int) -> CodeType:
    """The depths of the handlers stay as they are stated."""
    return bytecode.to_code(
        stacksize=stack_size + SPARE_STACK, compute_exception_stack_depths=False
    )


def listing_of(code: CodeType, bytecode: Bytecode) -> list[Op]:
    """Instructions that only join two others are split. A last one returns, for all returns."""
    offsets = (x.offset for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG")
    positions: dict[Label, int] = {}
    ops: list[Op] = []
    handlers: list[TryBegin | None] = []
    entry: TryBegin | None = None
    for item in bytecode:
        if isinstance(item, Label):
            positions[item] = len(ops)
        elif isinstance(item, TryBegin | TryEnd):
            entry = item if isinstance(item, TryBegin) else None
        elif isinstance(item, Instr):
            names, offset = _SIMPLER.get(item.name, (item.name,)), next(offsets)
            arguments: Any = item.arg if len(names) > 1 else (item.arg,)
            ops += (Op(*pair, None, offset, item) for pair in zip(names, arguments))
            handlers += [entry] * len(names)
    for at, (op, begin) in enumerate(zip(ops, handlers)):
        stated: Any = begin
        handler = begin and Handler(positions[stated.target], stated.stack_depth, begin.push_lasti)
        argument = positions[op.argument] if op.jumps else op.argument
        ops[at] = op._replace(argument=argument, handler=handler)
    for copy, test in _repeated_tests(ops).items():
        jump = Instr("JUMP_BACKWARD", Label(), location=ops[copy].source.location)
        ops[copy] = ops[copy]._replace(name=jump.name, argument=test, source=jump)
    last = Instr("RETURN_VALUE", location=ops[-1].source.location)
    return [*ops, Op(last.name, last.arg, None, ops[-1].offset, last)]


def _repeated_tests(ops: list[Op]) -> dict[int, int]:
    """Up to 3.13, a `while` has its test both before its body and after it.

    Gives the position of each first copy, by that of the second. A jump from the one to the other
    makes the first test part of the loop.
    """

    def before(end: int) -> Iterator[int]:
        steps = (at for at in reversed(range(end)) if not ops[at].jumps)
        return (at for at in steps if ops[at].name not in ("NOP", "NOT_TAKEN"))

    def meaning(op: Op) -> tuple[Any, ...]:
        return op.name.removesuffix("_CHECK"), op.argument, op.handler

    def is_copy(pair: tuple[int, int]) -> bool:
        return ops[pair[0]].source.location == ops[pair[1]].source.location

    found: dict[int, int] = {}
    ends = {op.argument: at for at, op in enumerate(ops) if op.jumps and op.argument <= at}
    for body, end in ends.items():
        pairs = list(takewhile(is_copy, zip(before(end), before(body))))
        if pairs and all(meaning(ops[copy]) == meaning(ops[test]) for copy, test in pairs):
            copy, test = pairs[-1]
            # Without columns, a location does not tell where the test begins.
            if copy > body and getattr(ops[copy].source.location, "col_offset", None):
                found[copy] = test
    return found


def with_handlers(
    items: Iterable[tuple[Instr | Label, Handler | None]], labels: dict[int, Label]
) -> list[Any]:
    """The items of a `Bytecode`. `labels` has the label of each position."""
    result: list[Any] = []
    for handler, run in groupby(items, key=lambda item: item[1]):
        covered = [item for item, _ in run]
        if handler is None or not any(isinstance(item, Instr) for item in covered):
            result += covered
        else:
            begin = TryBegin(labels[handler.target], handler.pushes_offset, handler.depth)
            first = next(at for at, item in enumerate(covered) if isinstance(item, Instr))
            result += (*covered[:first], begin, *covered[first:], TryEnd(begin))
    return result
