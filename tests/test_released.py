"""What each release offered and stored still works. Run as a script, it writes a new release's."""

import argparse
import dataclasses
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw
from meshwright.dialects.registry import DIALECTS
from meshwright.lowering.levels import LEVELS
from meshwright.scripts import mw_opt, mw_plan, mw_run
from meshwright.scripts.universe import UNIVERSE

RELEASES = sorted((Path(__file__).parent / "released").glob("*"))


def parameters(name, function):
    """Each alone, so that more can be added. One that can be given by position has its position."""
    yield name
    if inspect.isroutine(function) or inspect.isclass(function):
        listed = inspect.signature(function).parameters.values()
        for position, given in enumerate(given for given in listed if given.name != "self"):
            keyword = given.name * (given.kind is not given.POSITIONAL_ONLY)
            place = f"{position}:" * (given.kind is not given.KEYWORD_ONLY)
            yield f"{name}({place}{keyword}{'=' * (given.default is not given.empty)})"


def members(name, kind):
    for member, value in inspect.getmembers(kind):
        home = getattr(getattr(value, "fget", value), "__module__", None) or ""
        if not member.startswith("_") and home.startswith("meshwright"):
            yield from parameters(f"{name}.{member}", value)


def flags(name, parser):
    for action in parser._actions:
        yield from (f"{name} {flag}" for flag in action.option_strings)
        for command, subparser in (
            action.choices.items() if isinstance(action.choices, dict) else ()
        ):
            yield from flags(f"{name} {command}", subparser)


def surface():
    for name in mw.__all__:
        value = getattr(mw, name)
        is_made_by_us = name in ("Plan", "Trace", "ShardedArray", "Executor", "Substitution")
        yield from [f"mw.{name}"] if is_made_by_us else parameters(f"mw.{name}", value)
        yield from members(f"mw.{name}", value if inspect.isclass(value) else type(value))
    f = mw.jit(np.sin)
    rank = mw.ChunkProgram("p", "allgather", 2).ranks[0]
    made = {"jitted": f, "lowered": f.lower(np.ones(1)), "rank": rank, "chunks": rank.input[0]}
    for name, value in made.items():
        yield from members(name, type(value))
    mw_opt.MeshwrightOpt("", []).register_all_arguments(parser := argparse.ArgumentParser())
    yield from flags("mw-opt", parser)
    yield from flags("mw-run", mw_run._arguments())
    yield from flags("mw-plan", mw_plan._arguments())
    yield from (f"target {name}" for name in UNIVERSE.all_targets)
    for name, load in UNIVERSE.all_passes.items():
        yield f"pass {name}"
        yield from (f"pass {name} {field.name}" for field in dataclasses.fields(load()))
    for op in (op for dialect in DIALECTS for op in dialect.operations):
        yield f"op {op.name}"
        yield from (f"op {op.name} {name}" for name in op.get_irdl_definition().properties)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestRelease:
    def test_its_names_remain(self, release):
        assert set((release / "surface.txt").read_text().splitlines()) <= set(surface())

    @pytest.mark.parametrize("level", LEVELS)
    def test_its_ir_runs(self, release, level, tmp_path):
        files = [release / f"{level}.mlir", "--input", release / "inputs.npz"]
        assert mw_run.main([*map(str, files), "--check", "--output", str(tmp_path / "y.npy")]) == 0
        saved = mw.load(release / "result.npy", mw.Mesh(3), "S[0]")
        assert_same(np.load(tmp_path / "y.npy"), saved)

    def test_its_syntax_is_read(self, release):
        assert mw_opt.main([str(release / "syntax.mlir"), "--split-input-file"]) == 0

    def test_its_plan_and_topology_are_read(self, release):
        plan, stored = mw.Plan.load(release / "plan.json"), (release / "plan.json").read_text()
        assert plan.check(release / "topology.json") == [] and plan.to_dict() == json.loads(stored)
        assert plan.run(np.arange(4)[:, None]).tolist() == [[1]] * 4


def write(folder):
    def model(x, w):
        return np.tanh(x @ w)

    folder.mkdir(parents=True)
    (folder / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
    inputs = {"x": floats(3, 4), "w": floats(4, 2)}
    f = mw.jit(model, mesh=mw.Mesh(2), in_placements=["S[1]", "S[0]"])
    for level in LEVELS:
        (folder / f"{level}.mlir").write_text(f.lower(**inputs).ir(level))
    np.savez(folder / "inputs.npz", **inputs)
    mw.save(folder / "result.npy", mw.distribute(model(**inputs), mw.Mesh(2), "S[0]"))
    tests = sorted(Path(__file__).parents[1].glob("filecheck/dialects/*/syntax.mlir"))
    pieces = ([x for x in path.read_text().splitlines() if "//" not in x] for path in tests)
    (folder / "syntax.mlir").write_text("\n// -----\n".join(map("\n".join, pieces)) + "\n")
    speed = {"latency_us": 2.5, "bandwidth_gb_s": 50}
    topology = {"version": 1, "ranks_per_node": 2, "port": speed, "switch": speed}
    (folder / "topology.json").write_text(json.dumps(topology) + "\n")
    mw.Plan.make("broadcast", 4, "ring", root=1, topology=topology).save(folder / "plan.json")


if __name__ == "__main__":
    write(Path(__file__).parent / "released" / sys.argv[1])
