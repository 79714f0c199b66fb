"""The bytes and matrix-product operations of the busiest device, beside those of XLA's partitioner.

Both are counted from the compiled program, with the same model of bandwidth-optimal collectives.
XLA's CPU back end writes a reduce-scatter as an all-reduce and a slice, which counts as the former.
"""

import math
import os
import re
import statistics
import sys
from typing import NamedTuple

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from peers import with_numpy_as
from sharded_programs import PROGRAMS

from meshwright.dialects.support.mesh import Placement

SHARES = {
    "all-gather": lambda n: (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "collective-permute": lambda n: 1,
}
"""Of the result's bytes, in a group of n."""


class Instruction(NamedTuple):
    arrays: list[tuple[int, list[int]]]
    """The item size and shape of each result."""
    kind: str
    operands: list[str]
    rest: str


def instructions(text):
    found = {}
    pattern = r"^\s*(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)$"
    for name, types, kind, operands, rest in re.findall(pattern, text, re.MULTILINE):
        arrays = [
            (int(bits or 8) // 8, list(map(int, filter(None, dims.split(",")))))
            for bits, dims in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
        ]
        found[name] = Instruction(arrays, kind, re.findall(r"%[\w.-]+", operands), rest)
    return found


def group_size(rest):
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", rest):
        return listed[1].count(",") + 1
    if grid := re.search(r"replica_groups=\[\d+,(\d+)\]", rest):
        return int(grid[1])
    if named := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", rest):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
        parts = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
        return math.prod(int(part or sizes[axis]) for axis, part in parts)
    return 1


def cost_of(text):
    found, received, flops = instructions(text), 0, 0

    def users(name):
        return [user for user, other in found.items() if name in other.operands]

    def is_only_sliced(name):
        kinds = [found[user].kind for user in users(name)]
        return kinds == ["dynamic-slice"]

    for name, (arrays, kind, operands, rest) in found.items():
        if kind == "dot":
            dims = re.search(r"lhs_contracting_dims=\{([\d,]*)\}", rest)[1].split(",")
            left = found[operands[0]].arrays[0][1]
            flops += 2 * math.prod(arrays[0][1]) * math.prod(left[int(d)] for d in dims if d)
        elif kind in SHARES:
            size = sum(itemsize * math.prod(shape) for itemsize, shape in arrays)
            share = SHARES[kind](group_size(rest))
            received += size * share / (2 if kind == "all-reduce" and is_only_sliced(name) else 1)
    return round(received), flops


def in_xla(program):
    names = tuple(f"axis{n}" for n in range(len(program.mesh)))
    mesh = Mesh(np.array(jax.devices()).reshape(program.mesh), names)

    def sharding(text, ndim):
        axes = (Placement.parse(text).axes_of(dim) for dim in range(ndim))
        return NamedSharding(
            mesh, PartitionSpec(*(tuple(names[a] for a in split) or None for split in axes))
        )

    def constrained(x, text):
        return jax.lax.with_sharding_constraint(x, sharding(text, x.ndim))

    function = with_numpy_as(program.function, jax.numpy)
    function.__globals__["shard"] = constrained
    arguments = program.arguments()
    shapes = jax.tree.leaves(jax.eval_shape(function, *arguments))
    jitted = jax.jit(
        lambda *args: jax.tree.leaves(function(*args)),
        in_shardings=[sharding(text, len(shape)) for shape, text in program.inputs],
        out_shardings=[sharding(text, x.ndim) for x, text in zip(shapes, program.outputs)],
    )
    # Without fusion and combining, each slice shows what it reads.
    options = {"xla_disable_hlo_passes": "fusion,cpu-all-reduce-combiner,cpu_all_reduce_combiner"}
    return cost_of(jitted.lower(*arguments).compile(options).as_text())


def in_meshwright(program):
    lowered = program.jitted().lower(*program.arguments())
    return max(lowered.traffic()), max(lowered.flops())


def main():
    print("| Program | XLA's bytes | Ours | Ratio | XLA's flops | Ours |")
    print("|---" * 6 + "|")
    ratios = []
    for name in sys.argv[1:] or PROGRAMS:
        (theirs, their_flops), (ours, our_flops) = (
            f(PROGRAMS[name]) for f in (in_xla, in_meshwright)
        )
        ratios.append(ours / theirs)
        flops = f"{their_flops:,} | {our_flops:,}" if their_flops or our_flops else " | "
        print(f"| `{name}` | {theirs:,} | {ours:,} | {ratios[-1]:.2f} | {flops} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} | | |")


if __name__ == "__main__":
    main()
