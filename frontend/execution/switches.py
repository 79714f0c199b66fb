"""The switches that choose where traces are broken, and what runs them."""

import os
from dataclasses import dataclass, field, fields, replace
from typing import Any

ENGINES = ("auto", "compiler", "interpreter")
VARIABLE = "MESHWRIGHT_TRACING"


@dataclass(eq=False)
class Switches:
    engine: str = "auto"
    print_traces: bool = False
    max_length: int = 4096
    """Bounds the time of one compile, which grows with a trace's steps."""
    flush_until: int = 0
    flush_from: int = 0
    ops: int = field(default=0, init=False)
    """How many have been recorded, if one of the two above is set."""

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {self.engine!r}")
        for name, least in (("max_length", 1), ("flush_until", 0), ("flush_from", 0)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")

    @property
    def bisects(self) -> bool:
        return bool(self.flush_until or self.flush_from)

    def flushes_before_next_op(self) -> bool:
        self.ops += 1
        follows_an_early_op = self.flush_until > 0 and self.ops - 1 <= self.flush_until
        return follows_an_early_op or 0 < self.flush_from <= self.ops

    def changed(self, changes: dict[str, Any]) -> "Switches":
        known = [switch.name for switch in fields(self) if switch.init]
        if unknown := [name for name in changes if name not in known]:
            raise ValueError(f"there is no switch {unknown[0]!r}; there are {', '.join(known)}")
        return replace(self, **changes)


def _from_environment() -> Switches:
    changes: dict[str, Any] = {}
    for item in filter(None, "".join(os.environ.get(VARIABLE, "").split()).split(",")):
        name, equals, text = item.partition("=")
        words = {"true": True, "false": False}
        value = int(text) if text.isdecimal() else words.get(text.lower(), text)
        changes[name] = value if equals else True
    try:
        return Switches().changed(changes)
    except ValueError as error:
        raise ValueError(f"{VARIABLE}: {error}") from None


current = _from_environment()
