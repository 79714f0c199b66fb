"""Turns LLVM IR into machine code for this CPU, and loads it beside the runtime and BLAS."""

import ctypes
import importlib.util
import itertools
import re
import threading
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding

from ..dialects.errors import CompileError
from ..lowering.kernel.host import host_features
from ..targets.llvm_check import verified

_BLAS_FUNCTIONS = [f"scipy_cblas_{p}{name}" for p in "sd" for name in ("gemm", "gemv")]
_lock = threading.RLock()
_library_numbers = itertools.count()


@cache
def host() -> tuple[str, str, str]:
    """The triple, the CPU and its features."""
    return binding.get_process_triple(), binding.get_host_cpu_name(), host_features().flatten()


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, cpu, features = host()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


def _optimized(llvm_ir: str, machine: Any) -> Any:
    module = verified(llvm_ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The code is vectorised already.
    tuning: Any = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def machine_code(llvm_ir: str) -> bytes:
    with _lock:
        machine = _machine()
        return machine.emit_object(_optimized(llvm_ir, machine))


def assembly(llvm_ir: str) -> str:
    with _lock:
        machine = _machine()
        return machine.emit_assembly(_optimized(llvm_ir, machine))


@cache
def _engine() -> Any:
    return binding.create_lljit_compiler(_machine(), suppress_errors=True)


def _link(code: bytes, imports: dict[str, int], exports: list[str]) -> Any:
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(_engine(), f"library{next(_library_numbers)}")
    except RuntimeError as error:
        raise CompileError(f"cannot link the module: {str(error).strip()}") from None


@cache
def _support() -> tuple[Any, dict[str, int]]:
    source = Path(__file__).with_name("support.ll").read_text()
    names = re.findall(r"^define \w+ @(mw_\w+)", source, re.MULTILINE)
    library = _link(machine_code(source), {}, names)
    return library, {name: library[name] for name in names}


def support_addresses() -> dict[str, int]:
    with _lock:
        return _support()[1]


@cache
def _blas_addresses() -> dict[str, int]:
    """Our pool supplies the threads, so this OpenBLAS must use none of its own.

    Importing the package would load it globally, in the place of SciPy's copy, and make that
    single-threaded too.
    """
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise ImportError("matrix products need the package scipy-openblas32")
    library = ctypes.CDLL(str(min(Path(spec.origin).with_name("lib").glob("libscipy_openblas*"))))
    library.scipy_openblas_set_num_threads(1)
    return {
        name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _BLAS_FUNCTIONS
    }


def is_linkable(name: str) -> bool:
    """Whether generated code can call a function of this name."""
    return (
        name in _BLAS_FUNCTIONS or name in support_addresses() or hasattr(ctypes.CDLL(None), name)
    )


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(self, code: bytes, entry: str) -> None:
        with _lock:
            imports = support_addresses() | (_blas_addresses() if b"scipy_cblas_" in code else {})
            self._resources = _link(code, imports, [entry])
        self.entry: int = self._resources[entry]
