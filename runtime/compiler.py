"""From a module at any level to machine code."""

import re
from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline

from ..dialects.chunk.topology import HostsOp
from ..dialects.coll.exchange import ExchangeOp
from ..dialects.dist.ops import find_mesh
from ..dialects.support.abi import PREFIX
from ..dialects.support.building import refuse
from ..dialects.support.cores import SOURCE
from ..dialects.support.entry_points import read_signature
from ..dialects.support.errors import Location, UnfitError, location_of
from ..dialects.support.shaped import placement_of
from ..dialects.support.symbols import find_symbol
from ..dialects.support.syntax import NumbersAttr
from ..dialects.verify import function_meshes
from ..lowering.dist.meshes import global_functions, whole_gathers
from ..lowering.llvm.modules import verified
from ..lowering.pipelines import LEVELS, steps
from ..targets.llvm_ir import cores_of, to_llvm_ir
from .entry_point import Artifact
from .native.library import is_linkable
from .native.machine_code import machine_code
from .thread_pool import check_local_ranks

_CORE_SOURCES = re.compile(rf'{re.escape(SOURCE)} = "(?:[^"\\]|\\.)*+"')
"""numba's code differs between CPUs, and between processes."""


def _check_calls(module: ModuleOp, externals: Collection[str]) -> None:
    declared = [
        op
        for op in module.ops
        if isinstance(op, llvm.FuncOp) and not op.body.blocks and SOURCE not in op.attributes
    ]
    names = {op.sym_name.data for op in declared}.difference(externals)
    if missing := {name for name in names if not is_linkable(name)}:
        for op in module.walk():
            if isinstance(op, llvm.CallOp) and op.callee and op.callee.string_value() in missing:
                raise refuse(op, f"{op.callee} is called, but is not defined anywhere")


def _numba_imports(llvm_ir: str, core: llvm.FuncOp, externals: Collection[str]) -> tuple[str, ...]:
    linked = verified(llvm_ir)
    absent = (x.name for x in (*linked.functions, *linked.global_variables) if x.is_declaration)
    foreign = (name for name in absent if not name.startswith("llvm.") and name not in externals)
    names = tuple(name for name in foreign if not is_linkable(name))
    if names:
        from .numba_support import numba_address

        if unknown := [name for name in names if not numba_address(name)]:
            raise refuse(core, f"a core uses @{unknown[0]}, which is not defined anywhere")
    return names


class Communication(NamedTuple):
    gathers: list[tuple[Location | None, str]]
    """Where a whole tensor is gathered, and from which placement."""
    open_pairs: int
    """The pairs of ranks that must be ready to exchange anything, because of symbols."""


def partition(module: ModuleOp, fastmath: bool) -> Communication:
    """Lower the module in place, down to `coll`."""
    PassPipeline(steps("dist", fastmath)).apply(Context(), module)
    gathers = [
        (location_of(op), str(placement_of(op.inputs[0])))
        for function, _ in global_functions(module)
        for op in whole_gathers(function)
    ]
    PassPipeline(steps("coll", fastmath)).apply(Context(), module)
    exchanges = (op for op in module.walk() if isinstance(op, ExchangeOp))
    return Communication(gathers, sum(op.open_pairs() for op in exchanges))


def _check_ranks(module: ModuleOp, name: str) -> None:
    """Before the work of compiling."""
    if isinstance(function := find_symbol(module, name), func.FuncOp):
        try:
            for mesh in function_meshes(function):
                check_local_ranks(find_mesh(function, mesh).size)
        except UnfitError as error:
            raise UnfitError(error.message, location_of(function)) from None


def _state_hosts(module: ModuleOp, hosts: tuple[int, ...]) -> None:
    for op in list(module.ops):
        if isinstance(op, llvm.FuncOp) and op.sym_name.data == "mw_publish":
            raise refuse(
                op, "this module was not made for these hosts; start from coll IR or above"
            )
        if isinstance(op, HostsOp):
            op.detach()
    module.body.block.add_op(HostsOp.create(properties={"hosts": NumbersAttr(hosts)}))


def compile_module(
    module: ModuleOp,
    name: str = "main",
    fastmath: bool = False,
    level: str = LEVELS[0],
    externals: Collection[str] = (),
    hosts: tuple[int, ...] | None = None,
) -> Artifact:
    """Lower the module in place, and compile it with the named function as the entry point.

    The passes that lead to `level` are skipped. `externals` will be defined when it is loaded.
    `hosts` are those of MPI's ranks, if they are to run it.
    """
    if hosts is None:
        _check_ranks(module, name)
    elif len(set(hosts)) > 1:
        _state_hosts(module, hosts)
    fingerprint = ""
    for following in LEVELS[LEVELS.index(level) + 1 :]:
        if hosts is not None and following == LEVELS[-1]:  # It depends on each host's CPU.
            text = _CORE_SOURCES.sub("", str(module))
            fingerprint = sha256(text.encode(errors="replace")).hexdigest()
        PassPipeline(steps(following, fastmath)).apply(Context(), module)
    entry = find_symbol(module, PREFIX + name)
    if not isinstance(entry, llvm.FuncOp):
        raise refuse(module, f"@{name} is not a function on tensors or buffers")
    _check_calls(module, externals)
    text, cores = to_llvm_ir(module), cores_of(module)
    imports = _numba_imports(text, cores[0], externals) if cores else ()
    code = machine_code(text, bool(cores))
    return Artifact(read_signature(module, entry), code, imports, fingerprint)
