"""From a module at any level to machine code."""

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.traits import SymbolTable

from ..dialects.building import refuse
from ..dialects.entry_points import PREFIX, read_signature
from ..lowering.pipelines import LowerToLLVM
from ..targets.llvm_ir import to_llvm_ir
from .executable import Artifact
from .native import machine_code
from .support import is_linkable


def _check_calls(module: ModuleOp) -> None:
    declared = [op for op in module.ops if isinstance(op, llvm.FuncOp) and not op.body.blocks]
    if missing := {op.sym_name.data for op in declared if not is_linkable(op.sym_name.data)}:
        for op in module.walk():
            if isinstance(op, llvm.CallOp) and op.callee and op.callee.string_value() in missing:
                raise refuse(op, f"{op.callee} is called, but is not defined anywhere")


def compile_module(module: ModuleOp, name: str = "main", fastmath: bool = False) -> Artifact:
    """Lower the module in place, and compile it with the named function as the entry point."""
    LowerToLLVM(fastmath=fastmath).apply(Context(), module)
    entry = SymbolTable.lookup_symbol(module, PREFIX + name)
    if not isinstance(entry, llvm.FuncOp):
        raise refuse(module, f"@{name} is not a function on tensors or buffers")
    _check_calls(module)
    return Artifact(read_signature(module, entry), machine_code(to_llvm_ir(module)))
