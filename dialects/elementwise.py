"""The elementwise functions. One row makes the op, its verifier, its tracing and its kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol


class Scalars(Protocol):
    """What a scalar body may emit."""

    def apply(self, name: str, *operands: Any) -> Any: ...
    def compare(self, predicate: str, left: Any, right: Any) -> Any: ...
    def select(self, condition: Any, chosen: Any, other: Any) -> Any: ...
    def constant_like(self, value: float, like: Any) -> Any: ...


Body = Callable[..., Any]


@dataclass(frozen=True)
class Function:
    name: str
    """The name in NumPy and, after `trace.`, in the IR."""
    arity: int
    bodies: Mapping[str, Body]
    """The scalar body for each group of NumPy dtype kinds (`b`, `i`, `u`, `f`)."""
    gives_bool: bool = False

    def body(self, kind: str) -> Body | None:
        return next((body for kinds, body in self.bodies.items() if kind in kinds), None)


def _op(name: str) -> Body:
    return lambda emit, *operands: emit.apply(name, *operands)


def _row(name: str, arity: int, **bodies: str | Body) -> Function:
    return Function(
        name, arity, {k: _op(b) if isinstance(b, str) else b for k, b in bodies.items()}
    )


def _comparison(name: str, floats: str, signed: str, unsigned: str) -> Function:
    def body(predicate: str) -> Body:
        return lambda emit, left, right: emit.compare(predicate, left, right)

    return Function(name, 2, {"f": body(floats), "i": body(signed), "ub": body(unsigned)}, True)


def _identity(emit: Scalars, x: Any) -> Any:
    return x


def _negate(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.subi", emit.constant_like(0, x), x)


def _magnitude(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.maxsi", x, _negate(emit, x))


def _invert(emit: Scalars, x: Any) -> Any:
    return emit.apply("arith.xori", x, emit.constant_like(-1, x))


_ROWS = (
    _row("add", 2, f="arith.addf", iu="arith.addi", b="arith.ori"),
    _row("subtract", 2, f="arith.subf", iu="arith.subi"),
    _row("multiply", 2, f="arith.mulf", iu="arith.muli", b="arith.andi"),
    _row("divide", 2, f="arith.divf"),
    _row("power", 2, f="math.powf"),
    _row("maximum", 2, f="arith.maximumf", i="arith.maxsi", ub="arith.maxui"),
    _row("minimum", 2, f="arith.minimumf", i="arith.minsi", ub="arith.minui"),
    _row("negative", 1, f="arith.negf", iu=_negate),
    _row("absolute", 1, f="math.absf", i=_magnitude, ub=_identity),
    _row("sqrt", 1, f="math.sqrt"),
    _row("exp", 1, f="math.exp"),
    _row("tanh", 1, f="math.tanh"),
    _row("log", 1, f="math.log"),
    _row("sin", 1, f="math.sin"),
    _row("cos", 1, f="math.cos"),
    _row("bitwise_and", 2, iub="arith.andi"),
    _row("bitwise_or", 2, iub="arith.ori"),
    _row("bitwise_xor", 2, iub="arith.xori"),
    _row("invert", 1, iub=_invert),
    _comparison("equal", "oeq", "eq", "eq"),
    _comparison("not_equal", "une", "ne", "ne"),
    _comparison("less", "olt", "slt", "ult"),
    _comparison("less_equal", "ole", "sle", "ule"),
    _comparison("greater", "ogt", "sgt", "ugt"),
    _comparison("greater_equal", "oge", "sge", "uge"),
)

FUNCTIONS = {row.name: row for row in _ROWS}
