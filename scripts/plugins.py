"""Other people's passes: where they come from, and what to say when one fails."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.metadata import EntryPoint, entry_points

import xdsl
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.support.errors import CompileError

PASS_GROUP = "meshwright.passes"
"""Each entry point of this group gives a class of pass its name on the command line."""

Factories = dict[str, Callable[[], type[ModulePass]]]

_HERE = os.path.dirname(os.path.dirname(__file__))
_FRAMEWORKS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(xdsl.__file__),
        *(os.path.join(_HERE, own) for own in ("dialects", "lowering", "frontend", "scripts")),
    )
)


def _is_pass(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, ModulePass)


def _plugged_in(entry: EntryPoint) -> type[ModulePass]:
    try:
        found = entry.load()
    except Exception as error:
        message = f"cannot load the pass {entry.name} from {entry.value}: {error}"
        raise CompileError(message) from None
    if not _is_pass(found):
        raise CompileError(f"the pass {entry.name} is {found!r}, not a class of xDSL pass")
    return found


def installed_passes() -> Factories:
    return {entry.name: partial(_plugged_in, entry) for entry in entry_points(group=PASS_GROUP)}


def passes_in_file(path: str) -> Factories:
    """Those that a Python file defines, by their own names."""
    loader = SourceFileLoader(name := f"mw_opt_passes_{len(sys.modules)}", path)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise CompileError(f"cannot load {path}: {_described(error)}") from None
    own = [x for x in vars(module).values() if _is_pass(x) and x.__module__ == name]
    if not (named := {x.name: partial(lambda x: x, x) for x in own if hasattr(x, "name")}):
        raise CompileError(f"{path} defines no pass with a name")
    return dict(named)


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [own for own in frames if not own.filename.startswith((*_FRAMEWORKS, "<"))]
    reason = str(error).strip().partition("\n")[0]
    where = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
    return f"{type(error).__name__}{where}" + f": {reason}" * bool(reason)


def failure_of(name: str, error: Exception) -> CompileError:
    """An exception of a pass that is not ours, at the op that was being worked on."""
    op = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        held = frame.f_locals.get("self" if frame.f_code.co_name == "emit_error" else "op")
        op = held if isinstance(held, Operation) else op
    if isinstance(error, DiagnosticException):
        return CompileError(str(error).strip().partition("\n")[0], op)
    if os.environ.get("MESHWRIGHT_TRACEBACK"):
        traceback.print_exception(error)
    return CompileError(f"{name} raised {_described(error)}", op)
