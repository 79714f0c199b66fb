"""Converts the ops of an entry function, or of a tile, which run one after another."""

import os

import numpy as np
from xdsl.dialects import builtin, func, llvm
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.dist.ops import find_mesh
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.tasks import CallOp, LaunchOp
from ...dialects.kernel.tiles import TilesOp, tile_name
from ...dialects.support import entry_points
from ...dialects.support.abi import ALIGNMENT, Failure, step_name
from ...dialects.support.building import location_of, refuse
from ...dialects.support.extents import (
    Extent,
    ceildiv,
    is_nonnegative,
    largest,
    pick,
    product,
    substitute,
    total,
)
from ...dialects.support.mesh import Mesh, coordinate_values, coordinates_in, position_in_group
from ...dialects.support.shaped import shaped
from ...dialects.support.symbols import find_symbol
from ..llvm.builder import POINTER, STATUS, WORD, FunctionBuilder, stem_for
from ..llvm.extents import ExtentValues, SaturatingExtentValues
from ..rewriting import SymbolNames, unexpected
from .launchers import add_launcher

PASS_NAME = "convert-kernel-to-llvm"

_REMEDIES = {
    "kernel.map": "kernel-vectorize",
    "kernel.matmul": "kernel-to-blas",
    "kernel.apply": "kernel-apply-to-loops",
    "kernel.scan": "kernel-ordered-to-loops",
    "kernel.scatter": "kernel-ordered-to-loops",
    "chunk.launch": "convert-chunk-to-llvm",
}


def _step_name(op: LaunchOp | CallOp | TilesOp) -> tuple[int, ...]:
    name = "tiles" if isinstance(op, TilesOp) else op.callee.string_value().partition(".")[0]
    place = location_of(op)
    line = "" if place is None else f"{os.path.basename(place.file)}:{place.line}"
    return step_name("collective" if isinstance(op, CallOp) else "kernel", name, line)


class Steps:
    def __init__(
        self, build: FunctionBuilder, mesh: Mesh, names: SymbolNames, arena: SSAValue
    ) -> None:
        self.build, self.mesh, self.names, self.arena = build, mesh, names, arena
        self.module, self.extent = build.declarations.module, ExtentValues(build, mesh)
        self.slack = SaturatingExtentValues(build, mesh)
        self._allocated: Extent = 0
        self._peaks: list[Extent] = []
        self.pointers: dict[SSAValue, SSAValue] = {}

    @property
    def arena_bytes(self) -> Extent:
        return largest([self._allocated, *self._peaks])

    def convert(self, block: Block, first_overwrite: Operation | None = None) -> None:
        is_noted = False
        for op in block.ops:
            self.build.location = op.location
            if op is first_overwrite:
                self.build.call_checked("mw_commit")
            if isinstance(op, LaunchOp | CallOp | TilesOp) and not isinstance(
                op.parent_op(), TilesOp
            ):
                self.build.note_step(_step_name(op))
                is_noted = True
            try:
                self._convert(op)
            except ValueError as error:
                raise refuse(op, str(error)) from None
        if is_noted:
            self.build.note_step(None)
        self.build.succeed()
        self.build.finish()

    def require(self, op: Operation, slack: Extent, message: str) -> None:
        if not is_nonnegative(slack):
            failure = Failure("ValueError", message, location_of(op))
            status = self.build.number(entry_points.failure_status(self.module, failure), STATUS)
            holds = self.build.compare("sge", self.slack(slack), self.build.number(0))
            self.build.return_unless(holds, status)

    def _convert(self, op: Operation) -> None:
        build = self.build
        match op:
            case kernel.AllocOp() if op.result not in self.pointers:
                size = shaped(op.result).bytes
                self.require(op, size, "a buffer's size is negative")
                offset = self.extent(self._allocated)
                self.pointers[op.result] = build.address(self.arena, offset, builtin.i8)
                self._allocated += ALIGNMENT * ceildiv(size, ALIGNMENT)
            case kernel.AllocOp():
                pass
            case kernel.ViewOp():
                for slack, message in op.requirements():
                    self.require(op, slack, message)
                self.pointers[op.result] = self.pointers[op.inputs[0]]
            case kernel.ConstantOp():
                self.pointers[op.result] = self._constant(op)
            case kernel.RequireOp():
                self.require(op, op.slack.data, op.message.data)
            case LaunchOp():
                # The tiles have the threads already.
                work = 0 if isinstance(op.parent_op(), TilesOp) else op.work.data
                sizes = map(self.extent, (*op.sizes.data, op.items.data, work))
                buffers = (self.pointers[buffer] for buffer in op.inputs)
                build.call_checked(f"{stem_for(op.callee.string_value())}.launch", *buffers, *sizes)
            case CallOp() if not isinstance(op.parent_op(), TilesOp):
                build.call_checked(op.callee.string_value(), *(self.pointers[b] for b in op.inputs))
            case EnterOp() if not isinstance(op.parent_op(), TilesOp):
                self._enter(op)
            case func.ReturnOp():
                pass
            case TilesOp():
                self._tiles(op)
            case _:
                ours = op.dialect_name() in ("trace", "dist", "coll")
                remedy = "lower-to-chunk" if ours else _REMEDIES.get(op.name)
                raise unexpected(op, PASS_NAME, remedy)

    def _constant(self, op: kernel.ConstantOp) -> SSAValue:
        array = op.value.array(*shaped(op.result))
        bits = array.ravel().view(np.dtype(f"i{array.itemsize}")).tolist() or [0]
        return self.build.table(tuple(bits), builtin.IntegerType(8 * array.itemsize))

    def _enter(self, op: EnterOp) -> None:
        """The stage's arena is the rest of this one, and is free again afterwards."""
        build, name = self.build, entry_points.PREFIX + op.callee.string_value()
        mesh, stage = find_mesh(op, op.mesh.string_value()), find_symbol(op, name)
        assert isinstance(stage, llvm.FuncOp)
        needed = entry_points.read_signature(self.module, stage).arena_bytes
        sizes = (
            0 if rank is None else substitute(needed, coordinate_values(rank))
            for rank in coordinates_in(mesh, self.mesh)
        )
        own = pick(position_in_group(self.mesh, range(len(self.mesh.shape))), *sizes)
        self._peaks.append(self._allocated + own)
        table = build.insert(llvm.AllocaOp(build.number(len(op.operands)), POINTER)).res
        for number, buffer in enumerate(op.operands):
            build.insert(llvm.StoreOp(self.pointers[buffer], build.address(table, number, WORD)))
        build.call_checked(
            "mw_enter",
            build.insert(llvm.AddressOfOp(name, POINTER)).result,
            build.table(tuple(map(self.mesh.devices.index, mesh.devices)), WORD),
            build.number(mesh.size),
            table,
            build.address(self.arena, self.extent(self._allocated), builtin.i8),
        )

    def _tiles(self, op: TilesOp) -> None:
        """One function does a tile, and another a range of them in the thread's scratch."""
        declarations, name, grid = self.build.declarations, self.names.fresh("tiles"), op.grid.data
        pointers, axes = [POINTER] * len(op.operands), list(map(tile_name, range(len(grid))))
        types = [POINTER, *pointers, *[WORD] * len(grid)]
        one = FunctionBuilder(declarations, f"{name}.one", types, STATUS, op.location)
        steps = Steps(one, self.mesh, self.names, one.arguments[0])
        steps.pointers.update(zip(op.body.block.args, one.arguments[1:]))
        for values in (steps.extent, steps.slack):
            values.known.update(zip(axes, one.arguments[1 + len(pointers) :]))
        steps.convert(op.body.block)

        body = FunctionBuilder(
            declarations, f"{name}.body", [*pointers, WORD, WORD], None, op.location
        )
        (*buffers, begin, end), extent = body.arguments, ExtentValues(body, self.mesh)
        scratch, counts = body.borrow(extent(steps.arena_bytes)), list(map(extent, grid))

        def tile(item: SSAValue) -> list[SSAValue]:
            point: list[SSAValue] = []
            for count in reversed(counts):
                point.insert(0, body.binary(llvm.URemOp, item, count))
                item = body.binary(llvm.UDivOp, item, count)
            call = body.call(f"{name}.one", body.context, scratch, *buffers, *point, result=STATUS)
            body.fail_unless_zero(call.results[0])
            return []

        body.loop(begin, end, body.number(1), (), tile)
        body.give_back()
        body.insert(llvm.ReturnOp())
        add_launcher(name, body)

        for count in grid:
            self.require(op, count, "the number of tiles is negative")
        work = total(nested.work.data for nested in op.body.ops if isinstance(nested, LaunchOp))
        sizes = (product(grid), product(grid) * substitute(work, dict.fromkeys(axes, 0)))
        buffers = (self.pointers[buffer] for buffer in op.operands)
        self.build.call_checked(f"{name}.launch", *buffers, *map(self.extent, sizes))
