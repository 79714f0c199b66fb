"""Loops, branches and calls at the `kernel` level, run as machine code."""

import itertools
import json
import signal
import threading

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from kernel_programs import buffer, elementwise, relaxation, relaxed

import meshwright as mw
from meshwright.dialects.support.errors import CompileError
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable
from meshwright.targets.interpreter.functions import interpret

LEAST, MOST = -(2**63), 2**63 - 1
WORD, ROW = buffer("i64"), buffer("[n]xf32")
COUNTING = """%zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %three = arith.constant 3 : index"""
FOR_EVER = """%yes = arith.constant true
    scf.while () : () -> () {
      scf.condition(%yes)
    } do {
      scf.yield
    }"""


def compiled(text, name="main"):
    executable = Executable(compile_module(parse(text), name, level="kernel"))

    def call(*inputs):
        arrays = list(map(np.asarray, inputs))
        sizes = executable.signature.bind([array.shape for array in arrays], {})
        return executable.run_gathered(arrays, sizes)

    call.signature = executable.signature
    return call


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_loop_has_code_of_one_size_for_any_number_of_trips(ranks):
    lengths = set()
    for trips in (0, 41, 4000):
        module, x = parse(relaxation(trips, ranks)), floats(13)
        assert_same(run(module, [x]), [relaxed(x, trips)], tolerance=0)
        lengths.add(sum(op.name != "llvm.mlir.constant" for op in module.walk()))
    assert len(lengths) == 1


def test_bounds_do_not_wrap_and_a_step_must_be_positive():
    count = compiled(f"""
    func.func @main(%l: {WORD}, %h: {WORD}, %s: {WORD}) -> {WORD} {{
      %low = kernel.read %l : i64
      %high = kernel.read %h : i64
      %step = kernel.read %s : i64
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %count = scf.for %i = %low to %high step %step iter_args(%k = %zero) -> (i64) : i64 {{
        %next = arith.addi %k, %one : i64
        scf.yield %next : i64
      }} loc("steps.py":7:3)
      %out = kernel.alloc : {WORD}
      kernel.write %count, %out
      func.return %out : {WORD}
    }}""")
    ranges = [
        (MOST - 5, MOST, 4),
        (LEAST, MOST, MOST),
        (LEAST, LEAST + 9, 2),
        (3, -3, 1),
        (0, 999, 1),
    ]
    assert [count(*bounds)[0] for bounds in ranges] == [len(range(*bounds)) for bounds in ranges]
    for step in (0, -1, LEAST):
        with pytest.raises(ValueError, match=r"(?s)step of a loop must be positive") as raised:
            count(0, 5, step)
        assert "steps.py" in f"{raised.value}{raised.value.__cause__}"


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_no_operand_of_a_scalar_op_kills_the_process(dtype):
    type_, info = f"i{np.iinfo(dtype).bits}", np.iinfo(dtype)
    names = "divsi remsi divui remui floordivsi ceildivsi ceildivui shli shrsi shrui".split()
    ops = [f"arith.{name} %x, %y" for name in names] + ["math.absi %x"]
    steps = (
        f"%v{n} = {op} : {type_}\n%o{n} = kernel.alloc : {buffer(type_)}\nkernel.write %v{n}, %o{n}"
        for n, op in enumerate(ops)
    )
    types = ", ".join([buffer(type_)] * len(ops))
    text = f"""func.func @main(%a: {buffer(type_)}, %b: {buffer(type_)}) -> ({types}) {{
      %x = kernel.read %a : {type_}
      %y = kernel.read %b : {type_}
      {" ".join(steps)}
      func.return {", ".join(f"%o{n}" for n in range(len(ops)))} : {types}
    }}"""
    native, module = compiled(text), parse(text)
    for pair in itertools.product([info.min, -7, -1, 0, 2, 7, info.bits, info.max], repeat=2):
        inputs = [np.array(number, dtype) for number in pair]
        assert_same(native(*inputs), interpret(module, inputs))


@pytest.mark.parametrize(
    ("op", "result", "operand", "expected"),
    [
        ("arith.cmpf true, %x, %x : f32", "i1", np.float32("nan"), True),
        ("arith.cmpf false, %x, %x : f32", "i1", np.float32(1), False),
        ("math.round %x : f32", "f32", np.float32(-2.5), -3),
        ("math.exp2 %x : f32", "f32", np.float32(3), 8),
        ("math.ctlz %x : i32", "i32", np.int32(0), 32),
        ("math.cttz %x : i32", "i32", np.int32(40), 3),
    ],
)
def test_a_scalar_function(op, result, operand, expected):
    type_ = f"{operand.dtype.kind}32"
    call = compiled(f"""func.func @main(%a: {buffer(type_)}) -> {buffer(result)} {{
      %x = kernel.read %a : {type_}
      %r = {op}
      %out = kernel.alloc : {buffer(result)}
      kernel.write %r, %out
      func.return %out : {buffer(result)}
    }}""")
    assert call(operand) == [expected]


def test_a_trip_allocates_what_the_last_one_has_freed():
    def arena_and_result(trips):
        def loop(body):
            return f"""scf.for %i = %zero to %trips step %one {{
              %t = kernel.alloc : {ROW}
              {elementwise("n", ["%y[i0]"], "%t", "%r = arith.addf %a, %a : f32")}
              {body}
              {elementwise("n", ["%t[i0]", "%x[i0]"], "%y", "%r = arith.subf %a, %b : f32")}
            }}"""

        call = compiled(f"""func.func @main(%x: {ROW}) -> {ROW} {{
          {COUNTING}
          %trips = arith.constant {trips} : index
          %y = kernel.alloc : {ROW}
          {elementwise("n", ["%x[i0]"], "%y", "%r = math.absf %a : f32")}
          {loop("")} {loop("")}
          func.return %y : {ROW}
        }}""")
        return str(call.signature.arena_bytes), call(np.float32([1, -1]))[0].tolist()

    assert arena_and_result(0) == ("64*ceildiv(4*n, 64)", [1, 1])
    assert arena_and_result(2) == ("64*ceildiv(4*n, 64)", [1, 31])


def test_an_extent_from_an_arm_that_is_not_taken_is_not_reused():
    half = buffer("[ceildiv(n, 2)]xf32")
    copy = elementwise("ceildiv(n, 2)", ["%x[2*i0]"], "%y", "%r = arith.negf %a : f32")
    call = compiled(f"""func.func @main(%x: {ROW}, %c: {buffer("i1")}) -> {half} {{
      %y = kernel.alloc : {half}
      %taken = kernel.read %c : i1
      scf.if %taken {{
        kernel.require n - 100, "too short"
        {copy}
      }}
      {copy}
      func.return %y : {half}
    }}""")
    assert_same(call(x := floats(7), False), [-x[::2]])
    with pytest.raises(ValueError, match="too short"):
        call(x, True)


def test_calls_nest_in_any_order_and_a_public_callee_is_an_entry_point():
    def twice(name, callee, visibility=""):
        return f"""func.func {visibility} @{name}(%x: {ROW}) -> {ROW} {{
          %t = kernel.alloc : {ROW}
          %y = kernel.alloc : {ROW}
          kernel.enter @{callee}(%x, %t) ins 1
          kernel.enter @{callee}(%t, %y) ins 1
          func.return %y : {ROW}
        }}"""

    text = f"""{twice("main", "middle")} {twice("middle", "inner")} {twice("inner", "f", "private")}
    func.func private @f(%x: {ROW}) -> {ROW} {{
      %y = kernel.alloc : {ROW}
      {elementwise("n", ["%x[n - 1 - i0]", "%x[i0]"], "%y", "%r = arith.subf %a, %b : f32")}
      func.return %y : {ROW}
    }}"""
    results = [floats(37)]
    for _ in range(8):
        results.append(results[-1][::-1] - results[-1])
    assert_same(compiled(text)(results[0]), [results[8]], tolerance=0)
    assert_same(compiled(text, "middle")(results[0]), [results[4]], tolerance=0)
    with pytest.raises(CompileError, match="is recursive"):
        compiled(text.replace("enter @f(", "enter @middle("))


def test_what_a_callee_hands_to_a_collective_is_shared():
    call = compiled(f"""dist.mesh @m [2]
    func.func private @sum(%unused: {ROW}, %x: {ROW}) -> {ROW} {{
      %y = coll.all_reduce sum %x over @m [0] : {ROW}
      func.return %y : {ROW}
    }}
    func.func @main(%a: {ROW}, %b: {ROW}, %c: {ROW}) -> {ROW} {{
      {COUNTING}
      %y = kernel.alloc : {ROW}
      %p, %q = scf.for %i = %zero to %three step %one iter_args(%u = %b, %v = %c) -> ({ROW}, {ROW}) {{
        kernel.enter @sum(%a, %u, %y) ins 2
        scf.yield %v, %u : {ROW}, {ROW}
      }}
      func.return %y : {ROW}
    }}""")  # noqa: E501
    assert call.signature.shared == (1, 2, 3)
    assert_same(call(floats(5), b := floats(5, seed=1), floats(5, seed=2)), [2 * b])


class Stop(BaseException):
    pass


@pytest.mark.parametrize("ranks", [1, 3])
def test_an_endless_loop_answers_a_signal_even_after_a_write_in_place(ranks):
    def stop(*_):
        raise Stop

    call = compiled(f"""dist.mesh @m [{ranks}]
    func.func @main(%x: {ROW}) -> {ROW} attributes {{abi.in_place = #trace<numbers [0]>,
        dist.signature = (!dist.tensor<[n]xf32, @m, "R">) -> !dist.tensor<[n]xf32, @m, "R">}} {{
      {elementwise("n", ["%x[i0]"], "%x", "%r = arith.negf %a : f32")}
      {FOR_EVER}
      func.return %x : {ROW}
    }}""")
    before = signal.signal(signal.SIGUSR1, stop)
    main = threading.main_thread().ident
    try:
        with pytest.raises(Stop):
            threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGUSR1)).start()
            call(floats(3))
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_an_endless_loop_ends_when_another_rank_fails():
    call = compiled(f"""dist.mesh @m [3]
    func.func @main(%x: {ROW}) {{
      kernel.require 1 - axis0, "the last rank gives up"
      {FOR_EVER}
      func.return
    }}""")
    with pytest.raises(ValueError, match="the last rank gives up"):
        call(floats(3))


def test_a_profile_has_the_steps_of_each_trip(tmp_path):
    call = compiled(relaxation(5))
    with mw.profile(path := tmp_path / "profile.json"):
        call(np.float32([60, 60]))
    steps = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    # Each reduction begins with tiles: one for each trip, and two for the conditions.
    assert [step["name"] for step in steps].count("tiles") == 5 + 2
