"""Exchanges in loops and branches, before and after they become launches."""

import itertools
import math
import random
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats, parse, run, slow
from xdsl.dialects import scf

import meshwright as mw
from meshwright.dialects.kernel.ops import MapOp
from meshwright.dialects.registry import new_context
from meshwright.dialects.support.extents import evaluate_all
from meshwright.dialects.verify import verify_module
from meshwright.lowering.coll_to_chunk.conversion import ConvertToChunkPass
from meshwright.lowering.kernel.buffers import AssignBuffersPass
from meshwright.lowering.pipelines import LowerToChunk
from meshwright.targets.interpreter.functions import interpret
from meshwright.targets.plan.manifest import to_manifest
from meshwright.targets.plan.writer import to_plans

SHARD, WIDE = "!kernel.buffer<20xi64>", "!kernel.buffer<22xi64>"
LAYOUT = '<60xi64, @m, "S[0]">'
INTERIOR, FIRST = "pick(axis0, 19, 20, 19)", "pick(axis0, 1, 0, 0)"


def copy(source, target):
    body = "^bb0(%a: i64):\n kernel.yield %a"
    return f"kernel.map batch [20] ins({source}[i0]) outs({target}[i0]) {{\n{body}\n}}"


def add(count, left, right, out):
    body = "^bb0(%a: i64, %b: i64):\n %c = arith.addi %a, %b : i64\n kernel.yield %c"
    return f"kernel.map batch [{count}] ins({left}, {right}) outs({out}) {{\n{body}\n}}"


def statements(rng, names, shards, halos, depth):
    """Any shard that is in scope may be written at any time, and any halo read."""
    shards, halos = list(shards), list(halos)
    for _ in range(rng.randint(2, 6)):
        new, (source, target) = next(names), rng.sample(shards[-4:], 2)
        kind = rng.choice("halo halo stencil copy add new shift region region".split())
        if kind == "halo":
            yield f"{new} = coll.exchange {source} from {LAYOUT} to {LAYOUT} halo [1] [1] : {WIDE}"
            halos.append(new)
            target = rng.choice((source, target))
            kind = rng.choice(("stencil", "stencil", "add"))
        if kind == "stencil" and halos:
            left, right = (f"{halos[-1]}[i0 + {FIRST} + {shift}]" for shift in (0, 2))
            yield add(INTERIOR, left, right, f"{target}[i0 + {FIRST}]")
        elif kind == "copy":
            yield copy(source, target)
        elif kind == "add":
            yield add(20, f"{source}[i0]", f"{target}[i0]", f"{target}[i0]")
        elif kind == "new":
            yield f"{new} = kernel.alloc : {SHARD}\n{copy(source, new)}"
            shards.append(new)
        elif kind == "shift":
            yield f"{new} = coll.exchange {source}, {target} from {LAYOUT} at [3] to {LAYOUT}"
            yield f"  : {SHARD}\n" + copy(new, rng.choice((source, target, target)))
        elif kind == "region" and depth < 2:
            loop = f"scf.for {new} = %zero to {rng.choice(['%zero', '%three', '%three'])} step %one"
            yield rng.choice((loop, loop, "scf.if %true", "scf.if %false")) + " {"
            yield from statements(rng, names, shards, halos, depth + 1)
            yield "}"


def random_module(seed):
    rng, names = random.Random(seed), (f"%v{number}" for number in itertools.count())
    body, whole = "\n".join(statements(rng, names, ["%u", "%w"], [], 0)), f"!dist.tensor{LAYOUT}"
    return f"""
dist.mesh @m [3]
func.func @main(%x: {SHARD}, %y: {SHARD}) -> ({SHARD}, {SHARD})
    attributes {{dist.signature = ({whole}, {whole}) -> ({whole}, {whole})}} {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %true = arith.constant true
  %false = arith.constant false
  %u = kernel.alloc : {SHARD}
  %w = kernel.alloc : {SHARD}
  {copy("%x", "%u")}
  {copy("%y", "%w")}
  scf.for %trip = %zero to %three step %one {{
    {body}
  }}
  func.return %u, %w : {SHARD}, {SHARD}
}}"""


@pytest.mark.parametrize("seeds", [range(8), slow(range(8, 100))], ids=str)
def test_sparing_copies_changes_no_result(seeds):
    inputs = list(np.random.default_rng(0).integers(-99, 99, (2, 60)))
    for seed in seeds:
        expected = interpret(module := parse(random_module(seed)), inputs)
        for step in (ConvertToChunkPass(), AssignBuffersPass()):
            step.apply(new_context(), module)
            verify_module(module)
            assert_same(interpret(module, inputs), expected)


SMOOTHING = (Path(__file__).parents[3] / "examples" / "smoothing.mlir").read_text()


def smoothing(length):
    return SMOOTHING.replace("<10x", f"<{length}x").replace("<8x", f"<{length - 2}x")


@pytest.mark.parametrize("length", [1003, 140_001])
def test_a_stencil_copies_no_shard_on_each_trip(length):
    module, x = parse(smoothing(length)), floats(length)
    expected = interpret(module, [x])
    for step in (LowerToChunk(), AssignBuffersPass()):
        step.apply(new_context(), module)
    loop = next(op for op in module.walk() if isinstance(op, scf.ForOp))
    copies = [op for op in loop.body.ops if isinstance(op, MapOp) and len(op.body.ops) == 1]
    counts = [evaluate_all(op.loops, {"axis0": r}) for op in copies if op.ins for r in range(4)]
    assert max(map(math.prod, counts)) <= 2
    assert_same(run(parse(smoothing(length)), [x]), expected)


def test_the_plans_of_a_program_with_regions_are_proved_and_placed():
    # MSCCL++ can only sum.
    LowerToChunk().apply(
        new_context(), module := parse(SMOOTHING.replace("reduce max", "reduce sum"))
    )
    for plan in to_plans(module):
        assert mw.Plan.load(plan).check() == []
    launches = to_manifest(module)["launches"]
    scopes = [[(s["op"], s.get("trips")) for s in launch.get("within", ())] for launch in launches]
    assert scopes == [[("scf.for", 40)], [("scf.while", None)], []]
