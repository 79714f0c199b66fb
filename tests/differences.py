"""Checks gradients against central differences of plain NumPy, in float64."""

import numpy as np
from checking import leaves

import meshwright as mw

STEP = 1e-6


def weighted(function):
    """One real float that depends differently on every element of every result."""

    def total(*args):
        terms = []
        for number, result in enumerate(leaves(function(*args))):
            result = np.asarray(result) if type(result) is mw.ShardedArray else result
            weights = np.cos(np.arange(result.size) + number).reshape(result.shape) + 0.3
            terms.append((np.real(result) * weights).sum())
            if result.dtype.kind == "c":
                terms.append((np.imag(result) * weights**2).sum())
        return sum(terms)

    return total


def by_differences(function, args, number):
    x = args[number]
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for direction in (1, 1j)[: 1 + (x.dtype.kind == "c")]:
            sides = []
            for sign in (1, -1):
                moved = [np.copy(argument) for argument in args]
                moved[number][index] += sign * direction * STEP
                with np.errstate(all="ignore"):
                    sides.append(float(function(*moved)))
            gradient[index] += direction * (sides[0] - sides[1]) / (2 * STEP)
    return gradient


def check_gradient(function, *args, reference=None, strict=True, **options):
    """At every float argument. Gives the jitted function."""
    argnums = [n for n, x in enumerate(args) if x.dtype.kind in "fc"]
    jitted = mw.jit(mw.value_and_grad(weighted(function), argnums), strict=strict, **options)
    value, gradients = jitted(*args)
    plain = weighted(reference or function)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value, plain(*map(np.copy, args)), rtol=1e-10, atol=1e-12)
    for number, found in zip(argnums, gradients, strict=True):
        assert (found.shape, found.dtype) == (args[number].shape, args[number].dtype)
        expected = by_differences(plain, args, number)
        scale = max(np.abs(expected).max(initial=0), 1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-7 * scale, equal_nan=False)
    return jitted


def check_second_order(function, *args, strict=True, **options):
    argnums = [n for n, x in enumerate(args) if x.dtype.kind in "fc"]
    gradient = mw.grad(weighted(function), argnums)
    check_gradient(gradient, *args, reference=mw.jit(gradient, **options), strict=strict, **options)
