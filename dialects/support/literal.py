"""The values of a constant, kept as text so that NaN and the sign of zero survive comparison."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from .dtypes import DType, is_bfloat16, kind_of
from .extents import Shape, product
from .syntax import Bare, parse_list


@irdl_attr_definition
class LiteralAttr(Bare[str | tuple[str, ...]]):
    """One number that fills a tensor, or a list of all its elements in row-major order."""

    name = "trace.literal"

    @staticmethod
    def of(values: ArrayLike) -> LiteralAttr:
        array = np.asarray(values)
        words = tuple(_word(value) for value in array.flat)
        return LiteralAttr(words if array.ndim else words[0])

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str | tuple[str, ...]:
        word = _parse_optional_word(parser)
        if word is not None:
            return word
        nested = parse_list(parser, lambda: cls.parse_parameter(parser))
        if len({0 if isinstance(row, str) else -1 - len(row) for row in nested}) > 1:
            parser.raise_error("the rows of a constant must be equally long")
        return tuple(word for row in nested for word in ([row] if isinstance(row, str) else row))

    @property
    def is_splat(self) -> bool:
        return isinstance(self.data, str)

    def array(self, shape: Shape, dtype: DType) -> NDArray[Any]:
        """The elements; a splat gives a 0-d array."""
        if isinstance(self.data, str):
            return np.asarray(_number(self.data, dtype))
        if product(shape) != len(self.data):
            raise ValueError(f"{len(self.data)} elements do not fill shape {shape}")
        sizes = [extent for extent in shape if isinstance(extent, int)]
        return np.array([_number(word, dtype) for word in self.data], dtype).reshape(sizes)


def _nan_word(value: Any) -> str:
    """A NaN with a payload is written as its bits."""

    def bits(number: Any) -> int:
        return np.asarray(number).view(f"u{value.dtype.itemsize}").item()

    words = {bits(_number(word, value.dtype)): word for word in ("nan", "-nan")}
    return words.get(bits(value), f"0x{bits(value):X}")


def _word(value: Any) -> str:
    if kind_of(value.dtype) != "f":
        return str(value.item()).lower()
    if value != value:
        return _nan_word(value)
    if is_bfloat16(value.dtype):
        value = np.float32(value)
    if value == 0 or 1e-4 <= abs(float(value)) < 1e16:
        return np.format_float_positional(value, trim="0")
    return np.format_float_scientific(value, trim="0")


def _parse_optional_word(parser: AttrParser) -> str | None:
    if word := parser.parse_optional_keyword_in(("true", "false")):
        return word
    sign = parser.parse_optional_punctuation("-") or ""
    if word := parser.parse_optional_keyword_in(("inf", "nan")):
        return sign + word
    is_hex = parser.lexer.input.content.startswith("0x", parser.pos)
    if parser.parse_optional_keyword("dense"):
        parser.raise_error("write a constant without `dense`, as in 1.0 or [1, 2]")
    number = parser.parse_optional_number()
    if is_hex and not sign and isinstance(number, int):
        return f"0x{number:X}"
    if is_hex:
        parser.raise_error("a hexadecimal constant gives the bits, and so has no sign")
    if number is None:
        return parser.raise_error("expected a number") if sign else None
    return sign + (str(number) if isinstance(number, int) else _word(np.float64(number)))


def _number(word: str, dtype: DType) -> Any:
    try:
        if dtype.kind == "b":
            return np.bool_(("false", "true").index(word))
        if word.startswith("0x") and dtype.kind != "c":  # As in MLIR, these are its bits.
            return np.dtype(f"u{dtype.itemsize}").type(int(word, 16)).view(dtype)
        with np.errstate(over="raise"):
            return dtype.type(float(word) if kind_of(dtype) in "fc" else int(word))
    except (ValueError, ArithmeticError):
        raise ValueError(f"{word} is not a value of type {dtype}") from None
