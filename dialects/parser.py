"""xDSL's parser, made to know where each op stands and to survive any text."""

import re
from collections.abc import Callable
from contextlib import suppress

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import AttributeInvT, Operation, SSAValue
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Position, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from .building import location_attr
from .errors import CompileError, Location


class _Lexer(MLIRLexer):
    # xDSL's own pattern backtracks, and takes exponential time on a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        """The printer escapes a non-ASCII file name, which must come back as text."""
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT:
            with suppress(UnicodeDecodeError):
                StringLiteral.from_span(token.span).bytes_contents.decode()
                return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token


class LocatingParser(Parser):
    """An op's place in the text becomes its location, unless it states one."""

    def __init__(self, context: Context, text: str, locate: Callable[[int], Location]) -> None:
        super().__init__(context, "")
        self.text, self.locate = text, locate
        self.places: dict[Operation, Location] = {}

    def _placed(self, op: Operation, place: Location) -> None:
        self.places.setdefault(op, place)
        if isinstance(op.location, UnknownLoc):
            op.location = location_attr(place)

    def parse_operation(self) -> Operation:
        place = self.locate(self.pos)
        try:
            op = super().parse_operation()
        except (ParseError, CompileError, RecursionError):
            raise
        except Exception as error:  # xDSL's constructors raise all kinds on malformed text.
            raise CompileError(str(error) or "malformed operation", place) from None
        self._placed(op, place)
        return op

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        if operand.operand_name not in self.ssa_values:
            self.raise_error(f"{operand.span.text} is used before its definition", operand.span)
        return super().resolve_operand(operand, type)

    def parse_whole(self) -> ModuleOp:
        try:
            self._parser_state = ParserState(_Lexer(Input(self.text, "")))
            start = self.pos
            module = self.parse_module() if start < len(self.text) else ModuleOp([])
        except ParseError as error:
            raise CompileError(error.msg, self.locate(error.span.start)) from None
        except RecursionError:
            raise CompileError("the text nests too deeply", self.locate(self.pos)) from None
        except (DiagnosticException, ValueError, NotImplementedError) as error:
            raise CompileError(str(error), self.locate(self.pos)) from None
        self._placed(module, self.locate(start))
        return module
