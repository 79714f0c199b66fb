"""Records boolean masks whose values are not known yet, and so give no shape."""

from typing import Any

import numpy as np

from ...dialects.dtypes import DType
from ..recording.segment import Type, Unsupported
from ..recording.traced import Traced, is_traced
from . import ufuncs
from .active import current
from .fallback import run_in_numpy
from .values import Value, cast, converted, copied, lift, reshaped, spread

_set_class = vars(object)["__class__"].__set__


class Selection(Traced):
    """`dense[mask]`. Whatever needs its shape computes it, and makes it an ordinary array."""

    kinds: dict[type, type["Selection"]] = {}  # noqa: RUF012
    """The subclass that has the operators of each type of array."""
    dense: Value
    mask: Value
    _mask_node: tuple[object, int]

    @property
    def _type(self) -> Type:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._root()
        return self._type

    @property
    def dtype(self) -> DType:
        return self.dense.dtype

    def _root(self) -> Traced:
        recorder = self.dense._recorder
        made = run_in_numpy(recorder, "indexing by a mask", _compress, (self.dense, self.mask), {})
        made = made if is_traced(made) else recorder.holding(made)
        _set_class(self, recorder.array_type)
        vars(self).clear()
        vars(self).update(vars(made))
        return self


def _compress(dense: Any, mask: Any) -> Any:
    return dense[mask]


def is_selection(value: Any) -> bool:
    return issubclass(type(value), Selection)


def _selection(dense: Value, mask: Value, node: tuple[object, int]) -> Any:
    result = object.__new__(Selection.kinds[current().array_type])
    result.dense, result.mask, result._mask_node = dense, mask, node
    return result


def _identity(mask: Value) -> tuple[object, int]:
    """Equal for masks that are the same value, or the same function of the same values."""
    recorder = current()
    return recorder.segment, recorder.first_equal_node(lift(mask))


def selected(x: Value, mask: Value) -> Any:
    return _selection(copied(x), copied(lift(mask)), _identity(mask))


def call(ufunc: np.ufunc, *operands: Any, **named: Any) -> Any:
    """A ufunc of selections by one mask, and of scalars, is such a selection too."""
    chosen = [x for x in operands if is_selection(x)]
    out = named.get("out", (None,))[0]
    stays = (
        chosen
        and ufunc.nout == 1
        and (not named or (len(named) == 1 and out is chosen[0]))
        and all(
            x._mask_node == chosen[0]._mask_node if is_selection(x) else not np.ndim(x)
            for x in operands
        )
        and not (ufunc is np.power and is_traced(operands[1]) and operands[1].dtype.kind == "i")
    )
    if not stays:
        return ufuncs.call(ufunc, *operands, **named)
    dense = [x.dense if is_selection(x) else x for x in operands]
    if out is None:
        return _selection(ufuncs.call(ufunc, *dense), chosen[0].mask, chosen[0]._mask_node)
    ufuncs.call(ufunc, *dense, out=(out.dense,))
    return out


def assign_where(x: Value, mask: Value, first: int, value: Any) -> None:
    """`x[:, ..., mask] = value`, where the mask covers the dimensions from `first` on."""
    before, after = x.shape[:first], x.shape[first + mask.ndim :]
    if is_selection(value) and mask.ndim == x.ndim and value._mask_node == _identity(mask):
        value = cast(value.dense, x.dtype)
    else:
        # Only a value that is the same for every chosen element needs no count of them.
        value = converted(value, x.dtype)
        is_uniform = value.ndim <= len(after) or value.shape[-len(after) - 1] == 1
        if not is_uniform or value.ndim > len(before) + 1 + len(after):
            raise Unsupported
        value = spread(value, (*before, 1, *after))
        value = reshaped(value, (*before, *[1] * mask.ndim, *after))
    condition = reshaped(lift(mask), (*mask.shape, *[1] * len(after)))
    current().write(x, ufuncs.select(condition, value, x))
