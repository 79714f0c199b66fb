"""The arrays that a command runs a function on: those of `--input`, or seeded ones."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..dialects.support.abi import ARGUMENT_NAMES, Signature, TensorSpec
from ..dialects.support.dtypes import is_bfloat16, kind_of
from ..dialects.support.extents import evaluate_all, symbols_of
from ..runtime.memory_limit import check_memory_limit
from ..targets.shards import Array
from .array_files import Stored, read_arrays


def _seeded_inputs(signature: Signature, sizes: Mapping[str, int]) -> list[Array]:
    generator = np.random.default_rng(0)
    arrays: list[Array] = []
    shapes = [evaluate_all(spec.shape, sizes) for spec in signature.inputs]
    check_memory_limit(16 * sum(map(math.prod, shapes)), "making the random inputs")
    for spec, shape in zip(signature.inputs, shapes):
        kind = kind_of(spec.dtype)
        values = (
            generator.standard_normal(shape) if kind in "fc" else generator.integers(0, 2, shape)
        )
        if kind == "c":
            values = values + 1j * generator.standard_normal(shape)
        arrays.append(np.asarray(values, spec.dtype))
    return arrays


def _by_name(stored: Sequence[Stored], names: Sequence[str], first: int) -> dict[int, Stored]:
    """Of one file, whose arrays would otherwise fill the positions from `first`."""
    named = {names.index(entry.name): entry for entry in stored if entry.name in names}
    if len(named) == len(stored):
        return named
    for position, entry in named.items():
        if position != first + stored.index(entry):
            raise ValueError(
                f"{entry.origin} has an argument's name, but others there do not; "
                f"name them all after {', '.join(names)}, or none"
            )
    return {}


def _typed(stored: Stored, spec: TensorSpec) -> Array:
    array, dtype = stored.array, spec.dtype
    if is_bfloat16(dtype) and array.dtype == np.dtype("V2"):  # That is how NumPy saves it.
        return array.view(dtype)
    if (found := array.dtype.newbyteorder("=")) != dtype:
        raise ValueError(f"{stored.origin} holds {found}, but the function takes {dtype} there")
    return array.astype(dtype, copy=False)


class GivenInputs:
    def __init__(self, paths: Sequence[str], names: Sequence[str]) -> None:
        """`names` are those of the function's arguments, if it has kept them."""
        self.files, self.names = list(map(read_arrays, paths)), names

    def _in_order(self, count: int) -> list[Stored]:
        """An archive whose arrays all have arguments' names goes by those. Others fill the rest."""
        if (given := sum(map(len, self.files))) != count:
            raise ValueError(f"the function takes {count} inputs, not {given}")
        if self.names and len(self.names) != count:
            raise ValueError(f"{ARGUMENT_NAMES} has {len(self.names)} names for {count} arguments")
        placed, others = dict[int, Stored](), list[Stored]()
        for stored in self.files:
            named = _by_name(stored, self.names, len(placed) + len(others))
            if twice := named.keys() & placed.keys():
                raise ValueError(f"two archives have an array named {self.names[min(twice)]}")
            placed |= named
            others += () if named else stored
        return [placed.get(position) or others.pop(0) for position in range(count)]

    def for_call(self, signature: Signature, sizes: Mapping[str, int]) -> list[Array]:
        specs = signature.inputs
        if self.files:
            return list(map(_typed, self._in_order(len(specs)), specs))
        if missing := symbols_of(*(e for spec in specs for e in spec.shape)) - sizes.keys():
            raise ValueError(f"give --input, or --size for {', '.join(sorted(missing))}")
        return _seeded_inputs(signature, sizes)
