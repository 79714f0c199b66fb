"""From a module at any level to machine code."""

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.traits import SymbolTable

from ..dialects.building import refuse
from ..dialects.coll_exchange import ExchangeOp
from ..dialects.cores import SOURCE
from ..dialects.entry_points import PREFIX, read_signature
from ..lowering.llvm.modules import verified
from ..lowering.pipelines import LowerToColl, LowerToLLVM
from ..targets.llvm_ir import cores_of, to_llvm_ir
from .executable import Artifact
from .native import machine_code
from .support import is_linkable


def _check_calls(module: ModuleOp) -> None:
    declared = [
        op
        for op in module.ops
        if isinstance(op, llvm.FuncOp) and not op.body.blocks and SOURCE not in op.attributes
    ]
    if missing := {op.sym_name.data for op in declared if not is_linkable(op.sym_name.data)}:
        for op in module.walk():
            if isinstance(op, llvm.CallOp) and op.callee and op.callee.string_value() in missing:
                raise refuse(op, f"{op.callee} is called, but is not defined anywhere")


def _numba_imports(llvm_ir: str, core: llvm.FuncOp) -> tuple[str, ...]:
    linked = verified(llvm_ir)
    absent = (x.name for x in (*linked.functions, *linked.global_variables) if x.is_declaration)
    names = tuple(name for name in absent if not name.startswith("llvm.") and not is_linkable(name))
    if names:
        from .numba_support import numba_address

        if unknown := [name for name in names if not numba_address(name)]:
            raise refuse(core, f"a core uses @{unknown[0]}, which is not defined anywhere")
    return names


def open_pairs(module: ModuleOp, fastmath: bool) -> int:
    """Lower it to `coll`, and count the pairs of ranks that must be ready to exchange anything."""
    LowerToColl(fastmath=fastmath).apply(Context(), module)
    return sum(op.open_pairs() for op in module.walk() if isinstance(op, ExchangeOp))


def compile_module(module: ModuleOp, name: str = "main", fastmath: bool = False) -> Artifact:
    """Lower the module in place, and compile it with the named function as the entry point."""
    LowerToLLVM(fastmath=fastmath).apply(Context(), module)
    entry = SymbolTable.lookup_symbol(module, PREFIX + name)
    if not isinstance(entry, llvm.FuncOp):
        raise refuse(module, f"@{name} is not a function on tensors or buffers")
    _check_calls(module)
    text, cores = to_llvm_ir(module), cores_of(module)
    imports = _numba_imports(text, cores[0]) if cores else ()
    return Artifact(read_signature(module, entry), machine_code(text, bool(cores)), imports)
