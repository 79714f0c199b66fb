"""Runs an MSCCL++ JSON plan in NumPy under a random schedule, knowing only the file format."""

from collections import Counter

import numpy as np


def _joined(entries, key):
    return [item for entry in entries for item in entry[key]]


def _block(plan, gpu, block, memory, signals, barrier):
    """Yields after each op, and yields False while it is blocked."""
    rank = gpu["id"]
    links = _joined(gpu["channels"], "connected_to")
    peers = [links[channel] for channel in _joined(block["channels"], "channel_ids")]
    remote = [
        gpu["remote_buffers"][i] for i in _joined(block["remote_buffer_refs"], "remote_buffer_ids")
    ]
    assert len(block["ops"]) <= 64 and len(peers) <= 16 and len(remote) <= 16

    def chunks(ref):
        where = remote[ref["buffer_id"]] if "buffer_id" in ref else {**ref, "rank": rank}
        return memory[where["rank"]][where["type"]][ref["index"] :][: ref["size"]]

    for op in block["ops"]:
        name, channels = op["name"], op.get("channel_ids", [])
        sources, targets = (list(map(chunks, op.get(key, []))) for key in ("src_buff", "dst_buff"))
        assert len(channels) <= 8 and len(sources) <= 10 and len(targets) <= 10
        if name == "signal":
            signals.update((rank, peers[channel]) for channel in channels)
        elif name == "wait":
            for link in [(peers[channel], rank) for channel in channels]:
                while not signals[link]:
                    yield False
                signals[link] -= 1
        elif name == "barrier":
            count = op["num_threadblocks"]
            goal = (barrier[rank] // count + 1) * count
            barrier[rank] += 1
            while barrier[rank] < goal:
                yield False
        elif name in ("copy", "put", "get"):
            for source, target in zip(sources, targets, strict=True):
                target[...] = source
        elif name in ("re", "res", "rre", "rres"):
            total = sum(sources)
            for target in targets:
                target[...] = total
        else:
            assert name == "nop"
        yield True


def execute(plan, inputs, seed):
    """`inputs[rank]` has a row per chunk. Gives the outputs likewise."""
    rng, signals, barrier = np.random.default_rng(seed), Counter(), Counter()
    memory = [
        {
            "i": data.copy(),
            **{
                kind[0]: np.full((gpu[f"{kind}_chunks"], data.shape[1]), np.nan)
                for kind in ("output", "scratch")
            },
        }
        for gpu, data in zip(plan["gpus"], inputs, strict=True)
    ]
    running = [
        _block(plan, g, b, memory, signals, barrier)
        for g in plan["gpus"]
        for b in g["threadblocks"]
    ]
    while running:
        moved = False
        for position in rng.permutation(len(running)):
            outcome = next(running[position], None)
            if outcome is None:
                del running[position]
            if moved := outcome is not False:
                break
        assert moved or next((True for block in running if next(block)), False), "deadlock"
    assert not +signals
    return np.array([buffers["o"] for buffers in memory])
