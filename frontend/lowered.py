"""A call as IR, at every level."""

from collections.abc import Sequence
from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import PassPipeline
from xdsl.printer import Printer

from ..dialects.building import find_function
from ..dialects.mesh import SINGLE, Mesh
from ..dialects.verify import function_mesh
from ..lowering.coll import cost
from ..lowering.pipelines import LEVELS, steps
from ..targets.llvm_ir import to_llvm_ir
from ..targets.plan import to_plans
from ..targets.report import to_report
from .recording.build_ir import module_as_seen
from .recording.job import Job


class Lowered:
    """Made by `f.lower(...)`. Each level is lowered when it is first asked for.

    `@main` takes the array arguments in order, and then any plain arrays that the call captured.
    It returns the array results, and then the arrays that the call wrote to.
    """

    def __init__(self, job: Job, arguments: Sequence[int]) -> None:
        self._fastmath = job.structure.fastmath
        self._modules = [module_as_seen(job, arguments)]

    def _module(self, level: str) -> ModuleOp:
        if level not in LEVELS:
            raise ValueError(f"there is no level {level!r}; the levels are {', '.join(LEVELS)}")
        for following in LEVELS[len(self._modules) : LEVELS.index(level) + 1]:
            module = self._modules[-1].clone()
            PassPipeline(steps(following, self._fastmath)).apply(Context(), module)
            self._modules.append(module)
        return self._modules[LEVELS.index(level)]

    def ir(self, level: str, *, locations: bool = False) -> str:
        """Text that `mw-opt` reads: "trace", "dist", "coll", "kernel", "chunk" or "llvm"."""
        text = StringIO()
        Printer(text, print_debuginfo=locations).print_op(self._module(level))
        return text.getvalue() + "\n"

    def llvm_ir(self) -> str:
        return to_llvm_ir(self._module("llvm"))

    def plans(self) -> list[dict[str, Any]]:
        """A proved MSCCL++ plan for each distinct collective, ready for `json.dump`."""
        return to_plans(self._module("chunk"))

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
