"""Lets code that numba compiles call a vectorised function, without entering Python."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import TypingError, types

from ...dialects.support.abi import EXCEPTIONS, FROM_NUMBA, UNRECORDED
from ...dialects.support.extents import Evaluator, Operator
from ...runtime.executable import Executable
from ...runtime.native.library import support_addresses
from ...runtime.numba_support import (
    GENERATOR,
    WORD,
    Emitter,
    NumbaType,
    Typed,
    element_dtype,
    intrinsic_type,
    parts_of,
)
from ...runtime.thread_pool import share_threads
from .core import GENERATOR_FIELDS, ArgumentKind, Core
from .options import Options
from .program import batch_ranks, general_program, symbols_for
from .shapes import Branches, Length, Shape, solve

CoreFor = Callable[[tuple[ArgumentKind, ...]], Core]


def _instruction(name: str, *predicate: str) -> Callable[..., Any]:
    def method(self: "_Word", other: Any) -> "_Word":
        operand = other.value if isinstance(other, _Word) else self.value.type(int(other))
        return _Word(self.builder, getattr(self.builder, name)(*predicate, self.value, operand))

    return method


class _Word:
    """An integer or a condition of the function under construction, with Python's operators."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __eq__, __ne__, __lt__ = (_instruction("icmp_signed", test) for test in ("==", "!=", "<"))
    __add__, __sub__, __mul__, __div__, __and__ = map(_instruction, "add sub mul sdiv and_".split())
    __radd__, __rmul__, __rand__, __hash__ = __add__, __mul__, __and__, object.__hash__


class _Call(Evaluator[Length], Branches):
    """Generates one call. It also evaluates extents, and is the `Branches` of the checks."""

    def __init__(self, emit: Emitter) -> None:
        super().__init__()
        self.emit, self.builder = emit, emit.builder
        self.symbols: dict[str, Length] = {}
        self._owned: list[Typed] = []

    def constant(self, number: Length) -> _Word:
        return number if isinstance(number, _Word) else _Word(self.builder, WORD(number))

    def symbol(self, name: str) -> _Word:
        return self.constant(self.symbols[name])

    def binary(self, operator: Operator, left: Length, right: Length) -> Length:
        if operator in ("min", "max"):
            return self.select(left < right if operator == "min" else right < left, left, right)
        return getattr(left, f"__{operator}__")(right)

    def select(self, condition: Any, chosen: Length, other: Length) -> Length:
        if not isinstance(condition, _Word):
            return chosen if condition else other
        arms = (self.constant(arm).value for arm in (chosen, other))
        return _Word(self.builder, self.builder.select(condition.value, *arms))

    def release(self) -> None:
        """The arrays that it has made."""
        for array in self._owned:
            self.emit.release(array)

    def refuse(self, condition: Any, message: str, *_: Length, kind: type = ValueError) -> None:
        flag = condition.value if isinstance(condition, _Word) else ir.IntType(1)(int(condition))
        with self.builder.if_then(flag, likely=False):
            self.release()
            self.emit.throw(kind, message)

    def lengths(self, given: Typed) -> Shape | None:
        """Of an integer or a tuple of them."""
        if isinstance(given.type, types.NoneType | types.Omitted):
            return None
        parts = self.emit.unpack(given)
        return tuple(_Word(self.builder, self.emit.cast(part, types.int64)) for part in parts)

    def shape(self, given: Typed) -> Shape:
        if isinstance(given.type, types.Array):
            return tuple(_Word(self.builder, n) for n in self.emit.data_and_shape(given)[1])
        return (len(GENERATOR_FIELDS),) if given.type == GENERATOR else ()

    def _new_array(self, function: Any, type_: NumbaType, *arguments: Typed) -> Typed:
        self._owned.append(self.emit.call_python(function, type_, *arguments))
        return self._owned[-1]

    def address(self, given: Typed) -> Any:
        """Of dense elements."""
        emit = self.emit
        if given.type == GENERATOR:
            pointer = emit.on_stack(types.uintp, emit.generator_words(given, GENERATOR_FIELDS))
        elif isinstance(given.type, types.Array):
            if given.type.layout != "C":
                dense = given.type.copy(layout="C", readonly=False)
                given = self._new_array(lambda x: x.copy(), dense, given)
            pointer, _ = emit.data_and_shape(given)
        else:
            pointer = emit.on_stack(given.type, [given.value])
        return self.builder.ptrtoint(pointer, WORD)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> Typed:
        element, words = numba.from_dtype(dtype), [self.constant(n).value for n in shape or (1,)]
        lengths = self.emit.pack(types.UniTuple(types.int64, len(words)), words)
        type_, scalar = types.Array(element, len(words), "C"), self.emit.dtype(element)
        return self._new_array(lambda shape, dtype: np.empty(shape, dtype), type_, lengths, scalar)

    def run(self, program: Executable, addresses: Sequence[Any]) -> None:
        emit, builder, signature = self.emit, self.builder, program.signature
        share_threads()
        runner = emit.address(support_addresses()["mw_run_alone"])
        symbols = [self.symbol(name).value for name in signature.symbols]
        buffers, values, outcome = (
            emit.on_stack(types.int64, x, 2) for x in (addresses, symbols, [])
        )
        arena = self(signature.arena_bytes).value
        arguments = (emit.address(program.library.entry), buffers, values, arena, outcome)
        type_ = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
        runner = builder.bitcast(runner, type_.as_pointer())
        status: Length = _Word(builder, builder.call(runner, arguments))
        for number, (exception, message, _) in enumerate(signature.failures, 1):
            if exception == FROM_NUMBA:
                with builder.if_then((status == number).value, likely=False):
                    record = _Word(builder, builder.load(builder.gep(outcome, [WORD(1)])))
                    self.refuse(record == UNRECORDED, message)
                    self.release()
                    emit.propagate(record.value)
            else:
                self.refuse(status == number, message, kind=EXCEPTIONS.get(exception, ValueError))
        self.refuse(status != 0, "there is no memory for the intermediate arrays", kind=MemoryError)

    def result(self, made: Typed, wanted: NumbaType, overwritten: Typed | None) -> Any:
        """A new reference to what the caller gets for this array."""
        value = made.value
        if overwritten is not None:
            self.emit.call_python(_overwrite, types.none, overwritten, made)
            value = overwritten.value
        elif not isinstance(wanted, types.Array):
            value = self.emit.load(wanted, self.emit.data_and_shape(made)[0])
        self.emit.retain(Typed(wanted, value))
        return value


def _overwrite(target: Any, value: Any) -> None:
    flat, source = target.flat, value.flat
    for at in range(target.size):
        flat[at] = source[at]


def _kind(options: Options, number: int, type_: Any) -> ArgumentKind:
    if type_ == GENERATOR:
        return ArgumentKind(np.dtype(np.uint64), 1, is_generator=True)
    is_array = isinstance(type_, types.Array)
    if not is_array and not isinstance(type_, types.Number | types.Boolean):
        raise TypingError(f"input {number} of {options.name} is {type_}, not an array or a number")
    if number in dict(options.in_place).values() and not (is_array and type_.mutable):
        raise TypingError(
            f"input {number} of {options.name} is overwritten, and must be a writable array"
        )
    dtype = element_dtype(type_)
    return ArgumentKind(dtype, (type_.ndim if is_array else 0) if number in options.whole else None)


def _typed(options: Options, core_for: CoreFor, arguments: Sequence[Any]) -> tuple[Any, Any]:
    inputs, (size, *dims) = arguments[: options.arity], arguments[options.arity :]
    sizes = [] if size == types.none else parts_of(size)
    if not all(isinstance(type_, types.Integer) for type_ in (*sizes, *dims)):
        raise TypingError(f"size and the core dimensions of {options.name} must be integers")
    try:
        core = core_for(tuple(_kind(options, *pair) for pair in enumerate(inputs)))
        ones = [(1,) * (k.whole_rank or getattr(t, "ndim", 0)) for k, t in zip(core.kinds, inputs)]
        stated = None if size == types.none else (1,) * len(sizes)
        outline = solve(core, ones, stated, dict.fromkeys(options.open_dims, 1), _Unchecked())
    except (TypeError, ValueError) as error:
        raise TypingError(f"{options.name}: {error}") from None
    program = general_program(core, batch_ranks(core, ones), len(outline.batch))
    pairs, wanted = dict(options.in_place), list[Any]()
    for k, (element, shape) in enumerate(zip(map(numba.from_dtype, core.dtypes), outline.results)):
        fresh = types.Array(element, len(shape), "C") if shape else element
        wanted.append(inputs[pairs[k]] if k in pairs else fresh)
    returned = types.Tuple(wanted) if core.gives_tuple else wanted[0]

    def generate(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        call, given = _Call(Emitter(context, builder)), list(map(Typed, arguments, values))
        shapes = list(map(call.shape, given[: options.arity]))
        size, *dims = map(call.lengths, given[options.arity :])
        named = {name: lengths[0] for name, lengths in zip(options.open_dims, dims) if lengths}
        solution = solve(core, shapes, size, named, call)
        addresses = list(map(call.address, given[: options.arity]))
        made = list(map(call.allocate, solution.results, core.dtypes))
        call.symbols = symbols_for(core, shapes, solution.batch, solution.dims, call)
        call.run(program, [*addresses, *map(call.address, made)])
        overwritten = [given[pairs[k]] if k in pairs else None for k in range(len(made))]
        results = list(map(call.result, made, wanted, overwritten))
        call.release()
        return call.emit.pack(returned, results).value if core.gives_tuple else results[0]

    return returned(*arguments), generate


class _Unchecked(Branches):
    """For finding the ranks of the results."""

    def refuse(self, condition: Any, message: str, *_: Length) -> None:
        pass


def numba_type(options: Options, core_for: CoreFor) -> Any:
    """That of a function of the inputs, `size`, and the core dimensions that only outputs have."""
    parameter, kind = inspect.Parameter, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [parameter(f"_input{number}", kind) for number in range(options.arity)]
    parameters += [parameter(name, kind, default=None) for name in ("size", *options.open_dims)]
    signature = inspect.Signature([parameter("_context", kind), *parameters])

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) != options.arity + 1 or not kwargs.keys() <= {"size", *options.open_dims}:
            return None
        named = (kwargs.get(name, types.none) for name in ("size", *options.open_dims))
        return _typed(options, core_for, [*map(types.unliteral, (*args[1:], *named))])

    call.__signature__, call.__name__ = signature, options.name  # pyright: ignore[reportFunctionMemberAccess]
    return intrinsic_type(call)
