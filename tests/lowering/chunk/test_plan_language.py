"""The chunk language, and the passes that its programs go through."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
from checking import slow
from plan_executor import all_ops, check_executed, execute

import meshwright as mw


def op_names(plan, rank=0):
    return [[op["name"] for op in all_ops(b)] for b in plan.to_dict()["gpus"][rank]["threadblocks"]]


def pairs(program):
    return program.ranks, program.ranks[::-1]


class RandomProgram:
    """Moves chunks at random, and the same in NumPy, one op after another."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.program = mw.ChunkProgram(
            "random",
            "custom",
            rng.randint(1, 4),
            chunks=(3, 3),
            in_place=rng.random() < 0.3,
            instances=rng.choice((1, 1, 2)),
            topology={"ranks_per_node": rng.choice((1, 2, 4, 4))},
        )
        self.style = rng.choice(("plain", "plain", "packets", "groups", "pipelines"))
        self.sums = {}
        """For each written chunk, how often it counts each input chunk."""
        for rank in self.program.ranks:
            for index, chunk in enumerate(rank.input):
                self.sums[chunk] = np.eye(12, dtype=int)[3 * rank.number + index]
        for _ in range(3):
            is_looped = self.style == "pipelines" and rng.random() < 0.6
            with self.program.pipeline(rng.choice((16, 32))) if is_looped else nullcontext():
                for _ in range(rng.randint(1, 5)):
                    self.step(1 if is_looped else rng.choice((1, 1, 2)))
        for rank in self.program.ranks:
            for chunk in rank.output:
                if chunk not in self.sums:
                    self.store([rank.input[0]], [rank.input[0].copy(chunk)])

    def pick(self, rank, size, is_read):
        for _ in range(20):
            buffers = (rank.input, rank.output, rank.scratch())
            first = self.rng.randint(0, 3 - size)
            chunks = self.rng.choice(buffers)[first : first + size]
            if not is_read or all(chunk in self.sums for chunk in chunks.split(size)):
                return chunks
        return rank.input[:size]

    def store(self, sources, targets):
        size = sources[0].size
        columns = zip(*(source.split(size) for source in sources))
        totals = [sum(self.sums[chunk] for chunk in column) for column in columns]
        for target in targets:
            self.sums.update(zip(target.split(size), totals))

    def step(self, size):
        rng, ranks = self.rng, self.program.ranks
        here = rng.choice(ranks)
        block = (
            rng.sample(range(3), rng.randint(1, 3)) if self.style == "groups" else rng.randrange(3)
        )
        sources = [
            self.pick(r, size, True) for r in (here, *rng.choices(ranks, k=rng.randint(0, 3)))
        ]
        targets = [
            self.pick(r, size, False) for r in (here, *rng.choices(ranks, k=rng.randint(0, 2)))
        ]
        everything = [*sources, *targets]
        is_shifted = any(
            a.buffer is b.buffer and 0 < abs(a.first - b.first) < size
            for a in everything
            for b in targets
        )
        if is_shifted or len(set(targets)) < len(targets):
            return
        if len(sources) > 1:
            sources[0].reduce(*sources[1:], out=targets[0], also=targets[1:], block=block)
            self.store(sources, targets)
            return
        source, target = sources[0], targets[-1]
        if self.style == "packets":
            inbox = ranks[target.rank].packets()
            packets = inbox[len(inbox) : len(inbox) + size]
            (source.copy if target.rank == source.rank else source.put)(packets, block)
            packets.copy(target, rng.randrange(3))
        else:
            (source.copy if target.rank == source.rank else source.put)(target, block)
        self.store([source], [target])

    def expected(self, inputs):
        chunks = inputs.reshape(3 * len(inputs), -1)
        counts = [self.sums[chunk][: len(chunks)] for r in self.program.ranks for chunk in r.output]
        return (np.array(counts) @ chunks).reshape(len(inputs), -1)


def check_random_program(seed, runs_natively):
    made = RandomProgram(seed)
    plan = made.program.plan()
    inputs = np.random.default_rng(seed).integers(0, 99, (3, plan.ranks, 30)).astype(float)
    expected = list(map(made.expected, inputs))
    for schedule in range(3):
        np.testing.assert_array_equal(execute(plan.to_dict(), inputs, schedule), expected)
    if runs_natively:
        np.testing.assert_array_equal(plan.run(inputs[0]), expected[0])


@pytest.mark.parametrize("seed", [*range(20), *map(slow, range(20, 40))])
def test_a_program_without_synchronisation_acts_in_its_written_order(seed):
    check_random_program(seed, runs_natively=seed % 3 == 0)


def test_steps_fuse_into_one_op():
    program = mw.ChunkProgram("fused", "allreduce", 3, in_place=True)
    for rank in program.ranks:
        chunk, peers = rank.input[rank.number], [p for p in program.ranks if p is not rank]
        for peer in peers:
            chunk.reduce(peer.input[rank.number])
        assert chunk.holds == [tuple((sender, rank.number) for sender in range(3))]
        for peer in peers:
            chunk.put(peer.output[rank.number])
    plan = program.plan()
    assert op_names(plan) == [["rlxsignal", "rlxwait", "nop", "rres", "nop", "signal", "wait"]]
    assert op_names(program.plan(optimize=False))[0].count("rre") == 2
    check_executed(plan.to_dict(), range(4))


def gather_by_hand(with_closing):
    program = mw.ChunkProgram("by_hand", "allgather", 2, in_place=True)
    for rank, peer in pairs(program):
        rank.signal(peer)
        rank.wait(peer)
        rank.barrier([0])
        sent = rank.input[0].put(peer.output[rank.number])
        for _ in range(2 * with_closing):
            rank.barrier([0])
            rank.input[0].signal(sent)
            rank.input[0].wait(sent)
    return program


def test_synchronisation_by_hand_is_kept_pruned_or_completed():
    assert len(op_names(gather_by_hand(True).plan(optimize=False))[0]) == 10
    needed = [["signal", "wait", "nop", "put", "nop", "signal", "wait"]]
    assert op_names(gather_by_hand(True).plan()) == needed
    assert op_names(gather_by_hand(False).plan()) == needed
    with pytest.raises(mw.CompileError, match=r"test_plan_language.py:\d+:1: error: edge"):
        gather_by_hand(False).plan(synchronize=False)
    (finding,) = gather_by_hand(False).plan(synchronize=False, check=False).check()
    assert finding.name == "edge"


def test_a_port_by_hand():
    program = mw.ChunkProgram("ports", "sendrecv", 2)
    for rank, peer in pairs(program):
        rank.signal(peer, port=True)
        rank.wait(peer, port=True)
        rank.input[0].put(peer.output[0], port=True)
        rank.signal(peer, port=True)
        rank.flush(peer)
        rank.wait(peer, port=True)
    plan = program.plan(synchronize=False)
    assert op_names(plan) == [["signal", "wait", "pwsf", "wait"]]
    check_executed(plan.to_dict(), range(4))


@pytest.mark.parametrize("stated", [0, 1])
def test_a_custom_collective_states_its_postcondition(stated):
    program = mw.ChunkProgram("prefix", "custom", 2, chunks=(2, 1), instances=2)
    first, second = program.ranks
    first.input[1].copy(first.output[0]).expect(first.input[1])
    total = second.input[0].reduce(first.input[1], out=second.output[0])
    total.expect(second.input[0], first.input[stated])
    if not stated:
        with pytest.raises(
            mw.CompileError, match=r"ends with i\[1\] of rank 0 \+ i\[0\] of rank 1"
        ):
            program.plan()
        return
    written = program.plan().to_dict()
    assert mw.Plan.load(written).run([[1, 2, 3, 4], [10, 20, 30, 40]]).tolist() == [
        [3, 4],
        [13, 24],
    ]
    written["meshwright"]["expect"][0]["inputs"][0]["index"] = 0
    assert [finding.name for finding in mw.Plan.load(written).check()] == ["wrong"]


def test_a_contribution_counted_twice_is_wrong():
    program = mw.ChunkProgram("twice", "reducescatter", 2)
    for rank, peer in pairs(program):
        other = peer.input[rank.number]
        rank.input[rank.number].reduce(other, other, out=rank.output[0])
    with pytest.raises(mw.CompileError, match=r"i\[0\] of rank 1 \+ i\[0\] of rank 1, not"):
        program.plan()


def test_the_settings_reach_the_plan():
    options = {"threads": 256, "sizes": (64, 4096), "double_scratch": True, "protocol": "LL"}
    program = mw.ChunkProgram("mine", "allgather", 1, chunks=4, **options)
    (rank,) = program.ranks
    low, high = rank.input[:].split(2)
    high.group(low).copy(rank.scratch("a")[1:5]).copy(rank.scratch("b")[:4]).copy(rank.output[:])
    plan = program.plan().to_dict()
    keys = "name num_threads_per_block min_message_size max_message_size use_double_scratch_buffer"
    assert [plan[key] for key in keys.split()] == ["mine", 256, 64, 4096, True]
    assert (plan["protocol"], plan["gpus"][0]["scratch_chunks"]) == ("LL", 9)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a, b: a.input[2], "not a range of the 2 chunks"),
        (lambda a, b: a.input[0].put(a.output[0]), "on another rank"),
        (lambda a, b: a.input[0].copy(b.output[0]), "to be on rank 0"),
        (lambda a, b: a.input[:].put(b.output[0]), "differ in size"),
        (lambda a, b: a.input[:].split(3), "3 equal parts"),
        (lambda a, b: a.input[0].group(a.output[1]), "not neighbours"),
        (lambda a, b: a.signal(a), "has no peer 0"),
        (lambda a, b: (a.wait(b), a.program.plan()), "deadlock"),
        (lambda a, b: (a.scratch()[0].copy(a.output[0]), a.program.plan()), "not written"),
    ],
)
def test_a_mistake_is_refused_at_its_line(mistake, message):
    with pytest.raises(mw.CompileError, match=rf"test_plan_language.py:\d+:1: error: .*{message}"):
        mistake(*mw.ChunkProgram("wrong", "allreduce", 2).ranks)
