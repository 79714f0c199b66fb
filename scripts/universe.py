"""Our dialects, passes and targets, which stock `xdsl-opt` finds through an entry point.

Every xDSL command loads this, so it imports each of them only on demand.
"""

from collections.abc import Callable
from importlib import import_module
from typing import IO, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe
from xdsl.utils.target import Target

from ..lowering.registry import HOMES

_DIALECTS = {
    name: f"dialects.registry.{name.title()}"
    for name in ("trace", "dist", "coll", "kernel", "chunk", "loop", "simd", "stack")
}
_PASSES = {name: f"lowering.{home}" for name, home in HOMES.items()} | {
    "trace-assign-executors": "frontend.transforms.executors.AssignExecutorsPass"
}
_WRITERS = {
    "llvm-ir": "targets.llvm_ir.verified_llvm_ir",
    "asm": "scripts.assembly.to_assembly",
    "plan": "targets.plan.writer.plans_text",
    "manifest": "targets.plan.manifest.manifest_text",
    "report": "targets.reports.sharding.placed_report",
}
"""For each target, a function from a module to its text."""


def _loader(home: str) -> Callable[[], Any]:
    module, _, name = home.rpartition(".")
    return lambda: getattr(import_module(f"..{module}", __package__), name)


def _target(target_name: str, home: str) -> Callable[[], type[Target]]:
    class TextTarget(Target):
        name = target_name

        def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
            output.write(_loader(home)()(module))

    return lambda: TextTarget


UNIVERSE = Universe(
    all_dialects={name: _loader(home) for name, home in _DIALECTS.items()},
    all_passes={name: _loader(home) for name, home in _PASSES.items()},
    all_targets={name: _target(name, home) for name, home in _WRITERS.items()},
)
