"""Runs a function under a tape, and chains the pullbacks of its pieces and custom rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.dtypes import DType, compiles, is_inexact
from ..capture.watcher import Watcher
from ..execution.steps import Properties, Shape
from ..execution.symbolic import value_of
from ..locations import user_error
from ..numpy.ufuncs import primitive, select
from ..numpy.values import as_scalar, cast, is_array, lift
from ..recording.recorder import Stepping
from ..recording.tape import Origin, Piece, Tape
from ..recording.traced import Traced, class_of, is_traced
from ..trees import TreeMap, leaves_along, leaves_of, map_leaves
from .pullbacks import like, new_variable, pulled_back, strong_zeros


class GradientSlot:
    """Stands in a tree for an array that has a cotangent."""

    def __init__(self, shape: Shape, dtype: DType, origins: dict[Any, Origin | None]) -> None:
        self.shape, self.dtype, self.origins = shape, dtype, origins
        self.stated: Properties = ()
        """The placement that its gradient is given."""


class CustomRule(NamedTuple):
    """On a tape: a call of a function that has a pullback of its own, from `mw.custom_vjp`."""

    name: str
    pullback: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: Any
    """Both are trees of slots."""


def is_number(leaf: Any) -> bool:
    leaf = value_of(leaf)
    return type(leaf) in (float, complex) or isinstance(leaf, np.generic) or is_array(leaf)


def has_gradient(leaf: Any) -> bool:
    leaf = value_of(leaf)
    dtype = np.dtype(type(leaf)) if type(leaf) in (float, complex) else getattr(leaf, "dtype", None)
    return is_number(leaf) and isinstance(dtype, np.dtype) and compiles(dtype) and is_inexact(dtype)


def fresh_copy(watcher: Watcher, leaf: Any) -> Traced:
    """A new traced array with the leaf's present value."""
    value = watcher.see(leaf)
    if is_traced(value):
        value._root()  # A selection by a mask is computed here.
    with Stepping(watcher.recorder, "a gradient"):
        copy = watcher.recorder.copy(lift(value))
    copy._is_scalar = not isinstance(value, np.ndarray) and not copy.ndim
    return copy


def slots_for(watcher: Watcher, tree: Any, tapes: Sequence[Tape]) -> Any:
    def slot(leaf: Any) -> GradientSlot | None:
        if not has_gradient(leaf):
            return None
        value = fresh_copy(watcher, leaf)
        origins = {id(tape): tape.origin(value) for tape in tapes}
        return GradientSlot(value.shape, value.dtype, origins)

    return map_leaves(slot, tree)


def as_variables(
    watcher: Watcher, tree: Any, tapes: Sequence[Tape] = ()
) -> tuple[Any, list[int | None]]:
    """The tree with a new variable for each inexact leaf, and each leaf's node or None.

    The present pieces of the `tapes` end right before them.
    """
    recorder = watcher.recorder
    # Computing one leaf may break the graph.
    values = [fresh_copy(watcher, x) if has_gradient(x) else None for x in leaves_of(tree)]
    with Stepping(recorder, "a gradient"):
        sources = [value if value is None else recorder.node(value) for value in values]
        for tape in tapes:
            tape.end_piece()
        nodes = [node if node is None else new_variable(recorder, node) for node in sources]
    remaining = zip(values, nodes)

    def variable(leaf: Any) -> Any:
        value, node = next(remaining)
        if value is None or node is None:
            return leaf
        made = recorder.pending(node)
        made._is_scalar = value._is_scalar
        return made

    return map_leaves(variable, tree), nodes


def _check_primal(leaf: Any, _: Any, path: str) -> Any:
    if leaf is not None and not has_gradient(leaf):
        what = leaf.dtype if is_number(leaf) else class_of(leaf).__name__
        message = f"{path} has type {what}, but a gradient needs floats, or lists and dicts of them"
        raise user_error(TypeError, message)
    return leaf


@contextmanager
def open_tape(watcher: Watcher, primals: dict[str, Any]) -> Iterator[tuple[Tape, list[Any]]]:
    """Gives the variables that stand for the primals. Its first entry is their slots."""
    recorder = watcher.recorder
    for name, primal in primals.items():
        TreeMap(_check_primal)(primal, None, name)
    variables, nodes = as_variables(watcher, list(primals.values()))
    tape, remaining = Tape(recorder), iter(nodes)

    def slot(leaf: Any) -> GradientSlot | None:
        if (node := next(remaining)) is None:
            return None
        made, steps = GradientSlot(leaf.shape, leaf.dtype, {}), recorder.segment.steps
        stated = dict(steps[steps[node][1]][0].properties)
        if stated.get("placement") is not None:
            made.stated = recorder.stating(stated["placement"].reduced(), stated.get("mesh"))
        return made

    tape.add(map_leaves(slot, variables), nodes)
    recorder.tapes.append(tape)
    recorder.effort.needs_recording()
    try:
        yield tape, variables
        tape.end_piece()
    finally:
        recorder.tapes.remove(tape)


def _with_zeros_kept(gradient: Traced, cotangent: Traced) -> Traced:
    """Zero where the cotangent is zero and a rule has made NaN of it, as by `0 * inf`."""
    was_zero = primitive("equal", cotangent, cast(0, cotangent.dtype))
    is_spoilt = primitive("bitwise_and", was_zero, primitive("isnan", gradient))
    return select(is_spoilt, cast(0, gradient.dtype), gradient)


class Backward:
    """One backward pass through the entries of a tape. It sums the cotangents of each value."""

    def __init__(self, watcher: Watcher, key: int) -> None:
        self.watcher, self.recorder, self._key = watcher, watcher.recorder, key
        self._sums: dict[int, dict[int, Any]] = defaultdict(dict)

    def _add(self, origin: Origin | None, cotangent: Traced) -> None:
        if origin is not None:
            sums, recorder = self._sums[origin.entry], self.recorder
            if origin.node in sums:
                with Stepping(recorder, "a gradient"):
                    terms = map(recorder.node, (sums[origin.node], cotangent))
                    cotangent = recorder.pending(like(recorder, "add", *terms))
            sums[origin.node] = cotangent

    def seed(self, slots: Any, cotangents: Any, what: str, source: Traced | None = None) -> None:
        """Add cotangents; None is zeros. `source` is one from which NumPy has computed these."""
        try:
            pairs = list(leaves_along(slots, cotangents, what))
        except ValueError as error:
            raise user_error(ValueError, str(error)) from None
        for slot, given, path in pairs:
            if slot is None or given is None:
                continue
            if not is_number(given) and type(given) is not int:
                raise user_error(TypeError, f"{path} is a {type(given).__name__}, not an array")
            value = fresh_copy(self.watcher, given)
            if value.shape != slot.shape:
                raise user_error(ValueError, f"{path} has shape {value.shape}, not {slot.shape}")
            if value.dtype.kind == "c" != slot.dtype.kind:
                raise user_error(TypeError, f"{path} is complex, but its value is real")
            with Stepping(self.recorder, path):
                value = cast(value, slot.dtype)
                if source is not None and source.shape == value.shape:
                    value = _with_zeros_kept(value, source)
            self._add(slot.origins.get(self._key), value)

    def _gathered(self, slots: Any, sums: dict[int, Traced]) -> Any:
        positions, recorder = iter(range(len(leaves_of(slots)))), self.recorder

        def total(slot: GradientSlot | None) -> Traced | None:
            value = sums.get(next(positions))
            if slot is None:
                return None
            with Stepping(recorder, "a gradient"):
                if value is None:
                    zero = recorder.constant(0, slot.dtype)
                    value = recorder.record("broadcast", [zero], slot.shape, slot.dtype)
                if not slot.stated:
                    return as_scalar(recorder.copy(value))
                node = like(recorder, "annotate", recorder.node(value), properties=slot.stated)
                return as_scalar(recorder.pending(node))

        return map_leaves(total, slots)

    def _through_rule(self, rule: CustomRule, sums: dict[int, Traced]) -> None:
        cotangents, recorder = self._gathered(rule.results, sums), self.recorder
        leaves, segment = list(filter(is_traced, leaves_of(cotangents))), recorder.segment
        with Stepping(recorder, "a gradient"):  # The rule may write to the cotangent itself.
            only = recorder.copy(leaves[0]) if len(leaves) == 1 else None
        with strong_zeros(recorder, leaves):
            gradients = self.watcher.call(rule.pullback, cotangents)
        is_listed = type(gradients) in (tuple, list) and len(gradients) == 1
        is_single = len(rule.arguments) == 1
        is_bare = is_single and (not is_listed or type(rule.arguments[0]) in (tuple, list))
        what = f"what the pullback of {rule.name} gives"
        if gradients is None:
            raise user_error(TypeError, f"the pullback of {rule.name} has returned nothing")
        unseen = None if segment is recorder.segment else only
        self.seed(rule.arguments[0] if is_bare else rule.arguments, gradients, what, unseen)

    def gradients(self, entries: Sequence[Any]) -> list[Any]:
        for number in reversed(range(1, len(entries))):
            entry, sums = entries[number], self._sums.pop(number, None)
            if sums and isinstance(entry, Piece):
                with Stepping(self.recorder, "a gradient"):
                    gradients = pulled_back(self.recorder, entry, sums)
                for node, gradient in gradients.items():
                    self._add(entry.origins[node], gradient)
            elif sums:
                self._through_rule(entry, sums)
        return self._gathered(entries[0], self._sums.pop(0, {}))


def varying_tapes(watcher: Watcher, tree: Any) -> list[Tape]:
    """Those in which one of the leaves varies, from the outermost."""
    tapes = watcher.recorder.tapes
    traced = list(filter(is_traced, map(watcher.see, leaves_of(tree)))) if tapes else []
    return [tape for tape in tapes if any(tape.origin(x) is not None for x in traced)]
