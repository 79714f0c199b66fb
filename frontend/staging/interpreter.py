"""The meaning of each instruction, on staged values. The stack is laid out just as CPython's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bytecode import BinaryOp

from ...dialects.support.linear import Integer
from ...runtime.cpython.reads import dict_entry
from ..flow.fragments import VERSION
from ..flow.listing import OPERATORS, Op
from ..locations import FRONTEND
from . import attributes, calls, iteration, lists, operators
from .builder import Unstageable, final
from .control import A_FLAG, Control
from .joins import Arm, choose, for_each_option, fork, go_on
from .machine import Shared
from .objects import UNBOUND, Function, Iterator, Location
from .program import Value
from .states import Activation, Paths, State
from .values import NONE, Constant, Number, Slice, Staged, Tuple, staged_constant

Meaning = Callable[["Interpreter", Any], Paths | None]
"""Takes the instruction's argument. One that jumps gives the paths on which the code goes on."""

_FUNCTION_PARTS = {8: "cells", 4: None, 2: "keyword_defaults", 1: "defaults"}
"""By their flags, from the top of the stack. Annotations do not matter."""
_TESTS = {"COMPARE_OP": 2, "IS_OP": 2, "UNARY_NOT": 1, "TO_BOOL": 1}
"""With the numbers of their operands."""
_LITERALS = ("LOAD_CONST", "LOAD_SMALL_INT")
_IN_WORDS = {
    "FORMAT": "a formatted string",
    "RAISE": "an exception",
    "IMPORT": "an import",
    "BEFORE_WITH": "a with statement",
    "LOAD_SPECIAL": "a with statement",
    "MATCH": "a match statement",
    "BUILD_SET": "a set",
    "MAP_ADD": "a dict comprehension",
    "UNPACK_EX": "a starred assignment",
    "DELETE": "a del statement",
}


class Interpreter(Control):
    _keywords: tuple[str, ...] = ()

    # What the models ask for

    def call(self, function: Staged, args: Sequence[Staged], kwargs: dict[str, Staged]) -> Staged:
        def on_option(option: Staged) -> Staged:
            return calls.call(self, option, args, kwargs)

        return for_each_option(self, on_option, function, is_deep=False)

    def choose(
        self, condition: Value, taken: Callable[[], Staged], other: Callable[[], Staged]
    ) -> Staged:
        return choose(self, condition, taken, other)

    def items(self, value: Staged) -> list[Staged]:
        return iteration.static_items(self, value)

    def sequence(self, value: Staged) -> tuple[Integer, Callable[[Integer], Staged]]:
        return iteration.length(self, value), partial(iteration.item_at, self, value)

    # Frames and blocks

    def run_frame(self, activation: Activation, variables: dict[str, Staged]) -> Staged:
        caller, outer = self.current, (self.activation, self.innermost, self.site)
        self.activation, self.innermost = activation, None
        self.current = State(0, [], variables, caller.heap, caller.checkpoint)
        try:
            end = self.run_dominated().states[activation.flow.end]
        finally:
            self.activation, self.innermost = outer[:2]
        self.site = outer[2]
        caller.heap, caller.checkpoint, self.current = end.heap, end.checkpoint, caller
        return end.stack[-1]

    def run_block(self) -> Paths:
        flow = self.activation.flow
        is_ours = flow.code.co_filename.startswith(FRONTEND)
        block = flow.block(self.current.position)
        if flow.code.co_exceptiontable and not self.loop_depth:
            self.take_checkpoint()  # So that an interrupt is raised within the right `try`.
        self.cost = self.cost._replace(
            instructions=self.cost.instructions + len(block) * self.weight
        )
        for position in block:
            op, self.current.position = flow.ops[position], position + 1
            self.site = self.site if is_ours else (flow.code, op.offset)
            shared = self._tested(_TESTS[op.name]) if op.name in _TESTS else None
            if (paths := _meaning_of(op)(self, op.argument)) is not None:
                return paths
            if shared is not None:
                result = self.current.stack[-1]
                self.shared[id(result)] = shared._replace(value=result)
            go_on(self, self.current)
        return self.jump(block.stop)

    def _tested(self, count: int) -> Shared | None:
        """The first operand, if it is shared and any other is written in the code."""
        operands, flow = self.current.stack[-count:], self.activation.flow
        if count == 2 and not flow.ops[self.current.position - 2].name.startswith(_LITERALS):
            return None
        return self.shared.get(id(operands[0]))

    # The stack

    def push(self, *values: Staged) -> None:
        self.current.stack += values

    def pop(self) -> Any:
        return self.current.stack.pop()

    def pop_many(self, count: int) -> list[Staged]:
        stack = self.current.stack
        values, stack[len(stack) - count :] = stack[len(stack) - count :], []
        return values

    def pop_named(self, count: int) -> list[Staged]:
        return list(map(self.nameable, self.pop_many(count)))

    def _copy(self, depth: int) -> None:
        value = self.nameable(self.current.stack[-depth])
        self.current.stack[-depth] = value
        self.push(value)

    def _swap(self, depth: int) -> None:
        stack = self.current.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    # Names

    def _load_fast(self, name: Any) -> None:
        if (name := _name_of(name)) in self.activation.cells:
            return self.push(self.activation.cells[name])
        value = attributes.bound_value(self, self.current.variables.get(name, UNBOUND))
        self.current.variables[name] = value
        return self.push(value)

    def _store_fast(self, name: str) -> None:
        value = self.nameable(self.pop())
        self.current.variables[name] = value

    def _load_and_clear(self, name: str) -> None:
        self.push(self.current.variables.pop(name, UNBOUND))

    def _load_cell(self, cell: Any) -> None:
        value = self.content(attributes.cell_key(self.activation.cells[_name_of(cell)]))
        self.push(attributes.bound_value(self, value))

    def _store_cell(self, cell: Any) -> None:
        self.assign(attributes.cell_key(self.activation.cells[_name_of(cell)]), self.pop())

    def _push_callable(self, value: Staged, is_called: bool) -> None:
        """CPython keeps a NULL beside it."""
        pair = (value, UNBOUND) if VERSION >= (3, 13) else (UNBOUND, value)
        self.push(*(pair if is_called else (value,)))

    def _load_global(self, argument: tuple[bool, str]) -> None:
        self._push_callable(attributes.global_value(self, argument[1]), argument[0])

    def _store_global(self, name: str) -> None:
        self.assign(Location(self.activation.namespace, dict_entry, name), self.pop())

    def _load_attribute(self, argument: Any) -> None:
        is_method, name = argument if type(argument) is tuple else (False, argument)
        model = partial(attributes.get_attribute, self, name)
        self._push_callable(for_each_option(self, model, self.pop(), is_deep=False), is_method)

    def _store_attribute(self, name: str) -> None:
        value, holder = self.pop_named(2)
        for_each_option(self, partial(attributes.set_attribute, self, name, value), holder)

    # Operators

    def _binary(self, argument: int) -> None:
        name, (left, right) = BinaryOp(argument).name, self.pop_many(2)
        if name == "SUBSCR":
            return self.push(operators.get_item(self, left, right))
        plain = name.removeprefix("INPLACE_")
        operator = OPERATORS.get(plain, plain.lower())
        return self.push(operators.binary(self, operator, left, right, plain != name))

    def _compare(self, argument: Any) -> None:
        left, right = self.pop_many(2)
        self.push(operators.binary(self, argument.name[:2].lower(), left, right))
        if argument.name.endswith("_CAST"):
            self._push_truth(operators.truth(self, self.pop()))

    def _push_truth(self, condition: Value, is_negated: int = False) -> None:
        self.push(Number(bool, (self.negation(condition) if is_negated else condition,)))

    def _to_bool(self, _: Any) -> None:
        if type(top := self.current.stack[-1]) is not Number or top.kind is not bool:
            self._push_truth(operators.truth(self, self.pop()))

    def _slice(self, count: int) -> None:
        self.push(Slice(*(*self.pop_named(count), NONE)[:3]))

    def _get_item(self, _: Any) -> None:
        self.push(operators.get_item(self, *self.pop_many(2)))

    def _set_item(self, _: Any) -> None:
        value, holder, key = self.pop_many(3)
        operators.set_item(self, holder, key, value)

    def _intrinsic(self, argument: Any) -> None:
        _meaning_named(argument.name.removeprefix("INTRINSIC_"))(self, None)

    # Containers

    def _grow(self, model: Callable[..., Staged], depth: int) -> None:
        item = self.pop()
        model(self, self.current.stack[-depth], item)

    def _build_dict(self, count: int) -> None:
        items = self.pop_named(2 * count)
        self.push(attributes.new_dict(self, items[::2], items[1::2]))

    def _build_dict_of_constants(self, count: int) -> None:
        keys = self.items(self.pop())
        self.push(attributes.new_dict(self, keys, self.pop_named(count)))

    # Calls

    def _call(self, count: int) -> None:
        keywords, self._keywords = self._keywords, ()
        first, second, *args = self.pop_many(count + 2)
        named = dict(zip(keywords, args[len(args) - len(keywords) :]))
        self._call_pair(first, second, args[: len(args) - len(keywords)], named)

    def _call_pair(self, first: Staged, second: Staged, args: list[Staged], named: Any) -> None:
        function, *receiver = (value for value in (first, second) if value is not UNBOUND)
        self.push(self.call(function, [*receiver, *args], named))

    def _call_with_keywords(self, count: int) -> None:
        self._keywords = self.static(self.pop())
        self._call(count)

    def _call_unpacked(self, flags: Any) -> None:
        if (self.pop() is not UNBOUND) if VERSION >= (3, 14) else flags & 1:
            raise Unstageable("a call with **")
        first, second, args = self.pop_many(3)
        self._call_pair(first, second, self.items(args), {})

    def _note_keywords(self, names: tuple[str, ...]) -> None:
        self._keywords = names

    def _make_function(self, flags: Any) -> None:
        self.push(Function(self.pop().value, self.activation.namespace))
        for flag in _FUNCTION_PARTS if isinstance(flags, int) else ():
            if flags & flag:
                self._set_function_part(flag)

    def _set_function_part(self, flag: int) -> None:
        function, part = self.pop(), self.pop()
        if (name := _FUNCTION_PARTS.get(flag)) is not None:
            function = replace(function, **{name: part.items if name == "cells" else part})
        self.push(function)

    # Jumps

    def _state_at(self, position: int, *pushed: Staged) -> State:
        state = self.current.copy()
        state.position = position
        state.stack += pushed
        return state

    def _branch(self, target: int, when: bool, test: str = "truth", keeps: bool = False) -> Paths:
        value = self.nameable(self.pop()) if keeps else self.pop()
        is_none = test == "none"
        condition = (
            operators.is_same(self, value, NONE) if is_none else operators.truth(self, value)
        )
        self.settle_stack()
        self._note_branch(value, condition, target)
        jumped = self._state_at(target, *[value] * keeps)
        following = self._state_at(self.current.position)
        return self.branch_to(condition, *((jumped, following) if when else (following, jumped)))

    def _note_branch(self, value: Staged, condition: Value, target: int) -> None:
        if id(value) in self.shared and self.innermost is not None:
            flow, ends = self.activation.flow, (target, self.current.position)
            if any(x not in self.innermost.blocks and not flow.always_raises(x) for x in ends):
                if id(value) in self.flags:
                    raise final(Unstageable(A_FLAG))
                self.awaited[self.innermost][self.shared[id(value)].memory] = self.site
        if self.known_truth(condition) is None and self.depends_on_elements(condition):
            self.cost = self.cost._replace(has_branches=True)

    def _next(self, _: int) -> Paths:
        steps, flow = self.pop(), self.activation.flow
        ends = map(self.value_of, (steps.position, iteration.stop_of(self, steps)))
        has_more = self.compare("slt", *ends)
        spent = self._state_at(flow.after_loop(self.current.position - 1))

        def advance() -> Paths:
            item = iteration.next_item(self, steps)
            self.push(Iterator(steps.sequence, steps.position + 1), item)
            return self._arm(self.current).run()

        arms = [Arm(self.current, advance, True), Arm(spent, lambda: self.jump(spent.position))]
        return fork(self, has_more, arms)

    def _yield(self, _: Any) -> Paths:
        consumer, flow = self.activation.consumer, self.activation.flow
        assert consumer is not None
        is_last = consumer(self.pop())
        done = self._state_at(flow.end)
        done.stack = [NONE]
        following = self._state_at(self.current.position, NONE)
        return fork(self, is_last, [Arm(done, lambda: self.jump(flow.end)), self._arm(following)])

    def _return(self, _: Any) -> Paths:
        self.current.stack = [self.nameable(self.pop())]
        return self.jump(self.activation.flow.end)

    def _return_constant(self, value: Any) -> Paths:
        self.push(staged_constant(self, value))
        return self._return(None)


def _name_of(variable: Any) -> str:
    """The `bytecode` package gives a cell as an object, or in some versions by its name."""
    return getattr(variable, "name", variable)


def _pushing(compute: Callable[[Interpreter, Any], Staged]) -> Meaning:
    return lambda machine, argument: machine.push(compute(machine, argument))


def _unary(name: str) -> Meaning:
    return _pushing(lambda machine, _: operators.unary(machine, name, machine.pop()))


def _after_slice(meaning: Meaning) -> Meaning:
    return lambda machine, _: machine._slice(2) or meaning(machine, None)


def _constant(machine: Interpreter, value: Any) -> Staged:
    """A set of constants is only ever searched, or looped over in an order of its own."""
    return Constant(value) if type(value) is frozenset else staged_constant(machine, value)


_I = Interpreter
_NAMED: dict[str, Meaning] = {
    "NOP RESUME PRECALL NOT_TAKEN MAKE_CELL COPY_FREE_VARS": lambda *_: None,
    "POP_TOP POP_ITER": lambda machine, _: machine.pop() and None,
    "COPY": _I._copy,
    "SWAP": _I._swap,
    "PUSH_NULL": lambda machine, _: machine.push(UNBOUND),
    # CPython tests whether `any` is its own before it inlines that. The call does the same.
    "RETURN_GENERATOR LOAD_COMMON_CONSTANT": lambda machine, _: machine.push(NONE),
    "LOAD_CONST LOAD_SMALL_INT": _pushing(_constant),
    "LOAD_FAST LOAD_FAST_CHECK LOAD_CLOSURE": _I._load_fast,
    "LOAD_FAST_AND_CLEAR": _I._load_and_clear,
    "STORE_FAST": _I._store_fast,
    "LOAD_DEREF": _I._load_cell,
    "STORE_DEREF": _I._store_cell,
    "LOAD_GLOBAL": _I._load_global,
    "STORE_GLOBAL": _I._store_global,
    "LOAD_ATTR": _I._load_attribute,
    "LOAD_METHOD": lambda machine, name: machine._load_attribute((True, name)),
    "STORE_ATTR": _I._store_attribute,
    "BINARY_OP": _I._binary,
    "COMPARE_OP": _I._compare,
    "IS_OP": lambda m, flag: m._push_truth(operators.is_same(m, *m.pop_many(2)), flag),
    "CONTAINS_OP": lambda m, flag: m._push_truth(operators.contains(m, *m.pop_named(2)), flag),
    "UNARY_NOT": lambda m, _: m._push_truth(operators.truth(m, m.pop()), True),
    "TO_BOOL": _I._to_bool,
    "UNARY_NEGATIVE": _unary("neg"),
    "UNARY_POSITIVE": _unary("pos"),
    "UNARY_INVERT": _unary("invert"),
    "CALL_INTRINSIC_1": _I._intrinsic,
    "BUILD_SLICE": _I._slice,
    "BINARY_SUBSCR": _I._get_item,
    "BINARY_SLICE": _after_slice(_I._get_item),
    "STORE_SUBSCR": _I._set_item,
    "STORE_SLICE": _after_slice(_I._set_item),
    "BUILD_TUPLE": _pushing(lambda m, count: Tuple(tuple(m.pop_named(count)))),
    "BUILD_LIST": _pushing(lambda m, count: lists.new_list(m, m.pop_named(count))),
    "LIST_APPEND": lambda machine, depth: machine._grow(lists.append, depth),
    "LIST_EXTEND": lambda machine, depth: machine._grow(lists.extend, depth),
    "LIST_TO_TUPLE": _pushing(lambda m, _: Tuple(tuple(m.items(m.pop())))),
    "BUILD_MAP": _I._build_dict,
    "BUILD_CONST_KEY_MAP": _I._build_dict_of_constants,
    "UNPACK_SEQUENCE": lambda m, count: m.push(*iteration.unpacked(m, m.pop(), count)[::-1]),
    "KW_NAMES": _I._note_keywords,
    "CALL": _I._call,
    "CALL_KW": _I._call_with_keywords,
    "CALL_FUNCTION_EX": _I._call_unpacked,
    "MAKE_FUNCTION": _I._make_function,
    "SET_FUNCTION_ATTRIBUTE": _I._set_function_part,
    "GET_ITER": _pushing(lambda m, _: iteration.iterator(m, m.pop())),
    "FOR_ITER": _I._next,
    "JUMP JUMP_NO_INTERRUPT": _I.jump,
    "POP_JUMP_IF_TRUE": lambda m, target: m._branch(target, True),
    "POP_JUMP_IF_FALSE": lambda m, target: m._branch(target, False),
    "POP_JUMP_IF_NONE": lambda m, target: m._branch(target, True, "none"),
    "POP_JUMP_IF_NOT_NONE": lambda m, target: m._branch(target, False, "none"),
    "JUMP_IF_TRUE_OR_POP": lambda m, target: m._branch(target, True, keeps=True),
    "JUMP_IF_FALSE_OR_POP": lambda m, target: m._branch(target, False, keeps=True),
    "YIELD_VALUE": _I._yield,
    "RETURN_VALUE": _I._return,
    "RETURN_CONST": _I._return_constant,
}
_MEANINGS = {name: meaning for names, meaning in _NAMED.items() for name in names.split()}


def _meaning_named(name: str) -> Meaning:
    if (meaning := _MEANINGS.get(name)) is None:
        found = (words for start, words in _IN_WORDS.items() if name.startswith(start))
        raise Unstageable(next(found, f"the instruction {name}"))
    return meaning


def _meaning_of(op: Op) -> Meaning:
    name = op.name.replace("_FORWARD", "").replace("_BACKWARD", "") if op.jumps else op.name
    return _meaning_named(name)
