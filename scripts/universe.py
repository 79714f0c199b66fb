"""Our dialects, passes and targets, which stock `xdsl-opt` finds through an entry point.

Every xDSL command loads this, so it imports each of them only on demand.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from ..lowering.registry import HOMES

_DIALECTS = {
    name: f"dialects.registry.{name.title()}"
    for name in ("trace", "dist", "coll", "kernel", "chunk", "simd")
}
_PASSES = {name: f"lowering.{home}" for name, home in HOMES.items()} | {
    "trace-assign-executors": "frontend.transforms.executors.AssignExecutorsPass"
}
_TARGETS = {
    "llvm-ir": "targets.llvm_ir.LLVMIRTarget",
    "asm": "scripts.assembly.AssemblyTarget",
    "plan": "targets.plan.writer.PlanTarget",
    "manifest": "targets.plan.manifest.ManifestTarget",
    "report": "targets.reports.sharding.ReportTarget",
}


def _factories(homes: dict[str, str]) -> dict[str, Callable[[], Any]]:
    def factory(module: str, _: str, name: str) -> Callable[[], Any]:
        # xDSL tells a factory from a target by its lack of parameters.
        return lambda: getattr(import_module(f"..{module}", __package__), name)

    return {name: factory(*home.rpartition(".")) for name, home in homes.items()}


UNIVERSE = Universe(
    all_dialects=_factories(_DIALECTS),
    all_passes=_factories(_PASSES),
    all_targets=_factories(_TARGETS),
)
