"""What compiled cores need of numba while they run: its functions, and its exceptions."""

import ctypes
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.core import callconv, types
from numba.core.dispatcher import Dispatcher
from numba.core.environment import Environment
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic

from ..dialects.support.errors import CompileError, Location

ENVIRONMENT = "numba.environment."
"""Starts the name of a variable that holds the Python objects of one of numba's functions."""

_environments: dict[str, Any] = {}


def offer_environment(name: str, environment: object | None) -> None:
    if environment is not None:
        _environments.setdefault(name, ctypes.py_object(environment))


@cache
def _initialised() -> Any:
    context: Any = cpu_target.target_context
    context.refresh()
    rtsys.initialize(context)
    return context


def numba_address(name: str) -> int:
    """Zero if numba does not define the symbol."""
    engine = _initialised().codegen()._engine
    if name.startswith(ENVIRONMENT):
        # A core from a file has lost its own. An empty one serves for exceptions with numbers.
        return ctypes.addressof(_environments.setdefault(name, ctypes.py_object(Environment({}))))
    return binding.address_of_symbol(name) or engine.get_function_address(name) or 0


def propagate(context: Any, builder: Any, record: Any) -> None:
    """Leave the numba function under construction, with the exception at this address."""
    pointer = builder.inttoptr(record, callconv.excinfo_ptr_t)
    status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, pointer)
    context.call_conv.return_status_propagate(builder, status)


@intrinsic
def _raise_record(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        with builder.if_then(builder.icmp_unsigned("!=", arguments[0], arguments[0].type(0))):
            propagate(context, builder, arguments[0])
        return context.get_dummy_value()

    return types.none(types.int64), generate


@numba.njit
def _reraise(record: int) -> None:
    _raise_record(record)  # pyright: ignore[reportCallIssue]


def raised_by_core(record: int, message: str, location: Location | None) -> BaseException:
    """The core's own exception. Its cause gives the place of the call."""
    try:
        if isinstance(_reraise, Dispatcher):  # It is not under NUMBA_DISABLE_JIT.
            _reraise(record)
    except BaseException as error:
        error.__cause__ = CompileError(message, location)
        return error.with_traceback(None)
    return ValueError(CompileError(message, location))
