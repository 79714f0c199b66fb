"""How a module at the `llvm` level describes its entry points, so that its text can be run."""

from collections.abc import Iterable
from typing import TypeVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation

from ..dist.ops import find_mesh, global_signature
from .abi import EXCEPTIONS, FROM_CORE, FROM_NUMBA, Failure, Signature, TensorSpec
from .building import location_attr, refuse
from .errors import location_of
from .in_place import check_in_place, in_place_pairs
from .mesh import SINGLE, Mesh, Placement, coordinates_in, same_grid
from .shaped import DistTensorType, shaped
from .syntax import ExtentAttr, NumbersAttr

SYMBOLS = "abi.symbols"
FAILURES = "abi.failures"
MESH = "abi.mesh"
ARENA = "abi.arena"
SHARED = "abi.shared"
GROUPS = "abi.groups"

A = TypeVar("A", bound=Attribute)


def _table(module: ModuleOp, name: str) -> tuple[Attribute, ...]:
    table = module.attributes.get(name)
    return table.data if isinstance(table, ArrayAttr) else ()


def _position(module: ModuleOp, name: str, entry: Attribute) -> int:
    table = _table(module, name)
    if entry in table:
        return table.index(entry)
    module.attributes[name] = ArrayAttr((*table, entry))
    return len(table)


def symbol_position(module: ModuleOp, name: str) -> int:
    """Where the context holds the symbol's value."""
    return _position(module, SYMBOLS, StringAttr(name))


def failure_status(module: ModuleOp, failure: Failure) -> int:
    """What an entry point returns for its caller to raise this."""
    words = (StringAttr(failure.exception), StringAttr(failure.message))
    return 1 + _position(module, FAILURES, ArrayAttr((*words, location_attr(failure.location))))


def communicator_position(module: ModuleOp, groups: Iterable[Iterable[int]]) -> int:
    return _position(module, GROUPS, ArrayAttr([NumbersAttr(tuple(group)) for group in groups]))


def _numbers(attribute: Attribute | None) -> tuple[int, ...]:
    return attribute.data if isinstance(attribute, NumbersAttr) else ()


def _stated(op: Operation, name: str, kind: type[A]) -> A:
    value = op.attributes.get(name)
    if not isinstance(value, kind):
        raise ValueError(f"an entry point needs a #{kind.name} attribute named {name}")
    return value


def _failure(entry: Attribute) -> Failure:
    kinds = (*EXCEPTIONS, FROM_CORE, FROM_NUMBA)
    match entry:
        case ArrayAttr(data=(StringAttr(data=kind), StringAttr(data=text), place)) if kind in kinds:
            return Failure(kind, text, location_of(place))
        case _:
            raise ValueError(f"each entry of {FAILURES} is [exception, message, location]")


def tensor_spec(type_: Attribute, op: Operation, ranks: Mesh) -> TensorSpec:
    shape, dtype = shaped(type_)
    if not isinstance(type_, DistTensorType):
        return TensorSpec(shape, dtype, Placement.replicated(ranks), ranks)
    mesh = find_mesh(op, type_.data.mesh)
    if not same_grid(mesh, ranks):
        coordinates_in(mesh, ranks)
    return TensorSpec(shape, dtype, type_.data.placement.check(mesh, len(shape)), mesh)


def read_signature(module: ModuleOp, function: llvm.FuncOp) -> Signature:
    try:
        types = global_signature(function)
        if types is None:
            raise ValueError("an entry point needs a dist.signature")
        mesh = SINGLE
        if MESH in function.attributes:
            mesh = find_mesh(function, _stated(function, MESH, SymbolRefAttr).string_value())
        check_in_place(function, types)
        return Signature(
            function.sym_name.data,
            mesh,
            tuple(tensor_spec(type_, function, mesh) for type_ in types.inputs),
            tuple(tensor_spec(type_, function, mesh) for type_ in types.outputs),
            tuple(s.data for s in _table(module, SYMBOLS) if isinstance(s, StringAttr)),
            _stated(function, ARENA, ExtentAttr).data,
            tuple(map(_failure, _table(module, FAILURES))),
            tuple(in_place_pairs(function).items()),
            _numbers(function.attributes.get(SHARED)),
            tuple(
                tuple(map(_numbers, groups.data))
                for groups in _table(module, GROUPS)
                if isinstance(groups, ArrayAttr)
            ),
        )
    except ValueError as error:
        raise refuse(function, str(error)) from None
