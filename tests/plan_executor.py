"""Runs an MSCCL++ JSON plan under a random schedule, knowing only the file format.

It has the executor's limits and quirks. Every thread of every block, every port and every rank's
caller moves on its own, over several launches. A cell of memory stands for 16 bytes.
"""

import math
import random
from collections import Counter, defaultdict, deque

import numpy as np

PACKED = {
    "cpkt": ("-", "p"),
    "upkt": ("p", "-"),
    "ppkt": ("-", "p"),
    "rppkt": ("p", "p"),
    "gstorepkt": ("p", "p"),
    **dict.fromkeys(("repkt", "respkt", "recpkt", "recspkt"), ("-p", "-p")),
}
"""Which sources and targets hold packets. The last mark goes on for the rest of its list."""
PAIRWISE = ("put", "get", "ppkt", "pws", "pwsf")


class Failure(Exception):
    pass


def require(condition, what):
    if not condition:
        raise Failure(what)


def joined(entries, kind, key):
    chosen = (
        entry
        for entry in entries
        if kind in (entry.get("channel_type"), entry.get("access_channel_type"))
    )
    return [item for entry in chosen for item in entry[key]]


def all_ops(holder):
    return [step for op in holder["ops"] for step in (op, *op.get("ops", ()))]


class Block:
    def __init__(self, machine, rank, entry):
        self.machine, self.rank, self.ops = machine, rank, entry["ops"]
        gpu = machine.plan["gpus"][rank]
        self.channels, self.buffers = {}, {}
        for kind in ("memory", "port"):
            peers = joined(gpu["channels"], kind, "connected_to")
            links = [(peer, peers[:n].count(peer), kind) for n, peer in enumerate(peers)]
            self.channels[kind] = [links[n] for n in joined(entry["channels"], kind, "channel_ids")]
            ids = joined(entry.get("remote_buffer_refs", ()), kind, "remote_buffer_ids")
            self.buffers[kind] = [gpu["remote_buffers"][n] for n in ids]
        groups = [
            (group["ranks"], channel["buffer_type"])
            for channel in gpu["channels"]
            for group in channel.get("rank_groups", ())
        ]
        ids = joined(entry["channels"], "switch", "channel_ids")
        self.channels["switch"] = [groups[n] for n in ids]
        ops = all_ops(entry)
        tables = (*self.channels.values(), *self.buffers.values())
        require(len(ops) <= 64 and max(map(len, tables)) <= 16, "a table overflows")
        for key, most in (("channel_ids", 8), ("src_buff", 10), ("dst_buff", 10)):
            require(all(len(op.get(key, ())) <= most for op in ops), "a list overflows")
        lists = (op.get(key, ()) for op in ops for key in ("channel_ids", "semaphore_ids"))
        self.threads = max([3, *map(len, lists)])

    def meet(self, key, count):
        met = self.machine.counters
        goal = (met[key] // count + 1) * count
        met[key] += 1
        yield lambda: met[key] >= goal

    def cells(self, op, ref, is_packed, window):
        """For each cell of the reference: where it lies, on every rank that it names."""
        machine = self.machine
        if "buffer_id" in ref:
            entry = self.buffers[op["channel_type"]][ref["buffer_id"]]
            owners, buffer = [entry["rank"]], entry["type"]
        elif "switch_channel_id" in ref:
            owners, buffer = self.channels["switch"][ref["switch_channel_id"]]
        else:
            owners, buffer = [self.rank], ref["type"]
        span = range(ref["index"] * machine.cells, (ref["index"] + ref["size"]) * machine.cells)
        if group := op.get("tbg_info"):
            span = np.array_split(span, group["tbg_size"])[group["tb_id"]].tolist()
        elif window and not is_packed:
            span = span[window]
        is_shared = "type" not in ref or op.get("channel_type") == "port"
        half = machine.launches[self.rank] % 2 if machine.plan["use_double_scratch_buffer"] else 0
        half *= buffer == "s" and (is_packed or not is_shared)
        # A peer's buffer is found at this rank's own offset.
        name, offset = machine.home(self.rank, buffer)
        return [[(r, name, half, (offset + n) * (1 + is_packed)) for r in owners] for n in span]

    def moves(self, op, window):
        """Lists of sources and of targets, each with its cells and whether it holds packets."""
        name, sources, targets = op["name"], op["src_buff"], op["dst_buff"]
        if name == "get":
            pairs = [
                (s | {"index": t["index"]}, t | {"index": s["index"]})
                for s, t in zip(sources, targets)
            ]
            sources, targets = zip(*pairs)
        elif name in ("put", "ppkt") and op["channel_type"] == "memory":
            sources = [source | {"type": sources[0]["type"]} for source in sources]
        marks = (
            "pp" if (name, op.get("channel_type")) == ("ppkt", "port") else PACKED.get(name, "--")
        )
        sources, targets = (
            [
                (self.cells(op, ref, flag == "p", window), flag == "p")
                for ref, flag in zip(refs, flags)
            ]
            for refs, flags in zip((sources, targets), (mark.ljust(10, mark[-1]) for mark in marks))
        )
        return (
            [([s], [t]) for s, t in zip(sources, targets)]
            if name in PAIRWISE
            else [(sources, targets)]
        )

    def data(self, op, thread, window):
        machine, launch = self.machine, self.machine.launches[self.rank]
        for sources, targets in self.moves(op, window):
            # Packet ops are narrower, so other threads get the same bytes.
            first = (thread + (op["name"] in PACKED)) % self.threads
            for n in range(first, len(sources[0][0]), self.threads):
                total = 0
                for cells, is_packed in sources:
                    for cell in cells[n]:
                        yield machine.arrival(cell, launch) if is_packed else None
                        total += machine.memory[cell][0]
                for cells, is_packed in targets:
                    for cell in cells[n]:
                        yield
                        machine.store(cell, (total, launch if is_packed else None))

    def on_port(self, op, thread, window):
        machine, name, link = self.machine, op["name"], None
        if name == "rppkt":
            ((source,), targets), launch = self.moves(op, window)[0], machine.launches[self.rank]
            for (cell,) in source[0]:
                yield machine.arrival(cell, launch)
            yield from self.meet(self, self.threads)
            moves = [([source], [target]) for target in targets]
        else:
            moves = self.moves(op, window) if name not in ("signal", "rlxsignal", "flush") else []
        count = len(op.get("dst_buff", ())) if name == "flush" else len(op["channel_ids"])
        if thread >= min(count, len(op["channel_ids"])):
            return
        queue = machine.port(link := (self.rank, *self.channels["port"][op["channel_ids"][thread]]))
        if moves:
            ((sources, _),), ((targets, _),) = moves[thread]
            queue.extend((source, target) for (source,), (target,) in zip(sources, targets))
        if name in ("signal", "rlxsignal", "pws", "pwsf"):
            queue.append((link, None))
        if name in ("flush", "pwsf"):
            goal = machine.counters["served", link] + len(queue)
            yield lambda: machine.counters["served", link] >= goal

    def on_counter(self, op, thread):
        counters, name = self.machine.counters, op["name"]
        for number in op.get("semaphore_ids", ())[thread : thread + 1]:
            key = ("semaphore", self.rank, number)
            if name == "sem_acquire":
                yield lambda key=key: counters[key] > 0
            counters[key] += 1 if name == "sem_release" else -1
        for number in op.get("channel_ids", ())[thread : thread + 1]:
            peer, *link = self.channels[op["channel_type"]][number]
            if name.endswith("signal"):
                counters[self.rank, peer, *link] += 1
                continue
            key = (peer, self.rank, *link)
            ticket = counters["tickets", key] = counters["tickets", key] + 1
            yield lambda key=key, ticket=ticket: counters[key] >= ticket

    def run(self, ops, thread, window=None):
        """Yields a condition to wait for, or None."""
        for op in ops:
            name = op["name"]
            yield
            if name == "pipeline":
                unit, chunks = (
                    op["iter_context"]["unit_size"] // 16,
                    op["iter_context"]["num_chunks"],
                )
                for first in range(0, chunks * self.machine.cells, unit):
                    yield from self.run(op["ops"], thread, slice(first, first + unit))
            elif name == "nop":
                yield from self.meet(self, self.threads)
            elif name == "barrier":
                yield from self.meet(self, self.threads)
                if thread == 0:
                    key = ("barrier", self.rank, op["barrier_id"])
                    yield from self.meet(key, op["num_threadblocks"])
                yield from self.meet(self, self.threads)
            elif op.get("channel_type") == "port" and not name.endswith("wait"):
                yield from self.on_port(op, thread, window)
            elif "src_buff" in op:
                yield from self.data(op, thread, window)
            else:
                yield from self.on_counter(op, thread)


class Machine:
    def __init__(self, plan, cells, seed):
        self.plan, self.cells, self.rng = plan, cells, random.Random(seed)
        self.memory = defaultdict(lambda: (math.nan, None))
        self.counters, self.launches, self.ports = Counter(), Counter(), {}
        self.actors = {}
        """What each waits for, and the group whose pace it shares."""
        for rank, gpu in enumerate(plan["gpus"]):
            for number, semaphore in enumerate(gpu["semaphores"]):
                self.counters["semaphore", rank, number] = semaphore["init_value"]

    def home(self, rank, buffer):
        inputs, outputs = (self.plan["gpus"][rank][f"{x}_chunks"] for x in ("input", "output"))
        if not self.plan["inplace"] or buffer == "s":
            return buffer, 0
        count = inputs if buffer == "i" else outputs
        return "io", rank * count * self.cells * (count < max(inputs, outputs))

    def whole(self, rank, buffer):
        name, offset = self.home(rank, buffer)
        count = self.plan["gpus"][rank]["input_chunks" if buffer == "i" else "output_chunks"]
        return [(rank, name, 0, offset + n) for n in range(count * self.cells)]

    def store(self, cell, content):
        rank, name, half, offset = cell
        if name == "s":
            room = self.plan["gpus"][rank]["scratch_chunks"] * self.cells
            require(offset < room * (2 if self.plan["protocol"] == "LL" else 1), "out of bounds")
        else:
            require(self.counters["running", rank], "a buffer is written outside its launch")
            require(cell in self.memory, "out of bounds")
        self.memory[cell] = content
        if content[1] is not None:
            self.memory[rank, name, half, offset + 1] = (math.nan, None)

    def arrival(self, cell, launch):
        return lambda: self.memory[cell][1] == launch

    def port(self, link):
        if link not in self.ports:
            self.ports[link] = deque()
            self.actors[self.proxy(link)] = (None, link)
        return self.ports[link]

    def proxy(self, link):
        queue = self.ports[link]
        while True:
            yield lambda: queue
            source, target = queue[0]
            if target is None:
                self.counters[source] += 1
            else:
                self.store(target, self.memory[source])
            queue.popleft()
            self.counters["served", link] += 1

    def caller(self, rank, inputs, outputs):
        blocks = [Block(self, rank, block) for block in self.plan["gpus"][rank]["threadblocks"]]
        spoilt = dict.fromkeys(self.whole(rank, "i") + self.whole(rank, "o"), (math.nan, None))
        for launch, given in enumerate(inputs):
            self.memory.update(spoilt)
            yield
            self.launches[rank] += 1
            self.counters["running", rank] = 1
            self.memory.update(zip(self.whole(rank, "i"), ((x, None) for x in given[rank])))
            threads = {b.run(b.ops, n): (None, b) for b in blocks for n in range(b.threads)}
            self.actors.update(threads)
            yield lambda threads=threads: self.actors.keys().isdisjoint(threads)
            outputs[launch][rank] = [self.memory[cell][0] for cell in self.whole(rank, "o")]
            self.counters["running", rank] = 0
        self.memory.update(spoilt)

    def run(self):
        """Ranks, blocks and threads each have a pace, so that some fall far behind."""
        rng, paces = self.rng, {}

        def pace(actor):
            group = self.actors[actor][1]
            keys = (actor, group, getattr(group, "rank", group))
            return sum(paces.get(key) or paces.setdefault(key, rng.random()) for key in keys)

        while ready := [a for a, (wanted, _) in self.actors.items() if not wanted or wanted()]:
            if rng.random() < 0.03:
                paces.clear()
            ready.sort(key=pace)
            for actor in ready[: 1 + len(ready) // rng.choice((2, 1000))]:
                wanted, group = self.actors[actor]
                for _ in range(rng.choice((1, 3, 100))):
                    if wanted and not wanted():
                        break
                    if (wanted := next(actor, self)) is self:
                        del self.actors[actor]
                        break
                    self.actors[actor] = (wanted, group)
        require(len(self.actors) == len(self.ports), "deadlock")


def execute(plan, inputs, seed):
    """`inputs[launch, rank]` holds whole chunks. Gives the outputs likewise, or raises Failure."""
    ranks = len(plan["gpus"])
    machine = Machine(plan, inputs.shape[2] // plan["gpus"][0]["input_chunks"], seed)
    outputs = [[None] * ranks for _ in inputs]
    for rank in range(ranks):
        machine.actors[machine.caller(rank, inputs.tolist(), outputs)] = (None, rank)
    machine.run()
    return np.array(outputs)


def by_definition(collective, inputs, root=0):
    """`inputs` has a row for each rank."""
    ranks = len(inputs)
    return {
        "allreduce": lambda: np.tile(inputs.sum(0, inputs.dtype), (ranks, 1)),
        "reducescatter": lambda: inputs.sum(0, inputs.dtype).reshape(ranks, -1),
        "allgather": lambda: np.tile(inputs.ravel(), (ranks, 1)),
        "alltoall": lambda: np.hstack(inputs.reshape(ranks, ranks, -1)),
        "exchange": lambda: np.hstack(inputs.reshape(ranks, ranks, -1)),
        "broadcast": lambda: np.tile(inputs[root], (ranks, 1)),
        "scatter": lambda: inputs[root].reshape(ranks, -1),
        "sendrecv": lambda: np.roll(inputs, 1, axis=0),
    }[collective]()


def check_executed(plan, seeds=(0,), cells=3, launches=3):
    """Raises Failure unless each of these schedules computes the collective."""
    ours, gpus = plan.get("meshwright", plan), plan["gpus"]
    shape = (launches, len(gpus), gpus[0]["input_chunks"] * cells)
    inputs = np.random.default_rng(0).integers(1, 2**30, shape).astype(float)
    expected = [by_definition(ours["collective"], given, ours.get("root")) for given in inputs]
    for seed in seeds:
        require(np.array_equal(execute(plan, inputs, seed), expected), "a wrong result")
