"""Unroll-and-jam: several trips of an independent loop share each trip of the loops within it.

What does not depend on the counter is done once for them all, so a matrix product loads each vector
of its right operand once for several rows. The recurrences of the copies overlap in time.

There is no loop for the last trips. A copy that would pass the end repeats the last trip instead,
which does no harm: each op is done for all copies in turn, so both read and write the same values.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region, SSAValue

from ...cpu.loops import Values
from ...rewriting import builder_before
from ..dependences import Dependences
from ..editing import replace
from ..structure import (
    ALLOC,
    FOR,
    IF,
    STATE,
    blocks_of,
    body_of,
    carried_of,
    copy_of,
    is_counted,
    is_plain,
    ops_of,
    ops_within,
    terminator_of,
)
from .code import LaneBuilder


def copied_values(loop: Operation) -> set[SSAValue] | None:
    """Those that depend on the counter. None if one of them steers a branch or a loop."""
    found: set[SSAValue] = {body_of(loop).args[0]}
    ops = [op for op in ops_within(loop) if op.name != STATE]
    size = 0
    while size < (size := len(found)):
        for op in ops:
            if not op.regions:
                if not found.isdisjoint(op.operands):
                    found.update(op.results)
            elif op.name not in (FOR, IF) or not found.isdisjoint(op.operands[:3]):
                return None
            elif op.name == FOR:
                for initial, argument, following, result in carried_of(op):
                    if initial in found or following in found:
                        found.update((argument, result))
            else:
                ends = (terminator_of(arm).operands for arm in blocks_of(op))
                found.update(x for x, *sources in zip(op.results, *ends) if found & {*sources})
    return found


def may_jam(loop: Operation, analysis: Dependences) -> bool:
    """It must be independent, and have no exits and no carried values."""
    is_simple = all(is_plain(op) and op.name != ALLOC for op in ops_within(loop))
    if loop.results or not is_counted(loop) or not is_simple:
        return False
    return copied_values(loop) is not None and analysis.is_independent(loop)


class _Jammer:
    def __init__(self, copied: set[SSAValue], copies: int) -> None:
        self.copied, self.copies = copied, copies
        self.new: dict[SSAValue, list[SSAValue]] = {}
        """One value for each copy, or one for all."""

    def _of(self, value: SSAValue, copy: int) -> SSAValue:
        options = self.new.get(value, [value])
        return options[copy % len(options)]

    def _count(self, value: SSAValue) -> int:
        return self.copies if value in self.copied else 1

    def _spread(self, values: Values, targets: Values) -> list[SSAValue]:
        """The values, as often as the targets that they become are there."""
        pairs = zip(values, targets)
        return [self._of(x, copy) for x, target in pairs for copy in range(self._count(target))]

    def _bind(self, values: Values, new: Values) -> None:
        rest = iter(new)
        self.new.update({x: [next(rest) for _ in range(self._count(x))] for x in values})

    def fill(self, old: Block, new: Block) -> None:
        for op in ops_of(old)[:-1]:
            if op.regions:
                new.add_op(self._holder(op))
            elif op.name != STATE:
                count = 1 if self.copied.isdisjoint(op.operands) else self.copies
                made = [copy_of(op, [self._of(x, n) for x in op.operands]) for n in range(count)]
                new.add_ops(made)
                self._bind(op.results, [x for copy in made for x in copy.results])

    def _holder(self, op: Operation) -> Operation:
        results, regions = op.results, list[Region]()
        types = [x.type for x in results for _ in range(self._count(x))]
        for old in blocks_of(op):
            new = Block(arg_types=[x.type for x in old.args for _ in range(self._count(x))])
            self._bind(old.args, new.args)
            self.fill(old, new)
            yielded = self._spread(terminator_of(old).operands, results)
            new.add_op(scf.YieldOp.create(operands=yielded, location=op.location))
            regions.append(Region(new))
        operands = [self._of(value, 0) for value in op.operands[:3]]
        made = type(op).create(
            operands=[*operands, *self._spread(op.operands[3:], results)],
            result_types=types,
            attributes=op.attributes,
            regions=[*regions, *(Region() for _ in op.regions[len(regions) :])],
            location=op.location,
        )
        self._bind(results, made.results)
        return made


def jam(loop: Operation, copies: int) -> None:
    copied = copied_values(loop)
    assert copied is not None
    low, high, _ = loop.operands
    outside, jammer = builder_before(loop, LaneBuilder), _Jammer(copied, copies)
    last = outside.arith("subi", high, 1)

    def trips(code: LaneBuilder, first: SSAValue, _: object) -> list[SSAValue]:
        left = code.arith("subi", last, first)
        others = (code.arith("addi", first, code.arith("minui", left, n)) for n in range(1, copies))
        jammer.new[body_of(loop).args[0]] = [first, *others]
        assert isinstance(first.owner, Block)
        jammer.fill(body_of(loop), first.owner)
        return []

    outside.counted((low, high, outside.word(copies)), (), trips)
    replace(loop, ())
