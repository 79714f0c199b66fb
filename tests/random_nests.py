"""Seeded loop nests, as Python source with arguments that may overlap or be too small.

All floats are positive and are only added, so a sum in another order differs by rounding alone.
Branches on data read `mask`, which nothing writes.
"""

import random

import numpy as np

PARAMETERS = "a, b, c, x, y, mask, index, n, m, k"
SIZE = 9
"""Of each dimension. The bounds `n` and `m` are smaller, so that most subscripts exist."""


class _Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.counters, self.names = random.Random(seed), [], [], 0
        self.floats = []
        self.wildness = self.rng.choice([0, 0.1, 0.1, 0.3])
        """How often a subscript or a bound is unusual. Tame nests are transformed the most."""

    def is_wild(self):
        return self.rng.random() < self.wildness

    def add(self, depth, line):
        self.lines.append("    " * (depth + 1) + line)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def counter(self):
        return self.rng.choice([*self.counters, *self.counters[-2:]] or ["k"])

    def subscript(self, counter=None):
        i, j = counter or self.counter(), self.counter()
        if not self.is_wild():
            return self.rng.choice([i] * 6 + [f"{i} + 1", "k"])
        return self.rng.choice(
            [
                *(f"{i} - 1", f"{i} + {j}", f"{i} - {j}", f"n - {i}", f"2 * {i}", f"{i} // 2"),
                *(f"({i} + 1) % n", f"index[{i}]", f"{i} + k", f"min({i}, {j})", f"{i} * {j}"),
                *("0", "-1", "count", "index[k]", "p", "1 - p"),
            ]
        )

    def element(self, matrices="abc", vectors="xy"):
        if self.rng.random() < 0.25:
            return f"{self.rng.choice(vectors)}[{self.subscript()}]"
        pair = self.rng.sample(self.counters, 2) if len(self.counters) > 1 else [None, None]
        return f"{self.rng.choice(matrices)}[{', '.join(map(self.subscript, pair))}]"

    def value(self):
        terms = [self.element("abbccc", "xyy") for _ in range(self.rng.randint(1, 2))]
        if self.floats and self.rng.random() < 0.5:
            terms.append(self.rng.choice(self.floats))
        return " + ".join(terms)

    def condition(self):
        i, j = self.counter(), self.counter()
        return self.rng.choice(
            [
                *(f"mask[{i}] > 0", f"mask[{i}] > 0", f"{i} != {j}", f"{i} != k", f"{i} < {j}"),
                *(f"{i} > 0", f"{i} + 1 < n", "k > 1", f"{i} % 2", f"{i} == 0 or {j} == m - 1"),
            ]
        )

    def range(self):
        outer = self.counters[-1] if self.counters else "k"
        size = self.rng.choice("nm")
        if not self.is_wild():
            usual = [size] * 5 + [f"1, {size}", outer, f"{outer} + 1, {size}", f"{outer} + 1", "3"]
            return self.rng.choice(usual)
        return self.rng.choice(
            [
                *(f"{size} - 1, -1, -1", f"0, {size}, 2", f"{size} - {outer}", f"{size} + k + 2"),
                *(f"index[{outer}], index[{outer} + 1]", f"{outer}, {outer} + 2", "k"),
            ]
        )

    def slice(self, name, length):
        i, start = self.counter(), self.rng.choice(["0", "0", "1", self.counter()])
        span = f"{start}:{start} + {length}"
        return (
            f"{name}[{span}]"
            if name in "xy"
            else self.rng.choice(
                [f"{name}[{i}, {span}]", f"{name}[{i}, {span}]", f"{name}[{span}, {i}]"]
            )
        )

    def slices(self, depth):
        length, name = self.rng.choice(["n", "m", self.counter()]), self.fresh("t")
        first, second, third = (self.slice(self.rng.choice("abcxy"), length) for _ in range(3))
        if self.rng.random() < 0.5:
            self.add(depth, f"{first} += {second} + {third}")
            return
        self.add(depth, f"{name} = {second} + {third}")
        self.add(depth, self.rng.choice([f"{first} = {name} + 1", f"total += {name}.sum()"]))
        if self.rng.random() < 0.5:
            self.add(depth, f"{third} += {name}")

    def scalars(self, depth):
        value, i = self.value(), self.counter()
        line = self.rng.choice(
            [
                *(f"total += {value}", f"most = max(most, {value})", f"last = {value}"),
                *("count += 1", f"count += {i}", "is_seen = True", "a, b = b, a", "p = 1 - p"),
                *(f"big += 2**59 * {i}", f"total += 1 / (int(index[{i}]) + 1 - k) ** 2"),
            ]
        )
        self.add(depth, line)

    def loop(self, depth):
        name, floats = self.fresh("i"), list(self.floats)
        sum_ = self.fresh("s") if self.rng.random() < 0.2 else None
        if sum_:
            self.add(depth, f"{sum_} = {self.rng.choice(['0', '0.0', self.value()])}")
        self.add(depth, f"for {name} in range({self.range()}):")
        self.counters.append(name)
        if sum_:
            self.add(depth + 1, f"{sum_} += {self.value()}")
        if self.is_wild() and self.rng.random() < 0.5:
            self.add(depth + 1, f"if {self.condition()}: {self.rng.choice(['break', 'continue'])}")
        if not sum_ or self.rng.random() < 0.3:
            self.block(depth + 1)
        self.counters.pop()
        self.floats = floats
        if sum_:
            self.add(depth, f"{self.element('aab')} = {sum_}")

    def block(self, depth):
        floats = list(self.floats)
        for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3])):
            kind = self.rng.random()
            if kind < [1, 0.7, 0.3, 0][len(self.counters)] and len(self.lines) < 14:
                self.loop(depth)
            elif (kind := self.rng.random()) < 0.12 and depth < 5:
                self.add(depth, f"if {self.condition()}:")
                self.block(depth + 1)
                if self.rng.random() < 0.3:
                    self.add(depth, "else:")
                    self.block(depth + 1)
            elif kind < 0.26:
                self.scalars(depth)
            elif kind < 0.38:
                self.slices(depth)
            elif kind < 0.44:
                self.add(depth, f"{(name := self.fresh('v'))} = {self.value()}")
                self.floats.append(name)
            else:
                operator = self.rng.choice(["=", "+="])
                self.add(depth, f"{self.element('aaab', 'x')} {operator} {self.value()}")
        self.floats = floats


class _Classics(_Writer):
    """Nests that some pass is made for, with changes that may or may not make it illegal."""

    def near(self, counter):
        return self.rng.choice(
            [counter] * 3 + [f"{counter} - 1", f"{counter} + 1", f"{counter} + 2"]
        )

    def bounds(self, size):
        outer = self.rng.choice(self.counters or ["k"])
        skewed = [outer, f"{outer} + 1", f"{outer}, {size}", f"{size} - {outer}", f"1, {size}"]
        return self.rng.choice([size] * 6 + skewed)

    def nested(self, depth, name, bounds):
        self.add(depth, f"for {name} in range({bounds}):")
        self.counters.append(name)

    def perhaps(self, depth, *lines):
        if self.rng.random() < 0.3:
            self.add(depth, self.rng.choice(lines))

    def sweep(self):
        self.nested(0, "i", "1, n")
        self.add(1, f"v = {self.rng.choice(['1.0', 'x[i]', 'a[i, 0]', 'a[i - 1, k]'])}")
        self.nested(1, "j", "1, m")
        others = [f"{x}[{self.near('i')}, {self.near('j')}]" for x in self.rng.choices("aab", k=2)]
        self.add(
            2, f"a[i, j] = a[i, j - 1] + v + {' + '.join(others)} + a[i - 1, {self.near('j')}]"
        )
        self.perhaps(2, "most = max(most, abs(a[i, j]))", "total += a[i, j]", "last = a[i, j]")
        self.perhaps(2, "x[j] += a[i, j]", "y[i] = a[i, j]", "b[j, i] += v")

    def product(self):
        for depth, name in enumerate(self.rng.choice(["ijq", "ijq", "iqj", "iqj", "jiq", "qji"])):
            self.nested(depth, name, self.bounds(self.rng.choice("nm")))
            if depth < 2:
                self.perhaps(depth + 1, f"{self.element('a', 'x')} += 1")
        left, right = self.rng.choices("bcbcbca", k=2)
        line = f"a[i, j] += {left}[i, q] + {right}[{self.rng.choice(['q, j', 'q, j', 'j, q'])}]"
        self.add(3, self.rng.choice(["", "", "", "if mask[q]: "]) + line)
        for depth in (2, 1):
            self.counters.pop()
            self.perhaps(depth, f"{self.element('a', 'x')} += {self.value()}")

    def columns(self):
        self.nested(0, "j", self.bounds("m"))
        self.add(1, f"v = {self.rng.choice(['1.0', 'x[j]', 'a[0, j]', 'a[j, j]'])}")
        self.perhaps(1, "a[0, j] = v + 1", "x[j + 1] = v", "b[j, 0] += v")
        self.nested(1, "i", self.bounds("n"))
        self.add(2, f"a[i, j] = v + {self.rng.choice('aab')}[{self.near('i')}, {self.near('j')}]")
        self.perhaps(1, "x[j] = v + a[k, j]", "a[k, j + 1] += v")

    def scratch(self):
        self.add(0, f"t = np.ones({SIZE})")
        self.nested(0, "i", "n")
        self.perhaps(1, "t[0] = x[i]", "t[m] = x[i]")
        self.add(1, f"for j in range({self.rng.choice(['m', 'm', 'm + 1', '1, m', 'i'])}):")
        value = self.rng.choice(["b[i, j]"] * 3 + ["b[i, j] + t[j - 1]", "b[i, j] + t[j]"])
        self.add(2, self.rng.choice([""] * 5 + ["if mask[j]: "]) + f"t[j] = {value}")
        self.add(1, f"for j in range({self.rng.choice(['m', 'm', '1, m', 'i'])}):")
        self.add(2, f"a[i, j] = t[{self.rng.choice(['j', 'j', 'm - 1 - j', 'j + 1', '0'])}]")
        self.perhaps(0, "last = t[1]")

    def rows(self):
        self.nested(0, "i", "n")
        self.add(1, "old = index[i] % 3")
        self.nested(1, "j", "1, m")
        target, source = self.rng.sample(["p", "old", "k", "i"], 2)
        self.add(2, f"a[{target}, j] += a[{source}, {self.near('j')}] + y[index[j]]")


def nest_source(seed):
    writer = _Classics(seed)
    writer.add(0, "total, most, last, count, big, p, is_seen = 0, 0.0, 0.0, 0, 0, k % 2, False")
    classics = [
        writer.sweep,
        writer.product,
        writer.product,
        writer.columns,
        writer.scratch,
        writer.rows,
    ]
    writer.rng.choice([*classics, *[lambda: writer.loop(0)] * len(classics)])()
    writer.add(0, "return total, most, last, count, big, is_seen")
    return "\n".join([f"def nest({PARAMETERS}):", *writer.lines])


def nest_function(seed):
    namespace = {"np": np}
    exec(compile(nest_source(seed), f"<nest {seed}>", "exec"), namespace)
    return namespace["nest"]


def nest_arguments(seed, call):
    """The arrays that own the memory, and the arguments. Calls of one seed share their layouts."""
    layouts, rng = random.Random(seed + 1), np.random.default_rng([seed, call])
    owners = [rng.integers(1, 9, (SIZE, SIZE)).astype(float) for _ in range(3)]
    owners += [rng.integers(1, 9, SIZE).astype(float) for _ in range(2)]
    a, b, c, x, y = owners
    if layouts.random() < 0.3:
        b = layouts.choice([a, a.T, a[1:], a[::-1], b.T, b[:, ::-1], b[:4]])
    if layouts.random() < 0.2:
        y = layouts.choice([x, x[1:], x[::-1], a[1], a[:, 2], y[:4]])
    if layouts.random() < 0.15:
        a = layouts.choice([a.T, a[::-1, ::-1], a[:5, :5]])
    index = rng.integers(0, SIZE - 2, SIZE)
    if rng.random() < 0.3:
        index[rng.integers(SIZE)] = rng.choice([-2, SIZE, -SIZE - 1])
    n, m = (int(rng.choice([0, 1, 3, 4, 5, 5, 6, 6, 7])) for _ in range(2))
    mask = rng.integers(0, 2, SIZE * 2)
    return owners, (a, b, c, x, y, mask, index, n, m, int(rng.integers(0, 4)))
