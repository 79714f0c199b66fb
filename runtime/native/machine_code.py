"""Turns LLVM IR into machine code, and loads that."""

import itertools
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding
from llvmlite.binding.common import _at_shutdown
from llvmlite.binding.newpassmanagers import NewPassManager

from ...dialects.support.errors import CompileError
from ...lowering.cpu.host import host_features
from ...lowering.llvm.modules import isolated_core, verified
from ..collector import collector_paused
from ..exits import after_exit_handlers
from ..locks import LLVM_LOCK
from ..signals import on_another_thread, signals_deferred

Machine = tuple[str, str, str]
"""A triple, a CPU and its features."""

LIBRARIES_AN_ENGINE = 16
"""An engine keeps 9 KB for each library that it has ever linked, and goes with its last one."""

_library_numbers = itertools.count()

# llvmlite's own handler does not run if an exit handler is the first to import it.
after_exit_handlers(_at_shutdown)


@cache
def host() -> Machine:
    return binding.get_process_triple(), binding.get_host_cpu_name(), host_features().flatten()


def _target(machine: Machine, effort: int = 2) -> Any:
    if machine == host():
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    triple, cpu, features = machine
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=effort, reloc="pic", codemodel="small")


def _run_passes(manager: Any, module: Any, passes: Any) -> None:
    try:
        manager.run(module, passes)
    finally:
        # Its own `close` frees nothing, as another base class hides this method.
        NewPassManager._dispose(manager)
        manager.detach()


def _optimized(llvm_ir: str, target: Any, has_cores: bool) -> Any:
    module = verified(llvm_ir)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    # Our own code is vectorised already. A core's loops may gain from their constant extents.
    tuning: Any = binding.create_pipeline_tuning_options(speed_level=3 if has_cores else 2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = has_cores
    passes = binding.create_pass_builder(target, tuning)
    _run_passes(passes.getModulePassManager(), module, passes)
    return module


def machine_code(llvm_ir: str, has_cores: bool = False) -> bytes:
    def work() -> bytes:
        with LLVM_LOCK:
            target = _target(host())
            return target.emit_object(_optimized(llvm_ir, target, has_cores))

    if LLVM_LOCK._is_owned():  # pyright: ignore[reportAttributeAccessIssue]
        return work()
    with collector_paused():  # A finaliser on that thread could need a lock that this one holds.
        return on_another_thread(work)


def quick_machine_code(llvm_ir: str) -> bytes:
    """In an eighth of the time. The few passes save the code generator what they take."""
    with LLVM_LOCK, signals_deferred():
        target, module = _target(host(), effort=0), verified(llvm_ir)
        module.triple, module.data_layout = target.triple, str(target.target_data)
        manager: Any = binding.create_new_module_pass_manager()
        manager.add_always_inliner_pass()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        tuning = binding.create_pipeline_tuning_options(speed_level=0)
        _run_passes(manager, module, binding.create_pass_builder(target, tuning))
        return target.emit_object(module)


def simplified_core(llvm_ir: str) -> str:
    """The module of a core, with only what `@core` needs."""
    with LLVM_LOCK:
        module = verified(llvm_ir)
        isolated_core(module)
        text = str(_optimized(str(module), _target(host()), has_cores=False))
    return re.sub(r"^(;|source_filename).*\n", "", text, flags=re.MULTILINE)


def assembly(llvm_ir: str, machine: Machine | None = None, has_cores: bool = False) -> str:
    """The text of what `machine_code` makes, for this machine or another."""
    with LLVM_LOCK:
        target = _target(machine or host())
        return target.emit_assembly(_optimized(llvm_ir, target, has_cores))


@lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    """The older linker maps each section apart, and aborts if large arrays come between them."""
    return binding.create_lljit_compiler(_target(host()), use_jit_link=True, suppress_errors=True)


def link(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """A table of the exports' addresses. The code is unloaded when it goes."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        with LLVM_LOCK, signals_deferred():
            generation, number = divmod(next(_library_numbers), LIBRARIES_AN_ENGINE)
            return builder.link(_engine(generation), f"library{number}")
    except RuntimeError as error:
        raise CompileError(f"cannot link the module: {str(error).strip()}") from None
