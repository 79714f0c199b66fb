"""What passes may ask of an op on tensors.

An op has a rule if it inherits the interface that declares it. A pass asks with `isinstance`, and
refuses by name an op that lacks the rule it needs. A rule is handed what it needs of the pass, as
an object that the pass supplies and that a `Protocol` here describes.

| Interface        | The op says                               | The pass supplies |
|------------------|-------------------------------------------|-------------------|
| `FactoredOp`     | its shapes, and how it may be split       |                   |
| `Partitionable`  | what one rank does, if not the op itself  | `Shards`          |
| `Fetching`       | where it moves its operands' elements to  |                   |
| `Fallible`       | what it checks at run time, and may raise |                   |
| `Evaluable`      | what it means in NumPy                    |                   |
| `Differentiable` | its gradient                              | `TensorBuilder`   |
| `Decomposable`   | which simpler ops define it               | `TensorBuilder`   |
| `SplitsComplex`  | what it does to real and imaginary parts  | `TensorBuilder`   |
| `Bufferizable`   | its kernels                               | `Buffers`         |
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike, NDArray
from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, Resource

from .kernel.builder import KernelBuilder
from .kernel.views import View
from .support.dtypes import INT64, DType
from .support.extents import Extent, Shape, evaluate, evaluate_all
from .support.factors import FactorKind, FactorMap, Factors
from .support.layouts import Exchange
from .support.mesh import Box, Entry, Mesh
from .support.requirements import Requirement
from .support.shaped import dtype_of, shape_of
from .support.syntax import ExtentAttr, ExtentsAttr, InputsOp


class TensorBuilder(Protocol):
    """Emits `trace` ops and gives their results. `TraceBuilder` is one, and describes them."""

    def value(
        self, op_type: Any, operands: Sequence[SSAValue], result: Attribute, **properties: Any
    ) -> SSAValue: ...
    def infer(self, op_type: Any, *operands: SSAValue, **properties: Attribute) -> SSAValue: ...
    def apply(self, function: str, *operands: SSAValue) -> SSAValue: ...
    def where(self, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue: ...
    def constant(self, values: ArrayLike) -> SSAValue: ...
    def full(self, shape: Shape, dtype: DType, number: float) -> SSAValue: ...
    def iota(self, count: Extent) -> SSAValue: ...
    def extent(self, extent: Extent, dtype: DType = INT64) -> SSAValue: ...
    def cast(self, x: SSAValue, dtype: DType) -> SSAValue: ...
    def reshape(self, x: SSAValue, shape: Shape) -> SSAValue: ...
    def keepdims(self, x: SSAValue, axes: Iterable[int]) -> SSAValue: ...
    def broadcast(self, x: SSAValue, shape: Shape) -> SSAValue: ...
    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue: ...
    def flip(self, x: SSAValue, axis: int) -> SSAValue: ...
    def slice(self, x: SSAValue, box: Box, steps: Sequence[int] = ()) -> SSAValue: ...
    def update(
        self, x: SSAValue, part: SSAValue, starts: Shape, steps: Sequence[int] = ()
    ) -> SSAValue: ...
    def concatenate(self, parts: Sequence[SSAValue], axis: int) -> SSAValue: ...
    def reduce(self, reduction: str, x: SSAValue, axes: Sequence[int]) -> SSAValue: ...
    def take(self, table: SSAValue, rows: SSAValue) -> SSAValue: ...
    def scatter(
        self, reduction: str, x: SSAValue, rows: SSAValue, new: SSAValue, in_bounds: bool = False
    ) -> SSAValue: ...


class Strategy(NamedTuple):
    """How an op runs along one mesh axis: what that axis does to each operand and result.

    An entry is the dimension that is split, the reduction over ranks that is still pending, or
    None for a copy on every rank. `Strategy((1, 0), ("sum",))` is a matrix product that is split
    along `k`, and so gives each rank a partial sum.
    """

    operands: tuple[Entry, ...]
    results: tuple[Entry, ...]


PartialOperands = tuple[bool, ...]
"""For each operand, whether a reduction over ranks is pending on it. The others are replicated."""


def _entry(factors: Factors, factor: int, otherwise: Entry) -> Entry:
    return factors.index(factor) if factor in factors else otherwise


class FactoredOp(InputsOp, ABC):
    """An op whose factors (see `FactorMap`) give its shapes and its sharding strategies.

    Replicating everything is always a strategy too, so sharding gathers what an op cannot split.
    Passes take the strategies from here, and ask `FactorMap.kind` why a dimension has none.
    """

    @abstractmethod
    def factor_maps(self) -> list[FactorMap]:
        """One for each result. They agree about the operands."""

    def requirements(self) -> Iterator[Requirement]:
        """What must hold of the extents. With symbols, it is checked if the op runs."""
        return iter(())

    def split_strategies(self) -> Iterator[Strategy]:
        """One for each factor that ranks can divide among them.

        That is never a whole factor, and a window only if the op says how ranks get what they lack.
        """
        maps = self.factor_maps()
        first, unsplit = maps[0], {FactorKind.WHOLE}
        if not isinstance(self, Partitionable | Fetching):
            unsplit.add(FactorKind.WINDOW)
        tensors = (*first.operands, *(factor_map.result for factor_map in maps))
        for factor in sorted({f for factors in tensors for f in factors if f is not None}):
            if all(factor_map.kind(factor) not in unsplit for factor_map in maps):
                operands = (
                    _entry(factors, factor, first.reduction if number in first.seeds else None)
                    for number, factors in enumerate(first.operands)
                )
                results = (_entry(each.result, factor, each.reduction) for each in maps)
                yield Strategy(tuple(operands), tuple(results))

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        """Each choice of operands whose pending reduction can wait until after the op.

        `a + b` gives `[(True, True)]` for "sum": ranks may add their partial sums, and reduce once.
        With no choice, the reduction is done first. `fastmath` allows choices that may overflow
        where the unsharded program does not, or change the sign of a zero.
        """
        return []

    def partial_strategies(self, reductions: Iterable[str], fastmath: bool) -> Iterator[Strategy]:
        for reduction in reductions:
            for choice in self.partial_operands(reduction, fastmath):
                yield Strategy(
                    tuple(reduction if is_so else None for is_so in choice), (reduction,)
                )


class Shards(Protocol):
    """What partitioning supplies. `value` is always a distributed tensor of the global program."""

    @property
    def build(self) -> TensorBuilder:
        """Emits into the program that every rank runs, on plain tensors."""
        ...

    def on_shards(self, op: Operation, **changes: Attribute | None) -> Sequence[SSAValue]:
        """Emit the op on this rank's shards, with these properties changed. Gives its results."""
        ...

    def box(self, value: SSAValue) -> Box:
        """The part of the value that this rank holds."""
        ...

    def group(self, value: SSAValue, dim: int) -> tuple[Extent, int]:
        """Of the ranks that split this dimension: this rank's position, and their count (or 1)."""
        ...

    def all_gather(self, local: SSAValue, value: SSAValue, dim: int) -> SSAValue:
        """`local`, of one shape on all ranks of `group(value, dim)`, joined along `dim`."""
        ...


class Partitionable(FactoredOp, ABC):
    """An op for which a rank does more than run the same op on its shards.

    A split `trace.iota` starts at each shard's offset, and a split `trace.scan` adds the totals of
    the shards before it. The rule must cover all of the op's strategies, with its window factors.
    """

    @abstractmethod
    def partition(self, shards: Shards) -> Sequence[SSAValue]:
        """Emit one rank's work, and give its shards of the results."""

    def received_rows(self, dim: int, ranks: int) -> int:
        """The cost of splitting this dimension of the first result among so many ranks.

        It is how many rows each rank then receives, in one collective. A row is a shard's elements
        at one index of that dimension.
        """
        return 0


class Fetching(FactoredOp, ABC):
    """An op that only moves boxes of elements, so ranks can fetch them from wherever they lie.

    For `x[3:]`, element `i` of the result lies at `3 + i` in the index space of the operand.
    """

    @abstractmethod
    def movements(self, mesh: Mesh) -> dict[int, Exchange]:
        """By operand number, where its elements go in the result. The layouts are not yet split.

        An operand that is left out must be split as the result is, and is what they overwrite.
        """


class _Failure(Resource):
    def name(self) -> str:
        return "<Failure>"


RAISES = frozenset({EffectInstance(MemoryEffectKind.WRITE, resource=_Failure())})


class _RaisesIfItChecks(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> frozenset[EffectInstance]:
        assert isinstance(op, Fallible)
        return frozenset() if op.runtime_check() is None else RAISES


class Fallible(IRDLOperation, ABC):
    """An op that raises for some values of its operands, so that it stays even if it is unused.

    Other ops say that they are `Pure`. One that says neither is never dropped or shared.
    """

    traits = traits_def(_RaisesIfItChecks())

    @abstractmethod
    def runtime_check(self) -> Hashable:
        """What it checks, or None if it cannot fail. Ops with equal checks fail together.

        For a lookup it is the indices and the number of rows.
        """


class Evaluable(IRDLOperation, ABC):
    """An op with one result and a meaning in NumPy, which compiled code is checked against."""

    @staticmethod
    @abstractmethod
    def meaning(shape: tuple[int, ...], dtype: DType, /, *operands: Any, **properties: Any) -> Any:
        """The result, which has this shape and dtype. Properties are plain Python values.

        For a transpose it is `lambda shape, dtype, x, permutation: x.transpose(permutation)`.
        """

    def evaluate(self, operands: Sequence[NDArray[Any]], sizes: Mapping[str, int]) -> Any:
        """`sizes` has the symbols' values. Raises what NumPy would, such as IndexError."""

        def plain(stated: Attribute) -> Any:
            if isinstance(stated, ExtentsAttr):
                return evaluate_all(stated.data, sizes)
            if isinstance(stated, ExtentAttr):
                return evaluate(stated.data, sizes)
            return stated.data if isinstance(stated, Data) else stated

        properties = {name: plain(stated) for name, stated in self.properties.items()}
        shape, dtype = evaluate_all(shape_of(self.results[0]), sizes), dtype_of(self.results[0])
        return self.meaning(shape, dtype, *operands, **properties)


class SparseCotangent(Protocol):
    """A cotangent that is zero in most places, such as that of a slice's operand."""

    def added_to(self, build: TensorBuilder, total: SSAValue) -> SSAValue: ...


Cotangent = SSAValue | SparseCotangent
"""The gradient of the objective at a value. It has the value's shape."""


class Live(Enum):
    EVERYWHERE = auto()
    """No op has chosen among the elements."""
    WHERE_NONZERO = auto()
    """Only the cotangent itself tells."""


Mask = SSAValue | Live
"""Which elements of a value are *live*: not discarded by a later choice, such as a `where`.

An element that is not live adds nothing to a gradient, even if it is infinite or NaN. Elementwise
rules see to that by themselves, as they keep a cotangent's zeros. A matrix product must first clear
what those zeros would meet. That costs a pass over memory, which `Live.EVERYWHERE` spares. A tensor
of booleans has the value's number of dimensions, and broadcasts to its shape.
"""


class Differentiable(IRDLOperation, ABC):
    """An op with one result, through which gradients pass.

    Cotangents of halves are float32, and those of complex numbers are conjugated, so that a
    holomorphic function has the rule of its real counterpart.
    """

    @abstractmethod
    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> Cotangent | None:
        """The vector-Jacobian product: from the result's cotangent, that of one operand.

        For a reshape it is `build.reshape(cotangent, operand_shape)`. None stands for zero.
        """

    def masked_vjp(
        self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask
    ) -> Cotangent | None:
        """`vjp` of the cotangent `g`, for an op that can use the result's mask."""
        return self.vjp(build, g, number)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        """From the result's cotangent and mask, an operand's mask. It only serves speed."""
        return Live.WHERE_NONZERO


class Decomposable(IRDLOperation, ABC):
    """An op that simpler ops define, as a sum and a division do `trace.mean`.

    It is replaced before sharding, so it needs no kernel.
    """

    def is_composite(self) -> bool:
        """False where the op is a primitive after all, as it may be for some dtypes."""
        return True

    @abstractmethod
    def decompose(self, build: TensorBuilder) -> SSAValue: ...


class SplitsComplex(IRDLOperation, ABC):
    """An op that can take or give complex numbers. Kernels know only real ones."""

    @abstractmethod
    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Any:
        """The result, from operands of which the real are `Term`s and the complex `Parts`.

        For a sum it is `Parts(a.real + b.real, a.imag + b.imag)`.
        """


class Buffers(Protocol):
    """What bufferization supplies. `value` is always an operand of the op that is being lowered."""

    @property
    def build(self) -> KernelBuilder:
        """Emits kernels and allocations in the op's place."""
        ...

    def view(self, value: SSAValue) -> View:
        """Where its elements are now. Emits nothing. `writable` may change the answer."""
        ...

    def contiguous(self, value: SSAValue) -> SSAValue:
        """A buffer of its shape that holds it in row-major order, and must only be read."""
        ...

    def writable(self, op: Operation, number: int = 0) -> SSAValue:
        """A buffer that holds this operand of the op, and that the op may overwrite."""
        ...


class Bufferizable(IRDLOperation, ABC):
    """An op with one result that can be lowered to kernels on buffers.

    The pass first refuses it if it `is_composite` or fails `TraceOp.has_legal_dtypes`, and emits
    checks of its `requirements`. It keeps for itself a reshape that must not copy.
    """

    @abstractmethod
    def bufferize(self, buffers: Buffers) -> View:
        """Emit the op's kernels, and say where the result's elements are.

        An op that only indexes emits none. A transposed matrix is
        `buffers.view(x).indexed(loop_indices(2)[::-1])`.
        """
