"""Loop functions as machine code, beside the interpreter."""

import ctypes
import gc
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from loop_functions import interpreted, loop_module, native

from meshwright.dialects.loop.exits import INTERRUPTED, NO_SITE, OUT_OF_MEMORY
from meshwright.dialects.simd.ops import FLOAT_PREDICATES
from meshwright.runtime.loop_compiler import compile_loops
from meshwright.runtime.loops import LoopCode

both = pytest.mark.parametrize("runner", [native, interpreted])
F64, MEMORY, VIEW = np.dtype(np.float64), "memref<?xf64>", "!loop.view<1, f64>"


def doubles(exit_, address, count):
    return exit_.array(address, F64, (count,), 0, (8,))


def filled(name, count, value):
    """Allocates `%name` with the state `%s`, and writes `value` to all of it."""
    return f"""
    %{name} = loop.alloc %s, {count} : {MEMORY}
    %{name}_view = loop.view %{name}, %c0, %c1 : {VIEW}
    scf.for %{name}_at = %c0 to {count} step %c1 : i64 {{
      loop.store %{name}_view, %{name}_at, {value}
    }}"""


@both
def test_every_type_comes_and_goes(runner):
    types = ["i1", "i8", "i16", "i32", "i64", "i64", "f32", "f64", MEMORY]
    parameters = ", ".join(f"%a{n}: {type_}" for n, type_ in enumerate(types))
    values = ", ".join(f"%a{n}" for n in reversed(range(len(types))))
    run = runner(loop_module(parameters, f"%s = loop.state 7 ({values}) loop.leave %s reason 3"))
    exit_ = run(True, 200, -3, 2**31, -(2**63), 2**64 - 1, 0.1, -0.0, memory := np.zeros(1))
    expected = (True, -56, -3, -(2**31), -(2**63), -1, float(np.float32(0.1)), -0.0)
    assert repr(exit_.values) == repr((memory.ctypes.data, *reversed(expected)))
    assert (exit_.site, exit_.reason, exit_.error) == (7, 3, None)


SHIFT = f"""
%view = loop.view %a, %c0, %c1 : {VIEW}
%total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> (f64) : i64 {{
  %trip = loop.state 0 (%i, %sum)
  %next = loop.exact add %trip, %i, %by reason 1
  %is_within = arith.cmpi ult, %next, %n : i64
  loop.check %trip, %is_within reason 2
  %x = loop.load %view, %next : f64
  loop.store %view, %i, %x
  %more = arith.addf %sum, %x : f64
  scf.yield %more : f64
}}
%end = loop.state 1 (%total)
loop.leave %end reason 0"""


@both
def test_a_check_fails_at_its_trip_with_the_earlier_writes_done(runner):
    run = runner(loop_module(f"%a: {MEMORY}, %n: i64, %by: i64", SHIFT))
    exit_ = run(a := np.arange(5.0), 5, 2)
    assert (exit_.site, exit_.reason, exit_.values) == (0, 2, (3, 9.0))
    assert a.tolist() == [2, 3, 4, 3, 4]
    assert (run(a, 5, 0).site, run(a, -1, 0).values) == (1, (0.0,))


def test_strips_cover_a_long_loop_once():
    run = native(loop_module(f"%a: {MEMORY}, %n: i64, %by: i64", SHIFT))
    for count in (2**16 - 1, 2**16, 2**16 + 1, 2**17, 300_001):
        assert run(np.arange(float(count)), count, 0).values == (count * (count - 1) / 2,)


@both
@pytest.mark.parametrize("operation", ["add", "sub", "mul"])
def test_exact_arithmetic_leaves_rather_than_wrap(runner, operation):
    body = f"""%s = loop.state 0 () %r = loop.exact {operation} %s, %a, %b reason 1
    %end = loop.state 1 (%r) loop.leave %end reason 0"""
    run = runner(loop_module("%a: i64, %b: i64", body))
    for a in (-(2**63), -1, 3, 2**32, 2**63 - 1):
        for b in (-(2**63), -1, 0, 2**31, 2**63 - 1):
            right = {"add": a + b, "sub": a - b, "mul": a * b}[operation]
            assert run(a, b).values == ((right,) if -(2**63) <= right < 2**63 else ())


@both
def test_a_step_never_wraps_around(runner):
    body = """%count = scf.for %i = %low to %high step %by iter_args(%n = %c0) -> (i64) : i64 {
      %more = arith.addi %n, %c1 : i64
      scf.yield %more : i64
    }
    %end = loop.state 0 (%count) loop.leave %end reason 0"""
    run = runner(loop_module("%low: i64, %high: i64, %by: i64", body))
    top = 2**63 - 1
    for bounds in [
        (top - 10, top, 4),
        (-top, top, 2**62),
        (-top - 1, -top, 9),
        (5, 2, 3),
        (0, 9, 3),
    ]:
        assert run(*bounds).values == (len(range(*bounds)),)


@both
def test_scalar_functions_are_those_of_the_c_library(runner):
    body = """%ten = arith.constant 10.0 : f64
    %p = math.powf %ten, %x : f64
    %e = math.exp %x : f64
    %f = loop.external erf %x : f64
    %end = loop.state 0 (%p, %e, %f) loop.leave %end reason 0"""
    run = runner(loop_module("%x: f64", body))
    for x in np.linspace(-20, 20, 161).tolist():
        assert run(x).values == (10.0**x, math.exp(x), math.erf(x))


@pytest.mark.parametrize("type_", ["f32", "f64"])
def test_every_comparison_with_infinity(type_):
    bits = "0x7F800000" if type_ == "f32" else "0x7FF0000000000000"
    lines = [f"%{name} = arith.cmpf {name}, %x, %inf : {type_}" for name in FLOAT_PREDICATES]
    results = ", ".join(f"%{name}" for name in FLOAT_PREDICATES).replace("%one", "%differs")
    body = f"""%inf = arith.constant {bits} : {type_}
    {" ".join(lines).replace("%one", "%differs")}
    %end = loop.state 0 ({results}) loop.leave %end reason 0"""
    module = loop_module(f"%x: {type_}", body)
    run, greatest = native(module), float(np.finfo(type_.replace("f", "float")).max)
    for x in (-math.inf, -greatest, 0.0, greatest, math.inf, math.nan):
        assert run(x).values == interpreted(module)(x).values


@both
def test_vectors_are_captured_masked_and_expanded(runner):
    vector = "vector<8xf64>"
    body = f"""%ones = vector.broadcast %one : f64 to {vector}
    %ok = loop.parallel %c0, %n, %work : i1 {{
    ^body(%begin: i64, %end: i64):
      %c8 = arith.constant 8 : i64
      scf.for %i = %begin to %end step %c8 : i64 {{
        %left = arith.subi %end, %i : i64
        %at = arith.index_cast %i : i64 to index
        %count = arith.index_cast %left : i64 to index
        %mask = vector.create_mask %count : vector<8xi1>
        %x = vector.maskedload %a[%at], %mask, %ones
            : {MEMORY}, vector<8xi1>, {vector} into {vector}
        %y = math.sin %x : {vector}
        %z = arith.addf %y, %ones : {vector}
        vector.maskedstore %a[%at], %mask, %z : {MEMORY}, vector<8xi1>, {vector}
      }}
      loop.yield()
    }}"""
    run = runner(loop_module(f"%a: {MEMORY}, %n: i64, %work: i64", body))
    for work in (0, 2**20):
        run(a := (before := np.geomspace(0.1, 1e30, 30)).copy(), 29, work)
        np.testing.assert_allclose(a, [*np.sin(before[:29]) + 1, 1e30], atol=1e-15)


@both
def test_draws_come_in_order(runner):
    body = """%a = loop.draw %function, %state : f64
    %unused = loop.draw %function, %state : f64
    %b = loop.draw %function, %state : f64
    %end = loop.state 0 (%a, %b) loop.leave %end reason 0"""
    bits = (generator := np.random.default_rng(1)).bit_generator.ctypes
    function = ctypes.cast(bits.next_double, ctypes.c_void_p).value
    exit_ = runner(loop_module("%function: i64, %state: i64", body))(function, bits.state_address)
    first, _, third, fourth = np.random.default_rng(1).random(4)
    assert (*exit_.values, generator.random()) == (first, third, fourth)


FIBONACCI = f"""
%s = loop.state 0 ()
{filled("first", "%size", "%one")}
%old, %new = scf.for %i = %c0 to %n step %c1 iter_args(%a = %first, %b = %first)
    -> ({MEMORY}, {MEMORY}) : i64 {{
  %c = loop.alloc %s, %size : {MEMORY}
  %av = loop.view %a, %c0, %c1 : {VIEW}
  %bv = loop.view %b, %c0, %c1 : {VIEW}
  %cv = loop.view %c, %c0, %c1 : {VIEW}
  scf.for %j = %c0 to %size step %c1 : i64 {{ loop.store %cv, %j, %zero }}
  scf.for %j = %c0 to %size step %c1 : i64 {{
    %x = loop.load %av, %j : f64
    %y = loop.load %bv, %j : f64
    %z = arith.addf %x, %y : f64
    loop.store %cv, %j, %z
  }}
  scf.yield %b, %c : {MEMORY}, {MEMORY}
}}
%end = loop.state 1 (%old, %new)
loop.leave %end reason 0"""


@both
def test_an_allocation_never_overwrites_a_carried_block(runner):
    run = runner(loop_module("%n: i64, %size: i64", FIBONACCI))
    for size in (0, 3, 70):
        exit_ = run(10, size)
        old, new = (doubles(exit_, address, size) for address in exit_.values)
        assert (old.tolist(), new.tolist()) == ([89.0] * size, [144.0] * size)


def test_large_results_own_their_memory_and_views_share_it():
    exit_ = native(loop_module("%n: i64, %size: i64", FIBONACCI))(5, 60_000)
    old, new = exit_.values
    whole = exit_.array(new, F64, (200, 300), 0, (8, 1600))
    assert whole.ctypes.data == new and whole.base is None
    assert whole.flags.owndata and whole.flags.writeable and whole.flags.f_contiguous
    backwards, part = exit_.array(new, F64, (5,), 32, (-8,)), exit_.array(old, F64, (2,), 8, (16,))
    del exit_
    gc.collect()
    backwards[0] = -1
    assert backwards.base is whole and whole[3:6, 0].tolist() == [13, -1, 13]
    assert part.tolist() == [8, 8] and part.base.size == 60_000


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_dead_blocks_do_not_pile_up():
    """The function reports the memory in use just before it ends, by way of a draw."""
    temporaries = "".join(filled(f"t{n}", "%size", "%one") for n in range(12))
    body = f"""%s = loop.state 0 () {temporaries}
    %bytes = loop.draw %measure : i64
    %end = loop.state 1 (%bytes) loop.leave %end reason 0"""
    run = native(loop_module("%size: i64, %measure: i64", body))
    measure = ctypes.CFUNCTYPE(ctypes.c_int64)(resident_bytes)
    before, address = resident_bytes(), ctypes.cast(measure, ctypes.c_void_p).value
    for _ in range(6):
        assert run(2**21, address).values[0] - before < 3 * 2**24


@both
def test_an_exit_copies_small_arrays_out_of_registers(runner):
    body = f"""%s = loop.state 0 () {filled("a", "%c3", "%x")} {filled("b", "%c2", "%one")}
    %end = loop.state 1 (%a, %b, %a) loop.leave %end reason 0"""
    exit_ = runner(loop_module("%x: f64", body))(2.5)
    a, b, again = exit_.values
    assert a == again and doubles(exit_, b, 2).tolist() == [1, 1]
    first, second = doubles(exit_, a, 3), doubles(exit_, a, 3)
    assert first.tolist() == [2.5] * 3 and first.flags.owndata and second is first


KEEP = f"""
%s = loop.state 0 ()
%list = loop.view %addresses, %c0, %c1 : !loop.view<1, i64>
scf.for %i = %c0 to %n step %c1 : i64 {{
  %x = arith.sitofp %i : i64 to f64
  {filled("row", "%size", "%x")}
  %phase = arith.remui %i, %c2 : i64
  %is_even = arith.cmpi eq, %phase, %c0 : i64
  scf.if %is_even {{
    %address = loop.keep %row
    %half = arith.divui %i, %c2 : i64
    loop.store %list, %half, %address
  }}
}}
%second = loop.load %list, %c1 : i64
%kept = loop.kept %second : {MEMORY}
%kept_view = loop.view %kept, %c0, %c1 : {VIEW}
%read = loop.load %kept_view, %c0 : f64
%end = loop.state 1 (%read)
loop.leave %end reason 0"""


@pytest.mark.parametrize(
    ("runner", "count", "size"),
    [(interpreted, 5, 3), (native, 20_000, 3), (native, 50, 100), (native, 5, 40_000)],
)
def test_kept_blocks_are_never_used_again(runner, count, size):
    run = runner(loop_module("%addresses: memref<?xi64>, %n: i64, %size: i64", KEEP))
    exit_ = run(addresses := np.zeros(count, np.int64), 2 * count, size)
    asked = [*addresses.tolist(), int(addresses[0])]
    *rows, again = exit_.arrays(asked, F64, (size,), 0, (8,))
    assert exit_.values == (2.0,) and again is rows[0]
    assert doubles(exit_, asked[1], size) is rows[1]
    del exit_
    assert all(row.flags.owndata for row in rows)
    np.testing.assert_array_equal(rows, np.arange(0, 2 * count, 2)[:, None] * np.ones(size))


@both
def test_arrays_in_bulk_share_with_those_before_and_may_be_parts(runner):
    run = runner(loop_module("%addresses: memref<?xi64>, %n: i64, %size: i64", KEEP))
    exit_ = run(addresses := np.zeros(4, np.int64), 8, 3)
    first = doubles(exit_, int(addresses[0]), 3)
    rows = exit_.arrays(addresses[:2].tolist(), F64, (3,), 0, (8,))
    parts = exit_.arrays(addresses[1:].tolist(), F64, (2,), 0, (8,))
    assert rows[0] is first and parts[0].base is rows[1]
    assert [part.tolist() for part in parts] == [[2, 2], [4, 4], [6, 6]]


@both
@pytest.mark.parametrize("size", [-1, 2**50, 2**61 + 1])
def test_a_failed_allocation_leaves(runner, size):
    exit_ = runner(loop_module("%n: i64, %size: i64", FIBONACCI))(1, size)
    assert (exit_.site, exit_.reason) == (0, OUT_OF_MEMORY)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_matrix_products_in_every_layout(element):
    view, memory = f"!loop.view<2, {element}>", f"memref<?x{element}>"
    body = f"""%av = loop.view %a, %c0, %a0, %a1 : {view}
    %bv = loop.view %b, %c0, %b0, %b1 : {view}
    %cv = loop.view %c, %c1, %n, %c1 : {view}
    loop.matmul %av, %bv, %cv, %m, %n, %k"""
    numbers = ", ".join(f"%{name}: i64" for name in "m n k a0 a1 b0 b1".split())
    module = loop_module(f"%a: {memory}, %b: {memory}, %c: {memory}, {numbers}", body)
    random, dtype = np.random.default_rng(0), np.dtype(f"f{int(element[1:]) // 8}")
    shapes = [(1, 1, 1), (1, 5, 4), (5, 1, 4), (5, 4, 1), (3, 4, 0), (0, 2, 2), (90, 130, 70)]
    for run in (native(module), interpreted(module)):
        for m, n, k in [*shapes, (130, 90, 70)]:
            for orders in ("CC", "CF", "FC", "FF"):
                a = random.integers(-3, 4, (m, k)).astype(dtype, orders[0])
                b = random.integers(-3, 4, (k, n)).astype(dtype, orders[1])
                strides = [*((k, 1) if orders[0] == "C" else (1, m))]
                strides += (n, 1) if orders[1] == "C" else (1, k)
                run(a, b, c := np.full(1 + m * n, 7, dtype), m, n, k, *strides)
                np.testing.assert_array_equal(c, [7, *(a @ b).ravel()])


LAUNCH = f"""
%s = loop.state 0 ()
%view = loop.view %a, %c0, %c1 : {VIEW}
%ok, %total, %last = loop.parallel %low, %high, %work, %one, %c0 : i1, f64, i64 {{
^body(%begin: i64, %end: i64):
  %part = scf.for %i = %begin to %end step %c1 iter_args(%sum = %zero) -> (f64) : i64 {{
    %x = loop.load %view, %i : f64
    %is_number = arith.cmpf ord, %x, %x : f64
    loop.check %s, %is_number reason 5
    {filled("t", "%size", "%x")}
    %y = loop.load %t_view, %c0 : f64
    %twice = arith.addf %x, %y : f64
    loop.store %view, %i, %twice
    %more = arith.addf %sum, %x : f64
    scf.yield %more : f64
  }}
  loop.yield(%part, %end)
}} combine {{
^combiner(%so_far: f64, %earlier: i64, %partial: f64, %later: i64):
  %both = arith.addf %so_far, %partial : f64
  loop.yield(%both, %later)
}}
%after = loop.state 1 (%ok, %total, %last)
loop.leave %after reason 0"""
LAUNCH_PARAMETERS = f"%a: {MEMORY}, %low: i64, %high: i64, %work: i64, %size: i64"


@both
def test_a_launch_runs_each_trip_once_and_combines_in_order(runner):
    run = runner(loop_module(LAUNCH_PARAMETERS, LAUNCH))
    for high in (1, 2, 3, 9, 70, *((1000, 100_003) if runner is native else ())):
        for work in (0, 2**16, 2**20, -1):
            exit_ = run(a := np.arange(high + 1.0), 2, high, work, 3)
            assert exit_.values == (True, 1 + sum(range(2, high)), high if high > 2 else 0)
            assert a[2:].tolist() == [*range(4, 2 * high, 2), high][: high - 1]


@both
@pytest.mark.parametrize("work", [0, 2**30])
def test_a_failed_check_ends_only_its_launch(runner, work):
    run = runner(loop_module(LAUNCH_PARAMETERS, LAUNCH))
    (a := np.ones(100))[60] = np.nan
    exit_ = run(a, 0, 100, work, 1)
    assert (exit_.site, exit_.reason, exit_.values[0]) == (1, 0, False)


@pytest.mark.parametrize("work", [0, 2**30])
def test_a_launch_without_memory_cannot_be_resumed(work):
    exit_ = native(loop_module(LAUNCH_PARAMETERS, LAUNCH))(np.ones(9), 0, 9, work, 2**50)
    assert exit_.reason == INTERRUPTED and isinstance(exit_.error, MemoryError)


def test_a_sum_does_not_depend_on_the_threads(monkeypatch):
    stored = pickle.dumps(compile_loops(loop_module(LAUNCH_PARAMETERS, LAUNCH)))
    numbers = np.random.default_rng(0).standard_normal(50_000)

    def total(code):
        a = numbers.copy()
        return code.run([a.ctypes.data, 0, a.size, 2**21, 1]).values[1]

    totals = set()
    for threads in ("1", "3", ""):
        monkeypatch.setenv("MESHWRIGHT_NUM_THREADS", threads)
        with ThreadPoolExecutor(3) as callers:
            totals.update(callers.map(total, [LoopCode(pickle.loads(stored))] * 9))
    assert list(totals) == [pytest.approx(1 + numbers.sum())]


@contextmanager
def signalled(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    (timer := threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGUSR1))).start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


def churn(name, low, high, first, state=""):
    """A loop that LLVM cannot sum up."""
    return f"""
    %{name} = scf.for %{name}_at = {low} to {high} step %c1 iter_args(%{name}_so_far = {first})
        -> (f64) : i64 {{
      {state}
      %{name}_more = arith.addf %{name}_so_far, %one : f64
      scf.yield %{name}_more : f64
    }}"""


TRIP = "%trip = loop.state 4 (%x_at, %x_so_far)"
ENDLESS = {
    "innermost": (churn("x", "%c0", "%huge", "%zero", TRIP), 4),
    "stateless": (churn("x", "%c0", "%huge", "%zero"), NO_SITE),
    "short inner loops": (
        f"""%x = scf.for %i = %c0 to %huge step %c1 iter_args(%sum = %zero) -> (f64) : i64 {{
          %trip = loop.state 4 (%i, %sum)
          {churn("y", "%c1", "%few", "%sum")}
          {churn("z", "%few", "%c0", "%y")}
          scf.yield %z : f64
        }}""",
        4,
    ),
    "charged inner loops": (
        f"""loop.assume %few within [0, 1000]
        %x = scf.for %i = %c0 to %huge step %c1 iter_args(%sum = %zero) -> (f64) : i64 {{
          %trip = loop.state 4 (%i, %sum)
          {churn("y", "%c1", "%few", "%sum")}
          {churn("z", "%few", "%c0", "%y")}
          scf.yield %z : f64
        }}""",
        4,
    ),
    "while": (
        """%n, %x = scf.while (%i = %c0, %sum = %zero) : (i64, f64) -> (i64, f64) {
          %trip = loop.state 4 (%i, %sum)
          %next = arith.addi %i, %c1 : i64
          %more = arith.addf %sum, %one : f64
          %true = arith.constant true
          scf.condition(%true) %next, %more : i64, f64
        } do {
        ^again(%j: i64, %total: f64):
          scf.yield %j, %total : i64, f64
        }""",
        4,
    ),
    **{
        f"launch of {work}": (
            f"""%work = arith.constant {work} : i64
            %ok, %x = loop.parallel %c0, %huge, %work, %zero : i1, f64 {{
            ^body(%begin: i64, %end: i64):
              {churn("y", "%begin", "%end", "%zero")}
              loop.yield(%y)
            }} combine {{
            ^combiner(%a: f64, %b: f64):
              loop.yield(%b)
            }}""",
            NO_SITE,
        )
        for work in (1, 2**40)
    },
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_an_interrupt_ends_any_loop(kind):
    body, site = ENDLESS[kind]
    ending = "%last = loop.state 9 (%x) loop.leave %last reason 0"
    run = native(loop_module("%huge: i64, %few: i64", f"{body} {ending}"))
    with signalled(signal.default_int_handler):
        exit_ = run(2**62, 2)
    assert (exit_.site, exit_.reason, type(exit_.error)) == (site, INTERRUPTED, KeyboardInterrupt)
    assert site == NO_SITE or exit_.values[0] == exit_.values[1] > 0


def test_nothing_reads_an_interrupted_product():
    """Each trip clears the product, computes it, and copies an element of it out."""
    body = """%size = arith.constant 40 : i64
    %in = loop.view %ones, %c0, %size, %c1 : !loop.view<2, f64>
    %out = loop.view %product, %c0, %size, %c1 : !loop.view<2, f64>
    %copy = loop.view %last, %c0 : !loop.view<0, f64>
    scf.for %i = %c0 to %huge step %c1 : i64 {
      loop.store %out, %c0, %c0, %zero
      loop.matmul %in, %in, %out, %size, %size, %size
      %x = loop.load %out, %c0, %c0 : f64
      loop.store %copy, %x
    }"""
    memories = ", ".join(f"%{name}: {MEMORY}" for name in ("ones", "product", "last"))
    run = native(loop_module(f"{memories}, %huge: i64", body))
    with signalled(signal.default_int_handler):
        exit_ = run(np.ones(1600), np.ones(1600), last := np.zeros(1), 2**62)
    assert (exit_.reason, last[0]) == (INTERRUPTED, 40)


def test_a_handler_may_run_the_same_code_and_let_the_loop_go_on():
    """The loop waits until a semaphore can be taken."""
    body = """scf.while () : () -> () {
      %error = loop.draw %try_wait, %semaphore : i32
      %goes_on = arith.trunci %error : i32 to i1
      scf.condition(%goes_on)
    } do { scf.yield }
    %end = loop.state 1 () loop.leave %end reason 0"""
    run, libc = native(loop_module("%try_wait: i64, %semaphore: i64", body)), ctypes.CDLL(None)
    libc.sem_init(semaphore := (ctypes.c_int64 * 8)(), 0, 0)
    arguments = ctypes.cast(libc.sem_trywait, ctypes.c_void_p).value, ctypes.addressof(semaphore)
    answers = []

    def handler(number, frame):
        libc.sem_post(semaphore)
        answers.append(run(*arguments).site)
        libc.sem_post(semaphore)

    with signalled(handler):
        exit_ = run(*arguments)
    assert (exit_.site, exit_.reason, exit_.error, answers) == (1, 0, None, [1])


FIRST_COMPILE = """
import sys
import numpy as np
import meshwright as mw

@mw.jit
def prefix_sums(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]
    return a[-1]

assert prefix_sums(np.ones(10**6)) == 10**6 and "xdsl.dialects.llvm" in sys.modules
heavy = ("trace.base", "dist", "coll", "kernel", "chunk", "stack")
assert not {f"meshwright.dialects.{name}" for name in heavy} & sys.modules.keys()

from xdsl.parser import Parser
from meshwright.dialects.registry import new_context

text = "%a = arith.constant 1 : i64 %b = arith.addi %a, %a : i64"
print(Parser(new_context(), text).parse_module())
"""


def test_a_first_compile_imports_no_tensor_dialect_and_leaves_xdsl_whole(tmp_path):
    (script := tmp_path / "first.py").write_text(FIRST_COMPILE)
    environment = {**os.environ, "MESHWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert "%b = arith.addi %a, %a : i64" in printed
