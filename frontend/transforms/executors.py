"""`mw.Executor`, and the pass in which executors claim ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist.calls import CallOp
from ...dialects.kernel.apply import core_type
from ...dialects.support.dtypes import FLOAT32, FLOAT64
from ...dialects.support.shaped import Shaped, shaped, tensor_type
from ...dialects.trace import ops as trace
from ...lowering.rewriting import SymbolNames, tensor_functions
from ...runtime.callbacks import Callbacks
from ...targets.shards import Array
from ..gufunc.core import Gufunc
from ..numpy.active import Unrecorded
from .inlining import constant_shape, results_of
from .ops import Op, prepare
from .substitution import Rewrite, dashed, ops_between, substitute_in

COMPILED: Any = object()
"""The claim of an executor that is part of the compiler."""


class Executor:
    """Runs the ops that it claims. Subclass it, define `claim`, and pass it in `executors=`.

    Its ops are marked in the IR with the class's name: `SparseRows` as "sparse-rows".
    """

    _name = "executor"

    def __init_subclass__(cls) -> None:
        if "_name" not in vars(cls):
            cls._name = dashed(cls.__name__)

    def claim(self, op: Op) -> Callable[..., Any] | None:
        """A function of the op's inputs that gives its result, or None to leave it to others.

        One from `mw.vectorize` is compiled in. Any other is called with arrays on each run.
        """
        raise NotImplementedError


class Blas(Executor):
    _name = trace.BLAS

    def claim(self, op: Op) -> Any:
        is_product = isinstance(op.ir, trace.MatmulOp) and op.dtype in (FLOAT32, FLOAT64)
        return COMPILED if is_product else None


class Llvm(Executor):
    def claim(self, op: Any) -> Any:
        return None if op.is_composite else COMPILED


class Numpy(Executor):
    def claim(self, op: Any) -> Any:
        return None if op.is_composite or not op.inputs else op


_BUILT_IN = {kind._name: kind() for kind in (Blas, Llvm, Numpy)}


def checked_executors(given: Sequence[Any]) -> list[Executor]:
    """The compiler comes last, and takes what is left."""
    executors: list[Executor] = []
    for entry in (*given, Llvm._name):
        entry = entry() if isinstance(entry, type) and issubclass(entry, Executor) else entry
        if not isinstance(found := _BUILT_IN.get(entry) if type(entry) is str else entry, Executor):
            known = ", ".join(map(repr, _BUILT_IN))
            raise ValueError(f"an executor is an mw.Executor or one of {known}, not {entry!r}")
        executors.append(found)
    return executors


def _check_type(op: Op, executor: Executor, found: Shaped) -> None:
    if found != (wanted := Shaped(op.shape, op.dtype)):
        raise op._refusal(f"the executor {executor._name} gives {found}, not {wanted}")


class Claims:
    def __init__(self, executors: Sequence[Executor], module: ModuleOp) -> None:
        self.callbacks, self._executors, self._module = Callbacks(), executors, module
        self._names = SymbolNames(module.ops)
        for function in tensor_functions(module):
            substitute_in(function, self._offer)

    def _offer(self, op: Rewrite) -> Any:
        if not isinstance(op.ir, trace.TraceOp) or trace.EXECUTOR in op.ir.attributes:
            return None
        for executor in self._executors:
            if (function := executor.claim(op)) is not None:
                return self._given_to(executor, op, function)
        return op.decompose()

    def _given_to(self, executor: Executor, op: Rewrite, function: Any) -> SSAValue | None:
        mark, last = StringAttr(executor._name), op.ir.prev_op
        if function is COMPILED:
            op.ir.attributes[trace.EXECUTOR] = mark
            return None
        if not callable(function):
            raise op._refusal(f"{executor._name} claims it with {function!r}, not a function")
        if isinstance(function, Gufunc):
            op._check_count(results := results_of(op.trace(function)))
            _check_type(op, executor, shaped(result := results[0]))
        else:
            result = self._called_back(executor, op, function)
        for made in ops_between(last, op.ir):
            made.attributes[trace.EXECUTOR] = mark
        return result

    def _called_back(self, executor: Executor, op: Rewrite, function: Any) -> SSAValue:
        def checked(arrays: list[Array]) -> list[Array]:
            with Unrecorded():
                op._check_count(results := [*map(np.asarray, results_of(function(*arrays)))])
            _check_type(op, executor, Shaped(results[0].shape, results[0].dtype))
            return results

        try:
            types = [(constant_shape(x), shaped(x).dtype) for x in (*op.inputs, *op.ir.results)]
        except ValueError as error:
            raise op._refusal(error) from None
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in executor._name)
        name = self._names.fresh(f"{stem}.{op.name.partition('.')[2]}")
        self.callbacks.add(name, checked, types[:-1], types[-1:])
        core = func.FuncOp(name, core_type([dtype for _, dtype in types], 0), Region(), "private")
        Rewriter.insert_op(core, InsertPoint.at_start(self._module.body.block))
        type_ = tensor_type(op.shape, op.dtype)
        return op._builder.value(CallOp, op.inputs, type_, callee=SymbolRefAttr(name))


@dataclass(frozen=True)
class AssignExecutorsPass(ModulePass):
    """Marks each `trace` op with the first of the `executors` that claims it, as in `blas,llvm`.

    A composite that none claims is decomposed, and its parts are offered.
    """

    name = "trace-assign-executors"
    executors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        checked_executors(self.executors)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        prepare(ctx, op)
        Claims(checked_executors(self.executors), op)
