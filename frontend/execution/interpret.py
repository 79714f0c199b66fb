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
from .steps import OFFSET_OPS, VIEW_OPS, Data, Structure

_VIEWS = {*VIEW_OPS, "annotate", "redistribute"}


class StepError(Exception):
    """Its arguments are the node that failed, and the exception for the user."""


class Schedule:
    """Liveness: when each value dies, and which updates can therefore write in place."""

    def __init__(self, structure: Structure) -> None:
        steps, end = structure.steps, len(structure.steps)
        self.needed = structure.needed()
        last = dict.fromkeys(structure.outputs, end)
        reach = dict(last)
        for node in sorted(self.needed, reverse=True):
            op, *operands = steps[node]
            for operand in operands:
                last.setdefault(operand, node)
                through = reach[node] if op.name in _VIEWS else node
                reach[operand] = max(reach.get(operand, 0), through)
        self.dying: dict[int, list[int]] = {}
        for node, user in last.items():
            self.dying.setdefault(user, []).append(node)
        names = {node: steps[node][0].name for node in self.needed}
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


def interpret(job: Job, schedule: Schedule, inputs: Sequence[Data]) -> list[Array]:
    structure, values = job.structure, dict[int, Any]()
    given, scalars, starts = iter(inputs), iter(job.scalars), iter(job.starts)
    open_scalars = iter(inputs[len(job.input_names) :])
    homes: dict[int, Array] = {}
    with np.errstate(all="ignore"):
        for node, ((op, *operands), type_) in enumerate(zip(structure.steps, job.types)):
            name, settings = op.name, dict(op.properties)
            if name == "input":
                values[node] = homes[node] = gathered(next(given))
                continue
            if name == "constant":
                values[node] = next(open_scalars) if (scalar := next(scalars)) is None else scalar
                continue
            if name in OFFSET_OPS:
                settings[OFFSET_OPS[name]] = next(starts)
            if node not in schedule.needed:
                continue
            args = [values[operand] for operand in operands]
            try:
                if node in schedule.in_place:
                    value = IN_PLACE[name](*args, **settings)
                elif name == "vectorize":
                    from ..gufunc.program import evaluate

                    types = job.types[node + 1 : node + 1 + len(settings["core"].dtypes)]
                    value = evaluate(settings["core"], args, [result.shape for result in types])
                elif name == "result":
                    value = args[0][settings["number"]]
                elif "placement" in settings:
                    value = args[0]
                else:
                    value = MEANINGS[name](type_.shape, type_.dtype, *args, **settings)
            except Exception as error:
                raise _failure(error, node, name, locate(job.sites[node])) from None
            if name != "vectorize":
                value = np.array(value) if node in schedule.detached else np.asarray(value)
            values[node] = value
            del args, value
            for dead in schedule.dying.get(node, ()):
                del values[dead]
    taken = set(map(id, homes.values()))
    results: list[Array] = []
    for node, home in zip(structure.outputs, structure.donors):
        value = values[node]
        is_fresh = node in schedule.fresh and id(value) not in taken and value.flags.c_contiguous
        results.append(value if is_fresh or value is homes.get(home) else value.copy())
        taken.add(id(value))
    return results
