"""Outlines kernels as task functions, one for all kernels that differ only in run-time sizes.

A kernel's iterations are grouped into items, such as 4,096 elements or one row. A task function
computes the items from `begin` to `end`, and `kernel.launch` hands such ranges to the threads.
"""

from abc import ABC
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, SymbolRefAttr, UnitAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import KernelOp
from ...dialects.kernel.tasks import LaunchOp, flat_memref
from ...dialects.simd.builder import INDEX
from ...dialects.support.extents import Extent
from ...dialects.support.shaped import dtype_of
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr
from ..llvm.marks import NOALIAS
from ..rewriting import SymbolNames, apply_patterns, entry_functions
from .code import TaskBuilder
from .loops import Number


class Parameter(NamedTuple):
    position: int


Size = int | Parameter
"""A number as a task function knows it: compiled in, or passed by the launch."""


@dataclass
class LaunchSizes:
    """Collects the `sizes` of a `kernel.launch`: the extents that its task gets at run time."""

    passed: list[Extent] = field(default_factory=list[Extent])

    def of(self, extent: Extent) -> Size:
        if isinstance(extent, int):
            return extent
        is_passed = extent in self.passed
        return Parameter(self.passed.index(extent)) if is_passed else self.offset(extent)

    def offset(self, extent: Extent) -> Size:
        """Constant offsets are passed too, so that kernels on different slices are shared."""
        if extent == 0:
            return 0
        self.passed.append(extent)
        return Parameter(len(self.passed) - 1)


class Stream(NamedTuple):
    """How the loops walk an operand's flat index, or the value of a `kernel.index`."""

    offset: Size
    strides: tuple[Size, ...]
    column: tuple[Size, Size] | None

    @staticmethod
    def of(
        sizes: LaunchSizes,
        offset: Extent,
        strides: Iterable[Extent],
        column: tuple[Extent, Extent] | None = None,
    ) -> "Stream":
        start, steps = sizes.offset(offset), tuple(map(sizes.of, strides))
        return Stream(start, steps, column and (sizes.of(column[0]), sizes.of(column[1])))


class Task(NamedTuple):
    """A task function under construction."""

    code: TaskBuilder
    memories: Sequence[SSAValue]
    parameters: Sequence[SSAValue]
    begin: SSAValue
    end: SSAValue

    def number(self, size: Size) -> Number:
        return size if isinstance(size, int) else self.parameters[size.position]

    def each_item(self, emit: Callable[[TaskBuilder, SSAValue], None]) -> None:
        """`emit` gets a builder of its own, so it can use `code` to hoist ops out of the loop."""
        self.code.loop(self.begin, self.end, 1, (), lambda code, item, _: emit(code, item) or ())


class OutlinePattern(RewritePattern, ABC):
    """Replaces one kind of kernel by launches, and adds their task functions to the module."""

    def apply(self, module: ModuleOp) -> None:
        self.module, self.names = module, SymbolNames(module.ops)
        self.functions: dict[Hashable, str] = {}
        for function in entry_functions(module):
            apply_patterns(function, self)

    def outline(
        self,
        op: KernelOp,
        rewriter: PatternRewriter,
        key: Hashable,
        sizes: LaunchSizes,
        items: Extent,
        work: Extent,
        emit: Callable[[Task], None],
        unaliased: Sequence[bool] = (),
    ) -> None:
        """Launch the function that `key` describes, and `emit` it if it is new.

        `unaliased` says of each buffer that no other is written where it is read, or the reverse.
        """
        memrefs = tuple(flat_memref(dtype_of(buffer)) for buffer in op.operands)
        key = (key, memrefs, tuple(unaliased), len(sizes.passed))
        if key not in self.functions:
            block = Block(arg_types=[*memrefs, *[INDEX] * (len(sizes.passed) + 2)])
            code, (*args, begin, end) = TaskBuilder(block, op.location), block.args
            begin.name_hint, end.name_hint = "begin", "end"
            emit(Task(code, args[: len(memrefs)], args[len(memrefs) :], begin, end))
            code.create(func.ReturnOp)
            name = self.functions[key] = self.names.fresh(op.name.removeprefix("kernel."))
            function = func.FuncOp(name, (block.arg_types, ()), Region(block), "private")
            function.location = op.location
            if any(unaliased):
                flags = [*unaliased, *[False] * (len(block.args) - len(unaliased))]
                marks = (DictionaryAttr({NOALIAS: UnitAttr()} if flag else {}) for flag in flags)
                function.arg_attrs = ArrayAttr(marks)
            self.module.body.block.add_op(function)
        build = KernelBuilder(rewriter, op.location)
        build.require(op.requirements())
        build.create(
            LaunchOp,
            op.operands,
            callee=SymbolRefAttr(self.functions[key]),
            sizes=ExtentsAttr(tuple(sizes.passed)),
            items=ExtentAttr(items),
            work=ExtentAttr(work),
        )
        rewriter.erase(op)
