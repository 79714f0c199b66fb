"""Has LLVM read and verify its own textual IR."""

from typing import Any

from llvmlite import binding

from ..dialects.errors import CompileError


def verified(llvm_ir: str) -> Any:
    try:
        module = binding.parse_assembly(llvm_ir, binding.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM refuses the module: {str(error).strip()}") from None
    return module
