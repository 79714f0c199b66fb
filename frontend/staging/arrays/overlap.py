"""Whether writing one array can change what is still to be read of another."""

from ....dialects.support.linear import Integer
from ..program import Value
from ..stage import Stage
from ..values import Array
from .extents import compared, is_equal
from .layouts import moving
from .views import stretched

_OVERLAP = "an assignment whose source overlaps its target"
_ALIAS = "an assignment between two variables that name one array"


def are_apart(stage: Stage, first: Value, second: Value) -> bool:
    """Whether two memrefs are proved to be different ones."""
    if first is second:
        return False
    if first.type != second.type:
        return True
    earlier, later = sorted((first, second), key=lambda memory: memory.number)
    if later in stage.allocated:
        return True
    arguments = stage.program.arguments
    return later in arguments and (earlier in arguments or earlier in stage.allocated)


def _have_same_subscripts(first: Array, second: Array) -> bool:
    """Whether equal subscripts, and only they, name the same element of one memref."""
    one, other = first.storage, second.storage
    is_alike = (one.offset, one.strides) == (other.offset, other.strides)
    return is_alike and first.dtype.itemsize == second.dtype.itemsize


def _moves_alike(stage: Stage, target: Array, source: Array) -> bool:
    """Whether the two are the same elements in the same order, or else have none in common."""
    source = stretched(source, target.shape)
    for axis in moving(target.shape):
        dim, _ = target.axes[axis]
        if dim is None or target.axes[axis] != source.axes[axis]:
            return False
        if not is_equal(stage, target.starts[dim], source.starts[dim]):
            return False
    return True


def is_same(stage: Stage, target: Array, source: Array) -> bool:
    return (
        (target.storage, target.dtype, target.axes) == (source.storage, source.dtype, source.axes)
        and all(is_equal(stage, *pair) for pair in zip(target.starts, source.starts))
        and all(is_equal(stage, *pair) for pair in zip(target.shape, source.shape))
    )


def _spans(stage: Stage, array: Array) -> list[tuple[Integer, Integer]] | None:
    """The least and the greatest subscript along each dimension, if the array is not empty."""
    spans = [(start, start) for start in array.starts]
    for extent, (dim, step) in zip(array.shape, array.axes):
        if dim is not None:
            if not (stage.facts.proves(step) or stage.facts.proves(-step)):
                return None
            ends = array.starts[dim], array.starts[dim] + stage.product(extent - 1, step)
            spans[dim] = ends if stage.facts.proves(step) else (ends[1], ends[0])
    return spans


def _are_interleaved(target: Array, source: Array) -> bool:
    """As the even and the odd elements are."""
    for dim, step in target.axes:
        if dim is not None and isinstance(step, int) and (dim, step) in source.axes:
            distance = target.starts[dim] - source.starts[dim]
            if isinstance(distance, int) and distance % step:
                return True
    return False


def _are_disjoint(stage: Stage, target: Array, source: Array) -> bool:
    """By their subscripts, with a guess where their spans are not seen to meet."""
    first, second = _spans(stage, target), _spans(stage, source)
    if first is None or second is None:
        return False
    possible: list[tuple[Integer, Integer]] = []
    for (low, high), (other_low, other_high) in zip(first, second):
        gaps = [(high, other_low), (other_high, low)]
        if any(stage.facts.proves(after - before - 1) for before, after in gaps):
            return True
        # Spans with an end at a fixed distance, as those of a stencil, meet unless they are short.
        if not isinstance(low - other_low, int) and not isinstance(high - other_high, int):
            possible += [gap for gap in gaps if _may_be_less(stage, *gap)]
    if not possible or not stage.may_guess(_OVERLAP):
        return False
    condition = stage.constant(False, "i1")
    for before, after in possible:
        condition = stage.either(condition, compared(stage, "slt", before, after))
    stage.check(condition, _OVERLAP, is_guess=True)
    return True


def _may_be_less(stage: Stage, first: Integer, second: Integer) -> bool:
    return not stage.facts.proves(first - second) and stage.estimate(second - first) > 0


def is_harmless(stage: Stage, target: Array, source: Array, is_aligned: bool) -> bool:
    """Whether the source may be read while the target is written, in any order. It may check.

    An aligned source is read only at the index that is about to be written.
    """
    memories = target.storage.memory, source.storage.memory
    if are_apart(stage, *memories):
        return True
    if is_comparable := _have_same_subscripts(target, source):
        if (is_aligned and _moves_alike(stage, target, source)) or _are_interleaved(target, source):
            return True
    if memories[0] is memories[1]:
        return is_comparable and _are_disjoint(stage, target, source)
    if not stage.may_guess(_ALIAS):
        return False
    is_same_memory = stage.apply("loop.same", *memories, type_="i1")
    stage.check(stage.negation(is_same_memory), _ALIAS, is_guess=True)
    return True
