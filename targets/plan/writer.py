"""Writes chunk programs as MSCCL++ execution plans, in the format of v0.8 and later.

IR names a peer directly. In a plan, an op has an index into its block's table, whose entry is an
index into its rank's. The key `meshwright`, which MSCCL++ ignores, holds what a plan cannot say.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH
from ...dialects.chunk.ops import LABEL, BlockOp, ProgramOp, RankOp, StepOp, launches_of
from ...dialects.chunk.refs import Link, Ref
from ...lowering.chunk.legalize import LegalizePass
from ...lowering.chunk.plan_ops import MOST_THREADS, Tables, channel_type, plan_name, tables_of
from ...lowering.chunk.prove import programs_of

Json = dict[str, Any]
Group = tuple[tuple[int, ...], str]

FORMAT_VERSION = 1  # Of the key `meshwright`, and of a manifest.
NAMED_COLLECTIVES = ("allreduce", "allgather", "reducescatter", "alltoall", "sendrecv")

ACCESS_TYPES = ("memory", "port")


def _numbered(items: Iterable[Any]) -> dict[Any, int]:
    return {item: number for number, item in enumerate(items)}


class _BlockWriter:
    def __init__(self, block: BlockOp, blocks: int) -> None:
        self.block, self.blocks = block, blocks
        tables = tables_of(steps.all_steps(block))
        self.ids = {key: _numbered(entries) for key, entries in tables.items()}

    def _ref(self, ref: Ref, kind: str) -> Json:
        if ref.peer is None:
            where = {"type": ref.memory}
        elif kind == "switch":
            where = {"switch_channel_id": self.ids["channels", kind][ref.peer, ref.memory]}
        else:
            where = {"buffer_id": self.ids["remote buffers", kind][ref.peer, ref.memory]}
        return {**where, "index": ref.first, "size": ref.size}

    def _data(self, op: steps.DataOp, kind: str) -> Json:
        name, sources = plan_name(op), op.sources.data
        entry: Json = {
            "name": name,
            "src_buff": [self._ref(r, kind) for r in (sources[:1] if name == "rppkt" else sources)],
            "dst_buff": [self._ref(ref, kind) for ref in op.targets.data],
        }
        if isinstance(op, steps.ReduceOp | steps.GroupReduceOp):
            entry["reduce_op"] = "sum"
        if op.part is not None:
            entry["tbg_info"] = dict(zip(("tb_id", "tbg_size"), op.part.data))
        return entry

    def _op(self, op: StepOp) -> Json:
        kind = channel_type(op)
        if isinstance(op, steps.DataOp):
            entry = self._data(op, kind)
        elif isinstance(op, steps.LinkOp):
            prefix = "" if op.relaxed is None else "rlx"
            entry: Json = {"name": prefix + op.name.removeprefix("chunk.")}
        elif isinstance(op, steps.SemaphoreOp):
            name = "sem_release" if isinstance(op, steps.ReleaseOp) else "sem_acquire"
            entry = {"name": name, "semaphore_ids": list(op.semaphores.data)}
        elif isinstance(op, steps.BarrierOp):
            number, count = op.id_and_count(self.blocks)
            entry = {"name": "barrier", "barrier_id": number, "num_threadblocks": count}
        elif isinstance(op, steps.PipelineOp):
            context = {"unit_size": op.unit.data, "num_chunks": op.chunks.data}
            entry = {"name": "pipeline", "iter_context": context}
            entry["ops"] = list(map(self._op, op.steps))
        else:
            entry = {"name": "nop"}
        if op.channels:
            entry["channel_ids"] = [self.ids["channels", kind][link] for link in op.channels]
        if isinstance(op, steps.FlushOp):  # The executor counts the channels of a flush here.
            entry["dst_buff"] = [{"type": "i", "index": 0, "size": 1} for _ in op.links.data]
        return entry if kind == "none" else entry | {"channel_type": kind}

    def write(self, number: int, rank_ids: dict[tuple[str, str], dict[Any, int]]) -> Json:
        def listed(what: str, kind_key: str, ids_key: str) -> list[Json]:
            return [
                {kind_key: key[1], ids_key: [rank_ids[key][entry] for entry in entries]}
                for key, entries in sorted(self.ids.items())
                if key[0] == what
            ]

        return {
            "id": number,
            "channels": listed("channels", "channel_type", "channel_ids"),
            "remote_buffer_refs": listed(
                "remote buffers", "access_channel_type", "remote_buffer_ids"
            ),
            "ops": list(map(self._op, self.block.steps)),
        }


def _link_ends(tables: list[Tables], kind: str) -> list[list[Link]]:
    """Channels pair by their order, so both ranks list every link that either uses."""
    ends: list[set[Link]] = [set() for _ in tables]
    for rank, table in enumerate(tables):
        for link in table.get(("channels", kind), ()):
            ends[rank].add(link)
            ends[link.peer].add(link._replace(peer=rank))
    return list(map(sorted, ends))


def _gpu(rank: RankOp, tables: Tables, links: dict[str, list[Link]], groups: list[Group]) -> Json:
    access: dict[tuple[int, str], list[str]] = defaultdict(list)
    for kind in ACCESS_TYPES:
        for buffer in tables.get(("remote buffers", kind), ()):
            access[buffer].append(kind)
    ids = {("remote buffers", kind): _numbered(access) for kind in ACCESS_TYPES}
    ids |= {("channels", kind): _numbered(ends) for kind, ends in links.items()}
    ids["channels", "switch"] = _numbered(groups)
    channels: list[Json] = [
        {"channel_type": kind, "connected_to": [link.peer for link in ends]}
        for kind, ends in links.items()
        if ends
    ]
    for members, buffer in groups:
        group = {"size": len(members), "ranks": list(members)}
        channels.append({"channel_type": "switch", "buffer_type": buffer, "rank_groups": [group]})
    blocks = rank.blocks
    return {
        "id": rank.number.data,
        "input_chunks": len(rank.lengths("i")),
        "output_chunks": len(rank.lengths("o")),
        "scratch_chunks": len(rank.lengths("s")),
        "channels": channels,
        "remote_buffers": [
            {"rank": peer, "type": buffer, "access_channel_types": kinds}
            for (peer, buffer), kinds in access.items()
        ],
        "semaphores": [{"init_value": value} for value in rank.initial_values],
        "threadblocks": [_BlockWriter(b, len(blocks)).write(n, ids) for n, b in enumerate(blocks)],
    }


def _gpus(ranks: list[RankOp]) -> list[Json]:
    tables = [tables_of(steps.all_steps(rank)) for rank in ranks]
    ends = {kind: _link_ends(tables, kind) for kind in ACCESS_TYPES}
    # Every member lists a switch group, and all in one order.
    groups = sorted({group for table in tables for group in table.get(("channels", "switch"), ())})
    return [
        _gpu(rank, table, {k: ends[k][n] for k in ends}, [g for g in groups if n in g[0]])
        for n, (rank, table) in enumerate(zip(ranks, tables))
    ]


def _extension(program: ProgramOp) -> Json:
    ranks = program.ranks
    entry: Json = {
        "version": FORMAT_VERSION,
        "collective": program.collective.data,
        "dtype": str(program.dtype.data),
    }
    if (length := ranks[0].lengths("i")[0]) != ANY_LENGTH:
        entry["chunk_elements"] = length if isinstance(length, int) else str(length)
    if program.root is not None:
        entry["root"] = program.root.data
    if program.nodes is not None:
        entry["nodes"] = list(program.nodes.data)
    expected = [
        {
            "rank": number,
            "index": op.target.data[0].first,
            "size": op.target.data[0].size,
            "inputs": [
                {"rank": owner, "index": ref.first}
                for ref in op.sources.data
                for owner in ref.owners(number)
            ],
        }
        for number, rank in enumerate(ranks)
        for op in rank.expectations
    ]
    return entry | {"expect": expected} if expected else entry


def plan_of(program: ProgramOp) -> Json:
    """The program must have been through `legalize`."""
    collective, label = program.collective.data, program.attributes.get(LABEL)
    other = label.data if isinstance(label, StringAttr) else "custom"
    least, most = program.size_range
    return {
        "name": program.sym_name.data,
        "collective": collective if collective in NAMED_COLLECTIVES else other,
        "protocol": "Simple" if program.packets is None else "LL",
        "inplace": program.in_place is not None,
        "reuse_resources": program.reuse is not None,
        "num_threads_per_block": MOST_THREADS if program.threads is None else program.threads.data,
        "use_double_scratch_buffer": program.double_scratch is not None,
        "buffer_alignment": program.unit,
        "min_message_size": least,
        "max_message_size": most,
        "meshwright": _extension(program),
        "gpus": _gpus(program.ranks),
    }


def with_unique_name(plan: Json, stem: str) -> Json:
    """The executor caches its set-up by name, so different plans need different names."""
    digest = hashlib.sha256(json.dumps(plan | {"name": ""}).encode()).hexdigest()[:8]
    return plan | {"name": f"{stem}_{digest}"}


def plans_by_symbol(module: ModuleOp) -> dict[str, tuple[ProgramOp, Json]]:
    """Each program made legal and proved, and its plan. The module is left as it is."""
    _, legal = LegalizePass().apply_to_clone(Context(), module)
    launched = {launch.program.string_value() for launch in launches_of(module)}
    plans: dict[str, tuple[ProgramOp, Json]] = {}
    for program in programs_of(legal):
        name, plan = program.sym_name.data, plan_of(program)
        stem = f"{program.collective.data}_{len(program.ranks)}ranks"
        plans[name] = program, with_unique_name(plan, stem) if name in launched else plan
    return plans


def to_plans(module: ModuleOp) -> list[Json]:
    return list({plan["name"]: plan for _, plan in plans_by_symbol(module).values()}.values())


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (type(value) is list and any(map(_holds_object, value[:1])))


def plan_text(value: Any, depth: int = 0) -> str:
    """JSON with a line for each op, which suits both diffs and the places of findings."""
    nested = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    is_op = isinstance(value, dict) and "name" in value and not {"gpus", "ops"} & value.keys()
    if is_op or not any(map(_holds_object, nested)):
        return json.dumps(value)
    if isinstance(value, dict):
        lines = (f"{json.dumps(k)}: {plan_text(v, depth + 1)}" for k, v in value.items())
    else:
        lines = (plan_text(item, depth + 1) for item in value)
    (opening, closing), indent = "{}" if isinstance(value, dict) else "[]", "\n" + " " * depth
    return f"{opening}{indent} " + f",{indent} ".join(lines) + f"{indent}{closing}"


def plans_text(module: ModuleOp) -> str:
    """One plan as a JSON object, or several as a JSON array."""
    plans = to_plans(module)
    return plan_text(plans[0] if len(plans) == 1 else plans) + "\n"
