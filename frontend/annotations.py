"""`mw.shard` and `mw.redistribute`: placements stated inside a traced function."""

from typing import TypeVar, cast

from ..dialects.support.mesh import Mesh, Placement
from .locations import user_error
from .numpy.active import state
from .numpy.placements import placed_view
from .recording.recorder import PER_SHARD

ArrayT = TypeVar("ArrayT")


def _stated(op: str, x: ArrayT, text: str, what: str, mesh: Mesh | None = None) -> ArrayT:
    recorder = state.recorder
    if recorder is None or recorder.mesh is None:
        Placement.parse(text)
        return x
    if recorder.forbids_breaks == PER_SHARD:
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
