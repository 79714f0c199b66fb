"""The patterns for ops on memrefs. A memref has one dimension, and becomes a bare pointer."""

from xdsl.dialects import builtin, func, llvm, memref, vector
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd import ops as simd
from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import is_float, lanes_of, type_suffix, with_lanes
from ...dialects.support.abi import ALIGNMENT
from .builder import POINTER, WORD
from .converter import Converter, Lowered, Patterns, Values, result_type

MEMORY_PATTERNS = Patterns()


def _locate(build: Converter, memory: SSAValue, offset: SSAValue) -> tuple[SSAValue, int]:
    """The address of an element, or one for each lane, and the alignment that it has."""
    if not isinstance(memory.type, builtin.MemRefType) or memory.type.get_num_dims() != 1:
        raise ValueError("only memrefs of one dimension can be lowered")
    base, size = build.values[memory], max(bit_width(memory.type) // 8, 1)
    if (lanes := lanes_of(offset.type)) is None:
        return build.address(base, offset, memory.type.element_type), size
    distances = build.binary(llvm.MulOp, offset, build.splat(build.number(size), offset.type))
    bases = build.splat(build.value(llvm.PtrToIntOp, (base,), WORD), offset.type)
    addresses = build.binary(llvm.AddOp, bases, distances)
    return build.cast("inttoptr", addresses, with_lanes(POINTER, lanes)), size


@MEMORY_PATTERNS.add
def lower_load(op: memref.LoadOp | vector.LoadOp, operands: Values, build: Converter) -> Lowered:
    pointer, alignment = _locate(build, op.operands[0], operands[-1])
    return build.load(pointer, result_type(op), alignment)


@MEMORY_PATTERNS.add
def lower_store(op: memref.StoreOp | vector.StoreOp, operands: Values, build: Converter) -> Lowered:
    value, flag = operands[0], op.properties.get("nontemporal")
    pointer, alignment = _locate(build, op.operands[1], operands[-1])
    if isinstance(flag, builtin.IntegerAttr) and bool(flag.value.data):
        alignment = min(alignment * (lanes_of(value.type) or 1), ALIGNMENT)
        if lanes_of(value.type) is None and is_float(value.type):
            # Intel's CPUs have such a store only for integers.
            value = build.cast("bitcast", value, builtin.IntegerType(bit_width(value.type)))
        return build.insert(llvm.StoreOp(value, pointer, alignment, nontemporal=True)).results
    return build.store(pointer, value, alignment).results


@MEMORY_PATTERNS.add
def lower_masked_load(
    op: vector.MaskedLoadOp | simd.GatherOp, operands: Values, build: Converter
) -> Lowered:
    pointer, alignment = _locate(build, op.operands[0], operands[1])
    lanes, type_ = lanes_of(pointer.type), result_type(op)
    name = f"gather.{type_suffix(type_)}.v{lanes}" if lanes else f"load.{type_suffix(type_)}."
    arguments = (pointer, build.number(alignment, builtin.i32), *operands[2:])
    return build.intrinsic(f"masked.{name}p0", arguments, type_).results


@MEMORY_PATTERNS.add
def lower_masked_store(
    op: vector.MaskedStoreOp | simd.ScatterOp, operands: Values, build: Converter
) -> Lowered:
    pointer, alignment = _locate(build, op.operands[0], operands[1])
    mask, value = operands[2:]
    lanes, suffix = lanes_of(pointer.type), type_suffix(value.type)
    name = f"scatter.{suffix}.v{lanes}" if lanes else f"store.{suffix}."
    arguments = (value, pointer, build.number(alignment, builtin.i32), mask)
    return build.intrinsic(f"masked.{name}p0", arguments).results


def _locate_each(build: Converter, memory: SSAValue, place: Values, lanes: int) -> list[SSAValue]:
    """`place` is an offset and a stride, or a vector of offsets."""
    if len(place) == 1:
        offsets = (build.value(simd.LaneOp, (*place, build.number(n)), WORD) for n in range(lanes))
        return [_locate(build, memory, offset)[0] for offset in offsets]
    pointers, element = [_locate(build, memory, place[0])[0]], get_element_type_or_self(memory.type)
    while len(pointers) < lanes:
        pointers.append(build.address(pointers[-1], place[1], element))
    return pointers


@MEMORY_PATTERNS.add
def lower_load_each(op: simd.LoadEachOp, operands: Values, build: Converter) -> Lowered:
    type_ = result_type(op)
    result = build.value(llvm.UndefOp, (), type_)
    pointers = _locate_each(build, op.operands[0], operands[1:], lanes_of(type_) or 1)
    for lane, pointer in enumerate(pointers):
        value = build.load(pointer, get_element_type_or_self(type_))
        result = build.value(llvm.InsertElementOp, (result, value, build.number(lane)), type_)
    return result


@MEMORY_PATTERNS.add
def lower_store_each(op: simd.StoreEachOp, operands: Values, build: Converter) -> Lowered:
    _, *place, values = operands
    element = get_element_type_or_self(values.type)
    pointers = _locate_each(build, op.operands[0], place, lanes_of(values.type) or 1)
    for lane, pointer in enumerate(pointers):
        value = build.value(simd.LaneOp, (values, build.number(lane)), element)
        build.store(pointer, value)
    return ()


@MEMORY_PATTERNS.add
def lower_prefetch(op: simd.PrefetchOp, operands: Values, build: Converter) -> Lowered:
    pointer, _ = _locate(build, op.operands[0], operands[1])
    # For reading, into the second level, as data.
    hints = (build.number(hint, builtin.i32) for hint in (0, 2, 1))
    return build.intrinsic("prefetch.p0", (pointer, *hints)).results


@MEMORY_PATTERNS.add
def lower_alloca(op: memref.AllocaOp, operands: Values, build: Converter) -> Lowered:
    """Borrows the thread's scratch, as the stack may be too small."""
    if not isinstance(function := op.parent_op(), func.FuncOp):
        return None
    shape = op.memref.type.get_shape()
    if len(shape) != 1 or function.function_type.outputs.data:
        raise ValueError("only a task function can have scratch, of one dimension")
    count = operands[0] if operands else build.number(shape[0])
    size = build.number(max(bit_width(op.memref.type) // 8, 1))
    return build.borrow(build.binary(llvm.MulOp, count, size))


@MEMORY_PATTERNS.add
def lower_extract_pointer(
    op: memref.ExtractAlignedPointerAsIndexOp, operands: Values, build: Converter
) -> Lowered:
    return build.value(llvm.PtrToIntOp, operands, WORD)
