"""What `mw-run --check` compares with: the interpreter's results, for a module of any level."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ..dialects.support.abi import PREFIX
from ..dialects.support.symbols import find_symbol
from ..lowering.pipelines import LEVELS, essential_passes
from ..runtime.callbacks import Callbacks
from ..runtime.compiler import compile_module
from ..runtime.executable import Executable
from ..targets.interpreter.functions import can_interpret, interpret
from ..targets.interpreter.llvm import LLVMInterpreter, c_function_type
from ..targets.shards import Array
from .checks import agreed

_POINTER = llvm.LLVMPointerType()
_REPORT = "interpreted.address"


def interpreted(
    module: ModuleOp, name: str, inputs: Sequence[Array], sizes: Mapping[str, int]
) -> list[Array]:
    """Task functions and users' cores are first lowered, without optimisation, until they run."""
    for step in essential_passes():
        if (function := find_symbol(module, name)) is not None and can_interpret(function):
            return interpret(module, inputs, sizes, name, agreed)
        step.apply(Context(), module)
    return _on_the_runtime(module, name, inputs, sizes)


def _forward(stub: llvm.FuncOp, target: str, reported: Sequence[str]) -> None:
    """Makes the body a call of `target`, after one for the address of each `reported` symbol."""
    type_ = stub.function_type
    block = Block(arg_types=type_.inputs)
    for number, symbol in enumerate(reported):
        position = llvm.ConstantOp(builtin.IntegerAttr(number, 64), builtin.i64)
        address = llvm.AddressOfOp(symbol, _POINTER)
        block.add_ops([position, address, llvm.CallOp(_REPORT, position.result, address.result)])
    output = None if isinstance(type_.output, llvm.LLVMVoidType) else type_.output
    call = llvm.CallOp(target, *block.args, return_type=output)
    block.add_ops([call, llvm.ReturnOp(*call.results)])
    stub.detach_region(stub.body)
    stub.add_region(Region(block))


def _on_the_runtime(
    module: ModuleOp, name: str, inputs: Sequence[Array], sizes: Mapping[str, int]
) -> list[Array]:
    """The runtime starts the ranks and threads, and calls back to have each function interpreted.

    So it gets a copy of the module whose functions only forward to Python. The entry point first
    reports where the linker has put the module's symbols.
    """
    stubs, callbacks, alive = module.clone(), Callbacks(), list[Any]()
    symbols = [op.sym_name.data for op in module.ops if isinstance(op, llvm.FuncOp | llvm.GlobalOp)]
    interpreter = LLVMInterpreter(module)

    def report(number: int, address: int) -> None:
        interpreter.addresses[symbols[number]] = address

    def run(function: llvm.FuncOp, *arguments: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                result = interpreter.call(function, arguments)
            return None if result is None else result.item()
        except BaseException as error:  # It cannot pass through the runtime.
            interpreter.errors.append(error)
            return 1  # From an entry point, this status cancels the other ranks' waits.

    def define(symbol: str, type_: llvm.LLVMFunctionType, function: Callable[..., Any]) -> None:
        alive.append(c_function_type(type_)(function))
        callbacks.addresses[symbol] = ctypes.cast(alive[-1], ctypes.c_void_p).value or 0
        stubs.body.block.add_op(llvm.FuncOp(symbol, type_, llvm.LinkageAttr("external")))

    for function, stub in list(zip(module.ops, stubs.ops)):
        if isinstance(function, llvm.FuncOp) and isinstance(stub, llvm.FuncOp) and stub.body.blocks:
            if c_function_type(function.function_type) is None:
                continue  # The runtime calls no such function.
            symbol = function.sym_name.data
            _forward(stub, f"interpreted.{symbol}", symbols if symbol == PREFIX + name else ())
            define(f"interpreted.{symbol}", function.function_type, partial(run, function))
    define(_REPORT, llvm.LLVMFunctionType([builtin.i64, _POINTER]), report)
    artifact = compile_module(stubs, name, level=LEVELS[-1], externals=callbacks.addresses)
    try:
        return Executable(artifact, callbacks).run_gathered(inputs, sizes, agreed)
    finally:
        if interpreter.errors:
            raise interpreter.errors[0]
