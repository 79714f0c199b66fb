"""Has numba compile a core, and gives it the interface that `kernel.apply` calls."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted

from ...dialects.support.cores import CoreSignature, Dims
from ...dialects.support.dtypes import DType, compiles, is_half
from ...runtime.numba_support import (
    GENERATOR,
    WORD,
    CoreEmitter,
    NumbaType,
    Overload,
    Typed,
    element_dtype,
    is_enabled,
    parts_of,
    with_compiler_lock,
    without_wrappers,
)
from .core import GENERATOR_FIELDS, ArgumentKind, Core
from .options import Options
from .source import portable


def _unannotated(function: FunctionType) -> FunctionType:
    """numba would evaluate the annotations, which may name what exists only for a type checker."""
    parts = (function.__name__, function.__defaults__, function.__closure__)
    copy = FunctionType(function.__code__, function.__globals__, *parts)
    copy.__qualname__, copy.__module__ = function.__qualname__, function.__module__
    return copy


def dispatcher_for(function: Any) -> Any:
    """Division and indices follow NumPy, unless the user has applied `numba.njit` already."""
    if not is_enabled():
        raise RuntimeError("mw.vectorize needs numba's compiler, which NUMBA_DISABLE_JIT turns off")
    if is_jitted(function):
        return function
    return without_wrappers(_unannotated(function), error_model="numpy", boundscheck=True)


@without_wrappers
def _store_array(target: Any, value: Any) -> None:
    """The value may be a view of the target."""
    if value.shape != target.shape:
        raise ValueError("the core returned an array that does not have the output's core shape")
    source, flat = value.flat, target.flat
    for at in range(target.size):
        flat[at] = source[at]


@without_wrappers
def _store_copy(target: Any, value: Any) -> None:
    _store_array(target, value.copy())


def _check_dtype(dtype: DType, what: str) -> DType:
    if not compiles(dtype) or is_half(dtype):
        raise TypeError(f"{what} has dtype {dtype}, which a core cannot use")
    return dtype


def _inputs(options: Options, kinds: Sequence[ArgumentKind]) -> tuple[Dims, ...]:
    stated, inputs = iter(options.signature.inputs if options.signature else ()), list[Dims]()
    for number, kind in enumerate(kinds):
        _check_dtype(kind.dtype, f"input {number} of {options.name}")
        dims = () if number in options.whole else next(stated, ())
        if kind.is_generator and dims:
            raise TypeError(
                f"input {number} of {options.name} is a Generator, which has no core dimensions"
            )
        rank = kind.whole_rank
        inputs.append(dims if rank is None else tuple(f"_{number}_{axis}" for axis in range(rank)))
    return tuple(inputs)


def _array_type(dtype: DType, rank: int, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(dtype), max(rank, 1), "C", readonly=readonly)


def _input_type(kind: ArgumentKind, dims: Dims, is_overwritten: bool) -> Any:
    if kind.is_generator:
        return GENERATOR
    if not dims:
        return numba.from_dtype(kind.dtype)
    return _array_type(kind.dtype, len(dims), readonly=not is_overwritten)


def _returned(options: Options, returned: Any) -> tuple[tuple[Dims, ...], list[DType]]:
    """The outputs' core dimensions and dtypes, from the type of what the core returns."""
    parts: list[Any] = parts_of(returned)
    outputs = ((),) * len(parts) if options.signature is None else options.signature.outputs
    if len(parts) != len(outputs) or not parts:
        raise TypeError(f"{options.name} returns {len(parts)} values for {len(outputs)} outputs")
    dtypes: list[DType] = []
    for number, (literal, dims) in enumerate(zip(parts, outputs)):
        part: Any = types.unliteral(literal)
        is_array = isinstance(part, types.Array) and part.ndim == len(dims) > 0
        if not is_array and (dims or not isinstance(part, types.Number | types.Boolean)):
            wanted = f"an array of {len(dims)} dimensions" if dims else "a number"
            raise TypeError(
                f"{options.name} returns {part} for output {number}, which must be {wanted}"
            )
        dtypes.append(element_dtype(part))
    return outputs, dtypes


def _output_dtypes(
    options: Options, kinds: Sequence[ArgumentKind], natural: Sequence[DType]
) -> tuple[DType, ...]:
    options.per_output(len(natural))
    dtypes = list(options.otypes or natural)
    for output, source in options.in_place:
        if options.otypes is None and (
            options.fills_outputs or np.can_cast(dtypes[output], kinds[source].dtype, "same_kind")
        ):
            dtypes[output] = kinds[source].dtype
        if dtypes[output] != kinds[source].dtype:
            raise TypeError(
                f"output {output} is {dtypes[output]}, and cannot overwrite input {source}, "
                f"which is {kinds[source].dtype}"
            )
    return tuple(
        _check_dtype(dtype, f"output {n} of {options.name}") for n, dtype in enumerate(dtypes)
    )


def _source(core: Core, main: Overload, given: Sequence[NumbaType]) -> str:
    """`@core` calls numba's function on arguments of the `given` types, and stores its results."""
    signature = core.signature
    emit = CoreEmitter(main, len(signature.operands), len(signature.names))
    extents = dict(zip(signature.names, emit.extents))

    def argument(type_: NumbaType, pointer: Any, dims: Dims) -> Typed:
        if type_ == GENERATOR:
            return Typed(type_, emit.generator(pointer, GENERATOR_FIELDS))
        if not isinstance(type_, types.Array):
            return Typed(type_, emit.load(type_, pointer))
        shape = [WORD(dim) if isinstance(dim, int) else extents[dim] for dim in dims or (1,)]
        return Typed(type_, emit.array(type_, pointer, shape))

    with emit.body():
        for extent in emit.extents:  # So that LLVM can drop the checks of more indices.
            emit.builder.assume(emit.builder.icmp_signed(">=", extent, WORD(0)))
        result = emit.call(main, *map(argument, given, emit.pointers, signature.operands))
        parts = () if core.options.fills_outputs else emit.unpack(result)
        outputs = emit.pointers[len(core.kinds) :]
        for part, pointer, dtype, dims in zip(parts, outputs, core.dtypes, signature.outputs):
            if dims:
                target = argument(_array_type(dtype, len(dims)), pointer, dims)
                store = _store_copy if core.options.in_place else _store_array
                emit.call(Overload(store, (target.type, part.type)), target, part, held=result)
            else:
                element = numba.from_dtype(dtype)
                emit.store(element, emit.cast(part, element), pointer)
        emit.release(result)
    return portable(emit.llvm_ir())


@with_compiler_lock
def compile_core(dispatcher: Any, options: Options, kinds: tuple[ArgumentKind, ...]) -> Core:
    inputs, overwritten = _inputs(options, kinds), {source for _, source in options.in_place}
    given = [_input_type(kind, inputs[n], n in overwritten) for n, kind in enumerate(kinds)]
    if options.fills_outputs:
        assert options.signature is not None
        outputs = options.signature.outputs
        batched = [kind.dtype for kind in kinds if kind.whole_rank is None] or [np.float64]
        dtypes = _output_dtypes(options, kinds, [np.result_type(*batched)] * len(outputs))
        given += [_array_type(dtype, len(dims)) for dtype, dims in zip(dtypes, outputs)]
        compiled, gives_tuple = Overload(dispatcher, given), len(outputs) > 1
    else:
        compiled = Overload(dispatcher, given)
        outputs, natural = _returned(options, compiled.return_type)
        dtypes = _output_dtypes(options, kinds, natural)
        gives_tuple = isinstance(compiled.return_type, types.BaseTuple)
    core = Core(options, kinds, CoreSignature(inputs, outputs), dtypes, gives_tuple, "")
    for output, source in options.in_place:
        if outputs[output] != inputs[source]:
            raise ValueError(
                f"output {output} needs the core dimensions of input {source} to overwrite it"
            )
    core.source = _source(core, compiled, given)
    return core
