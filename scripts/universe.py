"""Our dialects, passes and targets, which stock `xdsl-opt` finds through an entry point."""

from collections.abc import Callable, Iterable
from typing import Any

from xdsl.universe import Universe

from ..dialects.registry import DIALECTS
from ..lowering.pipelines import PASSES
from ..targets.llvm_ir import LLVMIRTarget
from ..targets.manifest import ManifestTarget
from ..targets.plan import PlanTarget
from ..targets.report import ReportTarget


def _by_name(things: Iterable[Any]) -> dict[str, Callable[[], Any]]:
    def factory(thing: Any) -> Callable[[], Any]:
        return lambda: thing  # xDSL tells a factory from a target by its lack of parameters.

    return {thing.name: factory(thing) for thing in things}


def _executors_pass() -> Any:
    from ..frontend.transforms.executors import AssignExecutorsPass  # It needs the whole front end.

    return AssignExecutorsPass


UNIVERSE = Universe(
    all_dialects=_by_name(DIALECTS),
    all_passes=_by_name(PASSES) | {"trace-assign-executors": _executors_pass},
    all_targets=_by_name((LLVMIRTarget, PlanTarget, ManifestTarget, ReportTarget)),
)
