"""Plans with one seeded mistake, and the sound plans that they are made from."""

import copy

from plan_executor import all_ops

import meshwright as mw

TWO_NODES = {"ranks_per_node": 2}


def pipelined():
    program = mw.ChunkProgram("pipelined", "allreduce", 2, in_place=True)
    with program.pipeline(32):
        for rank, peer in (program.ranks, program.ranks[::-1]):
            rank.input[peer.number].put(peer.scratch()[0], block=0)
        for rank, peer in (program.ranks, program.ranks[::-1]):
            total = rank.input[rank.number].reduce(rank.scratch()[0], block=1)
            total.put(peer.output[rank.number], block=1)
    return program.plan()


def grouped():
    program = mw.ChunkProgram("grouped", "allgather", 2, chunks=2)
    for rank, peer in (program.ranks, program.ranks[::-1]):
        part = slice(2 * rank.number, 2 * rank.number + 2)
        rank.input[:].copy(rank.output[part], block=(0, 1))
        rank.barrier((0, 1, 2))
        rank.output[part].put(peer.output[part], block=(1, 2))
    return program.plan()


def pulled():
    program = mw.ChunkProgram("pulled", "allgather", 3, in_place=True)
    for rank in program.ranks:
        for peer in program.ranks:
            if peer is not rank:
                rank.output[peer.number].get(peer.output[peer.number], block=peer.number % 2)
    return program.plan()


SOUND = {
    "ring": lambda: mw.Plan.make("allreduce", 3, "ring", in_place=True),
    "all-pairs": lambda: mw.Plan.make("alltoall", 3, "all-pairs", in_place=True),
    "instances": lambda: mw.Plan.make("reducescatter", 2, "ring", instances=2),
    "halving": lambda: mw.Plan.make("reducescatter", 3, "halving-doubling"),
    "tree": lambda: mw.Plan.make("allreduce", 3, "tree"),
    "packet": lambda: mw.Plan.make("allreduce", 3, "packet", in_place=True),
    "packet ports": lambda: mw.Plan.make("broadcast", 3, "packet", topology=TWO_NODES),
    "switch": lambda: mw.Plan.make("allreduce", 3, "switch"),
    "two-level": lambda: mw.Plan.make("allreduce", 4, "two-level", topology=TWO_NODES),
    "pipelined": pipelined,
    "grouped": grouped,
    "pulled": pulled,
}


def mutant(plan, rng):
    """Drops or moves an op, shifts an index or changes a peer, on one rank or alike on all."""
    plan, seed = copy.deepcopy(plan), rng.random()
    for gpu in plan["gpus"] if rng.random() < 0.5 else [rng.choice(plan["gpus"])]:
        rng.seed(seed)
        block = rng.choice(gpu["threadblocks"])
        holders = [holder for holder in (block, *block["ops"]) if holder.get("ops")]
        refs = [r for op in all_ops(block) for r in op.get("src_buff", []) + op.get("dst_buff", [])]
        kind = rng.choice(("drop", "drop", "move", "move", "shift", "peer"))
        if kind in ("drop", "move") and holders:
            ops = rng.choice(holders)["ops"]
            op = ops.pop(at := rng.randrange(len(ops)))
            if kind == "move":
                ops.insert(max(at + rng.choice((-3, -2, -1, 1, 2, 3)), 0), op)
        elif kind == "shift" and refs:
            rng.choice(refs)["index"] += rng.choice((-1, 1))
        elif gpu["remote_buffers"] and rng.random() < 0.5:
            rng.choice(gpu["remote_buffers"])["rank"] = rng.randrange(len(plan["gpus"]))
        elif peers := [
            channel["connected_to"] for channel in gpu["channels"] if "connected_to" in channel
        ]:
            connected = rng.choice(peers)
            connected[rng.randrange(len(connected))] = rng.randrange(len(plan["gpus"]))
    return plan
