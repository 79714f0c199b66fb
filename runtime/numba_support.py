"""All that depends on numba's internals. Other modules use only its public names.

A core is the function that `mw.vectorize` applies to each element of a batch. This module lets the
front end compile one and generate code around it, and lets the runtime link and run the result.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import callconv, cgutils, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment, lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic, is_jitted
from numba.np.numpy_support import as_dtype

from ..dialects.support.abi import UNRECORDED
from ..dialects.support.errors import CompileError, Location

F = TypeVar("F", bound=Callable[..., Any])
NumbaType = Any
Value = Any
"""An instance of `numba.types.Type`, and an `llvmlite.ir.Value`. Neither has usable annotations."""

WORD = ir.IntType(64)
COMPILER_LOCK = global_compiler_lock._lock
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_BIT_GENERATOR = types.NumPyRandomBitGeneratorType("bit_generator")
NUMBAS_ENVIRONMENT, ENVIRONMENT = "_ZN08NumbaEnv", "numba.environment."
"""How numba's name, and ours, begins for the variable with one function's Python objects."""
_environments: dict[str, Any] = {}


class Typed(NamedTuple):
    type: NumbaType
    value: Value


def is_enabled() -> bool:
    return not config.DISABLE_JIT  # pyright: ignore[reportAttributeAccessIssue]


def with_compiler_lock(function: F) -> F:
    return global_compiler_lock(function)  # pyright: ignore[reportReturnType]


def without_wrappers(function: F, **options: Any) -> F:
    """Like `numba.njit`, for a function that only compiled code calls."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)  # pyright: ignore


def element_dtype(type_: NumbaType) -> np.dtype[Any]:
    """Of an array or a number."""
    return as_dtype(getattr(type_, "dtype", type_))


def parts_of(type_: NumbaType) -> list[NumbaType]:
    """The types in a tuple, or any other type alone."""
    return list(type_) if issubclass(type(type_), types.BaseTuple) else [type_]


class Overload:
    """A jitted function, compiled for these types. One with stated signatures gives the nearest."""

    def __init__(self, dispatcher: Any, arguments: Sequence[NumbaType]) -> None:
        if dispatcher._can_compile:
            dispatcher.compile(key := tuple(arguments))
        else:
            callee = types.Dispatcher(dispatcher)
            if (found := dispatcher.typingctx.resolve_function_type(callee, arguments, {})) is None:
                raise TypeError(f"{dispatcher.__name__} has no signature for {arguments}")
            key = found.args
        self._compiled = dispatcher.overloads[key]
        self.return_type: NumbaType = self._compiled.signature.return_type


def intrinsic_type(typer: Callable[..., Any]) -> NumbaType:
    """That of a function whose calls `typer` types and generates, as for `numba.extending`."""
    function, context = intrinsic(typer), cast(Any, cpu_target.typing_context)
    context.refresh()
    return context.resolve_value_type(function)


def _generator_field(name: str) -> str:
    return f"fnptr_{name}" if name.startswith("next") else name


class Emitter:
    """Generates code that handles values as numba lays them out."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self.builder = context, builder

    def cast(self, given: Typed, type_: NumbaType) -> Value:
        return self._context.cast(self.builder, given.value, given.type, type_)

    def _pointer_to(self, type_: NumbaType, pointer: Value) -> Value:
        return self.builder.bitcast(pointer, self._context.get_data_type(type_).as_pointer())

    def load(self, type_: NumbaType, pointer: Value) -> Value:
        return self._context.unpack_value(self.builder, type_, self._pointer_to(type_, pointer))

    def store(self, type_: NumbaType, value: Value, pointer: Value) -> None:
        self._context.pack_value(self.builder, type_, value, self._pointer_to(type_, pointer))

    def on_stack(self, type_: NumbaType, values: Sequence[Value], least: int = 1) -> Value:
        """A pointer to these numbers, with space for at least `least` of them."""
        element = self._context.get_data_type(type_)
        table = cgutils.alloca_once(self.builder, element, max(len(values), least))
        for at, value in enumerate(values):
            self.store(type_, value, self.builder.gep(table, [WORD(at)]))
        return table

    def address(self, address: int) -> Value:
        """One of this process. numba will not cache code that has it."""
        return self._context.add_dynamic_addr(self.builder, address, "meshwright")

    def pack(self, type_: NumbaType, values: Sequence[Value]) -> Typed:
        return Typed(type_, self._context.make_tuple(self.builder, type_, values))

    def unpack(self, given: Typed) -> list[Typed]:
        """The items of a tuple, or any other value alone."""
        if not isinstance(given.type, types.BaseTuple):
            return [given]
        values = cgutils.unpack_tuple(self.builder, given.value)
        return list(map(Typed, parts_of(given.type), values))

    def dtype(self, element: NumbaType) -> Typed:
        return Typed(types.NumberClass(element), self._context.get_dummy_value())

    def array(self, type_: NumbaType, data: Value, shape: Sequence[Value]) -> Value:
        """A dense one, which does not own its memory."""
        context, builder = self._context, self.builder
        strides: list[Value] = [WORD(context.get_abi_sizeof(context.get_data_type(type_.dtype)))]
        for extent in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], extent))
        array = context.make_array(type_)(context, builder)
        data = self._pointer_to(type_.dtype, data)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    def data_and_shape(self, array: Typed) -> tuple[Value, list[Value]]:
        fields = self._context.make_array(array.type)(self._context, self.builder, array.value)
        return fields.data, cgutils.unpack_tuple(self.builder, fields.shape)

    def generator(self, words: Value, fields: Sequence[str]) -> Value:
        """The `np.random.Generator` whose bit generator has these fields, in an array of words."""
        bits = self._context.make_helper(self.builder, _BIT_GENERATOR)
        words = self._pointer_to(types.uintp, words)
        for at, name in enumerate(map(_generator_field, fields)):
            setattr(bits, name, self.builder.load(self.builder.gep(words, [WORD(at)])))
        generator = self._context.make_helper(self.builder, GENERATOR)
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    def generator_words(self, given: Typed, fields: Sequence[str]) -> list[Value]:
        generator = self._context.make_helper(self.builder, *given)
        bits = self._context.make_helper(self.builder, _BIT_GENERATOR, generator.bit_generator)
        return [getattr(bits, _generator_field(name)) for name in fields]

    def retain(self, given: Typed) -> None:
        self._context.nrt.incref(self.builder, *given)

    def release(self, given: Typed) -> None:
        self._context.nrt.decref(self.builder, *given)

    def call_python(self, function: Any, result: NumbaType, *arguments: Typed) -> Typed:
        """Compile a Python function, and call it."""
        signature, values = result(*(x.type for x in arguments)), [x.value for x in arguments]
        value = self._context.compile_internal(self.builder, function, signature, values)
        return Typed(result, value)

    def throw(self, kind: type, message: str) -> None:
        """Leave the function with a new exception."""
        self._context.call_conv.return_user_exc(self.builder, kind, (message,))

    def propagate(self, record: Value) -> None:
        """Leave the function with the exception whose record lies at this address."""
        convention, builder = self._context.call_conv, self.builder
        pointer = builder.inttoptr(record, callconv.excinfo_ptr_t)
        status = convention._get_return_status(builder, callconv.RETCODE_USEREXC, pointer)
        convention.return_status_propagate(builder, status)


class CoreEmitter(Emitter):
    """Defines `i64 @core(pointers..., extents...)`. It gives 0, or an exception's record."""

    def __init__(self, main: Overload, pointers: int, extents: int) -> None:
        context = main._compiled.target_context
        self._library = context.codegen().create_library("core")
        self._module = self._library.create_ir_module("core")
        type_ = ir.FunctionType(WORD, [cgutils.voidptr_t] * pointers + [WORD] * extents)
        function = ir.Function(self._module, type_, "core")
        self.pointers, self.extents = function.args[:pointers], function.args[pointers:]
        super().__init__(context, ir.IRBuilder(function.append_basic_block()))

    @contextmanager
    def body(self) -> Iterator[None]:
        with self._context.push_code_library(self._library):
            yield
            self.builder.ret(WORD(0))
            self._library.add_ir_module(self._module)
            self._library.finalize()

    def call(self, callee: Overload, *arguments: Typed, held: Typed | None = None) -> Typed:
        """If the callee raises, `held` is released and the core fails."""
        compiled, builder = callee._compiled, self.builder
        self._library.add_linking_library(compiled.library)
        values = list(map(self.cast, arguments, compiled.signature.args))
        status, result = self._context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            if held is not None:
                self.release(held)
            record = builder.ptrtoint(status.excinfoptr, WORD)
            builder.ret(builder.select(status.is_user_exc, record, WORD(UNRECORDED)))
        return Typed(callee.return_type, result)

    def llvm_ir(self) -> str:
        """Once the body has ended, with all that it calls."""
        return self._library.get_llvm_str()


def offer_environment(name: str, numbas_name: str) -> None:
    """Let cores find one of numba's environments under our name for it."""
    if (environment := lookup_environment(numbas_name)) is not None:
        _environments.setdefault(name, ctypes.py_object(environment))


@cache
def _target_context() -> Any:
    context: Any = cpu_target.target_context
    context.refresh()
    rtsys.initialize(context)
    return context


def numba_address(name: str) -> int:
    """Zero if numba does not define the symbol."""
    engine = _target_context().codegen()._engine
    if name.startswith(ENVIRONMENT):
        # A core from a file has lost its own. An empty one serves for exceptions with numbers.
        return ctypes.addressof(_environments.setdefault(name, ctypes.py_object(Environment({}))))
    return binding.address_of_symbol(name) or engine.get_function_address(name) or 0


@intrinsic
def _raise_record(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        with builder.if_then(builder.icmp_unsigned("!=", arguments[0], WORD(0))):
            Emitter(context, builder).propagate(arguments[0])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@numba.njit
def _reraise(record: int) -> None:
    _raise_record(record)  # pyright: ignore[reportCallIssue]


def raised_by_core(record: int, message: str, location: Location | None) -> BaseException:
    """The core's own exception. Its cause gives the place of the call."""
    try:
        if is_jitted(_reraise):  # It is not under NUMBA_DISABLE_JIT.
            _reraise(record)
    except BaseException as error:
        error.__cause__ = CompileError(message, location)
        return error.with_traceback(None)
    return ValueError(CompileError(message, location))
