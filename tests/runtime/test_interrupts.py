"""Signals that arrive during native code, compiles and imports."""

import ctypes
import signal
import threading

import numpy as np
import pytest
from checking import assert_same, floats
from processes import output_of

import meshwright as mw
from meshwright.runtime.native import machine_code as native

libc = ctypes.CDLL(None)
pause, send, take_token = libc.usleep, libc.pthread_kill, libc.sem_trywait
pause.argtypes, take_token.argtypes = [ctypes.c_uint], [ctypes.c_ulong]
send.argtypes = [ctypes.c_ulong, ctypes.c_int]
TOKENS = (ctypes.c_int64 * 8)()
TOKENS_AT = ctypes.addressof(TOKENS)
MAIN, SIGNAL = threading.main_thread().ident, int(signal.SIGUSR1)
STEPS = 12


class Stop(BaseException):
    pass


@pytest.fixture
def on_signal():
    before = signal.getsignal(SIGNAL)
    yield lambda action: signal.signal(SIGNAL, lambda *_: action())
    signal.signal(SIGNAL, before)


def stop():
    raise Stop


@mw.vectorize(signature="(n)->(n)")
def step(x, out):
    """While there are tokens, it takes one, sends the signal and lingers."""
    if take_token(TOKENS_AT) == 0:
        send(MAIN, SIGNAL)
        pause(30_000)
    for i in range(len(x)):
        out[i] = x[len(x) - 1 - i] + 1


def chain(x):
    for _ in range(STEPS):
        x = step(x)
    return x


def give_tokens(count):
    """Gives how many were left."""
    libc.sem_getvalue(TOKENS, ctypes.byref(left := ctypes.c_int()))
    libc.sem_init(TOKENS, 0, count)
    return left.value


@pytest.mark.parametrize("ranks", [0, 2])
def test_an_exception_from_a_handler_ends_the_call_early(ranks, on_signal):
    def stop_once():
        on_signal(lambda: None)
        stop()

    options = {"mesh": mw.Mesh(ranks), "in_placements": "S[0]"} if ranks else {}
    f, x = mw.jit(lambda x: chain(x).sum(0), strict=True, **options), floats(max(ranks, 1), 5)
    expected = np.asarray(f(x))
    on_signal(stop_once)
    give_tokens(STEPS * len(x))
    with pytest.raises(Stop):
        f(x)
    assert give_tokens(0) > 0
    assert_same(f(x), expected, tolerance=0)


def test_a_call_that_has_begun_to_write_finishes(on_signal):
    @mw.jit(strict=True)
    def update(first, second):
        first += 1
        second[...] = chain(first)

    update(*(arrays := [np.zeros((1, 5000), np.float32) for _ in range(2)]))
    on_signal(stop)
    give_tokens(STEPS)
    with pytest.raises(Stop):
        update(*arrays)
    give_tokens(0)
    assert (arrays[1] == arrays[0] + STEPS).all()


def test_a_handler_may_call_on_the_mesh_that_it_has_interrupted(on_signal):
    options, x, sums = {"mesh": mw.Mesh(2), "in_placements": "S[0]"}, floats(2, 5), []
    f, total = mw.jit(chain, **options), mw.jit(np.sum, **options)
    expected = f(x), total(x)
    on_signal(lambda: sums.append(total(x)))
    give_tokens(2 * STEPS)
    found = f(x)
    assert give_tokens(0) == 0 and len(sums) > 1
    assert_same([found, *sums], [expected[0], *[expected[1]] * len(sums)], tolerance=0)


def test_a_long_trace_with_a_small_write_does_not_write_in_place():
    def count_and_multiply(count, x):
        count += 1
        return np.tanh(x @ x) @ x

    for size, is_in_place in ((60, True), (2500, False)):
        f = mw.jit(count_and_multiply, strict=True)
        f(count := np.zeros(3), np.zeros((size, size), np.float32))
        assert ("mw_commit" in f.passes()[-1][1]) == is_in_place and count.tolist() == [1] * 3


def test_the_wait_for_llvm_can_be_interrupted(on_signal, monkeypatch):
    answered, optimized = threading.Event(), native._optimized

    def slowly(*arguments):
        signal.pthread_kill(MAIN, SIGNAL)
        assert answered.wait(60)
        return optimized(*arguments)

    on_signal(stop)
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(native, "_optimized", slowly)
        native.machine_code("")
    answered.set()
    assert native.machine_code("define void @f() { ret void }")


def test_an_import_is_finished_before_ctrl_c_is_raised(tmp_path):
    script = """
f, awaited = mw.jit(np.cos, strict=True), ["xdsl.ir.core"]
def on_event(name, details):
    if name == "import" and details[0] in awaited:
        awaited.clear()
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(on_event)
try:
    f(np.zeros(2))
except KeyboardInterrupt:
    is_restored = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    print("xdsl.ir" in sys.modules, is_restored, f(np.zeros(2)))
"""
    assert output_of(script, MESHWRIGHT_CACHE_DIR=str(tmp_path)) == "True True [1. 1.]"
