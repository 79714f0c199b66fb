"""`mw.jit`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..dialects.dtypes import compiles
from ..dialects.errors import describe
from ..dialects.mesh import Mesh
from ..runtime.sharded import ShardedArray
from .annotations import checked_placement, place
from .locations import user_location
from .programs import Programs
from .recorder import Recorder, active_recorder
from .stats import Stats
from .traced import Traced
from .tracer import Tracer
from .trees import TreeMap, map_leaves

if TYPE_CHECKING:
    from .lowered import Lowered


def _is_array(leaf: Any) -> bool:
    return type(leaf) in (np.ndarray, np.memmap) or isinstance(leaf, Traced | ShardedArray)


def _compiles(leaf: Any) -> bool:
    return _is_array(leaf) and compiles(leaf.dtype)


class _Arguments:
    """Wraps the arrays among a call's arguments."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.values: list[Traced] = []
        self.tree = TreeMap(self._wrap)

    def _wrap(self, leaf: Any, text: str | None, path: str) -> Any:
        recorder = self.recorder
        if isinstance(leaf, Traced):
            leaf._recorder.flush(None)
            leaf = leaf._recorder.result(leaf)
        if not _is_array(leaf):
            return leaf
        if isinstance(leaf, ShardedArray):
            if recorder.mesh is None:
                recorder.mesh = leaf.mesh
            elif leaf.mesh.shape != recorder.mesh.shape:
                message = f"{path} lies on {leaf.mesh}, but the call runs on {recorder.mesh}"
                raise ValueError(describe(message, user_location()))
        value = recorder.holding(leaf if isinstance(leaf, ShardedArray) else np.asarray(leaf))
        value._name = path
        if text is not None and recorder.mesh is not None:
            value._placement = checked_placement(text, recorder.mesh, leaf.ndim, path)
        self.values.append(value)
        return value


class Jitted:
    """A function whose array operations are compiled. Its Python body runs on every call."""

    def __init__(
        self,
        function: Callable[..., Any],
        mesh: Mesh | None,
        in_placements: Any,
        out_placements: Any,
        fastmath: bool,
        strict: bool,
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not {function!r}")
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {mesh!r}")
        if mesh is None and (in_placements is not None or out_placements is not None):
            raise ValueError("placements need a mesh: pass mesh=mw.Mesh(...)")
        if not isinstance(in_placements, list | tuple | str | None):
            raise TypeError("in_placements is a list with one entry per argument")
        functools.update_wrapper(self, function, updated=())
        self._function, self._mesh, self._fastmath, self._strict = function, mesh, fastmath, strict
        self._in_placements, self._out_placements = in_placements, out_placements
        self._programs = Programs()
        try:
            self._signature: inspect.Signature | None = inspect.signature(function)
        except (TypeError, ValueError):
            self._signature = None
        parameters = () if self._signature is None else self._signature.parameters.values()
        self._names = [p.name for p in parameters if p.kind < inspect.Parameter.VAR_POSITIONAL]

    @property
    def stats(self) -> Stats:
        return self._programs.stats

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _call_mapped(
        self, tree: TreeMap, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[], Any]:
        placements = self._in_placements
        if (
            placements is not None
            and self._signature is not None
            and (kwargs or len(args) < len(self._names))
        ):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given, args, kwargs = len(args), bound.args, bound.kwargs
            if not isinstance(placements, str) and given <= len(placements) < len(args):
                placements = [*placements, *[None] * (len(args) - len(placements))]
        if placements is None or isinstance(placements, str):
            placements = [placements] * len(args)
        if len(placements) != len(args):
            message = f"in_placements has {len(placements)} entries for {len(args)} arguments"
            raise ValueError(describe(message, user_location()))
        names = [*self._names, *(f"arg{n}" for n in range(len(self._names), len(args)))]
        mapped = [tree(*entry) for entry in zip(args, placements, names)]
        named = {name: tree(value, None, name) for name, value in kwargs.items()}
        return functools.partial(self._function, *mapped, **named)

    def _results(self, recorder: Recorder, result: Any) -> Any:
        """Each array of the result as a value of its own, in its stated placement."""

        def own(leaf: Any, text: str | None, path: str) -> Any:
            if text is not None and (_is_array(leaf) or isinstance(leaf, np.generic)):
                return place(recorder, "annotate", leaf, text, path)
            return recorder.copy(recorder.lift(leaf)) if _compiles(leaf) else leaf

        return TreeMap(own)(result, self._out_placements, "the result")

    def _inline(self, recorder: Recorder, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._mesh is None:
            return self._function(*args, **kwargs)
        if self._mesh != recorder.mesh:
            message = (
                f"a function on {self._mesh} is called from one on {recorder.mesh or 'no mesh'}"
            )
            raise ValueError(describe(message, user_location()))

        def placed(leaf: Any, text: str | None, path: str) -> Any:
            return (
                leaf
                if text is None or not _is_array(leaf)
                else place(recorder, "annotate", leaf, text, path)
            )

        return self._results(recorder, self._call_mapped(TreeMap(placed), args, kwargs)())

    def _start(self, forbids_cuts: str | None) -> tuple[Recorder, _Arguments]:
        recorder = Recorder(Tracer, self._programs, self._mesh, self._fastmath, forbids_cuts)
        return recorder, _Arguments(recorder)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (outer := active_recorder()) is not None:
            return self._inline(outer, args, kwargs)
        recorder, arguments = self._start("strict=True" if self._strict else None)
        call = self._call_mapped(arguments.tree, args, kwargs)
        with recorder.recording():
            result = call()
            if recorder.mesh is not None:
                result = self._results(recorder, result)
        recorder.flush(None)

        def finished(leaf: Any) -> Any:
            return leaf._recorder.result(leaf) if isinstance(leaf, Traced) else leaf

        arguments.tree.write_back(finished)
        return map_leaves(finished, result)

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """Record a call without running it. The mesh may have any size."""
        from .lowered import Lowered

        recorder, arguments = self._start("lower")
        call = self._call_mapped(arguments.tree, args, kwargs)
        outputs: list[Traced] = []
        with recorder.recording():
            for value in filter(_compiles, arguments.values):
                recorder.node(value)
            inputs = range(len(recorder.segment.steps))
            results = self._results(recorder, call())
            map_leaves(
                lambda leaf: outputs.append(leaf) if isinstance(leaf, Traced) else None, results
            )
            if unsupported := [value.dtype for value in outputs if not _compiles(value)]:
                recorder.refuse_cut(f"a result of dtype {unsupported[0]}")
        return Lowered(recorder.structure(outputs), recorder.segment, inputs)


@overload
def jit(
    fn: Callable[..., Any],
    *,
    mesh: Mesh | None = ...,
    in_placements: Any = ...,
    out_placements: Any = ...,
    fastmath: bool = ...,
    strict: bool = ...,
) -> Jitted: ...


@overload
def jit(
    *,
    mesh: Mesh | None = ...,
    in_placements: Any = ...,
    out_placements: Any = ...,
    fastmath: bool = ...,
    strict: bool = ...,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    mesh: Mesh | None = None,
    in_placements: Any = None,
    out_placements: Any = None,
    fastmath: bool = False,
    strict: bool = False,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a NumPy function, as a call or as a decorator.

    With a `mesh` it runs on that mesh's ranks and returns `ShardedArray`s. `in_placements` has an
    entry per argument and `out_placements` is nested like the result; one string covers a whole
    container, and None leaves the choice to the compiler. `fastmath` allows reassociation and
    contraction. `strict` raises CompileError rather than cut the call or fall back to NumPy.
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, mesh, in_placements, out_placements, fastmath, strict)

    return decorate if fn is None else decorate(fn)
