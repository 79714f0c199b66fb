"""Records `np.einsum`, as products of two operands at a time."""

import math
import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..execution.steps import Shape, Unsupported
from ..recording.traced import permute
from .active import current
from .catalog import lowers
from .layouts import order_given_by, stored_in
from .products import broadcast_product
from .reductions import fold
from .shapes import diagonal_of
from .values import Value, as_scalar, cast, common_dtype, copied, deliver, lift, stand_in

Path = tuple[Shape, ...]
"""The positions of the operands that each step takes out. Its product joins the end."""

LARGE_INTERMEDIATE = 2**26
"""Elements. No order is wanted that makes more, unless an operand or the result has more."""


def _spelled_out(subscripts: str, ranks: list[int]) -> tuple[tuple[str, ...], str]:
    """The terms and the result, with letters for `...`."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    hidden = [n - len(t) + 3 if "..." in t else 0 for t, n in zip(terms, ranks, strict=True)]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    if (batch and "..." not in result) or min(hidden) < 0:
        raise Unsupported
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden)]
    result, letters = result.replace("...", batch), set("".join(terms))
    is_known = set(result) <= letters <= set(string.ascii_letters)
    if not is_known or len(set(result)) != len(result) or list(map(len, terms)) != ranks:
        raise Unsupported
    return tuple(terms), result


def _pairs(terms: Sequence[str], result: str, path: Path) -> Iterator[tuple[int, int, str, str]]:
    """Two terms, the letters that later steps need, and the product, which is a new term."""
    terms, waiting = list(terms), list(range(len(terms)))
    for step in path:
        left, *group = [waiting[at] for at in sorted(step)]
        waiting = [term for at, term in enumerate(waiting) if at not in step]
        while group:
            right = group.pop(0)
            later = "".join(terms[at] for at in (*group, *waiting)) + result
            kept = "".join(c for c in dict.fromkeys(terms[left] + terms[right]) if c in later)
            terms.append(kept if group or waiting else result)
            yield left, right, later, terms[-1]
            left = len(terms) - 1
        waiting.append(left)


def _numpys_path(subscripts: str, shapes: Sequence[Shape], optimize: Any) -> Path:
    is_path = type(optimize) is tuple and optimize[:1] == ("einsum_path",)
    path, _ = np.einsum_path(
        subscripts, *map(stand_in, shapes), optimize=list(optimize) if is_path else optimize
    )
    return tuple(map(tuple, path[1:]))


@lru_cache(maxsize=256)
def _good_path(
    terms: tuple[str, ...], result: str, shapes: tuple[Shape, ...], wanted: Path | None
) -> tuple[Path, bool]:
    """With whether its intermediate arrays are of a modest size."""
    as_written = (tuple(range(len(terms))),)
    if len(terms) < 3:
        return as_written, True
    sizes: dict[str, int] = {}
    for letter, extent in zip("".join(terms), (n for shape in shapes for n in shape)):
        sizes[letter] = sizes.get(letter, 1) if extent == 1 else extent

    def size(letters: str) -> int:
        return math.prod(sizes[c] for c in set(letters))

    limit = max(LARGE_INTERMEDIATE, *map(size, (*terms, result)))
    paths = [wanted or as_written]
    paths.append(_numpys_path(f"{','.join(terms)}->{result}", shapes, ("greedy", limit)))

    def cost(path: Path) -> tuple[bool, int]:
        made, work = list(terms), 0
        for left, right, _, product in _pairs(terms, result, path):
            work += size(made[left] + made[right])
            made.append(product)
        # NumPy's own order rounds and overflows as NumPy does, so a small gain does not count.
        return max(map(size, made)) > limit, work * (1 if path is paths[0] else 2)

    best = min(paths, key=cost)
    return best, not cost(best)[0]


def _tidied(term: str, x: Value, needed: str) -> tuple[str, Value]:
    """With no letter twice, and none that nothing else needs."""
    while repeated := next((c for c in term if term.count(c) > 1), ""):
        first, second = term.index(repeated), term.rindex(repeated)
        if x.shape[first] != x.shape[second]:
            raise Unsupported
        x = diagonal_of(x, 0, first, second)
        term = term[:first] + term[first + 1 : second] + term[second + 1 :] + repeated
    if lone := tuple([dim for dim, c in enumerate(term) if c not in needed]):
        x = fold("sum", x, lone)
    return "".join(c for c in term if c in needed), x


def _contracted(terms: Sequence[str], result: str, operands: list[Value], path: Path) -> Value:
    made = list(zip(terms, operands))
    for left, right, later, product in _pairs(terms, result, path):
        first, x = _tidied(*made[left], made[right][0] + later)
        second, y = _tidied(*made[right], first + later)
        try:
            made.append((product, broadcast_product(f"{first},{second}->{product}", x, y)))
        except ValueError:  # A summed dimension of 1 may be broadcast too.
            raise Unsupported from None
    term, x = _tidied(*made[-1], result)
    return x if len(made) > 1 else copied(permute(x, list(map(term.index, result))))


def _in_numpy(subscripts: str, path: Path | None, *operands: Any) -> Any:
    return np.einsum(subscripts, *operands, optimize=path is not None and ["einsum_path", *path])


@lowers(np.einsum)
def einsum(subscripts: Any, *arrays: Any, out: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        raise Unsupported
    operands = list(map(lift, arrays))
    terms, result = _spelled_out(subscripts, [x.ndim for x in operands])
    shapes, wanted = tuple([x.shape for x in operands]), None
    if optimize is not False:
        optimize = tuple(optimize) if type(optimize) is list else optimize
        wanted = _numpys_path(subscripts, shapes, optimize)
    if len(operands) == 1 and set(terms[0]) == set(result):
        # NumPy gives a view.
        if len(terms[0]) != len(result) or not result or arrays[0] is not operands[0]:
            raise Unsupported
        return deliver(permute(operands[0], list(map(terms[0].index, result))), out)
    path, is_modest = _good_path(terms, result, shapes, wanted)
    if not is_modest and wanted is None and current().may_use_numpy:
        raise Unsupported  # NumPy's single loop needs no intermediate arrays.
    dtype = common_dtype(operands)
    product = _contracted(terms, result, [cast(x, dtype) for x in operands], path)
    if out is not None or product.ndim < 2:
        return deliver(as_scalar(product), out)
    return stored_in(product, order_given_by(_in_numpy, operands, subscripts, wanted))
