"""Translates the `llvm` dialect to LLVM IR, adding what xDSL's translation lacks or drops."""

from typing import Any

from llvmlite import binding, ir
from xdsl.backend.llvm.convert_op import convert_op, create_constant
from xdsl.backend.llvm.convert_type import convert_type
from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from ..dialects.simd import ops as simd
from ..dialects.support.building import refuse
from ..dialects.support.cores import SOURCE
from ..dialects.support.errors import CompileError
from ..lowering.llvm.marks import ALIAS_CLASS, BRANCH_WEIGHTS, LOOP_HINTS, NOALIAS, PURE
from ..lowering.llvm.modules import isolated_core, verified

_ATTRIBUTES = {"always_inline": "alwaysinline", "no_inline": "noinline"}
_POINTER = ir.PointerType()


class _Freeze(ir.Instruction):
    def __init__(self, block: Any, value: Any) -> None:
        super().__init__(block, value.type, "freeze", [value])


class _PureAttributes(ir.FunctionAttributes):
    """As a builtin, `pow(10, x)` would become `exp10(x)`, whose last bit may differ."""

    def _to_list(self, ret_type: Any) -> list[str]:
        return ["memory(none)", "nobuiltin", "nounwind", "willreturn"]


def _extra_instruction(op: Operation, builder: Any, values: dict[SSAValue, Any]) -> Any:
    """For the ops that xDSL does not translate, or not in full. None leaves the op to it."""
    match op:
        case simd.CompareOp() if simd.is_float(op.inputs[0].type):
            operands = (values[operand] for operand in op.inputs)
            instruction = ir.FCMPInstr(builder.block, op.predicate.data, *operands)
        case simd.SelectOp():
            return builder.select(*(values[operand] for operand in op.inputs))
        case simd.LaneOp():
            return builder.extract_element(*(values[operand] for operand in op.inputs))
        case simd.ConvertOp():
            operand, type_ = values[op.inputs[0]], convert_type(op.result.type)
            instruction = ir.CastInstr(builder.block, op.conversion.data, operand, type_)
            if op.conversion.data.startswith("fpto"):
                builder._insert(instruction)
                instruction = _Freeze(builder.block, instruction)
        case llvm.StoreOp() if op.nontemporal is not None:
            alignment = None if op.alignment is None else op.alignment.value.data
            store = builder.store(values[op.value], values[op.ptr], alignment)
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
            return store
        case llvm.GEPOp() if list(op.rawConstantIndices.iter_values()) == [llvm.GEP_USE_SSA_VAL]:
            pointer, offset = (values[operand] for operand in op.operands)
            element = convert_type(op.elem_type)
            return builder.gep(pointer, [offset], op.inbounds is not None, source_etype=element)
        case llvm.CallOp() if op.callee is None and op.returned is not None:
            pointer, *arguments = (values[operand] for operand in op.args)
            type_ = ir.FunctionType(convert_type(op.returned.type), [x.type for x in arguments])
            callee: Any = ir.FormattedConstant(_POINTER, pointer.get_reference())
            callee.function_type = type_
            return builder.call(callee, arguments)
        case _:
            return None
    builder._insert(instruction)
    return instruction


def _loop_properties(hints: DictionaryAttr, module: Any) -> Any:
    """The node begins with itself, which keeps it apart from those of other loops."""
    nodes = []
    for name, value in hints.data.items():
        numbers = [ir.IntType(32)(value.value.data)] if isinstance(value, IntegerAttr) else []
        nodes.append(module.add_metadata([f"llvm.loop.{name}", *numbers]))
    whole: Any = ir.MDValue(module, [], name=str(len(module.metadata)))
    whole.operands = (whole, *nodes)
    return whole


def _add_metadata(op: Operation, instruction: Any) -> None:
    """Classes of memory become types of LLVM's type-based alias analysis."""
    if isinstance(weights := op.attributes.get(BRANCH_WEIGHTS), DenseArrayBase):
        instruction.set_weights(list(weights.iter_values()))
    if isinstance(hints := op.attributes.get(LOOP_HINTS), DictionaryAttr):
        instruction.set_metadata("llvm.loop", _loop_properties(hints, instruction.module))
    if isinstance(number := op.attributes.get(ALIAS_CLASS), IntegerAttr):
        node = instruction.module.add_metadata
        kind = node([f"class {number.value.data}", node(["memory"])])
        instruction.set_metadata("tbaa", node([kind, kind, ir.IntType(64)(0)]))


def _define(op: llvm.FuncOp, function: Any) -> None:
    blocks = {block: function.append_basic_block() for block in op.body.blocks}
    values: dict[SSAValue, Any] = dict(zip(op.body.blocks[0].args, function.args))
    for block in list(blocks)[1:]:
        for argument in block.args:
            values[argument] = ir.IRBuilder(blocks[block]).phi(convert_type(argument.type))
    for block, target in blocks.items():
        builder: Any = ir.IRBuilder(target)
        for nested in block.ops:
            try:
                if (instruction := _extra_instruction(nested, builder, values)) is not None:
                    values.update(dict.fromkeys(nested.results, instruction))
                    continue
                convert_op(nested, builder, values, blocks)
                if nested.attributes and target.instructions:
                    _add_metadata(nested, target.instructions[-1])
            except KeyError:
                raise refuse(nested, "a value or symbol is used before its definition") from None
            except Exception as error:  # xDSL and llvmlite raise all kinds on malformed ops.
                raise refuse(nested, f"{nested.name} has no LLVM form: {error}") from None
            # llvmlite still gives some instructions a typed pointer, which no call would accept.
            for result in nested.results:
                if isinstance(result.type, llvm.LLVMPointerType):
                    values[result] = ir.FormattedConstant(_POINTER, values[result].get_reference())


def _declare(op: Operation, module: Any) -> None:
    if isinstance(op, llvm.FuncOp):
        function = ir.Function(module, convert_type(op.function_type), op.sym_name.data)
        if op.body.blocks:
            linkage = op.linkage.linkage.data
            function.linkage = "" if linkage == "external" else linkage
            function.attributes.add("nounwind")
        for argument, marks in zip(function.args, op.arg_attrs or ()):
            if NOALIAS in marks.data and isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        for name, attribute in _ATTRIBUTES.items():
            if op.get_attr_or_prop(name) is not None:
                function.attributes.add(attribute)
        if PURE in op.attributes:
            function.attributes = _PureAttributes(["nounwind"])
    elif isinstance(op, llvm.GlobalOp) and op.value is not None:
        variable: Any = ir.GlobalVariable(module, convert_type(op.global_type), op.sym_name.data)
        variable.linkage = op.linkage.linkage.data
        variable.global_constant = op.constant is not None
        variable.initializer = create_constant(op.global_type, op.value)
    elif op.name != "dist.mesh":
        raise refuse(op, f"{op.name} is not in the llvm dialect; run lower-to-llvm first")


def cores_of(module: ModuleOp) -> list[llvm.FuncOp]:
    return [op for op in module.ops if isinstance(op, llvm.FuncOp) and SOURCE in op.attributes]


def _linked(text: str, cores: list[llvm.FuncOp]) -> str:
    """Each core function is inlined where it is called, and the rest of its module is hidden."""
    context = binding.create_context()
    whole = verified(text, context)
    for op in cores:
        name, source = op.sym_name.data, op.attributes[SOURCE]
        try:
            linked = verified(source.data if isinstance(source, StringAttr) else "", context)
            core = isolated_core(linked)
        except CompileError as error:
            raise refuse(op, error.message) from None
        if core.global_value_type != (expected := whole.get_function(name).global_value_type):
            raise refuse(op, f"@core has type {core.global_value_type}, not {expected}")
        core.name, linked.triple, linked.data_layout = name, whole.triple, whole.data_layout
        if b"noinline" not in b" ".join(core.attributes):
            core.add_function_attribute("alwaysinline")
        whole.link_in(linked)
        whole.get_function(name).linkage = "internal"
    return str(whole)


def to_llvm_ir(module: ModuleOp) -> str:
    translated = ir.Module("meshwright")
    translated.triple = binding.get_process_triple()
    for op in module.ops:
        _declare(op, translated)
    for op in module.ops:
        if isinstance(op, llvm.FuncOp) and op.body.blocks:
            _define(op, translated.get_global(op.sym_name.data))
    cores = cores_of(module)
    return _linked(str(translated), cores) if cores else str(translated)


def verified_llvm_ir(module: ModuleOp) -> str:
    verified(text := to_llvm_ir(module))
    return text + "\n"
