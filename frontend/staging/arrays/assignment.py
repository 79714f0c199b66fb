"""Writes to an array that exists, as if the source had been copied first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ....dialects.support.dtypes import DType
from ..builder import AlwaysLeaves
from ..stage import Stage
from ..values import Array, Expression, Number, Source, Staged
from .broadcasting import broadcast, require_fit
from .conversion import is_sequence, operand
from .extents import Index, chosen, compared, is_equal, require_equal
from .layouts import c_order, moving, order_of
from .memory import computed, converted, derived, reading, write
from .nests import fold, for_each, is_tiny
from .overlap import are_apart, is_harmless, is_same
from .views import flipped, rearranged


def require_writeable(array: Array) -> None:
    if not array.is_writeable:
        raise AlwaysLeaves("a write to a read-only array")


def assigned(stage: Stage, value: Staged, dtype: DType, shape: Index) -> Expression:
    """The right side of an assignment to so many elements. It fits, but is not yet broadcast."""
    source = converted(stage, reading(stage, operand(stage, value, dtype)), dtype)
    if (extra := len(source.shape) - len(shape)) > 0:
        if is_sequence(value):
            raise AlwaysLeaves("a sequence with more dimensions than its target")
        source = _without_leading(stage, source, extra)
    require_fit(stage, source.shape, shape)
    return source


def _without_leading(stage: Stage, value: Expression, count: int) -> Expression:
    for extent in value.shape[:count]:
        require_equal(stage, extent, 1, "shapes that do not broadcast")

    def element(index: Index) -> Number:
        return value.element([*[0] * count, *index])

    return derived(value.dtype, value.shape[count:], element, [value])


def assign(stage: Stage, target: Array, value: Staged) -> None:
    """`target[...] = value`."""
    require_writeable(target)
    if isinstance(value, Array) and is_same(stage, target, value):
        return  # The end of `a[i] += x`.
    source = assigned(stage, value, target.dtype, target.shape)
    if isinstance(value, Array) and _is_copied_in_place(stage, target, value):
        _copy_in_place(stage, target, value)
        return
    if is_tiny(target.shape):
        _assign_from_registers(stage, target, broadcast(stage, source, target.shape))
        return
    source = broadcast(stage, source, target.shape)
    harmful = [x for x in source.aligned if not is_harmless(stage, target, x.array, True)]
    harmful += [x for x in source.scattered if not is_harmless(stage, target, x.array, False)]
    # A row or a column is quicker to copy than the whole result.
    if any(len(moving(x.array.shape)) >= len(moving(target.shape)) for x in harmful):
        source = reading(stage, computed(stage, replace(source, order=order_of(stage, target))))
        harmful = []
    with _reading_copies(stage, harmful):
        stage.before_write()
        write(stage, target, source)


def _is_copied_in_place(stage: Stage, target: Array, source: Array) -> bool:
    """NumPy makes no copy of a vector that runs the same way as its target, even if they cross."""
    if len(target.shape) != 1 or target.dtype != source.dtype or not source.shape:
        return False
    if are_apart(stage, target.storage.memory, source.storage.memory):
        return False
    if target.shape[0] == 1 or not is_equal(stage, target.shape[0], source.shape[-1]):
        return False
    first, second = (stage.flattened(x).strides[-1] for x in (target, source))
    is_opposite = any(
        stage.facts.proves(a - 1) and stage.facts.proves(-b - 1)
        for a, b in ((first, second), (second, first))
    )
    if is_opposite or first == second or is_harmless(stage, target, source, False):
        return False
    sign = -1 if stage.facts.proves(-first) else 1
    for stride in (first, second):
        stage.require(0, stride * sign, "an assignment between vectors that cross")
    return True


def _copy_in_place(stage: Stage, target: Array, source: Array) -> None:
    """One element after another, from the last if the target starts within the source."""
    source, length = rearranged(source, [len(source.shape) - 1]), target.shape[0]
    if stage.facts.proves(-stage.flattened(target).strides[0]):
        target, source = (flipped(stage, x, 0) for x in (target, source))
    start, origin = stage.flattened(target).offset, stage.flattened(source)
    end = origin.offset + stage.product(length, origin.strides[0])
    is_within = compared(stage, "slt", origin.offset, start), compared(stage, "slt", start, end)
    is_backwards = stage.both(*is_within)

    def copy(index: Index) -> None:
        position = chosen(stage, is_backwards, length - 1 - index[0], index[0])
        stage.store(target, [position], stage.load(source, [position]))

    stage.before_write()
    for_each(stage, target.shape, [0], copy, dependent=[0])


def _assign_from_registers(stage: Stage, target: Array, source: Expression) -> None:
    numbers: list[tuple[Index, Number]] = []

    def read(index: Index, _: object) -> tuple[()]:
        numbers.append((index, source.element(index)))
        return ()

    fold(stage, target.shape, c_order(len(target.shape)), (), read)
    stage.before_write()
    for index, number in numbers:
        stage.store(target, index, number)


@contextmanager
def _reading_copies(stage: Stage, sources: list[Source]) -> Iterator[None]:
    originals = {source: source.array for source in sources}
    copies = {x: computed(stage, reading(stage, x)) for x in dict.fromkeys(originals.values())}
    try:
        for source, array in originals.items():
            source.array = copies[array]
        yield
    finally:
        for source, array in originals.items():
            source.array = array


def apart_from(stage: Stage, target: Array, value: Expression) -> Expression:
    """The value, safe from writes to any element of the target."""
    sources = (*value.aligned, *value.scattered)
    if all(is_harmless(stage, target, source.array, False) for source in sources):
        return value
    return reading(stage, computed(stage, value))
