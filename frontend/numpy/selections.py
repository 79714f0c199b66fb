"""Records boolean masks whose values are not known yet, and so give no shape."""

import operator
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from ...dialects.support.dtypes import DType
from ...runtime.cpython.headers import set_class
from ..execution.steps import Type, Unsupported
from ..recording.recorder import recorder_of
from ..recording.traced import Traced, is_traced
from . import ufuncs
from .active import current
from .fallback import run_in_numpy
from .layouts import order_of, stored_in
from .values import Value, cast, converted, copied, reshaped, spread


class Mask(NamedTuple):
    value: Value
    first: int
    """The first of the dimensions that it covers."""
    identity: tuple[object, int, int]
    """Equal for masks that are one value, or the same function of the same values."""

    @staticmethod
    def of(value: Value, first: int) -> "Mask":
        value, segment = copied(value), current().segment
        return Mask(value, first, (segment, segment.first_equal(value._node), first))

    def dimensions_after(self, array: Value) -> int:
        return array.ndim - self.first - self.value.ndim

    def against(self, array: Value) -> Value:
        """Ready to be broadcast against the array that it indexes."""
        return reshaped(self.value, self.value.shape + (1,) * self.dimensions_after(array))


class Selection(Traced):
    """`dense[mask]`. Whatever needs its shape computes it, and makes it an ordinary array."""

    _dense: Value
    _chooser: Mask

    @property
    def _type(self) -> Type:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._root()._type

    @property
    def dtype(self) -> DType:
        return self._dense.dtype

    def _axes_for(self, axis: Any) -> tuple[int, ...] | None:
        """The axes of `dense` to reduce, for a reduction that takes in all chosen elements."""
        first = self._chooser.first
        if axis is None:
            return tuple(range(self._dense.ndim))
        is_chosen = type(axis) is int and axis == first
        return tuple(range(first, first + self._chooser.value.ndim)) if is_chosen else None

    def _root(self) -> Traced:
        recorder = recorder_of(self._dense)
        operands = (self._dense, (*[slice(None)] * self._chooser.first, self._chooser.value))
        if recorder.varies([self._dense]):
            mask = np.array(self._chooser.value._materialize("indexing by a mask"))
            made = self._dense[(*operands[1][:-1], mask)]
        else:
            made = run_in_numpy(recorder, "indexing by a mask", operator.getitem, operands, {})
        made = made if is_traced(made) else recorder.holding(made)
        set_class(self, recorder.array_type)
        vars(self).clear()
        vars(self).update(vars(made))
        if self._segment is not None:
            recorder_of(self).segment.pending.append(ref(self))
        return self._root()


SELECTION_TYPES: dict[type, type[Selection]] = {}
"""For each type of ordinary traced array, the selection that has its operators."""


def is_selection(value: Any) -> bool:
    return issubclass(type(value), Selection)


def selected(dense: Value, mask: Mask) -> Any:
    result = object.__new__(SELECTION_TYPES[current().array_type])
    result._dense, result._chooser = stored_in(copied(dense), order_of(dense, "K")), mask
    return result


def _is_alike(operand: Any, dense: Value, mask: Mask) -> bool:
    """Whether it lines up with `dense[mask]` however many elements are chosen."""
    if is_selection(operand):
        return operand._chooser.identity == mask.identity and operand._dense.ndim == dense.ndim
    return np.ndim(operand) <= mask.dimensions_after(dense)


def call(ufunc: np.ufunc, *operands: Any, **named: Any) -> Any:
    """A ufunc of selections by one mask is such a selection too."""
    first, out = next(filter(is_selection, operands), None), named.get("out", (None,))[0]
    if (
        first is None
        or ufunc.nout > 1
        or (named and (len(named) > 1 or out is not first))
        or not all(_is_alike(x, first._dense, first._chooser) for x in operands)
        # An exponent that was not chosen must not raise.
        or (ufunc is np.power and is_traced(operands[1]) and operands[1].dtype.kind == "i")
    ):
        return ufuncs.call(ufunc, *operands, **named)
    dense = [x._dense if is_selection(x) else x for x in operands]
    if out is None:
        return selected(ufuncs.call(ufunc, *dense), first._chooser)
    ufuncs.call(ufunc, *dense, out=(out._dense,))
    return out


def assign_where(x: Value, mask: Mask, value: Any) -> None:
    if is_selection(value) and _is_alike(value, x, mask):
        value = spread(cast(value._dense, x.dtype), x.shape)
    else:
        # Only a value that is the same for every chosen element needs no count of them.
        value, later = converted(value, x.dtype), mask.dimensions_after(x)
        before, after = x.shape[: mask.first], x.shape[x.ndim - later :]
        differs = value.ndim > later and value.shape[-later - 1] != 1
        if differs or value.ndim > len(before) + 1 + later:
            raise Unsupported
        value = spread(value, (*before, 1, *after))
        value = reshaped(value, (*before, *[1] * mask.value.ndim, *after))
    current().write(x, ufuncs.select(mask.against(x), value, x))
