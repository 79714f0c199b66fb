"""Chunk programs: their proof, their native code and their JSON."""

import json

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from plan_executor import execute

import meshwright as mw
from meshwright.dialects import chunk
from meshwright.lowering.chunk.prove import prove
from meshwright.targets.plan import to_plans

MOVES = {
    "allreduce": ("P[sum]", "R"),
    "reducescatter": ("P[sum]", "S[0]"),
    "allgather": ("S[0]", "R"),
    "alltoall": ("S[0]", "S[1]"),
}


def lowered(source, target, mesh, x):
    return mw.jit(
        lambda x: x, mesh=mw.Mesh(mesh), in_placements=[source], out_placements=target
    ).lower(x)


@pytest.mark.parametrize("ranks", [2, 3, 9, 18])
@pytest.mark.parametrize("collective", MOVES)
def test_exported_plans_compute_their_collective(collective, ranks):
    (plan,) = json.loads(json.dumps(lowered(*MOVES[collective], ranks, floats(19, 7)).plans()))
    assert (plan["collective"], len(plan["gpus"])) == (collective, ranks)
    assert plan["meshwright"]["chunk_elements"] * 4 % plan["buffer_alignment"] == 0
    inputs = (
        np.random.default_rng(0).integers(0, 99, (ranks, plan["gpus"][0]["input_chunks"], 4)) * 1.0
    )
    expected = {
        "allreduce": lambda: np.stack([inputs.sum(0)] * ranks),
        "reducescatter": lambda: inputs.sum(0)[:, None],
        "allgather": lambda: np.stack([inputs[:, 0]] * ranks),
        "alltoall": lambda: inputs.swapaxes(0, 1),
    }[collective]()
    for seed in range(3):
        np.testing.assert_array_equal(execute(plan, inputs, seed), expected)


def test_an_exchange_exports_only_the_transfers_it_needs():
    (plan,) = lowered("S[0], S[1]", "S[1], S[0]", (2, 2), floats(4, 4)).plans()
    outputs = execute(plan, np.arange(16.0).reshape(4, 4, 1), seed=0)
    assert plan["collective"] == "custom"
    assert np.argwhere(~np.isnan(outputs[..., 0])).tolist() == [[1, 2], [2, 1]]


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
    inputs = np.arange(16.0).reshape(2, 2, 4)
    np.testing.assert_array_equal(execute(plan, inputs, seed=0), [inputs.sum(0)] * 2)
