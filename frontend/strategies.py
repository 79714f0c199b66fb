"""Placements for a whole training step, chosen by the names and shapes of its arrays."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..dialects.support.mesh import Entry, Mesh, Placement, axis_numbers, group_size
from .numpy.values import is_array
from .trees import TreeMap

Axis = int | str | Sequence[int | str] | None
Names = str | int | Iterable[str | int]


class _Splits(NamedTuple):
    name: str
    axis: Any
    batch: tuple[str | int, ...] = ()
    splits_state: bool = False
    patterns: tuple[tuple[str, int], ...] = ()
    """Each with the dimension that it splits, counted from the end."""


@dataclass(frozen=True, repr=False)
class Strategy:
    """For `mw.jit(..., strategy=)`. Made by `data_parallel`, `fsdp` and `tensor_parallel`."""

    _splits: _Splits

    def __repr__(self) -> str:
        return f"<Strategy {self._splits.name}>"


def _listed(names: Any) -> tuple[Any, ...]:
    return (names,) if isinstance(names, str | int) else tuple(names)


def data_parallel(batch: Names, axis: Axis = None) -> Strategy:
    """Split the first dimension of the arguments that `batch` names, and replicate the others.

    `axis` is one or more mesh axes, by name or number, and by default all.
    """
    return Strategy(_Splits("data_parallel", axis, _listed(batch)))


def fsdp(batch: Names, axis: Axis = None) -> Strategy:
    """Like `data_parallel`, but the other arguments are split too, and gathered where used."""
    return Strategy(_Splits("fsdp", axis, _listed(batch), splits_state=True))


def tensor_parallel(columns: Names = (), rows: Names = (), axis: Axis = None) -> Strategy:
    """Split the last dimension of the arrays that `columns` names, and the one before for `rows`.

    A name is the end of a path with dots, such as `"up"` or `"blocks.*.attention.out"`, so the
    optimiser's state is split like the parameters that it mirrors.
    """
    sides = ((columns, -1), (rows, -2))
    patterns = tuple((str(name), dim) for names, dim in sides for name in _listed(names))
    if not patterns:
        raise ValueError("tensor_parallel needs the names of some arrays, as columns= or rows=")
    return Strategy(_Splits("tensor_parallel", axis, patterns=patterns))


def _dotted(path: str) -> str:
    """`p['blocks'][0]` becomes `p.blocks.0`."""
    return re.sub(r"\[(['\"]?)(.*?)\1\]", r".\2", path)


def _last_key(path: str) -> str:
    return _dotted(path).rpartition(".")[2]


class Placer:
    """Some strategies together, for one function on one mesh."""

    def __init__(self, strategies: Any, mesh: Mesh, parameters: Sequence[str]) -> None:
        listed = [strategies] if isinstance(strategies, Strategy) else strategies
        if not isinstance(listed, list | tuple) or not all(type(s) is Strategy for s in listed):
            raise TypeError(
                "strategy is what mw.data_parallel, mw.fsdp or mw.tensor_parallel gives, "
                f"or a list of those, not {strategies!r}"
            )
        self._mesh, listed = mesh, [strategy._splits for strategy in listed]
        # What is left to choose is chosen last.
        ordered = sorted(listed, key=lambda strategy: strategy.splits_state)
        self._strategies = [(strategy, axis_numbers(mesh, strategy.axis)) for strategy in ordered]
        used = [axis for _, axes in self._strategies for axis in axes]
        if len(set(used)) < len(used):
            raise ValueError("two strategies use one mesh axis; give each its own, as axis=")
        for strategy in listed:
            if unknown := [n for n in strategy.batch if type(n) is str and n not in parameters]:
                raise ValueError(
                    f"{strategy.name}: the function has no positional parameter {unknown[0]!r}; "
                    f"it has {', '.join(parameters) or 'none'}"
                )

    def _by_evenness(
        self, shape: tuple[int, ...], entries: list[Entry], axes: Sequence[int]
    ) -> list[int]:
        """The dimensions, from the one that leaves the least on the fullest rank."""

        def fullest(dim: int) -> tuple[float, bool]:
            count = group_size(self._mesh, (*axes, *Placement(tuple(entries)).axes_of(dim)))
            return -(-shape[dim] // count) * count / max(shape[dim], 1), dim in entries

        return sorted(range(len(shape)), key=fullest)

    def _of_state(self, shape: tuple[int, ...], path: str, matched: set[str]) -> list[Entry]:
        entries: list[Entry] = [None] * len(self._mesh.shape)
        dotted = f".{_dotted(path)}"
        for strategy, axes in self._strategies:
            found = [(p, d) for p, d in strategy.patterns if fnmatchcase(dotted, f"*.{p}")]
            matched.update(pattern for pattern, _ in found)
            dims = [len(shape) + dim for _, dim in found]
            if strategy.splits_state:
                dims = self._by_evenness(shape, entries, axes)
            for axis in axes if dims and dims[0] >= 0 else ():
                entries[axis] = dims[0]
        return entries

    def arguments(
        self, args: Sequence[Any], names: Sequence[str], stated: Sequence[Any], is_whole: bool
    ) -> tuple[list[Any], dict[Any, str | None]]:
        """A tree of placements for each, in which those `stated` prevail, and a key to the results.

        If `is_whole`, these are all of a call's arguments, so each name must match something.
        """
        matched, results = set[str](), dict[Any, str | None]()

        def tree_of(position: int) -> Any:
            spellings = {position, position - len(args) if is_whole else position, names[position]}
            axes = [a for s, axes in self._strategies if spellings & set(s.batch) for a in axes]

            def placement(leaf: Any, text: str | None, path: str) -> str | None:
                if not is_array(leaf):
                    return None
                if axes:
                    whole = Placement.replicated(self._mesh)
                    return text or str(whole.with_entry(axes if leaf.ndim else (), 0))
                text = text or str(Placement(tuple(self._of_state(leaf.shape, path, matched))))
                for key in (leaf.shape, (leaf.shape, _last_key(path))):
                    results[key] = text if results.get(key, text) == text else None
                return text

            return TreeMap(placement)(args[position], stated[position], names[position])

        trees = list(map(tree_of, range(len(args))))
        for strategy, _ in self._strategies if is_whole else ():
            positions = range(-len(args), len(args))
            if absent := [n for n in strategy.batch if type(n) is int and n not in positions]:
                raise ValueError(f"{strategy.name}: the call has no argument {absent[0]}")
            if unmatched := [name for name, _ in strategy.patterns if name not in matched]:
                raise ValueError(f"{strategy.name}: no array's path ends in {unmatched[0]!r}")
        return trees, results


def like_the_state(key: dict[Any, str | None], result: Any, stated: Any) -> Any:
    """A result that has the shape of some state, as a new parameter does, lies like it."""

    def placement(leaf: Any, text: str | None, path: str) -> str | None:
        if text is not None or not is_array(leaf):
            return text
        return key.get((leaf.shape, _last_key(path))) or key.get(leaf.shape)

    return TreeMap(placement)(result, stated, "the result")
