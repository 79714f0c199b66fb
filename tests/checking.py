"""Compares Meshwright with NumPy, and each level with the others."""

import copy
import gc
import re
import tracemalloc

import numpy as np
import pytest
from xdsl.parser import Parser

import meshwright as mw
from meshwright.dialects.registry import new_context
from meshwright.dialects.support.dtypes import is_half, kind_of, part_dtype
from meshwright.dialects.verify import verify_module
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable
from meshwright.runtime.thread_pool import thread_pool_for
from meshwright.targets.interpreter.functions import interpret

TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


def floats(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for child in tree for leaf in leaves(child)]
    return [tree]


def assert_same(found, expected, tolerance=None):
    assert len(leaves(found)) == len(leaves(expected))
    for ours, theirs in zip(leaves(found), leaves(expected)):
        if isinstance(ours, mw.ShardedArray) and ours.placement.replace(", R", "") == "R":
            for shard in ours.shards:
                np.testing.assert_array_equal(shard, ours.shards[0], "replicas differ")
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if kind_of(ours.dtype) not in "fc":
            np.testing.assert_array_equal(ours, theirs)
            continue
        relative = TOLERANCES[part_dtype(ours.dtype).name] if tolerance is None else tolerance
        if is_half(ours.dtype):
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=relative * scale)


def check(function, *args, strict=True, tolerance=None, **options):
    """Results, and arguments afterwards, must be NumPy's."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    jitted = mw.jit(function, strict=strict, **options)
    with np.errstate(all="ignore"):
        assert_same(jitted(*ours), function(*theirs), tolerance)
    assert_same(ours, theirs, tolerance)
    return jitted


def peak_bytes(call):
    """With the collector off, so that garbage in cycles counts."""
    gc.disable()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


def kept_array_bytes(call):
    """The elements that a call allocates and leaves behind."""
    snapshots = []
    peak_bytes(lambda: (call(), snapshots.append(tracemalloc.take_snapshot())))
    return sum(t.size for t in snapshots[0].traces if t.domain == np.lib.tracemalloc_domain)


def collectives(lowered):
    """Of a lowered call or its text, in order."""
    return re.findall(r"= coll\.(\w+)", lowered if type(lowered) is str else lowered.ir("coll"))


def received_by(ranks, function, *args):
    """The result, and the bytes that each rank took from the others while it ran."""
    before = thread_pool_for(ranks).bytes_received()
    result = function(*args)
    return result, (thread_pool_for(ranks).bytes_received() - before).tolist()


def parse(text):
    module = Parser(new_context(), text).parse_module()
    verify_module(module)
    return module


def run(module, inputs, **sizes):
    executable = Executable(compile_module(module))
    sizes = executable.signature.bind([array.shape for array in inputs], sizes)
    return executable.run_gathered(inputs, sizes)


def check_interpreted(lowered, inputs, expected, tolerance=None):
    for level in ("trace", "dist", "coll"):
        assert_same(interpret(parse(lowered.ir(level)), inputs), expected, tolerance)
