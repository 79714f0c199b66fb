"""`mw.jit`."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from ..dialects.support.mesh import Mesh
from ..runtime.cpython.reads import MISSING
from ..runtime.locks import RECORDING_LOCK
from ..runtime.platforms import check_python
from ..runtime.sharded import distribute
from .capture.kinds import Callee, home_package
from .capture.watcher import Watcher
from .execution import switches
from .execution.programs import Programs
from .execution.stats import Stats
from .locations import user_error
from .loops import Loops
from .numpy.active import state
from .numpy.placements import checked_placement, placed_view
from .numpy.tracer import Tracer
from .numpy.values import is_array
from .plans.planning import Given, Planning
from .recording.errstate import QuietSettings
from .recording.recorder import STRICT, Recorder
from .recording.traced import is_traced
from .replay.history import History
from .replay.recorded_call import Body, LoweredCall, RecordedCall
from .signatures import signature_of
from .strategies import Placer, like_the_state
from .trees import TreeMap

if TYPE_CHECKING:
    from .lowered import Lowered


def _plain(argument: Any) -> Any:
    """A lazy array, or one that outlived its call, as the memory that it stands for."""
    if not is_traced(argument):
        return argument
    return argument._as_numpy_gives(np.asarray(argument))


def _not_outermost(options: str) -> Exception:
    message = f"a function with {options} is called from another that is traced"
    return user_error(ValueError, f"{message}; give them to the outermost mw.jit")


def name_leading_to(function: object) -> str | None:
    """The name by which `pickle` would find it in its module, as after a decorator."""
    name = getattr(function, "__qualname__", "")
    found = sys.modules.get(getattr(function, "__module__", ""))
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is function else None


class Jitted(Callee):
    """Made by `mw.jit`. It is called like the function, whose array operations it compiles."""

    _takes_symbols = True

    def __init__(
        self,
        function: Callable[..., Any],
        mesh: Mesh | None = None,
        in_placements: Any = None,
        out_placements: Any = None,
        fastmath: bool = False,
        strict: bool = False,
        strategy: Any = None,
        transforms: Sequence[Any] = (),
        executors: Sequence[Any] = (),
        planning: Planning | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {function!r}")
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {mesh!r}")
        if mesh is None and any(x is not None for x in (in_placements, out_placements, strategy)):
            raise ValueError("placements need a mesh: pass mesh=mw.Mesh(...)")
        if not isinstance(in_placements, list | tuple | str | None):
            raise TypeError("in_placements is a list with one entry per argument")
        functools.update_wrapper(self, function, updated=())
        self._function, self._mesh, self._fastmath, self._strict = function, mesh, fastmath, strict
        self._in_placements, self._out_placements = in_placements, out_placements
        self._programs, self._history, self._package = Programs(), History(), home_package(function)
        self._transforms, self._programs.planning = transforms, planning
        if transforms != () or executors != ():
            from .transforms.altering import alteration

            self._programs.alter = alteration(transforms, executors)
        self._loops = Loops(function, self._package, fastmath, self._programs.stats)
        is_plain = mesh is None and not self._programs.is_altered
        self._inlined = function if is_plain else None
        self._reporting = QuietSettings(heeds_filters=not strict)
        self._callees: list[Callee] = []
        """Others that pass their calls on to this."""
        try:
            self._signature: inspect.Signature | None = signature_of(function)
        except (TypeError, ValueError):
            self._signature = None
        parameters = () if self._signature is None else self._signature.parameters.values()
        self._defaults = [p.default for p in parameters]
        self._names = [p.name for p in parameters if p.kind < inspect.Parameter.VAR_POSITIONAL]
        options = (fastmath, strict, strategy, transforms, executors, planning)
        self._settings = (function, mesh, in_placements, out_placements, *options)
        self._placer = (
            None if mesh is None or strategy is None else Placer(strategy, mesh, self._names)
        )

    @property
    def stats(self) -> Stats:
        """What its calls have done so far. Printed, it gives the reasons and their lines."""
        return self._programs.stats

    def __repr__(self) -> str:
        return f"<mw.jit of {self._function!r}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _with_defaults(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The arguments, by position as far as placements need, and a placement for each."""
        placements = self._in_placements
        if (
            (placements is not None or self._placer is not None)
            and self._signature is not None
            and (kwargs or len(args) < len(self._names))
        ):
            bound = self._signature.bind(*args, **kwargs)
            if self._package != "numpy":  # Its defaults are markers that only it understands.
                bound.apply_defaults()
            given, args = len(args), bound.args
            kwargs = {name: value for name, value in bound.kwargs.items() if name in kwargs}
            if isinstance(placements, list | tuple) and given <= len(placements) < len(args):
                placements = [*placements, *[None] * (len(args) - len(placements))]
        if placements is None or isinstance(placements, str):
            placements = [placements] * len(args)
        if len(placements) != len(args):
            message = f"in_placements has {len(placements)} entries for {len(args)} arguments"
            message += ", of which self is the first" * (self._names[:1] == ["self"])
            raise user_error(ValueError, message)
        return args, kwargs, placements

    def _body(self, watcher: Watcher, tree: TreeMap | None, args: Any, kwargs: Any) -> Body:
        watcher.guards.include(self._function)
        call, key = functools.partial(watcher.call, self._function), dict[Any, Any]()

        def of_results(result: Any) -> Any:
            stated = self._out_placements
            return stated if self._placer is None else like_the_state(key, result, stated)

        if tree is None:
            return Body(functools.partial(call, *map(watcher.see, args), **kwargs), of_results)
        args, kwargs, placements = self._with_defaults(args, kwargs)
        for argument in (*args, *kwargs.values()):
            if any(argument is default for default in self._defaults):
                watcher.guards.include(argument)
        names = self._names_for(args)
        if self._placer is not None:
            placements, key = self._placer.arguments(args, names, placements, is_whole=True)
        mapped = [tree(*entry) for entry in zip(args, placements, names)]
        named = {name: tree(value, None, name) for name, value in kwargs.items()}
        watcher.note_copies(tree)
        return Body(functools.partial(call, *mapped, **named), of_results)

    def _names_for(self, args: Sequence[Any]) -> list[str]:
        return [*self._names, *(f"arg{n}" for n in range(len(self._names), len(args)))]

    def _name_at(self, count: int, keywords: list[str], position: int) -> str:
        """That of an argument, given its position among those that the guards read."""
        names = ["", *self._names_for(range(count))[:count], *[""] * len(keywords), *keywords]
        return names[position] if position < len(names) else ""

    def distribute(self, *args: Any) -> tuple[Any, ...]:
        """The first arguments, with each array that has a placement as a `ShardedArray` in it."""
        if (mesh := self._mesh) is None:
            return args
        names, stated = self._names_for(args), self._in_placements
        if not isinstance(stated, list | tuple):
            stated = [stated] * len(args)
        placements = [*stated, *[None] * len(args)]
        if self._placer is not None:
            placements = self._placer.arguments(args, names, placements, is_whole=False)[0]

        def placed(leaf: Any, text: str | None, path: str) -> Any:
            if text is None or not is_array(leaf):
                return leaf
            checked_placement(text, mesh, leaf.ndim, path)
            array = distribute(leaf, mesh, text)
            return array if array._is_private else copy.copy(array)

        return tuple(map(TreeMap(placed), args, placements, names))

    def _inline(self, watcher: Watcher, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = watcher.recorder
        if self._programs.is_altered and recorder.programs is not self._programs:
            raise _not_outermost("transforms or executors")
        inner, outer = self._programs.planning, recorder.programs.planning
        if inner is not None and (outer is None or inner.key != outer.key):
            raise _not_outermost("a topology or plans")
        if self._mesh is None:
            return self._body(watcher, None, args, kwargs).call()
        if self._mesh != recorder.mesh:
            message = (
                f"a function on {self._mesh} is called from one on {recorder.mesh or 'no mesh'}"
            )
            raise user_error(ValueError, message)

        def placed(leaf: Any, text: str | None, path: str) -> Any:
            if text is None or not is_array(leaf):
                return leaf
            return placed_view(recorder, "annotate", watcher.see(leaf), text, path)

        def of_result(leaf: Any, text: str | None, path: str) -> Any:
            return tree.original(leaf) if text is None else placed(leaf, text, path)

        watcher.guards.pin_all_items()
        tree = TreeMap(placed)
        body = self._body(watcher, tree, args, kwargs)
        try:
            result = body.call()
        finally:
            watcher.write_back(tree)
        return TreeMap(of_result)(result, body.placements(result), "the result")

    def _start(
        self, forbids_breaks: str | None, arguments: tuple[Any, ...], history: History | None = None
    ) -> RecordedCall:
        check_python()
        recorder = Recorder(Tracer, self._programs, self._mesh, self._fastmath, forbids_breaks)
        journal, changes = recorder.journal, None
        if history is not None:
            if (refusal := history.expected_refusal()) is not None:
                journal.refuse(*refusal)
            changes = history.changes_for(journal.expressions)
        if self._programs.is_altered:
            recorder.effort.needs_recording()
        call = RecordedCall(recorder, arguments, self._package, changes)
        call.watcher.enter_loop = self._loops.enter
        return call

    def _may_replay(self) -> bool:
        return self._reporting.are_quiet() and not switches.current.bisects

    def _entry(self, /, *args: Any, **kwargs: Any) -> Any:
        if (watcher := state.watcher) is not None:
            return self._inline(watcher, args, kwargs)
        if any(map(is_traced, args)) or (kwargs and any(map(is_traced, kwargs.values()))):
            args, kwargs = tuple(map(_plain, args)), {k: _plain(v) for k, v in kwargs.items()}
        stats, history, may_replay = self._programs.stats, self._history, self._may_replay()
        may_stage = may_replay and self._inlined is not None and self._loops.may_be_staged
        if may_stage and (result := self._loops.call(args, kwargs, False)) is not MISSING:
            if self._may_replay():  # Python may have run some of the call, and changed that.
                self._loops.install(self)
            return result
        # The count comes first, so that the guards tell every way of calling apart.
        arguments = (f"{len(args)}/{len(kwargs)}", *args, *kwargs, *kwargs.values())
        self._programs.budget.note_call()
        if may_replay and (replayed := history.replay(arguments)) is not None:
            stats._replays += 1
            if not kwargs:
                replayed[0].install([self, *self._callees], stats)
            return replayed[1]
        if may_stage and (result := self._loops.call(args, kwargs, True)) is not MISSING:
            return result
        if switches.current.engine == "auto" and (why := history.why_as_it_is(arguments)):
            stats._run_as_is[why] += 1
            return self._loops.as_it_is(may_replay)(*args, **kwargs)
        started = stats._clock()
        try:
            return self._recorded(arguments, args, kwargs, may_replay)
        finally:
            stats.record_seconds += max(stats._clock() - started, 0)  # Other threads count too.

    def _recorded(
        self, arguments: tuple[Any, ...], args: Any, kwargs: Any, may_replay: bool
    ) -> Any:
        stats, history = self._programs.stats, self._history
        history.note_replays(stats.replays)
        name_of = functools.partial(self._name_at, len(args), list(kwargs))
        why = history.learn_from_miss(arguments, name_of) if may_replay else None
        call = self._start(STRICT if self._strict else None, arguments, history)
        if (expressions := call.recorder.journal.expressions).was_used:
            given = call.watcher.guards.arguments
            args = tuple(given[1 : 1 + len(args)])
            kwargs = dict(zip(kwargs, given[len(given) - len(kwargs) :]))
        body = self._body(
            call.watcher, None if call.recorder.mesh is None else call.tree, args, kwargs
        )
        result, replay = call.run(body)
        with RECORDING_LOCK:
            if replay is not None and may_replay:
                history.add(arguments, replay)
            elif call.refusal is not None and not history.note_setback(expressions):
                if call.recorder.mesh is None:
                    history.note_refusal(call.refusal)
            if (why := call.refusal or why) is not None:
                stats._recorded_again[why] += 1
                if not self._strict:
                    history.note_loss(call.loss(), call.watcher.guards, why)
        return result

    def __reduce__(self) -> Any:
        """By name, as for a function, if the name leads here. A copy starts with empty caches."""
        return name_leading_to(self) or (Jitted, self._settings)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Record a call without running it. The mesh may have any size."""
        from .lowered import Lowered

        return Lowered(self._lowering(args, kwargs), self._programs.alter, self._programs.planning)

    def _lowering(self, args: Sequence[Any], kwargs: dict[str, Any]) -> LoweredCall:
        call = self._start("lower", (*args, *kwargs.values()))
        return call.lower(self._body(call.watcher, call.tree, args, kwargs))

    def passes(self) -> list[tuple[str, str]]:
        """Of the last compile: the recorded IR, and then each pass's name and the IR after it."""
        from .lowered import after_each_pass

        last = self._programs.last_compile
        return [] if last is None else after_each_pass(last, self._programs.planning)


class _Options(TypedDict, total=False):
    mesh: Mesh | None
    in_placements: Any
    out_placements: Any
    fastmath: bool
    strict: bool
    strategy: Any
    transforms: Sequence[Any]
    executors: Sequence[Any]
    topology: Given | None
    plans: Sequence[Any]


@overload
def jit(fn: Callable[..., Any], **options: Unpack[_Options]) -> Jitted: ...


@overload
def jit(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(  # pyright: ignore[reportInconsistentOverload]
    fn: Callable[..., Any] | None = None,
    *,
    mesh: Mesh | None = None,
    in_placements: Any = None,
    out_placements: Any = None,
    fastmath: bool = False,
    strict: bool = False,
    strategy: Any = None,
    transforms: Sequence[Any] = (),
    executors: Sequence[Any] = (),
    topology: Given | None = None,
    plans: Sequence[Any] = (),
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a NumPy function, as a call or as a decorator.

    With a `mesh` it runs on that mesh's ranks and returns `ShardedArray`s. `in_placements` has an
    entry per argument and `out_placements` is nested like the result; one string covers a whole
    container, and None leaves the choice to the compiler. `fastmath` allows reassociation and
    contraction. `strict` raises CompileError rather than break the graph or fall back to NumPy.

    `strategy` places a training step's arguments and results. `transforms` are passes that each
    trace goes through first, and `executors` then claim its ops, in order.

    A collective takes the first of `plans` that fits it, or else the fastest on the `topology`.
    """
    planning = None if topology is None and plans in ((), []) else Planning(topology, plans)
    if planning is not None and mesh is None:
        raise ValueError("a topology and plans need a mesh: pass mesh=mw.Mesh(...)")

    def decorate(function: Callable[..., Any]) -> Jitted:
        placements, alterations = (in_placements, out_placements), (transforms, executors)
        return Jitted(
            function, mesh, *placements, fastmath, strict, strategy, *alterations, planning
        )

    return decorate if fn is None else decorate(fn)
