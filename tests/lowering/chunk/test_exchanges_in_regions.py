"""Random nests of loops and branches around exchanges, before and after they become launches."""

import itertools
import random

import numpy as np
import pytest
from checking import assert_same, parse, slow

from meshwright.dialects.registry import new_context
from meshwright.dialects.verify import verify_module
from meshwright.lowering.coll_to_chunk.conversion import ConvertToChunkPass
from meshwright.targets.interpreter.functions import interpret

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


@pytest.mark.parametrize("seeds", [range(12), slow(range(12, 200))], ids=str)
def test_sparing_copies_changes_no_result(seeds):
    inputs = list(np.random.default_rng(0).integers(-99, 99, (2, 60)))
    for seed in seeds:
        expected = interpret(module := parse(random_module(seed)), inputs)
        ConvertToChunkPass().apply(new_context(), module)
        verify_module(module)
        assert_same(interpret(module, inputs), expected)
