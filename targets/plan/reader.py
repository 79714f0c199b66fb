"""Reads an MSCCL++ execution plan into a chunk program that says what the plan intends."""

import difflib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr

from ...dialects.chunk import steps
from ...dialects.chunk.builder import (
    ANY_LENGTH,
    LARGEST_MESSAGE,
    add_rank,
    new_pipeline,
    new_program,
)
from ...dialects.chunk.ops import (
    COLLECTIVES,
    LABEL,
    MOST_RANKS,
    REDUCING,
    ExpectOp,
    ProgramOp,
    StepOp,
    parts_of,
    set_steps,
)
from ...dialects.chunk.refs import BUFFERS, PACKETS, Link, LinksAttr, Ref
from ...dialects.support.building import location_attr
from ...dialects.support.dtypes import dtype_named
from ...dialects.support.errors import CompileError, Location
from ...dialects.support.syntax import NumbersAttr, WordAttr
from ...dialects.verify import verify_tree
from ...lowering.chunk.findings import Finding, raise_first
from ...lowering.chunk.portable import MOST_TABLE_ENTRIES
from ...lowering.rewriting import SymbolNames
from .located_json import Record, parse_json, shown
from .writer import FORMAT_VERSION, NAMED_COLLECTIVES

MOST_CHUNKS = 1 << 16
MOST_CHUNKS_IN_ALL = 1 << 23

MISREADINGS = ("Q4", "Q11", "Q12", "reduce_op")
"""The notes which say that the program is not what the plan's author wrote."""

_ACCESS = ("memory", "port")
_OLD_KEYS = ("inputChunks", "outputChunks", "scratchChunks", "chunkGroups")

_FORMS: dict[tuple[str, bool], tuple[type[steps.DataOp], str, str]] = {
    ("copy", False): (steps.CopyOp, "l", "l"),
    ("cpkt", False): (steps.CopyOp, "l", "L"),
    ("upkt", False): (steps.CopyOp, "L", "l"),
    ("put", False): (steps.PutOp, "l+", "r+"),
    ("ppkt", False): (steps.PutOp, "l+", "R+"),
    ("rppkt", False): (steps.PutOp, "L", "R+"),
    ("get", False): (steps.GetOp, "r+", "l+"),
    **{(name, True): (steps.PostOp, "l+", "r+") for name in ("put", "pws", "pwsf")},
    **{(name, False): (steps.PutOp, "l+", "r+") for name in ("pws", "pwsf")},
    ("ppkt", True): (steps.PostOp, "L+", "R+"),
    ("rppkt", True): (steps.PostOp, "L", "R+"),
    ("re", False): (steps.ReduceOp, "l+", "l"),
    ("res", False): (steps.ReduceOp, "l+", "lr*"),
    ("rre", False): (steps.ReduceOp, "lr*", "l"),
    ("rres", False): (steps.ReduceOp, "lr*", "lr*"),
    ("repkt", False): (steps.ReduceOp, "lL*", "l"),
    ("respkt", False): (steps.ReduceOp, "lL*", "lR*"),
    ("recpkt", False): (steps.ReduceOp, "lL*", "lL"),
    ("recspkt", False): (steps.ReduceOp, "lL*", "lLR*"),
    ("glres", False): (steps.GroupReduceOp, "g", "g"),
    ("gstore", False): (steps.GroupStoreOp, "l", "g"),
    ("gstorepkt", False): (steps.GroupStoreOp, "L", "G"),
}
"""By name and use of a port: the op, and its two lists as patterns of local, remote and group
references, in capitals for packets."""

_LINK_OPS = {"signal": steps.SignalOp, "wait": steps.WaitOp, "flush": steps.FlushOp}

Group = tuple[str, tuple[int, ...]]


class Read(NamedTuple):
    program: ProgramOp
    notes: list[Finding]
    """What is wrong with the file, and cannot be seen in the program."""


class _Tables(NamedTuple):
    """Of a rank or a block, by the type of channel."""

    channels: dict[str, list[Any]]
    buffers: dict[str, list[tuple[int, str]]]


def _rank_channels(gpu: Record, count: int) -> dict[str, list[Any]]:
    channels: dict[str, list[Any]] = {"memory": [], "port": [], "switch": []}
    numbers, ranks = Counter[tuple[str, int]](), list(range(count))
    for entry in gpu.records("channels", ()):
        kind = entry.word("channel_type", tuple(channels))
        if kind == "switch":
            buffer = entry.word("buff" if "buff" in entry else "buffer_type", BUFFERS)
            for group in entry.records("rank_groups"):
                group.get("size", int)  # The loader requires it, and then ignores it.
                members = group.picked("ranks", group.list_of("ranks", int), ranks, "ranks")
                channels[kind].append((buffer, tuple(members)))
            continue
        for peer in entry.picked(
            "connected_to", entry.list_of("connected_to", int), ranks, "ranks"
        ):
            channels[kind].append(Link(peer, numbers[kind, peer], kind == "port"))
            numbers[kind, peer] += 1
    return channels


def _block_tables(block: Record, channels: dict[str, list[Any]], remote: list[Record]) -> _Tables:
    tables = _Tables({kind: [] for kind in channels}, {kind: [] for kind in _ACCESS})
    for entry in block.records("channels", ()):
        kind, ids = entry.word("channel_type", tuple(channels)), entry.list_of("channel_ids", int)
        what = f"{kind} channels in the rank"
        tables.channels[kind] += entry.picked("channel_ids", ids, channels[kind], what)
    for entry in block.records("remote_buffer_refs", ()):
        kind, key = entry.word("access_channel_type", _ACCESS), "remote_buffer_ids"
        for buffer in entry.picked(key, entry.list_of(key, int), remote, "remote buffers"):
            if kind not in buffer.list_of("access_channel_types", str):
                raise buffer.refusal(
                    f'a block uses this buffer by "{kind}", which it does not list'
                )
            tables.buffers[kind].append((buffer.get("rank", int), buffer.word("type", BUFFERS)))
    return tables


class _BlockReader:
    def __init__(
        self, tables: _Tables, notes: list[Finding], reductions: dict[str, StepOp]
    ) -> None:
        self.tables, self.notes, self.reductions = tables, notes, reductions
        self._pending: list[tuple[str, str]] = []

    def _channels(self, op: Record, kind: str) -> list[Any]:
        ids, what = op.list_of("channel_ids", int), f"{kind} channels in the block"
        return list(op.picked("channel_ids", ids, self.tables.channels[kind], what))

    def _ref(self, entry: Record, letter: str, kind: str, name: str) -> Ref:
        key = {"l": "type", "r": "buffer_id", "g": "switch_channel_id"}[letter.lower()]
        if key not in entry:
            raise entry.refusal(f'Q12: {name} would misread this reference, which needs "{key}"')
        if key == "type":
            peer, buffer = None, entry.word(key, BUFFERS)
        elif key == "switch_channel_id":
            table, what = self.tables.channels["switch"], "switch channels in the block"
            ((buffer, peer),) = entry.picked(key, [entry.get(key, int)], table, what)
        elif kind in _ACCESS:
            table, what = self.tables.buffers[kind], f"remote buffers for {kind} in the block"
            ((peer, buffer),) = entry.picked(key, [entry.get(key, int)], table, what)
        else:
            raise entry.refusal('an op with a "buffer_id" needs a "channel_type" of memory or port')
        if letter.isupper() and buffer != "s":
            self._pending.append(("Q11", f'packets in "{buffer}" are taken to be in scratch'))
        first, size = entry.number("index", 0, 2**31), entry.number("size", 1, 2**31)
        return Ref(PACKETS if letter.isupper() else buffer, first, size, peer)

    def _refs(self, op: Record, key: str, pattern: str, kind: str) -> list[Ref]:
        entries, letters, name = op.records(key), pattern.rstrip("+*"), op.get("name", str)
        if len(entries) < len(letters) - pattern.endswith("*"):
            raise op.refusal(f'{name} needs more than {len(entries)} entries in "{key}"')
        if letters == pattern and len(entries) > len(letters):
            self._pending.append(("Q12", f'{name} ignores all but {len(letters)} of "{key}"'))
        padded = letters if letters == pattern else letters.ljust(len(entries), letters[-1])
        return [self._ref(entry, letter, kind, name) for entry, letter in zip(entries, padded)]

    def _data(self, op: Record, name: str, kind: str) -> Iterator[StepOp]:
        form, *patterns = _FORMS.get((name, kind == "port")) or _FORMS[name, False]
        if kind == "port" and form is not steps.PostOp:
            raise op.refusal(f"{name} cannot use a port")
        sources, targets = (
            self._refs(op, key, pattern, kind)
            for key, pattern in zip(("src_buff", "dst_buff"), patterns)
        )
        more: dict[str, Any] = {}
        if (group := op.get("tbg_info", Record, None)) is not None:
            count = group.number("tbg_size", 1, 1024)
            more["part"] = NumbersAttr((group.number("tb_id", 0, count - 1), count))
        if form is steps.PostOp:
            ending = {"pws": "signal", "pwsf": "flush"}.get(name)
            more["links"] = LinksAttr(tuple(self._channels(op, kind)))
            more["then"] = ending and WordAttr(ending)
            more["raw"] = UnitAttr() if name == "ppkt" else None
        yield form.of(sources * len(targets) if name == "rppkt" else sources, targets, **more)
        if name in ("pws", "pwsf") and kind != "port":
            self._pending.append(("Q4", f"{name} on a memory channel copies, but does not signal"))

    def _on_links(self, op: Record, name: str) -> Iterator[StepOp]:
        kinds = ("port",) if name == "flush" else (*_ACCESS, "switch")
        kind = op.word("channel_type", kinds)
        if kind == "switch" or not (links := self._channels(op, kind)):
            return
        yield (made := _LINK_OPS[name.removeprefix("rlx")].of(links, name.startswith("rlx")))
        if name == "flush" and (count := len(op.get("dst_buff", list, ()))) < len(links):
            message = f'flush counts its channels in "dst_buff", and so flushes {count} of them'
            self.notes.append(Finding("Q3", message, [made]))

    def _load_reduce(self, op: Record) -> Iterator[StepOp]:
        target = self._ref(op.get("dst_chunk", Record), "l", "none", "glre")
        for buffer, members in self._channels(op, "switch"):
            source = Ref(buffer, op.number("buffer_offset", 0, 2**31), target.size, members)
            yield steps.GroupReduceOp.of([source], [target])

    def _made(self, op: Record, is_nested: bool) -> Iterator[StepOp]:
        name = op.get("name", str)
        if (name, False) in _FORMS:
            kinds = (*_ACCESS, "switch", "none")
            yield from self._data(op, name, op.word("channel_type", kinds, "none"))
        elif name in (*_LINK_OPS, "rlxsignal", "rlxwait"):
            yield from self._on_links(op, name)
        elif name == "nop":
            yield steps.SyncOp.create()
        elif name == "barrier":
            count = op.number("num_threadblocks", 1, 2**16)
            yield steps.BarrierOp.of(op.number("barrier_id", 0, 2**31), count)
        elif name in ("sem_release", "sem_acquire"):
            kind = steps.ReleaseOp if name == "sem_release" else steps.AcquireOp
            yield from [kind.of(ids)] if (ids := op.list_of("semaphore_ids", int)) else ()
        elif name == "glre":
            yield from self._load_reduce(op)
        elif name == "pipeline" and not is_nested:
            context = op.get("iter_context", Record)
            shape = (context.number(key, 1, 2**32) for key in ("unit_size", "num_chunks"))
            yield new_pipeline(next(shape), next(shape), self.ops(op, is_nested=True))
        else:
            problem = "pipelines do not nest" if name == "pipeline" else None
            raise op.refusal(problem or f"there is no op named {shown(name)}")

    def ops(self, holder: Record, is_nested: bool = False) -> list[StepOp]:
        ops: list[StepOp] = []
        for entry in holder.records("ops"):
            for op in list(self._made(entry, is_nested)):
                op.location = location_attr(entry.place)
                self.notes += [Finding(*note, [op]) for note in self._pending]
                self._pending.clear()
                if isinstance(op, steps.ReduceOp | steps.GroupReduceOp):
                    kind = entry.word("reduce_op", ("sum", "min", "max"), "sum")
                    self.reductions.setdefault(kind, op)
                ops.append(op)
        return ops


def _settings(plan: Record, ours: Record) -> dict[str, Any]:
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
        "root": ours.get("root", int, None),
        "nodes": ours.list_of("nodes", int, ()) or None,
    }


def _counts(gpu: Record, program: ProgramOp, ranks: int) -> list[int]:
    """In place, a count of zero is read as what the other implies."""
    inputs, outputs, scratch = (
        gpu.number(f"{name}_chunks", 0, min(MOST_CHUNKS, MOST_CHUNKS_IN_ALL // ranks))
        for name in ("input", "output", "scratch")
    )
    if program.in_place is not None:
        parts = parts_of(program.collective.data, ranks)
        per_part = inputs // parts[0] or outputs // parts[1]
        inputs, outputs = inputs or per_part * parts[0], outputs or per_part * parts[1]
    return [inputs, outputs, scratch]


def _add_expectations(program: ProgramOp, ours: Record) -> None:
    ranks = program.ranks
    for entry in ours.records("expect", ()):
        rank, size = entry.number("rank", 0, len(ranks) - 1), entry.number("size", 1, 2**31, 1)
        sources = [
            Ref("i", own.get("index", int), size, None if peer == rank else peer)
            for own in entry.records("inputs")
            for peer in [own.get("rank", int)]
        ]
        op = ExpectOp.of(Ref("o", entry.get("index", int), size), sources)
        op.location = location_attr(entry.place)
        ranks[rank].add_expectation(op)


def _unlisted_groups(program: ProgramOp, listed: list[list[Group]]) -> Iterator[Finding]:
    for number, (rank, groups) in enumerate(zip(program.ranks, listed)):
        for peer in {member for _, members in groups for member in members}:
            ours, theirs = (
                [(b, set(members)) for b, members in own if {number, peer} <= set(members)]
                for own in (groups, listed[peer])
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
                set_steps(block, _BlockReader(tables, notes, reductions).ops(entry))
            except CompileError as error:
                where = f"in block {len(rank.blocks) - 1} of rank {number}"
                raise CompileError(f"{error.message}, {where}", error.location) from None
            block.location = location_attr(entry.place)
            for what, table in zip(("channels", "remote buffers"), tables):
                if (most := max(map(len, table.values()))) > MOST_TABLE_ENTRIES:
                    message = f"the block lists {most} {what} of a type, but MSCCL++ allows "
                    notes.append(Finding("limit", f"{message}{MOST_TABLE_ENTRIES}", [block]))
    if reductions or program.collective.data in REDUCING:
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
        for op in steps.all_steps(rank):
            for ref in op.refs if isinstance(op, steps.DataOp) else ():
                for owner in ref.owners(number) if ref.buffer == "s" else ():
                    if 0 <= owner < len(ranks) and ref.first + ref.size <= limits[owner]:
                        ends[owner] = max(ends[owner], ref.first + ref.size)
    for rank, end in zip(ranks, ends):
        rank.set_lengths("s", rank.lengths("s")[:1] * end)


def _read(plan: Record) -> Read:
    gpus = plan.records("gpus")
    if old := [key for gpu in gpus for key in _OLD_KEYS if key in gpu]:
        raise plan.refusal(
            f'this plan is in the format of MSCCL++ before v0.8 (it has "{old[0]}"), which no '
            "longer loads; generate it again with v0.8 or later"
        )
    if not 1 <= len(gpus) <= MOST_RANKS:
        raise plan.refusal(f"a plan can have 1 to {MOST_RANKS} ranks, not {len(gpus)}")
    ours = plan.get("meshwright", Record, Record({}, plan.place))
    if (version := ours.get("version", int, FORMAT_VERSION)) > FORMAT_VERSION:
        raise ours.refusal(f"version {version} is from a later release of Meshwright")
    label = plan.get("collective", str)
    is_named = label in NAMED_COLLECTIVES
    collective = label if is_named else ours.word("collective", COLLECTIVES, "custom")
    try:
        dtype = dtype_named(ours.get("dtype", str)) if "dtype" in ours else np.dtype(np.float32)
    except ValueError as error:
        raise ours.refusal(str(error)) from None
    name, place = plan.get("name", str), location_attr(plan.place)
    if not (name + label).isprintable():
        raise plan.refusal('"name" and "collective" must be printable text')
    program = new_program(name, collective, dtype, place, **_settings(plan, ours))
    if not is_named and label != "custom":
        program.attributes[LABEL] = StringAttr(label)
    is_sized = type(ours.fields.get("chunk_elements")) is int
    length = ours.number("chunk_elements", 1, 2**62) if is_sized else ANY_LENGTH
    notes = _read_ranks(program, gpus, length)
    _add_expectations(program, ours)
    if collective == "custom" and "expect" not in ours:
        for meant in difflib.get_close_matches(label.lower(), NAMED_COLLECTIVES, 1, 0.85):
            message = f'{shown(label)} has no postcondition to prove; did you mean "{meant}"?'
            notes.append(Finding("unchecked", message, [program]))
    if program.packets is not None:
        _widen_scratch(program)
    verify_tree(program)
    return Read(program, notes)


def read_plans(text: str, name: str) -> list[Read]:
    """Of a plan, or of an array of them. `name` is the file's."""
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
