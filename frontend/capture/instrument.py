"""Rewrites a copy of a function's bytecode, so that hooks perform whatever touches an object.

A hook is applied by subscripting it, which needs no call protocol and so is the same in every
version of CPython. The original code object is never changed.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from types import CodeType
from typing import Any, NamedTuple

from bytecode import BinaryOp, Bytecode, Instr

from . import hooks

_VERSION = sys.version_info[:2]
_NEWEST = (3, 14)

_Op = tuple[Any, ...]
_SUBSCRIPT: _Op = ("BINARY_OP", BinaryOp["SUBSCR"]) if _VERSION >= (3, 14) else ("BINARY_SUBSCR",)
_NOTHING: _Op = ("LOAD_CONST", hooks.NOTHING)
_DROP: _Op = ("POP_TOP",)

_OPERATORS = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
}
_FILTERED: dict[str, hooks.Hook] = {
    **dict.fromkeys(
        (
            "GET_ITER",
            "GET_YIELD_FROM_ITER",
            "UNPACK_SEQUENCE",
            "UNPACK_EX",
            "LIST_EXTEND",
            "SET_UPDATE",
        ),
        hooks.ITERABLE,
    ),
    **dict.fromkeys(
        ("DICT_MERGE", "DICT_UPDATE", "MATCH_MAPPING", "MATCH_SEQUENCE"), hooks.CONTAINER
    ),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE"), hooks.SHOWN),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), hooks.MANAGER),
    "MATCH_CLASS": hooks.MATCHED,
}
"""The instructions that stay, once a hook has seen the top of the stack."""

_READS_ITS_FRAME = frozenset({"eval", "exec"})


class Instrumented(NamedTuple):
    code: CodeType
    globals_read: tuple[str, ...]
    globals_written: tuple[str, ...]
    cells_written: frozenset[str]
    """By it, or by a function within it."""
    catches: bool


def _applied(hook: hooks.Hook, count: int = 1) -> list[_Op]:
    packing = [("BUILD_TUPLE", count)] if count > 1 else []
    return [*packing, ("LOAD_CONST", hook), ("SWAP", 2), _SUBSCRIPT]


def _call(hook: hooks.Hook, count: int) -> list[_Op]:
    """The hook gives a callable and its arguments, and the call stays in the user's frame."""
    beneath = [("PUSH_NULL",), ("SWAP", 2)]
    first, second = ([("UNPACK_SEQUENCE", 2)], 2) if _VERSION >= (3, 13) else ([], 3)
    last = ("CALL_FUNCTION_EX",) if _VERSION >= (3, 14) else ("CALL_FUNCTION_EX", 1)
    return [*_applied(hook, count), *first, *beneath, ("UNPACK_SEQUENCE", second), last]


def _beneath(hook: hooks.Hook) -> list[_Op]:
    return [("SWAP", 2), *_applied(hook), ("SWAP", 2)]


def _binary(name: str) -> list[_Op]:
    if name == "SUBSCR":
        return _applied(hooks.GET_ITEM, 2)
    plain = name.removeprefix("INPLACE_")
    return _applied(hooks.Binary(_OPERATORS.get(plain, plain.lower()), plain != name), 2)


def _compare(name: str) -> list[_Op]:
    ops = _applied(hooks.Binary(name[:2].lower(), False), 2)
    return [*ops, ("TO_BOOL",)] if name.endswith("_CAST") else ops


def _load_attribute(arg: Any) -> list[_Op]:
    is_method, name = arg if type(arg) is tuple else (False, arg)
    return _applied(hooks.GetAttribute(name)) + [_NOTHING] * is_method


def _load_global(arg: Any) -> list[_Op]:
    load, beside = [("LOAD_GLOBAL", (False, arg[1]))], [_NOTHING] * arg[0]
    return load + beside if _VERSION >= (3, 13) else beside + load


_REPLACED: dict[str, Callable[[Any], list[_Op]]] = {
    "PUSH_NULL": lambda _: [_NOTHING],
    "PRECALL": lambda _: [],
    "LOAD_GLOBAL": _load_global,
    "LOAD_ATTR": _load_attribute,
    "LOAD_METHOD": lambda name: _load_attribute((True, name)),
    "LOAD_SUPER_ATTR": lambda arg: _applied(hooks.SUPER, 3) + _load_attribute((arg[0], arg[2])),
    "STORE_ATTR": lambda name: [*_applied(hooks.SetAttribute(name), 2), _DROP],
    "DELETE_ATTR": lambda name: [*_applied(hooks.LOSES_ATTRIBUTE), ("DELETE_ATTR", name)],
    "IMPORT_FROM": lambda name: [*_applied(hooks.ImportFrom(name)), ("IMPORT_FROM", name)],
    "BINARY_OP": lambda arg: _binary(BinaryOp(arg).name),
    "COMPARE_OP": lambda arg: _compare(arg.name),
    "IS_OP": lambda is_negated: _applied(hooks.IS_NOT if is_negated else hooks.IS, 2),
    "CONTAINS_OP": lambda is_negated: _applied(hooks.NOT_IN if is_negated else hooks.IN, 2),
    "UNARY_NEGATIVE": lambda _: _applied(hooks.Unary("neg")),
    "UNARY_POSITIVE": lambda _: _applied(hooks.Unary("pos")),
    "UNARY_INVERT": lambda _: _applied(hooks.Unary("invert")),
    "BINARY_SUBSCR": lambda _: _applied(hooks.GET_ITEM, 2),
    "BINARY_SLICE": lambda _: [("BUILD_SLICE", 2), *_applied(hooks.GET_ITEM, 2)],
    "STORE_SUBSCR": lambda _: [*_applied(hooks.SetItem(), 3), _DROP],
    "STORE_SLICE": lambda _: [("BUILD_SLICE", 2), *_applied(hooks.SetItem(), 3), _DROP],
    "DELETE_SUBSCR": lambda _: [*_applied(hooks.DELETE_ITEM, 2), _DROP],
    "FORMAT_VALUE": lambda flags: [
        *(_beneath if flags & 4 else _applied)(hooks.SHOWN),
        ("FORMAT_VALUE", flags),
    ],
    "FORMAT_WITH_SPEC": lambda _: [*_beneath(hooks.SHOWN), ("FORMAT_WITH_SPEC",)],
    "CALL_KW": lambda count: _call(hooks.Call(None), count + 3),
    "CALL_FUNCTION_EX": lambda flags: _call(
        hooks.CALL_UNPACKED, 4 if _VERSION >= (3, 14) else 3 + (flags & 1)
    ),
}


def _tests_truth(name: str) -> bool:
    if _VERSION >= (3, 13):
        return name == "TO_BOOL"
    return name == "UNARY_NOT" or "_IF_TRUE" in name or "_IF_FALSE" in name


def _rewritten(original: Bytecode) -> list[Any]:
    items: list[Any] = []
    keywords: tuple[str, ...] = ()
    previous = ""
    for item in original:
        if not isinstance(item, Instr):
            items.append(item)
            previous = ""
            continue
        name, ops, stays = item.name, list[_Op](), False
        if name == "KW_NAMES":
            keywords = item.arg  # pyright: ignore[reportAssignmentType]
        elif name == "CALL":
            ops, keywords = _call(hooks.Call(keywords), item.arg + 2), ()  # pyright: ignore[reportOperatorIssue]
        elif (
            name == "CALL_INTRINSIC_1"
            and getattr(item.arg, "name", "") == "INTRINSIC_UNARY_POSITIVE"
        ):
            ops = _REPLACED["UNARY_POSITIVE"](None)
        elif name in _REPLACED:
            ops = _REPLACED[name](item.arg)
        else:
            stays = True
            if name in _FILTERED:
                ops = _applied(_FILTERED[name])
            elif _tests_truth(name) and previous not in ("COMPARE_OP", "IS_OP", "CONTAINS_OP"):
                ops = _applied(hooks.TRUTH)
        items += [Instr(*op, location=item.location) for op in ops] + [item] * stays
        previous = name
    return items


def _named_by(code: Bytecode, *names: str) -> list[Any]:
    return [item.arg for item in code if isinstance(item, Instr) and item.name in names]


def _cells_written(code: Bytecode) -> set[str]:
    inner = [Bytecode.from_code(c) for c in _named_by(code, "LOAD_CONST") if type(c) is CodeType]
    own = {cell.name for cell in _named_by(code, "STORE_DEREF", "DELETE_DEREF")}
    return own.union(*map(_cells_written, inner)) & set(code.freevars)


@lru_cache(maxsize=4096)
def _instrumented(code: CodeType, _identity: int) -> Instrumented | None:
    """Code objects from different files can be equal, hence the identity."""
    if _VERSION > _NEWEST or code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
        return None
    rewritten = Bytecode.from_code(code)
    read = tuple(dict.fromkeys(name for _, name in _named_by(rewritten, "LOAD_GLOBAL")))
    if _READS_ITS_FRAME.intersection(read):
        return None
    written = tuple(_named_by(rewritten, "STORE_GLOBAL", "DELETE_GLOBAL"))
    cells, catches = frozenset(_cells_written(rewritten)), bool(_named_by(rewritten, "POP_EXCEPT"))
    rewritten[:] = _rewritten(rewritten)
    return Instrumented(rewritten.to_code(), read, written, cells, catches)


def instrumented(code: CodeType) -> Instrumented | None:
    """None for code that cannot be watched."""
    return _instrumented(code, id(code))
