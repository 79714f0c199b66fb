"""Remembers the steps that a lowering recorded, and repeats them for operands of the same types.

Only a call that made one new array, from its operands' values alone, is remembered.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...runtime.locks import RECORDING_LOCK
from ..execution.steps import Op, Shape, Type, Unsupported, float_bits
from ..execution.symbolic import Number
from ..locations import CallSite
from ..recording.recorder import Recorder
from ..recording.segment import Segment
from ..recording.traced import Traced, is_traced, may_repeat
from . import gathers, indexing, products, shapes
from .catalog import METHODS, Lowering
from .selections import is_selection
from .ufunc_methods import lowering_of

MOST_TEMPLATES, MOST_ITEMS = 1024, 16
"""They only bound memory, and the time to describe a list or tuple among the arguments."""

ORDINARY_TYPES: set[type] = set()
"""Those of traced values whose `_type` says all about them, and is known."""

_VIEWING = (shapes.__name__, indexing.__name__, gathers.__name__)
_COPYING = (shapes.copy, shapes.astype, METHODS["copy"])
_PRODUCTS = (products.matmul, lowering_of(np.matmul, "__call__")[1])

_EXACT = frozenset({int, bool, str, type, type(None), type(...)})


class _Template(NamedTuple):
    steps: list[tuple[Op, list[int]]]
    """With positions among the operands, which are followed by the steps themselves."""
    types: list[Type]
    scalars: list[Any]
    starts: list[Shape]
    result: int
    is_scalar: bool


_templates: dict[Any, _Template] = {}


def _describe(items: Any, key: list[Any], operands: list[Traced]) -> bool:
    for item in items:
        kind = type(item)
        if kind in ORDINARY_TYPES:
            key += (item._type, item._is_scalar)
            operands.append(item)
        elif kind in _EXACT or (issubclass(kind, np.dtype) and item.isbuiltin):
            key += (kind, item)
        elif kind is Number and item.__class__ in (int, float):
            key.append(item)  # No other call has it, and the guards that it needs are made.
        elif kind is float:
            key += (kind, float_bits(item))
        elif (kind is tuple or kind is list) and len(item) <= MOST_ITEMS:
            key += (kind, len(item))
            if not _describe(item, key, operands):
                return False
        else:
            return False
    return True


def _marks(recorder: Recorder) -> tuple[Any, ...]:
    """These change if a lowering does anything that a template would not repeat."""
    segment = recorder.segment
    lists = (segment.inputs, segment.writes, segment.fallible)
    return segment, recorder.materializations, *map(len, lists)


def _template(segment: Segment, nodes: list[int], sizes: Shape, result: Traced) -> _Template | None:
    first, scalars, starts = sizes
    positions = {node: at for at, node in enumerate((*nodes, *range(first, len(segment.steps))))}
    if len(positions) != len(nodes) + len(segment.steps) - first:
        return None  # An operand was given twice.
    try:
        steps = [(op, [positions[x] for x in operands]) for op, *operands in segment.steps[first:]]
        added = segment.types[first:], segment.scalars[scalars:], segment.starts[starts:]
        return _Template(steps, *added, positions[result._node], result._is_scalar)
    except KeyError:  # It read a view of an operand's base.
        return None


def _key(
    recorder: Recorder,
    lowering: Lowering,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    operands: list[Traced],
) -> Any:
    """None for a call that can have no template. Its arrays are added to `operands`."""
    parts: list[Any] = [lowering, *kwargs]
    # Their operands' strides may decide between a view and a copy.
    if lowering.__module__ in _VIEWING and (lowering not in _COPYING or kwargs):
        return None
    if not _describe((*args, *kwargs.values()) if kwargs else args, parts, operands):
        return None
    for x in operands:
        if (x if x._base is None else x._root())._recorder is not recorder:
            return None
        # The result's layout depends on the operands'. A product's does only by its batch.
        if (x._is_permuted or may_repeat(x)) and (lowering not in _PRODUCTS or x.ndim > 3):
            return None
    return tuple(parts)


def _repeated(recorder: Recorder, template: _Template, operands: list[Traced]) -> Traced:
    segment, site, nodes = recorder.segment, recorder.site, list(map(recorder.node, operands))
    steps, at = segment.steps, nodes.__getitem__
    for op, positions in template.steps:
        nodes.append(len(steps))
        steps.append((op, *map(at, positions)))
        segment.sites.append(site)
    segment.types += template.types
    segment.scalars += template.scalars
    segment.starts += template.starts
    value = recorder.pending(nodes[template.result])
    value._is_scalar = template.is_scalar
    return value


def repeat(
    recorder: Recorder,
    lowering: Lowering,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    site: CallSite,
) -> Traced | None:
    """Record a call that has a template, with none of `dispatch`. Otherwise None."""
    operands: list[Traced] = []
    with RECORDING_LOCK:
        template = _templates.get(_key(recorder, lowering, args, kwargs, operands))
        if template is None or recorder.site is not None or not recorder.begin_op(site):
            return None
        recorder.site = site
        try:
            return _repeated(recorder, template, operands)
        except Unsupported:
            return None
        finally:
            recorder.site = None


def lower(
    recorder: Recorder, lowering: Lowering, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    operands: list[Traced] = []
    if (key := _key(recorder, lowering, args, kwargs, operands)) is None:
        return lowering(*args, **kwargs)
    if (template := _templates.get(key)) is not None:
        return _repeated(recorder, template, operands)
    segment, nodes = recorder.segment, list(map(recorder.node, operands))
    marks, sizes = _marks(recorder), (len(segment.steps), len(segment.scalars), len(segment.starts))
    result = lowering(*args, **kwargs)
    if not is_traced(result) or is_selection(result) or any(result is x for x in operands):
        return result
    is_plain = result._base is None and result._memory is None and not result._is_weak
    if is_plain and _marks(recorder) == marks:
        if len(_templates) >= MOST_TEMPLATES:
            _templates.clear()
        if (template := _template(segment, nodes, sizes, result)) is not None:
            _templates[key] = template
    return result
