"""Writes coverage.md from the catalogue of functions, and by trying each ufunc on each dtype."""

import inspect
import textwrap
from pathlib import Path

import numpy as np

import meshwright as mw
from meshwright.frontend.numpy import dispatch, ufunc_methods  # noqa: F401  It fills the catalog.
from meshwright.frontend.numpy.catalog import FUNCTIONS, METHODS
from meshwright.frontend.numpy.creation import CREATORS, MOST_PLAIN
from meshwright.runtime.sharded import METADATA

NUMPY = f"NumPy {'.'.join(np.__version__.split('.')[:2])}"
DTYPES = {
    "bool": ["bool"],
    "integers": ["int8", "int64", "uint8", "uint64"],
    "float16": ["float16"],
    "floats": ["float32", "float64"],
    "complex": ["complex64", "complex128"],
}


def name_of(function):
    return "linalg." * (function.__module__ == "numpy.linalg") + function.__name__


def listed(names):
    return textwrap.fill(" ".join(f"`{name}`" for name in sorted(set(names))), 110)


def falls_back(ufunc, dtype):
    """Whether a jitted call of the ufunc runs in NumPy, or None if NumPy refuses the dtype."""
    operands = [np.ones((2, 2), dtype)] * ufunc.nin
    try:
        ufunc(*operands)
    except TypeError:
        return None
    jitted = mw.jit(ufunc)
    jitted(*operands)
    return jitted.stats.fallbacks > 0


def ufunc_table():
    rows = {}
    for ufunc in {value for value in vars(np).values() if isinstance(value, np.ufunc)}:
        tried = {
            kind: {falls_back(ufunc, dtype) for dtype in dtypes} for kind, dtypes in DTYPES.items()
        }
        kinds = ", ".join(kind for kind, found in tried.items() if True in found)
        compiles = any(False in found for found in tried.values())
        rows.setdefault((kinds or "none") if compiles else "all", []).append(ufunc.__name__)
    order = sorted(rows, key=lambda kinds: (kinds != "none", kinds == "all", kinds))
    return "\n".join(f"| {kinds} | {' '.join(listed(rows[kinds]).split())} |" for kinds in order)


def page():
    dispatching = [
        function
        for module in (np, np.linalg)
        for name in module.__all__
        if hasattr(function := getattr(module, name), "_implementation")
    ]
    others = set(dispatching) - set(FUNCTIONS) - METADATA
    public = [name for name in dir(np.ndarray) if not name.startswith("_")]
    methods = [name for name in public if inspect.isroutine(getattr(np.ndarray, name))]
    with np.errstate(all="ignore"), mw.tracing(engine="interpreter"):
        table = ufunc_table()
    return f"""# What compiles

Search this page for the operation that you need. One that does not compile still works: it
[falls back](numpy.md#graph-breaks-and-fallbacks) to NumPy. So does a function that compiles, when it is given an
option that does not. `f.stats` names each fallback. `make docs` generates this page from the code, for {NUMPY}.

The dtypes that compile are bool, all integers, float16, bfloat16 (from `ml_dtypes`), float32, float64,
complex64 and complex128, in the machine's byte order.

## Ufuncs

A ufunc is an elementwise function such as `np.add`, and an operator such as `+` counts as its ufunc. Ufuncs
also compile with `out=`, `where=`, `dtype=` and `casting=`, and with their method `.outer`. Those in the first
row compile for every dtype.

| Dtypes that fall back | Ufuncs |
|---|---|
{table}

The methods `.reduce`, `.accumulate` and `.at` compile for the following ufuncs, and `.at` also for `subtract`.
On complex numbers they compile only for sums.

{listed(ufunc.__name__ for ufunc in ufunc_methods.REDUCING)}

## Indexing

| Index | Reading | Writing |
|---|---|---|
| Integers, slices, `None`, `...` | Compiles, and gives a view | Compiles |
| Integer arrays, lists and ranges, and masks that are plain arrays | Compiles | Compiles |
| One mask that the trace computes, as in `x[x > 0]`, with any integers and slices | Compiles if the selection goes only to ufuncs, `sum`, `prod` and `mean` | Compiles if the value is the same everywhere, or is selected by the same mask |
| An integer that the trace computes, as in `x[x.argmax()]` | Compiles if it selects one element, and is otherwise a graph break | Compiles |

## Functions

These compile:

{listed(name_of(function) for function in FUNCTIONS if function not in CREATORS)}

These compile within `mw.jit`, if they make more than {MOST_PLAIN:,} elements. Smaller arrays are made by
NumPy, without a graph break:

{listed(map(name_of, CREATORS))}

These fall back, as does all of `np.fft` and `np.random`:

{listed(map(name_of, others))}

## Methods

These compile, and so do `T`, `mT`, `real` and `imag`:

{listed(METHODS)}

These fall back:

{listed(set(methods) - set(METHODS))}

Next: [Why is it slow?](tracing.md)
"""  # noqa: E501


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
