"""Faults that no text can state, because the parser refuses it, but that a pass can leave."""

import pytest
from checking import parse

from meshwright.dialects.support.errors import CompileError
from meshwright.dialects.verify import verify_module

BRANCH = """
    func.func @main(%x: tensor<4xf32>, %c: i1) -> tensor<4xf32> {
      scf.if %c {
        %0 = trace.negative %x : tensor<4xf32>
      } else {
        %1 = trace.sin %x : tensor<4xf32>
      }
      func.return %x : tensor<4xf32>
    }"""


@pytest.mark.parametrize("user", ["trace.sin", "func.return"])
def test_a_value_cannot_leave_its_region(user):
    module = parse(BRANCH)
    ops = {op.name: op for op in module.walk()}
    ops[user].operands = ops["trace.negative"].results
    with pytest.raises(CompileError, match=f"{user}: .* outside its region"):
        verify_module(module)
