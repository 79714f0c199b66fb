"""What the user has stated about a vectorised function, checked and in one form."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.cores import CoreSignature, parse_signature
from ...dialects.support.dtypes import REDUCTIONS, DType
from ..signatures import signature_of

BroadcastFlags = tuple[bool, ...]
RESERVED = ("size", "out")


class Options(NamedTuple):
    name: str
    arity: int
    """How many arguments a call takes."""
    signature: CoreSignature | None
    """Of the inputs that are not passed whole. None leaves the number of outputs to the core."""
    fills_outputs: bool
    """Whether the core takes its outputs as arguments."""
    otypes: tuple[DType, ...] | None
    whole: tuple[int, ...]
    in_broadcast: tuple[BroadcastFlags | None, ...]
    out_broadcast: tuple[BroadcastFlags | None, ...] | None
    reduce: tuple[str, ...] | str
    in_place: tuple[tuple[int, int], ...]
    """Pairs of an output and an input."""
    open_dims: tuple[str, ...]
    """The core dimensions that only outputs have, which a call must give."""

    def per_output(self, count: int) -> list[tuple[BroadcastFlags | None, str]]:
        """The broadcast pattern and the reduction of each."""
        reductions = [self.reduce] * count if isinstance(self.reduce, str) else self.reduce
        patterns = self.out_broadcast or [None] * count
        stated = {"otypes": self.otypes, "out_broadcast": patterns, "reduce": reductions}
        for name, entries in stated.items():
            if entries is not None and len(entries) != count:
                raise ValueError(
                    f"{name} has {len(entries)} entries for the {count} outputs of {self.name}"
                )
        for output, _ in self.in_place:
            if output >= count or any(patterns[output] or ()):
                raise ValueError(
                    f"in_place names output {output}, which {self.name} lacks or accumulates"
                )
        return list(zip(patterns, reductions))


def _patterns(name: str, stated: Any) -> tuple[BroadcastFlags | None, ...] | None:
    def is_pattern(entry: Any) -> bool:
        is_flags = isinstance(entry, tuple | list) and all(x in (0, 1) for x in entry)
        return is_flags or entry is None

    if stated is None:
        return None
    if not isinstance(stated, tuple | list) or not all(map(is_pattern, stated)):
        raise TypeError(
            f"{name} lists, for each operand, None or a bool per batch axis: [(False, True), None]"
        )
    return tuple(None if entry is None else tuple(map(bool, entry)) for entry in stated)


def _parameter_count(function: Callable[..., Any]) -> int:
    parameters = signature_of(function).parameters.values()
    if any(p.kind > p.POSITIONAL_OR_KEYWORD for p in parameters):
        raise TypeError(f"the core {function.__name__} must have positional parameters only")
    return len(parameters)


def checked_options(
    function: Callable[..., Any],
    signature: str | None,
    otypes: Sequence[Any] | None,
    whole: Sequence[int],
    in_broadcast: Any,
    out_broadcast: Any,
    reduce: Sequence[str] | str,
    in_place: Mapping[int, int] | None,
) -> Options:
    name, count = function.__name__, _parameter_count(function)
    positions = tuple(sorted({*map(operator.index, whole)}))
    parsed = None if signature is None else parse_signature(signature)
    arity = count if parsed is None else len(parsed.inputs) + len(positions)
    if parsed is not None and count not in (arity, arity + len(parsed.outputs)):
        raise TypeError(
            f"{name} has {count} parameters, but its signature and `whole` ask for {arity}, "
            f"or {arity + len(parsed.outputs)} with the outputs"
        )
    pairs = tuple(
        sorted((operator.index(o), operator.index(i)) for o, i in dict(in_place or {}).items())
    )
    sources = [source for _, source in pairs]
    if any(not 0 <= position < arity for position in (*positions, *sources)):
        raise ValueError(f"`whole` and `in_place` name inputs of {name}, from 0 to {arity - 1}")
    if len({*sources, *positions}) < len(sources) + len(positions) or any(o < 0 for o, _ in pairs):
        raise ValueError("in_place maps outputs to different inputs, none of them passed whole")
    inputs = _patterns("in_broadcast", in_broadcast) or (None,) * arity
    if len(inputs) != arity:
        raise ValueError(f"in_broadcast has {len(inputs)} entries for the {arity} inputs of {name}")
    reductions = reduce if isinstance(reduce, str) else tuple(reduce)
    for reduction in [reductions] if isinstance(reductions, str) else reductions:
        if reduction not in REDUCTIONS:
            raise ValueError(f"{reduction!r} is not one of the reductions {', '.join(REDUCTIONS)}")
    if otypes is not None and not isinstance(otypes, tuple | list | str):
        raise TypeError("otypes is a list with one dtype for each output")
    dtypes = None if otypes is None else tuple(map(np.dtype, otypes))
    outputs = _patterns("out_broadcast", out_broadcast)
    open_dims = (
        () if parsed is None else parsed.names[len(CoreSignature(parsed.inputs, ()).names) :]
    )
    stated = (dtypes, positions, inputs, outputs, reductions, pairs)
    options = Options(name, arity, parsed, count > arity, *stated, tuple(open_dims))
    if taken := [dim for dim in options.open_dims if dim in RESERVED]:
        raise ValueError(f"an output's core dimension cannot be named {taken[0]}")
    if parsed is not None:
        options.per_output(len(parsed.outputs))
    return options
