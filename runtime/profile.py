"""`mw.profile`."""

import ctypes
import json
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ..dialects.support.abi import STEP_NAME_BYTES
from ..dialects.support.mesh import Mesh
from ..dialects.support.output_files import write_text
from ..targets.shards import Array
from .native.library import support_addresses

MOST_NOTES = 1 << 20
"""They take 96 MiB, and the file of their events would take more."""

_NOTE = np.dtype(
    [("thread", "u8"), ("rank", "i8"), ("time", "i8", 2), ("name", f"S{STEP_NAME_BYTES}")]
)
_in_use = threading.Lock()


@cache
def _notebook() -> Array:
    """It lasts, as a thread may still be writing when a profile ends. Unused pages are free."""
    return np.zeros(MOST_NOTES, _NOTE)


def _events(notes: Array, started: int, rank: int | None) -> list[dict[str, Any]]:
    events, last = list[dict[str, Any]](), dict[tuple[int, int], dict[str, Any]]()
    for thread, position, (seconds, nanoseconds), name in notes.tolist():
        now = (int(seconds) * 10**9 + int(nanoseconds) - started) / 1000
        if (earlier := last.pop((thread, position), None)) is not None:
            events.append(earlier | {"dur": round(now - earlier["ts"], 3)})
        if name:
            category, step, line, *_ = f"{name.decode(errors='replace')}\t\t".split("\t")
            where = {"pid": position if rank is None else rank, "tid": 0, "args": {"line": line}}
            last[thread, position] = {"name": step, "cat": category, "ph": "X", "ts": now, **where}
    return events


def _trace(events: list[dict[str, Any]]) -> str:
    names = [
        {"name": "process_name", "ph": "M", "pid": rank, "args": {"name": f"rank {rank}"}}
        for rank in sorted({event["pid"] for event in events})
    ]
    return json.dumps({"traceEvents": [*names, *events]})


@contextmanager
def profile(path: str | os.PathLike[str], mesh: Mesh | None = None) -> Iterator[None]:
    """Writes the kernels and collectives that run inside it, per rank, in Chrome's trace format.

    With a `mesh` that has a comm, all its processes enter it together, and the first writes.
    """
    if not _in_use.acquire(blocking=False):
        raise RuntimeError("a profile is already being taken")
    try:
        world, notebook = mesh and mesh._world, _notebook()
        state = (ctypes.c_int64 * 3).from_address(support_addresses()["mw_notes"])
        if world is not None:
            world.tell_all("the start of a profile", None)  # So that the hosts' clocks may differ.
        started = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        state[1], state[2], state[0] = 0, MOST_NOTES, notebook.ctypes.data
        try:
            yield
        finally:
            state[0] = 0
            notes = notebook[: state[1]].copy()
            notebook[: state[1]] = np.zeros((), _NOTE)
        if state[1] > MOST_NOTES:
            warnings.warn(f"the profile has only the first {MOST_NOTES} steps", stacklevel=3)
    finally:
        _in_use.release()
    events = _events(notes, started, world and world.rank)
    if world is not None:
        gathered = world.tell_all("the end of a profile", events, root=0)
        events = [event for of_a_rank in gathered or () for event in of_a_rank]
    if world is None or world.rank == 0:
        write_text(path, _trace(events))
