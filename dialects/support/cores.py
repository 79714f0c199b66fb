"""The signature of a generalised ufunc, and the LLVM IR of its core function. It needs no xDSL.

The core function computes one element of the batch, from the core dimensions of the operands.
"""

import re
from functools import lru_cache
from typing import NamedTuple

Dims = tuple[str | int, ...]

SOURCE = "abi.llvm"
"""On a declaration: a module of LLVM IR, whose function `@core` defines it."""
FROM_NUMBA_MARK = "abi.numba"
"""A failing status of this core function is the address of numba's record of an exception."""

_DIM = r"(?:[A-Za-z_]\w*|\d+)"
_OPERAND = rf"\((?:{_DIM}(?:,{_DIM})*,?)?\)"
_SIDE = rf"{_OPERAND}(?:,{_OPERAND})*"


class CoreSignature(NamedTuple):
    """The core dimensions of each operand, as in `(m,n),(n)->(m)`."""

    inputs: tuple[Dims, ...]
    outputs: tuple[Dims, ...]

    @staticmethod
    def scalar(inputs: int, outputs: int) -> "CoreSignature":
        return CoreSignature(((),) * inputs, ((),) * outputs)

    @property
    def operands(self) -> tuple[Dims, ...]:
        return self.inputs + self.outputs

    @property
    def names(self) -> list[str]:
        """In the order in which the core function gets their extents."""
        return list(dict.fromkeys(d for dims in self.operands for d in dims if isinstance(d, str)))

    def __str__(self) -> str:
        sides = (",".join(f"({','.join(map(str, dims))})" for dims in side) for side in self)
        return "->".join(sides)


@lru_cache(maxsize=256)
def parse_signature(text: str) -> CoreSignature:
    compact = re.sub(r"\s*([(),]|->)\s*", r"\1", text)
    if not re.fullmatch(rf"(?:{_SIDE})?->{_SIDE}", compact, re.ASCII):
        raise ValueError(f'a signature is written like "(m,n),(n)->(m)", not "{text}"')

    def dims(operand: str) -> Dims:
        return tuple(int(word) if word.isdigit() else word for word in re.findall(r"\w+", operand))

    return CoreSignature(
        *(tuple(map(dims, re.findall(_OPERAND, side))) for side in compact.split("->"))
    )


def undeclared_one(number: int, axis: int) -> str:
    """The message for a length that turns out to be 1, where only a constant 1 broadcasts."""
    return f"input {number} has length 1 along axis {axis}, which was not declared broadcastable"


def source_may_fail(source: str) -> bool:
    """Whether `@core` in this LLVM IR can return a status other than zero."""
    body = re.search(r"^define [^\n]*@core\(.*?^}", source, re.MULTILINE | re.DOTALL)
    return body is None or any(code != "0" for code in re.findall(r"\bret i64 ([^\s,]+)", body[0]))
