"""Checks at run time what the verifier cannot know of hand-written low-level IR."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.context import Context
from xdsl.dialects import builtin, func, memref, scf, vector
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, MemRefType, ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.type import get_element_type_or_self

from ...dialects.chunk import ops as chunk
from ...dialects.kernel.apply import ApplyOp, InvokeOp
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.tasks import FailOp, GemmOp, LaunchOp
from ...dialects.simd import ops as simd
from ...dialects.simd.builder import INDEX
from ...dialects.simd.ops import lanes_of
from ...dialects.support.building import refuse
from ...dialects.support.extents import product
from ...dialects.support.shaped import shape_of
from ...dialects.support.syntax import ExtentsAttr
from ..rewriting import builder_before, called_symbols, callees_first
from .code import TaskBuilder
from .loops import Number, Values

MOST_SCRATCH = 2**48
"""The longest `memref.alloca`: its size in bytes cannot overflow, yet no machine has so much."""


def _is_memref(value: SSAValue) -> bool:
    return isinstance(value.type, MemRefType)


def _all(code: TaskBuilder, conditions: Iterable[SSAValue]) -> SSAValue:
    return reduce(lambda left, right: code.apply("arith.andi", left, right), conditions)


def _within(code: TaskBuilder, offset: Number, count: Number, length: Number) -> SSAValue:
    """`offset + count <= length`. Unsigned, so that a negative number is too large."""
    offset, count, length = map(code.index, (offset, count, length))
    room = code.compute("subi", length, offset)
    return _all(code, [code.compare("ule", offset, length), code.compare("ule", count, room)])


def _lanes_within(code: TaskBuilder, offsets: SSAValue, mask: SSAValue, length: Number) -> SSAValue:
    ends = code.integers(length, 0, lanes_of(offsets.type))
    strays = code.apply("arith.andi", mask, code.compare("uge", offsets, ends))
    return code.compare("eq", code.across_lanes("umax", strays), code.constant(0, builtin.i1))


class _Checks:
    """Guards the accesses of one function, which is given the length of each of its memrefs."""

    def __init__(self, function: func.FuncOp, checked: set[str]) -> None:
        self.function, self.checked = function, checked
        self.lengths: dict[SSAValue, Number] = {}

    def take_lengths(self) -> None:
        """Add them as arguments right after the memrefs, as a task's range must stay last."""
        block = self.function.body.block
        memories = list(filter(_is_memref, block.args))
        first = memories[-1].index + 1 if memories else 0
        for position, memory in enumerate(memories, first):
            self.lengths[memory] = length = block.insert_arg(INDEX, position)
            length.name_hint = "length"
        if (marks := self.function.arg_attrs) is not None:
            blank = [DictionaryAttr({})] * len(memories)
            self.function.arg_attrs = ArrayAttr([*marks.data[:first], *blank, *marks.data[first:]])
        self.function.update_function_type()

    def add(self) -> None:
        for op in list(self.function.body.walk()):
            code = builder_before(op, TaskBuilder)
            if isinstance(op, memref.AllocaOp):
                self._scratch(code, op)
            elif any(map(_is_memref, op.results)):
                raise refuse(op, "a memref must be an argument or a memref.alloca")
            elif isinstance(op, scf.ForOp):
                self._steps_forward(code, op)
            elif (is_safe := self._condition(code, op)) is not None:
                self._guard(code, op, is_safe)

    def _steps_forward(self, code: TaskBuilder, op: scf.ForOp) -> None:
        """A loop that would never end is skipped."""
        is_forward = code.compare("sgt", op.step, code.constant_like(0, op.step))
        code.either(is_forward, lambda _: (), lambda c: _fail(c, "a loop's step is not positive"))
        op.operands[1] = code.select(is_forward, op.ub, op.lb)

    def _scratch(self, code: TaskBuilder, op: memref.AllocaOp) -> None:
        self.lengths[op.memref] = count = (op.dynamic_sizes or (*op.memref.type.get_shape(), 1))[0]
        if isinstance(count, int) and count > MOST_SCRATCH:
            raise refuse(op, f"scratch of {count} elements is too large")
        if not isinstance(count, int):
            is_sane = code.compare("ule", count, code.index(MOST_SCRATCH))
            code.either(is_sane, lambda _: (), lambda c: _fail(c, "scratch has a negative size"))
            self.lengths[op.memref] = op.operands[0] = code.select(is_sane, count, code.index(0))

    def _length(self, op: Operation, memory: SSAValue) -> Number:
        if memory not in self.lengths or memory.type.get_num_dims() != 1:  # pyright: ignore[reportAttributeAccessIssue]
            raise refuse(op, "a memref must have one dimension, and be an argument or scratch")
        return self.lengths[memory]

    def _condition(self, code: TaskBuilder, op: Operation) -> SSAValue | None:
        """Whether the op stays within its memory. None if it needs no guard."""
        operands = list(op.operands)
        lengths = [self._length(op, memory) for memory in filter(_is_memref, operands)]
        if not lengths:
            return None
        match op:
            case memref.LoadOp() | vector.LoadOp():
                return _within(code, operands[1], _elements(op, op.results[0]), *lengths)
            case memref.StoreOp() | vector.StoreOp():
                op.properties.pop("nontemporal", None)  # It would trust the alignment.
                return _within(code, operands[2], _elements(op, operands[0]), *lengths)
            case vector.MaskedLoadOp() | vector.MaskedStoreOp():
                offsets = code.integers(operands[1], 1, _elements(op, operands[2]))
                return _lanes_within(code, offsets, operands[2], *lengths)
            case simd.GatherOp() | simd.ScatterOp():
                return _lanes_within(code, operands[1], operands[2], *lengths)
            case GemmOp():
                return _matrices_within(code, op, lengths)
            case InvokeOp():
                offsets = [operands[n + 1] for n, x in enumerate(operands) if _is_memref(x)]
                rests = [code.index(code.subtract(n, at)) for n, at in zip(lengths, offsets)]
                self._pass_on(op, op.callee.string_value(), rests, 2)
                return _all(code, (_within(code, at, 0, n) for n, at in zip(lengths, offsets)))
            case func.CallOp():
                self._pass_on(op, op.callee.string_value(), list(map(code.index, lengths)), 1)
        return None

    def _pass_on(self, op: Operation, callee: str, lengths: Values, gap: int) -> None:
        """Give a checked callee the lengths, `gap` operands after the last memref."""
        if callee in self.checked:
            first = max(n for n, x in enumerate(op.operands) if _is_memref(x)) + gap
            op.operands = [*op.operands[:first], *lengths, *op.operands[first:]]

    def _guard(self, code: TaskBuilder, op: Operation, is_safe: SSAValue) -> None:
        """Run the op only if it is safe. Otherwise note the failure, and go on with zeros."""
        copy = op.clone()

        def instead(code: TaskBuilder) -> Values:
            _fail(code, f"{op.name} is out of bounds")
            return [_zero(code, op, result) for result in op.results]

        results = code.either(is_safe, lambda code: code.insert(copy).results, instead)
        Rewriter.replace_op(op, (), results)


def _fail(code: TaskBuilder, message: str) -> Values:
    code.create(FailOp, message=StringAttr(message))
    return ()


def _zero(code: TaskBuilder, op: Operation, like: SSAValue) -> SSAValue:
    element = get_element_type_or_self(like.type)
    if not (simd.is_float(element) or isinstance(element, builtin.IntegerType)):
        raise refuse(op, f"a memref of {element} cannot be read; use f32, f64 or integers")
    return code.constant_like(0, like)


def _elements(op: Operation, value: SSAValue) -> int:
    if isinstance(value.type, builtin.VectorType) and value.type.get_num_dims() != 1:
        raise refuse(op, "a vector must have one dimension")
    return lanes_of(value.type) or 1


def _matrices_within(code: TaskBuilder, op: GemmOp, lengths: Sequence[Number]) -> SSAValue:
    m, n, k = op.inputs[9:]
    shapes = [(m, k), (k, n), (m, n)]
    numbers = [m, n, k, *op.inputs[2:9:3]]
    conditions = [code.compare("ult", number, code.index(2**31)) for number in numbers]
    for position, is_flipped in enumerate((*op.transposed.data, False)):
        offset, leading = op.inputs[3 * position + 1 : 3 * position + 3]
        rows, columns = shapes[position][:: -1 if is_flipped else 1]
        span = code.index(code.add(code.multiply(code.subtract(rows, 1), leading), columns))
        is_empty = code.compare("eq", code.compute("muli", rows, columns), code.index(0))
        fits = _within(code, offset, span, lengths[position])
        conditions.append(code.apply("arith.ori", is_empty, fits))
        conditions.append(code.compare("uge", leading, code.compute("maxui", columns, 1)))
    return _all(code, conditions)


def _refuse_recursion(functions: dict[str, func.FuncOp]) -> None:
    def calls_of(function: func.FuncOp) -> dict[func.FuncOp, Operation]:
        calls = (op for op in function.walk() if "callee" in op.properties)
        return {functions[x]: op for op in calls for x in called_symbols(op) if x in functions}

    callees_first(functions.values(), calls_of)


@dataclass(frozen=True)
class CheckBoundsPass(ModulePass):
    """Makes hand-written task and core functions, and `chunk.launch`, check their bounds.

    A function on memrefs is also passed their lengths, and an access outside them ends the call
    with an IndexError. A `chunk.launch` requires buffers that hold its chunks, whatever the
    symbols' values. The pipelines run it before they make such code, so theirs pays nothing.
    """

    name = "kernel-check-bounds"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        defined = (symbol for symbol in op.ops if isinstance(symbol, func.FuncOp))
        functions = {f.sym_name.data: f for f in defined if len(f.body.blocks) == 1}
        _refuse_recursion(functions)
        checked = {
            name
            for name, function in functions.items()
            if any(map(_is_memref, function.args))
            or any(isinstance(nested, memref.AllocaOp) for nested in function.walk())
        }
        for call in list(op.walk()):
            if isinstance(call, chunk.LaunchOp):
                builder_before(call, KernelBuilder).require(call.requirements())
            elif isinstance(call, LaunchOp) and call.callee.string_value() in checked:
                lengths = (product(shape_of(buffer)) for buffer in call.inputs)
                call.sizes = ExtentsAttr((*lengths, *call.sizes.data))
            elif isinstance(call, ApplyOp) and call.callee.string_value() in checked:
                call.sizes = ExtentsAttr((*map(product, call.core_shapes()), *call.numbers()))
        for name in sorted(checked):
            checks = _Checks(functions[name], checked)
            checks.take_lengths()
            checks.add()
