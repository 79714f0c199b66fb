"""Placements stated inside a traced function."""

from functools import lru_cache
from typing import Any, TypeVar, cast

from ..dialects.mesh import Mesh, Placement
from .arrays.active import state
from .arrays.values import lift
from .recording.locations import user_error, user_site
from .recording.locking import LOCK
from .recording.recorder import PER_SHARD, Recorder
from .recording.segment import Unsupported
from .recording.traced import Traced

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


def _stated(op: str, x: ArrayT, text: str, what: str, mesh: Mesh | None = None) -> ArrayT:
    recorder = state.recorder
    if recorder is None or recorder.mesh is None:
        Placement.parse(text)
        return x
    if recorder.forbids_cuts == PER_SHARD:
        raise user_error(ValueError, f"{what}: {PER_SHARD} has no placements")
    return cast(ArrayT, place(recorder, op, x, text, what, mesh))


def shard(x: ArrayT, placement: str) -> ArrayT:
    """Require a placement here, and let it spread to the ops before and after.

    Use the result in the place of `x`. Where there is no mesh, it is `x` itself.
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
