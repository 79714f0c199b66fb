"""Parses and verifies LLVM IR. The runtime uses it too, so it does not import xDSL."""

from typing import Any

from llvmlite import binding

from ...dialects.support.errors import CompileError


def verified(llvm_ir: str, context: Any = None) -> Any:
    try:
        module = binding.parse_assembly(llvm_ir, context or binding.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM refuses the module: {str(error).strip()}") from None
    return module


def isolated_core(module: Any) -> Any:
    """The function `@core`, which is left as the only definition that others can see."""
    defined = [x for x in (*module.functions, *module.global_variables) if not x.is_declaration]
    for value in defined:
        if not value.name.startswith("llvm."):
            value.linkage = "external" if value.name == "core" else "internal"
    if not any(x.name == "core" and not x.is_declaration for x in module.functions):
        raise CompileError("the LLVM IR of a core must define a function @core")
    return module.get_function("core")
