"""What a function states of its symbols' sizes, and what passes read from that."""

import pytest
from checking import parse

from meshwright.dialects.support.errors import CompileError
from meshwright.dialects.support.extents import part, symbol
from meshwright.dialects.support.sizes import WIDE_RANGE, ranges_at
from meshwright.dialects.verify import verify_module

n, m = symbol("n"), symbol("m")


def module_stating(sizes):
    return parse(f"""
        func.func @main(%x: !trace.tensor<[n]x[m]xf32>, %c: i1)
            {f"attributes {{dist.typical = {sizes}}}" if sizes else ""} {{
          scf.if %c {{
            %0 = trace.negative %x : !trace.tensor<[n]x[m]xf32>
          }}
          func.return
        }}""")


def answers(sizes, extent):
    ranges = ranges_at(module_stating(sizes).body.block.first_op)
    return ranges.low(extent), ranges.typical(extent), ranges.high(extent)


@pytest.mark.parametrize(
    ("sizes", "extent", "expected"),
    [
        ("{n = 4096}", n, (4096, 4096, 4096)),
        ("{n = 0}", n, (0, 0, 0)),
        ("{n = 4096}", 7, (7, 7, 7)),
        ("{n = [8, 512]}", n, (8, 64, 512)),
        ("{n = [0, 100]}", n, (0, 10, 100)),
        ("{n = 10, m = [4, 16]}", n * m + 1, (41, 81, 161)),
        ("{n = 10}", part(n, 4, symbol("axis0")), (3, 3, 3)),
        ("{n = 10}", n - 4 * symbol("tile0"), (10, 10, 10)),
    ],
)
def test_low_typical_and_high_follow_what_is_stated(sizes, extent, expected):
    assert answers(sizes, extent) == expected


@pytest.mark.parametrize("sizes", [None, "{n = 10}"])
def test_a_symbol_of_which_nothing_is_stated_has_a_wide_range(sizes):
    low, typical, high = answers(sizes, m)
    assert (low, high) == WIDE_RANGE and low < typical < high


def test_ops_and_blocks_in_regions_see_their_function():
    module = module_stating("{n = 10}")
    inner = next(op for op in module.walk() if op.name == "trace.negative")
    assert ranges_at(inner).high(n) == ranges_at(inner.parent).high(n) == 10
    assert ranges_at(module).high(n) == WIDE_RANGE[1]


@pytest.mark.parametrize(
    "sizes",
    ["4096", "[8, 64]", "{n}", "{n = -1}", "{n = 1.5}", "{n = [8]}", "{n = [64, 8]}", '{n = "8"}'],
)
def test_a_malformed_statement_is_refused(sizes):
    with pytest.raises(CompileError, match="gives symbols their sizes or ranges"):
        verify_module(module_stating(sizes))
