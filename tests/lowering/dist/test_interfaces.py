"""Ops that the passes have never seen are sharded by their interfaces alone."""

import numpy as np
import pytest
from checking import assert_same, collectives, floats
from xdsl.context import Context
from xdsl.irdl import irdl_op_definition, result_def
from xdsl.parser import Parser

from meshwright.dialects.interfaces import Evaluable, FactoredOp, Fetching
from meshwright.dialects.registry import new_context
from meshwright.dialects.support.factors import FactorMap
from meshwright.dialects.support.layouts import Exchange, Layout
from meshwright.dialects.support.mesh import Placement
from meshwright.dialects.support.shaped import shape_of
from meshwright.dialects.support.syntax import INPUTS, RESULT
from meshwright.dialects.verify import verify_module
from meshwright.lowering.pipelines import LowerToColl
from meshwright.targets.interpreter.functions import interpret


class ColumnsOp(FactoredOp, Evaluable):
    result = result_def()
    assembly_format = f"{INPUTS} {RESULT}"


@irdl_op_definition
class SortOp(ColumnsOp):
    name = "columns.sort"

    def factor_maps(self):
        return [FactorMap(((0, 1),), (0, 1), whole=frozenset({0}))]

    @staticmethod
    def meaning(shape, dtype, x):
        return np.sort(x, 0)


@irdl_op_definition
class FlipOp(ColumnsOp, Fetching):
    name = "columns.flip"

    def factor_maps(self):
        return [FactorMap(((0, 1),), (0, 1), windows=frozenset({0}))]

    def movements(self, mesh):
        whole = Layout.of(shape_of(self.result), Placement.replicated(mesh), mesh)
        return {0: Exchange(whole, whole._replace(offsets=(whole.shape[0] - 1, 0), steps=(-1, 1)))}

    @staticmethod
    def meaning(shape, dtype, x):
        return x[::-1]


@pytest.mark.parametrize(
    "op, placement, expected",
    [
        (SortOp, "S[1]", []),
        (SortOp, "S[0]", ["all_to_all", "all_to_all"]),
        (FlipOp, "S[1]", []),
        (FlipOp, "S[0]", ["exchange"]),
    ],
)
def test_a_new_op(op, placement, expected):
    text = f"""
    dist.mesh @m [3]
    !split = !dist.tensor<11x7xf32, @m, "{placement}">
    func.func @main(%x: !split) -> !split {{
      %0 = {op.name} %x : !split
      func.return %0 : !split
    }}"""
    (context := new_context()).load_op(op)
    module, x = Parser(context, text).parse_module(), floats(11, 7)
    LowerToColl().apply(Context(), module)
    verify_module(module)
    assert collectives(str(module)) == expected
    assert_same(interpret(module, [x]), [op.meaning(x.shape, x.dtype, x)])
