"""A core, the function for one element of a batch, compiled for one list of argument types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ...dialects.support.cores import CoreSignature, Dims, source_may_fail
from ...dialects.support.dtypes import DType
from .options import BroadcastFlags, Options

GENERATOR_FIELDS = (
    "state_address",
    "state",
    "next_uint64",
    "next_uint32",
    "next_double",
    "bit_generator",
)
"""A `np.random.Generator` is passed as an array of these words of its bit generator."""


class ArgumentKind(NamedTuple):
    """What a core must know of an argument."""

    dtype: DType
    whole_rank: int | None = None
    """The dimensions of an input that is passed whole."""
    is_generator: bool = False


def core_shape(names: Dims, dims: Mapping[str, Any]) -> list[Any]:
    """The lengths of an operand's core dimensions, each of which is a number or a name."""
    return [name if isinstance(name, int) else dims[name] for name in names]


@dataclass(eq=False, repr=False)
class Core:
    options: Options
    kinds: tuple[ArgumentKind, ...]
    signature: CoreSignature
    """Of all operands. Every dimension of a whole input is a core dimension."""
    dtypes: tuple[DType, ...]
    """Of the outputs."""
    gives_tuple: bool
    source: str
    """LLVM IR that defines `@core`."""
    programs: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def may_fail(self) -> bool:
        return source_may_fail(self.source)

    @cached_property
    def outputs(self) -> list[tuple[BroadcastFlags | None, str]]:
        return self.options.per_output(len(self.dtypes))

    def output_shapes(self, batch: Sequence[Any], dims: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """An output has length 1 along the batch axes where it accumulates."""
        shapes: list[tuple[Any, ...]] = []
        for (flags, _), names in zip(self.outputs, self.signature.outputs):
            leading = (1 if flags and flags[axis] else n for axis, n in enumerate(batch))
            shapes.append((*leading, *core_shape(names, dims)))
        return shapes

    @cached_property
    def _identity(self) -> str:
        digest = sha256(self.source.encode()).hexdigest()
        return repr((self.options, self.kinds, self.signature, self.dtypes, digest))

    def __repr__(self) -> str:
        """It is part of the disk cache's key."""
        return self._identity


class Gufunc:
    """The base of what `mw.vectorize` makes: a function whose core can be compiled in."""

    __call__: Callable[..., Any]
