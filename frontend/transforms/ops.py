"""An op as a mapper, a substitution or an executor sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Data, Operation, Region, SSAValue

from ...dialects.support.control_flow import is_scalar
from ...dialects.support.dtypes import DType, compiles
from ...dialects.support.errors import CompileError, Location, location_of
from ...dialects.support.extents import Shape, evaluate_all
from ...dialects.support.shaped import Shaped, dtype_of, shape_of, shaped, tensor_type
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.retyping import retyped
from ...lowering.grad.differentiate import DifferentiatePass
from ...lowering.rewriting import SymbolNames, entry_functions
from ...lowering.trace.inline import InlinePass
from ...lowering.trace.scalars import LegalizeScalarsPass
from ...runtime.compiler import compile_module
from ...runtime.executable import Executable
from ...targets.interpreter.functions import can_run, run_op
from ...targets.shards import Array
from ..autodiff.backward import fresh_copy
from ..capture.kinds import Callee
from ..capture.watcher import Watcher
from ..execution.steps import typed_op
from ..numpy.active import state
from ..recording.recorder import Stepping
from .inlining import constant_shape


def prepare(context: Context, module: ModuleOp) -> None:
    """Inline calls, box scalars and expand gradients, so that a user's code meets all their ops."""
    for step in (InlinePass(), LegalizeScalarsPass(), DifferentiatePass()):
        step.apply(context, module)


def is_tensor_op(op: Operation) -> bool:
    """Whether a user's code is asked about it. Control flow and ops on scalars stay as they are."""
    types = (*op.operand_types, *op.result_types)
    return bool(op.results) and not op.regions and not any(map(is_scalar, types))


def module_of(op: Operation) -> ModuleOp:
    module = op.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    return module


class Op(Callee):
    """An op of a trace. Calling it does what the op does, to arrays of any types that fit.

    `name` is such as "trace.reduce", `settings` are its properties, and `location` is the user's
    line. `shapes` and `dtypes` are those of its `inputs`, `shape` and `dtype` those of its first
    result, and `results` the names of all. `ir` is xDSL's op.
    """

    def __init__(self, op: Operation, sizes: Mapping[str, int] | None = None) -> None:
        self.ir, self.name = op, op.name
        self.location: Location | None = location_of(op)
        self.inputs: list[SSAValue] = list(op.operands)
        self.shapes: list[Shape] = list(map(shape_of, op.operands))
        self.dtypes: list[DType] = list(map(dtype_of, op.operands))
        self.shape, self.dtype = shaped(op.results[0])
        self.results = [result.name_hint for result in op.results]
        self.settings = {
            k: value.data for k, value in op.properties.items() if isinstance(value, Data)
        }
        if isinstance(op, trace.ConstantOp):
            self.settings["value"] = op.array()
        self._sizes, self._module = sizes or {}, module_of(op)

    def __repr__(self) -> str:
        return f"{self.name} at {self.location}" if self.location else self.name

    def _refusal(self, problem: object) -> CompileError:
        return CompileError(f"{self.name}: {problem}", self.location)

    def _check_count(self, results: Sequence[Any]) -> None:
        if len(results) != len(self.results):
            wanted = f"{len(self.results)} result{'s' * (len(self.results) > 1)}"
            raise self._refusal(f"it has {wanted}, but its replacement gives {len(results)}")

    def _built(self, build: TraceBuilder, operands: Sequence[SSAValue]) -> Operation:
        try:
            return retyped(build, self.ir, list(map(Shaped, self.shapes, self.dtypes)), operands)
        except (ValueError, TypeError) as error:
            raise self._refusal(error) from None

    def _alone(self, types: Sequence[Shaped]) -> Block:
        block = Block(arg_types=[tensor_type(*type_) for type_ in types])
        self._built(TraceBuilder(block, self.ir.location), block.args)
        return block

    def _entry(self, /, *operands: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if (watcher := state.watcher) is None:
            results = self._computed([np.asarray(operand) for operand in operands])
        else:
            results = self._recorded(watcher, operands)
        return results[0] if len(results) == 1 else tuple(results)

    def _recorded(self, watcher: Watcher, operands: Sequence[Any]) -> list[Any]:
        recorder, values = watcher.recorder, [fresh_copy(watcher, x) for x in operands]
        made = self._alone([Shaped(x.shape, x.dtype) for x in values]).last_op
        assert made is not None
        with Stepping(recorder, self.name):
            call = typed_op("op", (), self.dtype, (("op", self),))
            types = [(constant_shape(result), dtype_of(result)) for result in made.results]
            inputs = map(recorder.node, values)
            nodes = recorder.segment.add_call(call, recorder.site, inputs, types)
            return list(map(recorder.pending, nodes))

    def _computed(self, arrays: list[Array]) -> list[Array]:
        if unknown := [array.dtype for array in arrays if not compiles(array.dtype)]:
            raise self._refusal(f"it cannot take an array of {unknown[0]}")
        types = [Shaped(array.shape, array.dtype) for array in arrays]
        stated = [Shaped(evaluate_all(s, self._sizes), d) for s, d in zip(self.shapes, self.dtypes)]
        if "callee" in self.ir.properties:
            if types != stated or self.ir.parent is None or not can_run(self.ir):
                return self._compiled(arrays, types == stated)
        if types == stated:
            return run_op(self.ir, arrays, self._sizes)
        block = self._alone(types)
        known: dict[SSAValue, Array] = dict(zip(block.args, arrays))
        for op in block.ops:
            results = run_op(op, [known[operand] for operand in op.operands], self._sizes)
            known |= zip(op.results, results)
        return results  # pyright: ignore[reportPossiblyUnboundVariable]

    def _compiled(self, arrays: list[Array], has_its_types: bool) -> list[Array]:
        """A call of a core has no NumPy meaning, so it is compiled alone and run."""
        module = self._module.clone()
        for function in list(entry_functions(module)):
            if function.sym_name.data != self.ir.properties["callee"].string_value():  # pyright: ignore[reportAttributeAccessIssue]
                module.body.block.erase_op(function)
        types = [tensor_type(array.shape, array.dtype) for array in arrays]
        block = Block(arg_types=[x.type for x in self.inputs] if has_its_types else types)
        build = TraceBuilder(block, self.ir.location)
        results = self._built(build, block.args).results
        build.create(func.ReturnOp, results)
        name, signature = SymbolNames(module.ops).fresh("op"), [x.type for x in results]
        module.body.block.add_op(func.FuncOp(name, (block.arg_types, signature), Region(block)))
        return Executable(compile_module(module, name)).run_gathered(arrays, self._sizes)
