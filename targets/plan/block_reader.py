"""Reads the ops of one thread block of an MSCCL++ plan, as its executor would understand them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from xdsl.dialects.builtin import UnitAttr

from ...dialects.chunk import steps
from ...dialects.chunk.builder import new_pipeline
from ...dialects.chunk.ops import StepOp
from ...dialects.chunk.refs import BUFFERS, PACKETS, LinksAttr, Ref
from ...dialects.support.building import location_attr
from ...dialects.support.syntax import NumbersAttr, WordAttr
from ...lowering.chunk.findings import Finding
from .located_json import Record, shown
from .writer import ACCESS_TYPES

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


class BlockTables(NamedTuple):
    """The channels and remote buffers that the block's ops name by index, by type of channel."""

    channels: dict[str, list[Any]]
    buffers: dict[str, list[tuple[int, str]]]


class BlockReader:
    """Adds to `notes` what the executor would misread, and to `reductions` an op of each kind."""

    def __init__(
        self, tables: BlockTables, notes: list[Finding], reductions: dict[str, StepOp]
    ) -> None:
        self.tables, self.notes, self.reductions = tables, notes, reductions
        self._pending: list[tuple[str, str]] = []  # Notes on the op that is being read.

    def _channels(self, op: Record, kind: str) -> list[Any]:
        what = f"{kind} channels in the block"
        return op.pick_all("channel_ids", self.tables.channels[kind], what)

    def _ref(self, entry: Record, letter: str, kind: str, name: str) -> Ref:
        key = {"l": "type", "r": "buffer_id", "g": "switch_channel_id"}[letter.lower()]
        if key not in entry:
            raise entry.refusal(f'Q12: {name} would misread this reference, which needs "{key}"')
        if key == "type":
            peer, buffer = None, entry.word(key, BUFFERS)
        elif key == "switch_channel_id":
            table, what = self.tables.channels["switch"], "switch channels in the block"
            buffer, peer = entry.pick(key, table, what)
        elif kind in ACCESS_TYPES:
            table, what = self.tables.buffers[kind], f"remote buffers for {kind} in the block"
            peer, buffer = entry.pick(key, table, what)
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
        kinds = ("port",) if name == "flush" else (*ACCESS_TYPES, "switch")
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

    def _read_op(self, op: Record, is_nested: bool) -> Iterator[StepOp]:
        name = op.get("name", str)
        if (name, False) in _FORMS:
            kinds = (*ACCESS_TYPES, "switch", "none")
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
            for op in list(self._read_op(entry, is_nested)):
                op.location = location_attr(entry.place)
                self.notes += [Finding(*note, [op]) for note in self._pending]
                self._pending.clear()
                if isinstance(op, steps.ReduceOp | steps.GroupReduceOp):
                    kind = entry.word("reduce_op", ("sum", "min", "max"), "sum")
                    self.reductions.setdefault(kind, op)
                ops.append(op)
        return ops
