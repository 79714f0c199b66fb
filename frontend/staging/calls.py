"""Calls. A function of the user's is staged in its caller's place, and any other needs a model."""

from __future__ import annotations

import inspect
import itertools
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from inspect import CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..capture.kinds import Callee, name_of
from ..flow.graph import flow_of
from . import attributes, iteration, lists, operators, tables
from .arrays import library as arrays
from .arrays.operators import call_ufunc, call_ufunc_method
from .builder import AlwaysLeaves, Unstageable, final
from .joins import choose, for_each_option
from .machine import Machine
from .objects import UNBOUND, Bound, Character, Function, Generator
from .program import Value
from .scalars import library as scalars
from .scalars import ufuncs as scalar_ufuncs
from .scalars.random import draws_from
from .stage import Model
from .states import Activation
from .values import (
    NONE,
    Array,
    Constant,
    Expression,
    Method,
    Number,
    Outside,
    Range,
    Reference,
    Staged,
    Tuple,
    Union,
    described,
    int_number,
    is_list,
    python_kind,
    staged_constant,
)

Keywords = dict[str, Staged]

MOST_FRAMES = 24
"""Each takes many frames of the interpreter's own."""

_NO_ITEMS = Tuple(())
_SUMS_EXACTLY = sys.version_info >= (3, 12)
"""From then on, `sum` compensates for the rounding of Python's floats."""


# The user's functions


def _bound_arguments(
    machine: Machine, function: Function, args: Sequence[Staged], kwargs: Keywords
) -> dict[str, Staged]:
    code, defaults = (
        function.code,
        () if function.defaults == NONE else machine.items(function.defaults),
    )
    if code.co_flags & CO_VARKEYWORDS:
        raise Unstageable(f"the ** parameter of {code.co_name}")
    count = code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    given = dict(zip(names[:count], args))
    is_wrong = len(args) > count and not code.co_flags & CO_VARARGS
    if is_wrong or not kwargs.keys() <= {*names[code.co_posonlyargcount :]} - given.keys():
        raise AlwaysLeaves(f"a call of {code.co_name} with the wrong arguments")
    variables = dict(zip(reversed(names[:count]), reversed(defaults))) | given | kwargs
    for name in (name for name in names if name not in variables):
        has_default = name in names[count:] and function.keyword_defaults != NONE
        found = (
            attributes.entry(machine, function.keyword_defaults, Constant(name))
            if has_default
            else UNBOUND
        )
        variables[name] = attributes.bound_value(machine, found)
    if code.co_flags & CO_VARARGS:
        variables[code.co_varnames[len(names)]] = Tuple(tuple(map(machine.nameable, args[count:])))
    # A comprehension's code takes its iterator, and uses it once.
    return {name: x if name == ".0" else machine.nameable(x) for name, x in variables.items()}


def enter(
    machine: Machine,
    function: Function,
    variables: dict[str, Staged],
    consumer: Callable[[Staged], Value] | None = None,
) -> Activation:
    """Makes the cells, and takes the arguments that lie in them out of the variables."""
    code = function.code
    if (flow := flow_of(code)) is None:
        raise Unstageable(f"a call of {code.co_name}, which may look at its own frame")
    cells = dict(zip(code.co_freevars, function.cells))
    for name in code.co_cellvars:
        cells[name] = cell = machine.new_reference(CellType)
        machine.current.heap[cell.key] = variables.pop(name, UNBOUND)
    return Activation(
        flow, function.namespace, cells, (), frozenset(machine.current.heap), consumer
    )


def _inlined(
    machine: Machine,
    function: Function,
    variables: dict[str, Staged],
    consumer: Callable[[Staged], Value] | None = None,
) -> Staged:
    outer = machine.activation
    callers = (*outer.callers, machine.frame(machine.current.position - 1))
    if len(callers) > MOST_FRAMES or any(x.activation.flow.code is function.code for x in callers):
        raise final(Unstageable(f"a recursive call of {function.code.co_name}"))
    activation = enter(machine, function, variables, consumer)
    is_called = outer.flow.ops[callers[-1].position].name.startswith("CALL") and consumer is None
    activation.callers, activation.is_resumable = callers, outer.is_resumable and is_called
    return machine.run_frame(activation, variables)


def function_from(machine: Machine, given: Outside) -> Function:
    inputs, sample = machine.inputs, given.sample
    inputs.guard(given.position, getattr, "__code__", id)
    namespace, closure = (machine.read(given, getattr, x) for x in ("__globals__", "__closure__"))
    if type(namespace) is not Outside or type(namespace.sample) is not dict:
        raise Unstageable("unusual globals")
    cells = closure.items if type(closure) is Tuple else ()
    keyword_defaults: Staged = NONE
    if sample.__code__.co_kwonlyargcount:
        keyword_defaults = machine.read(given, getattr, "__kwdefaults__")
    defaults = machine.read(given, getattr, "__defaults__")
    return Function(sample.__code__, namespace, cells, defaults, keyword_defaults)


def _call_outside(
    machine: Machine, given: Outside, args: Sequence[Staged], kwargs: Keywords
) -> Staged:
    kind, read = type(given.sample), partial(machine.read, given, getattr)
    if kind is FunctionType:
        return call(machine, function_from(machine, given), args, kwargs)
    if kind is MethodType and type(given.sample.__func__) is FunctionType:
        receiver = read("__self__")
        draws = draws_from(type(receiver.sample)) if type(receiver) is Outside else {}
        if not draws:
            return call(machine, read("__func__"), [receiver, *args], kwargs)
        if given.sample.__name__ not in draws:  # Such as `random.gauss`, which is Python code.
            position = machine.inputs.guard(given.position, getattr, "__func__", id)
            return call(
                machine, Outside(position, given.sample.__func__), [receiver, *args], kwargs
            )
    if kind in (MethodType, BuiltinFunctionType):
        method = attributes.get_attribute(
            machine, machine.static(read("__name__")), read("__self__")
        )
        if type(method) is Method:
            return call(machine, method, args, kwargs)
    elif kind is partial and not given.sample.keywords:
        machine.inputs.guard(given.position, getattr, "keywords", len)
        return call(machine, read("func"), [*machine.items(read("args")), *args], kwargs)
    elif issubclass(kind, Callee) and (inner := read("_inlined")) != NONE:
        return call(machine, inner, args, kwargs)
    elif not issubclass(kind, Callee) and type(getattr(kind, "__call__", None)) is FunctionType:  # noqa: B004
        return call(machine, attributes.from_class(machine, given, kind, "__call__"), args, kwargs)
    raise Unstageable(f"a call of {name_of(given.sample)}")


# Models


@cache
def _signature(model: Model) -> inspect.Signature:
    return inspect.signature(model)


def _modelled(
    machine: Machine, name: str, model: Model, args: Sequence[Staged], kwargs: Keywords
) -> Staged:
    try:
        _signature(model).bind(machine, *args, **kwargs)
    except TypeError:
        raise Unstageable(f"these arguments of {name}") from None
    if model in _TAKING_UNIONS:
        return model(machine, *args, **kwargs)

    def with_options(*operands: Staged) -> Staged:
        named = dict(zip(kwargs, operands[len(args) :]))
        return model(machine, *operands[: len(args)], **named)

    return for_each_option(machine, with_options, *args, *kwargs.values())


def _ufunc(ufunc: np.ufunc, machine: Machine, /, *args: Staged, **kwargs: Staged) -> Staged:
    if not kwargs and len(args) == ufunc.nin and all(type(x) is Number for x in args):
        return scalar_ufuncs.call_ufunc(machine, ufunc, *args)  # pyright: ignore[reportArgumentType]
    return call_ufunc(machine, ufunc, *args, **kwargs)


def _call_method(
    machine: Machine, method: Method, args: Sequence[Staged], kwargs: Keywords
) -> Staged:
    receiver, name = method.receiver, method.name
    if type(receiver) is Union:

        def on_option(option: Staged) -> Staged:
            return _call_method(machine, Method(option, name), args, kwargs)

        return for_each_option(machine, on_option, receiver, is_deep=False)
    if type(receiver) is Constant:
        on_ufunc = partial(call_ufunc_method, machine, receiver.value, name)
        return for_each_option(machine, lambda *operands: on_ufunc(*operands, **kwargs), *args)
    if is_list(receiver):
        models: dict[str, Any] = lists.METHODS
    elif type(receiver) is Outside:
        models = draws_from(type(receiver.sample))
    else:
        models = scalars.METHODS if type(receiver) is Number else arrays.METHODS
    return _modelled(machine, name, models[name], [receiver, *args], kwargs)


def _call_constant(
    machine: Machine, function: Any, args: Sequence[Staged], kwargs: Keywords
) -> Staged:
    module = getattr(function, "__module__", None) or ""
    name = name_of(function)
    if module.startswith("numpy") or vars(np).get(name) is function:
        name = ".".join(["np", *(x for x in module.split(".")[1:2] if x[0] != "_"), name])
    if type(function) is np.ufunc:
        return _modelled(machine, name, partial(_ufunc, function), args, kwargs)
    if isinstance(function, np.dtype) or not callable(function):
        raise AlwaysLeaves("a call of something that is no function")
    if (module, name) == ("numba.misc.special", "prange"):  # Outside numba, it gives a range.
        function = range
    is_on_numbers = all(type(x) in (Number, Union, Constant) for x in args[:1])
    libraries = (scalars, arrays) if is_on_numbers else (arrays, scalars)
    for models in (FUNCTIONS, *(library.FUNCTIONS for library in libraries)):
        if function in models:
            return _modelled(machine, name, models[function], args, kwargs)
    raise Unstageable(f"a call of {name}")


def call(machine: Machine, function: Staged, args: Sequence[Staged], kwargs: Keywords) -> Staged:
    match function:
        case Function():
            variables = _bound_arguments(machine, function, args, kwargs)
            if function.code.co_flags & CO_GENERATOR:
                return Generator(function, tuple(variables), tuple(variables.values()))
            return _inlined(machine, function, variables)
        case Bound(inner, receiver):
            return call(machine, inner, [receiver, *args], kwargs)
        case Method():
            return _call_method(machine, function, args, kwargs)
        case Outside():
            return _call_outside(machine, function, args, kwargs)
        case Constant(value):
            return _call_constant(machine, value, args, kwargs)
        case _:
            raise Unstageable(f"a call of {described(function)}")


# Python's functions of iterables


def _each(items: Iterable[Any]) -> Any:
    for item in items:  # noqa: UP028
        yield item


def _folded(
    machine: Machine,
    iterable: Staged,
    start: Staged,
    step: Callable[[Staged, Staged], Staged],
    stops_at: bool | None = None,
) -> Staged:
    """It ends early once the total's truth is `stops_at`."""
    if type(iterable) is not Generator:
        function = Function(_each.__code__, machine.activation.namespace)
        iterable = Generator(function, ("items",), (iteration.iterator(machine, iterable),))
    total = machine.new_reference(CellType)
    machine.current.heap[total.key] = start

    def consume(item: Staged) -> Value:
        result = machine.nameable(step(machine.content(total.key), item))
        machine.current.heap[total.key] = result
        if stops_at is None:
            return machine.constant(False, "i1")
        is_true = operators.truth(machine, result)
        return is_true if stops_at else machine.negation(is_true)

    _inlined(machine, iterable.function, dict(zip(iterable.names, iterable.arguments)), consume)
    return machine.current.heap.pop(total.key)


def _sum(machine: Machine, iterable: Staged, /, start: Staged | None = None) -> Staged:
    def add(total: Staged, item: Staged) -> Staged:
        options = item.options if type(item) is Union else (item,)
        if _SUMS_EXACTLY and any(type(x) is Number and x.kind in (float, complex) for x in options):
            raise Unstageable("a sum of Python's floats, which is compensated")
        return operators.binary(machine, "add", total, item)

    return _folded(machine, iterable, machine.nameable(start or int_number(machine, 0)), add)


def _extreme_by(name: str, machine: Machine, iterable: Staged, key: Staged) -> Staged:
    """The total is the best item, paired with its key."""

    def step(best: Staged, item: Staged) -> Staged:
        item = machine.nameable(item)
        rank = machine.nameable(call(machine, key, [item], {}))
        pair = Tuple((rank, item))

        def against(option: Staged) -> Staged:
            if type(option) is not Tuple:
                return pair
            wins = operators.truth(machine, operators.binary(machine, name, rank, option.items[0]))
            return choose(machine, wins, lambda: pair, lambda: option)

        return for_each_option(machine, against, best, is_deep=False)

    found = attributes.bound_value(machine, _folded(machine, iterable, UNBOUND, step))
    return operators.get_item(machine, found, int_number(machine, 1))


def _extreme(
    name: str, machine: Machine, first: Staged, /, *others: Staged, key: Staged = NONE
) -> Staged:
    if key != NONE:
        candidates = Tuple(tuple(map(machine.nameable, (first, *others)))) if others else first
        return _extreme_by(name, machine, candidates, key)
    if others:
        best = machine.nameable(first)
        for other in others:
            best = operators.extreme(machine, name, best, machine.nameable(other))
        return best

    def step(best: Staged, item: Staged) -> Staged:
        item = machine.nameable(item)

        def against(option: Staged) -> Staged:
            return item if option == UNBOUND else operators.extreme(machine, name, option, item)

        return for_each_option(machine, against, best, is_deep=False)

    return attributes.bound_value(machine, _folded(machine, first, UNBOUND, step))


def _any_or_all(is_any: bool, machine: Machine, iterable: Staged, /) -> Staged:
    def step(_: Staged, item: Staged) -> Staged:
        return Number(bool, (operators.truth(machine, item),))

    return _folded(machine, iterable, staged_constant(machine, not is_any), step, is_any)


def _class_of(value: Staged) -> type:
    match value:
        case Number(kind):
            return python_kind(kind)
        case Tuple(_, kind) | Reference(kind):
            return kind
        case Array() | Expression():
            return np.ndarray
        case Range():
            return range
        case Character():
            return str
        case Constant(thing) | Outside(_, thing) if thing.__class__ is type(thing):
            return type(thing)
        case _:
            raise Unstageable(f"the type of {described(value)}")


def _isinstance(machine: Machine, value: Staged, classes: Staged, /) -> Staged:
    found = machine.static(classes)
    for kind in found if type(found) is tuple else (found,):
        if type(kind) is not type and getattr(kind, "__module__", "") != numbers.__name__:
            raise Unstageable("isinstance with an abstract class")
    return staged_constant(machine, issubclass(_class_of(value), found))


def _on_numbers(function: Any, machine: Machine, value: Staged, /, *rest: Staged) -> Staged:
    """Such as `float`, which also takes an array without dimensions."""
    if type(value) in (Array, Expression) and not rest:
        if function is abs:
            return operators.unary(machine, "abs", value)
        if not value.shape:  # pyright: ignore[reportAttributeAccessIssue]
            value = operators.get_item(machine, value, Tuple(()))
    if function is bool and not rest:
        return Number(bool, (operators.truth(machine, value),))
    return _modelled(machine, function.__name__, scalars.FUNCTIONS[function], [value, *rest], {})


def _list(machine: Machine, iterable: Staged = _NO_ITEMS, /) -> Staged:
    if is_list(iterable):
        return lists.copy(machine, iterable)
    if type(iterable) is Range:
        count = iteration.length(machine, iterable)
        if machine.estimate(count) > lists.MOST_STATIC_NUMBERS:
            return lists.tabulated(machine, count, partial(iteration.item_at, machine, iterable))
    return lists.new_list(machine, machine.items(iterable))


def _operator(name: str, machine: Machine, left: Staged, right: Staged, /) -> Staged:
    return operators.binary(machine, name, left, right)


FUNCTIONS: dict[Any, Any] = {
    range: iteration.range_,
    enumerate: iteration.enumerate_,
    zip: iteration.zip_,
    reversed: iteration.reversed_,
    itertools.product: iteration.product_,
    np.ndindex: iteration.ndindex,
    np.ndenumerate: iteration.ndenumerate,
    ord: tables.ord_,
    len: lambda machine, value, /: int_number(machine, iteration.length(machine, value)),
    list: _list,
    sorted: operators.sorted_,
    tuple: lambda machine, iterable, /: Tuple(tuple(machine.items(iterable))),
    type: lambda machine, value, /: Constant(_class_of(value)),
    isinstance: _isinstance,
    sum: _sum,
    min: partial(_extreme, "lt"),
    max: partial(_extreme, "gt"),
    any: partial(_any_or_all, True),
    all: partial(_any_or_all, False),
    **{function: partial(_on_numbers, function) for function in (abs, bool, int, float)},
    **{getattr(operator, x): partial(_operator, x) for x in ("add", "sub", "mul", "lt", "gt")},
}
_TAKING_UNIONS = frozenset({lists.append, FUNCTIONS[min], FUNCTIONS[max]})
