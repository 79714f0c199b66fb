"""Runs a loop function op by op, before or after any pass: the reference for its machine code.

It is stricter than that code. New memory holds NaN, or -1. An access outside an allocation or an
array argument is an error, and so is a false `loop.assume`. A launch has three ranges, which run
last to first.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, func, math, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.loop import launches
from ...dialects.loop import ops as loop
from ...dialects.loop.exits import NO_SITE, OUT_OF_MEMORY
from ...dialects.simd.builder import TRANSCENDENTAL_OPS
from ...dialects.simd.ops import is_float, lanes_of
from ...dialects.support.building import find_function, refuse
from ...dialects.support.symbols import find_symbol
from ..loop_exit import Exit
from ..shards import Array
from .loop_memory import Memory, vector_function
from .scalars import converted, scalar_dtype, scalar_function

RANGES = 3
TRIPS_OF_A_STRIP = 5
"""Few, so that small tests have several strips."""

_EXACT = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_FROM_C = TRANSCENDENTAL_OPS | {math.FmaOp}
"""On scalars these are the C library's, whose last bit may differ from NumPy's."""


class _State(NamedTuple):
    site: int
    values: tuple[Any, ...]


class _View(NamedTuple):
    memory: Memory
    offset: int
    strides: tuple[int, ...]

    def offsets(self, subscripts: Sequence[Any]) -> Any:
        return self.offset + sum(map(operator.mul, self.strides, subscripts))


class _Leaving(Exception):
    def __init__(self, state: _State, reason: int) -> None:
        self.state, self.reason = state, reason


class _InterpretedExit(Exit):
    __slots__ = ("blocks",)

    blocks: dict[int, Array]

    def _size_of(self, address: int) -> int:
        return self.blocks[address].nbytes


def _c_function(op: Operation, types: Sequence[Attribute], source: Any) -> Callable[..., Any]:
    """`source` is an address, or a name in the C library."""
    kinds = [np.ctypeslib.as_ctypes_type(scalar_dtype(x)) for x in (*op.result_types, *types)]
    try:
        found = (source, ctypes.CDLL(None)) if isinstance(source, str) else source
        function = ctypes.CFUNCTYPE(*kinds)(found)
    except AttributeError:
        raise ValueError(f"the C library has no function {source}") from None
    return lambda *operands: function(*(operand.item() for operand in operands))


def _scalar(number: Any, type_: Attribute) -> Array:
    if not is_float(type_):
        number = np.uint64(int(number) % 2**64)
    return converted(number, scalar_dtype(type_))


class _Run:
    def __init__(self, most_steps: int | None) -> None:
        self.values: dict[SSAValue, Any] = {}
        self.blocks: dict[int, Array] = {}
        """All that has been allocated, by address."""
        self._functions: dict[Operation, Callable[..., Any]] = {}
        self._steps_left = most_steps

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        """Gives the operands of its terminator."""
        values = self.values
        values.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, scf.YieldOp | scf.ConditionOp | launches.YieldOp | func.ReturnOp):
                self._count_step(op)
                return operands
            try:
                if (function := self._functions.get(op)) is None:
                    function = self._functions[op] = self._function_for(op)
                results = function(*operands)
            except ValueError as error:
                raise refuse(op, f"{op.name}: {error}") from None
            values.update(zip(op.results, results if isinstance(results, list) else [results]))
        return []

    def _count_step(self, op: Operation) -> None:
        if self._steps_left is not None:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise refuse(op, "the function takes too long to interpret")

    def _function_for(self, op: Operation) -> Callable[..., Any]:
        if (method := _METHODS.get(type(op))) is not None:
            return partial(method, self, op)
        if isinstance(op, arith.SelectOp) and loop.is_memory_type(op.result.type):
            return lambda condition, chosen, other: chosen if condition else other
        if isinstance(op, loop.ExternalOp):
            compute = _c_function(op, op.operand_types, op.function.data)
        elif type(op) in _FROM_C and lanes_of(type_ := op.result_types[0]) is None:
            suffix = "f" if scalar_dtype(type_).itemsize == 4 else ""
            name = op.name.partition(".")[2].removesuffix("f") + suffix
            compute = _c_function(op, op.operand_types, name)
        elif (compute := vector_function(op) or scalar_function(op)) is None:
            raise ValueError("it cannot be interpreted in a loop function")
        if not op.results:
            return compute
        dtype = scalar_dtype(op.result_types[0])
        return lambda *operands: converted(compute(*operands), dtype)

    # Control flow

    def _for(self, op: scf.ForOp, low: Array, high: Array, step: Array, *carried: Any) -> list[Any]:
        if step <= 0:
            raise ValueError("the step must be positive")
        values = list(carried)
        for counter in range(int(low), int(high), int(step)):
            values = self.block(op.body.block, [np.asarray(counter, low.dtype), *values])
        return values

    def _while(self, op: scf.WhileOp, *carried: Any) -> list[Any]:
        condition, *passed = self.block(op.before_region.block, carried)
        while condition:
            following = self.block(op.after_region.block, passed)
            condition, *passed = self.block(op.before_region.block, following)
        return passed

    def _if(self, op: scf.IfOp, condition: Array) -> list[Any]:
        region = op.regions[0 if condition else 1]
        return self.block(region.block, ()) if region.blocks else []

    def _call(self, op: func.CallOp, *arguments: Any) -> list[Any]:
        if (callee := find_function(op, op.callee)).is_declaration:
            raise ValueError(f"{op.callee} has no body")
        return self.block(callee.body.block, arguments)

    def _parallel(
        self, op: launches.ParallelOp, low: Array, high: Array, work: Array, *initial: Array
    ) -> list[Any]:
        trips = max(int(high) - int(low), 0)
        ends = np.unique([int(low) + trips * n // RANGES for n in range(RANGES + 1)])
        ranges = [list(map(np.asarray, pair)) for pair in pairwise(ends)]
        try:
            partials = [self.block(op.body.block, pair) for pair in reversed(ranges)]
        except _Leaving:
            return [np.asarray(False), *initial]
        totals = list(initial)
        for parts in reversed(partials) if totals else ():
            totals = self.block(op.combiner.block, [*totals, *parts])
        return [np.asarray(True), *totals]

    def _strip(self, op: Operation, state: _State, start: Array, stop: Array, step: Array) -> Array:
        return np.asarray(min(int(stop), int(start) + TRIPS_OF_A_STRIP * int(step)))

    # States and checks

    def _state(self, op: loop.StateOp, *values: Any) -> _State:
        return _State(op.site.data, values)

    def _check(self, op: loop.CheckOp | loop.LeaveOp, state: _State, holds: Any = False) -> None:
        if not holds:
            raise _Leaving(state, op.reason.data)

    def _exact(self, op: loop.ExactOp, state: _State, left: Array, right: Array) -> Array:
        result = _EXACT[op.operation.data](int(left), int(right))
        if not -(2**63) <= result < 2**63:
            raise _Leaving(state, op.reason.data)
        return np.asarray(result, np.int64)

    def _assume(self, op: loop.AssumeOp, value: Array) -> None:
        if not op.bounds.data[0] <= int(value) <= op.bounds.data[1]:
            raise ValueError(f"{value} is not within {list(op.bounds.data)}")

    # Memory

    def _alloc(self, op: loop.AllocOp, state: _State, count: Array) -> Memory:
        dtype = scalar_dtype(op.result.type)
        try:
            block = np.full(int(count) * dtype.itemsize, 0xFF, np.uint8)
        except (MemoryError, ValueError):
            raise _Leaving(state, OUT_OF_MEMORY) from None
        self.blocks[block.ctypes.data] = block
        return Memory(block.ctypes.data, dtype, int(count))

    def _view(self, op: Operation, memory: Memory, offset: Array, *strides: Array) -> _View:
        return _View(memory, int(offset), tuple(map(int, strides)))

    def _load(self, op: Operation, view: _View, *subscripts: Array) -> Array:
        return view.memory.read(view.offsets(subscripts))

    def _store(self, op: Operation, view: _View, *others: Array) -> None:
        view.memory.write(view.offsets(others[:-1]), others[-1])

    def _matmul(
        self, op: Operation, left: _View, right: _View, out: _View, m: Array, n: Array, k: Array
    ) -> None:
        a, b, c = (
            view.offsets(list(np.indices((int(rows), int(columns)))))
            for view, rows, columns in ((left, m, k), (right, k, n), (out, m, n))
        )
        out.memory.write(c, left.memory.read(a) @ right.memory.read(b))

    def _keep(self, op: Operation, memory: Memory) -> Array:
        return np.asarray(memory.address, np.int64)

    def _kept(self, op: loop.KeptOp, address: Array) -> Memory:
        block, dtype = self.blocks.get(int(address)), scalar_dtype(op.result.type)
        return Memory(int(address), dtype, None if block is None else block.size // dtype.itemsize)

    def _draw(self, op: loop.DrawOp, function: Array, *arguments: Array) -> Array:
        number = _c_function(op, op.operand_types[1:], int(function))(*arguments)
        return _scalar(number, op.result.type)


_METHODS: dict[type[Operation], Callable[..., Any]] = {
    **{scf.ForOp: _Run._for, scf.WhileOp: _Run._while, scf.IfOp: _Run._if, func.CallOp: _Run._call},
    **{loop.StateOp: _Run._state, loop.CheckOp: _Run._check, loop.LeaveOp: _Run._check},
    **{loop.ExactOp: _Run._exact, loop.AssumeOp: _Run._assume, loop.AllocOp: _Run._alloc},
    **{loop.ViewOp: _Run._view, loop.LoadOp: _Run._load, loop.StoreOp: _Run._store},
    **{loop.MatmulOp: _Run._matmul, loop.KeepOp: _Run._keep, loop.KeptOp: _Run._kept},
    **{loop.DrawOp: _Run._draw, launches.ParallelOp: _Run._parallel, launches.StripOp: _Run._strip},
    loop.SameOp: lambda run, op, first, second: np.asarray(first.address == second.address),
    **dict.fromkeys((launches.PollOp, launches.ChargeOp), lambda *_: None),
}


def _argument(given: Any, type_: Attribute) -> Any:
    if not loop.is_memory_type(type_):
        return _scalar(given, type_)
    dtype = scalar_dtype(type_)
    if isinstance(given, np.ndarray):
        return Memory(given.ctypes.data, dtype, given.nbytes // dtype.itemsize)
    return Memory(given, dtype)


def interpret_loops(
    module: ModuleOp, arguments: Sequence[Any], name: str = "main", most_steps: int | None = None
) -> Exit:
    """As `LoopCode.run`. A memref may also be given as a dense array, whose bounds are checked.

    It is an error to end more than `most_steps` blocks.
    """
    function = find_symbol(module, name)
    if not isinstance(function, func.FuncOp) or not loop.is_loop_function(function):
        raise refuse(module, f"@{name} is not a loop function")
    run, state, exit_ = _Run(most_steps), _State(NO_SITE, ()), _InterpretedExit()
    exit_.reason, exit_.error, exit_.blocks, exit_._owners = 0, None, run.blocks, {}
    with np.errstate(all="ignore"):
        typed = zip(arguments, function.function_type.inputs, strict=True)
        try:
            run.block(function.body.block, [_argument(given, type_) for given, type_ in typed])
        except _Leaving as leaving:
            state, exit_.reason = leaving.state, leaving.reason
    exit_.site = state.site
    exit_.values = tuple(x.address if isinstance(x, Memory) else x.item() for x in state.values)
    return exit_
