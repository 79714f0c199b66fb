"""Traces a NumPy function on values of the IR, and puts its ops among theirs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.dist.ops import nearest_mesh
from ...dialects.support.shaped import shaped
from ...dialects.trace.builder import TraceBuilder
from ..autodiff.backward import fresh_copy, is_number
from ..capture.kinds import home_package
from ..execution.build_ir import module_as_seen
from ..execution.programs import Programs
from ..execution.steps import typed_op
from ..numpy.tracer import Tracer
from ..recording.recorder import A_TRANSFORM, Recorder
from ..replay.recorded_call import Body, RecordedCall


def results_of(returned: Any) -> list[Any]:
    return list(returned) if type(returned) in (tuple, list) else [returned]


def constant_shape(value: SSAValue) -> tuple[int, ...]:
    shape = shaped(value).shape
    if not all(isinstance(extent, int) for extent in shape):
        raise ValueError(f"NumPy code needs constant extents, but one shape is {shape}")
    return shape  # pyright: ignore[reportReturnType]


def inlined(
    build: TraceBuilder, module: ModuleOp, function: Callable[..., Any], values: Sequence[SSAValue]
) -> list[SSAValue]:
    """The function's results. Arrays that it captures become constants. Raises ValueError.

    The placements that it states are on the mesh where the values lie.
    """
    meshes = dist.declared_meshes(module)
    name = next(filter(None, map(nearest_mesh, values if meshes[1:] else ())), "mesh[0]")
    mesh = dist.find_mesh(module, name) if meshes else None
    recorder = Recorder(Tracer, Programs(), mesh, forbids_breaks=A_TRANSFORM)
    call, segment = RecordedCall(recorder, (function,), home_package(function)), recorder.segment
    arguments: list[Any] = []
    for value in values:
        typed = typed_op("input", constant_shape(value), shaped(value).dtype)
        arguments.append(recorder.pending(segment.add(typed, None)))
        segment.inputs.append(np.empty(0))
        segment.input_names.append(None)

    def run() -> list[Any]:
        results = results_of(call.watcher.call(function, *arguments))
        for result in results:
            if not is_number(result) and type(result) not in (int, bool):
                raise ValueError(f"its replacement gives a {type(result).__name__}, not an array")
        return [fresh_copy(call.watcher, result) for result in results]

    lowering = call.lower(Body(run, lambda _: None))
    *declarations, main = module_as_seen(lowering.job, lowering.arguments, module).ops
    assert isinstance(main, func.FuncOp)
    first_function = next(op for op in module.ops if isinstance(op, func.FuncOp))
    for declaration in declarations:
        declaration.detach()
        is_mesh = isinstance(declaration, dist.MeshOp)  # Others may be named by their positions.
        point = InsertPoint.after(meshes[-1]) if is_mesh else InsertPoint.before(first_function)
        Rewriter.insert_op(declaration, point)
    captured = map(build.constant, lowering.inputs[len(values) :])
    known = dict[SSAValue, SSAValue](zip(main.args, (*values, *captured)))
    *ops, returned = main.body.ops
    for op in ops:
        build.insert(op.clone(known))
    return [known[value] for value in returned.operands[: len(lowering.result)]]
