"""An op that can raise does so whether or not its result is used."""

import numpy as np
import pytest
from checking import parse, run

UNUSED = {
    "trace.take %x, %i axis 0": IndexError,
    "trace.scatter set %x, %i, %x axis 0": IndexError,
    "trace.power %x, %i": ValueError,
}
TYPES = {
    "alone": ("", "tensor<5xi64>"),
    "split": ("dist.mesh @mesh [3]", '!dist.tensor<5xi64, @mesh, "s[0]">'),
}


@pytest.mark.parametrize("where", TYPES)
@pytest.mark.parametrize("op", UNUSED)
def test_an_unused_op_still_raises(op, where):
    mesh, type_ = TYPES[where]
    module = parse(f"""{mesh}
        func.func @main(%x: {type_}, %i: {type_}) -> {type_} {{
          %unused = {op} : tensor<5xi64>
          func.return %x : {type_}
        }}""")
    x = np.arange(5)
    np.testing.assert_array_equal(run(module.clone(), [x, x[::-1].copy()])[0], x)
    with pytest.raises(UNUSED[op]):
        run(module, [x, np.array([0, 1, 2, 3, -6])])


@pytest.mark.parametrize(
    "type_", ["!trace.tensor<[n]xf32>", '!dist.tensor<[n]xf32, @mesh, "S[0]">']
)
def test_a_composite_keeps_its_requirements(type_):
    module = parse(f"""{"dist.mesh @mesh [3]" if "@mesh" in type_ else ""}
        func.func @main(%x: {type_}) -> tensor<i64> {{
          %0 = trace.argreduce max %x axes [0] : tensor<i64>
          func.return %0 : tensor<i64>
        }}""")
    assert run(module.clone(), [np.float32([1, 5, 2, 0])]) == [1]
    with pytest.raises(ValueError, match="argmax of an empty sequence"):
        run(module, [np.float32([])])
