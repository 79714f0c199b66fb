"""Joins the paths through a trip into one loop.

The loop carries a *tag*, the number of the present signature. Three things are computed from what
it carries: whether it goes on, the values for its next trip, and its results. Each is the choice
among just those paths that it matters for. The results are computed after the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

from ...dialects.support.dtypes import BOOL, INT64
from ..execution.steps import RESULT_OPS, typed_op
from ..numpy.python_numbers import DTYPES, MOST_STORED, is_number
from ..recording.traced import is_traced
from .graph import LOOP, Node, Rewriter, closure, evaluated, parameters_of
from .knowledge import Abandoned
from .paths import (
    COUNTER,
    FAILURE,
    Conditions,
    Fork,
    Leaf,
    Outcome,
    Paths,
    Tree,
    leaves_in,
    with_leaves,
)
from .plan import Plan
from .state import Slot
from .trip import home_of

TAG, OUTCOME = Slot((".tag",), (), INT64), Slot((".outcome",), (), INT64)
_GOES_ON, _IS_REACHED = Slot((".goes on",), (), BOOL), Slot((".is reached",), (), BOOL)

Values = dict[Slot, Node]


class Joined:
    def __init__(self, paths: Paths) -> None:
        self._paths, self._graph, self._count = paths, paths.graph, paths.body.count
        self._parameter = paths.parameter
        self.operands: dict[Node, Any] = {self._parameter(_IS_REACHED): True}
        """For each parameter that is not carried, its value outside the loop."""
        self._initial = self._initial_values()
        rewrite = Rewriter(self._graph, self._with_guard)

        def completed(leaf: Leaf) -> Leaf:
            if leaf is FAILURE:
                return leaf
            return leaf._replace(values={s: rewrite(x) for s, x in self._carried_by(leaf).items()})

        trees = [with_leaves(tree, completed, rewrite) for tree in paths.trees]
        self._endings = list(map(completed, paths.endings))
        self._trees = self._reachable([self._on_first_trip(trees[0]), *trees[1:]])
        self._repeats_entry = 0 in self._successors(self._trees)
        if self._repeats_entry:
            self._trees = self._reachable(trees)
        self.outcomes: list[Outcome | None] = []
        """By their numbers. None stands for a failure, after which Python must run the loop."""
        self.results: Values = {}

    # The paths

    def _initial_values(self) -> Values:
        graph, paths = self._graph, self._paths
        initial = {TAG: graph.constant(0, INT64), COUNTER: graph.constant(0, INT64)}
        written = {home_of(root.value): root.value for root in paths.known.written}
        for slot, value in (paths.entry.values | written).items():
            if is_number(value) and not is_traced(value):
                if value.__class__ is int and not abs(value) <= MOST_STORED:
                    raise Abandoned("it carries an integer of more than 61 bits")
                initial[slot] = graph.constant(value, DTYPES[value.__class__])
            else:
                initial[slot] = graph.parameter(("initial", slot), slot.shape, slot.dtype)
                self.operands[initial[slot]] = value
        for slot, root in paths.known.roots.items():
            if slot not in written:
                self.operands[self._parameter(slot)] = root
        return initial

    def _carried_by(self, leaf: Leaf) -> Values:
        """With all histories, and the homes of just those arrays that the loop writes."""
        written = [root for root in self._paths.known.written if root not in leaf.lent]
        kept = [*(home_of(root.value) for root in written), *self._paths.appends.histories]
        values = {slot: x for slot, x in leaf.values.items() if slot.path[0] != ".home"}
        return values | {slot: leaf.values.get(slot) or self._parameter(slot) for slot in kept}

    def _is_tag(self, number: int) -> Node:
        operands = [self._parameter(TAG), self._graph.constant(number, INT64)]
        return self._graph.add("equal", operands, BOOL)

    def _with_guard(self, node: Node) -> tuple[Node, ...]:
        """An inner loop may be moved out of its arm, and must not then run for ever."""
        if (reached := self._paths.reached.get(node)) is None:
            return node.operands
        graph = self._graph

        def joined(name: str, terms: Iterable[Node]) -> Node:
            return reduce(lambda x, y: graph.add(name, [x, y], BOOL), terms)

        def all_of(first: Node, conditions: Conditions) -> Node:
            terms = (x if holds else graph.add("invert", [x], BOOL) for x, holds in conditions)
            return joined("bitwise_and", [first, *terms])

        ways = [reached.get(number) for number in range(len(self._paths.trees))]
        is_reached = self._parameter(_IS_REACHED)
        if all(each == ways[0] for each in ways):
            terms = [all_of(is_reached, way) for way in reached[0]]
        else:
            tags = {
                n: graph.add("bitwise_and", [is_reached, self._is_tag(n)], BOOL) for n in reached
            }
            terms = [all_of(tags[number], way) for number in reached for way in reached[number]]
        return joined("bitwise_or", sorted(terms, key=lambda x: x.order)), *node.operands[1:]

    def _numbers_at_entry(self) -> dict[Node, Any]:
        constants = {slot: x for slot, x in self._initial.items() if x.name == "constant"}
        return {self._parameter(slot): evaluated(x, {}) for slot, x in constants.items()}

    def _on_first_trip(self, tree: Tree) -> Tree:
        """Without the branches that the numbers before the loop rule out."""
        if isinstance(tree, Leaf):
            return tree
        if (truth := evaluated(tree.condition, self._numbers_at_entry())) is not None:
            return self._on_first_trip(tree.if_true if truth else tree.if_false)
        if_true, if_false = map(self._on_first_trip, (tree.if_true, tree.if_false))
        return tree._replace(if_true=if_true, if_false=if_false)

    @staticmethod
    def _successors(trees: Mapping[int, Tree]) -> set[int]:
        leaves = (leaf for tree in trees.values() for leaf in leaves_in(tree))
        return {leaf.successor for leaf in leaves if leaf.successor is not None}

    def _reachable(self, trees: list[Tree]) -> dict[int, Tree]:
        found = {0: trees[0]}
        while new := self._successors(found) - found.keys():
            found |= {number: trees[number] for number in sorted(new)}
        return found

    def trips_known(self, most: int) -> int | None:
        """How many it makes, up to `most`. None if within those a branch depends on arrays."""
        numbers, tree = self._numbers_at_entry(), self._trees[0]
        for trip in range(most):
            while isinstance(tree, Fork):
                truth = tree.is_required or evaluated(tree.condition, numbers)
                if truth is None:
                    return None
                tree = tree.if_true if truth else tree.if_false
            if tree.successor is None or trip + 1 == self._count:
                return trip + (tree.successor is not None)
            scalars = {slot: x for slot, x in tree.values.items() if not slot.shape}
            numbers = {self._parameter(s): evaluated(x, numbers) for s, x in scalars.items()}
            numbers[self._parameter(COUNTER)] = trip + 1
            tree = self._trees[tree.successor]
        return most

    # The choices among them

    def _chosen(self, trees: Mapping[int, Tree], values_of: Callable[[Leaf], Values]) -> Values:
        chosen: Values = {}
        for number in sorted(trees, reverse=True):
            chosen = self._graph.choose(
                self._is_tag(number), self._folded(trees[number], values_of), chosen
            )
        return chosen

    def _folded(self, tree: Tree, values_of: Callable[[Leaf], Values]) -> Values:
        if isinstance(tree, Leaf):
            return values_of(tree)
        arms = (self._folded(arm, values_of) for arm in (tree.if_true, tree.if_false))
        return self._graph.choose(tree.condition, *arms)

    def _next_counter(self) -> Node:
        operands = [self._parameter(COUNTER), self._graph.constant(1, INT64)]
        return self._graph.add("add", operands, INT64)

    def _next_of(self, leaf: Leaf) -> Values:
        if leaf.successor is None:
            return {}
        tag = self._graph.constant(leaf.successor, INT64)
        return leaf.values | {TAG: tag, COUNTER: self._next_counter()}

    def _goes_on(self, leaf: Leaf) -> Values:
        return {_GOES_ON: self._graph.constant(leaf.successor is not None, BOOL)}

    def _results_of(self, leaf: Leaf) -> Values:
        if leaf.successor is not None:
            return {}
        if leaf.outcome not in self.outcomes:
            self.outcomes.append(leaf.outcome)
        number = self.outcomes.index(leaf.outcome)
        return leaf.values | {OUTCOME: self._graph.constant(number, INT64)}

    def _trips(self) -> Node:
        return self._graph.add("trips", (), INT64, numbers=(self._count,))

    def _or_ending(self, leaf: Leaf) -> Tree:
        """A `for` that can end early looks for its next item at the end of the trip."""
        if leaf.successor is None:
            return leaf
        ending = self._endings[leaf.successor]
        changes = {self._parameter(slot): x for slot, x in leaf.values.items()}
        ending = ending._replace(values=self._graph.substituted(ending.values, changes))
        has_more = self._graph.add("less", [self._next_counter(), self._trips()], BOOL)
        return Fork(has_more, leaf, ending)

    def _last_signatures(self, count: int) -> set[int]:
        """Those that the loop can have after so many trips."""
        history = [frozenset({0})]
        while len(history) <= count:
            following = frozenset(self._successors({n: self._trees[n] for n in history[-1]}))
            if following in history:
                start = history.index(following)
                return set(history[start + (count - start) % (len(history) - start)])
            history.append(following)
        return set(history[count])

    def _peeled(self, trees: Mapping[int, Tree]) -> bool:
        """Take the first trip out of the loop, if that saves a choice between arrays."""
        rest = {number: tree for number, tree in trees.items() if number}
        goes_on = all(leaf.successor is not None for leaf in leaves_in(self._trees[0]))
        if self._repeats_entry or not goes_on or not rest or self._count == 1:
            return False
        is_first, following = self._is_tag(0), self._chosen(trees, self._next_of)
        branches = (x for x in closure(following.values()) if x.name == "if")
        if not any(t.shape for x in branches if x.operands[0] is is_first for t in x.results):
            return False
        first = self._chosen({0: self._trees[0]}, self._next_of)
        changes = {x: self._initial_of(x) for x in self._carried_in(first.values())}
        self._initial |= self._graph.substituted(first, changes | self._unpinned())
        return True

    # The loop

    def _unpinned(self) -> dict[Node, Node]:
        return {self._graph.parameter(LOOP, (), INT64): self._graph.constant(0, INT64)}

    def _carried_in(self, nodes: Iterable[Node]) -> list[Node]:
        parameters = (x for x in parameters_of(nodes) if x not in self.operands)
        return [x for x in parameters if isinstance(x.numbers, Slot)]

    def _initial_of(self, carried: Node) -> Node:
        return self._initial.get(carried.numbers) or self._graph.zeros(carried.type)

    def plan(self) -> Plan:
        """Sets `outcomes` and `results`, and drops the `operands` that are not needed."""
        graph, count, trees = self._graph, self._count, self._trees
        leaves = [leaf for tree in trees.values() for leaf in leaves_in(tree)]
        is_counted = count is not None and all(leaf.successor is not None for leaf in leaves)
        if count is not None and not is_counted:
            trees = {number: with_leaves(tree, self._or_ending) for number, tree in trees.items()}
        if is_peeled := self._peeled(trees):
            trees = {number: tree for number, tree in trees.items() if number}
        following = self._chosen(trees, self._next_of)
        if count is not None and is_counted:
            endings = {n: self._endings[n] for n in self._last_signatures(count)}
            control, results = self._trips(), self._chosen(endings, self._results_of)
            results = graph.substituted(results, self._after_last_trip(following, count))
        else:
            goes_on = self._chosen(trees, self._goes_on)[_GOES_ON]
            control = graph.add("bitwise_and", [goes_on, self._parameter(_IS_REACHED)], BOOL)
            results = self._chosen(trees, self._results_of)
        if not following or not any(self.outcomes):
            error = self._paths.error
            raise Abandoned(
                f"a trip raises {error}" if error else "it has no second trip, or no end"
            )
        return self._listed(control, following, results, is_counted, int(is_peeled))

    def _after_last_trip(self, following: Values, count: int) -> dict[Node, Node]:
        """What depends on the counter alone is known without running the loop."""
        counter = self._parameter(COUNTER)
        last = {counter: self._graph.constant(count - 1, INT64)}
        known = {s: x for s, x in following.items() if parameters_of([x]) in ([], [counter])}
        scalars = {self._parameter(slot): x for slot, x in known.items() if not slot.shape}
        return self._graph.substituted(scalars, last)

    def _listed(
        self, control: Node, following: Values, results: Values, is_counted: bool, start: int
    ) -> Plan:
        graph, counter = self._graph, self._parameter(COUNTER)
        carried: list[Node] = []
        while True:
            used = [control, *results.values(), *(following.get(x.numbers, x) for x in carried)]
            if carried == (carried := self._carried_in(used)):
                break
        same = {x: self._initial_of(x) for x in carried if following.get(x.numbers, x) is x}
        carried = [x for x in carried if x not in same and not (is_counted and x is counter)]
        nexts = graph.substituted({x: following[x.numbers] for x in carried}, same)
        (control,) = graph.substituted({0: control}, same).values()
        results, initial = graph.substituted(results, same), list(map(self._initial_of, carried))
        passed = carried if is_counted else self._passed(control, results, carried)
        after = {x: graph.parameter(("after", x), x.type.shape, x.type.dtype) for x in passed}
        self.results = graph.substituted(results, after | self._unpinned())

        needed = {*parameters_of([control, *initial, *nexts.values(), *passed])}
        needed.update(parameters_of(self.results.values()), [self._parameter(_IS_REACHED)])
        self.operands = {x: value for x, value in self.operands.items() if x in needed}
        plan = Plan(list(self.operands))
        firsts = plan.add(initial)
        loop = plan.add_argument("loop", graph.parameter(LOOP, (), INT64))
        if is_counted:
            plan.add_argument("counter", counter, loop)
        arguments = [plan.add_argument("carried", x, loop) for x in carried]
        plan.add([control, *nexts.values(), *passed])
        operands = [loop, *plan.add([control]), *firsts, *arguments, *plan.add(nexts.values())]
        if is_counted:
            typed = typed_op("for", (), INT64, (("count", len(carried)), ("start", start)))
        else:
            typed = typed_op("while", (), INT64, (("count", len(carried)),))
            operands += plan.add(passed)
        types = [(x.type.shape, x.type.dtype) for x in passed]
        last = plan.steps.add_call(typed, graph.site, operands, types)
        plan.positions.update(zip(after.values(), last))
        plan.finish(self.results.values())
        return plan

    def _passed(self, control: Node, results: Values, carried: list[Node]) -> list[Node]:
        """What the results take from a `while`: all that its last test has computed already."""
        needed = closure(results.values())
        whole = [x for x in needed if x.name in ("pullback", "leave")]  # They cannot be split.
        varying = {*carried, self._graph.parameter(LOOP, (), INT64)}
        inside = set(carried)
        for node in closure([control, *whole]):
            if not varying.isdisjoint(node.operands):
                varying.add(node)
                inside.add(node)
        inside.update(x for x in needed if x.name in RESULT_OPS and x.operands[0] in inside)
        outside = closure(results.values(), dict.fromkeys(inside))
        used = {*results.values(), *(operand for x in outside for operand in x.operands)}
        return sorted(used & inside, key=lambda node: node.order)
