"""`mw-opt -t asm`."""

from xdsl.dialects.builtin import ModuleOp

from ..runtime.native.machine_code import assembly
from ..targets.llvm_ir import cores_of, to_llvm_ir


def to_assembly(module: ModuleOp) -> str:
    """What LLVM makes of a module in the `llvm` dialect, for this machine's CPU."""
    return assembly(to_llvm_ir(module), has_cores=bool(cores_of(module)))
