"""The table of NumPy functions and methods that are recorded.

A lowering takes NumPy's arguments. It raises `Unsupported`, or any error that NumPy might, to
have NumPy run the call instead, and so it writes to an array only as its last step.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Lowering = Callable[..., Any]
LoweringT = TypeVar("LoweringT", bound=Lowering)

FUNCTIONS: dict[Any, Lowering] = {}
METHODS: dict[str, Lowering] = {}


def lowers(*functions: Any, method: str | None = None) -> Callable[[LoweringT], LoweringT]:
    def register(lowering: LoweringT) -> LoweringT:
        FUNCTIONS.update(dict.fromkeys(functions, lowering))
        if method is not None:
            METHODS[method] = lowering
        return lowering

    return register
