"""Attributes, directives and base classes that give all our dialects one terse syntax."""

from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import IRDLOperation, irdl_attr_definition, var_operand_def
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    VariadicOperandVariable,
    irdl_custom_directive,
)
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from .extents import FUNCTIONS, Extent, Shape, symbol

T = TypeVar("T")


@contextmanager
def errors_here(parser: AttrParser) -> Iterator[None]:
    """Report a ValueError at the place where the block started parsing."""
    position = parser.pos
    try:
        yield
    except ValueError as error:
        parser.raise_error(str(error), position)


def parse_list(parser: AttrParser, parse_item: Callable[[], T]) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_item))


def format_list(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def parse_int(parser: AttrParser) -> int:
    return parser.parse_integer(allow_boolean=False)


def parse_extent(parser: AttrParser) -> Extent:
    result = _parse_term(parser)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        term = _parse_term(parser)
        result = result + term if sign == "+" else result - term
    return result


def _parse_term(parser: AttrParser) -> Extent:
    result = _parse_factor(parser)
    while parser.parse_optional_punctuation("*"):
        result = result * _parse_factor(parser)
    return result


def _parse_factor(parser: AttrParser) -> Extent:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if parser.parse_optional_punctuation("("):
        inner = parse_extent(parser)
        parser.parse_punctuation(")")
        return inner
    with errors_here(parser):
        if (value := parser.parse_optional_integer(False, False)) is not None:
            if value >= 2**63:
                raise ValueError(f"extent {value} does not fit in 64 bits")
            return value
        name = parser.expect(parser.parse_optional_identifier, "expected an integer or a symbol")
        if name not in FUNCTIONS:
            return symbol(name)
        arity, function = FUNCTIONS[name]
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_extent(parser)
        )
        if len(arguments) != (arity or max(len(arguments), 2)):
            raise ValueError(f"{name} takes {arity or '2 or more'} arguments, not {len(arguments)}")
        return function(*arguments)


def parse_extents(parser: AttrParser) -> Shape:
    return parse_list(parser, lambda: parse_extent(parser))


def parse_value(parser: Parser) -> SSAValue:
    """Parse an operand, whose type is not repeated because its definition has been seen."""
    return _defined(parser, parser.parse_unresolved_operand())


def parse_group(parser: Parser, keyword: str, parse_item: Callable[[], T]) -> list[T]:
    """As in `ins(%a, %b)`."""
    parser.parse_keyword(keyword)
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_item)


def print_ins_and_outs(
    printer: Printer, items: Sequence[T], input_count: int, print_item: Callable[[T], object]
) -> None:
    for keyword, group in (("ins", items[:input_count]), ("outs", items[input_count:])):
        with printer.delimited(f" {keyword}(", ")"):
            printer.print_list(group, print_item)


def _defined(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is used before its definition", operand.span)
    return values[operand.index]


@irdl_custom_directive
class Values(CustomDirective):
    """`%a, %b`, with the types taken from their definitions."""

    operands: VariadicOperandVariable
    types: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.operands.parse(parser, state)
        operands = state.operands[self.operands.index] or ()
        self.types.set(state, [_defined(parser, operand).type for operand in operands])

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.operands.print(printer, state, op)


INPUTS = "custom<Values>($inputs, type($inputs))"
RESULT = "attr-dict `:` type($result)"


class ValidatedOp(IRDLOperation, ABC):
    """An op whose verifier can use the helpers for shapes and meshes, which raise ValueError."""

    def validate(self) -> None:
        """Raises ValueError if the op is malformed."""

    def verify_(self) -> None:
        try:
            self.validate()
        except ValueError as error:
            raise VerifyException(str(error)) from None


class InputsOp(ValidatedOp, ABC):
    """An op whose operands are one list, which `INPUTS` writes without their types."""

    inputs = var_operand_def()
    custom_directives = (Values,)

    def expect_inputs(self, *counts: int) -> None:
        if len(self.operands) not in counts:
            wanted = " or ".join(map(str, counts))
            noun = "operand" if counts == (1,) else "operands"
            raise ValueError(f"expected {wanted} {noun}, found {len(self.operands)}")

    def expect_types(self, *types: Attribute) -> None:
        if tuple(self.operand_types) != types:
            raise ValueError(f"expected operands of types {format_list(types)}")


class Bare(Data[T], SpacedOpaqueSyntaxAttribute):
    """An attribute that custom syntax shows without its name."""

    def print_parameter(self, printer: Printer) -> None:
        data = self.data
        printer.print_string(format_list(data) if type(data) is tuple else str(data))


@irdl_attr_definition
class WordAttr(Bare[str]):
    """A keyword, as a string."""

    name = "trace.word"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parser.parse_identifier()


@irdl_attr_definition
class WordsAttr(Bare[tuple[str, ...]]):
    """A list of keywords or symbols, as a tuple of strings."""

    name = "trace.words"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, ...]:
        return parse_list(parser, parser.parse_identifier)


@irdl_attr_definition
class NumberAttr(Bare[int]):
    """An integer."""

    name = "trace.number"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        return parse_int(parser)


@irdl_attr_definition
class NumbersAttr(Bare[tuple[int, ...]]):
    """A list of integers, as a tuple."""

    name = "trace.numbers"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        return parse_list(parser, lambda: parse_int(parser))


@irdl_attr_definition
class ExtentAttr(Bare[Extent]):
    """An extent: an integer, or else a polynomial over symbols."""

    name = "trace.extent"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Extent:
        return parse_extent(parser)


@irdl_attr_definition
class ExtentsAttr(Bare[Shape]):
    """A list of extents, as a tuple."""

    name = "trace.extents"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        return parse_extents(parser)


ATTRIBUTES = (WordAttr, WordsAttr, NumberAttr, NumbersAttr, ExtentAttr, ExtentsAttr)
