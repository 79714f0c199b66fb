"""Placements stated inside a traced function."""

from functools import lru_cache
from typing import Any, TypeVar, cast

import numpy as np

from ..dialects.errors import describe
from ..dialects.mesh import Mesh, Placement
from .arrays.active import state
from .arrays.values import lift
from .recording.locations import user_location, user_site
from .recording.locking import LOCK
from .recording.recorder import Recorder
from .recording.segment import Unsupported
from .recording.traced import Traced

ArrayT = TypeVar("ArrayT")


def checked_placement(text: str, mesh: Mesh, ndim: int, what: str) -> Placement:
    try:
        return _parsed(text, mesh, ndim)
    except ValueError as error:
        raise ValueError(describe(f"{what}: {error}", user_location())) from None


@lru_cache(maxsize=1024)
def _parsed(text: str, mesh: Mesh, ndim: int) -> Placement:
    return Placement.parse(text).check(mesh, ndim)


def place(recorder: Recorder, op: str, x: Any, text: str, what: str) -> Traced:
    assert recorder.mesh is not None
    placement = checked_placement(text, recorder.mesh, np.ndim(x), what)
    with LOCK:
        recorder.site = user_site()
        try:
            value = lift(x)
            return recorder.record(op, [value], value.shape, value.dtype, placement=placement)
        except Unsupported:
            kind = getattr(x, "dtype", type(x).__name__)
            raise TypeError(describe(f"{what}: {kind} cannot be placed", user_location())) from None
        finally:
            recorder.site = None


def _stated(op: str, x: ArrayT, text: str, what: str) -> ArrayT:
    recorder = state.recorder
    if recorder is None or recorder.mesh is None:
        Placement.parse(text)
        return x
    return cast(ArrayT, place(recorder, op, x, text, what))


def shard(x: ArrayT, placement: str) -> ArrayT:
    """Require a placement here, and let it spread to the ops before and after.

    Use the result in the place of `x`. Where there is no mesh, it is `x` itself.
    """
    return _stated("annotate", x, placement, "shard")


def redistribute(x: ArrayT, placement: str, mesh: Mesh | None = None) -> ArrayT:
    """Move `x` into a placement, without influencing how `x` is computed."""
    recorder = state.recorder
    if mesh is not None and recorder is not None and mesh != recorder.mesh:
        message = f"redistribute: the function runs on {recorder.mesh} and cannot reach {mesh}"
        raise ValueError(describe(message, user_location()))
    return _stated("redistribute", x, placement, "redistribute")
