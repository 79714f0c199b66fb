"""Verifies a module, reporting the first fault at its op's place."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, StringAttr, TensorType, VectorType, i1
from xdsl.ir import Attribute, Data, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from .chunk.ops import LaunchOp
from .coll.ops import CollectiveOp, RunOp
from .dist.ops import (
    RANKS,
    ReplicaToShardOp,
    declared_meshes,
    find_mesh,
    global_signature,
    local_shaped,
    mesh_name,
    spanned_mesh,
)
from .kernel.functions import EnterOp
from .kernel.ops import IndexOp, IndicesAttr
from .kernel.tiles import TilesOp
from .loop.ops import FUNCTION, check_loop_function, is_loop_function
from .support.control_flow import RegionOp, RegionTerminator, inner_blocks
from .support.errors import CompileError, Location, location_of
from .support.extents import Expr, axis_number, loop_number, product, symbols_of, terms_of
from .support.in_place import IN_PLACE, check_in_place, in_place_pairs
from .support.limits import MOST_DIMENSIONS, MOST_ELEMENTS, MOST_LANES
from .support.literal import LiteralAttr
from .support.mesh import SINGLE, Mesh
from .support.shaped import DistTensorType, is_shaped, shaped
from .support.sizes import ranges_at
from .support.symbols import enclosing, find_symbol, unchanging
from .support.syntax import format_list

Locator = Callable[[Operation], Location | None]

_BROKEN_ASSUMPTIONS = (LookupError, TypeError, AttributeError, AssertionError, ArithmeticError)
"""What a verifier raises if it relies on another op, and that one is malformed."""


def verify_module(module: ModuleOp, locate: Locator = location_of) -> None:
    if len(module.body.blocks) != 1:
        raise CompileError("a module has one block, and no labels", locate(module))
    names: set[Attribute] = set()
    for op in module.ops:
        if (name := op.get_attr_or_prop("sym_name")) in names:
            raise CompileError(f"a symbol named {name} is already defined", locate(op))
        if isinstance(name, StringAttr) and not (name.data and name.data.isprintable()):
            raise CompileError(f"the name {name} is empty, or is not printable text", locate(op))
        if name is not None:
            names.add(name)
    with unchanging(module):
        _verify(module, set(), locate)


def verify_tree(op: Operation) -> None:
    """An op that needs no module around it."""
    _verify(op, set(), location_of)


def verify_after(step: str, module: ModuleOp) -> None:
    try:
        verify_module(module)
    except CompileError as error:
        raise CompileError(f"{error.message} (after {step})", error.location) from None


def _verify(op: Operation, visible: set[SSAValue], locate: Locator) -> None:
    try:
        if any(operand not in visible for operand in op.operands):
            raise ValueError("an operand is used before its definition, or outside its region")
        for value in (*op.results, *(a for r in op.regions for b in r.blocks for a in b.args)):
            _check_type(op, value.type)
        inner = set[SSAValue]() if op.has_trait(IsolatedFromAbove) else visible
        for region in op.regions:
            _verify_region(region, inner, locate)
        if isinstance(op, RegionOp):
            _check_data_flow(op)
        verify_op(op)
        _check_reserved(op)
    except ValueError as error:
        raise CompileError(f"{op.name}: {error}", locate(op)) from None
    except _BROKEN_ASSUMPTIONS:
        # A verifier relies on the ops around it, whose own turn comes later.
        _verify_around(op.parent_op(), locate)
        raise CompileError(
            f"{op.name} is malformed, or refers to an op that is", locate(op)
        ) from None
    visible.update(op.results)


def _verify_region(region: Region, visible: set[SSAValue], locate: Locator) -> None:
    """`visible` has the values from around it, and is left as it was."""
    arguments = [argument for block in region.blocks for argument in block.args]
    results = [result for block in region.blocks for op in block.ops for result in op.results]
    visible.update(arguments)
    if len(region.blocks) > 1:  # Between blocks, dominance is left to LLVM's verifier.
        visible.update(results)
    for block in region.blocks:
        for op in block.ops:
            _verify(op, visible, locate)
        if block.last_op is None and isinstance(region.parent, func.FuncOp):
            raise ValueError("the body must end with func.return")
    visible.difference_update(arguments, results)


def _verify_around(op: Operation | None, locate: Locator) -> None:
    if op is None:
        return
    _verify_around(op.parent_op(), locate)
    try:
        with suppress(*_BROKEN_ASSUMPTIONS):
            verify_op(op)
    except ValueError as error:
        raise CompileError(f"{op.name}: {error}", locate(op)) from None


def _check_data_flow(op: RegionOp) -> None:
    """xDSL's verifiers leave out what a region yields, in part or altogether."""

    def check(what: str, found: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
        if list(found) != list(expected):
            raise ValueError(f"{what} must be {format_list(expected)}, not {format_list(found)}")

    def passed(region: Region, kind: type[Operation]) -> Sequence[Attribute]:
        if len(region.blocks) != 1 or not isinstance(end := region.block.last_op, kind):
            raise ValueError(f"expected a region of one block that ends with {kind.name}")
        return end.operand_types

    if isinstance(op, scf.WhileOp):
        before, after = op.regions
        check("the types of scf.condition", passed(before, scf.ConditionOp), (i1, *op.result_types))
        check("the yielded types", passed(after, scf.YieldOp), op.operand_types)
        check("the first region's arguments", before.block.arg_types, op.operand_types)
        check("the second region's arguments", after.block.arg_types, op.result_types)
        return
    for region in op.regions:
        if region.blocks or op.results or region is op.regions[0]:
            check("the yielded types", passed(region, scf.YieldOp), op.result_types)
            if isinstance(op, scf.IfOp):
                check("a branch's arguments", region.block.arg_types, ())


def _symbols_in(data: object) -> Iterator[str]:
    if isinstance(data, Expr):
        yield from symbols_of(data)
    for item in data if isinstance(data, tuple) else ():
        yield from _symbols_in(item)


def _check_reserved(op: Operation) -> None:
    """A kernel's loops and tiles would capture a symbol that has the name of one."""
    inner = (a.type for region in op.regions for block in region.blocks for a in block.args)
    for attribute in (*op.properties.values(), *op.result_types, *inner):
        if not isinstance(attribute, Data) or isinstance(attribute, LiteralAttr):
            continue
        for name in _symbols_in(attribute.data):
            if loop_number(name) is not None:
                if not isinstance(attribute, IndicesAttr) and not isinstance(op, IndexOp):
                    raise ValueError(f"{name} names a kernel's loop, and only an index can use it")
            elif re.fullmatch(r"tile(0|[1-9][0-9]*)", name):
                if enclosing(op.parent_op(), TilesOp) is None:
                    raise ValueError(f"{name} names a tile, and belongs inside a kernel.tiles")


def verify_alone(op: IRDLOperation) -> None:
    """Without regard to its block, which may be unfinished. Raises ValueError."""
    try:
        op.verify_()
    except VerifyException as error:
        raise ValueError(str(error)) from None


def verify_op(op: Operation) -> None:
    """Without the ops inside it. Raises ValueError."""
    try:
        op.verify(verify_nested_ops=False)
    except VerifyException as error:
        raise ValueError(str(error)) from None
    _check_one_mesh(op)
    if isinstance(op, func.FuncOp):
        (check_loop_function if is_loop_function(op) else _check_signature)(op)
    elif op.dialect_name() == "loop":
        function = enclosing(op, func.FuncOp)
        if function is None or not is_loop_function(function):
            raise ValueError(f"it belongs in a function with the attribute {FUNCTION}")


def _check_type(op: Operation, type_: Attribute) -> None:
    if is_shaped(type_):
        _check_size(type_)
    if isinstance(type_, VectorType) and not 0 < type_.element_count() <= MOST_LANES:
        raise ValueError(f"a vector has 1 to {MOST_LANES} lanes")
    if isinstance(type_, DistTensorType):
        tensor, mesh, placement = type_.data
        placement.check(find_mesh(op, mesh), len(tensor.shape))
        if any(axis_number(name) is not None for name in symbols_of(*tensor.shape)):
            raise ValueError("a global shape cannot depend on a rank's coordinates")


@lru_cache(maxsize=4096)
def _check_size(type_: Attribute) -> None:
    shape = type_.get_shape() if isinstance(type_, TensorType) else shaped(type_).shape
    if len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"a tensor has at most {MOST_DIMENSIONS} dimensions, not {len(shape)}")
    # As in NumPy, the extents of an empty tensor count too: they give its strides.
    size = product(extent for extent in shape if extent not in (0, DYNAMIC_INDEX))
    if max(map(abs, terms_of(size).values())) >= MOST_ELEMENTS:
        raise ValueError(f"a tensor has fewer than 2**{MOST_ELEMENTS.bit_length() - 1} elements")


def _check_one_mesh(op: Operation) -> None:
    names = {type_.data.mesh for type_ in op.operand_types if isinstance(type_, DistTensorType)}
    only_passes_on = func.ReturnOp | func.CallOp | RegionOp | RegionTerminator
    if len(names) > 1 and not isinstance(op, only_passes_on):
        first, *others = sorted({mesh_name(op, name) for name in names})
        if others:
            raise ValueError(on_different_meshes(f"@{first}", f"@{others[0]}"))


def on_different_meshes(first: object, second: object) -> str:
    return (
        f"operands lie on different meshes, {first} and {second}; "
        "redistribute one of them to the other's mesh"
    )


def function_meshes(function: Operation) -> list[str]:
    """The meshes that a function names, or else the module's only one."""
    signature = global_signature(function)
    types = [] if signature is None else [*signature.inputs, *signature.outputs]
    types += [arg.type for block in function.regions[0].blocks for arg in block.args]
    names: dict[str, None] = {}
    for op in _with_callees(function):
        types += op.result_types
        if isinstance(op, CollectiveOp):
            names[op.mesh_name()] = None
        elif isinstance(op, LaunchOp | ReplicaToShardOp):
            names[op.mesh.string_value()] = None
    names |= {type_.data.mesh: None for type_ in types if isinstance(type_, DistTensorType)}
    used = {mesh_name(function, name) for name in names}
    declared = [op.sym_name.data for op in declared_meshes(function)]
    return [name for name in declared if name in used or len(declared) == 1]


def _with_callees(root: Operation) -> Iterator[Operation]:
    """The ops inside it, and inside the functions that its own ranks call. No kernel's body."""
    pending, seen = [root], {root}
    while pending:
        yield (op := pending.pop())
        if isinstance(op, func.FuncOp | RegionOp):
            pending += (inner for block in inner_blocks(op) for inner in block.ops)
        elif isinstance(op, func.CallOp | EnterOp) and "mesh" not in op.properties:
            if (callee := find_symbol(op, op.callee)) is not None and callee not in seen:
                seen.add(callee)
                pending.append(callee)


def meets_other_ranks(op: Operation) -> bool:
    meeting = CollectiveOp | LaunchOp | RunOp
    return any(
        isinstance(inner, meeting) or (isinstance(inner, EnterOp) and "mesh" in inner.properties)
        for inner in _with_callees(op)
    )


def is_per_rank(function: func.FuncOp) -> bool:
    """Whether its tensors are one rank's own, and not whole ones."""
    return global_signature(function) is not None or any(
        isinstance(op, CollectiveOp | LaunchOp)
        or (isinstance(op, ReplicaToShardOp) and not isinstance(op.result.type, DistTensorType))
        for op in _with_callees(function)
    )


def function_mesh(function: func.FuncOp) -> tuple[str, Mesh] | None:
    """The mesh that a per-rank function runs on, or the first of those that another one uses."""
    spanned = spanned_mesh(function)
    names = function_meshes(function) if spanned is None else [spanned]
    if len(names) > 1 and is_per_rank(function):
        raise ValueError(f"a per-rank function on the meshes {names} needs {RANKS}")
    return (names[0], find_mesh(function, names[0])) if names else None


def _check_signature(function: func.FuncOp) -> None:
    found = function_mesh(function)
    ranges_at(function)
    signature = global_signature(function)
    check_in_place(function, signature or function.function_type)
    if found is not None and IN_PLACE in function.attributes:
        if RANKS in function.attributes or function_meshes(function)[1:]:
            raise ValueError(f"a function on several meshes cannot have {IN_PLACE}")
        replaced = (function.args[number].type for number in in_place_pairs(function).values())
        if not is_per_rank(function) and not all(isinstance(t, DistTensorType) for t in replaced):
            raise ValueError(f"on a mesh, an argument of {IN_PLACE} must state its placement")
    if signature is None:
        return
    mesh = SINGLE if found is None else found[1]

    def check(what: str, stated: Sequence[Attribute], local: Sequence[Attribute]) -> None:
        if len(stated) != len(local) or not all(map(is_shaped, (*stated, *local))):
            raise ValueError(f"dist.signature must list one tensor for each {what}")
        for number, (whole, held) in enumerate(zip(stated, local)):
            _check_type(function, whole)
            if (shard := local_shaped(whole, function, mesh)) != shaped(held):
                raise ValueError(
                    f"{what} {number} is {shaped(held)}, but a shard of {whole} is {shard}"
                )

    check("argument", signature.inputs.data, function.function_type.inputs.data)
    check("result", signature.outputs.data, function.function_type.outputs.data)
