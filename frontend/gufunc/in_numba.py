"""Lets code that numba compiles call a vectorised function, without entering Python."""

import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np import numpy_support

from ...dialects.support.abi import EXCEPTIONS, FROM_NUMBA, UNRECORDED
from ...dialects.support.extents import Atom, Extent, terms_of
from ...runtime.executable import Executable
from ...runtime.native.library import support_addresses
from ...runtime.numba_support import propagate
from ...runtime.thread_pool import share_threads
from .compiling import WORD, generator_field, parts_of, unpacked
from .core import GENERATOR_FIELDS, ArgumentKind, Core
from .options import Options
from .program import batch_ranks, general_program, symbols_for
from .shapes import Length, Shape, solve

CoreFor = Callable[[tuple[ArgumentKind, ...]], Core]


class _Word:
    """An integer or a condition of the function under construction."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _with(self, instruction: Callable[..., Any], other: Any, *predicate: str) -> Any:
        operand = other.value if isinstance(other, _Word) else self.value.type(int(other))
        return _Word(self.builder, instruction(*predicate, self.value, operand))

    def __eq__(self, other: object) -> Any:
        return self._with(self.builder.icmp_signed, other, "==")

    def __ne__(self, other: object) -> Any:
        return self._with(self.builder.icmp_signed, other, "!=")

    def __lt__(self, other: Any) -> Any:
        return self._with(self.builder.icmp_signed, other, "<")

    def __add__(self, other: Any) -> Any:
        return self._with(self.builder.add, other)

    def __mul__(self, other: Any) -> Any:
        return self._with(self.builder.mul, other)

    def __floordiv__(self, other: Any) -> Any:
        return self._with(self.builder.sdiv, other)

    def __and__(self, other: Any) -> Any:
        return self._with(self.builder.and_, other)

    __radd__, __rmul__, __rand__, __hash__ = __add__, __mul__, __and__, object.__hash__


class _Call:
    """Generates one call. It is also the `Branches` of the checks."""

    def __init__(self, context: Any, builder: Any, core: Core) -> None:
        self.context, self.builder, self.core = context, builder, core
        self.owned: list[tuple[Any, Any]] = []
        """The arrays that it has made, with their types."""

    def word(self, length: Length) -> _Word:
        return length if isinstance(length, _Word) else _Word(self.builder, WORD(length))

    def choose(self, condition: Any, chosen: Length, other: Length) -> Length:
        if not isinstance(condition, _Word):
            return chosen if condition else other
        arms = (self.word(arm).value for arm in (chosen, other))
        return _Word(self.builder, self.builder.select(condition.value, *arms))

    def _release(self) -> None:
        for owned in self.owned:
            self.context.nrt.decref(self.builder, *owned)

    def refuse(
        self,
        condition: Any,
        message: str,
        found: Length = None,
        expected: Length = None,
        kind: type = ValueError,
    ) -> None:
        flag = condition.value if isinstance(condition, _Word) else ir.IntType(1)(int(condition))
        with self.builder.if_then(flag, likely=False):
            self._release()
            self.context.call_conv.return_user_exc(self.builder, kind, (message,))

    def lengths(self, type_: Any, value: Any) -> Shape | None:
        """Of an integer or a tuple of them."""
        if isinstance(type_, types.NoneType | types.Omitted):
            return None
        parts = unpacked(self.builder, type_, value)
        return tuple(
            _Word(self.builder, self.context.cast(self.builder, v, t, types.int64))
            for t, v in parts
        )

    def shape(self, type_: Any, value: Any) -> Shape:
        if not isinstance(type_, types.Array):
            return (
                (len(GENERATOR_FIELDS),)
                if isinstance(type_, types.NumPyRandomGeneratorType)
                else ()
            )
        array = self.context.make_array(type_)(self.context, self.builder, value)
        return tuple(
            _Word(self.builder, n) for n in cgutils.unpack_tuple(self.builder, array.shape)
        )

    def _own(self, function: Any, result: Any, given: Sequence[Any], values: Sequence[Any]) -> Any:
        self.owned.append(
            (result, self.context.compile_internal(self.builder, function, result(*given), values))
        )
        return self.owned[-1][1]

    def _table(self, words: Sequence[Any]) -> Any:
        table = cgutils.alloca_once(self.builder, WORD, max(len(words), 2))
        for at, word in enumerate(words):
            self.builder.store(word, self.builder.gep(table, [WORD(at)]))
        return table

    def address(self, type_: Any, value: Any) -> Any:
        """Of dense elements."""
        context, builder = self.context, self.builder
        if isinstance(type_, types.NumPyRandomGeneratorType):
            generator = cgutils.create_struct_proxy(type_)(context, builder, value)
            bit_type = types.NumPyRandomBitGeneratorType("bit_generator")
            bits = cgutils.create_struct_proxy(bit_type)(context, builder, generator.bit_generator)
            pointer = self._table(
                [getattr(bits, generator_field(name)) for name in GENERATOR_FIELDS]
            )
        elif isinstance(type_, types.Array):
            if type_.layout != "C":
                dense = type_.copy(layout="C", readonly=False)
                type_, value = dense, self._own(lambda x: x.copy(), dense, [type_], [value])
            pointer = context.make_array(type_)(context, builder, value).data
        else:
            pointer = cgutils.alloca_once(builder, context.get_data_type(type_))
            context.pack_value(builder, type_, value, pointer)
        return builder.ptrtoint(pointer, WORD)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        element, lengths = (
            numpy_support.from_dtype(dtype),
            types.UniTuple(types.int64, len(shape) or 1),
        )
        packed = self.context.make_tuple(
            self.builder, lengths, [self.word(n).value for n in shape or (1,)]
        )
        type_, scalar = types.Array(element, len(shape) or 1, "C"), types.NumberClass(element)
        given = (packed, self.context.get_dummy_value())
        return type_, self._own(
            lambda shape, dtype: np.empty(shape, dtype), type_, [lengths, scalar], given
        )

    def _evaluate(self, extent: Extent, symbols: dict[str, Length]) -> _Word:
        def atom(term: Atom) -> _Word:
            if isinstance(term, str):
                return self.word(symbols[term])
            left, right = (self._evaluate(x, symbols) for x in term.arguments)
            if term.function == "ceildiv":
                return (left + right + -1) // right
            return self.choose(
                left < right, *((left, right) if term.function == "min" else (right, left))
            )

        terms = (
            reduce(_Word.__mul__, map(atom, m), self.word(c)) for m, c in terms_of(extent).items()
        )
        return sum(terms, self.word(0))

    def run(
        self, program: Executable, addresses: Sequence[Any], symbols: dict[str, Length]
    ) -> None:
        context, builder, signature = self.context, self.builder, program.signature
        share_threads()
        runner, entry = (
            context.add_dynamic_addr(builder, address, "meshwright")
            for address in (support_addresses()["mw_run_alone"], program.library.entry)
        )
        values, outcome = (
            self._table([self.word(symbols[n]).value for n in signature.symbols]),
            self._table([]),
        )
        arena = self._evaluate(signature.arena_bytes, symbols).value
        arguments = (entry, self._table(addresses), values, arena, outcome)
        type_ = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
        status = _Word(
            builder, builder.call(builder.bitcast(runner, type_.as_pointer()), arguments)
        )
        for number, (exception, message, _) in enumerate(signature.failures, 1):
            if exception == FROM_NUMBA:
                with builder.if_then((status == number).value, likely=False):
                    record = _Word(builder, builder.load(builder.gep(outcome, [WORD(1)])))
                    self.refuse(record == UNRECORDED, message)
                    self._release()
                    propagate(context, builder, record.value)
            else:
                self.refuse(status == number, message, kind=EXCEPTIONS.get(exception, ValueError))
        self.refuse(status != 0, "there is no memory for the intermediate arrays", kind=MemoryError)

    def results(
        self,
        made: Sequence[tuple[Any, Any]],
        wanted: Sequence[Any],
        given: Sequence[tuple[Any, Any]],
    ) -> list[Any]:
        """New references to the results, after all else is released."""
        context, builder = self.context, self.builder
        pairs, results = dict(self.core.options.in_place), list[Any]()
        for number, ((type_, value), result) in enumerate(zip(made, wanted)):
            if number in pairs:
                home = given[pairs[number]]
                context.compile_internal(
                    builder, _overwrite, types.none(home[0], type_), [home[1], value]
                )
                value = home[1]
            elif not isinstance(result, types.Array):
                data = context.make_array(type_)(context, builder, value).data
                value = context.unpack_value(builder, result, data)
            context.nrt.incref(builder, result, value)
            results.append(value)
        self._release()
        return results


def _overwrite(target: Any, value: Any) -> None:
    flat, source = target.flat, value.flat
    for at in range(target.size):
        flat[at] = source[at]


def _kind(options: Options, number: int, type_: Any) -> ArgumentKind:
    if isinstance(type_, types.NumPyRandomGeneratorType):
        return ArgumentKind(np.dtype(np.uint64), 1, is_generator=True)
    is_array = isinstance(type_, types.Array)
    if not is_array and not isinstance(type_, types.Number | types.Boolean):
        raise errors.TypingError(
            f"input {number} of {options.name} is {type_}, not an array or a number"
        )
    if number in dict(options.in_place).values() and not (is_array and type_.mutable):
        raise errors.TypingError(
            f"input {number} of {options.name} is overwritten, and must be a writable array"
        )
    dtype = numpy_support.as_dtype(type_.dtype if is_array else type_)
    return ArgumentKind(dtype, (type_.ndim if is_array else 0) if number in options.whole else None)


def _typed(options: Options, core_for: CoreFor, arguments: Sequence[Any]) -> tuple[Any, Any]:
    inputs, (size, *dims) = arguments[: options.arity], arguments[options.arity :]
    sizes = [] if size == types.none else parts_of(size)
    if not all(isinstance(type_, types.Integer) for type_ in (*sizes, *dims)):
        raise errors.TypingError(f"size and the core dimensions of {options.name} must be integers")
    try:
        core = core_for(tuple(_kind(options, *pair) for pair in enumerate(inputs)))
        ones = [(1,) * (k.whole_rank or getattr(t, "ndim", 0)) for k, t in zip(core.kinds, inputs)]
        stated = None if size == types.none else (1,) * len(sizes)
        outline = solve(core, ones, stated, dict.fromkeys(options.open_dims, 1), _Unchecked())
    except (TypeError, ValueError) as error:
        raise errors.TypingError(f"{options.name}: {error}") from None
    program, pairs = (
        general_program(core, batch_ranks(core, ones), len(outline.batch)),
        dict(options.in_place),
    )
    elements = map(numpy_support.from_dtype, core.dtypes)
    wanted = [
        inputs[pairs[k]]
        if k in pairs
        else types.Array(element, len(shape), "C")
        if shape
        else element
        for k, (element, shape) in enumerate(zip(elements, outline.results))
    ]
    returned = types.Tuple(wanted) if core.gives_tuple else wanted[0]

    def generate(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        call, given = _Call(context, builder, core), list(zip(arguments, values))
        shapes = [call.shape(*pair) for pair in given[: options.arity]]
        size, *dims = (call.lengths(*pair) for pair in given[options.arity :])
        named = {name: lengths[0] for name, lengths in zip(options.open_dims, dims) if lengths}
        solution = solve(core, shapes, size, named, call)
        addresses = [call.address(*pair) for pair in given[: options.arity]]
        made = list(map(call.allocate, solution.results, core.dtypes))
        symbols = symbols_for(core, shapes, solution.batch, solution.dims, call)
        call.run(program, addresses + [call.address(*pair) for pair in made], symbols)
        results = call.results(made, wanted, given)
        return context.make_tuple(builder, returned, results) if core.gives_tuple else results[0]

    return returned(*arguments), generate


class _Unchecked:
    """For finding the ranks of the results."""

    def choose(self, condition: Any, chosen: Length, other: Length) -> Length:
        return chosen

    def refuse(self, condition: Any, message: str, found: Length, expected: Length) -> None:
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
    function = intrinsic(call)
    context: Any = cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(function)
