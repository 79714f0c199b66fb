"""Writes chunk programs as MSCCL++ execution plans, in the format of v0.8 and later."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ..dialects import chunk
from ..dialects.chunk import Ref
from ..lowering.chunk.legalize import CHUNK_ALIGNMENT, LegalizePass

Json = dict[str, Any]
T = TypeVar("T")

_NAMED_COLLECTIVES = ("allreduce", "allgather", "reducescatter", "alltoall")
_NAMES = {chunk.CopyOp: "copy", chunk.PutOp: "put", chunk.GetOp: "get"}


def _numbered(items: Iterable[T]) -> dict[T, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _peers(steps: Iterable[chunk.StepOp]) -> dict[int, int]:
    return _numbered(p for op in steps if isinstance(op, chunk.LinkOp) for p in op.peers.data)


def _remote_buffers(steps: Iterable[chunk.StepOp]) -> dict[tuple[int, str], int]:
    return _numbered(
        (ref.peer, ref.buffer)
        for op in steps
        if isinstance(op, chunk.DataOp)
        for ref in (*op.sources.data, *op.targets.data)
        if ref.peer is not None
    )


def _op(
    op: chunk.StepOp, peers: dict[int, int], buffers: dict[tuple[int, str], int], blocks: int
) -> Json:
    if isinstance(op, chunk.LinkOp):
        name = "signal" if isinstance(op, chunk.SignalOp) else "wait"
        channels = [peers[peer] for peer in op.peers.data]
        return {"name": name, "channel_type": "memory", "channel_ids": channels}
    if isinstance(op, chunk.BarrierOp) and blocks > 1:
        return {"name": "barrier", "barrier_id": 0, "num_threadblocks": blocks}
    if not isinstance(op, chunk.DataOp):
        return {"name": "nop"}

    def reference(ref: Ref) -> Json:
        where = (
            {"type": ref.buffer}
            if ref.peer is None
            else {"buffer_id": buffers[ref.peer, ref.buffer]}
        )
        return {**where, "index": ref.first, "size": ref.size}

    sources, targets = op.sources.data, op.targets.data
    reads, sends = (any(ref.peer is not None for ref in refs) for refs in (sources, targets))
    return {
        "name": _NAMES.get(type(op)) or "r" * reads + "re" + "s" * sends,
        "channel_type": "memory" if reads or sends else "none",
        "src_buff": list(map(reference, sources)),
        "dst_buff": list(map(reference, targets)),
    }


def _gpu(rank: chunk.RankOp) -> Json:
    everything = [op for block in rank.blocks for op in block.steps]
    all_peers, all_buffers = _peers(everything), _remote_buffers(everything)
    blocks: list[Json] = []
    for number, block in enumerate(rank.blocks):
        peers, buffers = _peers(block.steps), _remote_buffers(block.steps)
        channels = {"channel_type": "memory", "channel_ids": [all_peers[peer] for peer in peers]}
        remote = {
            "access_channel_type": "memory",
            "remote_buffer_ids": [all_buffers[b] for b in buffers],
        }
        blocks.append(
            {
                "id": number,
                "channels": [channels] if peers else [],
                "remote_buffer_refs": [remote] if buffers else [],
                "ops": [_op(op, peers, buffers, len(rank.blocks)) for op in block.steps],
            }
        )
    return {
        "id": rank.number.data,
        "input_chunks": len(rank.lengths("i")),
        "output_chunks": len(rank.lengths("o")),
        "scratch_chunks": len(rank.lengths("s")),
        "channels": [{"channel_type": "memory", "connected_to": list(all_peers)}]
        if all_peers
        else [],
        "remote_buffers": [
            {"rank": peer, "type": buffer, "access_channel_types": ["memory"]}
            for peer, buffer in all_buffers
        ],
        "semaphores": [],
        "threadblocks": blocks,
    }


def _plan(program: chunk.ProgramOp) -> Json:
    collective, ranks = program.collective.data, program.ranks
    length = next((n for rank in ranks for n in rank.lengths("i") if n != 0), 0)
    plan = {
        "collective": collective if collective in _NAMED_COLLECTIVES else "custom",
        "protocol": "Simple",
        "inplace": False,
        "num_threads_per_block": 1024,
        "use_double_scratch_buffer": False,
        "buffer_alignment": CHUNK_ALIGNMENT,
        "meshwright": {
            "version": 1,
            "collective": collective,
            "dtype": str(program.dtype.data),
            "chunk_elements": length if isinstance(length, int) else str(length),
        },
        "gpus": list(map(_gpu, ranks)),
    }
    # The executor caches its set-up by name, so different plans need different names.
    digest = hashlib.sha256(json.dumps(plan).encode()).hexdigest()[:8]
    return {"name": f"{collective}_{len(ranks)}ranks_{digest}", **plan}


def to_plans(module: ModuleOp) -> list[Json]:
    """A legal and proved plan for each distinct chunk program. The module is left as it is."""
    _, legal = LegalizePass().apply_to_clone(Context(), module)
    plans = (_plan(op) for op in legal.ops if isinstance(op, chunk.ProgramOp))
    return list({plan["name"]: plan for plan in plans}.values())


@dataclass(frozen=True)
class PlanTarget(Target):
    """One plan as a JSON object, or several as a JSON array."""

    name = "plan"

    indent: int = 2

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        plans = to_plans(module)
        print(json.dumps(plans[0] if len(plans) == 1 else plans, indent=self.indent), file=output)
