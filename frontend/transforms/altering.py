"""Runs the transforms and executors of a jitted function on one of its traces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import ModulePass

from ...dialects.registry import new_context
from ...dialects.support.building import find_function, refuse
from ...dialects.support.shaped import shaped
from ...dialects.support.syntax import format_list
from ...dialects.verify import verify_after
from ...lowering.grad.differentiate import DifferentiatePass
from ...runtime.callbacks import Callbacks
from ..execution.programs import RECORDED, Alter, Altered
from ..numpy.active import Unrecorded
from .executors import AssignExecutorsPass, Claims, checked_executors
from .ops import Op
from .substitution import DROPPED, Rewrite, Substitution

Mapper = Callable[[Op], Any]


def mapped(mapper: Mapper | None, op: Rewrite) -> Any:
    """A mapper as a hook."""
    function = None if mapper is None else mapper(op)
    if function is None or function is op:
        return None
    if function is not DROPPED and not callable(function):
        raise op._refusal(f"a mapper gives a function, None or Trace.SKIP, not {function!r}")
    return function if function is DROPPED else op.trace(function)


@dataclass(frozen=True)
class _Mapping(Substitution):
    mapper: Mapper

    def substitute(self, op: Rewrite) -> Any:
        return mapped(self.mapper, op)


def as_pass(transform: Any) -> tuple[str, ModulePass]:
    """With its name."""
    if isinstance(transform, type) and issubclass(transform, ModulePass):
        transform = transform()
    if isinstance(transform, ModulePass):
        return getattr(transform, "name", type(transform).__name__), transform
    if not callable(transform):
        raise TypeError(f"a transform is an xDSL pass or a mapper, not {transform!r}")
    return getattr(transform, "__name__", "a mapper"), _Mapping(transform)


def _interface(module: ModuleOp) -> tuple[str, str]:
    try:
        types = find_function(module, SymbolRefAttr("main")).function_type
    except ValueError:
        return "nothing", "nothing"
    inputs, outputs = (format_list(map(shaped, side)) for side in (types.inputs, types.outputs))
    return inputs, outputs


def _apply(name: str, step: ModulePass, context: Context, module: ModuleOp) -> None:
    """Python has gone on with the types that were recorded, so they must stay."""
    before, (*_, main) = _interface(module), module.ops
    step.apply(context, module)
    verify_after(name, module)
    for verb, old, new in zip(("takes", "gives"), before, _interface(module)):
        if old != new:
            message = f"after {name} the trace {verb} {new}, but under jit it must be {old}"
            raise refuse(main, f"{message}; convert the result back")


def alteration(transforms: Sequence[Any], executors: Sequence[Any]) -> Alter | None:
    if not all(isinstance(given, list | tuple) for given in (transforms, executors)):
        raise TypeError("transforms and executors are lists")
    passes = [as_pass(transform) for transform in (DifferentiatePass(), *transforms)]
    claimants = checked_executors(executors)

    def alter(module: ModuleOp) -> Altered:
        history, callbacks, context = [(RECORDED, str(module))], Callbacks(), new_context()
        # A graph break may have come in the middle of the call's own code.
        with Unrecorded():
            for name, step in passes:
                _apply(name, step, context, module)
                history.append((name, str(module)))
            if executors:
                DifferentiatePass().apply(context, module)
                callbacks = Claims(claimants, module).callbacks
                history.append((AssignExecutorsPass.name, str(module)))
        return Altered(module, history, callbacks)

    return alter if transforms or executors else None
