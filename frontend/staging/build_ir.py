"""Turns a staged program into a module with one loop function."""

import struct
import sys
from functools import cache
from typing import Any

from xdsl.dialects import arith, builtin, func, scf
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir import Region as IRRegion

from ...dialects.loop import ops as loop
from ...dialects.simd.builder import OPS, number_attr
from ...dialects.support.building import location_attr
from ...dialects.support.syntax import NumberAttr, NumbersAttr, WordAttr
from ..locations import locate
from .program import Instruction, Region, Type, Value

_OPS: dict[str, type[Operation]] = {
    **OPS,
    **{op.name: op for op in (*loop.STAGED_OPS, scf.ForOp, scf.IfOp, scf.WhileOp)},
}
_MARKS = {"independent": loop.INDEPENDENT, "careful": loop.CAREFUL}
_PREDICATES = {
    "arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS,
    "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS,
}


@cache
def _type(type_: Type) -> Attribute:
    match type_.split():
        case ["memref", element]:
            return loop.memory_type(loop.ELEMENTS[element])
        case ["view", rank, element]:
            return loop.ViewType((int(rank), element))
        case _:
            return {"i1": builtin.i1, "state": loop.STATE, **loop.ELEMENTS}[type_]


def _property(instruction: Instruction, name: str, value: Any) -> Attribute:
    if name == "predicate":
        return builtin.IntegerAttr(_PREDICATES[instruction.name].index(value), builtin.i64)
    if name == "fastmath":  # The names of the flags.
        return arith.FastMathFlagsAttr([FastMathFlag(flag) for flag in value.split()])
    if instruction.name == "arith.constant":
        number = struct.unpack("d", value)[0] if isinstance(value, bytes) else value
        return number_attr(number, _type(instruction.results[0].type))
    if isinstance(value, tuple):
        return NumbersAttr(value)
    return WordAttr(value) if isinstance(value, str) else NumberAttr(value)


class _Translation:
    def __init__(self) -> None:
        self._values: dict[Value, SSAValue] = {}
        self._location = cache(lambda site: location_attr(locate(site)))

    def block(self, region: Region, terminator: type[Operation]) -> IRRegion:
        block = Block(arg_types=[_type(value.type) for value in region.arguments])
        self._values.update(zip(region.arguments, block.args))
        block.add_ops(map(self._op, region.instructions))
        block.add_op(terminator.create(operands=[self._values[x] for x in region.results]))
        return IRRegion(block)

    def _op(self, instruction: Instruction) -> Operation:
        types = [_type(value.type) for value in instruction.results]
        if instruction.name == "scf.while":
            passing = Block(arg_types=types)
            passing.add_op(scf.YieldOp(*passing.args[: len(instruction.operands)]))
            regions = [self.block(instruction.regions[0], scf.ConditionOp), IRRegion(passing)]
        else:
            regions = [self.block(region, scf.YieldOp) for region in instruction.regions]
        settings = dict(instruction.attributes)
        marks = {_MARKS[name]: builtin.UnitAttr() for name in _MARKS if settings.pop(name, False)}
        op = _OPS[instruction.name].create(
            operands=[self._values[value] for value in instruction.operands],
            result_types=types,
            properties={name: _property(instruction, name, x) for name, x in settings.items()},
            attributes=marks,
            regions=regions,
        )
        op.location = self._location(instruction.site)
        self._values.update(zip(instruction.results, op.results))
        return op


def build_module(program: Region) -> builtin.ModuleOp:
    body = _Translation().block(program, func.ReturnOp)
    function = func.FuncOp("main", (body.block.arg_types, ()), body)
    function.attributes[loop.FUNCTION] = builtin.UnitAttr()
    function.location = next(op.location for op in reversed(body.block.ops) if op.next_op)
    return builtin.ModuleOp([function])


def print_program(program: Region) -> None:
    print(build_module(program), file=sys.stderr)
