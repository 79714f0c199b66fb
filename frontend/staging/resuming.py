"""Lets Python go on from the frames in which staged code has left, the innermost first."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any

from ..flow.fragments import NULL, Departure, Hooks, Start, assign, drained, fragment, variables_of
from ..flow.graph import Flow, Loop
from ..flow.regions import LoopRegion
from .exits import PlainFrame


class Resumer:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._codes: dict[tuple[Flow, Start, Loop | None], CodeType] = {}

    def run(
        self,
        frames: list[PlainFrame],
        error: BaseException | None,
        asks_first: bool = False,
        region: LoopRegion | None = None,
        runs_all_trips: bool = False,
    ) -> Any:
        """The outermost frame's result, or with a region its `Departure`. The list is emptied.

        The error is raised in the innermost frame. With `asks_first`, a frame that is at the header
        of a loop asks the hook about it before any trip.
        """
        result, is_innermost = None, True
        try:
            while frames:
                frame = frames.pop()
                if error is None and not is_innermost:
                    frame.stack.append(result)
                    frame = frame._replace(position=frame.position + 1)
                manner = (error is not None, asks_first, runs_all_trips)
                frame.stack.extend([error] * (error is not None))
                function, values = self._function(frame, manner, None if frames else region)
                try:
                    error, result = None, function(drained(values))
                except BaseException as raised:
                    error = raised
                is_innermost = asks_first = False
            if error is not None:
                raise error
            return result
        finally:
            error = None  # A cycle through the traceback would keep the user's frames alive.

    def _function(
        self, frame: PlainFrame, manner: tuple[bool, bool, bool], region: LoopRegion | None
    ) -> tuple[FunctionType, list[Any]]:
        stack = [*frame.stack]
        frame.stack.clear()
        nulls, names = tuple([item is NULL for item in stack]), tuple(frame.variables)
        start = Start(frame.position, nulls, names, *manner)
        if (code := self._codes.get(key := (frame.flow, start, region and region.loop))) is None:
            code = self._codes[key] = fragment(frame.flow, start, region, self._hooks)
        values = [*(item for item in stack if item is not NULL), *frame.variables.values()]
        frame.variables.clear()
        return FunctionType(code, frame.namespace, closure=frame.cells), values

    def leave_variables(self, error: BaseException, region: LoopRegion, frame: Any) -> None:
        """Give the real frame those of the fragment in which the error was raised."""
        codes = [code for (*_, loop), code in self._codes.items() if loop is region.loop]
        traceback = error.__traceback__
        while traceback is not None and not any(traceback.tb_frame.f_code is x for x in codes):
            traceback = traceback.tb_next
        if traceback is not None:
            assign(frame, variables_of(traceback.tb_frame, region.assigned))


def departure_at(frame: PlainFrame) -> Departure:
    return Departure(frame.position, frame.stack, frame.variables)
