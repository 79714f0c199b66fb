"""Constants that compare equal, or print alike, are shared only if their bits are the same."""

import numpy as np
import pytest
from checking import parse, run

from meshwright.dialects.support.dtypes import dtype_named
from meshwright.dialects.support.literal import LiteralAttr

BITS = [0x00000000, 0x80000000, 0x7FC00000, 0xFFC00000, 0x7FC00001, 0x7FC00002]
"""Of float32: both zeros, and NaNs that differ in their sign or their payload."""
WORDS = [f"0x{bits:08X}" for bits in BITS]


def listed(pattern):
    return ", ".join(pattern.format(n) for n in range(len(BITS)))


def bits_of(results):
    return [np.asarray(result).view(np.uint32).flat[0] for result in results]


def check_function(define):
    types = listed("tensor<f32>")
    module = parse(f"""
        func.func @main() -> ({types}) {{
          {" ".join(define(number, word) for number, word in enumerate(WORDS))}
          func.return {listed("%r{}")} : {types}
        }}""")
    assert bits_of(run(module, [])) == BITS


def test_scalar_constants_in_a_function():
    check_function(
        lambda n, word: (
            f"%c{n} = arith.constant {word} : f32 %r{n} = trace.from_scalar %c{n} : tensor<f32>"
        )
    )


def test_tensor_constants_in_a_function():
    check_function(lambda n, word: f"%r{n} = trace.constant {word} : tensor<f32>")


def test_constants_in_the_body_of_a_fused_kernel():
    steps = [
        f"""%k{n} = trace.constant {word} : tensor<f32>
            %n{n} = trace.constant {n} : tensor<i64>
            %is{n} = trace.equal %x, %n{n} : tensor<6xi1>
            %r{n + 1} = trace.where %is{n}, %k{n}, %r{n} : tensor<6xf32>
        """
        for n, word in enumerate(WORDS)
    ]
    module = parse(f"""
        func.func @main(%x: tensor<6xi64>, %r0: tensor<6xf32>) -> tensor<6xf32> {{
          {"".join(steps)}
          func.return %r6 : tensor<6xf32>
        }}""")
    (result,) = run(module, [np.arange(6), np.ones(6, np.float32)])
    assert bits_of(result) == BITS


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_a_literal_keeps_the_bits_of_a_nan(name):
    dtype = dtype_named(name)
    plain = np.array([0.0, -0.0, np.nan, -np.nan], dtype)
    assert LiteralAttr.of(plain).data == ("0.0", "-0.0", "nan", "-nan")
    marked = (plain.view(f"u{dtype.itemsize}")[2:] + 1).view(dtype)
    assert LiteralAttr.of(marked).array((2,), dtype).tobytes() == marked.tobytes()
