"""Conditions on extents that an op needs. The verifier checks those that have no symbols."""

from collections.abc import Iterator

from .extents import Extent

Requirement = tuple[Extent, str]
"""An extent that must not be negative, and what is wrong if it is."""


def check_requirements(requirements: Iterator[Requirement]) -> None:
    """Refuse what is wrong whatever the symbols are. The rest is checked when the program runs."""
    for slack, message in requirements:
        if isinstance(slack, int) and slack < 0:
            raise ValueError(message)


def equal(left: Extent, right: Extent, message: str) -> Iterator[Requirement]:
    yield left - right, message
    yield right - left, message
