"""The plans of whole programs: their choice, their native code, their JSON and manifest."""

import json
import re

import numpy as np
import pytest
from checking import assert_same, floats, parse, received_by, run
from plan_executor import check_executed, execute

import meshwright as mw
from meshwright.dialects.chunk import ops as chunk
from meshwright.lowering.chunk.prove import prove
from meshwright.targets.plan.writer import to_plans

MOVES = {
    "allreduce": ("P[sum]", "R"),
    "reducescatter": ("P[sum]", "S[0]"),
    "allgather": ("S[0]", "R"),
    "alltoall": ("S[0]", "S[1]"),
}


def moving(source, target, mesh, **options):
    return mw.jit(
        lambda x: x, mesh=mw.Mesh(mesh), in_placements=[source], out_placements=target, **options
    )


def lowered(source, target, mesh, x):
    return moving(source, target, mesh).lower(x)


@pytest.mark.parametrize("ranks", [2, 3, 9, 18])
@pytest.mark.parametrize("collective", MOVES)
def test_exported_plans_compute_their_collective(collective, ranks):
    (plan,) = json.loads(json.dumps(lowered(*MOVES[collective], ranks, floats(19, 7)).plans()))
    assert (plan["collective"], len(plan["gpus"])) == (collective, ranks)
    assert plan["meshwright"]["chunk_elements"] * 4 % plan["buffer_alignment"] == 0
    check_executed(plan, cells=1, launches=2)


def test_an_exchange_exports_only_the_transfers_it_needs():
    (plan,) = lowered("S[0], S[1]", "S[1], S[0]", (2, 2), floats(4, 4)).plans()
    (outputs,) = execute(plan, np.arange(16.0).reshape(1, 4, 4), seed=0)
    assert plan["collective"] == "custom"
    assert np.argwhere(~np.isnan(outputs)).tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize("collective", MOVES)
def test_ranks_with_several_blocks_run_natively(collective):
    x = floats(23, 11)
    assert_same(run(parse(lowered(*MOVES[collective], 11, x).ir("chunk")), [x]), [x])


@pytest.mark.parametrize(
    ("source", "dtype", "reason"),
    [("P[max]", np.float32, "cannot run max"), ("P[sum]", np.float64, "cannot sum float64")],
)
def test_what_the_executor_would_run_wrongly_is_refused(source, dtype, reason):
    with pytest.raises(mw.CompileError, match=rf"test_plans.py.*{reason}"):
        lowered(source, "R", 2, floats(8, dtype=dtype)).plans()


@pytest.mark.parametrize("collective", MOVES)
def test_the_proof_misses_no_dropped_op(collective):
    module = parse(lowered(*MOVES[collective], 3, floats(6, 6)).ir("chunk"))
    (program,) = (op for op in module.ops if isinstance(op, chunk.ProgramOp))
    prove(program)
    steps = [position for position, op in enumerate(program.walk()) if isinstance(op, chunk.StepOp)]
    assert len(steps) >= 21
    for position in steps:
        mutant = program.clone()
        victim = list(mutant.walk())[position]
        victim.detach()
        with pytest.raises(mw.CompileError):
            prove(mutant)


def crossed_blocks(rank):
    """Each rank's first block waits for its second, through the peer and a barrier."""
    return f"""
  chunk.rank {rank} input [3, 2] output [3, 2] scratch [3, 2] {{
    chunk.block {{
      chunk.wait [{1 - rank}]
      chunk.sync
      chunk.get i[0:2] on {1 - rank} -> s[0:2]
      chunk.barrier
      chunk.wait [{1 - rank}]
    }}
    chunk.block {{
      chunk.signal [{1 - rank}]
      chunk.barrier
      chunk.signal [{1 - rank}]
      chunk.reduce i[0:2], s[0:2] -> o[0:2]
    }}
  }}"""


CROSSED = f"""
dist.mesh @m [2]
chunk.program @sum allreduce f32 reduce sum {{{crossed_blocks(0)}{crossed_blocks(1)}
}}
func.func @main(%x: !kernel.buffer<5xf32>) -> !kernel.buffer<5xf32> attributes {{dist.signature =
    (!dist.tensor<10xf32, @m, "S[0]">) -> !dist.tensor<5xf32, @m, "R">}} {{
  %y = kernel.alloc : !kernel.buffer<5xf32>
  %s = kernel.alloc : !kernel.buffer<5xf32>
  chunk.launch @sum(%x, %y, %s) over @m [0]
  func.return %y : !kernel.buffer<5xf32>
}}
"""


def test_blocks_that_would_deadlock_one_after_another_are_interleaved():
    x = floats(10)
    assert_same(run(parse(CROSSED), [x]), [x[:5] + x[5:]])
    (plan,) = to_plans(parse(CROSSED))
    check_executed(plan, range(4))


def algorithms(low):
    return re.findall(r'algorithm = "([\w-]+)"', low.ir("chunk"))


@pytest.mark.parametrize("collective", MOVES)
@pytest.mark.parametrize("topology", [{"switch": {}}, {"ranks_per_node": 2}])
def test_a_topology_chooses_by_size_and_keeps_the_result(collective, topology):
    f = moving(*MOVES[collective], 4, topology=topology)
    for x in (floats(7, 5), floats(1801, 1203), floats(3, 2)):
        assert_same(f(x), x)
    small, large = (algorithms(f.lower(floats(n, n))) for n in (8, 2048))
    assert small == ["packet"] != large
    (plan,) = f.lower(floats(2048, 2048)).plans()
    check_executed(plan)


def test_groups_that_lie_differently_on_the_nodes_share_a_plan():
    f = moving("R, P[sum]", "R, R", (2, 3), topology={"ranks_per_node": 2})
    (plan,) = f.lower(floats(9)).plans()
    assert plan["meshwright"]["nodes"] == [0, 1, 2]
    assert_same(f(floats(9)), floats(9))


@pytest.mark.parametrize("collective", MOVES)
def test_a_users_plan_replaces_the_choice_within_its_sizes(collective, tmp_path):
    options = {"in_place": True, "instances": 2, "sizes": (0, 4096), "threads": 96}
    mw.Plan.make(collective, 3, "packet", **options).save(path := tmp_path / "plan.json")
    unfit = mw.Plan.make(collective, 4, "all-pairs", threads=32)
    f = moving(*MOVES[collective], 3, plans=[unfit, path])
    for x, threads in ((floats(7, 5), 96), (floats(70, 50), 1024), (floats(2, 1, dtype="i4"), 96)):
        assert_same(f(x), x)
        assert [plan["num_threads_per_block"] for plan in f.lower(x).plans()] == [threads]
    assert_same(run(parse(f.lower(floats(7, 5)).ir("trace")), [floats(7, 5)]), [floats(7, 5)])


def test_the_users_plan_is_the_one_that_runs():
    def received(**options):
        f = mw.jit(lambda x: x.max(axis=0), mesh=mw.Mesh(4), in_placements=["S[0]"], **options)
        result, counts = received_by(4, f, x := floats(4, 64))
        assert_same(result, x.max(axis=0))
        return counts

    assert received() == [384] * 4
    assert received(plans=[mw.Plan.make("allreduce", 4, "one-shot")]) == [768] * 4


def test_a_faulty_plan_is_never_run():
    plan = mw.Plan.make("allreduce", 2, "ring").to_dict()
    del plan["gpus"][0]["threadblocks"][0]["ops"][0]
    with pytest.raises(mw.CompileError, match="deadlock"):
        moving("P[sum]", "R", 2, plans=[plan])(floats(8))


@pytest.mark.parametrize("plans", [[], [mw.Plan.make("allgather", 3, "ring", instances=2)]])
def test_the_manifest_says_how_to_launch_the_plans(plans):
    f = mw.jit(
        lambda x: x.sum(axis=0),
        mesh=mw.Mesh((2, 3), devices=[5, 4, 3, 2, 1, 0]),
        in_placements=["S[0], S[1]"],
        out_placements="R, R",
        plans=plans,
    )
    low = f.lower(x := floats(2, 17))
    named = {plan["name"]: plan for plan in low.plans()}
    first, second = json.loads(json.dumps(low.manifest()))["launches"]
    assert (first["collective"], second["collective"]) == ("allreduce", "allgather")
    assert "test_plans.py" in first["location"] and first["dtype"] == "float32"
    assert [[m["device"] for m in group] for group in first["groups"]] == [[5, 2], [4, 1], [3, 0]]
    # A caller that knows only the manifest and the plans gets the result.
    pieces = (x[row, 6 * column : 6 * column + 6] for row, column in np.ndindex(2, 3))
    held = dict(zip(range(5, -1, -1), pieces))
    for launch in (first, second):
        for group in launch["groups"]:
            inputs = np.zeros((1, len(group), group[0]["input_bytes"] // 4))
            for row, member in zip(inputs[0], group):
                row[positions(member, "input")] = held[member["device"]]
            for row, member in zip(execute(named[launch["plan"]], inputs, 0)[0], group):
                held[member["device"]] = row[positions(member, "output")]
    assert_same([row.astype(np.float32) for row in held.values()], [x.sum(axis=0)] * 6)


def positions(member, side):
    stride, lengths = member[f"{side}_stride"], member[f"{side}_elements"]
    return [n * stride + offset for n, length in enumerate(lengths) for offset in range(length)]
