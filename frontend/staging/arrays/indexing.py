"""`array[key]` and `array[key] = value`."""

from dataclasses import replace
from typing import Any

from ....dialects.support.dtypes import INT64
from ..builder import AlwaysLeaves, Unstageable
from ..scalars.casts import for_storing
from ..scalars.ufuncs import choose
from ..stage import Stage
from ..values import NONE, Array, Constant, Expression, Number, Slice, Staged, Tuple, described
from .assignment import assign, assigned, require_writeable
from .broadcasting import combined
from .conversion import integer, is_sequence, operand
from .extents import Index, require_equal
from .gathers import Selection, checked_positions, gather, nonzero, scatter, selection
from .memory import as_result, converted, in_memory, reading
from .overlap import is_harmless
from .shapes import as_vector, flatten
from .slices import position_of, range_of
from .views import narrowed, rearranged

_ELLIPSIS = Constant(...)


def _entries(stage: Stage, key: Staged) -> list[Staged]:
    """Sequences become arrays."""
    entries: list[Staged] = []
    for entry in key.items if isinstance(key, Tuple) else [key]:
        if is_sequence(entry):
            entry = operand(stage, entry)
            if 0 in entry.shape and entry.dtype.kind == "f":
                entry = converted(stage, reading(stage, entry), INT64)
        elif not isinstance(entry, Number | Slice | Array | Expression):
            if entry not in (NONE, _ELLIPSIS):
                raise Unstageable(f"{described(entry)} as an index")
        entries.append(entry)
    return entries


def _is_mask(entry: Staged) -> bool:
    return isinstance(entry, Array | Expression) and entry.dtype.kind == "b"


def _axes_taken(entry: Staged) -> int:
    if isinstance(entry, Array | Expression) and _is_mask(entry):
        return len(entry.shape)
    return not isinstance(entry, Constant)


def _element_index(stage: Stage, array: Array, entries: list[Staged]) -> Index | None:
    if len(entries) != len(array.shape) or not all(isinstance(x, Number) for x in entries):
        return None
    return [position_of(stage, integer(stage, x), n) for x, n in zip(entries, array.shape)]


def _require_mask_fits(stage: Stage, mask: Array | Expression, shape: Index) -> None:
    for extent, wanted in zip(mask.shape, shape):
        require_equal(stage, extent, wanted, "a mask whose shape is not the array's")


def _indexed(stage: Stage, array: Array, entries: list[Staged]) -> Array | Selection:
    skipped = len(array.shape) - sum(map(_axes_taken, entries))
    if skipped < 0 or entries.count(_ELLIPSIS) > 1:
        raise AlwaysLeaves("too many indices for an array")
    if len(entries) == 1 and len(array.shape) > 1 and _covers(entries[0], array):
        array, entries = _flat(stage, array, entries[0])
    has_arrays = any(isinstance(entry, Array | Expression) for entry in entries)
    axes: list[int | None] = []
    positions: dict[int, Expression] = {}
    axis = 0
    for entry in entries if _ELLIPSIS in entries else [*entries, _ELLIPSIS]:
        taken = skipped if entry == _ELLIPSIS else _axes_taken(entry)
        if isinstance(entry, Number):
            position = position_of(stage, integer(stage, entry), array.shape[axis])
            array = narrowed(stage, array, axis, position, 1)
        elif isinstance(entry, Slice):
            array = narrowed(stage, array, axis, *range_of(stage, entry, array.shape[axis]))
        elif isinstance(entry, Array | Expression):
            found = _positions(stage, reading(stage, entry), array.shape[axis : axis + taken])
            positions.update(enumerate(found, len(axes)))
        if entry == NONE:
            axes.append(None)
        elif not isinstance(entry, Number):
            axes += range(axis, axis + taken)
        axis += taken
    if not has_arrays:
        return rearranged(array, axes)
    # Beside an array, an integer counts as one in deciding where the picked dimensions go.
    places = [n for n, entry in enumerate(entries) if not isinstance(entry, Slice | Constant)]
    are_adjacent = places[-1] - places[0] == len(places) - 1
    return selection(stage, rearranged(array, axes), positions, are_adjacent)


def _flat(stage: Stage, array: Array, mask: Any) -> tuple[Array, list[Staged]]:
    """A contiguous array and its mask as vectors, which need only one list of positions."""
    _require_mask_fits(stage, mask, array.shape)
    if (vector := as_vector(stage, array)) is None:
        return array, [mask]
    flags = as_vector(stage, mask) if isinstance(mask, Array) else None
    return vector, [replace(flags or flatten(stage, mask), shape=vector.shape)]


def _positions(stage: Stage, entry: Expression, extents: Index) -> list[Expression]:
    if not _is_mask(entry):
        return [checked_positions(stage, entry, extents[0])]
    _require_mask_fits(stage, entry, extents)
    return [reading(stage, positions) for positions in nonzero(stage, entry)]


def selected(stage: Stage, array: Array, key: Staged) -> Array | Selection:
    return _indexed(stage, array, _entries(stage, key))


def get_item(stage: Stage, array: Array | Expression, key: Staged) -> Staged:
    array, entries = in_memory(stage, array), _entries(stage, key)
    if (index := _element_index(stage, array, entries)) is not None:
        return stage.load(array, index)
    found = _indexed(stage, array, entries)
    if isinstance(found, Array):
        return found
    result = gather(stage, found)
    return result if _ELLIPSIS in entries else as_result(stage, result)


def set_item(stage: Stage, array: Array | Expression, key: Staged, value: Staged) -> None:
    array, entries = in_memory(stage, array), _entries(stage, key)
    require_writeable(array)
    if is_masked := len(entries) == 1 and _covers(entries[0], array):
        _require_plain_masking(stage, array, entries[0], value)
    if (index := _element_index(stage, array, entries)) is not None:
        _set_element(stage, array, index, value)
    elif is_masked and isinstance(value, Number):
        _fill_where(stage, array, entries[0], value)
    elif isinstance(found := _indexed(stage, array, entries), Array):
        assign(stage, found, value)
    else:
        scatter(stage, found, [assigned(stage, value, array.dtype, found.shape)])


def _set_element(stage: Stage, array: Array, index: Index, value: Staged) -> None:
    if isinstance(value, Array | Expression) and not value.shape:
        value = reading(stage, value).element(())
    if not isinstance(value, Number):
        raise Unstageable(f"{described(value)} assigned to one element")
    number = for_storing(stage, value, array.dtype)
    stage.before_write()
    stage.store(array, index, number)


def _covers(entry: Staged, array: Array) -> bool:
    """Whether it is a mask with an element for each of the array's."""
    return _is_mask(entry) and 0 < _axes_taken(entry) == len(array.shape)


def _require_plain_masking(stage: Stage, array: Array, mask: Staged, value: Staged) -> None:
    """NumPy assigns through such a mask in its own way, which copies nothing that overlaps."""
    if isinstance(value, Array | Expression) and len(value.shape) > 1:
        raise AlwaysLeaves("an array of several dimensions assigned through a mask")
    for source in (mask, value):
        if isinstance(source, Array) and not is_harmless(stage, array, source, source is mask):
            raise Unstageable("an assignment through a mask, whose operands overlap")


def _fill_where(stage: Stage, array: Array, mask: Staged, value: Number) -> None:
    """Without finding the positions: the other elements are written as they were."""
    assert isinstance(mask, Array | Expression)
    _require_mask_fits(stage, mask, array.shape)
    number = for_storing(stage, value, array.dtype)

    def element(is_picked: Number, old: Number) -> Number:
        return choose(stage, is_picked.value, number, old)

    operands = [reading(stage, mask), reading(stage, array)]
    assign(stage, array, combined(stage, array.dtype, element, operands))
