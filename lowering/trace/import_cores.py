"""Reads a scalar core's LLVM IR into `arith` and `math` ops, with selects for its branches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel.ops import scalar_type
from ...dialects.simd.builder import CONVERSIONS, ScalarBuilder
from ...dialects.support.building import find_function
from ...dialects.support.cores import SOURCE, source_may_fail
from ...dialects.support.errors import CompileError
from ...dialects.support.shaped import dtype_of
from ...dialects.trace.vectorize import VectorizeOp
from ..llvm.modules import isolated_core, verified
from ..rewriting import SymbolNames, with_nested

MOST_INSTRUCTIONS = 500
"""A kernel's body runs every branch of a core, so a long one is faster left as a call."""

_TYPES: dict[str, Attribute] = {
    "float": builtin.f32,
    "double": builtin.f64,
    **{f"i{bits}": builtin.IntegerType(bits) for bits in (1, 8, 16, 32, 64)},
}
_INSTRUCTIONS = {
    **{name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"f{name}": f"arith.{name}f" for name in ("add", "sub", "mul", "div", "neg")},
    **{f"{sign}{name}": f"arith.{name}{sign}i" for sign in "su" for name in ("div", "rem")},
    **{"ashr": "arith.shrsi", "lshr": "arith.shrui", "frem": "simd.fmod"},
}
_SAME_NAME = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh floor ceil trunc roundeven copysign fma ctpop
""".split()
_FUNCTIONS = {
    **{name: f"math.{name}" for name in _SAME_NAME},
    **{name: f"simd.{name}" for name in ("hypot", "fmod", "nextafter")},
    **{f"{sign}{name}": f"arith.{name}{sign}i" for sign in "su" for name in ("max", "min")},
    **{"fabs": "math.absf", "pow": "math.powf", "fmuladd": "math.fma"},
    **{"rint": "math.roundeven", "nearbyint": "math.roundeven"},
    **{"maximum": "arith.maximumf", "minimum": "arith.minimumf"},
}


class _Opaque(Exception):
    """The core has a loop, or does something else that a kernel's body cannot."""


def _type_of(value: Any) -> Attribute:
    if (type_ := _TYPES.get(str(value.type))) is None:
        raise _Opaque
    return type_


def _in_order(function: Any) -> list[Any]:
    blocks, sorter = {block: block for block in function.blocks}, TopologicalSorter()
    for block in blocks:
        sorter.add(block)
        for operand in list(block.instructions)[-1].operands:
            if operand in blocks:
                sorter.add(blocks[operand], block)
    try:
        return list(sorter.static_order())
    except CycleError:
        raise _Opaque from None


class _Reader:
    """Runs all blocks, one after another. Whether a block is reached is a value."""

    def __init__(self, function: Any, op: VectorizeOp) -> None:
        types = [scalar_type(dtype_of(value)) for value in (*op.operands, *op.results)]
        self.function, self.block = function, Block(arg_types=types[: len(op.operands)])
        self.emit, self.values = ScalarBuilder(self.block, op.location), dict[Any, SSAValue]()
        self.edges: dict[Any, dict[Any, SSAValue]] = {}
        """For each block, when it is reached from each other."""
        self.result_types, pointers = types[len(op.operands) :], list(function.arguments)
        if len(pointers) != len(types):
            raise _Opaque
        self.cells = {pointer: number for number, pointer in enumerate(pointers)}
        self.memory = [
            *map(self._widened, self.block.args),
            *(self._widened(self.emit.constant(0, t)) for t in self.result_types),
        ]
        self.outputs = pointers[len(op.operands) :]
        for number, pointer in enumerate(self.outputs):
            if (source := op.initial(number)) is not None:
                self.cells[pointer] = source

    def _widened(self, value: SSAValue) -> SSAValue:
        return self.emit.convert("zext", value, builtin.i8) if value.type == builtin.i1 else value

    def read(self) -> Block:
        emit, blocks = self.emit, _in_order(self.function)
        if sum(1 for block in blocks for _ in block.instructions) > MOST_INSTRUCTIONS:
            raise _Opaque
        entry = next(iter(self.function.blocks))
        for block in blocks:
            reached = emit.constant(block == entry, builtin.i1)
            for condition in self.edges.get(block, {}).values():
                reached = emit.apply("arith.ori", reached, condition)
            for instruction in block.instructions:
                self._read(instruction, block, reached)
        results = [self.memory[self.cells[pointer]] for pointer in self.outputs]
        for number, type_ in enumerate(self.result_types):
            if type_ == builtin.i1:
                results[number] = emit.compare("ne", results[number], emit.constant(0, builtin.i8))
        emit.create(func.ReturnOp, results)
        return self.block

    def _value(self, operand: Any) -> SSAValue:
        if operand not in self.values:
            kind, type_ = operand.value_kind.name, _type_of(operand)
            if kind not in ("constant_int", "constant_fp", "undef_value", "poison_value"):
                raise _Opaque
            number = operand.get_constant_value(round_fp=True) if "constant" in kind else 0
            self.values[operand] = self.emit.constant(number, type_)
        return self.values[operand]

    def _cell(self, pointer: Any, type_: Attribute) -> int:
        if pointer not in self.cells or self.memory[self.cells[pointer]].type != type_:
            raise _Opaque
        return self.cells[pointer]

    def _read(self, instruction: Any, block: Any, reached: SSAValue) -> None:
        emit, opcode, operands = self.emit, instruction.opcode, list(instruction.operands)
        if opcode == "br":
            conditions = [reached]
            if len(operands) > 1:
                # A select, since the condition may be poison where the block is not reached.
                taken = emit.select(reached, self._value(operands.pop(0)), reached)
                conditions = [emit.apply("arith.xori", reached, taken), taken]
                conditions = [reached] if operands[0] == operands[1] else conditions
            for target, condition in zip(operands, conditions):
                self.edges.setdefault(target, {})[block] = condition
        elif opcode == "store":
            value = self._value(operands[0])
            cell = self._cell(operands[1], value.type)
            self.memory[cell] = emit.select(reached, value, self.memory[cell])
        elif opcode == "load":
            self.values[instruction] = self.memory[self._cell(operands[0], _type_of(instruction))]
        elif opcode == "phi":
            result = self._value(operands[0])
            for operand, source in list(zip(operands, instruction.incoming_blocks))[1:]:
                result = emit.select(self.edges[block][source], self._value(operand), result)
            self.values[instruction] = result
        elif opcode == "call":
            name = re.sub(r"^llvm\.|\.[if]\d+$", "", operands.pop().name)
            if name not in ("assume", "experimental.noalias.scope.decl"):
                self.values[instruction] = self._call(name, list(map(self._value, operands)))
        elif opcode != "ret":
            self.values[instruction] = self._compute(instruction, list(map(self._value, operands)))

    def _compute(self, instruction: Any, operands: Sequence[SSAValue]) -> SSAValue:
        emit, opcode, type_ = self.emit, instruction.opcode, _type_of(instruction)
        if opcode in ("icmp", "fcmp"):
            stated = re.search(r" (\w+) (?:i\d+|float|double) ", str(instruction))
            return emit.compare(stated[1] if stated else "", *operands)
        if opcode in CONVERSIONS.values():
            return emit.convert(opcode, operands[0], type_)
        if opcode in _INSTRUCTIONS:
            return emit.apply(_INSTRUCTIONS[opcode], *operands)
        if opcode not in ("select", "freeze"):
            raise _Opaque
        return emit.select(*operands) if opcode == "select" else operands[0]

    def _call(self, name: str, operands: Sequence[SSAValue]) -> SSAValue:
        emit = self.emit
        if name == "abs":
            negated = emit.apply("arith.subi", emit.constant_like(0, operands[0]), operands[0])
            return emit.apply("arith.maxsi", operands[0], negated)
        if name in ("maxnum", "minnum"):
            left, right = operands
            better = emit.compare("ogt" if name == "maxnum" else "olt", right, left)
            return emit.select(
                emit.compare("uno", left, left), right, emit.select(better, right, left)
            )
        if (found := _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f"))) is None:
            raise _Opaque
        return emit.apply(found, *operands)


def _imported(op: VectorizeOp, core: func.FuncOp) -> Block | None:
    source, dtypes = core.attributes.get(SOURCE), map(dtype_of, (*op.operands, *op.results))
    if not isinstance(source, StringAttr) or source_may_fail(source.data):
        return None
    if any(op.core_signature().operands) or any(dtype.kind == "c" for dtype in dtypes):
        return None
    try:
        module = verified(source.data)
        return _Reader(isolated_core(module), op).read()
    except (_Opaque, CompileError):
        return None


@dataclass(frozen=True)
class ImportCoresPass(ModulePass):
    """Turns the scalar cores of `trace.vectorize` ops from LLVM IR into `arith` and `math` ops.

    Their ops then fuse and vectorise like any others, with selects for the branches. A core stays
    as it is if it has a loop or more than 500 instructions, can fail, works on complex numbers, or
    does anything else that a kernel's body cannot.
    """

    name = "trace-import-cores"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        users = [x for x in with_nested(*op.ops) if isinstance(x, VectorizeOp)]
        names, scalar = SymbolNames(op.ops), dict[Any, SymbolRefAttr]()
        for user in users:
            core = find_function(user, user.callee)
            dtypes = tuple(map(dtype_of, (*user.operands, *user.results)))
            key = (user.callee, user.in_place, dtypes)
            if key not in scalar and (block := _imported(user, core)) is not None:
                assert block.last_op is not None
                name = names.fresh(f"{core.sym_name.data}.scalar")
                types = (block.arg_types, block.last_op.operand_types)
                function = func.FuncOp(name, types, Region(block), "private")
                function.location, scalar[key] = core.location, SymbolRefAttr(name)
                Rewriter.insert_op(function, InsertPoint.before(core))
            user.callee = scalar.get(key, user.callee)
        used = {o.properties.get("callee") for o in op.walk()} if scalar else ()
        for callee in {key[0] for key in scalar} - {*used}:
            Rewriter.erase_op(find_function(op, callee))
