"""Records the backward pass of one piece, as a `pullback` step for the compiler to expand."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...dialects.support.dtypes import is_inexact
from ..execution.steps import OFFSET_OPS, Properties, typed_op
from ..recording.loops import LOOP_LENGTH
from ..recording.recorder import PER_SHARD, Recorder, recorder_of
from ..recording.tape import Piece
from ..recording.traced import Traced

VARIABLES = ("variable", "rank_variable")
"""The ops that mark a value to differentiate by. The second is for a per-shard function."""


def like(recorder: Recorder, name: str, *operands: int, properties: Properties = ()) -> int:
    """A step with the type of its first operand."""
    type_ = recorder.segment.types[operands[0]]
    typed = typed_op(name, type_.shape, type_.dtype, properties)
    return recorder.segment.add(typed, recorder.site, *operands)


def new_variable(recorder: Recorder, node: int) -> int:
    return like(recorder, VARIABLES[recorder.forbids_breaks == PER_SHARD], node)


@contextmanager
def strong_zeros(recorder: Recorder, cotangents: Sequence[Traced]) -> Iterator[None]:
    """Within a user's rule, a zero cotangent stays zero even if it is multiplied by inf or NaN.

    That holds for the steps since the rule's last graph break, as the others have run.
    """
    segment, linear = recorder.segment, set(map(recorder.node, cotangents))
    first = len(segment.steps)
    yield
    if segment is not recorder.segment:
        segment, first = recorder.segment, 0
        linear = {x._entry for x in cotangents if x._segment is segment}
    for node in range(first, len(segment.steps)):
        op, *operands = segment.steps[node]
        if linear.isdisjoint(operands) or not is_inexact(op.dtype):
            continue
        linear.add(node)
        if op.name == "multiply" or (op.name == "divide" and operands[0] in linear):
            operands.sort(key=lambda operand: operand not in linear)
            strong, _ = typed_op(f"strong_{op.name}", segment.types[node].shape, op.dtype)
            segment.steps[node] = (strong, *operands)


def _node_of(recorder: Recorder, residual: Traced) -> int:
    """It may come from an earlier call. Nothing else knows its memory, so it is unchanged."""
    if residual._recorder is not recorder:
        if residual._error is None and not residual._is_in_memory():
            recorder_of(residual).flush("a pullback in another call")
        if residual._error is not None:
            raise residual._error
        assert residual._memory is not None
        residual = recorder.holding(residual._memory)
    return recorder.node(residual)


def _repeated(recorder: Recorder, piece: Piece, needed: list[int]) -> dict[int, int]:
    """The piece's steps once more, on variables of their own. The compiler shares what it can."""
    segment, nodes = recorder.segment, dict[int, int]()
    is_at_hand = piece.segment is segment
    for node in needed:
        if node in piece.inputs:
            nodes[node] = _node_of(recorder, piece.inputs[node])
        if node in piece.origins:
            source = like(recorder, "again", nodes[node]) if piece.recomputes else nodes[node]
            nodes[node] = new_variable(recorder, source)
    for node in filter(piece.steps.__contains__, needed):
        (op, *operands), type_, site, numbers = piece.steps[node]
        if op.name == "constant" and is_at_hand:
            nodes[node] = node
            continue
        if op.name == "constant":
            segment.scalars.append(numbers)
        elif op.name in OFFSET_OPS:
            segment.starts.append(numbers)
        nodes[node] = segment.add((op, type_), site, *[nodes[x] for x in operands])
        if node in piece.products and not is_at_hand:
            kept = _node_of(recorder, piece.products[node])
            nodes[node] = like(recorder, "detach", kept, nodes[node])
    return nodes


def pulled_back(
    recorder: Recorder, piece: Piece, cotangents: Mapping[int, Traced]
) -> dict[int, Traced]:
    """From the cotangents of some of the piece's steps to those of its varying inputs."""
    is_at_hand = piece.segment is recorder.segment
    if not is_at_hand and recorder.forbids_breaks is None:
        if len(recorder.segment.steps) >= LOOP_LENGTH:
            recorder.flush("the backward pass of an earlier trace")
    segment, needed = recorder.segment, piece.needed(cotangents)
    if not (sources := [node for node in needed if node in piece.origins]):
        return {}
    seeds = [recorder.node(cotangent) for cotangent in cotangents.values()]
    # An outer tape must find the forward steps in the same piece as their pullback.
    may_reuse = is_at_hand and not (recorder.tapes or piece.recomputes)
    if may_reuse and all(segment.steps[node][0].name in VARIABLES for node in sources):
        nodes = {node: node for node in needed}
    else:
        nodes = _repeated(recorder, piece, needed)
    values, variables = ([nodes[node] for node in group] for group in (cotangents, sources))
    typed = typed_op("pullback", (), segment.types[values[0]].dtype, (("count", len(values)),))
    types = [(segment.types[node].shape, segment.types[node].dtype) for node in variables]
    results = segment.add_call(typed, recorder.site, (*values, *seeds, *variables), types)
    return dict(zip(sources, map(recorder.pending, results)))
