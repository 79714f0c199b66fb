"""Placements stated inside a traced function."""

from functools import lru_cache
from typing import Any, TypeVar, cast

from ..dialects.support.dtypes import compiles
from ..dialects.support.mesh import Mesh, Placement
from .numpy.active import state
from .numpy.values import PLAIN_ARRAYS, adopted, lift
from .recording.locations import user_error, user_site
from .recording.locking import LOCK
from .recording.placed import Placed
from .recording.recorder import PER_SHARD, Recorder
from .recording.segment import Unsupported
from .recording.traced import Traced, is_traced, view_of

ArrayT = TypeVar("ArrayT")


def checked_placement(text: str, mesh: Mesh, ndim: int, what: str) -> Placement:
    try:
        return _parsed(text, mesh, ndim)
    except ValueError as error:
        raise user_error(ValueError, f"{what}: {error}") from None


@lru_cache(maxsize=1024)
def _parsed(text: str, mesh: Mesh, ndim: int) -> Placement:
    return Placement.parse(text).check(mesh, ndim)


class Stepping:
    """For recording steps that have no NumPy to fall back to."""

    def __init__(self, recorder: Recorder, what: str) -> None:
        self._recorder, self._what = recorder, what

    def __enter__(self) -> None:
        LOCK.acquire()
        self._recorder.site = user_site()

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._recorder.site = None
        LOCK.release()
        if kind is Unsupported:
            message = f"{self._what}: only arrays of numbers can be placed"
            raise user_error(TypeError, message) from None


def place(
    recorder: Recorder,
    op: str,
    x: Any,
    text: str,
    what: str,
    mesh: Mesh | None = None,
    is_result: bool = False,
) -> Traced:
    """By default on the mesh where `x` lies. A result has no line but the one that computes it."""
    with Stepping(recorder, what):
        value = lift(x)
        if is_result:
            node = recorder.node(value)
            recorder.site = recorder.segment.sites[node] or recorder.site
        mesh = mesh or recorder.mesh_of(value)
        stated = recorder.stating(checked_placement(text, mesh, value.ndim, what), mesh)
        return recorder.record(op, [value], value.shape, value.dtype, **dict(stated))


def placed_view(
    recorder: Recorder, op: str, x: Any, text: str, what: str, mesh: Mesh | None = None
) -> Traced:
    """As `place`, but a write to either array is seen in the other."""
    if type(x) in PLAIN_ARRAYS and compiles(x.dtype):
        x = adopted(recorder, x)
    value = place(recorder, op, x, text, what, mesh)
    if not is_traced(x) or x._is_scalar:
        return value
    with Stepping(recorder, what):
        base, segment = recorder.own(x), recorder.segment
        # A loop that places one array again and again must not make a chain of views.
        while base._base is not None and type(base._window) is Placed:
            base = base._base
        back = recorder.way_back(base, recorder.mesh_of(value))
        view = view_of(base, Placed((segment.steps[value._node][0], value._type), back))
        view._node, view._read_from = value._node, (segment, recorder.node(base))
        view._is_read_only = x._is_read_only
        if base._base is None and base._memory is None and back is None:
            segment.placed[base._node] = value._node
        return view


def _stated(op: str, x: ArrayT, text: str, what: str, mesh: Mesh | None = None) -> ArrayT:
    recorder = state.recorder
    if recorder is None or recorder.mesh is None:
        Placement.parse(text)
        return x
    if recorder.forbids_cuts == PER_SHARD:
        raise user_error(ValueError, f"{what}: {PER_SHARD} has no placements")
    return cast(ArrayT, placed_view(recorder, op, x, text, what, mesh))


def shard(x: ArrayT, placement: str) -> ArrayT:
    """Require a placement here, and let it spread to the ops before and after.

    Use the result, which is a view, in the place of `x`. Where there is no mesh, it is `x` itself.
    """
    return _stated("annotate", x, placement, "shard")


def redistribute(x: ArrayT, placement: str, mesh: Mesh | None = None) -> ArrayT:
    """Move `x` into a placement, on its own mesh or another. Nothing is split because of it."""
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a Mesh, not {mesh!r}")
    if mesh is not None and state.recorder is not None and state.recorder.mesh is None:
        message = f"redistribute: the function has no mesh, and so cannot reach {mesh}"
        raise user_error(ValueError, message)
    return _stated("redistribute", x, placement, "redistribute", mesh)
