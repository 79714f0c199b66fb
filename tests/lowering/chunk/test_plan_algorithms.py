"""Every algorithm is proved, portable, and right in an independent executor and on threads."""

import numpy as np
import pytest
from checking import slow
from plan_executor import by_definition, check_executed, execute

import meshwright as mw
from meshwright.lowering.chunk.algorithms import ALGORITHMS

PARTED = ("allreduce", "allgather", "reducescatter")
SUITED = [(name, kind) for name, algorithm in ALGORITHMS.items() for kind in algorithm.collectives]


def portable(collective, ranks, algorithm, **options):
    plan = mw.Plan.make(collective, ranks, algorithm, **options)
    assert plan.check() == []
    return plan.to_dict()


@pytest.mark.parametrize(("algorithm", "collective"), SUITED)
@pytest.mark.parametrize("counts", [(1, 2, 3, 4, 5, 9), slow((6, 7, 8, 16))], ids=str)
def test_any_rank_count_in_place_or_not(algorithm, collective, counts):
    for ranks in counts:
        for in_place in (False, True)[: 2 - (collective == "sendrecv")]:
            if ranks <= {"two-level": 2, "ring": collective == "sendrecv"}.get(algorithm, 0):
                continue
            options = {"root": ranks // 2} if collective in ("broadcast", "scatter") else {}
            options |= {"topology": {"ranks_per_node": 2}} if algorithm == "two-level" else {}
            plan = portable(collective, ranks, algorithm, in_place=in_place, **options)
            if ranks in (1, 2, 3, 5):
                check_executed(plan, [ranks], cells=2)


@pytest.mark.parametrize(("algorithm", "collective"), [x for x in SUITED if x[0] != "switch"])
def test_across_nodes(algorithm, collective):
    for in_place in (False, collective != "sendrecv"):
        options = {"topology": {"ranks_per_node": 2}, "in_place": in_place}
        plan = portable(collective, 5, algorithm, **options)
        assert "port" in str([gpu["channels"] for gpu in plan["gpus"]])
        check_executed(plan, cells=2)


@pytest.mark.parametrize(
    ("algorithm", "collective"),
    [
        ("all-pairs", "allreduce"),
        *(slow("all-pairs", kind) for kind in ("allgather", "reducescatter", "alltoall")),
        *(slow(name, kind) for name in ("ring", "halving-doubling") for kind in PARTED),
    ],
)
def test_64_ranks(algorithm, collective):
    assert len(portable(collective, 64, algorithm)["gpus"]) == 64


@pytest.mark.parametrize("collective", PARTED)
@pytest.mark.parametrize(("nodes", "each"), [(2, 4), slow(8, 8)])
def test_two_levels(collective, nodes, each):
    plan = portable(collective, nodes * each, "two-level", topology={"ranks_per_node": each})
    if nodes == 2:
        check_executed(plan, cells=1)


@pytest.mark.parametrize(
    ("algorithm", "ranks"), [("ring", 9), ("all-pairs", 11), ("packet", 11), ("switch", 18)]
)
def test_what_is_split_to_fit_the_executor_still_runs(algorithm, ranks):
    plan = portable("allreduce", ranks, algorithm, in_place=True)
    assert len(plan["gpus"][0]["threadblocks"]) > 1
    check_executed(plan, cells=1, launches=2)


@pytest.mark.parametrize("replication", ["interleaved", "duplicated"])
@pytest.mark.parametrize(("algorithm", "collective"), [x for x in SUITED if x[1] in PARTED])
def test_instances(algorithm, collective, replication):
    options = {"topology": {"ranks_per_node": 2}} if algorithm == "two-level" else {}
    options |= {"instances": 2, "replication": replication, "in_place": len(collective) > 9}
    plan = portable(collective, 3, algorithm, **options)
    assert len(plan["gpus"][0]["threadblocks"]) % 2 == 0
    check_executed(plan, cells=1)


@pytest.mark.parametrize(("algorithm", "collective"), SUITED)
def test_on_threads(algorithm, collective):
    options = {"topology": {"ranks_per_node": 2}} if algorithm == "two-level" else {}
    in_place = collective != "sendrecv" and len(algorithm + collective) % 2 == 0
    plan = mw.Plan.make(collective, 3, algorithm, in_place=in_place, **options)
    inputs = np.random.default_rng(0).integers(0, 999, (3, 21), np.int32)
    kept = inputs.copy()
    np.testing.assert_array_equal(plan.run(inputs), by_definition(collective, kept))
    np.testing.assert_array_equal(inputs, kept)


def test_an_exchange_moves_only_its_pairs():
    plan = mw.Plan.make("exchange", 3, pairs=[(0, 1), (2, 1), (2, 2)]).to_dict()
    inputs = np.arange(9.0).reshape(1, 3, 3)
    (outputs,) = execute(plan, inputs, seed=0)
    assert {(*at,): outputs[*at] for at in np.argwhere(~np.isnan(outputs))} == {
        (1, 0): 1,
        (1, 2): 7,
        (2, 2): 8,
    }
    assert mw.Plan.load(plan).run(inputs[0]).tolist() == np.nan_to_num(outputs).tolist()


@pytest.mark.parametrize(
    ("topology", "ranks", "size", "expected"),
    [
        (None, 8, 1 << 10, "packet"),
        (None, 8, 1 << 28, "all_pairs"),
        ({"switch": {}}, 8, 1 << 28, "switch"),
        ({"ranks_per_node": 4}, 8, 1 << 28, "two_level"),
    ],
)
def test_the_model_chooses(topology, ranks, size, expected):
    chosen = mw.Plan.make("allreduce", ranks, topology=topology, message_bytes=size)
    assert expected in chosen.name
    ring = mw.Plan.make("allreduce", ranks, "ring", topology=topology)
    assert chosen.seconds(size, topology) < ring.seconds(size, topology)


def test_the_model_gives_a_ring_its_known_cost():
    topology = {
        "local": {"latency_us": 0, "bandwidth_gb_s": 1e6},
        "memory": {"latency_us": 0, "bandwidth_gb_s": 1},
    }
    seconds = mw.Plan.make("allreduce", 5, "ring").seconds(10**9, topology)
    assert seconds == pytest.approx(2 * 4 / 5)


@pytest.mark.parametrize(
    ("arguments", "options", "reason"),
    [
        (("alltoall", 4, "ring"), {}, "but not alltoall"),
        (("allreduce", 4, "rnig"), {}, "there is no algorithm"),
        (("allreduce", 4, "two-level"), {}, "two or more nodes"),
        (("allreduce", 4, "switch"), {"topology": {"ranks_per_node": 2}}, "across nodes"),
        (("sendrecv", 1), {}, "two or more ranks"),
        (("allreduce", 200), {}, "can span 128 ranks"),
        (("broadcast", 4), {"root": 4}, "one of the ranks"),
        (("exchange", 4), {"pairs": [(0, 4)]}, "among the 4 ranks"),
    ],
)
def test_what_cannot_be_made_says_why(arguments, options, reason):
    with pytest.raises(ValueError, match=reason):
        mw.Plan.make(*arguments, **options)


def test_a_limit_that_cannot_be_met_is_named():
    plan = mw.Plan.make("allgather", 2, "all-pairs", threads=2048)
    with pytest.raises(mw.CompileError, match=r"limit: MSCCL\+\+ allows 1024 threads"):
        plan.to_dict()
