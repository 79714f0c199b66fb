"""Converts a function of `arith`, `math`, `scf`, `vector` and `simd` ops to `llvm`."""

from collections.abc import Sequence

from xdsl.dialects import arith, builtin, func, llvm, memref, scf, vector
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel.apply import InvokeOp
from ...dialects.kernel.ops import exception_name
from ...dialects.kernel.tasks import FailOp, GemmOp
from ...dialects.simd import ops as simd
from ...dialects.simd.builder import CONVERSIONS, bit_width
from ...dialects.simd.ops import is_float, lanes_of, type_suffix, with_lanes
from ...dialects.support.abi import ALIGNMENT, FROM_CORE, FROM_NUMBA, Failure
from ...dialects.support.building import find_function, location_of, refuse
from ...dialects.support.cores import FROM_NUMBA_MARK, SOURCE
from ...dialects.support.entry_points import failure_status
from ...dialects.support.syntax import WordAttr
from ..cpu.expand_math import EXPANSIONS
from .blas import call_blas
from .builder import POINTER, STATUS, WORD, Declarations, FunctionBuilder, stem_for

_INSTRUCTIONS: dict[str, type[Operation]] = {
    "arith.addi": llvm.AddOp,
    "arith.subi": llvm.SubOp,
    "arith.muli": llvm.MulOp,
    "arith.divui": llvm.UDivOp,
    "arith.remui": llvm.URemOp,
    "arith.divsi": llvm.SDivOp,
    "arith.remsi": llvm.SRemOp,
    "arith.andi": llvm.AndOp,
    "arith.ori": llvm.OrOp,
    "arith.xori": llvm.XOrOp,
    "arith.shli": llvm.ShlOp,
    "arith.shrsi": llvm.AShrOp,
    "arith.shrui": llvm.LShrOp,
    "arith.addf": llvm.FAddOp,
    "arith.subf": llvm.FSubOp,
    "arith.mulf": llvm.FMulOp,
    "arith.divf": llvm.FDivOp,
    "arith.negf": llvm.FNegOp,
}
_INTRINSICS = {
    "arith.maxsi": "smax",
    "arith.minsi": "smin",
    "arith.maxui": "umax",
    "arith.minui": "umin",
    "arith.maximumf": "maximum",
    "arith.minimumf": "minimum",
    "math.absf": "fabs",
    **{f"math.{name}": name for name in ("sqrt", "fma", "copysign")},
    **{f"math.{name}": name for name in ("floor", "ceil", "trunc", "roundeven", "ctpop")},
}
# Functions of one element: the C library's for floats, and the runtime's for integers.
_SCALAR_FUNCTIONS = {
    *EXPANSIONS,
    "math.ipowi",
    *(op.name for op in simd.FUNCTION_OPS),
}
_CASTS: dict[str, type[Operation]] = {
    "trunc": llvm.TruncOp,
    "zext": llvm.ZExtOp,
    "sext": llvm.SExtOp,
    "fpext": llvm.FPExtOp,
    "fptrunc": llvm.FPTruncOp,
    "bitcast": llvm.BitcastOp,
    "sitofp": llvm.SIToFPOp,
}
_REDUCTIONS = {
    "add": "add",
    "mul": "mul",
    "maximumf": "maximum",
    "minimumf": "minimum",
    "maxsi": "smax",
    "minsi": "smin",
    "maxui": "umax",
    "minui": "umin",
}


def convert_type(type_: Attribute) -> Attribute:
    if isinstance(type_, builtin.IndexType):
        return WORD
    return POINTER if isinstance(type_, builtin.MemRefType) else type_


def core_symbol(core: func.FuncOp) -> str:
    """Of a function that is called and not launched. Only an external one keeps its name."""
    is_external = core.is_declaration and SOURCE not in core.attributes
    return core.sym_name.data if is_external else f"{stem_for(core.sym_name.data)}.core"


def declare_core(core: func.FuncOp, declarations: Declarations) -> None:
    type_ = llvm.LLVMFunctionType([convert_type(t) for t in core.function_type.inputs], WORD)
    declared = llvm.FuncOp(core_symbol(core), type_, llvm.LinkageAttr("external"))
    declared.location, declared.attributes[SOURCE] = core.location, core.attributes[SOURCE]
    declarations.add(declared)


def convert_function(
    function: func.FuncOp, declarations: Declarations, name: str
) -> FunctionBuilder:
    """Add an `llvm.func` that takes the context and then the function's own arguments."""
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    if len(outputs) > 1 or len(function.body.blocks) != 1:
        raise refuse(function, "a function of scalars needs one block and at most one result")
    output = convert_type(outputs[0]) if outputs else None
    build = FunctionBuilder(
        declarations, name, [convert_type(type_) for type_ in inputs], output, function.location
    )
    if function.arg_attrs is not None:
        build.function.arg_attrs = builtin.ArrayAttr(
            [builtin.DictionaryAttr({}), *function.arg_attrs]
        )
    results = _Conversion(build).block(function.body.block, build.arguments)
    build.give_back()
    build.insert(llvm.ReturnOp(*results))
    return build


class _Conversion:
    def __init__(self, build: FunctionBuilder) -> None:
        self.build = build
        self.values: dict[SSAValue, SSAValue] = {}

    def block(self, block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Convert the ops in line, and give the terminator's operands."""
        self.values.update(zip(block.args, arguments))
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, scf.YieldOp | func.ReturnOp):
                return operands
            self.build.location = op.location
            result = self._convert(op, operands)
            self.values.update(
                zip(op.results, [result] if isinstance(result, SSAValue) else result)
            )
        return []

    def _convert(self, op: Operation, operands: list[SSAValue]) -> SSAValue | Sequence[SSAValue]:
        build = self.build
        match op:
            case scf.ForOp():
                low, high, step, *carried = operands
                return build.loop(
                    low, high, step, carried, lambda *args: self.block(op.body.block, args)
                )
            case scf.IfOp():
                return self._branch(op, operands[0])
            case func.CallOp():
                result = next((convert_type(type_) for type_ in op.result_types), None)
                name = core_symbol(find_function(op, op.callee))
                return build.call(name, build.context, *operands, result=result).results
            case FailOp():
                failure = Failure(exception_name(op.exception), op.message.data, location_of(op))
                status = failure_status(build.declarations.module, failure)
                return build.fail(build.number(status, STATUS))
            case InvokeOp():
                return self._invoke(op, operands)
            case GemmOp():
                call_blas(build, op, operands)
                return ()
            case memref.LoadOp() | vector.LoadOp() | vector.MaskedLoadOp() | simd.GatherOp():
                return self._load(op, *operands)
            case memref.StoreOp() | vector.StoreOp():
                pointer, alignment = self._locate(op, op.operands[1], operands[1], operands[2])
                flag = op.properties.get("nontemporal")
                if bypasses := isinstance(flag, builtin.IntegerAttr) and bool(flag.value.data):
                    alignment = min(alignment * (lanes_of(operands[0].type) or 1), ALIGNMENT)
                value = operands[0]
                if bypasses and lanes_of(value.type) is None and is_float(value.type):
                    # Intel's CPUs have such a store only for integers.
                    value = self._cast("bitcast", value, builtin.IntegerType(bit_width(value.type)))
                store = llvm.StoreOp(value, pointer, alignment, nontemporal=bypasses)
                return build.insert(store).results
            case simd.PrefetchOp():
                pointer, _ = self._locate(op, op.operands[0], *operands)
                # For reading, into the second level, as data.
                hints = (build.number(hint, builtin.i32) for hint in (0, 2, 1))
                return build.intrinsic("prefetch.p0", (pointer, *hints)).results
            case memref.AllocaOp() if isinstance(function := op.parent_op(), func.FuncOp):
                shape = op.memref.type.get_shape()
                if len(shape) != 1 or function.function_type.outputs.data:
                    raise refuse(op, "only a task function can have scratch, of one dimension")
                count = operands[0] if operands else build.number(shape[0])
                size = build.number(max(bit_width(op.memref.type) // 8, 1))
                return build.borrow(build.binary(llvm.MulOp, count, size))
            case vector.MaskedStoreOp() | simd.ScatterOp():
                pointer, alignment = self._locate(op, op.operands[0], *operands[:2])
                mask, value = operands[2:]
                kind = "store" if isinstance(op, vector.MaskedStoreOp) else "scatter"
                name = f"masked.{kind}.{type_suffix(value.type)}.{_pointer_suffix(pointer)}"
                arguments = (value, pointer, build.number(alignment, builtin.i32), mask)
                return build.intrinsic(name, arguments).results
            case _ if len(op.results) == 1:
                return self._pure(op, operands, convert_type(op.results[0].type))
            case _:
                raise _unsupported(op)

    def _invoke(self, op: InvokeOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        build, core, given = self.build, find_function(op, op.callee), iter(operands)
        arguments: list[SSAValue] = [] if core.is_declaration else [build.context]
        for type_ in core.function_type.inputs:
            arguments.append(next(given))
            if isinstance(type_, builtin.MemRefType):
                arguments[-1] = build.address(arguments[-1], next(given), type_.element_type)
        name = core_symbol(core)
        (code,) = build.call(name, *arguments, result=WORD).results
        kind = FROM_NUMBA if FROM_NUMBA_MARK in core.attributes else FROM_CORE
        failure = Failure(kind, f"the core {op.callee} failed", location_of(op))
        status = build.number(failure_status(build.declarations.module, failure), STATUS)
        build.leave_unless(
            build.compare("eq", code, build.number(0)), lambda: build.fail(status, code)
        )
        return ()

    def _pure(self, op: Operation, operands: list[SSAValue], type_: Attribute) -> SSAValue:
        build = self.build
        match op:
            case _ if op.name in _INSTRUCTIONS:
                flags = op.properties.get("fastmath")
                fast = (
                    llvm.FastMathAttr(flags.data)
                    if isinstance(flags, arith.FastMathFlagsAttr)
                    else None
                )
                return build.value(_INSTRUCTIONS[op.name], operands, type_, fastmathFlags=fast)
            case _ if op.name in _INTRINSICS:
                name = f"{_INTRINSICS[op.name]}.{type_suffix(type_)}"
                return build.intrinsic(name, operands, type_).results[0]
            case _ if op.name in _SCALAR_FUNCTIONS:
                return self._by_lane(op.name.partition(".")[2].removesuffix("f"), operands, type_)
            case _ if op.name in CONVERSIONS:
                return self._cast(CONVERSIONS[op.name], operands[0], type_)
            case simd.ConvertOp():
                return self._cast(op.conversion.data, operands[0], type_)
            case arith.ConstantOp(value=builtin.IntegerAttr() as value):
                return build.number(value.value.data, type_)
            case arith.ConstantOp():
                return build.attribute(op.value, type_)
            case arith.IndexCastOp() if operands[0].type == type_:
                return operands[0]
            case arith.CmpiOp():
                return build.compare(
                    arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data], *operands
                )
            case arith.CmpfOp():
                predicate = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
                flag = predicate if predicate not in ("false", "true") else f"_{predicate}"
                return build.insert(llvm.FCmpOp(operands[0], operands[1], flag)).res
            case arith.SelectOp():
                return build.value(llvm.SelectOp, operands, type_)
            case simd.CompareOp() if not is_float(operands[0].type):
                return build.compare(op.predicate.data, *operands)
            case simd.CompareOp() | simd.SelectOp() | simd.LaneOp():
                return build.value(type(op), operands, type_, **op.properties)
            case vector.BroadcastOp() if lanes_of(operands[0].type) is None:
                return build.splat(operands[0], type_)
            case vector.ShuffleOp() if operands[0].type == operands[1].type:
                mask = builtin.DenseArrayBase.from_list(builtin.i32, op.mask.get_values())
                return build.value(llvm.ShuffleVectorOp, operands, type_, mask=mask)
            case memref.ExtractAlignedPointerAsIndexOp():
                return build.value(llvm.PtrToIntOp, operands, type_)
            case vector.CreateMaskOp() if len(operands) == 1:
                return self._mask(operands[0], type_)
            case vector.ReductionOp() if op.acc is None and op.kind.data in _REDUCTIONS:
                return self._reduce(_REDUCTIONS[op.kind.data], operands[0], type_)
            case _:
                raise _unsupported(op)

    def _by_lane(self, name: str, operands: list[SSAValue], type_: Attribute) -> SSAValue:
        build, element = self.build, get_element_type_or_self(type_)
        if (lanes := lanes_of(type_)) is not None:

            def one_lane(lane: SSAValue, result: SSAValue) -> Sequence[SSAValue]:
                own = [build.value(simd.LaneOp, (x, lane), element) for x in operands]
                placed = (result, self._by_lane(name, own, element), lane)
                return [build.value(llvm.InsertElementOp, placed, type_)]

            low, high, step = map(build.number, (0, lanes, 1))
            return build.loop(low, high, step, [build.value(llvm.UndefOp, (), type_)], one_lane)[0]
        if is_float(type_):
            suffix = "f" if type_ == builtin.f32 else ""
            return build.call(name + suffix, *operands, result=type_).results[0]
        if type_ == WORD:
            return build.call(f"mw_{name}", *operands, result=WORD).results[0]
        words = [self._cast("zext", x, WORD) for x in operands]
        return self._cast("trunc", self._by_lane(name, words, WORD), type_)

    def _cast(self, conversion: str, value: SSAValue, type_: Attribute) -> SSAValue:
        if conversion in _CASTS:
            return self.build.value(_CASTS[conversion], (value,), type_)
        return self.build.value(simd.ConvertOp, (value,), type_, conversion=WordAttr(conversion))

    def _mask(self, count: SSAValue, type_: Attribute) -> SSAValue:
        build, lanes = self.build, lanes_of(type_) or 1
        narrow = builtin.VectorType(builtin.i32, [lanes])
        ramp = build.attribute(
            builtin.DenseIntOrFPElementsAttr.from_list(narrow, range(lanes)), narrow
        )
        return build.compare(
            "slt", ramp, build.splat(self._cast("trunc", count, builtin.i32), narrow)
        )

    def _reduce(self, kind: str, value: SSAValue, type_: Attribute) -> SSAValue:
        operands = [value]
        if is_float(type_):
            if kind in ("add", "mul"):
                operands.insert(0, self.build.number(-0.0 if kind == "add" else 1, type_))
            kind = f"f{kind}"
        name = f"vector.reduce.{kind}.{type_suffix(value.type)}"
        return self.build.intrinsic(name, operands, type_).results[0]

    def _locate(
        self, op: Operation, memory: SSAValue, base: SSAValue, offset: SSAValue
    ) -> tuple[SSAValue, int]:
        """The address of an element, or one for each lane, and the alignment that it has."""
        if not isinstance(memory.type, builtin.MemRefType) or memory.type.get_num_dims() != 1:
            raise refuse(op, "only memrefs of one dimension can be lowered")
        build, element = self.build, get_element_type_or_self(memory.type)
        size = max(bit_width(element) // 8, 1)
        if (lanes := lanes_of(offset.type)) is None:
            return build.address(base, offset, element), size
        distances = build.binary(llvm.MulOp, offset, build.splat(build.number(size), offset.type))
        bases = build.splat(build.value(llvm.PtrToIntOp, (base,), WORD), offset.type)
        addresses = build.binary(llvm.AddOp, bases, distances)
        return self._cast("inttoptr", addresses, with_lanes(POINTER, lanes)), size

    def _load(self, op: Operation, *operands: SSAValue) -> SSAValue:
        build, type_ = self.build, convert_type(op.results[0].type)
        pointer, alignment = self._locate(op, op.operands[0], operands[0], operands[1])
        if isinstance(op, memref.LoadOp | vector.LoadOp):
            return build.insert(llvm.LoadOp(pointer, type_, alignment)).results[0]
        kind = "load" if isinstance(op, vector.MaskedLoadOp) else "gather"
        name = f"masked.{kind}.{type_suffix(type_)}.{_pointer_suffix(pointer)}"
        arguments = (pointer, build.number(alignment, builtin.i32), *operands[2:])
        return build.intrinsic(name, arguments, type_).results[0]

    def _branch(self, op: scf.IfOp, condition: SSAValue) -> Sequence[SSAValue]:
        build, arms = self.build, (Block(), Block())
        after = Block(arg_types=[convert_type(type_) for type_ in op.result_types])
        build.branch(condition, *arms)
        for arm, region in zip(arms, op.regions):
            build.enter(arm)
            build.jump(after, self.block(region.block, ()) if region.blocks else ())
        build.enter(after)
        return after.args


def _pointer_suffix(pointer: SSAValue) -> str:
    lanes = lanes_of(pointer.type)
    return "p0" if lanes is None else f"v{lanes}p0"


def _unsupported(op: Operation) -> Exception:
    return refuse(op, f"{op.name} cannot be lowered to the llvm dialect")
