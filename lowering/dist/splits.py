"""How splitting an op's factors places its operands and its result."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.coll import CollectiveOp
from ...dialects.dist import global_signature
from ...dialects.factors import Factors, Rule
from ...dialects.mesh import Entry, Mesh, Placement
from ...dialects.shaped import DistTensorType
from ...dialects.verify import function_mesh
from ..rewriting import tensor_functions

Split = Sequence[int | None]
"""For each mesh axis, the factor that it splits, or None where every rank does the same work."""


def global_functions(module: ModuleOp) -> Iterator[tuple[func.FuncOp, str, Mesh]]:
    """The functions on a mesh that are not yet per-rank programs, with that mesh."""
    for function in tensor_functions(module):
        found = function_mesh(function)
        placed = any(
            isinstance(value.type, DistTensorType)
            for value in (*function.args, *(v for op in function.body.ops for v in op.results))
        )
        per_rank = global_signature(function) is not None or any(
            isinstance(op, CollectiveOp) for op in function.body.ops
        )
        if found is not None and (placed or not per_rank):
            yield function, *found


def operand_entry(factors: Factors, factor: int | None) -> Entry:
    return factors.index(factor) if factor is not None and factor in factors else None


def result_entry(rule: Rule, factor: int | None) -> Entry:
    if factor is not None and factor not in rule.result:
        return rule.reduction
    return operand_entry(rule.result, factor)


def operand_placements(rule: Rule, split: Split) -> list[Placement]:
    return [Placement(tuple(operand_entry(f, factor) for factor in split)) for f in rule.operands]


def result_placement(rule: Rule, split: Split) -> Placement:
    return Placement(tuple(result_entry(rule, factor) for factor in split))


def split_factor(factors: Factors, entry: Entry) -> int | None:
    return factors[entry] if isinstance(entry, int) else None


def allows(rule: Rule, split: Split, axis: int, factor: int, mesh: Mesh) -> bool:
    """Whether `axis` can split the factor, given what the other axes split."""
    pieces = mesh.shape[axis]
    for other, chosen in enumerate(split):
        pieces *= mesh.shape[other] if chosen == factor and other != axis else 1
    return rule.can_split(factor, pieces)
