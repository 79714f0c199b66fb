"""Records that an array lies in a stated placement."""

from functools import lru_cache
from typing import Any

from ...dialects.support.dtypes import compiles
from ...dialects.support.mesh import Mesh, Placement
from ..locations import user_error
from ..recording.index_maps import Placed
from ..recording.recorder import Recorder, Stepping
from ..recording.traced import Traced, is_traced, view_of
from .values import PLAIN_ARRAYS, adopted, lift


def checked_placement(text: str, mesh: Mesh, ndim: int, what: str) -> Placement:
    try:
        return _parsed(text, mesh, ndim)
    except ValueError as error:
        raise user_error(ValueError, f"{what}: {error}") from None


@lru_cache(maxsize=1024)
def _parsed(text: str, mesh: Mesh, ndim: int) -> Placement:
    return Placement.parse(text).check(mesh, ndim)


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
        base, segment = recorder.by_reference(x), recorder.segment
        # A loop that places one array again and again must not make a chain of views.
        while base._base is not None and type(base._index_map) is Placed:
            base = base._base
        back = recorder.way_back(base, recorder.mesh_of(value))
        view = view_of(base, Placed((segment.steps[value._node][0], value._type), back))
        view._node, view._read_from = value._node, (segment, recorder.node(base))
        view._is_read_only = x._is_read_only
        if base._base is None and base._memory is None and back is None:
            segment.placed[base._node] = value._node
        return view
