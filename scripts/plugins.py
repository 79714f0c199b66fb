"""Other people's passes and dialects: where they come from, and what to say when one fails."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any

import xdsl
from xdsl.context import Context
from xdsl.ir import Dialect, Operation
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.support.errors import CompileError

PASS_GROUP = "meshwright.passes"
"""Each entry point of this group gives a class of pass its name on the command line."""

DIALECT_GROUP = "meshwright.dialects"
"""Each entry point of this group is a dialect, under that dialect's name."""

Factories = dict[str, Callable[[], type[ModulePass]]]

_OUR_PACKAGES = ("meshwright.", "xdsl.", "abc")
"""`abc` is where a class seems to come from that `type` has made."""

_HERE = os.path.dirname(os.path.dirname(__file__))
_FRAMEWORKS = (
    os.path.join(os.path.dirname(xdsl.__file__), ""),
    *(
        os.path.join(_HERE, part, "")
        for part in ("dialects", "lowering", "targets", "frontend", "scripts")
    ),
)
"""The folders whose frames say nothing of where a plugin went wrong."""


def _is_pass(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, ModulePass)


def _plugged_in(entry: EntryPoint) -> Any:
    kind = "pass" if entry.group == PASS_GROUP else "dialect"
    try:
        found = entry.load()
    except Exception as error:
        message = f"cannot load the {kind} {entry.name} from {entry.value}: {error}"
        raise CompileError(message) from None
    if kind == "pass" and not _is_pass(found):
        raise CompileError(f"the pass {entry.name} is {found!r}, not a class of xDSL pass")
    if kind == "dialect" and not (isinstance(found, Dialect) and found.name == entry.name):
        raise CompileError(f"{entry.value} is not an xDSL dialect named {entry.name}")
    return found


def installed(group: str) -> dict[str, Callable[[], Any]]:
    return {entry.name: partial(_plugged_in, entry) for entry in entry_points(group=group)}


def _run_file(path: str) -> ModuleType:
    loader = SourceFileLoader(name := f"meshwright_plugin_{len(sys.modules)}", path)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise CompileError(f"cannot load {path}: {_described(error)}") from None
    return module


def load_plugins(context: Context, paths: Sequence[str], taken: Iterable[str] = ()) -> Factories:
    """Adds the installed dialects and those of these files, and gives the files' passes."""
    for name, factory in installed(DIALECT_GROUP).items():
        if name not in context.registered_dialect_names:
            context.register_dialect(name, factory)
    passes: Factories = {}
    for path in paths:
        module = _run_file(path)
        found = vars(module).values()
        kinds = [x for x in found if _is_pass(x) and x.__module__ == module.__name__]
        named = {x.name: partial(lambda x: x, x) for x in kinds if hasattr(x, "name")}
        dialects = [
            x
            for x in found
            if isinstance(x, Dialect)
            and any(op.__module__ == module.__name__ for op in x.operations)
        ]
        if not named and not dialects:
            raise CompileError(f"{path} defines no pass with a name, and no dialect")
        if clash := named.keys() & {*taken, *passes}:
            raise CompileError(f"{path} defines the pass {min(clash)}, but that name is taken")
        for dialect in dialects:
            if dialect.name in context.registered_dialect_names:
                raise CompileError(
                    f"{path} defines the dialect {dialect.name}, whose name is taken"
                )
            context.load_dialect(dialect)
        passes |= named
    return passes


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((*_FRAMEWORKS, "<"))]
    reason = str(error).strip().partition("\n")[0]
    where = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
    return f"{type(error).__name__}{where}" + f": {reason}" * bool(reason)


def _op_at_work(error: Exception) -> Operation | None:
    op = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        held = frame.f_locals.get("self" if frame.f_code.co_name == "emit_error" else "op")
        op = held if isinstance(held, Operation) else op
    return op


def failure_of(name: str, error: Exception, op: Operation | None = None) -> CompileError:
    """An exception of code that is not ours, at the op that was being worked on."""
    op = op or _op_at_work(error)
    if isinstance(error, DiagnosticException):
        return CompileError(str(error).strip().partition("\n")[0], op)
    if os.environ.get("MESHWRIGHT_TRACEBACK"):
        traceback.print_exception(error)
    return CompileError(f"{name} raised {_described(error)}", op)


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """An exception within a rule of a plugin's op is reported as the plugin's, at that op."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            op = frame.f_locals.get("self")
            if isinstance(op, Operation) and not type(op).__module__.startswith(_OUR_PACKAGES):
                raise failure_of(f"a rule of {op.name}", error, op) from None
        raise
