"""Has numba compile a core, and gives it the interface that `kernel.apply` calls."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.np import numpy_support

from ...dialects.support.abi import UNRECORDED
from ...dialects.support.cores import CoreSignature, Dims
from ...dialects.support.dtypes import DType, compiles, is_half
from .core import GENERATOR_FIELDS, ArgumentKind, Core
from .options import Options
from .source import portable

WORD = ir.IntType(64)
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _unannotated(function: FunctionType) -> FunctionType:
    """numba would evaluate the annotations, which may name what exists only for a type checker."""
    parts = (function.__name__, function.__defaults__, function.__closure__)
    copy = FunctionType(function.__code__, function.__globals__, *parts)
    copy.__qualname__, copy.__module__ = function.__qualname__, function.__module__
    return copy


def dispatcher_for(function: Any) -> Any:
    """Division and indices follow NumPy, unless the user has applied `numba.njit` already."""
    if config.DISABLE_JIT:  # pyright: ignore[reportAttributeAccessIssue]
        raise RuntimeError("mw.vectorize needs numba's compiler, which NUMBA_DISABLE_JIT turns off")
    if isinstance(function, Dispatcher):
        return function
    return numba.njit(error_model="numpy", boundscheck=True, **_INTERNAL)(_unannotated(function))


@numba.njit(**_INTERNAL)
def _store_array(target: Any, value: Any) -> None:
    """The value may be a view of the target."""
    if value.shape != target.shape:
        raise ValueError("the core returned an array that does not have the output's core shape")
    source, flat = value.flat, target.flat
    for at in range(target.size):
        flat[at] = source[at]


@numba.njit(**_INTERNAL)
def _store_copy(target: Any, value: Any) -> None:
    _store_array(target, value.copy())


def parts_of(type_: Any) -> list[Any]:
    """The types in a tuple, or any other type alone."""
    is_tuple = issubclass(type(type_), types.BaseTuple)
    return list(type_) if is_tuple else [type_]


def unpacked(builder: Any, type_: Any, value: Any) -> list[tuple[Any, Any]]:
    is_tuple = isinstance(type_, types.BaseTuple)
    return list(zip(parts_of(type_), cgutils.unpack_tuple(builder, value) if is_tuple else [value]))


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
    return types.Array(numpy_support.from_dtype(dtype), max(rank, 1), "C", readonly=readonly)


def _input_type(kind: ArgumentKind, dims: Dims, is_overwritten: bool) -> Any:
    if kind.is_generator:
        return types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
    return (
        _array_type(kind.dtype, len(dims), not is_overwritten)
        if dims
        else numpy_support.from_dtype(kind.dtype)
    )


def _compiled(dispatcher: Any, arguments: Sequence[Any]) -> Any:
    """A function with stated signatures converts its arguments to the nearest."""
    if dispatcher._can_compile:
        dispatcher.compile(tuple(arguments))
        return dispatcher.overloads[tuple(arguments)]
    found = dispatcher.typingctx.resolve_function_type(types.Dispatcher(dispatcher), arguments, {})
    if found is None:
        raise TypeError(f"{dispatcher.__name__} has no signature for {arguments}")
    return dispatcher.overloads[found.args]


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
        dtypes.append(numpy_support.as_dtype(getattr(part, "dtype", part)))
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


class _Adapter:
    """Defines `i64 @core(pointers..., extents...)`, which calls numba's function."""

    def __init__(self, compiled: Any, signature: CoreSignature) -> None:
        self.compiled, self.context = compiled, compiled.target_context
        self.library = self.context.codegen().create_library("core")
        self.module = self.library.create_ir_module("core")
        count, names = len(signature.operands), signature.names
        type_ = ir.FunctionType(WORD, [cgutils.voidptr_t] * count + [WORD] * len(names))
        function = ir.Function(self.module, type_, "core")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.pointers, self.extents = function.args[:count], dict(zip(names, function.args[count:]))
        for extent in self.extents.values():  # So that LLVM can drop the checks of more indices.
            self.builder.assume(self.builder.icmp_signed(">=", extent, WORD(0)))

    def _element_pointer(self, number: int, element: Any) -> Any:
        return self.builder.bitcast(
            self.pointers[number], self.context.get_data_type(element).as_pointer()
        )

    def argument(self, number: int, type_: Any, dims: Dims) -> Any:
        context, builder = self.context, self.builder
        if isinstance(type_, types.NumPyRandomGeneratorType):
            bits = cgutils.create_struct_proxy(types.NumPyRandomBitGeneratorType("bit_generator"))(
                context, builder
            )
            words = self._element_pointer(number, types.uintp)
            for at, name in enumerate(GENERATOR_FIELDS):
                setattr(bits, generator_field(name), builder.load(builder.gep(words, [WORD(at)])))
            generator = cgutils.create_struct_proxy(type_)(context, builder)
            generator.bit_generator = bits._getvalue()
            return generator._getvalue()
        if not isinstance(type_, types.Array):
            return context.unpack_value(builder, type_, self._element_pointer(number, type_))
        shape = [WORD(dim) if isinstance(dim, int) else self.extents[dim] for dim in dims or (1,)]
        strides: list[Any] = [WORD(context.get_abi_sizeof(context.get_data_type(type_.dtype)))]
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        array, data = (
            context.make_array(type_)(context, builder),
            self._element_pointer(number, type_.dtype),
        )
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    def call(
        self, compiled: Any, values: Sequence[Any], given: Sequence[Any], cleanup: Any = None
    ) -> Any:
        context, builder = self.context, self.builder
        self.library.add_linking_library(compiled.library)
        values = [
            context.cast(builder, *each) for each in zip(values, given, compiled.signature.args)
        ]
        status, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            if cleanup is not None:
                context.nrt.decref(builder, *cleanup)
            record = builder.ptrtoint(status.excinfoptr, WORD)
            builder.ret(builder.select(status.is_user_exc, record, WORD(UNRECORDED)))
        return result

    def store(self, core: Core, result: Any) -> None:
        context, builder, returned = self.context, self.builder, self.compiled.signature.return_type
        parts = unpacked(builder, returned, result)
        for output, ((type_, value), dtype, dims) in enumerate(
            zip(parts, core.dtypes, core.signature.outputs)
        ):
            number, element = len(core.kinds) + output, numpy_support.from_dtype(dtype)
            if dims:
                given = (_array_type(dtype, len(dims)), type_)
                store = _compiled(_store_copy if core.options.in_place else _store_array, given)
                self.call(
                    store, (self.argument(number, given[0], dims), value), given, (returned, result)
                )
            else:
                value = context.cast(builder, value, type_, element)
                context.pack_value(builder, element, value, self._element_pointer(number, element))

    def finish(self, result: Any) -> str:
        self.context.nrt.decref(self.builder, self.compiled.signature.return_type, result)
        self.builder.ret(WORD(0))
        self.library.add_ir_module(self.module)
        self.library.finalize()
        return portable(self.library.get_llvm_str())


def generator_field(name: str) -> str:
    """Its name in numba's structure."""
    return f"fnptr_{name}" if name.startswith("next") else name


@global_compiler_lock
def compile_core(dispatcher: Any, options: Options, kinds: tuple[ArgumentKind, ...]) -> Core:
    inputs, overwritten = _inputs(options, kinds), {source for _, source in options.in_place}
    given = [
        _input_type(kind, dims, n in overwritten)
        for n, (kind, dims) in enumerate(zip(kinds, inputs))
    ]
    if options.fills_outputs:
        assert options.signature is not None
        outputs = options.signature.outputs
        batched = [kind.dtype for kind in kinds if kind.whole_rank is None] or [np.float64]
        dtypes = _output_dtypes(options, kinds, [np.result_type(*batched)] * len(outputs))
        given += [_array_type(dtype, len(dims)) for dtype, dims in zip(dtypes, outputs)]
        compiled, gives_tuple = _compiled(dispatcher, given), len(outputs) > 1
    else:
        compiled = _compiled(dispatcher, given)
        outputs, natural = _returned(options, compiled.signature.return_type)
        dtypes = _output_dtypes(options, kinds, natural)
        gives_tuple = isinstance(compiled.signature.return_type, types.BaseTuple)
    core = Core(options, kinds, CoreSignature(inputs, outputs), dtypes, gives_tuple, "")
    for output, source in options.in_place:
        if outputs[output] != inputs[source]:
            raise ValueError(
                f"output {output} needs the core dimensions of input {source} to overwrite it"
            )
    adapter = _Adapter(compiled, core.signature)
    with adapter.context.push_code_library(adapter.library):
        values = [
            adapter.argument(n, *pair) for n, pair in enumerate(zip(given, core.signature.operands))
        ]
        result = adapter.call(compiled, values, given)
        if not options.fills_outputs:
            adapter.store(core, result)
        core.source = adapter.finish(result)
    return core
