"""Finds or compiles the machine code for a segment, and runs it."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from ..dialects.extents import evaluate_all
from ..runtime import cache
from ..runtime.executable import Artifact, Executable
from ..runtime.sharded import ShardedArray
from ..targets.shards import Array
from .generalize import Pattern, Sample
from .segment import Segment, Structure
from .stats import Stats

MAX_STRUCTURES = 256
MAX_VARIANTS = 8


class _Variant(NamedTuple):
    pattern: Pattern
    executable: Executable
    symbols: dict[str, int]
    inputs: list[int]
    scalars: list[int]


@dataclass
class _Family:
    samples: list[Sample] = field(default_factory=list[Sample])
    variants: list[_Variant] = field(default_factory=list[_Variant])


def needed_nodes(structure: Structure) -> set[int]:
    needed = set(structure.outputs)
    for node in reversed(range(len(structure.steps))):
        if node in needed:
            needed.update(structure.steps[node].operands)
    return needed


def _artifact(
    structure: Structure, pattern: Pattern, needed: set[int], segment: Segment
) -> Artifact:
    key = repr((structure, pattern))
    if (artifact := cache.load(key)) is None:
        from ..runtime.compiler import compile_module
        from .build_ir import build_module

        module = build_module(structure, pattern, needed, segment.input_names)
        artifact = compile_module(module, fastmath=structure.fastmath)
        cache.store(key, artifact)
    return artifact


def _compile(structure: Structure, pattern: Pattern, segment: Segment) -> _Variant:
    needed = needed_nodes(structure)

    def used(name: str) -> list[int]:
        nodes = [node for node, step in enumerate(structure.steps) if step.name == name]
        return [position for position, node in enumerate(nodes) if node in needed]

    executable = Executable(_artifact(structure, pattern, needed, segment))
    scalars = [position for position in used("constant") if pattern.scalars[position] is None]
    return _Variant(pattern, executable, pattern.symbol_positions(), used("input"), scalars)


class Programs:
    """The compiled segments of one function."""

    def __init__(self) -> None:
        self.stats = Stats()
        self._families: OrderedDict[Structure, _Family] = OrderedDict()
        self._lock = threading.Lock()

    def _variant(self, structure: Structure, segment: Segment) -> _Variant:
        sample = Sample.of(segment)
        with self._lock:
            family = self._families[structure] = self._families.pop(structure, None) or _Family()
            if len(self._families) > MAX_STRUCTURES:
                self._families.popitem(last=False)
            for variant in family.variants:
                if variant.pattern.matches(sample):
                    self.stats.hits += 1
                    return variant
            variant = _compile(structure, Pattern.covering([*family.samples, sample]), segment)
            family.samples.append(sample)
            family.variants = [*family.variants, variant][-MAX_VARIANTS:]
            self.stats.compiles += 1
            return variant

    def run(self, structure: Structure, segment: Segment) -> list[Array] | list[ShardedArray]:
        variant = self._variant(structure, segment)
        symbols = {name: segment.numbers[at] for name, at in variant.symbols.items()}
        inputs = [segment.inputs[position] for position in variant.inputs]
        inputs += [segment.scalars[position] for position in variant.scalars]
        results = variant.executable.run(inputs, symbols)
        if structure.mesh is None:
            return [shards[0] for shards in results]
        return [
            ShardedArray(shards, evaluate_all(spec.shape, symbols), structure.mesh, spec.placement)
            for shards, spec in zip(results, variant.executable.signature.outputs)
        ]
