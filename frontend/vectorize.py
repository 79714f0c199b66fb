"""`mw.vectorize`."""

import ctypes
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..dialects.support.dtypes import check_unmasked
from ..runtime.locks import RECORDING_LOCK
from ..runtime.sharded import ShardedArray
from .capture.kinds import Callee
from .capture.watcher import Watcher
from .execution.steps import Unsupported, typed_op
from .execution.symbolic import Number
from .gufunc import program
from .gufunc.captured import Captured
from .gufunc.core import GENERATOR_FIELDS, ArgumentKind, Core, Gufunc
from .gufunc.options import Options, checked_options
from .gufunc.shapes import Branches, Solution, solve
from .jit import Jitted, name_leading_to
from .numpy.active import current, state
from .numpy.dispatch import dispatch
from .numpy.values import as_scalar, assign, integers, lift, spread, writable
from .recording.traced import is_traced
from .signatures import signature_of


def _is_generator(value: Any) -> bool:
    # Naming the class would import `numpy.random`.
    return type(value).__module__.startswith("numpy.random") and hasattr(value, "bit_generator")


def _words(generator: Any) -> np.ndarray:
    parts = (getattr(generator.bit_generator.ctypes, name) for name in GENERATOR_FIELDS)
    return np.array([ctypes.cast(part, ctypes.c_void_p).value for part in parts], np.uint64)


def _native(value: Any) -> np.ndarray:
    check_unmasked(value, "vectorize")
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


class _Calls(Callee):
    """The two ways to make a call: recorded, or at once."""

    _takes_symbols = True

    def __init__(self, function: Any, options: Options) -> None:
        self.function, self.options = function, options
        self._cores: dict[tuple[bytes, tuple[ArgumentKind, ...]], Core] = {}
        self._dispatchers: dict[bytes, tuple[Any, list[Any]]] = {}
        """For each state of what the function has captured, with the values."""
        self._lowerings: dict[bytes, Callable[..., Any]] = {}
        # One that `numba.njit` has made keeps the values that it first saw, wherever it is called.
        self._captured = Captured(function) if inspect.isfunction(function) else None

    def _state(self) -> bytes:
        return self._captured.state() if self._captured else b""

    def core_for(self, kinds: tuple[ArgumentKind, ...]) -> Core:
        key = (seen := self._state(), kinds)
        if key not in self._cores:
            from .gufunc.compiling import compile_core, dispatcher_for

            if seen not in self._dispatchers:
                values = self._captured.values() if self._captured else []
                self._dispatchers[seen] = dispatcher_for(self.function), values
            self._cores[key] = compile_core(self._dispatchers[seen][0], self.options, kinds)
        return self._cores[key]

    def _guard_captured(self, watcher: Watcher) -> None:
        if (captured := self._captured) is None or not captured.paths:
            return
        arrays = [x for x in captured.values() if type(x) is np.ndarray]
        with RECORDING_LOCK:
            is_in_use = any(watcher.recorder.memory.find(x) is not None for x in arrays)
        if is_in_use:  # A write to it may be pending.
            watcher.lose_track(f"shares an array with the core {self.options.name}")
        watcher.guards.read(watcher.guards.constant(captured), Captured.state, None)

    def _solved(
        self, arrays: Sequence[Any], originals: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Core, Solution]:
        kinds = tuple(
            ArgumentKind(x.dtype, x.ndim if draws or n in self.options.whole else None, draws)
            for n, (x, draws) in enumerate(zip(arrays, map(_is_generator, originals)))
        )
        core, size = self.core_for(kinds), named.get("size")
        given = {name: operator.index(named[name]) for name in self.options.open_dims}
        stated = None if size is None else integers(size)
        return core, solve(core, [x.shape for x in arrays], stated, given, Branches())

    def _homes(self, core: Core, solution: Solution, args: Sequence[Any], out: Any) -> list[Any]:
        """For each result, the array that receives it, or None."""
        homes: list[Any] = [None] * len(core.dtypes)
        if out is not None:
            homes = list(out) if type(out) is tuple else [out]
        if len(homes) != len(core.dtypes):
            raise ValueError(f"out has {len(homes)} entries for {len(core.dtypes)} outputs")
        for output, source in self.options.in_place:
            if homes[output] is not None:
                raise ValueError(f"output {output} overwrites input {source}, and cannot be in out")
            homes[output] = args[source]
        for number, (home, shape, dtype) in enumerate(zip(homes, solution.results, core.dtypes)):
            if home is None:
                continue
            is_array = isinstance(home, np.ndarray | ShardedArray)
            if not is_array or not np.can_cast(dtype, home.dtype, "same_kind"):
                raise TypeError(
                    f"output {number} must be written to an array that can hold {dtype}"
                )
            if home.shape != shape:
                raise ValueError(f"output {number} has shape {shape}, not {home.shape}")
        return homes

    def at_once(self, *args: Any, **named: Any) -> Any:
        arrays = [_words(x) if _is_generator(x) else _native(x) for x in args]
        core, solution = self._solved(arrays, args, named)
        homes = self._homes(core, solution, args, named.get("out"))
        with ExitStack() as held:
            generators = {id(x.bit_generator): x.bit_generator for x in args if _is_generator(x)}
            for _, generator in sorted(generators.items()):
                held.enter_context(generator.lock)
            results = program.run(core, arrays, solution.batch, solution.dims)
        for home, result in zip(homes, results):
            if home is not None:
                home[...] = result
        results = [x if x.ndim else x[()] for x in results]
        results = [x if home is None else home for home, x in zip(homes, results)]
        return tuple(results) if core.gives_tuple else results[0]

    def recorded(self, *args: Any, **named: Any) -> Any:
        if any(map(_is_generator, args)):
            raise Unsupported  # Its draws must keep their order among the program's others.
        recorder, values = current(), list(map(lift, args))
        core, solution = self._solved(values, args, named)
        homes = self._homes(core, solution, args, named.get("out"))
        homes = [None if home is None else writable(home) for home in homes]
        if not _carries_batch(core, values, solution):
            values = _with_batch(core, values, solution)
        call = typed_op("vectorize", (), core.dtypes[0], (("core", core),))
        operands, types = list(map(recorder.node, values)), zip(solution.results, core.dtypes)
        nodes = recorder.segment.add_call(call, recorder.site, operands, types)
        results = list(map(recorder.pending, nodes))
        if core.may_fail:
            recorder.may_fail(results[0])
            recorder.segment.keeps_inputs |= any(home is not None for home in homes)
        for home, result in zip(homes, results):
            if home is not None:
                assign(home, result)
        results = [as_scalar(x) if home is None else home for home, x in zip(homes, results)]
        return tuple(results) if core.gives_tuple else results[0]

    def _entry(self, /, *args: Any, **named: Any) -> Any:
        if (watcher := state.watcher) is not None:
            self._guard_captured(watcher)
            args = tuple(
                x if _is_generator(x) or type(x) is Number else watcher.readable(x, "vectorises")
                for x in args
            )
            named = {name: watcher.readable(x, "vectorises") for name, x in named.items()}
        traced = next(filter(is_traced, args), None)
        recorder = state.recorder or (None if traced is None else traced._recorder_now())
        if recorder is not None and any(map(_is_generator, args)):
            recorder.refuse_break(f"{self.options.name}, which draws random numbers,")
            recorder.journal.refuse(f"it calls {self.options.name} with a Generator")
        # `dispatch` repeats what a lowering has recorded before, so each state needs another.
        lowering = self._lowerings.setdefault(self._state(), functools.partial(self.recorded))
        return dispatch(
            recorder, self.options.name, lowering, self.at_once, args, named, is_pure=False
        )


def _carries_batch(core: Core, values: Sequence[Any], solution: Solution) -> bool:
    """Whether each of the batch's lengths is that of some operand or result."""
    shapes = zip([*(x.shape for x in values), *solution.results], core.signature.operands)
    batches = (shape[: len(shape) - len(dims)] for shape, dims in shapes)
    return np.broadcast_shapes(*batches) == solution.batch


def _with_batch(core: Core, values: Sequence[Any], solution: Solution) -> list[Any]:
    if not values:
        raise ValueError("a function of no inputs cannot accumulate all its outputs")
    first, rank = values[0], len(core.signature.inputs[0])
    return [spread(first, solution.batch + first.shape[first.ndim - rank :]), *values[1:]]


class Vectorized(Callee, Gufunc):
    """A generalised ufunc, made by `mw.vectorize`.

    After the inputs, a call takes `size`, `out` and the core dimensions that only outputs have.
    """

    _takes_symbols = True

    def __init__(self, function: Callable[..., Any], settings: tuple[Any, ...]) -> None:
        source = getattr(function, "py_func", function)
        if not inspect.isfunction(source):
            raise TypeError(f"vectorize takes a Python function, not {function!r}")
        functools.update_wrapper(self, source, updated=())
        self._settings, self._options = settings, checked_options(source, *settings)
        self._calls = _Calls(function, self._options)
        self._alone = Jitted(self._calls)
        self._alone._callees.append(self)
        self._inputs = list(signature_of(source).parameters.values())[: self._options.arity]

    def __repr__(self) -> str:
        return f"<mw.vectorize of {self._calls.function!r}>"

    def _entry(self, /, *args: Any, **named: Any) -> Any:
        options = self._options
        for parameter in self._inputs[len(args) :]:
            if (value := named.pop(parameter.name, parameter.default)) is parameter.empty:
                break
            args += (value,)
        if len(args) != options.arity:
            raise TypeError(f"{options.name} takes {options.arity} inputs, not {len(args)}")
        if unknown := named.keys() - {"size", "out", *options.open_dims}:
            raise TypeError(f"{options.name} got an unexpected keyword {min(unknown)!r}")
        if absent := [name for name in options.open_dims if name not in named]:
            raise TypeError(
                f"{options.name} needs the length of its outputs' {absent[0]}, as in {absent[0]}=3"
            )
        if state.recorder is not None or any(map(is_traced, args)):
            return self._calls(*args, **named)
        if any(map(_is_generator, args)):
            return self._calls.at_once(*args, **named)
        # As arrays, numbers can change from call to call without a new recording.
        overwritten = {source for _, source in options.in_place}
        arrays = (
            x if n in overwritten or type(x) is ShardedArray else _native(x)
            for n, x in enumerate(args)
        )
        return self._alone(*arrays, **named)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from .gufunc.in_numba import numba_type

        return numba_type(self._options, self._calls.core_for)

    def __reduce__(self) -> Any:
        """By name, as for a function, if the name leads here."""
        return name_leading_to(self) or (Vectorized, (self._calls.function, self._settings))


def vectorize(
    fn: Callable[..., Any] | None = None,
    *,
    signature: str | None = None,
    otypes: Sequence[Any] | None = None,
    whole: Sequence[int] = (),
    in_broadcast: Sequence[Sequence[bool] | None] | None = None,
    out_broadcast: Sequence[Sequence[bool] | None] | None = None,
    reduce: Sequence[str] | str = "sum",
    in_place: Mapping[int, int] | None = None,
) -> Any:
    """Make a generalised ufunc of a function that numba can compile, as a call or as a decorator.

    The function takes scalars, or arrays of the core dimensions in `signature`. It returns its
    outputs, or takes them as further parameters and fills them. `otypes` are their dtypes.
    The inputs at the positions `whole` go to every call as they are, and are not in the signature.
    `in_broadcast` and `out_broadcast` state for each operand which batch axes have length 1; along
    those an output accumulates, by `reduce`. `in_place` maps outputs to the inputs they overwrite.

    A call may give the batch's shape as `size`, arrays for the results as `out`, and must give by
    name each core dimension that only outputs have.
    """
    settings = (signature, otypes, whole, in_broadcast, out_broadcast, reduce, in_place)
    decorate = functools.partial(Vectorized, settings=settings)
    return decorate if fn is None else decorate(fn)
