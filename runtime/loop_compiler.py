"""From a module with a loop function to machine code."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ..dialects.loop.signatures import read_loop_signature
from ..dialects.support.abi import PREFIX
from ..dialects.support.building import refuse
from ..dialects.support.symbols import find_symbol
from ..lowering.loop.pipeline import LowerLoops
from ..targets.llvm_ir import to_llvm_ir
from .loops import LoopArtifact
from .native.machine_code import machine_code


def compile_loops(module: ModuleOp, fastmath: bool = False, name: str = "main") -> LoopArtifact:
    """Lower the module in place, and compile it with the named function as the entry point."""
    if find_symbol(module, PREFIX + name) is None:
        LowerLoops(fastmath=fastmath).apply(Context(), module)
    if (entry := find_symbol(module, PREFIX + name)) is None:
        raise refuse(module, f"@{name} is not a loop function")
    signature = read_loop_signature(entry, PREFIX + name)
    return LoopArtifact(signature, machine_code(to_llvm_ir(module)))
