"""A call as IR, at every level."""

from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import PassPipeline
from xdsl.printer import Printer

from ..dialects.support.building import find_function
from ..dialects.support.mesh import SINGLE, Mesh
from ..dialects.verify import function_mesh
from ..lowering.coll import cost
from ..lowering.pipelines import LEVELS, steps
from ..targets.llvm_ir import to_llvm_ir
from ..targets.plan.manifest import to_manifest
from ..targets.plan.writer import to_plans
from ..targets.reports.sharding import to_report
from .execution.build_ir import build_module, module_as_seen
from .execution.programs import RECORDED, Alter, Compile
from .plans.planning import Planning
from .replay.recorded_call import LoweredCall


def after_each_pass(last: Compile, planning: Planning | None) -> list[tuple[str, str]]:
    """Our own passes are run again, which saves every compile from keeping their IR."""
    if last.altered is None:
        module = build_module(last.job, last.pattern, last.job.structure.needed())
        history = [(RECORDED, str(module))]
    else:
        module, history = last.altered.module.clone(), list(last.altered.history)
    if planning is not None:
        planning.add_to(module)
    for level in LEVELS:
        for step in steps(level, last.job.structure.fastmath):
            step.apply(Context(), module)
            history.append((step.name, str(module)))
    return history


class Lowered:
    """Made by `f.lower(...)`. Each level is lowered when it is first asked for.

    `@main` takes the array arguments in order, and then any plain arrays that the call captured.
    It returns the array results, and then the arrays that the call wrote to.
    """

    def __init__(
        self, lowering: LoweredCall, alter: Alter | None, planning: Planning | None
    ) -> None:
        self._fastmath = lowering.job.structure.fastmath
        self._modules = [module_as_seen(lowering.job, lowering.arguments)]
        if alter is not None:
            alter(self._modules[0])
        if planning is not None:
            planning.add_to(self._modules[0])

    def _module(self, level: str) -> ModuleOp:
        if level not in LEVELS:
            raise ValueError(f"there is no level {level!r}; the levels are {', '.join(LEVELS)}")
        for following in LEVELS[len(self._modules) : LEVELS.index(level) + 1]:
            module = self._modules[-1].clone()
            PassPipeline(steps(following, self._fastmath)).apply(Context(), module)
            self._modules.append(module)
        return self._modules[LEVELS.index(level)]

    def ir(self, level: str, *, locations: bool = False) -> str:
        """Text that `mw-opt` reads: "trace", "dist", "coll", "kernel", "chunk" or "llvm".

        With `locations`, each op shows its line in the source.
        """
        text = StringIO()
        Printer(text, print_debuginfo=locations).print_op(self._module(level))
        return text.getvalue() + "\n"

    def llvm_ir(self) -> str:
        """Text that LLVM reads."""
        return to_llvm_ir(self._module("llvm"))

    def plans(self) -> list[dict[str, Any]]:
        """A proved MSCCL++ plan for each distinct collective, ready for `json.dump`."""
        return to_plans(self._module("chunk"))

    def manifest(self) -> dict[str, Any]:
        """Each launch of those plans in order, with its groups of ranks, sizes and padding."""
        return to_manifest(self._module("chunk"))

    def _per_rank(self) -> tuple[func.FuncOp, Mesh]:
        function = find_function(self._module("coll"), SymbolRefAttr("main"))
        return function, (function_mesh(function) or (None, SINGLE))[1]

    def traffic(self) -> list[int]:
        """The bytes that each rank receives, under bandwidth-optimal algorithms.

        With several meshes there is an entry for each of their devices, in the order of the ids.
        """
        return cost.traffic(*self._per_rank(), {})

    def flops(self) -> list[int]:
        """The matrix-product operations of each rank."""
        return cost.flops(*self._per_rank(), {})

    def report(self) -> str:
        """Collectives and their lines, memory per rank, and how each value lies on the mesh."""
        return to_report(self._module("dist"))
