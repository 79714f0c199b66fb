"""The `dist` ops that call a kernel: on whole tensors, or on each rank's shards."""

from abc import ABC
from collections.abc import Hashable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, SymbolRefAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_result_def
from xdsl.traits import get_effects

from ..interfaces import RAISES, FactoredOp, Fallible
from ..kernel import matmul as kernel_matmul
from ..kernel.apply import core_may_fail, core_type
from ..kernel.factors import KernelFactors
from ..kernel.functions import KernelFuncOp
from ..kernel.ops import CheckOp, RequireOp
from ..support.extents import Extent, Shape, product, substitute_all, symbol, symbols_of, total
from ..support.factors import FactorMap
from ..support.mesh import Mesh, Placement
from ..support.shaped import BufferType, DistTensorType, Shaped, is_shaped, shape_of, shaped
from ..support.symbols import find_symbol
from ..support.syntax import INPUTS, ExtentsAttr, InputsOp, format_list
from ..trace.ops import MatmulOp
from .ops import (
    ConstrainingOp,
    find_mesh,
    global_signature,
    local_shaped,
    mesh_name,
    stated_placement,
)


class _CallingOp(InputsOp, Fallible, ABC):
    callee = prop_def(FlatSymbolRefAttrConstr)
    sizes = opt_prop_def(ExtentsAttr)
    assembly_format = f"$callee `(` {INPUTS} `)` (`sizes` $sizes^)? attr-dict `:` type($outputs)"

    def runtime_check(self) -> Hashable:
        """Collectives in the callee are no effect here, where one op stands for all ranks."""
        callee = find_callee(self)
        if isinstance(callee, func.FuncOp) and not is_per_shard(callee):
            may_fail = core_may_fail(callee)
        else:
            may_fail = any(
                isinstance(op, CheckOp | RequireOp | func.CallOp) or get_effects(op) == RAISES
                for op in callee.walk()
            )
        return (self.callee, self.sizes, *self.operands, self.result_types) if may_fail else None


def is_per_shard(callee: Operation) -> bool:
    """Whether it is a function on tensors, as opposed to a kernel that fills buffers."""
    if not isinstance(callee, func.FuncOp):
        return False
    return all(map(is_shaped, (*callee.function_type.inputs, *callee.function_type.outputs)))


def find_callee(op: _CallingOp) -> KernelFuncOp | func.FuncOp:
    callee = find_symbol(op, op.callee)
    if not isinstance(callee, KernelFuncOp | func.FuncOp):
        raise ValueError(f"there is no kernel or function {op.callee}")
    return callee


def sizes_of(op: _CallingOp) -> Shape:
    return () if op.sizes is None else op.sizes.data


def bindings(callee: KernelFuncOp, given: Sequence[Shaped], sizes: Shape) -> dict[str, Extent]:
    """The values of the kernel's symbols, for its ins and outs as given."""
    if len(sizes) != len(callee.sizes.data):
        raise ValueError(f"expected sizes for {format_list(callee.sizes.data)}")
    values: dict[str, Extent] = dict(zip(callee.sizes.data, sizes))
    stated = list(map(shaped, callee.body.block.args))
    for formal, actual in zip(stated, given):
        for extent, found in zip(formal.shape, actual.shape):
            for name in symbols_of(extent):
                if extent == symbol(name):
                    values.setdefault(name, found)
    expected = [Shaped(substitute_all(shape, values), dtype) for shape, dtype in stated]
    if expected != list(given):
        raise ValueError(f"the kernel takes {format_list(expected)}, not {format_list(given)}")
    return values


def _check_call(op: _CallingOp, given: Sequence[Shaped]) -> None:
    callee, count = find_callee(op), len(op.operands)
    if not op.results or any(isinstance(x.type, BufferType) for x in (*op.operands, *op.results)):
        raise ValueError("expected tensors, with one or more results")
    if isinstance(callee, KernelFuncOp):
        if callee.input_count.data != count:
            raise ValueError(f"{op.callee} has {callee.input_count.data} ins, not {count}")
        bindings(callee, given, sizes_of(op))
    elif not is_per_shard(callee):
        expected = core_type([dtype for _, dtype in given], len(sizes_of(op)))
        if callee.function_type != expected:
            raise ValueError(f"{op.callee} must have type {expected}")
    elif isinstance(op, CallOp):
        raise ValueError(f"{op.callee} is a function on tensors; use dist.call_local")
    else:
        _check_per_shard(op, callee, given)


def _check_per_shard(op: _CallingOp, callee: func.FuncOp, given: Sequence[Shaped]) -> None:
    inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data
    if list(map(shaped, (*inputs, *outputs))) != list(given) or len(inputs) != len(op.operands):
        sides = (given[: len(op.operands)], given[len(op.operands) :])
        raise ValueError(f"{op.callee} must take {' and give '.join(map(format_list, sides))}")
    types: list[Attribute] = [*inputs, *(t for inner in callee.walk() for t in inner.result_types)]
    if (
        len(callee.body.blocks) != 1
        or op.sizes is not None
        or global_signature(callee) is not None
        or any(isinstance(type_, BufferType | DistTensorType) for type_ in types)
    ):
        raise ValueError(f"{op.callee} needs one block of ops on plain tensors, and takes no sizes")


@irdl_op_definition
class CallOp(FactoredOp, _CallingOp):
    """Calls a kernel that is written for whole tensors, and that fills buffers for the results.

    A `kernel.func` runs on shards as far as its indices allow. A core, which may be external, shows
    no indices, so every rank runs all of it.
    """

    name = "dist.call"
    outputs = var_result_def()

    def bound_kernel(self, name: str) -> KernelFuncOp | None:
        """A copy of the kernel for just this call's shapes and sizes. None for a core."""
        callee = find_callee(self)
        if not isinstance(callee, KernelFuncOp):
            return None
        given = list(map(shaped, (*self.operands, *self.results)))
        return callee.bound(bindings(callee, given, sizes_of(self)), name)

    def factor_maps(self) -> list[FactorMap]:
        if (kernel := self.bound_kernel(self.callee.string_value())) is not None:
            return KernelFactors(kernel).factor_maps()
        operands = tuple((None,) * len(shape_of(x)) for x in self.operands)
        return [FactorMap(operands, (None,) * len(shape_of(x))) for x in self.results]

    def validate(self) -> None:
        _check_call(self, list(map(shaped, (*self.operands, *self.results))))


@irdl_op_definition
class CallLocalOp(ConstrainingOp, _CallingOp):
    """Calls a kernel, or a function on tensors that may hold collectives, on each rank's shards.

    The types are global and state the placements. An operand that states none is replicated.
    """

    name = "dist.call_local"
    outputs = var_result_def(DistTensorType)

    def operand_placements(self, mesh: Mesh) -> list[Placement]:
        return [stated_placement(x) or Placement.replicated(mesh) for x in self.inputs]

    def validate(self) -> None:
        types = (*self.operand_types, *self.result_types)
        used = [t.data.mesh for t in types if isinstance(t, DistTensorType)]
        used += [
            name.string_value()
            for op in find_callee(self).walk()
            if isinstance(name := op.properties.get("mesh"), SymbolRefAttr)
        ]
        if len({mesh_name(self, name) for name in used}) != 1:
            raise ValueError("the operands, the results and the callee must share one mesh")
        mesh = find_mesh(self, used[0])
        _check_call(self, [local_shaped(type_, self, mesh) for type_ in types])


def multiply_adds(op: Operation) -> Extent:
    """Of the matrix products that an op is, or calls."""
    if isinstance(op, MatmulOp):
        return product(op.factor_map().sizes(op.shapes).values())
    kernel = op.bound_kernel("kernel") if isinstance(op, CallOp) else None
    ops = () if kernel is None else kernel.body.ops
    return total(product(loop.loops) for loop in ops if isinstance(loop, kernel_matmul.MatmulOp))
