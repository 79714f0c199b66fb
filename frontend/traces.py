"""`mw.Trace`: one call as IR, to be interpreted on values or into another trace."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue

from ..dialects.registry import new_context
from ..dialects.support.building import find_function, refuse
from ..dialects.support.control_flow import nested_ops
from ..dialects.support.dtypes import compiles, is_inexact
from ..dialects.support.mesh import SINGLE
from ..dialects.support.parser import LocatingParser
from ..dialects.support.shaped import Shaped, dtype_of, shaped
from ..dialects.support.text_files import locator
from ..dialects.trace.gradients import PullbackOp
from ..dialects.verify import is_per_rank, verify_after, verify_module
from ..lowering.rewriting import tensor_functions
from ..runtime.aliases import read_only
from ..runtime.sharded import ShardedArray
from ..targets.interpreter.functions import signature_of
from ..targets.interpreter.ranks import Ranks, Values
from ..targets.shards import Array
from .execution.build_ir import module_as_seen
from .jit import Jitted
from .numpy.active import Unrecorded
from .numpy.values import is_array
from .recording.traced import is_traced
from .transforms.altering import Mapper, as_pass, mapped
from .transforms.inlining import results_of
from .transforms.ops import Op, is_tensor_op, prepare
from .transforms.substitution import DROPPED, substitute_in
from .trees import leaves_along, leaves_of, map_leaves
from .wrapper import Wrapper

_ARRAY, _SCALAR = object(), object()
"""In a tree of arguments or results, the places of the function's own."""


class _Interface(NamedTuple):
    """How a Python call corresponds to the function's arguments and results."""

    signature: inspect.Signature | None
    arguments: dict[Any, Any]
    captured: list[Array]
    result: Any
    written: list[int]


_Remake = Callable[[Sequence[Any], dict[str, Any]], "Trace"]
"""Makes a trace again from its beginning, for a call with other types."""


class _Skipped(NamedTuple):
    op: Op


class _Stepper(Ranks):
    """The interpreter, with `step` in the place of the meaning of each op on tensors."""

    def __init__(self, sizes: Any, step: Callable[[Operation, list[Any]], Sequence[Any]]) -> None:
        super().__init__(SINGLE, sizes)
        self._step = step

    def run_op(self, op: Operation, operands: Values) -> Values:
        if is_tensor_op(op):
            return [[result] for result in self._step(op, [x for (x,) in operands])]
        _check_computed([x for (x,) in operands], op.name)
        with nullcontext() if op.regions else np.errstate(all="ignore"):
            return super().run_op(op, operands)


def _by_name(signature: inspect.Signature | None, args: Any, kwargs: Any) -> dict[Any, Any]:
    if signature is None:
        return dict(enumerate(args)) | kwargs
    return dict(signature.bind(*args, **kwargs).arguments)


def _is_tensor(leaf: Any) -> bool:
    return is_array(leaf) and compiles(leaf.dtype)


def _fingerprint(function: func.FuncOp) -> list[Any]:
    """Changes when someone edits the function."""
    return [(op, *op.operands, *op.properties.values()) for op in function.body.walk()]


def _name_values(function: func.FuncOp) -> None:
    """Each gets a name of its own, which it keeps when ops before it come or go."""
    values: list[SSAValue] = [*function.args, *(x for op in function.walk() for x in op.results)]
    taken, counts = {value.name_hint for value in values}, Counter[str]()
    seen: set[str | None] = {None}
    for value in values:
        if value.name_hint in seen:
            owner = value.owner.name if isinstance(value.owner, Operation) else "arg"
            stem = value.name_hint or owner.rpartition(".")[2]
            stem += "." * stem[-1].isdigit()
            while (name := f"{stem}{counts[stem]}") in taken:
                counts[stem] += 1
            value.name_hint = name
            taken.add(name)
        seen.add(value.name_hint)


class Trace:
    """Made by `Trace.of` or `Trace.parse`. `module` is its IR, and `str` gives that as text.

    A mapper takes an op and gives None to keep it, a function of its inputs to use in its place,
    or `Trace.SKIP` to leave out an op whose results nothing that is kept needs.
    """

    SKIP = DROPPED

    def __init__(self, module: ModuleOp, interface: _Interface | None = None, /) -> None:
        prepare(new_context(), module)
        functions = list(tensor_functions(module))
        main = next((f for f in functions if f.sym_name.data == "main" or not functions[1:]), None)
        if main is None or is_per_rank(main):
            raise refuse(main or module, "a trace needs a function @main on whole tensors")
        _name_values(main)
        self.module, self._main = module, main
        self._interface = interface or _plain_interface(main)
        self._remake: _Remake | None = None
        self._as_made = _fingerprint(main)

    @staticmethod
    def of(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
        """Record a call, all of which must compile. Nothing is computed."""
        mesh = fn._mesh if isinstance(fn, Wrapper) else None
        jitted = fn if isinstance(fn, Jitted) else Jitted(fn, mesh)
        signature = jitted._signature

        def dense(leaf: Any) -> Any:
            is_plain = is_array(leaf) and type(leaf) is not ShardedArray
            return np.array(leaf, order="C") if is_plain else leaf

        args, kwargs = map_leaves(dense, (args, kwargs))
        if signature is not None:
            bound = signature.bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        with Unrecorded():
            lowering = jitted._lowering(args, kwargs)
        module = module_as_seen(lowering.job, lowering.arguments)
        arguments = map_leaves(
            lambda x: _ARRAY if _is_tensor(x) else x, _by_name(signature, args, kwargs)
        )
        result = map_leaves(
            lambda x: (_SCALAR if not x.shape else _ARRAY) if is_traced(x) else x, lowering.result
        )
        count = sum(leaf is _ARRAY for leaf in leaves_of(arguments))
        captured = [np.array(array) for array in lowering.inputs[count:]]
        written = [number if number < count else -1 for number in lowering.written]
        trace = Trace(module, _Interface(signature, arguments, captured, result, written))
        trace = trace.transform(*transforms) if (transforms := jitted._transforms) else trace
        trace._remake = lambda args, kwargs: Trace.of(jitted, *args, **kwargs)
        return trace

    @staticmethod
    def parse(text: str) -> Trace:
        """From IR. Its `@main` takes arrays by position or by their names."""
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        parser = LocatingParser(new_context(), text, locator(text, "<text>"))
        verify_module(module := parser.parse_whole(), parser.places.get)
        if not any(isinstance(op, PullbackOp) for op in module.walk()):
            return Trace(module)
        trace = Trace(module.clone())
        trace._remake = lambda args, kwargs: trace._retyped(module, trace._arrays(args, kwargs))
        return trace

    def __str__(self) -> str:
        return f"{self.module!s}\n"

    @property
    def ops(self) -> list[Op]:
        """The ops on tensors, in order, with those inside loops and branches."""
        return list(map(Op, filter(is_tensor_op, nested_ops(self._main.body.block))))

    def _arrays(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        signature, arguments, *_ = self._interface
        given, arrays = _by_name(signature, args, kwargs), list[Any]()
        if given.keys() != arguments.keys():
            raise TypeError(f"the trace takes the arguments {list(arguments)}, not {list(given)}")
        for name, tree in arguments.items():
            for stated, found, path in leaves_along(tree, given[name], str(name)):
                if stated is _ARRAY and compiles(np.asarray(found).dtype):
                    arrays.append(found if type(found) is np.ndarray else np.asarray(found))
                elif stated is _ARRAY:
                    raise TypeError(f"{path} must be an array of numbers, not {found!r}")
                elif not (found is stated or (type(found) is type(stated) and found == stated)):
                    raise ValueError(f"{path} is {found!r}, but the trace is that for {stated!r}")
        return arrays

    def interpret(
        self, /, *args: Any, mapper: Mapper | None = None, with_env: bool = False, **kwargs: Any
    ) -> Any:
        """The call's result, computed op by op in NumPy, and with `with_env` all values by name."""
        main, (_, _, captured, result, written) = self._main, self._interface
        inputs = [*self._arrays(args, kwargs), *captured]
        sizes = signature_of(main).bind([array.shape for array in inputs], {})
        for argument, array in zip(main.args, inputs):
            if array.dtype != dtype_of(argument):
                found = f"{argument.name_hint} has dtype {array.dtype}, not {dtype_of(argument)}"
                raise ValueError(f"{found}; retrace gives the trace for other types")
        # Neither a write at the end nor a mapper's may change what an earlier value was.
        values = [read_only(x.copy() if n in written else x) for n, x in enumerate(inputs)]
        env = dict(zip((argument.name_hint for argument in main.args), values))

        def step(operation: Operation, operands: Sequence[Any]) -> Sequence[Any]:
            op = Op(operation, sizes)
            function = op if mapper is None else mapper(op) or op
            if function is DROPPED:
                return [_Skipped(op)] * len(operation.results)
            _check_computed(operands, op.name)
            op._check_count(results := results_of(function(*operands)))
            results = [read_only(np.asarray(x)) for x in results]
            env.update(zip(op.results, results) if with_env else ())
            return results

        with Unrecorded():
            outputs = _Stepper(sizes, step).run_block(main.body.block, [[x] for x in values])
        remaining = iter(None if type(x) is _Skipped else np.array(x) for (x,) in outputs)

        def filled(leaf: Any) -> Any:
            if leaf is not _ARRAY and leaf is not _SCALAR:
                return leaf
            value = next(remaining)
            return value[()] if leaf is _SCALAR and value is not None else value

        result = map_leaves(filled, result)
        for number, value in zip(written, remaining):
            if number >= 0 and value is not None:
                inputs[number][...] = value
        return (result, env) if with_env else result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same as `interpret`."""
        return self.interpret(*args, **kwargs)

    def retrace(self, /, *args: Any, mapper: Mapper | None = None, **kwargs: Any) -> Trace:
        """A new trace, with the mapper's functions traced, and for the arguments' types if any.

        For new types the function is recorded again, and earlier mappers and passes run again.
        """
        arrays = self._arrays(args, kwargs) if args or kwargs else ()
        trace = self._retyped(self.module, arrays, mapper)
        are_new = any(shaped(old) != (x.shape, x.dtype) for old, x in zip(self._main.args, arrays))
        if are_new and (remake := self._unedited_remake()) is not None:
            # The ops do not say which of their numbers came from the old types.
            trace = remake(args, kwargs).retrace(mapper=mapper)
        return self._leading_to(trace, lambda remade: remade.retrace(mapper=mapper))

    def _retyped(
        self, module: ModuleOp, arrays: Sequence[Array], mapper: Mapper | None = None
    ) -> Trace:
        module = module.clone()
        main = find_function(module, SymbolRefAttr(self._main.sym_name))
        with Unrecorded():
            substitute_in(main, partial(mapped, mapper), [Shaped(x.shape, x.dtype) for x in arrays])
        verify_after("retrace", module)
        return Trace(module, self._interface)

    def _unedited_remake(self) -> _Remake | None:
        return self._remake if _fingerprint(self._main) == self._as_made else None

    def _leading_to(self, trace: Trace, step: Callable[[Trace], Trace]) -> Trace:
        """Note how the new trace was made from this one."""
        if (remake := self._unedited_remake()) is not None:
            trace._remake = lambda args, kwargs: step(remake(args, kwargs))
        return trace

    def transform(self, *transforms: Any) -> Trace:
        """A new trace, after these passes or mappers."""
        module, context = self.module.clone(), new_context()
        for name, step in map(as_pass, transforms):
            with Unrecorded():
                step.apply(context, module)
            verify_after(name, module)
        trace = Trace(module, self._interface)
        return self._leading_to(trace, lambda remade: remade.transform(*transforms))


def _check_computed(values: Sequence[Any], user: str) -> None:
    for value in values:
        if type(value) is _Skipped:
            raise value.op._refusal(f"it is skipped, but {user} uses its result")


def _plain_interface(main: func.FuncOp) -> _Interface:
    names, signature = [str(argument.name_hint) for argument in main.args], None
    with suppress(ValueError):  # Not all names are Python's.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    arguments = dict.fromkeys(names if signature else range(len(names)), _ARRAY)
    count = len(main.function_type.outputs)
    return _Interface(signature, arguments, [], _ARRAY if count == 1 else (_ARRAY,) * count, [])


class _Found(Exception):
    pass


# `Any` stands for None, so that a type checker lets one use the op without asking first.
def find_nan(fn: Callable[..., Any] | Trace, /, *args: Any, **kwargs: Any) -> Op | Any:
    """The first op of a call or a trace that gives a NaN, or None. It has the user's line.

    The arguments are not changed.
    """
    trace = fn if isinstance(fn, Trace) else Trace.of(fn, *args, **kwargs)

    def checked(op: Op, *inputs: Array) -> Any:
        results = results_of(op(*inputs))
        if any(is_inexact(x.dtype) and (x != x).any() for x in results):
            raise _Found(op)
        return results

    args, kwargs = map_leaves(lambda x: copy.copy(x) if is_array(x) else x, (args, kwargs))
    try:
        trace.interpret(*args, mapper=lambda op: partial(checked, op), **kwargs)
    except _Found as found:
        return found.args[0]
    return None
