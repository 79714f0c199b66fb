"""Loops, branches and calls on meshes."""

import re

import numpy as np
import pytest
from checking import assert_same, collectives, parse, run, slow
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.support.extents import symbol
from meshwright.dialects.support.shaped import shape_of
from meshwright.dialects.support.sizes import ranges_at
from meshwright.dialects.verify import function_mesh
from meshwright.lowering.coll import cost
from meshwright.lowering.pipelines import LowerToColl, LowerToDist
from meshwright.lowering.rewriting import entry_functions
from meshwright.targets.interpreter.functions import interpret
from meshwright.targets.reports.sharding import to_report

RELAXATION = """
dist.mesh @mesh {mesh}
!grid = {plain}
!inside = {inside}
!carried = {carried}
!placed = {placed}

func.func private @smooth(%u: !carried) -> !carried attributes {{{inlining}}} {{
  %up = trace.slice %u [0, 0] : !inside
  %down = trace.slice %u [2, 0] : !inside
  %half = trace.constant 0.5 : tensor<f64>
  %sum = trace.add %up, %down : !inside
  %mean = trace.multiply %sum, %half : !inside
  %v = trace.update %u, %mean [1, 0] : !carried
  func.return %v : !carried
}}

func.func @main(%x: !placed) -> !grid {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant {trips} : index
  %limit = arith.constant 100.0 : f64
  %start = trace.absolute %x : !carried
  %smooth = scf.for %i = %zero to %trips step %one iter_args(%u = %start) -> (!carried) {{
    %v = func.call @smooth(%u) : (!carried) -> !carried
    scf.yield %v : !carried
  }}
  %large, %top = scf.while (%u = %smooth) : (!carried) -> (!carried, f64) {{
    %max = trace.reduce max %u axes [0, 1] : tensor<f64>
    %number = trace.item %max : f64
    %is_small = arith.cmpf ole, %number, %limit : f64
    scf.condition(%is_small) %u, %number : !carried, f64
  }} do {{
  ^bb0(%u: !carried, %unused: f64):
    %twice = trace.add %u, %u : !carried
    scf.yield %twice : !carried
  }}
  %middle = arith.constant 150.0 : f64
  %is_high = arith.cmpf ogt, %top, %middle : f64
  %result = scf.if %is_high -> (!grid) {{
    %shift = trace.from_scalar %top : tensor<f64>
    %lower = trace.subtract %large, %shift : !grid
    scf.yield %lower : !grid
  }} else {{
    %negative = trace.negative %large : !grid
    scf.yield %negative : !grid
  }}
  func.return %result : !grid
}}
"""


def relaxation(rows, mesh=(4,), placement="S[0]", trips=40, is_stated=False, inlining=""):
    kind = "!trace.tensor" if rows == "n" else "tensor"
    whole, inside = ("[n]", "[n - 2]") if rows == "n" else (rows, rows - 2)
    plain, placed = f"{kind}<{whole}x5xf64>", f'!dist.tensor<{whole}x5xf64, @mesh, "{placement}">'
    types = {"plain": plain, "placed": placed, "inside": f"{kind}<{inside}x5xf64>"}
    types["carried"] = placed if is_stated else plain
    return RELAXATION.format(mesh=list(mesh), trips=trips, inlining=inlining, **types)


def relaxed(x, trips):
    u = np.abs(x)
    for _ in range(trips):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5
    while u.max() <= 100:
        u = u + u
    return u - u.max() if u.max() > 150 else -u


def lowered(text, pipeline=LowerToColl):
    module = parse(text)
    pipeline().apply(Context(), module)
    return parse(str(module))


def costs(measure, module):
    main = next(f for f in entry_functions(module) if f.sym_name.data == "main")
    return measure(main, function_mesh(main)[1], {})


def check(text, *inputs):
    """Gives the per-rank program, which must compute what the text does."""
    module, expected = lowered(text), interpret(parse(text), inputs)
    assert_same(interpret(module, inputs), expected)
    assert_same(run(module.clone(), [x.copy() for x in inputs]), expected)
    return module


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float64)


@pytest.mark.parametrize(
    "rows, options",
    [
        slow(10, {}),
        slow(10, {"trips": 0}),
        (10, {"is_stated": True, "inlining": "no_inline"}),
        (3, {"inlining": "no_inline"}),
        slow(3, {"is_stated": True}),
        ("n", {"inlining": "no_inline"}),
        (11, {"mesh": (2, 2), "placement": "S[0], S[1]"}),
        slow("n", {"mesh": (2, 3), "placement": "S[0], S[0]", "is_stated": True}),
    ],
)
def test_a_stencil_in_a_loop_exchanges_halos_only(rows, options):
    x = whole_numbers(9 if rows == "n" else rows, 5)
    text = relaxation(rows, **options)
    module = check(text, x)
    assert_same(interpret(module, [x]), [relaxed(x, options.get("trips", 40))])
    assert set(collectives(str(module))) == {"exchange", "all_reduce"}
    assert not re.search(r'to <[^>]*"R(, R)?">', str(module))


def test_code_and_traffic_follow_the_trips():
    modules = {trips: lowered(relaxation(103, trips=trips)) for trips in (0, 40, 4000)}
    assert (
        len({len(re.findall(r"= (trace|coll)", str(module))) for module in modules.values()}) == 1
    )
    row, maximum = 5 * 8, 12
    for trips, module in modules.items():
        expected = [trips * neighbours * row + maximum for neighbours in (1, 2, 2, 1)]
        assert costs(cost.traffic, module) == expected


def test_the_report_counts_trips_and_says_what_it_assumes():
    report = to_report(lowered(relaxation(103, inlining="no_inline"), LowerToDist))
    assert re.search(r"all_reduce max +axis 0 +12 +1\n +exchange +axis 0 +80 +40\n", report)
    assert re.search(r"scf.while +one trip\n +scf.if +both arms run", report)
    assert re.search(r"@smooth %u +103x5xf64 +S\[0\] +argument", report)


def in_loop(signature, carried, body, trips=8, before=""):
    """@main returns what a loop carries. `carried` is like "%u = %x : !t, %v = %y : !t"."""
    starts, types = zip(*(part.split(" : ") for part in carried.split(", ")))
    results, listed = ", ".join(f"%r{n}" for n in range(len(types))), ", ".join(types)
    return f"""
    dist.mesh @m [4]
    !t = tensor<8x8xf64>
    !rows = !dist.tensor<8x8xf64, @m, "S[0]">
    !columns = !dist.tensor<8x8xf64, @m, "S[1]">
    !whole = !dist.tensor<8x8xf64, @m, "R">
    func.func @main({signature}) -> ({listed}) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %trips = arith.constant {trips} : index
      {before}
      {results} = scf.for %i = %zero to %trips step %one
          iter_args({", ".join(starts)}) -> ({listed}) {{
        {body} : {listed}
      }}
      func.return {results} : {listed}
    }}"""


def test_a_split_goes_around_a_ring_of_carried_values():
    body = "%d = trace.add %a, %w : !t\nscf.yield %b, %c, %d"
    text = in_loop("%x: !t, %w: !rows", "%a = %x : !t, %b = %x : !t, %c = %x : !t", body)
    assert '"R"' not in str(lowered(text, LowerToDist))
    assert collectives(str(check(text, whole_numbers(8, 8), np.eye(8)))) == []


def test_products_count_once_for_each_trip():
    body = "%v = trace.matmul %u, %w : !t\nscf.yield %v"
    text = in_loop(
        "%u0: !rows, %w: !columns", "%u = %x : !t", body, 3, "%x = trace.negative %u0 : !t"
    )
    module = check(text, whole_numbers(8, 8), whole_numbers(8, 8).T)
    assert costs(cost.flops, module) == [3 * 2 * 2 * 8 * 8] * 4
    assert costs(cost.traffic, module) == [6 * 8 * 8] * 4, "%w is gathered once"


def test_partial_sums_are_reduced_after_the_loop():
    body = "%p = trace.matmul %a, %b : !t\n%v = trace.add %u, %p : !t\nscf.yield %v"
    start = "%x = trace.constant 1.0 : !t"
    text = in_loop("%a: !columns, %b: !rows", "%u = %x : !t", body, before=start)
    module = check(text, whole_numbers(8, 8), np.eye(8))
    assert costs(cost.traffic, module) == [2 * 48 * 8] * 4


def test_the_halo_of_an_array_from_outside_the_loop_is_exchanged_once():
    body = """%a = trace.slice %f [0, 0] : tensor<6x8xf64>
        %b = trace.slice %f [2, 0] : tensor<6x8xf64>
        %sum = trace.add %a, %b : tensor<6x8xf64>
        %v = trace.update %u, %sum [1, 0] : !rows
        %w = trace.add %v, %u : !rows
        scf.yield %w"""
    text = in_loop("%x: !rows, %f: !rows", "%u = %x : !rows", body, trips=30)
    module = check(text, whole_numbers(8, 8), whole_numbers(8, 8).T)
    assert costs(cost.traffic, module) == [64, 128, 128, 64]


BRANCHES = """
dist.mesh @m [3]
!split = !dist.tensor<7xf64, @m, "S[0]">
!whole = !dist.tensor<7xf64, @m, "R">
func.func @main(%x: !split, %flag: tensor<i1>) -> (!whole, !whole) {
  %is_set = trace.item %flag : i1
  %0 = scf.if %is_set -> (!whole) {
    %a = dist.annotate %x : !whole
    scf.yield %a : !whole
  } else {
    %b = trace.constant 2.0 : !whole
    scf.yield %b : !whole
  }
  %1 = dist.annotate %x : !whole
  func.return %0, %1 : !whole, !whole
}"""


@pytest.mark.parametrize("flag", [False, True])
def test_a_copy_that_a_branch_makes_is_not_used_after_it(flag):
    check(BRANCHES, whole_numbers(7), np.array(flag))


TWO_MESHES = """
dist.mesh @a [2]
dist.mesh @b [3] devices [1, 2, 3]
!t = tensor<7xf64>
func.func private @twice(%x: !t) -> !t attributes {no_inline} {
  %0 = trace.add %x, %x : !t
  func.return %0 : !t
}
func.func @main(%x: !dist.tensor<7xf64, @a, "S[0]">, %y: !t) -> (!t, !t) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %first = trace.add %x, %y : !t
  %0, %count = scf.for %i = %zero to %three step %one iter_args(%u = %first, %n = %zero)
      -> (!t, index) {
    %v = func.call @twice(%u) : (!t) -> !t
    %more = arith.addi %n, %i : index
    scf.yield %v, %more : !t, index
  }
  %sent = dist.redistribute %0 : !dist.tensor<7xf64, @b, "S[0]">
  %1 = scf.for %i = %zero to %three step %one iter_args(%u = %y) -> (!t) {
    %v = trace.add %u, %sent : !t
    %w = func.call @twice(%v) : (!t) -> !t
    scf.yield %w : !t
  }
  %2 = scf.for %i = %zero to %count step %one iter_args(%u = %0) -> (!t) {
    %v = trace.add %u, %x : !t
    scf.yield %v : !t
  }
  func.return %1, %2 : !t, !t
}"""


def test_each_loop_and_call_may_lie_on_a_mesh_of_its_own():
    check(TWO_MESHES, whole_numbers(7), np.arange(7.0))


def test_a_loop_cannot_span_meshes():
    with pytest.raises(mw.CompileError, match=r"scf\.for must lie on one mesh"):
        lowered(TWO_MESHES.replace("trace.add %u, %x", "trace.add %u, %sent"))


def test_a_mesh_that_only_looks_rows_up_still_raises():
    text = """
    dist.mesh @a [2]
    dist.mesh @b [2] devices [2, 3]
    func.func @main(%x: !dist.tensor<4xi64, @a, "S[0]">, %y: !dist.tensor<4xi64, @b, "R">)
        -> tensor<4xi64> {
      %unused = trace.take %x, %x axis 0 : tensor<4xi64>
      %0 = trace.negative %y : tensor<4xi64>
      func.return %0 : tensor<4xi64>
    }"""
    module = check(text, np.arange(4), np.arange(4))
    with pytest.raises(IndexError):
        run(module, [np.arange(1, 5), np.arange(4)])


def test_a_carried_complex_array_is_exchanged_by_its_parts():
    body = "%v = trace.transpose %u [1, 0] : !rows\nscf.yield %v"
    text = in_loop("%x: !rows", "%u = %x : !rows", body, trips=3).replace("f64", "complex<f64>")
    text = text.replace("[4]", "[2, 2]").replace('"S[0]"', '"S[0], S[1]"')
    assert set(collectives(str(check(text, whole_numbers(8, 8) + 1j * np.eye(8))))) == {"exchange"}


def test_a_small_stencil_in_a_loop_fills_no_array():
    module = check(relaxation(64, mesh=(4,)), whole_numbers(64, 5))
    (loop,) = (op for op in module.walk() if op.name == "scf.for")
    filled = [op.results[0].type for op in loop.walk() if op.name == "trace.broadcast"]
    assert all(shape_of(type_)[0] != 18 for type_ in filled)


def test_stages_and_callees_inherit_the_typical_sizes():
    text = """dist.mesh @a [2]
    dist.mesh @b [2] devices [2, 3]
    !t = !trace.tensor<[n]xf64>
    func.func private @twice(%x: !t) -> !t attributes {no_inline} {
      %y = trace.add %x, %x : !t
      func.return %y : !t
    }
    func.func @main(%x: !dist.tensor<[n]xf64, @a, "S[0]">) -> !t
        attributes {dist.typical = {n = 77}} {
      %0 = trace.negative %x : !t
      %1 = func.call @twice(%0) : (!t) -> !t
      %2 = dist.redistribute %1 : !dist.tensor<[n]xf64, @b, "S[0]">
      %3 = trace.negative %2 : !t
      %4 = func.call @twice(%3) : (!t) -> !t
      func.return %4 : !t
    }"""
    functions = list(entry_functions(check(text, whole_numbers(5))))
    assert [ranges_at(function).typical(symbol("n")) for function in functions] == [77] * 5


def test_a_mesh_that_computes_nothing_still_makes_its_checks():
    text = """dist.mesh @a [2]
    dist.mesh @b [2] devices [2, 3]
    !sent = !dist.tensor<[n]xf64, @b, "S[0]">
    func.func @main(%x: !dist.tensor<[n]xf64, @a, "S[0]">) -> !sent {
      kernel.require n - 3, "too short"
      %y = dist.redistribute %x : !sent
      func.return %y : !sent
    }"""
    module = check(text, whole_numbers(3))
    with pytest.raises(ValueError, match="too short"):
        run(module, [whole_numbers(2)])
