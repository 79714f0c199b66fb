"""What one op and one thread block of an MSCCL++ plan can hold, and what the plan calls them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ...dialects.chunk import steps
from ...dialects.chunk.ops import StepOp
from ...dialects.chunk.refs import Ref

T = TypeVar("T")

# The executor copies a plan into structs of fixed size, and moves data in vectors of 16 bytes.
ALIGNMENT = 16
MOST_OPS, MOST_TABLE_ENTRIES, MOST_THREADS = 64, 16, 1024  # In a block.
MOST_LINKS, MOST_REFS, MOST_SEMAPHORES = 8, 10, 16  # In an op.

_NAMES = {
    steps.CopyOp: {"l>l": "copy", "l>L": "cpkt", "L>l": "upkt"},
    steps.PutOp: {"l+>r+": "put", "l+>R+": "ppkt", "L+>R+": "rppkt"},
    steps.GetOp: {"r+>l+": "get"},
    steps.PostOp: {"l+>r+": "put", "L+>R+": "rppkt"},
    steps.ReduceOp: {
        "l+>l": "re",
        "l+>lr+": "res",
        "lr+>l": "rre",
        "lr+>lr+": "rres",
        "lL+>l": "repkt",
        "lL*>lR+": "respkt",
        "lL*>lL": "recpkt",
        "lL*>lLR+": "recspkt",
    },
    steps.GroupReduceOp: {"g>g": "glres", "g>l": "glre"},
    steps.GroupStoreOp: {"l>g": "gstore", "L>G": "gstorepkt"},
}
"""By a regular expression for `sources>targets`, with a letter for each local, remote or group
reference, in capitals for packets. So `lr+>l` is a read-reduce."""

Tables = dict[tuple[str, str], dict[Any, None]]
"""An op names a channel or a remote buffer by its index in its block's table for that type."""


def batched(items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    return (items[first : first + most] for first in range(0, len(items), most))


def _letter(ref: Ref) -> str:
    letter = "l" if ref.peer is None else "g" if isinstance(ref.peer, tuple) else "r"
    return letter.upper() if ref.is_packed else letter


def plan_name(op: steps.DataOp) -> str | None:
    """What a plan calls this op, if it can say it in one."""
    shape = ">".join("".join(map(_letter, refs.data)) for refs in (op.sources, op.targets))
    forms = _NAMES[type(op)]
    name = next((forms[form] for form in forms if re.fullmatch(form, shape)), None)
    if isinstance(op, steps.PostOp) and name is not None:
        endings = {"signal": "pws", "flush": "pwsf", None: name}
        name = endings[op.ending] if op.raw is None else "ppkt"
    return None if name == "rppkt" and len(set(op.sources.data)) > 1 else name


def mixes_sources(op: steps.DataOp) -> bool:
    return isinstance(op, steps.PutOp) and len({ref.buffer for ref in op.sources.data}) > 1


def most_pairs(op: steps.DataOp) -> int:
    takes_lists = isinstance(op, steps.PutOp | steps.GetOp)
    return MOST_LINKS if op.channels else MOST_REFS if takes_lists else 1


def most_entries(op: StepOp) -> int:
    return MOST_LINKS if op.channels else MOST_SEMAPHORES


def list_lengths(op: StepOp) -> Iterator[tuple[str, int, int]]:
    """For each list of the op: what it holds, how many, and how many it may."""
    if isinstance(op, steps.DataOp):
        yield "references in a list", max(len(op.sources.data), len(op.targets.data)), MOST_REFS
    yield "channels" if op.channels else "semaphores", len(op.entries), most_entries(op)


def fits_one_op(op: StepOp) -> bool:
    has_name = not isinstance(op, steps.DataOp) or (plan_name(op) and not mixes_sources(op))
    return bool(has_name) and all(count <= most for _, count, most in list_lengths(op))


def channel_type(op: StepOp) -> str:
    if op.channels:
        return "port" if op.channels[0].is_port else "memory"
    peers = [ref.peer for ref in op.refs if ref.peer is not None]
    return "none" if not peers else "switch" if isinstance(peers[0], tuple) else "memory"


def tables_of(ops: Iterable[StepOp]) -> Tables:
    """What a block with these ops must list, in the order of first use."""
    tables: Tables = defaultdict(dict)
    for op in ops:
        kind = channel_type(op)
        for link in op.channels:
            tables["channels", kind][link] = None
        what = "channels" if kind == "switch" else "remote buffers"
        for ref in (ref for ref in op.refs if ref.peer is not None):
            tables[what, kind][ref.peer, ref.memory] = None
    return tables
