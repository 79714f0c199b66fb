"""The errors and warnings about a chunk program. docs/proofs.md explains each by its name."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from ...dialects.support.errors import CompileError, location_of

WARNINGS = "relaxed rewrite same-thread clobber wrap sampled unchecked Q3 Q7 Q10".split()
"""The names of the findings that do not refuse a program."""

_GRAVEST_FIRST = ("deadlock", "race", "uninit", "wrong", "limit")


class Finding(NamedTuple):
    name: str
    message: str
    ops: Sequence[Operation]  # Those involved. The first gives the location.

    @property
    def is_error(self) -> bool:
        return self.name not in WARNINGS

    def __str__(self) -> str:
        place, kind = location_of(self.ops[0]), "error" if self.is_error else "warning"
        return f"{f'{place}: ' if place else ''}{kind}: {self.name}: {self.message}"


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first of each name, with the errors first."""
    first: dict[str, Finding] = {}
    for finding in findings:
        first.setdefault(finding.name, finding)
    gravest = [first.pop(name) for name in _GRAVEST_FIRST if name in first]
    return gravest + sorted(first.values(), key=lambda found: not found.is_error)


def raise_first(findings: Iterable[Finding]) -> None:
    for finding in distinct(findings):
        if finding.is_error:
            raise CompileError(f"{finding.name}: {finding.message}", location_of(finding.ops[0]))
