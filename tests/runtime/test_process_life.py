"""Exit handlers, forks, and memory over many compiles."""

import ctypes
import gc

import pytest
from processes import output_of

from meshwright.runtime.native import machine_code as native

LAST_WORDS = """
def work():
    x = mw.distribute(np.ones((4, 2)), mw.Mesh(2), "S[0]")
    mw.save(sys.argv[1], mw.jit(lambda x: x.sum(0))(x))
    print(np.load(sys.argv[1]))
atexit.register(work)
"""


@pytest.mark.parametrize("before", ["", "work()"])
def test_an_exit_handler_can_call_and_save(before, tmp_path):
    found = output_of(LAST_WORDS + before, tmp_path / "x.npy")
    assert found.splitlines() == ["[4. 4.]"] * (1 + bool(before))


def test_a_finaliser_can_call_while_the_interpreter_ends():
    script = """
class Last:
    f, x = staticmethod(mw.jit(np.sum, mesh=mw.Mesh(2), in_placements="S[0]")), np.ones(4)
    def __del__(self):
        print(self.f(self.x).shards[0].item())
last = Last()
last.f(last.x)
"""
    assert output_of(script) == "4.0"


def test_a_fork_waits_for_what_another_thread_is_doing():
    script = """
import time
from meshwright.runtime.collector import collector_paused
from meshwright.runtime.locks import LLVM_LOCK
f, busy, forked = mw.jit(np.cos, strict=True), threading.Event(), threading.Event()
def compile_slowly():
    with collector_paused():
        with LLVM_LOCK:
            busy.set()
            time.sleep(0.2)
        forked.wait()
threading.Thread(target=compile_slowly).start()
busy.wait()
if not (child := os.fork()):
    signal.alarm(100)
    os._exit(int(f(np.zeros(1))[0]) + 2 * gc.isenabled())
forked.set()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert output_of(script) == "3"


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def test_compiling_and_linking_leave_little_behind():
    if (info := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        pytest.skip("it needs glibc 2.33")
    info.restype = MallocInfo

    def used_after(count):
        for number in range(count):
            code = native.machine_code(f"define i32 @f() {{ ret i32 {number} }}")
            library = native.link(code, {}, ["f"])
            assert ctypes.CFUNCTYPE(ctypes.c_int32)(library["f"])() == number
        gc.collect()
        return info().used

    count = 4 * native.LIBRARIES_AN_ENGINE
    before = used_after(count)
    assert used_after(count) - before < 4000 * count


def test_code_outlives_the_engine_that_linked_it():
    code = native.machine_code("define i32 @f() { ret i32 7 }")
    kept = native.link(code, {}, ["f"])
    for _ in range(2 * native.LIBRARIES_AN_ENGINE):
        native.link(code, {}, ["f"])
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(kept["f"])() == 7
