"""The same passes give vector code for AVX-512, AVX2 and NEON, whatever the host is."""

import re

import numpy as np
import pytest
from checking import floats, parse
from xdsl.context import Context

import meshwright as mw
from meshwright.lowering.pipelines import LowerToLLVM
from meshwright.runtime.native.machine_code import assembly
from meshwright.targets.llvm_ir import to_llvm_ir

X86 = "x86_64-unknown-linux-gnu"
CPUS = {
    "avx512": ((X86, "skylake-avx512", ""), 512, 32, r"vfn?madd\d+ps.*zmm", r"\(%r[sb]p\)"),
    "avx2": ((X86, "haswell", ""), 256, 16, r"vfn?madd\d+ps.*ymm", r"mm.*\(%r[sb]p\)"),
    "neon": (
        ("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
        128,
        32,
        r"fml[as]\s.*\.4s",
        r"q\d.*\[sp",
    ),
}
EACH = pytest.mark.parametrize("cpu", CPUS)


def compiled(cpu, function, *arguments):
    machine, bits, registers, *_ = CPUS[cpu]
    module = parse(mw.jit(function).lower(*arguments).ir("trace"))
    LowerToLLVM(bits, registers, cores=2).apply(Context(), module)
    return assembly(to_llvm_ir(module), machine)


def blocks(code):
    return re.split(r"^(?:\.LBB\w+:|\s*(?://|#) %bb\.\d+:)", code, flags=re.MULTILINE)


@EACH
def test_a_product_keeps_its_tile_in_registers(cpu):
    *_, registers, fma, spill = CPUS[cpu]
    code = compiled(cpu, np.matmul, floats(96, 100), floats(100, 128))
    inner = max(blocks(code), key=lambda block: len(re.findall(fma, block)))
    assert len(re.findall(fma, inner)) == registers * 3 // 4
    assert not re.search(spill, inner)


@EACH
def test_functions_and_reductions_are_vector_code(cpu):
    def program(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return np.log(e / e.sum(1, keepdims=True)) + np.tanh(x) * x**x

    code = compiled(cpu, program, floats(8, 256))
    assert len(re.findall(CPUS[cpu][3], code)) > 40
    assert not re.search(r"\b(expf|logf|tanhf|powf|fmaf)\b|vfn?madd\d+ss|fmadd\s", code)


@EACH
def test_a_transposition_moves_whole_vectors(cpu):
    code = compiled(cpu, lambda x: x.T + 1, floats(128, 128))
    assert re.search(r"vperm|vunpck|zip1|trn1|st[24]\s", code)
    assert not re.search(r"gather|vinsertps|ld1\s.*\]\[", code)


@pytest.mark.parametrize("cpu", ["avx512", "avx2"])
def test_a_large_result_bypasses_the_caches_up_to_its_rows_ends(cpu):
    code = compiled(cpu, lambda x: x[:, 1:] + 1, np.zeros((2000, 2002), np.float32))
    assert "vmovntps" in code and re.search("movnti|movntss", code)
