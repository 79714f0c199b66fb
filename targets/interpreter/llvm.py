"""Runs functions of the `llvm` dialect an op at a time, on the process's real memory.

A pointer is its address, as a 64-bit integer. Functions that the module only declares, such as
the runtime's, are called natively. Only numbers, pointers and vectors of them are modelled.
"""

import ctypes
import re
from collections.abc import Sequence
from functools import partial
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

_ARITH_NAMES = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"f{name}": f"{name}f" for name in ("add", "sub", "mul", "div", "neg", "abs")},
    **{f"s{name}": f"{name}si" for name in ("div", "rem", "max", "min")},
    **{f"u{name}": f"{name}ui" for name in ("div", "rem", "max", "min")},
    **{"ashr": "shrsi", "lshr": "shrui"},
    **{"maximum": "maximumf", "fmaximum": "maximumf", "maxnum": "maxnumf", "maximumnum": "maxnumf"},
    **{"minimum": "minimumf", "fminimum": "minimumf", "minnum": "minnumf", "minimumnum": "minnumf"},
}
"""For instructions and intrinsics that `arith` or `math` has under another name."""

_CASTS = (*simd.CONVERSIONS, "ptrtoint")


def _memory(address: Any, dtype: DType, count: int = 1) -> Array:
    raw: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(int(address))
    return np.frombuffer(raw, dtype)


def _size_in_memory(type_: Attribute) -> int:
    """With its padding. Raises ValueError for a vector of booleans, which LLVM packs into bits."""
    dtype, lanes = scalar_dtype(type_), simd.lanes_of(type_)
    if lanes is not None and dtype.kind == "b":
        raise ValueError(f"it does not know how {type_} lies in memory")
    padded_lanes = 1 if lanes is None else 1 << (lanes - 1).bit_length()
    return dtype.itemsize * padded_lanes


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


def _saturated(number: int, like: Array) -> int:
    limits = np.iinfo(like.dtype)
    return min(max(number, limits.min), limits.max)


_INTRINSICS: dict[str, Function] = {
    **dict.fromkeys(("masked.load", "masked.gather"), _masked_load),
    **dict.fromkeys(("masked.store", "masked.scatter"), _masked_store),
    "memmove": lambda target, source, size, _: ctypes.memmove(int(target), int(source), int(size)),
    "prefetch": lambda *_: None,
    "sadd.sat": lambda x, y: _saturated(int(x) + int(y), x),
    "smul.fix.sat": lambda x, y, scale: _saturated(int(x) * int(y) >> int(scale), x),
    # Their flag only lets LLVM assume that the operand is not zero, or not the least integer.
    "abs": lambda x, _: FUNCTIONS["absi"](x),
    "ctlz": lambda x, _: FUNCTIONS["ctlz"](x),
    "cttz": lambda x, _: FUNCTIONS["cttz"](x),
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
    """None if `ctypes` cannot pass its arguments or its result."""
    outputs = [] if isinstance(type_.output, llvm.LLVMVoidType) else [type_.output]
    types = [*type_.inputs, *outputs]
    is_half = builtin.f16 in types or builtin.bf16 in types
    if type_.is_variadic or is_half or any(map(simd.lanes_of, types)):
        return None
    c_types = [np.ctypeslib.as_ctypes_type(scalar_dtype(scalar)) for scalar in types]
    return ctypes.CFUNCTYPE(c_types.pop() if outputs else None, *c_types)


class LLVMInterpreter:
    """All ranks and threads of a run share one."""

    def __init__(self, module: builtin.ModuleOp) -> None:
        """Refuses an op or a type without a meaning, before anything runs."""
        self.addresses: dict[str, int] = {}
        """Of the module's functions and globals, which the caller fills in."""
        self.errors: list[BaseException] = []
        """Once the caller adds one, every function stops, as it may be waiting for lost results."""
        self._meanings: dict[Operation, tuple[Function, DType | None]] = {}
        for function in (op for op in module.ops if isinstance(op, llvm.FuncOp)):
            for op in function.walk():
                try:
                    self._prepare(op)
                except ValueError as error:
                    reason = f"the interpreter cannot run this {op.name}: {error}"
                    raise refuse(op, reason) from None

    def _prepare(self, op: Operation) -> None:
        if isinstance(op, llvm.FuncOp):
            for argument in (x for block in op.body.blocks for x in block.args):
                scalar_dtype(argument.type)
        elif not isinstance(op, llvm.ReturnOp | llvm.BrOp | llvm.CondBrOp):
            if (function := self._function(op)) is None:
                raise ValueError("it has no meaning in NumPy")
            self._meanings[op] = function, scalar_dtype(op.results[0].type) if op.results else None

    def call(self, function: llvm.FuncOp, arguments: Sequence[Any]) -> Any:
        block = function.body.blocks[0]
        known: dict[SSAValue, Any] = {}
        stack: list[Array] = []  # Keeps what `alloca` has given, until the function returns.
        while not self.errors:
            for argument, value in zip(block.args, arguments):
                known[argument] = converted(value, scalar_dtype(argument.type))
            for op in block.ops:
                operands = [known[operand] for operand in op.operands]
                if isinstance(op, llvm.ReturnOp):
                    return next(iter(operands), None)
                if isinstance(op, llvm.BrOp):
                    block, arguments = op.successor, operands
                elif isinstance(op, llvm.CondBrOp):
                    block = op.then_block if operands[0] else op.else_block
                    passed = op.then_arguments if operands[0] else op.else_arguments
                    arguments = [known[x] for x in passed]
                else:
                    meaning, dtype = self._meanings[op]
                    result = meaning(*operands)
                    if isinstance(op, llvm.AllocaOp):
                        stack.append(result)
                        result = result.ctypes.data
                    if dtype is not None:
                        known[op.results[0]] = converted(result, dtype)
        raise RuntimeError("another thread has failed")

    def _calling(self, callee: Operation | None) -> Function | None:
        if not isinstance(callee, llvm.FuncOp):
            return None
        if callee.body.blocks:
            return lambda *operands: self.call(callee, operands)
        if (type_ := c_function_type(callee.function_type)) is None:
            raise ValueError("it can pass only a fixed number of scalars to native code")
        name = callee.sym_name.data
        return lambda *operands: type_(self.addresses[name])(*(x.item() for x in operands))

    def _function(self, op: Operation) -> Function | None:
        """From the op's operands to its result. An `alloca` gives the memory, not its address."""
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
            case llvm.AllocaOp():
                size = _size_in_memory(op.elem_type)
                return lambda count: np.zeros(int(count) * size + 1, np.uint8)
            case llvm.GEPOp():
                size = _size_in_memory(op.elem_type)
                if list(op.rawConstantIndices.iter_values()) != [llvm.GEP_USE_SSA_VAL]:
                    raise ValueError("it takes only one index, which is a value")
                return lambda pointer, offset: pointer + size * offset.astype(np.int64)
            case llvm.LoadOp():
                _size_in_memory(type_)
                return lambda pointer: _memory(pointer, dtype, lanes or 1).reshape(shape).copy()
            case llvm.StoreOp():
                _size_in_memory(op.value.type)
                return _store
            case llvm.UnreachableOp():
                return partial(_fail, refuse(op, "llvm.unreachable was reached"))
            case llvm.ICmpOp():
                predicate = llvm.ICmpPredicateFlag.from_int(op.predicate.value.data)
                return partial(compare, predicate.value)
            case llvm.FCmpOp():
                predicate = llvm.FCmpPredicateFlag.from_int(op.predicate.value.data)
                return partial(compare, predicate.value.lstrip("_"))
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
                return self._calling(find_symbol(op, symbol))
            case _ if name in _CASTS:
                if simd.lanes_of(op.operands[0].type) != lanes:
                    raise ValueError("it cannot change the number of lanes")
                return cast(name, dtype)
            case _:
                return scalar_function(op) or FUNCTIONS.get(_ARITH_NAMES.get(name, name))
