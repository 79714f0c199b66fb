"""Runs a job step by step in NumPy, with no IR and no compiler."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects.support.errors import Location, fault, located_cause
from ...dialects.trace.meanings import IN_PLACE, MEANINGS
from ...runtime.sharded import gathered
from ...targets.shards import Array
from ..locations import locate
from .job import Job
from .nesting import ARGUMENTS, REGION_OPS, LoopOperands, Nesting, Region, arms_of
from .steps import OFFSET_OPS, VIEW_OPS, Data, Structure, numbers_by_node

_VIEWS = {*VIEW_OPS, "annotate", "redistribute", "pin"}


class StepError(Exception):
    """Its arguments are the node that failed, and the exception for the user."""


class Schedule:
    """Liveness: when each value dies, and which updates can therefore write in place."""

    def __init__(self, structure: Structure) -> None:
        steps, end = structure.steps, len(structure.steps)
        self.needed = structure.needed()
        self.nesting = nesting = Nesting(structure, sorted(self.needed))
        last = dict.fromkeys(structure.outputs, end)
        reach = dict(last)
        for node in sorted(self.needed, reverse=True):
            op, *operands = steps[node]
            user = nesting.outermost(node)
            for operand in operands:
                last[operand] = max(last.get(operand, 0), user)
                through = reach[node] if op.name in _VIEWS and user == node else user
                reach[operand] = max(reach.get(operand, 0), through)
        self.dying: dict[int, list[int]] = {}
        for node, user in last.items():
            self.dying.setdefault(user, []).append(node)
        names = {node: steps[node][0].name for node in nesting.top.nodes}
        self.fresh = {n for n, name in names.items() if name not in (*_VIEWS, "input", "constant")}
        self.in_place = {
            node
            for node, name in names.items()
            if name in IN_PLACE
            and last[base := steps[node][1]] == node
            and (base in self.fresh or base in structure.donors)
        }
        overwritten = {steps[node][1]: node for node in self.in_place}
        self.detached = {
            node
            for node, name in names.items()
            if name in _VIEWS and reach[node] > overwritten.get(steps[node][1], end)
        }
        """Views that outlive their base's value, and so are copied."""


def _failure(error: Exception, node: int, name: str, location: Location | None) -> Exception:
    if name == "vectorize" and (cause := located_cause(error)) is not None:
        cause.location = location
        return StepError(node, error)
    is_the_users = isinstance(error, IndexError | ValueError)
    return StepError(node, fault(type(error), str(error), location)) if is_the_users else error


class _Interpreter:
    def __init__(self, job: Job, schedule: Schedule, inputs: Sequence[Array]) -> None:
        self._job, self._schedule, self._steps = job, schedule, job.structure.steps
        self._starts = numbers_by_node(self._steps, starts=job.starts)
        open_scalars = iter(inputs[len(job.input_names) :])
        scalars = [next(open_scalars) if scalar is None else scalar for scalar in job.scalars]
        self._given = numbers_by_node(self._steps, inputs=inputs, scalars=scalars)
        self.values: dict[int, Any] = {}

    def run(self, region: Region) -> None:
        values, dying = self.values, self._schedule.dying
        for node in region.nodes:
            name = self._steps[node][0].name
            if node in self._given:
                values[node] = self._given[node]
            elif name in REGION_OPS:
                # They may be operands, which a later step could overwrite.
                values[node] = [np.array(x) for x in self._results(node, name)]
            elif name not in ARGUMENTS:
                values[node] = self._value(node, name)
            for dead in dying.get(node, ()):
                values.pop(dead, None)

    def _value(self, node: int, name: str) -> Any:
        (op, *operands), job, schedule = self._steps[node], self._job, self._schedule
        if name == "pin":
            return self.values[operands[0]]
        settings, type_ = dict(op.properties), job.types[node]
        if name in OFFSET_OPS:
            settings[OFFSET_OPS[name]] = self._starts[node]
        args = [self.values[operand] for operand in operands]
        try:
            if name == "vectorize":
                from ..gufunc.program import evaluate

                types = job.types[node + 1 : node + 1 + len(settings["core"].dtypes)]
                return evaluate(settings["core"], args, [result.shape for result in types])
            if node in schedule.in_place:
                value = IN_PLACE[name](*args, **settings)
            elif name == "result":
                value = args[0][settings["number"]]
            elif name == "trips":
                value = np.int64(settings["count"][0])
            elif "placement" in settings:
                value = args[0]
            else:
                value = MEANINGS[name](type_.shape, type_.dtype, *args, **settings)
        except Exception as error:
            raise _failure(error, node, name, locate(job.sites[node])) from None
        return np.array(value) if node in schedule.detached else np.asarray(value)

    def _after(self, region: Region, nodes: Sequence[int]) -> list[Array]:
        self.run(region)
        return [self.values[node] for node in nodes]

    def _results(self, node: int, name: str) -> list[Array]:
        step, values = self._steps[node], self.values
        regions = self._schedule.nesting.regions_of[node]
        if name == "if":
            arm = 0 if values[step[1]] else 1
            return self._after(regions[arm], arms_of(step)[arm])
        loop = LoopOperands.of(step)
        carried = [values[x] for x in loop.initial]
        if name == "for":
            counters = [x for x in regions[0].nodes if self._steps[x][0].name == "counter"]
            for trip in range(dict(step[0].properties)["start"], values[loop.control]):
                values.update(dict.fromkeys(counters, np.array(trip, np.int64)))
                values.update(zip(loop.carried, carried))
                carried = self._after(regions[0], loop.next)
            return carried
        while True:
            values.update(zip(loop.carried, carried))
            goes_on, *passed = self._after(regions[0], [loop.control, *loop.passed])
            if not goes_on:
                return passed
            carried = self._after(regions[1], loop.next)


def interpret(job: Job, schedule: Schedule, inputs: Sequence[Data]) -> list[Array]:
    structure, arrays = job.structure, list(map(gathered, inputs))
    homes = numbers_by_node(structure.steps, inputs=arrays)
    interpreter = _Interpreter(job, schedule, arrays)
    with np.errstate(all="ignore"):
        interpreter.run(schedule.nesting.top)
    values = interpreter.values
    taken = set(map(id, homes.values()))
    results: list[Array] = []
    for node, home in zip(structure.outputs, structure.donors):
        value = values[node]
        is_fresh = node in schedule.fresh and id(value) not in taken and value.flags.c_contiguous
        results.append(value if is_fresh or value is homes.get(home) else value.copy())
        taken.add(id(value))
    return results
