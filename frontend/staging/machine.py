"""The interpreter's state, and what it offers to the models: checkpoints, inputs and estimates."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...dialects.support.linear import Integer, constant_term, terms_of
from ...runtime.cpython.reads import itself, the_source
from ..flow.graph import Loop
from ..locations import CallSite
from .arrays.memory import computed
from .builder import Unstageable, final
from .forms import parts, rebuilt, values_in
from .inputs import Inputs
from .lessons import Lessons
from .objects import Generator, Iterator, Location
from .program import Type, Value
from .stage import UNKNOWN, Stage
from .states import Activation, Checkpoint, Cost, Frame, State
from .values import (
    DYNAMIC,
    Array,
    Constant,
    Expression,
    Method,
    Number,
    Outside,
    Reference,
    Slice,
    Staged,
    Tuple,
    constant_of,
    described,
    staged_constant,
)

LARGE = 2048
"""From so many elements, NumPy's work on an array outweighs the Python around it."""
MOST_STRAIGHT_NESTS = 16
"""Of large array operations outside any loop. The tensor passes would fuse them, and do better."""
MOST_WRONG_GUESSES = 2
"""Of one sort in one function. Each costs a compile, so after them it is made nowhere."""
USUAL_TRIPS = 16
"""Of a loop of which nothing is known."""


class Reason(NamedTuple):
    what: str
    site: CallSite
    is_guess: bool = False


class Shared(NamedTuple):
    """A value that other code could change while the program runs."""

    value: Staged
    memory: Value | None
    """That of the array which has just this element, if it was read from one."""


FINISHED = Reason("the end", None)


class Machine(Stage):
    activation: Activation
    current: State

    def __init__(self, root: Any, key: Hashable, lessons: Lessons, home: str) -> None:
        super().__init__()
        self.lessons, self.is_careful = lessons, lessons.is_careful_everywhere
        self.inputs, self.home = Inputs(self, root, key, lessons, home), home
        self.sites: list[Checkpoint] = []
        self.reasons: dict[Reason, int] = {FINISHED: 0}
        self.locks: set[int] = set()
        self.cost = Cost()
        self.weight: float = 1
        """About how often the present instruction runs."""
        self.loop_depth = 0
        self.counters: dict[Value, tuple[int, int]] = {}
        """About the range of each loop's."""
        self._spans: dict[Value, tuple[int, int]] = {}
        self.flags: set[int] = set()
        """The ids of the bools that were read from globals, cells and attributes."""
        self.shared: dict[int, Shared] = {}
        """By their ids, all values that were read from there, and tests of them with constants."""
        self.awaited: dict[Loop, dict[Value | None, CallSite]] = defaultdict(dict)
        """Where a loop tests whether to end by one of those, by the memory that holds it."""
        self.first_contents: dict[Hashable, Staged] = {}
        """Of each list from outside that has been looked into."""
        self.tables: dict[int, tuple[Array, type]] = {}
        """By its position, the elements of each string or long tuple, and their kind."""
        self.changed_lists: set[Hashable] = set()
        self._straight_nests = itertools.count(1)
        self._references = itertools.count()
        self._first_state: Value | None = None
        self._no_memory: dict[Type, Value] = {}

    @abstractmethod
    def call(self, function: Staged, args: Sequence[Staged], kwargs: dict[str, Staged]) -> Staged:
        """The arguments may be unions."""

    @abstractmethod
    def run_frame(self, activation: Activation, variables: dict[str, Staged]) -> Staged:
        """Stage a function's body here, and give its result."""

    # Checkpoints

    def frame(self, position: int) -> Frame:
        state, live = self.current, self.activation.flow.live[position]
        self.settle_stack()
        variables = {name: value for name, value in state.variables.items() if name in live}
        return Frame(self.activation, position, tuple(state.stack), variables)

    def take_checkpoint(self) -> None:
        """Between two instructions. An exit could not make a generator that is yet to start."""
        if self.activation.is_resumable:
            frames = (*self.activation.callers, self.frame(self.current.position))
            if any(type(value) is Generator for frame in frames for value in frame.stack):
                return
            self.current.checkpoint = Checkpoint(frames, {**self.current.heap}, self.depth)

    def begin(self) -> None:
        self.take_checkpoint()
        self._first_state = self.state()

    def operands_of(self, checkpoint: Checkpoint) -> list[Value]:
        """Python knows the constants and the program's arguments already."""
        if checkpoint.site is None:
            held = [x for f in checkpoint.frames for x in (*f.stack, *f.variables.values())]
            held += checkpoint.heap.values()
            samples, originals = self.inputs.samples, self.inputs.originals
            found = dict.fromkeys(
                values_in(self, tuple([x for x in held if id(x) not in originals]))
            )
            checkpoint.operands = [x for x in found if x.constant is None and x not in samples]
            checkpoint.site = len(self.sites)
            self.sites.append(checkpoint)
        return checkpoint.operands

    def state(self) -> Value:
        if (checkpoint := self.current.checkpoint) is None:
            raise Unstageable("an operation that may fail after it has written")
        operands = self.operands_of(checkpoint)
        return self.apply("loop.state", *operands, type_="state", site=checkpoint.site)

    def no_memory(self, type_: Type) -> Value:
        if type_ not in self._no_memory:
            assert self._first_state is not None
            operands = (self._first_state, self.value_of(0))
            (self._no_memory[type_],) = self.emit_first("loop.alloc", operands, type_)
        return self._no_memory[type_]

    def reason(self, what: str, is_guess: bool = False) -> int:
        return self.reasons.setdefault(Reason(what, self.site, is_guess), len(self.reasons))

    def may_guess(self, what: str) -> bool:
        wrong = self.lessons.wrong_guesses
        is_habit = sum(guess.what == what for guess in wrong) >= MOST_WRONG_GUESSES
        return not is_habit and Reason(what, self.site, True) not in wrong

    def settled(self, value: Staged) -> Staged:
        """With its elements in memory, if it is an expression."""
        if type(value) is Method and type(value.receiver) is Expression:
            return replace(value, receiver=computed(self, value.receiver))
        return computed(self, value) if type(value) is Expression else value

    def nameable(self, value: Staged) -> Staged:
        """As a variable or a container may hold it, and so use it more than once."""
        if type(value) in (Iterator, Generator):
            raise Unstageable("an iterator that is not looped over at once")
        return self.settled(value)

    def new_reference(self, kind: type) -> Reference:
        return Reference(kind, next(self._references))

    def assign(self, key: Hashable, value: Staged) -> None:
        """To a cell, or to a part of an object from outside."""
        value, old = self.nameable(value), self.content(key)
        if type(key) is Location and type(old) is Outside and hasattr(type(old.sample), "__del__"):
            raise Unstageable("a store that may let an object with a finalizer die")
        self.current.heap[key] = value

    def settle_stack(self) -> None:
        self.current.stack[:] = map(self.settled, self.current.stack)

    def before_write(self) -> None:
        if not self.activation.is_resumable:
            raise Unstageable("a write or a draw within a generator or a property")
        self.settle_stack()
        self.current.checkpoint = None

    # What lies outside

    def read(self, holder: Outside, reader: Callable[[Any, Any], Any], key: Any = None) -> Staged:
        return self.inputs.read(holder.position, reader, key)

    def outside(self, value: Any) -> Outside:
        found = self.inputs.constant(value)
        assert type(found) is Outside
        return found

    def hold(self, lock: Outside) -> None:
        self.locks.add(lock.position)
        self.cost = self.cost._replace(has_draws=True)

    def content(self, key: Hashable, heap: dict[Hashable, Staged] | None = None) -> Any:
        """None for an object that does not exist on this path."""
        found = (self.current.heap if heap is None else heap).get(key) or self.first_contents.get(
            key
        )
        if found is None and type(key) is Location:
            found = self.read(*key)
            self.note_shared(found)
        return found

    def note_shared(self, value: Staged) -> None:
        """It was read from where other code may store while the program runs."""
        if type(value) in (Number, Constant):
            self.shared[id(value)] = Shared(value, None)
        if type(value) is Number and value.kind is bool:
            self.flags.add(id(value))

    def fixed(self, form: Integer) -> int:
        total = constant_term(form)
        for number, coefficient in terms_of(form):
            if (value := self.variable_value(number)) not in self.inputs.samples:
                raise Unstageable("a computed number where a constant is needed")
            total += coefficient * self.inputs.fix(value)
        return total

    def _made_constant(self, value: Any) -> Any:
        if type(value) is Number and value.kind is int:
            return staged_constant(self, self.fixed(self.integer(value.value)))
        if type(value) is Value and value in self.inputs.samples:
            return self.constant(self.inputs.fix(value), value.type)
        if type(value) is Outside and type(value.sample) is str:  # One that has changed before.
            self.inputs.guard(value.position, the_source, None, itself)
            return staged_constant(self, value.sample)
        if type(value) in (tuple, Tuple, Slice, Number):
            key, children = parts(value)
            return rebuilt(key, list(map(self._made_constant, children)))
        return value

    def static(self, value: Staged) -> Any:
        if (found := constant_of(value)) is DYNAMIC:
            found = constant_of(self._made_constant(value))
        if found is DYNAMIC:
            raise Unstageable(f"{described(value)} where a constant is needed")
        return found

    # Estimates

    def estimate(self, form: Integer) -> int:
        return self._span(form)[1]

    def _span(self, form: Integer) -> tuple[int, int]:
        low = high = constant_term(form)
        for number, coefficient in terms_of(form):
            ends = [coefficient * end for end in self._span_of(self.variable_value(number))]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _span_of(self, value: Value) -> tuple[int, int]:
        if value.constant is not None or value in self.inputs.samples:
            sample: Any = self.inputs.samples.get(value, value.constant)
            return sample, sample
        if (known := self.counters.get(value) or self._spans.get(value)) is not None:
            return known
        name = value.maker.name.removeprefix("arith.") if value.maker else ""
        if value.maker and name in _ON_ENDS and value.type == "i64":
            first, second = map(self._span_of, value.maker.operands)
            ends = [_ON_ENDS[name](a, b) for a in first for b in second]
            return self._spans.setdefault(value, (min(ends), max(ends)))
        form = self.integer(value)
        return self.facts.lowest(form), self.facts.highest(form)

    def count_loop(self, counter: Value, first: Integer, stop: Integer) -> float:
        """Note a counter's range, and give about the number of trips."""
        low, high = self._span(stop - first)
        self.counters[counter] = (self._span(first)[0], self._span(stop)[1] - 1)
        if high >= UNKNOWN and not all(self.is_given(x) for x in (first, stop)):
            return USUAL_TRIPS
        return max((max(low, 0) + high) / 2, 1)

    def is_given(self, form: Integer) -> bool:
        """Whether it is the same on every trip of every loop."""
        return all(value.depth == 0 for value in values_in(self, form))

    def depends_on_elements(self, condition: Value) -> bool:
        """Otherwise it follows from the counters and the inputs, which the recorder would know."""
        waiting = [condition]
        for value in waiting:
            is_known = value.constant is not None or value in self.counters
            if not (is_known or value in self.inputs.samples):
                if value.maker is None or len(waiting) > 64:
                    return True
                waiting += value.maker.operands
        return False

    def _follows_a_counter(self, forms: Sequence[Integer]) -> bool:
        varying = (value for value in values_in(self, tuple(forms)) if value.depth)
        return not all(map(self.depends_on_elements, varying))

    def load(self, array: Array, index: Sequence[Integer]) -> Number:
        if (
            array.shape
            and not self.cost.has_moving_slices
            and self._follows_a_counter(array.starts)
        ):
            self.cost = self.cost._replace(has_moving_slices=True)
        number = super().load(array, index)
        if id(array) in self.inputs.originals and all(extent == 1 for extent in array.shape):
            self.shared[id(number)] = Shared(number, array.storage.memory)
        return number

    def note_array_work(self, shape: Sequence[Integer]) -> None:
        """A selection by a mask is left aside: the tensor passes do well with that."""
        cost, size = self.cost, math.prod(map(self.estimate, shape))
        if self._follows_a_counter(shape):
            self.cost = cost._replace(has_moving_slices=True)
        elif LARGE <= size < UNKNOWN**2 and all(map(self.is_given, shape)):
            if self.loop_depth:
                self.cost = cost._replace(large_elements=cost.large_elements + size * self.weight)
            elif next(self._straight_nests) > MOST_STRAIGHT_NESTS:
                raise final(Unstageable("work on large arrays outside its loops"))


_ON_ENDS: dict[str, Callable[[int, int], int]] = {
    **{"addi": int.__add__, "subi": int.__sub__, "muli": int.__mul__, "minsi": min, "maxsi": max},
    **dict.fromkeys(("divui", "divsi"), lambda a, b: a // max(b, 1)),
}
