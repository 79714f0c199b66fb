"""Reads an MSCCL++ execution plan into a chunk program that says what the plan intends."""

import difflib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ...dialects.chunk import ops as chunk
from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH, add_rank, new_program
from ...dialects.chunk.ops import LARGEST_MESSAGE, MOST_RANKS, ProgramOp, StepOp, set_steps
from ...dialects.chunk.refs import BUFFERS, Link, Ref
from ...dialects.support.building import location_attr
from ...dialects.support.dtypes import dtype_named
from ...dialects.support.errors import CompileError, Location
from ...dialects.support.syntax import WordAttr
from ...dialects.verify import verify_tree
from ...lowering.chunk.findings import Finding, raise_first
from ...lowering.chunk.plan_ops import MOST_TABLE_ENTRIES
from ...lowering.rewriting import SymbolNames
from .block_reader import BlockReader, BlockTables
from .located_json import Record, parse_json, shown
from .writer import ACCESS_TYPES, FORMAT_VERSION, NAMED_COLLECTIVES

# In one buffer of a rank, and of all ranks. They bound the memory that a small file can ask for.
MOST_CHUNKS, MOST_CHUNKS_IN_ALL = 1 << 16, 1 << 23

MISREADINGS = ("Q4", "Q11", "Q12", "reduce_op")
"""The notes which say that the program is not what the plan's author wrote."""

_OLD_KEYS = ("inputChunks", "outputChunks", "scratchChunks", "chunkGroups")

Group = tuple[str, tuple[int, ...]]
ReadPlan = tuple[ProgramOp, list[Finding]]
"""A program, and the notes: what is wrong with the file, and cannot be seen in the program."""


def _rank_channels(gpu: Record, count: int) -> dict[str, list[Any]]:
    channels: dict[str, list[Any]] = {"memory": [], "port": [], "switch": []}
    numbers, ranks = Counter[tuple[str, int]](), range(count)
    for entry in gpu.records("channels", ()):
        kind = entry.word("channel_type", tuple(channels))
        if kind == "switch":
            buffer = entry.word("buff" if "buff" in entry else "buffer_type", BUFFERS)
            for group in entry.records("rank_groups"):
                group.get("size", int)  # The loader requires it, and then ignores it.
                channels[kind].append((buffer, tuple(group.pick_all("ranks", ranks, "ranks"))))
            continue
        for peer in entry.pick_all("connected_to", ranks, "ranks"):
            channels[kind].append(Link(peer, numbers[kind, peer], kind == "port"))
            numbers[kind, peer] += 1
    return channels


def _block_tables(
    block: Record, channels: dict[str, list[Any]], remote: list[Record]
) -> BlockTables:
    tables = BlockTables({kind: [] for kind in channels}, {kind: [] for kind in ACCESS_TYPES})
    for entry in block.records("channels", ()):
        kind = entry.word("channel_type", tuple(channels))
        what = f"{kind} channels in the rank"
        tables.channels[kind] += entry.pick_all("channel_ids", channels[kind], what)
    for entry in block.records("remote_buffer_refs", ()):
        kind = entry.word("access_channel_type", ACCESS_TYPES)
        for buffer in entry.pick_all("remote_buffer_ids", remote, "remote buffers"):
            if kind not in buffer.list_of("access_channel_types", str):
                problem = f'a block uses this buffer by "{kind}", which it does not list'
                raise buffer.refusal(problem)
            tables.buffers[kind].append((buffer.get("rank", int), buffer.word("type", BUFFERS)))
    return tables


def _settings(plan: Record, extension: Record) -> dict[str, Any]:
    least = plan.number("min_message_size", 0, LARGEST_MESSAGE, 0)
    most = plan.number("max_message_size", least, LARGEST_MESSAGE, LARGEST_MESSAGE)
    threads = plan.number("num_threads_per_block", 1, 2**31, 1024)
    alignment = plan.number("buffer_alignment", 1, 2**31, 16)
    return {
        "in_place": plan.get("inplace", bool),
        "packets": plan.get("protocol", str) == "LL",
        "double_scratch": plan.get("use_double_scratch_buffer", bool, False),
        "reuse": plan.get("reuse_resources", bool, False),
        "threads": None if threads == 1024 else threads,
        "alignment": None if alignment == 16 else alignment,
        "sizes": (least, most) if least or "max_message_size" in plan else None,
        "root": extension.get("root", int, None),
        "nodes": extension.list_of("nodes", int, ()) or None,
    }


def _counts(gpu: Record, program: ProgramOp, ranks: int) -> list[int]:
    """In place, a count of zero is read as what the other implies."""
    inputs, outputs, scratch = (
        gpu.number(f"{name}_chunks", 0, min(MOST_CHUNKS, MOST_CHUNKS_IN_ALL // ranks))
        for name in ("input", "output", "scratch")
    )
    if program.in_place is not None:
        parts = chunk.parts_of(program.collective.data, ranks)
        per_part = inputs // parts[0] or outputs // parts[1]
        inputs, outputs = inputs or per_part * parts[0], outputs or per_part * parts[1]
    return [inputs, outputs, scratch]


def _add_expectations(program: ProgramOp, extension: Record) -> None:
    ranks = program.ranks
    for entry in extension.records("expect", ()):
        rank, size = entry.number("rank", 0, len(ranks) - 1), entry.number("size", 1, 2**31, 1)
        inputs = ((x.get("rank", int), x.get("index", int)) for x in entry.records("inputs"))
        sources = [Ref("i", index, size, None if peer == rank else peer) for peer, index in inputs]
        op = ranks[rank].expect(Ref("o", entry.get("index", int), size), sources)
        op.location = location_attr(entry.place)


def _unlisted_groups(program: ProgramOp, listed: list[list[Group]]) -> Iterator[Finding]:
    for number, (rank, groups) in enumerate(zip(program.ranks, listed)):
        for peer in {member for _, members in groups for member in members}:
            ours, theirs = (
                [(b, set(members)) for b, members in side if {number, peer} <= set(members)]
                for side in (groups, listed[peer])
            )
            if ours != theirs:
                message = f"ranks {number} and {peer} must list the switch groups they share alike"
                yield Finding("switch", message, [rank])


def _read_ranks(program: ProgramOp, gpus: list[Record], length: Any) -> list[Finding]:
    notes, reductions, groups = list[Finding](), dict[str, StepOp](), list[list[Group]]()
    for number, gpu in enumerate(gpus):
        if gpu.get("id", int) != number:
            raise gpu.refusal(f'entry {number} of "gpus" must have the "id" {number}')
        counts = _counts(gpu, program, len(gpus))
        rank = add_rank(program, *((length,) * count for count in counts))
        rank.location = location_attr(gpu.place)
        for key in ("input_chunks", "output_chunks"):
            if gpu.get(key, int) == 0:
                notes.append(Finding("zero", f'"{key}" is 0, which crashes the loader', [rank]))
        for semaphore in gpu.records("semaphores", ()):
            rank.add_semaphore(semaphore.number("init_value", 0, 2**31))
        channels, remote = _rank_channels(gpu, len(gpus)), gpu.records("remote_buffers", ())
        groups.append(channels["switch"])
        if any("buff" in entry for entry in gpu.records("channels", ())):
            notes.append(Finding("switch", 'the loader needs "buffer_type", not "buff"', [rank]))
        for entry in gpu.records("threadblocks"):
            try:
                block, tables = rank.add_block(), _block_tables(entry, channels, remote)
                set_steps(block, BlockReader(tables, notes, reductions).ops(entry))
            except CompileError as error:
                where = f"in block {len(rank.blocks) - 1} of rank {number}"
                raise CompileError(f"{error.message}, {where}", error.location) from None
            block.location = location_attr(entry.place)
            for what, table in zip(("channels", "remote buffers"), tables):
                if (most := max(map(len, table.values()))) > MOST_TABLE_ENTRIES:
                    message = f"the block lists {most} {what} of a type, but MSCCL++ allows "
                    notes.append(Finding("limit", f"{message}{MOST_TABLE_ENTRIES}", [block]))
    if reductions or program.collective.data in chunk.REDUCING:
        program.reduction = WordAttr(min(reductions, default="sum"))
    if len(reductions) > 1:
        message = f"the plan has both {' and '.join(reductions)}, but MSCCL++ sums in all of them"
        notes.append(Finding("reduce_op", message, [reductions[min(reductions)]]))
    return [*notes, *_unlisted_groups(program, groups)]


def _widen_scratch(program: ProgramOp) -> None:
    """Under LL the scratch is twice as large, and plain references may use all of it."""
    ranks = program.ranks
    ends = [len(rank.lengths("s")) for rank in ranks]
    limits = [2 * end for end in ends]
    for number, rank in enumerate(ranks):
        for ref in (ref for op in steps.all_steps(rank) for ref in op.refs if ref.buffer == "s"):
            for owner in ref.owners(number):
                if 0 <= owner < len(ranks) and ref.first + ref.size <= limits[owner]:
                    ends[owner] = max(ends[owner], ref.first + ref.size)
    for rank, end in zip(ranks, ends):
        rank.set_lengths("s", rank.lengths("s")[:1] * end)


def _read(plan: Record) -> ReadPlan:
    gpus = plan.records("gpus")
    if old := [key for gpu in gpus for key in _OLD_KEYS if key in gpu]:
        raise plan.refusal(
            f'this plan is in the format of MSCCL++ before v0.8 (it has "{old[0]}"), which no '
            "longer loads; generate it again with v0.8 or later"
        )
    if not 1 <= len(gpus) <= MOST_RANKS:
        raise plan.refusal(f"a plan can have 1 to {MOST_RANKS} ranks, not {len(gpus)}")
    extension = plan.get("meshwright", Record, Record({}, plan.place))
    extension.check_version(FORMAT_VERSION)
    label = plan.get("collective", str)
    is_named = label in NAMED_COLLECTIVES
    collective = label if is_named else extension.word("collective", chunk.COLLECTIVES, "custom")
    try:
        dtype = dtype_named(extension.get("dtype", str, "float32"))
    except ValueError as error:
        raise extension.refusal(str(error)) from None
    name, place = plan.get("name", str), location_attr(plan.place)
    if not (name + label).isprintable():
        raise plan.refusal('"name" and "collective" must be printable text')
    program = new_program(name, collective, dtype, place, **_settings(plan, extension))
    if not is_named and label != "custom":
        program.attributes[chunk.LABEL] = StringAttr(label)
    is_sized = type(extension.fields.get("chunk_elements")) is int
    length = extension.number("chunk_elements", 1, 2**62) if is_sized else ANY_LENGTH
    notes = _read_ranks(program, gpus, length)
    _add_expectations(program, extension)
    if collective == "custom" and "expect" not in extension:
        for meant in difflib.get_close_matches(label.lower(), NAMED_COLLECTIVES, 1, 0.85):
            message = f'{shown(label)} has no postcondition to prove; did you mean "{meant}"?'
            notes.append(Finding("unchecked", message, [program]))
    if program.packets is not None:
        _widen_scratch(program)
    verify_tree(program)
    return program, notes


def read_plans(text: str, name: str) -> list[ReadPlan]:
    """The text holds a plan, or an array of them. `name` is the file's."""
    found = parse_json(text, name)
    plans = found if isinstance(found, list) else [found]
    if not plans or not all(isinstance(plan, Record) for plan in plans):
        message = "expected a plan, which is a JSON object, or an array of plans"
        raise CompileError(message, Location(name, 1, 1))
    return list(map(_read, plans))


def plans_as_module(text: str, name: str) -> ModuleOp:
    """Refuses a plan that the executor would misread, since its program could not show that."""
    programs, names = list[ProgramOp](), SymbolNames(())
    for program, notes in read_plans(text, name):
        raise_first(note for note in notes if note.name in MISREADINGS)
        program.sym_name = StringAttr(names.fresh(program.sym_name.data))
        programs.append(program)
    return ModuleOp(list(programs))
