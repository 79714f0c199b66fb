"""Records the commonest ops, elementwise ones of known types, in as few steps as can be."""

from typing import Any, NamedTuple
from weakref import ref

from ...runtime.locks import RECORDING_LOCK
from ..execution.steps import Op, Type, TypedOp, Unsupported
from ..execution.symbolic import Number
from ..locations import CallSite
from .errstate import errstate_token, warning_filters
from .recorder import Recorder
from .traced import Traced

_new = object.__new__


class Operand(NamedTuple):
    """How an operand of a `FastPath` gets its dtype."""

    typed: TypedOp
    """A cast for an array, and a constant for a number."""
    bounds: tuple[Any, Any] | None
    """Of the numbers that convert without more ado."""


class FastPath(NamedTuple):
    """All that an elementwise op needs, worked out once for its operands' types."""

    op: Op
    type: Type
    is_binary: bool
    first: Operand | None
    last: Operand | None


def take_fast_path(
    recorder: Recorder, path: FastPath, first: Any, last: Any, site: CallSite
) -> Traced | None:
    """Record an elementwise op of one operand or two, or give None if more is needed."""
    with RECORDING_LOCK:
        segment = recorder.segment
        if (
            len(segment.steps) >= segment.limit
            or errstate_token() is not recorder._errstate
            or (recorder.is_lazy and warning_filters() != recorder._filters)
        ):
            if recorder.site is None and not recorder.begin_op(site):
                return None
            segment = recorder.segment
        op, type_, is_binary, first_conversion, last_conversion = path
        if first_conversion is None and first._segment is segment:
            left = first._node
        elif (left := _converted(recorder, first, first_conversion, site)) < 0:
            return None
        if not is_binary:
            step = (op, left)
        elif last_conversion is None and last._segment is segment:
            step = (op, left, last._node)
        elif (right := _converted(recorder, last, last_conversion, site)) < 0:
            return None
        else:
            step = (op, left, right)
        value = _new(recorder.array_type)
        value._type = type_
        value._recorder = recorder
        value._segment = segment
        value._node = len(segment.steps)
        if not type_.shape:
            value._is_scalar = True
        try:
            segment.steps.append(step)
            segment.types.append(type_)
            segment.sites.append(site)
        except BaseException:
            segment.repair()
            raise
        segment.pending.append(ref(value))
        return value


def _converted(recorder: Recorder, operand: Any, conversion: Operand | None, site: CallSite) -> int:
    """The node of an operand, or -1 if it needs the general path."""
    segment = recorder.segment
    if conversion is not None and (bounds := conversion.bounds) is not None:
        is_number = type(operand) is Number
        if not bounds[0] <= (operand.value if is_number else operand) <= bounds[1]:
            return -1
        if is_number:
            operand = recorder.as_scalar_of(operand, conversion.typed[1].dtype)
        segment.scalars.append(operand)
        return segment.add(conversion.typed, site)
    if operand._is_permuted:
        return -1
    outer, recorder.site = recorder.site, site
    try:
        node = recorder.node(operand)
    except Unsupported:
        return -1
    finally:
        recorder.site = outer
    return node if conversion is None else segment.add(conversion.typed, site, node)
