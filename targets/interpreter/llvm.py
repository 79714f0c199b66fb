"""Runs functions of the `llvm` dialect an op at a time, on the process's real memory.

A pointer is its address, as a 64-bit integer. Functions that the module only declares, such as
the runtime's, are called natively.
"""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.dialects import builtin, llvm
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects.simd import ops as simd
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import DType
from ...dialects.support.symbols import find_symbol
from ..shards import Array
from .scalars import FUNCTIONS, Function, cast, compare, converted, scalar_dtype, scalar_function

_ARITH_NAMES = dict(
    word.partition("=")[::2]
    for word in (
        "add=addi sub=subi mul=muli udiv=divui urem=remui sdiv=divsi srem=remsi and=andi or=ori "
        "xor=xori shl=shli ashr=shrsi lshr=shrui fadd=addf fsub=subf fmul=mulf fdiv=divf fneg=negf "
        "smax=maxsi smin=minsi umax=maxui umin=minui maximum=maximumf minimum=minimumf fabs=absf "
        "fmaximum=maximumf fminimum=minimumf maxnum=maxnumf minnum=minnumf abs=absi"
    ).split()
)
"""For instructions and intrinsics that `arith` or `math` has under another name."""

_CASTS = (*simd.CONVERSIONS, "ptrtoint")


def _memory(address: Any, dtype: DType, count: int = 1) -> Array:
    raw: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(int(address))
    return np.frombuffer(raw, dtype)


def _store(value: Array, address: Array) -> None:
    _memory(address, value.dtype, value.size)[:] = value


def _lane_addresses(pointer: Array, like: Array) -> Array:
    return pointer if pointer.ndim else pointer + like.itemsize * np.arange(like.size)


def _masked_load(pointer: Array, _: Array, mask: Array, fill: Array) -> Array:
    loaded = fill.copy()
    loaded[mask] = [_memory(at, fill.dtype)[0] for at in _lane_addresses(pointer, fill)[mask]]
    return loaded


def _masked_store(value: Array, pointer: Array, _: Array, mask: Array) -> None:
    for element, address in zip(value[mask], _lane_addresses(pointer, value)[mask]):
        _store(element, address)


def _saturated(number: int) -> int:
    return min(max(number, -(2**63)), 2**63 - 1)


_INTRINSICS: dict[str, Function] = {
    **dict.fromkeys(("masked.load", "masked.gather"), _masked_load),
    **dict.fromkeys(("masked.store", "masked.scatter"), _masked_store),
    "memmove": lambda target, source, size, _: ctypes.memmove(int(target), int(source), int(size)),
    "prefetch": lambda *_: None,
    "sadd.sat": lambda x, y: _saturated(int(x) + int(y)),
    "smul.fix.sat": lambda x, y, _: _saturated(int(x) * int(y)),
}


def _intrinsic(name: str) -> Function | None:
    name = re.sub(r"^llvm\.|\.(v\d+)?[ifp]\d+", "", name)
    step = name.removeprefix("vector.reduce.")
    function = _INTRINSICS.get(name) or FUNCTIONS.get(_ARITH_NAMES.get(step, step))
    if function is None or step == name:
        return function

    def across_lanes(*operands: Array) -> Array:
        total, *lanes = map(np.asarray, np.hstack(operands))
        for lane in lanes:
            total = converted(function(total, lane), lane.dtype)
        return total

    return across_lanes


def _fail(error: Exception) -> None:
    raise error


def _inserted(vector: Array, element: Array, lane: Array) -> Array:
    return np.where(np.arange(vector.size) == lane, element, vector)


def c_function_type(type_: llvm.LLVMFunctionType) -> Any:
    def c_type(scalar: Attribute) -> Any:
        return np.ctypeslib.as_ctypes_type(scalar_dtype(scalar))

    output = None if isinstance(type_.output, llvm.LLVMVoidType) else c_type(type_.output)
    return ctypes.CFUNCTYPE(output, *map(c_type, type_.inputs))


class LLVMInterpreter:
    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        """Of the module's functions and globals, which the caller fills in."""
        self.meaning = cache(self._meaning)

    def call(self, function: llvm.FuncOp, arguments: Sequence[Any]) -> Any:
        block = function.body.first_block
        if block is None:
            native = c_function_type(function.function_type)(self.addresses[function.sym_name.data])
            return native(*(argument.item() for argument in arguments))
        known: dict[SSAValue, Any] = {}
        stack: list[Array] = []  # Keeps what `alloca` has given, until the function returns.
        while True:
            known.update(
                (x, converted(y, scalar_dtype(x.type))) for x, y in zip(block.args, arguments)
            )
            for op in block.ops:
                operands = [known[operand] for operand in op.operands]
                if isinstance(op, llvm.ReturnOp):
                    return next(iter(operands), None)
                if isinstance(op, llvm.BrOp):
                    block, arguments = op.successor, operands
                elif isinstance(op, llvm.CondBrOp):
                    passed = op.then_arguments if operands[0] else op.else_arguments
                    block, arguments = (
                        op.successors[int(not operands[0])],
                        [known[x] for x in passed],
                    )
                elif isinstance(op, llvm.AllocaOp):
                    stack.append(np.zeros(operands[0] + 1, np.int64))
                    known[op.res] = np.asarray(stack[-1].ctypes.data)
                else:
                    meaning, dtype = self.meaning(op)
                    result = meaning(*operands)
                    if dtype is not None:
                        known[op.results[0]] = converted(result, dtype)

    def check(self, function: llvm.FuncOp) -> None:
        """Refuse an op without a meaning before anything runs."""
        for op in (op for block in function.body.blocks for op in block.ops):
            if not isinstance(op, llvm.ReturnOp | llvm.BrOp | llvm.CondBrOp | llvm.AllocaOp):
                self.meaning(op)

    def _meaning(self, op: Operation) -> tuple[Function, DType | None]:
        if (function := self._function(op)) is None:
            raise refuse(op, f"the interpreter cannot run this {op.name}")
        return function, scalar_dtype(op.results[0].type) if op.results else None

    def _function(self, op: Operation) -> Callable[..., Any] | None:
        name, type_ = op.name.removeprefix("llvm."), next(iter(op.result_types), builtin.i64)
        dtype, lanes = scalar_dtype(type_), simd.lanes_of(type_)
        shape = () if lanes is None else (lanes,)
        match op:
            case llvm.ConstantOp(value=builtin.DenseIntOrFPElementsAttr() as numbers):
                return numbers.get_values
            case llvm.ConstantOp(value=builtin.IntegerAttr() | builtin.FloatAttr() as number):
                return lambda: number.value.data
            case llvm.UndefOp() | llvm.ZeroOp():
                return lambda: np.zeros(shape, dtype)
            case llvm.AddressOfOp():
                return lambda: self.addresses[op.global_name.string_value()]
            case llvm.GEPOp() if list(op.rawConstantIndices.iter_values()) == [
                llvm.GEP_USE_SSA_VAL
            ]:
                size = scalar_dtype(op.elem_type).itemsize * (simd.lanes_of(op.elem_type) or 1)
                return lambda pointer, offset: pointer + size * offset.astype(np.int64)
            case llvm.LoadOp():
                return lambda pointer: _memory(pointer, dtype, lanes or 1).reshape(shape).copy()
            case llvm.UnreachableOp():
                return partial(_fail, refuse(op, "llvm.unreachable was reached"))
            case llvm.StoreOp():
                return _store
            case llvm.ICmpOp():
                predicate = llvm.ICmpPredicateFlag.from_int(op.predicate.value.data).value
                return lambda x, y: compare(predicate, x, y)
            case llvm.FCmpOp():
                predicate = llvm.FCmpPredicateFlag.from_int(op.predicate.value.data).value
                return lambda x, y: compare(predicate.lstrip("_"), x, y)
            case llvm.InsertElementOp():
                return _inserted
            case llvm.ShuffleVectorOp():
                mask = np.array(op.mask.get_values())
                return lambda x, y: np.concatenate([x, y])[mask]
            case simd.LaneOp():
                return lambda vector, lane: vector[lane]
            case llvm.CallIntrinsicOp():
                return _intrinsic(op.intrin.data)
            case llvm.CallOp(callee=builtin.SymbolRefAttr() as symbol):
                callee: Any = find_symbol(op, symbol)
                return lambda *operands: self.call(callee, operands)
            case _ if name in _CASTS:
                return cast(name, dtype)
            case _:
                return scalar_function(op) or FUNCTIONS.get(_ARITH_NAMES.get(name, name))
