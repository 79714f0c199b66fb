"""Writes coverage.md from the table of lowerings, and from trying each ufunc on each dtype."""

import inspect
import textwrap
from pathlib import Path

import numpy as np

import meshwright as mw
from meshwright.frontend.numpy import tracer, ufunc_methods
from meshwright.frontend.numpy.catalog import FUNCTIONS, METHODS
from meshwright.frontend.numpy.creation import CREATORS, MOST_PLAIN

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
    """None if NumPy refuses the dtype too."""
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
        tried = {kind: {falls_back(ufunc, own) for own in names} for kind, names in DTYPES.items()}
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
    others = set(dispatching) - set(FUNCTIONS) - tracer.METADATA
    public = [name for name in dir(np.ndarray) if not name.startswith("_")]
    methods = [name for name in public if inspect.isroutine(getattr(np.ndarray, name))]
    with np.errstate(all="ignore"), mw.tracing(engine="interpreter"):
        table = ufunc_table()
    return f"""# What compiles

`make docs` generates this page from the code, for {NUMPY}. Whatever does not compile
[runs in NumPy](numpy.md#fallbacks-and-looks), and so does a function that is given an option that it does
not compile. `f.stats` names each such call.

The dtypes are bool, all integers, float16, bfloat16 (from `ml_dtypes`), float32, float64, complex64 and
complex128, in the machine's byte order.

## Ufuncs

Operators count as their ufuncs. They compile with `out=`, `where=`, `dtype=` and `casting=`, and as
`.outer`. Below, "floats" are float32 and float64.

| Falls back for | Ufuncs |
|---|---|
{table}

`.reduce`, `.accumulate` and `.at` compile for these, and `.at` for `subtract` too. Of complex numbers only
sums do.

{listed(ufunc.__name__ for ufunc in ufunc_methods.REDUCING)}

## Indexing

| Index | Reading | Writing |
|---|---|---|
| Integers, slices, `None`, `...` | A view | Compiles |
| Integer arrays, lists and ranges, and masks that are plain arrays | Compiles | Compiles |
| One traced mask, with any basic indices | Compiles as far as ufuncs, `sum`, `prod` and `mean` | Compiles for a value that is the same everywhere, or is selected by the same mask |
| A computed integer | A look, unless it gives one element | Compiles |

## Functions

These compile:

{listed(name_of(function) for function in FUNCTIONS if function not in CREATORS)}

These compile within `mw.jit`, if they make more than {MOST_PLAIN:,} elements:

{listed(map(name_of, CREATORS))}

These fall back, as does all of `np.fft` and `np.random`:

{listed(map(name_of, others))}

## Methods

These compile, and so do `T`, `mT`, `real` and `imag`:

{listed(METHODS)}

These fall back:

{listed(set(methods) - set(METHODS))}
"""  # noqa: E501


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
