"""Computes extents in generated code."""

from functools import reduce

from xdsl.dialects import builtin, llvm
from xdsl.ir import SSAValue

from ...dialects.support.abi import ContextWord
from ...dialects.support.entry_points import symbol_position
from ...dialects.support.extents import Atom, Extent, Shape, axis_number, ceildiv, product, symbol
from ...dialects.support.mesh import Mesh
from .builder import POINTER, WORD, FunctionBuilder


class ExtentValues:
    """Remembers what it has computed, so it serves one straight path through a function."""

    def __init__(self, build: FunctionBuilder, mesh: Mesh) -> None:
        self.build, self.mesh = build, mesh
        self.known: dict[Extent, SSAValue] = {}

    def __call__(self, extent: Extent) -> SSAValue:
        if isinstance(extent, int):
            return self.build.number(extent)
        if extent not in self.known:
            terms = [self._term(monomial, c) for monomial, c in extent.terms.items()]
            self.known[extent] = reduce(self._add, terms)
        return self.known[extent]

    def _add(self, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.build.binary(llvm.AddOp, left, right)

    def _multiply(self, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.build.binary(llvm.MulOp, left, right)

    def _term(self, monomial: tuple[Atom, ...], coefficient: int) -> SSAValue:
        values = list(map(self._atom, monomial))
        if coefficient != 1 or not values:
            values.append(self(coefficient))
        return reduce(self._multiply, values)

    def _atom(self, atom: Atom) -> SSAValue:
        key = symbol(atom)
        if key not in self.known:
            named = isinstance(atom, str)
            self.known[key] = (
                self._symbol(atom) if named else self._call(atom.function, *atom.arguments)
            )
        return self.known[key]

    def _symbol(self, name: str) -> SSAValue:
        build, axis = self.build, axis_number(name)
        if axis is None:
            table = build.word(build.context, ContextWord.SYMBOLS, POINTER)
            return build.word(table, symbol_position(build.declarations.module, name))
        if axis >= len(self.mesh.shape):
            raise ValueError(f"{name} is not an axis of the mesh {self.mesh.shape}")
        rank = build.word(build.context, ContextWord.RANK)
        major = build.binary(llvm.UDivOp, rank, self(product(self.mesh.shape[axis + 1 :])))
        return build.binary(llvm.URemOp, major, self(self.mesh.shape[axis]))

    def _extreme(self, function: str, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.build.intrinsic(f"s{function}.i64", (left, right), WORD).results[0]

    def _pick(self, index: SSAValue, choices: Shape) -> SSAValue:
        build = self.build
        numbers = tuple(choice for choice in choices if isinstance(choice, int))
        if len(numbers) == len(choices):
            last = self(len(choices) - 1)
            (position,) = build.intrinsic("umin.i64", (index, last), WORD).results
            return build.word(build.table(numbers, WORD), position)
        value = self(choices[-1])
        for number, choice in enumerate(choices):
            if choice != choices[-1]:
                is_it = build.compare("eq", index, self(number))
                value = build.value(llvm.SelectOp, (is_it, self(choice), value), WORD)
        return value

    def _call(self, function: str, size: Extent, *rest: Extent) -> SSAValue:
        build = self.build
        if function in ("min", "max"):
            return self._extreme(function, self(size), self(rest[0]))
        if function == "ceildiv":
            # Division rounds towards zero, which for a negative size is upwards already.
            is_negative = build.compare("slt", self(size), self(0))
            choices = (is_negative, self(size), self(size + rest[0] - 1))
            rounded = build.value(llvm.SelectOp, choices, WORD)
            return build.binary(llvm.SDivOp, rounded, self(rest[0]))
        if function == "pick":
            return self._pick(self(size), rest)
        count, index = rest
        step = ceildiv(size, count)
        begin = self._extreme("min", self(step * index), self(size))
        if function == "start":
            return begin
        return self._extreme("min", self(step), build.binary(llvm.SubOp, self(size), begin))


class Slacks(ExtentValues):
    """Its arithmetic saturates, so that an overflow cannot pass a check of bounds."""

    def __call__(self, extent: Extent) -> SSAValue:
        is_constant = isinstance(extent, int)
        return super().__call__(min(max(extent, -(2**63)), 2**63 - 1) if is_constant else extent)

    def _add(self, left: SSAValue, right: SSAValue) -> SSAValue:
        return self.build.intrinsic("sadd.sat.i64", (left, right), WORD).results[0]

    def _multiply(self, left: SSAValue, right: SSAValue) -> SSAValue:
        operands = (left, right, self.build.number(0, builtin.i32))
        return self.build.intrinsic("smul.fix.sat.i64", operands, WORD).results[0]
