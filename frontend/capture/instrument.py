"""Rewrites a copy of a function's bytecode, so that hooks perform whatever touches an object.

A hook is applied by subscripting it, which needs no call protocol and so is the same in every
version of CPython. The original code object is never changed. Every instruction is in one of three
lists: it touches no object, a hook sees its operand first, or hooks replace it. Code with any other
is not watched.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from types import CodeType
from typing import Any, NamedTuple, cast

from bytecode import BinaryOp, Bytecode, Instr

from ..flow.fragments import SUBSCRIPT, VERSION, FlowHook, Hooks, with_loop_hooks
from ..flow.graph import flow_of
from ..flow.listing import OPERATORS, put_together, taken_apart
from ..flow.quick import has_loops, has_template_string
from . import hooks

TRIPS_BETWEEN_LOOKS = 64
"""The watcher looks at a running loop so often, to see whether recording it pays."""

_Op = tuple[Any, ...]
_NOTHING: _Op = ("LOAD_CONST", hooks.NOTHING)
_DROP: _Op = ("POP_TOP",)
_NOT: _Op = ("UNARY_NOT",)
_SWAP: _Op = ("SWAP", 2)


_INERT = frozenset(
    """
    BUILD_CONST_KEY_MAP BUILD_LIST BUILD_SLICE BUILD_STRING
    BUILD_TUPLE CHECK_EXC_MATCH CLEANUP_THROW COPY COPY_FREE_VARS DELETE_DEREF DELETE_FAST
    DELETE_GLOBAL END_FOR END_SEND FOR_ITER GET_LEN JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT
    JUMP_FORWARD LIST_APPEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_BUILD_CLASS LOAD_CLOSURE
    LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW
    LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_SMALL_INT MAKE_CELL
    MAKE_FUNCTION NOP NOT_TAKEN POP_EXCEPT POP_ITER POP_JUMP_BACKWARD_IF_NONE
    POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE POP_TOP PUSH_EXC_INFO RERAISE RESUME RETURN_CONST
    RETURN_GENERATOR RETURN_VALUE SEND SET_FUNCTION_ATTRIBUTE STORE_DEREF STORE_FAST
    STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_GLOBAL SWAP WITH_EXCEPT_START
    INTRINSIC_LIST_TO_TUPLE INTRINSIC_STOPITERATION_ERROR
    """.split()
)
"""These touch no object, or only one that a hook has made ready. `calls` sees to the stores."""

_ITERATING = "GET_ITER LIST_EXTEND UNPACK_EX UNPACK_SEQUENCE"
_TESTING = """
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE
    POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE TO_BOOL UNARY_NOT
"""
_GIVING_BOOLS = ("CONTAINS_OP", "IS_OP", "TO_BOOL", "CHECK_EXC_MATCH")

_FILTERED: dict[str, hooks.Hook] = {
    **dict.fromkeys(_ITERATING.split(), hooks.ITERABLE),
    **dict.fromkeys(_TESTING.split(), hooks.TRUTH),
    **dict.fromkeys(("DICT_MERGE", "DICT_UPDATE"), hooks.MAPPING),
    **dict.fromkeys(("MATCH_MAPPING", "MATCH_SEQUENCE"), hooks.SUBJECT),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), hooks.MANAGER),
    "MATCH_CLASS": hooks.MATCHED,
    "MATCH_KEYS": hooks.KEY,
    "SET_ADD": hooks.MEMBER,
    "SET_UPDATE": hooks.MEMBERS,
    "YIELD_VALUE": hooks.YIELDED,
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


def _applied(hook: hooks.Hook, count: int | None = None) -> list[_Op]:
    """The hook takes the top of the stack, or a tuple of the top `count` values."""
    packing = [] if count is None else [("BUILD_TUPLE", count)]
    return [*packing, ("LOAD_CONST", hook), _SWAP, SUBSCRIPT]


def _call(hook: hooks.Hook, count: int) -> list[_Op]:
    """The hook gives a callable and its arguments, and the call stays in the user's frame."""
    beneath = [("PUSH_NULL",), _SWAP]
    first, second = ([("UNPACK_SEQUENCE", 2)], 2) if VERSION >= (3, 13) else ([], 3)
    last = ("CALL_FUNCTION_EX",) if VERSION >= (3, 14) else ("CALL_FUNCTION_EX", 1)
    return [*_applied(hook, count), *first, *beneath, ("UNPACK_SEQUENCE", second), last]


def _beneath(hook: hooks.Hook) -> list[_Op]:
    return [_SWAP, *_applied(hook), _SWAP]


def _binary(name: str) -> list[_Op]:
    if name == "SUBSCR":
        return _applied(hooks.GET_ITEM, 2)
    plain = name.removeprefix("INPLACE_")
    return _applied(hooks.Binary(OPERATORS.get(plain, plain.lower()), plain != name), 2)


def _compare(name: str) -> list[_Op]:
    ops = _applied(hooks.Binary(name[:2].lower(), False), 2)
    return [*ops, *_applied(hooks.TRUTH), ("TO_BOOL",)] if name.endswith("_CAST") else ops


def _convert(kind: int) -> list[_Op]:
    return _applied(hooks.Operation((str, repr, ascii)[kind - 1]), 1) if kind else []


def _format(flags: int) -> list[_Op]:
    spec = [] if flags & 4 else [("LOAD_CONST", "")]
    converted = [_SWAP, *_convert(flags & 3), _SWAP] if flags & 3 else []
    return [*spec, *converted, *_applied(hooks.Operation(format), 2)]


def _raise(count: int) -> list[_Op]:
    seen = _beneath(hooks.RAISED) * (count > 1) + _applied(hooks.RAISED) * (count > 0)
    return [*seen, ("RAISE_VARARGS", count)]


def _yield_from(_: Any) -> list[_Op]:
    """No hook sees the items as they are passed on, so their source counts as yielded."""
    return [*_applied(hooks.YIELDED), *_applied(hooks.ITERABLE), ("GET_YIELD_FROM_ITER",)]


def _jump_or_pop(condition: str) -> Callable[[Any], list[_Op]]:
    """The value itself is the result, and not its truth."""
    jump = f"POP_JUMP_FORWARD_IF_{condition}"
    return lambda target: [("COPY", 1), *_applied(hooks.TRUTH), (jump, target), _DROP]


def _load_attribute(arg: Any) -> list[_Op]:
    is_method, name = arg if type(arg) is tuple else (False, arg)
    return _applied(hooks.GetAttribute(name)) + [_NOTHING] * is_method


def _store_attribute(name: str) -> list[_Op]:
    in_order = [_SWAP, ("LOAD_CONST", name), _SWAP]  # The holder, the name and the value.
    return [*in_order, *_applied(hooks.SET_ATTRIBUTE, 3), _DROP]


def _load_global(arg: Any) -> list[_Op]:
    load, beside = [("LOAD_GLOBAL", (False, arg[1]))], [_NOTHING] * arg[0]
    return load + beside if VERSION >= (3, 13) else beside + load


_REPLACED: dict[str, Callable[[Any], list[_Op]]] = {
    "PUSH_NULL": lambda _: [_NOTHING],
    "PRECALL": lambda _: [],
    "LOAD_GLOBAL": _load_global,
    "LOAD_ATTR": _load_attribute,
    "LOAD_METHOD": lambda name: _load_attribute((True, name)),
    "LOAD_SUPER_ATTR": lambda arg: _applied(hooks.SUPER, 3) + _load_attribute((arg[0], arg[2])),
    "STORE_ATTR": _store_attribute,
    "DELETE_ATTR": lambda name: [("LOAD_CONST", name), *_applied(hooks.DELETE_ATTRIBUTE, 2), _DROP],
    "IMPORT_NAME": lambda name: [("LOAD_CONST", name), *_applied(hooks.IMPORT, 3)],
    "IMPORT_FROM": lambda name: [*_applied(hooks.ImportFrom(name)), ("IMPORT_FROM", name)],
    "BINARY_OP": lambda arg: _binary(BinaryOp(arg).name),
    "COMPARE_OP": lambda arg: _compare(arg.name),
    "IS_OP": lambda is_negated: _applied(hooks.IS, 2) + [_NOT] * is_negated,
    "CONTAINS_OP": lambda is_negated: [_SWAP, *_applied(hooks.CONTAINS, 2)] + [_NOT] * is_negated,
    "UNARY_NEGATIVE": lambda _: _applied(hooks.Unary("neg")),
    "UNARY_POSITIVE": lambda _: _applied(hooks.Unary("pos")),
    "INTRINSIC_UNARY_POSITIVE": lambda _: _applied(hooks.Unary("pos")),
    "UNARY_INVERT": lambda _: _applied(hooks.Unary("invert")),
    "BINARY_SUBSCR": lambda _: _applied(hooks.GET_ITEM, 2),
    "BINARY_SLICE": lambda _: [("BUILD_SLICE", 2), *_applied(hooks.GET_ITEM, 2)],
    "STORE_SUBSCR": lambda _: [*_applied(hooks.SetItem(), 3), _DROP],
    "STORE_SLICE": lambda _: [("BUILD_SLICE", 2), *_applied(hooks.SetItem(), 3), _DROP],
    "DELETE_SUBSCR": lambda _: [*_applied(hooks.DELETE_ITEM, 2), _DROP],
    "BUILD_SET": lambda count: [("BUILD_TUPLE", count), *_applied(hooks.Operation(set), 1)],
    "BUILD_MAP": lambda count: _applied(hooks.BUILD_DICT, 2 * count),
    "MAP_ADD": lambda depth: [*_beneath(hooks.KEY), ("MAP_ADD", depth)],
    "FORMAT_VALUE": _format,
    "FORMAT_SIMPLE": lambda _: _format(0),
    "FORMAT_WITH_SPEC": lambda _: _format(4),
    "CONVERT_VALUE": lambda kind: _convert(int(kind)),
    "RAISE_VARARGS": _raise,
    "GET_YIELD_FROM_ITER": _yield_from,
    "JUMP_IF_TRUE_OR_POP": _jump_or_pop("TRUE"),
    "JUMP_IF_FALSE_OR_POP": _jump_or_pop("FALSE"),
    "CALL_KW": lambda count: _call(hooks.Call(None), count + 3),
    "CALL_FUNCTION_EX": lambda flags: _call(
        hooks.CALL_UNPACKED, 4 if VERSION >= (3, 14) else 3 + (flags & 1)
    ),
}


def _rewritten(original: Bytecode) -> list[Any] | None:
    items: list[Any] = []
    keywords: tuple[str, ...] = ()
    previous, kept = "", 0
    for item in original:
        if not isinstance(item, Instr):
            items.append(item)
            previous = ""
            continue
        name, arg, ops = item.name, cast(Any, item.arg), list[_Op]()
        if kept := 3 if isinstance(item.arg, FlowHook) else max(kept - 1, 0):
            items.append(item)  # It is one of the three that apply that hook.
            continue
        if name.startswith("CALL_INTRINSIC"):
            name = arg.name
        if name == "KW_NAMES":
            keywords = arg
        elif name == "CALL":
            ops, keywords = _call(hooks.Call(keywords), arg + 2), ()
        elif name in _REPLACED:
            ops = _REPLACED[name](arg)
        elif name in _FILTERED:
            # What `yield from` passes on has been through a hook, and must follow SEND at once.
            is_ready = previous in (_GIVING_BOOLS if _FILTERED[name] is hooks.TRUTH else ("SEND",))
            if not is_ready:
                ops = _applied(_FILTERED[name])
        elif name not in _INERT:
            return None
        items += [Instr(*op, location=item.location) for op in ops]
        if name in _FILTERED or name in _INERT:
            items.append(item)
        previous = name
    return items


def _named_by(code: Bytecode, *names: str) -> list[Any]:
    return [item.arg for item in code if isinstance(item, Instr) and item.name in names]


def _cells_written(code: Bytecode) -> set[str]:
    inner = [Bytecode.from_code(c) for c in _named_by(code, "LOAD_CONST") if type(c) is CodeType]
    here = {cell.name for cell in _named_by(code, "STORE_DEREF", "DELETE_DEREF")}
    return here.union(*map(_cells_written, inner)) & set(code.freevars)


@lru_cache(maxsize=4096)
def _instrumented(code: CodeType, _identity: int) -> Instrumented | None:
    """Code objects from different files can be equal, hence the identity."""
    if code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
        return None
    if has_template_string(code):
        return None
    if has_loops(code) and (flow := flow_of(code)) is not None:
        code = with_loop_hooks(flow, Hooks(hooks.enter_loop, TRIPS_BETWEEN_LOOKS))
    rewritten = taken_apart(code)
    read = tuple(dict.fromkeys(name for _, name in _named_by(rewritten, "LOAD_GLOBAL")))
    if _READS_ITS_FRAME.intersection(read):
        return None
    written = tuple(_named_by(rewritten, "STORE_GLOBAL", "DELETE_GLOBAL"))
    cells, catches = frozenset(_cells_written(rewritten)), bool(_named_by(rewritten, "POP_EXCEPT"))
    if (items := _rewritten(rewritten)) is None:
        return None
    rewritten[:] = items
    return Instrumented(put_together(rewritten, code.co_stacksize), read, written, cells, catches)


def instrumented(code: CodeType) -> Instrumented | None:
    """None for code that cannot be watched."""
    return _instrumented(code, id(code))
