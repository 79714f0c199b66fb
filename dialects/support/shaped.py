"""Types with a shape and a dtype: tensors, distributed tensors and buffers."""

import re
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from .dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    NUMPY_DTYPES,
    DType,
    bfloat16,
    is_bfloat16,
    part_dtype,
)
from .errors import UnfitError
from .extents import Extent, Shape, loop_number, product, symbols_of
from .mesh import Placement
from .syntax import Bare, errors_here, parse_extent, parse_int


class Shaped(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        dims = (f"{e}x" if isinstance(e, int) else f"[{e}]x" for e in self.shape)
        return "".join(dims) + NUMPY_DTYPES.get(self.dtype, "bf16")

    @property
    def bytes(self) -> Extent:
        return product(self.shape) * self.dtype.itemsize


class Distributed(NamedTuple):
    tensor: Shaped
    mesh: str
    placement: Placement


_FLOATS = {FLOAT16: builtin.f16, FLOAT32: builtin.f32, FLOAT64: builtin.f64}


def element_type(dtype: DType) -> Attribute:
    if dtype.kind == "c":
        return builtin.ComplexType(_FLOATS[part_dtype(dtype)])
    if is_bfloat16(dtype):
        return builtin.bf16
    if dtype in _FLOATS:
        return _FLOATS[dtype]
    if dtype.kind == "u":
        return builtin.IntegerType(8 * dtype.itemsize, builtin.Signedness.UNSIGNED)
    return builtin.IntegerType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


_DTYPES: dict[Attribute, DType] = {element_type(dtype): dtype for dtype in NUMPY_DTYPES}


def dtype_of_element(element: Attribute) -> DType:
    if element == builtin.bf16:
        return bfloat16()
    if element not in _DTYPES:
        known = ", ".join([*NUMPY_DTYPES.values(), "bf16"])
        raise UnfitError(f"element type {element} is not one of {known}")
    return _DTYPES[element]


def parse_dtype(parser: AttrParser) -> DType:
    with errors_here(parser):
        return dtype_of_element(parser.parse_type())


@irdl_attr_definition
class DTypeAttr(Bare[DType]):
    """An element type, as a NumPy dtype."""

    name = "trace.dtype"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        return parse_dtype(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(element_type(self.data)))


def _parse_shaped(parser: AttrParser) -> Shaped:
    shape: list[Extent] = []
    while True:
        with errors_here(parser):
            if parser.parse_optional_punctuation("["):
                extent = parse_extent(parser)
                parser.parse_punctuation("]")
            elif parser.lexer.input.content[parser.pos : parser.pos + 1].isdigit():
                extent = parser.parse_shape_dimension()
            else:
                return Shaped(tuple(shape), parse_dtype(parser))
            if isinstance(extent, int) and extent < 0:
                raise ValueError(f"extent {extent} is negative")
            if any(loop_number(name) is not None for name in symbols_of(extent)):
                raise ValueError("names like i0 belong to kernel loops and cannot be extents")
        shape.append(extent)
        parser.parse_shape_delimiter()


class _ShapedType(Data[Shaped], TypeAttribute):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shaped:
        with parser.in_angle_brackets():
            return _parse_shaped(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class SymbolicTensorType(_ShapedType):
    """A tensor with symbolic extents: `!trace.tensor<[n]x768xf32>`. Others are builtin tensors."""

    name = "trace.tensor"


@irdl_attr_definition
class BufferType(_ShapedType):
    """Contiguous row-major memory: `!kernel.buffer<[n]x768xf32>`."""

    name = "kernel.buffer"


def _parse_mesh(parser: AttrParser) -> str:
    if not parser.parse_optional_keyword("mesh"):
        return parser.parse_symbol_name().data
    with parser.in_square_brackets():
        return f"mesh[{parse_int(parser)}]"


@irdl_attr_definition
class DistTensorType(Data[Distributed], TypeAttribute):
    """A tensor of this global shape on a mesh: `!dist.tensor<8x4xf32, @mesh, "S[0], R">`."""

    name = "dist.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Distributed:
        with parser.in_angle_brackets():
            tensor = _parse_shaped(parser)
            parser.parse_punctuation(",")
            mesh = _parse_mesh(parser)
            parser.parse_punctuation(",")
            with errors_here(parser):
                return Distributed(tensor, mesh, Placement.parse(parser.parse_str_literal()))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.tensor}, ")
        if re.fullmatch(r"mesh\[[0-9]+\]", self.data.mesh):
            printer.print_string(self.data.mesh)
        else:
            printer.print_symbol_name(self.data.mesh)
        printer.print_string(f', "{self.data.placement}">')


@lru_cache(maxsize=4096)
def tensor_type(shape: Shape, dtype: DType) -> Attribute:
    sizes = [extent for extent in shape if isinstance(extent, int)]
    if len(sizes) == len(shape):
        return builtin.TensorType(element_type(dtype), sizes)
    return SymbolicTensorType(Shaped(shape, dtype))


def buffer_type(shape: Shape, dtype: DType) -> BufferType:
    return BufferType(Shaped(shape, dtype))


def dist_type(tensor: Shaped, mesh: str, placement: Placement) -> DistTensorType:
    return DistTensorType(Distributed(tensor, mesh, placement))


def is_shaped(type_: Attribute) -> bool:
    return isinstance(type_, _ShapedType | DistTensorType | builtin.TensorType)


def shaped(value: SSAValue | Attribute) -> Shaped:
    """The shape and dtype of a value or type; for a distributed tensor, the global shape."""
    type_ = value.type if isinstance(value, SSAValue) else value
    if isinstance(type_, _ShapedType):
        return type_.data
    if isinstance(type_, DistTensorType):
        return type_.data.tensor
    if not isinstance(type_, builtin.TensorType):
        raise UnfitError(f"expected a tensor, found {type_}")
    shape = type_.get_shape()
    if builtin.DYNAMIC_INDEX in shape:
        raise UnfitError("a dynamic extent needs a name, as in !trace.tensor<[n]x4xf32>")
    return Shaped(shape, dtype_of_element(type_.element_type))


def shape_of(value: SSAValue | Attribute) -> Shape:
    return shaped(value).shape


def dtype_of(value: SSAValue | Attribute) -> DType:
    return shaped(value).dtype


def held_as(value: SSAValue) -> Distributed:
    """Of a value that is known to be distributed."""
    assert isinstance(value.type, DistTensorType)
    return value.type.data


def placement_of(value: SSAValue) -> Placement:
    return held_as(value).placement
