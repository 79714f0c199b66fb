"""`mw.DistBuilder`: writes a module at the `dist` level from Python."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..registry import new_context
from ..support.building import location_attr
from ..support.dtypes import compiles
from ..support.errors import CompileError, caller_location, describe
from ..support.extents import Shape, symbol
from ..support.literal import LiteralAttr
from ..support.mesh import Mesh, Placement, axis_numbers
from ..support.parser import LocatingParser
from ..support.shaped import DistTensorType, Shaped, dist_type, held_as, shaped, tensor_type
from ..support.syntax import ExtentsAttr, NumberAttr, NumbersAttr
from ..support.text_files import locator
from ..trace import ops as trace
from ..trace.builder import TraceBuilder
from ..verify import verify_module, verify_op
from . import ops as dist
from .calls import CallLocalOp, CallOp

T = TypeVar("T")

Extents = Iterable[int | str]
"""A string is a symbol."""


def _extents(listed: Extents) -> Shape:
    return tuple(symbol(extent) if isinstance(extent, str) else int(extent) for extent in listed)


class DistBuilder:
    """Builds one function. A mesh is given by its name, as "mesh[0]", or as a `Mesh`.

    A wrong step raises ValueError with the caller's line, and leaves the module as it was.
    """

    def __init__(self, name: str = "main") -> None:
        self._end = func.ReturnOp()
        self._block = Block([self._end])
        self._function = func.FuncOp(name, ((), ()), Region(self._block))
        self._module = ModuleOp([self._function])

    def _add(self, step: Callable[[TraceBuilder], T]) -> T:
        """Run a step with a builder, and keep its ops only if they are right."""
        added, place = list[Operation](), caller_location()
        builder = Builder(InsertPoint.before(self._end), operation_insertion_handler=[added.append])
        try:
            result = step(TraceBuilder(builder, location_attr(place)))
            for op in added:
                verify_op(op)
        except ValueError as error:
            for op in reversed(added):
                Rewriter.erase_op(op)
            raise ValueError(describe(str(error), place)) from None
        return result

    def mesh(self, name: str, mesh: Mesh) -> str:
        """Declare a mesh, and give its name."""
        if any(op.get_attr_or_prop("sym_name") == StringAttr(name) for op in self._module.ops):
            raise ValueError(
                describe(f"a symbol named {name!r} is already defined", caller_location())
            )
        self._module.body.block.insert_op_before(dist.MeshOp.of(name, mesh), self._function)
        return name

    def _name_of(self, mesh: Mesh | str) -> str:
        if isinstance(mesh, str):
            return dist.mesh_name(self._module, mesh)
        declared = dist.declared_meshes(self._module)
        known = next((op.sym_name.data for op in declared if op.mesh == mesh), None)
        return known or self.mesh(f"mesh{len(declared)}", mesh)

    def _placed(self, tensor: Shaped, mesh: Mesh | str, placement: str) -> DistTensorType:
        name, parsed = self._name_of(mesh), Placement.parse(placement)
        parsed.check(dist.find_mesh(self._module, name), len(tensor.shape))
        return dist_type(tensor, name, parsed)

    def type(
        self, shape: Extents, dtype: DTypeLike, mesh: Mesh | str | None = None, placement: str = ""
    ) -> Attribute:
        """A tensor of this global shape. Without a mesh, its placement is left open."""
        tensor = Shaped(_extents(shape), np.dtype(dtype))
        if not compiles(tensor.dtype):
            raise TypeError(f"a tensor cannot hold {tensor.dtype}")
        if mesh is None:
            return tensor_type(*tensor)
        return self._add(lambda _: self._placed(tensor, mesh, placement))

    def argument(self, type_: Attribute, name: str | None = None) -> SSAValue:
        value = self._block.insert_arg(type_, len(self._block.args))
        value.name_hint = name
        return value

    def constant(self, value: Any, type_: Attribute) -> SSAValue:
        """A number that fills the tensor, or a list or array of its shape, cast to its dtype."""
        if not isinstance(type_, DistTensorType):
            raise TypeError(f"a distributed constant needs a type with a mesh, not {type_}")

        def step(build: TraceBuilder) -> SSAValue:
            (shape, dtype), given = shaped(type_), np.asarray(value)
            if not compiles(given.dtype.newbyteorder("=")):
                raise ValueError(f"a constant is a number, a list or an array, not {value!r}")
            if given.ndim and given.shape != shape:
                raise ValueError(f"a constant of shape {shape} cannot be given as {given.shape}")
            array = given.astype(dtype)
            if dtype.kind != "c":
                return build.value(trace.ConstantOp, (), type_, value=LiteralAttr.of(array))
            parts = (
                build.broadcast(build.constant(part), shape)
                for part in (np.real(array), np.imag(array))
            )
            return build.value(trace.ComplexOp, list(parts), type_)

        return self._add(step)

    def _placing(self, op: Any, x: SSAValue, mesh: Mesh | str, placement: str) -> SSAValue:
        return self._add(
            lambda build: build.value(op, [x], self._placed(shaped(x), mesh, placement))
        )

    def annotate_sharding(self, x: SSAValue, mesh: Mesh | str, placement: str) -> SSAValue:
        return self._placing(dist.AnnotateOp, x, mesh, placement)

    def redistribute(self, x: SSAValue, mesh: Mesh | str, placement: str) -> SSAValue:
        return self._placing(dist.RedistributeOp, x, mesh, placement)

    def redistribute_replica_to_shard(
        self, x: SSAValue, dim: int, axis: Any = None, mesh: Mesh | str = "mesh[0]"
    ) -> SSAValue:
        """Split `dim` along these mesh axes, by default all. `mesh` is for an `x` that has none."""

        def step(build: TraceBuilder) -> SSAValue:
            is_placed = isinstance(x.type, DistTensorType)
            name = self._name_of(held_as(x).mesh if is_placed else mesh)
            grid = dist.find_mesh(self._module, name)
            axes = axis_numbers(grid, axis)
            before = held_as(x).placement if is_placed else Placement.replicated(grid)
            return build.value(
                dist.ReplicaToShardOp,
                [x],
                dist_type(shaped(x), name, before.with_entry(axes, dim)),
                mesh=SymbolRefAttr(name),
                axes=NumbersAttr(axes),
                split=NumberAttr(dim),
            )

        return self._add(step)

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        """An elementwise function by NumPy's name, or "matmul"."""
        op = trace.MatmulOp if function == "matmul" else trace.FUNCTION_OPS.get(function)
        if op is None:
            raise ValueError(describe(f"there is no function {function!r}", caller_location()))
        return self._add(lambda build: build.infer(op, *operands))

    def reduce(self, reduction: str, x: SSAValue, axes: Sequence[int]) -> SSAValue:
        return self._add(lambda build: build.reduce(reduction, x, axes))

    def define(self, text: str) -> None:
        """Add kernels and functions, as IR, for `call` and `call_local`."""
        added: list[Operation] = []
        try:
            added += LocatingParser(new_context(), text, locator(text, "<text>")).parse_whole().ops
            for op in added:
                op.detach()
                self._module.body.block.insert_op_before(op, self._function)
            self._function.update_function_type()
            verify_module(self._module)
        except CompileError as error:
            for op in added:
                Rewriter.erase_op(op)
            reason = error.message + f", at {error.location}" * (error.location is not None)
            raise ValueError(describe(reason, caller_location())) from None

    def _call(self, op: Any, callee: str, operands: Any, results: Any, sizes: Extents) -> Any:
        numbers = _extents(sizes)
        call = op.create(
            operands=[operands] if isinstance(operands, SSAValue) else operands,
            result_types=[results] if isinstance(results, Attribute) else results,
            properties={"callee": SymbolRefAttr(callee)}
            | ({"sizes": ExtentsAttr(numbers)} if numbers else {}),
        )
        self._add(lambda build: build.insert(call))
        return call.results[0] if isinstance(results, Attribute) else tuple(call.results)

    def call(self, callee: str, operands: Any, results: Any, sizes: Extents = ()) -> Any:
        """In global view. `results` is one type or several, and so is what this gives."""
        return self._call(CallOp, callee, operands, results, sizes)

    def call_local(self, callee: str, operands: Any, results: Any, sizes: Extents = ()) -> Any:
        """Like `call`, but the callee is written for one rank's shards."""
        return self._call(CallLocalOp, callee, operands, results, sizes)

    def finish(self, *results: SSAValue) -> ModuleOp:
        """The module. Its text is what `mw-opt` and `mw-run` read."""
        self._end.operands = results
        self._function.update_function_type()
        verify_module(self._module)
        return self._module
