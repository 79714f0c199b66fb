"""Chooses how each loop of watched code runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .capture.watcher import Watcher

if TYPE_CHECKING:
    from .flow.fragments import Departure, LoopVisit


def enter_loop(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    """With None, the frame runs the loop, which is recorded trip by trip."""
    return None
