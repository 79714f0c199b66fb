"""Random Python loops over whole arrays, of the kind that is rolled.

They add, scale by powers of two and take maxima, so NumPy's results are met bit for bit.
"""

import random
import types

import numpy as np

SHAPE, ROWS = (6, 4), 12
ARRAYS = ("a", "b", "c", "box.u", "table['v']")
WINDOWS = [
    ("1:", ":-1"),
    (":-1", "1:"),
    ("1:-1", "2:"),
    (":, 0", ":, -1"),
    ("0", "-1"),
    ("...",) * 2,
]
FLOATS, INTEGERS = ("x", "y", "box.t"), ("k", "m")


class _Writer:
    def __init__(self, rng):
        self.rng, self.counters, self.loops = rng, [], 0

    def choose(self, *options):
        return self.rng.choice(options)()

    def array(self):
        return self.rng.choice(ARRAYS if self.rng.random() < 0.3 else ARRAYS[:3])

    def integer(self):
        name = self.rng.choice([*INTEGERS, *self.counters * 2])
        return self.rng.choice(["{}", "{} + 1", "{} % 3", "{} // 2", "2 * {} - 3"]).format(name)

    def scalar(self):
        return self.choose(
            lambda: self.rng.choice(FLOATS),
            lambda: self.rng.choice(["0.5", "2", "-0.25"]),
            lambda: f"({self.integer()})",
            lambda: f"{self.array()}.max()",
            lambda: f"float({self.array()}[1, 2])",
            lambda: f"min({self.rng.choice(FLOATS)}, {self.array()}.min())",
        )

    def row(self):
        if self.counters and self.rng.random() < 0.8:
            return self.rng.choice(["{}", "{} - 1", "-{}"]).format(self.rng.choice(self.counters))
        return f"({self.integer()}) % {ROWS if self.rng.random() < 0.9 else ROWS + 2}"

    def expression(self):
        return self.choose(
            lambda: f"0.5 * ({self.array()} + {self.array()})",
            lambda: f"{self.array()} * 0.5 + {self.scalar()}",
            lambda: f"np.roll({self.array()}, 1, 0) - 0.25 * {self.array()}",
            lambda: f"np.maximum({self.array()}, rows[{self.row()}])",
            lambda: f"{self.array()}.copy()",
            lambda: f"np.where({self.array()} > {self.scalar()}, {self.array()}, 1)",
        )

    def condition(self):
        return self.choose(
            lambda: f"{self.array()}.max() > {self.scalar()}",
            lambda: f"{self.integer()} > {self.rng.randrange(8)}",
            lambda: f"{self.rng.choice(FLOATS)} < {self.scalar()} and {self.integer()}",
            lambda: f"not ({self.array()} > 0).all()",
        )

    def write(self):
        target, source = self.rng.choice(WINDOWS)
        sign = self.rng.choice(["=", "+=", "-="])
        return f"{self.array()}[{target}] {sign} 0.5 * {self.array()}[{source}]"

    def swap(self):
        first, second = self.rng.sample(ARRAYS, 2)
        return f"{first}, {second} = {second}, {first}"

    def simple(self):
        rng = self.rng
        return self.choose(
            *[lambda: f"{self.array()} = {self.expression()}"] * 3,
            *[self.write] * 3,
            self.swap,
            lambda: f"{self.array()} = {self.array()}",
            lambda: f"{self.array()} += {self.scalar()}",
            lambda: f"rows[{self.row()}, 1:] = {self.array()}[1:]",
            lambda: f"small[{rng.randrange(3)}] += {self.scalar()}",
            lambda: f"edge[...] = {self.array()}[2]",
            lambda: f"{rng.choice(FLOATS)} {rng.choice(['=', '+='])} {self.scalar()}",
            lambda: f"{rng.choice(FLOATS)} = 8 / (2 ** 3 + ({self.integer()}) * 0)",
            lambda: f"{rng.choice(INTEGERS)} = {self.integer()}",
            lambda: f"{rng.choice(INTEGERS)} += 12 // ({self.integer()})",
        )

    def leaving(self):
        way = self.rng.choice(["break", "break", "continue", "return 'early', a, x, k"])
        return [f"if {self.condition()}:", f"    {way}"]

    def branch(self):
        lines = [f"if {self.condition()}:", f"    {self.simple()}"]
        return lines + ["else:", f"    {self.simple()}"] * (self.rng.random() < 0.5)

    def loop(self, depth=0):
        rng, name = self.rng, f"i{self.loops}"
        self.loops += 1
        head = self.choose(
            lambda: [f"for {name} in range(n):"],
            lambda: [f"for {name} in reversed(range(1, 11)):"],
            lambda: [f"for {name} in range({rng.choice([3, 10])}):"],
            lambda: [f"for {name}, row in enumerate(rows):", "    a = 0.5 * a + row"],
            lambda: [f"{name} = 0", f"while {name} < n - 1:", f"    {name} += 1"],
            lambda: [
                f"{name} = 0",
                f"while {self.condition()} and {name} < 9:",
                f"    {name} += 1",
            ],
        )
        self.counters.append(name)
        body = [[self.simple()] for _ in range(rng.randint(1, 3))]
        body += [self.branch()] * (rng.random() < 0.4) + [self.leaving()] * (rng.random() < 0.3)
        if not depth and rng.random() < 0.2:
            body.append(self.loop(depth + 1))
        if rng.random() < 0.15:
            body.append([f"kept.append({rng.choice([self.expression(), self.scalar(), 'b'])})"])
        rng.shuffle(body)
        self.counters.pop()
        return head + [f"    {line}" for lines in body for line in lines]


def random_function(seed):
    """Also gives two tuples of arguments, and its source."""
    rng = random.Random(seed)
    writer = _Writer(rng)
    results = rng.sample([*ARRAYS, *FLOATS, *INTEGERS, "small", "kept"], rng.randint(1, 6))
    lines = [
        f"c = {rng.choice(['a + 1', 'b', 'np.zeros(a.shape, a.dtype)'])}",
        f"x, y, k, m = 0.0, {rng.choice(['1', 'a.min()', '0.5'])}, 1, n",
        "table, small, kept, edge = {'v': b * 2}, np.zeros(3), [], b[0]",
        *writer.loop(),
        *[writer.simple()] * (rng.random() < 0.5),
        f"return {', '.join(results)},",
    ]
    source = "\n    ".join(["def function(a, b, rows, box, n):", *lines])
    numbers, dtype = np.random.default_rng(seed), rng.choice([np.float64, np.float64, np.float32])

    def arguments(count):
        a, b, u = (numbers.integers(-8, 9, SHAPE).astype(dtype) for _ in range(3))
        rows = numbers.integers(-8, 9, (ROWS, *SHAPE)).astype(dtype)
        return a, b, rows, types.SimpleNamespace(u=u, t=0.25), count

    exec(compile(source, f"<time steps {seed}>", "exec"), names := {"np": np})
    return names["function"], [arguments(11), arguments(rng.choice([11, 12, 14]))], source
