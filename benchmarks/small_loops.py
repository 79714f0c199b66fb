"""What it costs to enter a compiled loop: warm calls of small functions, beside Python and numba.

Then the inner loop of an outer one that cannot be compiled, by its number of trips.
"""

import math
import time
import timeit

import numba
import numpy as np

import meshwright as mw

VISITS = 3000


def masked_dot(a, b, least):
    total = 0.0
    for i in range(len(a)):
        if a[i] > least:
            total += a[i] * b[i]
    return total


def right_hand_side(t, u):
    change = np.zeros_like(u)
    for i in range(1, len(u) - 1):
        if u[i] > 0.1:
            change[i] = u[i - 1] - 2 * u[i] + u[i + 1] + math.sin(t)
    return change


def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


def heads(rng, count):
    total = 0
    for _ in range(count):
        if rng.random() < 0.5:
            total += 1
    return total


def inner_for(lines, a, trips):
    total = 0.0
    for weight in map(float, lines):
        for i in range(trips):
            total += a[i] * weight
    return total


def inner_while(lines, _, trips):
    total = 0
    for start in map(int, lines):
        left = trips
        while left:
            left, total = left - 1, total + (start + left) % 3
    return total


def microseconds(function, arguments, number):
    seconds = timeit.Timer(lambda: function(*arguments), timer=time.process_time).repeat(15, number)
    return min(seconds) / number * 1e6


def row(label, functions, make_arguments, number, visits=1):
    results = [function(*make_arguments()) for function in functions]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0])
    times = [microseconds(f, make_arguments(), number) / visits for f in functions]
    print(f"{label:20}" + "".join(f"{each:12.2f}" for each in times), flush=True)


def main():
    a, b, long = (np.random.default_rng(size).random(size) for size in (40, 41, 1000))
    print(f"{'us a call':20}{'Python':>12}{'Meshwright':>12}{'numba':>12}")
    for function, make_arguments in (
        (masked_dot, lambda: (a, b, 0.5)),
        (right_hand_side, lambda: (0.5, a)),
        (gcd, lambda: (832040, 514229)),
        (heads, lambda: (np.random.default_rng(0), 40)),
    ):
        functions = (function, mw.jit(function), numba.njit(function))
        row(function.__name__, functions, make_arguments, 300)
    print(f"\n{'us an inner loop':20}{'Python':>12}{'Meshwright':>12}")
    lines = list(map(str, range(VISITS)))
    for function in (inner_for, inner_while):
        for trips in (3, 10, 30, 100, 1000):
            label, arguments = f"{function.__name__}, {trips}", (lines, long, trips)
            row(label, (function, mw.jit(function)), lambda x=arguments: x, 1, VISITS)


if __name__ == "__main__":
    main()
