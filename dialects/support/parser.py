"""xDSL's parser, made to know where each op stands and to survive any text."""

import difflib
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import FunctionType, IntegerType, ModuleOp, UnknownLoc
from xdsl.ir import (
    Attribute,
    AttributeInvT,
    Block,
    BlockArgument,
    Operation,
    Region,
    SSAValue,
    TypeAttribute,
)
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Position, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from .building import location_attr
from .errors import CompileError, Location
from .limits import MOST_FILE_BYTES, MOST_INTEGER_BITS
from .text_files import check_nesting

_IN_A_TENSOR = re.compile(r"(?<![.\w])tensor<[0-9x]*$")
_AFTER_AN_OP = {
    ":": "; an op without a result states no type",
    ",": "; an op states only the types of its results",
    "{": "; attributes come before the type",
}


class _Lexer(MLIRLexer):
    # xDSL's own pattern backtracks, and takes exponential time on a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')

    # Names may have letters of any script, and 1e-5 needs no point.
    bare_identifier_suffix_regex = re.compile(r"[\w$.]*")
    _suffix_id = re.compile(r"[0-9]+|(?:[^\W0-9]|[$.-])[\w$.-]*")
    _fractional_suffix_regex = re.compile(r"\.[0-9]*(?:[eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+")
    # Editors and web pages put in other spaces. xDSL's pattern also keeps a frame for each line.
    _whitespace_regex = re.compile(r"(?://[^\n]*+|[\s\ufeff]++)*+")

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        """The printer escapes a non-ASCII file name, which must come back as text."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                StringLiteral.from_span(token.span).bytes_contents.decode()
                return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token


class _Aliases(dict[str, Attribute]):
    """Counts the text that its uses stand for. Forty lines of aliases can stand for terabytes."""

    def __init__(self, expand: Callable[[int], None]) -> None:
        super().__init__()
        self.expand, self.lengths = expand, dict[str, int]()

    def __getitem__(self, name: str) -> Attribute:
        self.expand(self.lengths[name])
        return super().__getitem__(name)


class LocatingParser(Parser):
    """An op's place in the text becomes its location, unless it states one."""

    def __init__(self, context: Context, text: str, locate: Callable[[int], Location]) -> None:
        super().__init__(context, "")
        self.text, self.locate = text, locate
        self.places: dict[Operation, Location] = {}
        self.names: dict[SSAValue, str] = {}
        """Of blocks' arguments, as written. A value's own hint loses a suffix such as `_1`."""
        self._expanded = len(text)
        self.attribute_aliases = self._aliases = _Aliases(self._expand)

    def _expand(self, length: int) -> None:
        self._expanded += length
        if self._expanded > MOST_FILE_BYTES:
            self.raise_error(f"written out, this passes the limit of {MOST_FILE_BYTES >> 20} MiB")

    def _parse_alias_def(self) -> None:
        name, before = self._current_token.text, self.pos + self._expanded
        super()._parse_alias_def()
        self._aliases.lengths[name] = self.pos + self._expanded - before

    def _parse_dense_literal_type(self) -> Any:
        type_ = super()._parse_dense_literal_type()
        self._expand(max(math.prod(type_.get_shape()), 0))  # xDSL repeats a lone element.
        return type_

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start, type_ = self.pos, super()._parse_optional_integer_or_float_type()
        if isinstance(type_, IntegerType) and type_.bitwidth > MOST_INTEGER_BITS:
            self.raise_error(f"an integer type has at most {MOST_INTEGER_BITS} bits", start)
        return type_

    def _get_op_by_name(self, name: str) -> type[Operation]:
        stack = self._parser_state.dialect_stack
        if (kind := self.ctx.get_optional_op(name, dialect_stack=stack)) is not None:
            return kind
        close = difflib.get_close_matches(name, [op.name for op in self.ctx.loaded_ops], 2, 0.8)
        advice = f"; did you mean {' or '.join(close)}?" if close else ""
        start = self.text.rfind(name, 0, self.pos)
        self.raise_error(f"there is no op named {name}{advice}", self.pos if start < 0 else start)

    def _placed(self, op: Operation, place: Location) -> None:
        self.places.setdefault(op, place)
        if isinstance(op.location, UnknownLoc):
            op.location = location_attr(place)

    def parse_operation(self) -> Operation:
        place = self.locate(self.pos)
        try:
            op = super().parse_operation()
        except CompileError as error:
            raise CompileError(error.message, error.location or place) from None
        except (ParseError, RecursionError):
            raise
        except Exception as error:  # xDSL's constructors raise all kinds on malformed text.
            raise CompileError(str(error) or "malformed operation", place) from None
        if any(isinstance(type_, FunctionType) for type_ in op.result_types[:1]):
            if op.dialect_name() in ("trace", "dist", "coll", "kernel", "simd"):
                raise CompileError(f"{op.name} states only the type of its result", place)
        self._placed(op, place)
        return op

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        if values and isinstance(values[0], BlockArgument):
            self.names[values[0]] = name

    def _parse_block(self) -> Block:
        if self._current_token.kind is not MLIRTokenKind.CARET_IDENT:
            found = self._current_token.text
            advice = _AFTER_AN_OP.get(found, "")
            shown = f"'{found}'" if found else "the end of the text"
            self.raise_error(f"expected an op or '}}', but found {shown}{advice}")
        return super()._parse_block()

    def parse_comma_separated_list(
        self, delimiter: Parser.Delimiter, parse: Callable[[], Any], context_msg: str = ""
    ) -> list[Any]:
        """As in MLIR, one result type after an arrow needs no parentheses."""
        if delimiter is self.Delimiter.PAREN and self._current_token.text != "(":
            if self.text[max(self.pos - 200, 0) : self.pos].rstrip().endswith("->"):
                return [parse()]
        return super().parse_comma_separated_list(delimiter, parse, context_msg)

    def parse_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region:
        self.parse_optional_location()  # xDSL prints that of an `scf.while` here, and at its end.
        return super().parse_region(arguments)

    def parse_shape_dimension(self, allow_dynamic: bool = True) -> int:
        size = super().parse_shape_dimension(allow_dynamic)
        if size >= 2**63:
            self.raise_error(f"extent {size} does not fit in 64 bits")
        return size

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        if operand.operand_name not in self.ssa_values:
            self.raise_error(f"{operand.span.text} is used before its definition", operand.span)
        return super().resolve_operand(operand, type)

    def parse_whole(self) -> ModuleOp:
        check_nesting(self.text, self.locate)
        try:
            self._parser_state = ParserState(_Lexer(Input(self.text, "")))
            start = self.pos
            module = self.parse_module() if start < len(self.text) else ModuleOp([])
        except ParseError as error:
            message, start = error.msg, error.span.start
            if self.text.startswith("[", start) and _IN_A_TENSOR.search(self.text[:start][-200:]):
                message = "a tensor with symbolic extents is a !trace.tensor"
            raise CompileError(message, self.locate(start)) from None
        except RecursionError:
            raise CompileError("the text nests too deeply", self.locate(self.pos)) from None
        except CompileError as error:
            raise CompileError(error.message, error.location or self.locate(self.pos)) from None
        except Exception as error:
            raise CompileError(str(error) or "malformed text", self.locate(self.pos)) from None
        self._placed(module, self.locate(start))
        return module
