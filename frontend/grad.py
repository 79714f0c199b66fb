"""`mw.grad` and its kin."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np

from ..dialects.support.errors import CompileError
from ..dialects.support.mesh import Mesh
from .autodiff.backward import (
    Backward,
    CustomRule,
    GradientSlot,
    as_variables,
    fresh_copy,
    has_gradient,
    open_tape,
    slots_for,
    varying_tapes,
)
from .autodiff.pullbacks import like
from .capture.kinds import Callee, name_of
from .capture.watcher import Watcher
from .execution.programs import Programs
from .execution.stats import Stats
from .jit import Jitted
from .locations import user_error, user_location
from .numpy.active import state
from .recording.recorder import PER_SHARD, Stepping
from .recording.tape import residuals_of
from .signatures import signature_of
from .trees import TreeMap, map_leaves
from .wrapper import Wrapper

TreeT = TypeVar("TreeT")

_programs = Programs()
"""Of all gradients outside `jit`, whose functions are often made anew for each call."""


def _jitted(function: Callable[..., Any], mesh: Mesh | None, programs: Programs) -> Jitted:
    jitted = Jitted(function, mesh)
    jitted._programs = programs
    return jitted


def _as_arrays(tree: Any) -> Any:
    """As arrays, numbers can change from call to call without a new recording."""
    is_scalar = lambda x: type(x) in (float, complex) or isinstance(x, np.inexact)  # noqa: E731
    return map_leaves(lambda x: np.asarray(x) if is_scalar(x) else x, tree)


def _pair(result: Any, message: str) -> tuple[Any, Any]:
    if type(result) not in (tuple, list) or len(result) != 2:
        raise user_error(TypeError, message)
    return result[0], result[1]


class Pullback(Callee):
    """Takes a cotangent that is nested like the function's result, and gives a tuple of gradients.

    It may be called any number of times.
    """

    def __init__(self, entries: list[Any], key: int, results: Any, mesh: Mesh | None) -> None:
        self._entries, self._key, self._results, self._mesh = entries, key, results, mesh
        self._programs = Programs(_programs)

    @property
    def stats(self) -> Stats:
        """Of its calls from outside any jitted function."""
        return self._programs.stats

    @property
    def residuals(self) -> list[Any]:
        """The arrays that the forward pass has kept for it."""
        kept = {id(residual): residual for residual in residuals_of(self._entries)}.values()
        return [residual if residual._memory is None else residual._memory for residual in kept]

    def _entry(self, cotangent: Any, /) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if (watcher := state.watcher) is None:
            return _jitted(self, self._mesh, self._programs)(_as_arrays(cotangent))
        watcher.recorder.effort.needs_recording()
        backward = Backward(watcher, self._key)
        backward.seed(self._results, cotangent, "the cotangent")
        return tuple(backward.gradients(self._entries))


class Vjp(Wrapper):
    """Runs the function under an autodiff tape, and gives its result and its `Pullback`."""

    def __init__(
        self, function: Callable[..., Any], name: str, argnums: Sequence[int] | None, has_aux: bool
    ) -> None:
        super().__init__(function, name)
        self._argnums, self._has_aux = argnums, has_aux
        self._parameters: list[str] = []
        with suppress(TypeError, ValueError):
            listed = signature_of(function).parameters.values()
            self._parameters = [p.name for p in listed if p.kind < p.VAR_POSITIONAL]

    def _positions(self, count: int) -> list[int]:
        if self._argnums is None:
            return list(range(count))
        if outside := [n for n in self._argnums if not -count <= n < count]:
            message = f"argnums has {outside[0]}, but the call has {count} positional arguments"
            raise user_error(TypeError, f"{self._kind}: {message}")
        if len(positions := [n % count for n in self._argnums]) > len(set(positions)):
            raise user_error(ValueError, f"{self._kind}: argnums repeats an argument")
        return positions

    def _alone(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        positions = self._positions(len(args))
        given = [_as_arrays(x) if n in positions else x for n, x in enumerate(args)]
        return super()._alone(given, kwargs)

    def _new_jitted(self) -> Jitted:
        return _jitted(self, self._mesh, Programs(_programs))

    def _forward(
        self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, Pullback, Any]:
        positions, names, aux = self._positions(len(args)), self._parameters, None
        primals = {names[n] if n < len(names) else f"argument {n}": args[n] for n in positions}
        if watcher.guards.items:
            copies = TreeMap(lambda *_: None)  # The containers that will be rebuilt.
            copies(primals)
            watcher.note_copies(copies)
        with open_tape(watcher, primals) as (tape, variables):
            replaced = dict(zip(positions, variables))
            given = (replaced.get(n, x) for n, x in enumerate(args))
            result = watcher.call(self._function, *given, **kwargs)
            if self._has_aux:
                result, aux = _pair(result, "with has_aux, the function must return a pair")
            slots = slots_for(watcher, result, [tape])
        return result, Pullback(tape.entries, id(tape), slots, watcher.recorder.mesh), aux

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._forward(watcher, args, kwargs)[: 3 if self._has_aux else 2]


class Grad(Vjp):
    """Made by `mw.grad` or `mw.value_and_grad`."""

    def __init__(
        self, function: Callable[..., Any], name: str, argnums: Any, has_aux: bool
    ) -> None:
        self._is_one = not isinstance(argnums, tuple | list)
        numbers = list(map(operator.index, [argnums] if self._is_one else argnums))
        super().__init__(function, name, numbers, has_aux)

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        value, pullback, aux = self._forward(watcher, args, kwargs)
        slot = pullback._results
        if not isinstance(slot, GradientSlot) or slot.shape or slot.dtype.kind == "c":
            is_array = hasattr(value, "dtype")
            found = f"{value.dtype} of shape {value.shape}" if is_array else type(value).__name__
            message = f"{self._kind} needs a function that gives one real float, not {found}"
            raise user_error(TypeError, f"{message}; see has_aux and mw.vjp")
        gradients = pullback(slot.dtype.type(1))
        gradients = gradients[0] if self._is_one else gradients
        if self._kind == "grad":
            return (gradients, aux) if self._has_aux else gradients
        return (value, aux) if self._has_aux else value, gradients


class CustomVjp(Wrapper):
    """Made by `mw.custom_vjp`."""

    def _run(self, result: Any) -> tuple[Any, Callable[..., Any]]:
        message = f"{name_of(self._function)} must return its value and its pullback"
        value, pullback = _pair(result, message)
        if not callable(pullback):
            raise user_error(TypeError, message)
        return value, pullback

    def _alone(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._run(self._function(*args, **kwargs))[0]

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder, name = watcher.recorder, name_of(self._function)
        watcher.guards.pin_all_items()
        if not (tapes := varying_tapes(watcher, args)):
            return self._run(watcher.call(self._function, *args, **kwargs))[0]
        if recorder.forbids_breaks == PER_SHARD != tapes[0].forbade_breaks:
            message = f"{name} has a rule of its own, which cannot be used from outside {PER_SHARD}"
            raise CompileError(f"{message}; give the rule to all of that", user_location())
        # Outer tapes follow the body, as they will differentiate the pullback.
        slots, innermost = slots_for(watcher, tuple(args), tapes), tapes[-1]
        variables, nodes = as_variables(watcher, tuple(args))
        innermost.ignore(nodes)
        value, pullback = self._run(watcher.call(self._function, *variables, **kwargs))
        if innermost in varying_tapes(watcher, value):
            message = f"{name} uses a differentiated value that is not a positional argument"
            raise CompileError(f"{message}, so its rule cannot cover it", user_location())
        rule = CustomRule(name, pullback, slots, slots_for(watcher, value, ()))
        value, nodes = as_variables(watcher, value, tapes)
        for tape in tapes:
            tape.add(rule, nodes)
        return value


class Recomputed(Wrapper):
    """Made by `mw.recompute`."""

    def _alone(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._function(*args, **kwargs)

    def _within(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = watcher.recorder
        tapes = [tape for tape in recorder.tapes if tape.forbade_breaks == recorder.forbids_breaks]
        for tape in tapes:
            tape.recompute(1)
        try:
            return watcher.call(self._function, *args, **kwargs)
        finally:
            for tape in tapes:
                tape.recompute(-1)


def grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Grad:
    """The gradient of a function that gives one float, nested like the argument at `argnums`.

    Several `argnums` give a tuple. With `has_aux`, the function returns its float and anything
    else, and the result is the gradient and that.
    """
    return Grad(fn, "grad", argnums, has_aux)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Grad:
    """Like `grad`, but gives all that the function returns, and then the gradient."""
    return Grad(fn, "value_and_grad", argnums, has_aux)


def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The function's result, its `Pullback` at these arguments, and with `has_aux` the rest."""
    return Vjp(fn, "vjp", None, has_aux)(*primals)


def custom_vjp(fn: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Give a function a rule. It returns its value and its pullback; callers get just the value.

    The pullback takes the value's cotangent. It gives one for the only positional argument, or a
    tuple with one for each. None stands for zeros.
    """
    return CustomVjp(fn, "custom_vjp")


def recompute(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, of which a backward pass keeps only what it reads from outside."""
    return Recomputed(fn, "recompute")


def stop_gradient(x: TreeT) -> TreeT:
    """A copy that gradients take for a constant. Where there is no gradient, it is `x` itself."""
    if (watcher := state.watcher) is None or not watcher.recorder.tapes:
        return x
    recorder = watcher.recorder

    def detached(leaf: Any) -> Any:
        if not has_gradient(leaf) or not varying_tapes(watcher, leaf):
            return leaf
        value = fresh_copy(watcher, leaf)
        with Stepping(recorder, "stop_gradient"):
            copy = recorder.pending(like(recorder, "detach", recorder.node(value)))
        copy._is_scalar = value._is_scalar
        return copy

    return cast(TreeT, map_leaves(detached, x))
