"""`mw-opt -t asm`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ..runtime.native.machine_code import assembly
from ..targets.llvm_ir import to_llvm_ir


@dataclass(frozen=True)
class AssemblyTarget(Target):
    """What LLVM makes of a module in the `llvm` dialect, for this machine's CPU."""

    name = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(assembly(to_llvm_ir(module)))
