"""The vector loops that reduce and copy chunks."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.ir import Block, Region, SSAValue

from ...dialects.chunk import ops as chunk
from ...dialects.kernel.tasks import flat_memref
from ...dialects.simd.builder import INDEX
from ..llvm.builder import Declarations
from ..llvm.calls import convert_function
from .code import TaskBuilder
from .combining import reduced
from .host import host_vector_bits
from .loops import Number, Strip, Values


def _strip(
    program: chunk.ProgramOp, sources: Values, targets: Values, bypassing: Values, lanes: int
) -> Strip[TaskBuilder]:
    def strip(code: TaskBuilder, i: Number, mask: SSAValue | None, _: Values) -> Values:
        values = [code.read(memory, i, lanes, 1, mask) for memory in sources]
        total = values[0]
        if len(values) > 1:
            assert program.reduction is not None
            total = reduced(code, program.reduction.data, program.dtype.data, values)
        for memory in targets:
            if mask is None and memory in bypassing:
                code.write_past_caches(total, memory, i, None, memory)
            else:
                code.write(total, memory, i, 1, mask)
        return ()

    return strip


def chunk_loop(
    program: chunk.ProgramOp, sources: int, bypasses: Sequence[bool], declarations: Declarations
) -> str:
    """The name of a function `(context, sources..., targets..., length)`.

    `bypasses` says of each target whether it bypasses the caches, by non-temporal stores.
    """
    dtype, what = program.dtype.data, program.reduction if sources > 1 else None
    name = f"{'copy' if what is None else f'reduce.{what.data}'}.{dtype}.{sources}to{len(bypasses)}"
    name += f".far{''.join(str(int(flag)) for flag in bypasses)}" * any(bypasses)
    if name in declarations.names:
        return name
    width = host_vector_bits() // 8
    block = Block(arg_types=[*[flat_memref(dtype)] * (sources + len(bypasses)), INDEX])
    read, written, length = block.args[:sources], block.args[sources:-1], block.args[-1]
    lanes, code = width // dtype.itemsize, TaskBuilder(block, program.location)

    def as_usual(code: TaskBuilder) -> Values:
        return code.strips(0, length, lanes, (), _strip(program, read, written, (), lanes))

    if bypassing := [memory for memory, flag in zip(written, bypasses) if flag]:
        gaps = [
            code.compute("andi", code.subtract(0, code.address(m)), width - 1) for m in bypassing
        ]
        odd = code.compute("andi", gaps[0], dtype.itemsize - 1)
        for gap in gaps[1:]:
            odd = code.compute("ori", odd, code.subtract(gap, gaps[0]))
        head = code.compute("divui", gaps[0], dtype.itemsize)
        strip = _strip(program, read, written, bypassing, lanes)
        is_aligned = code.compare("eq", code.index(odd), code.index(0))
        code.either(
            is_aligned, lambda c: c.peeled_strips(0, length, head, lanes, (), strip), as_usual
        )
    else:
        as_usual(code)
    code.create(func.ReturnOp)
    function = func.FuncOp(name, (block.arg_types, ()), Region(block))
    function.location = program.location
    convert_function(function, declarations, name).mark("no_inline")
    return name
