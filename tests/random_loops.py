"""Random Python loops over elements, slices and numbers, of the kind that is staged.

A program is the text of a module whose function is `f`. A *kernel* is a nest with linear
subscripts, for the passes that reorder, vectorise and share out trips. Other programs have only
counted loops and branches, or use all of the language.
Numbers are small multiples of a power of two, so that most sums are the same in any order.
"""

import random
import re
from types import SimpleNamespace

import numpy as np

PARAMETERS = "a, b, m, w, p, u, n, k, x, box, given, rng"
PRELUDE = """
import math
import numpy as np

LIMIT, count, seen = 3, 0, []

def note(value):
    seen.append(repr(type(value)))

def clamp(value, low=-2, high=2):
    if value < low:
        return low
    return high if value > high else value

def first_above(values, level):
    for position, value in enumerate(values):
        if value > level:
            return position
    return -1

def bump(values, position, by):
    global count
    values[position] += by
    count += 1
    return values[position - 1]

def pairs(count):
    for position in range(count):
        if position % 3:
            yield position, position * 0.5
"""

# In a form, {i} is an int, {f} a float, {c} a condition, {n} an index, {v} a vector of length n,
# {t} one of length 3, {s} a slice, {A} and {M} arrays of one and two dimensions, {I} and {F}
# variables, and {j} a counter.
INTS = """{I} | {I} | {j} | {j} | 1 | 2 | -3 | LIMIT | n | p[{n}] | int(u[{n}]) | ({i} + {i})
    ({i} - {j}) | ({i} * 3) | ({i} % 5) | ({i} // 2) | ({i} & 6) | min({i}, {i}) | abs({i})
    ({i} if {c} else {i}) | ({j} * {j})"""
MORE_INTS = """box.steps | count | len(out) | given[{n} % len(given)] | ({i} * {i} % 1009) | -{i}
    ({i} ^ {i}) | ({i} >> 1) | ({i} % ({j} + 1)) | int({c}) | ({c}) + 1 | max({i}, 0) | ~{j}
    first_above({A}, {f}) | int(clamp({f})) | round(clamp({f})) | math.floor(clamp({f}, -9, 9))
    sum(y for y in range({j} % 4)) | len({A}[{s}]) | (p[{s}] > 2).sum() | {t}.argmax()
    rng.integers(5) | divmod({i}, 3)[1] | ({i} or 7) | table[{j} % 4] | pair[0] | (1, 5, 2)[{j} % 3]
    (int({i}) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF) % 11 | np.int32({j}) | p[{s}].sum()"""
RISKY_INTS = """({i} // {i}) | ({i} * 2**40) | ({i} << {j} % 70) | int({f}) | out.pop() | late
    table[{i}] | (u[{n}] + {i}) | 2 ** ({j} % 5 - 1) | ({i} % {i})"""
FLOATS = """{F} | {F} | {A}[{n}] | {A}[{n}] | {M}[{n}, {n}] | {M}[{n}, {n}] | 0.5 | -1.25
    u[{n}] * 0.5 | ({f} + {f}) | ({f} - {f}) | ({f} * 0.5) | ({f} * {A}[{n}]) | max({f}, {f})
    abs({f}) | -{f} | ({f} if {c} else {f}) | ({i} * 0.25) | min({f}, 2.0)"""
MORE_FLOATS = """box.level | clamp({f}) | float({f}) | ({f} / 4) | ({f} % 2) | ({f} // 0.5)
    ({f} + {i}) | math.sqrt(abs({f})) | {M}[{n}][{n}] | {A}[{s}].sum() | {v}.max() | {t}[{j} % 3]
    ({t} @ {t}) | bump({A}, {n}, 0.5) | rng.integers(8) / 4 | float(rng.random() < 0.5)
    np.floor({f}) | pair[1] | ({M}[{n}, :{j}] @ {M}[:{j}, {n}]) | sum(y for y in {t})
    max(y for y in {t}) | min({f}, {i}) | np.float32({f}) | (lambda y: y + k)({f})
    np.minimum({f}, 1) | box.data[{n}] | settings['gain'] | complex({f}, 1).real | np.sign({f})
    ({f} and {f}) | row[{n}]"""
RISKY_FLOATS = """({f} / {f}) | (1 / {i}) | math.sqrt({f}) | {A}[{s}].min() | {A}[{i}] | out[-1]
    maybe | ({A}[{s}] @ {A}[{s}]) | {M}[{i}, {n}] | math.inf | math.nan | (float({f}) ** 2)"""
CONDITIONS = """{f} > {f} | {f} < 0 | {i} % 2 == 0 | {j} > {j} | {i} < {i} | {j} % 7 == 3 | u[{n}]
    ({c} and {c}) | ({c} or {c}) | (not {c})"""
MORE_CONDITIONS = """0 <= {i} < n | {i} in (1, 4) | maybe is None | flag | {f} == {i}
    ({t} > 0).any() | all(y < 2 for y in {t}) | isinstance({F}, float) | bool(out) | {j} == n - 2
    {f} != {f}"""
VECTORS = """{A} | {A} | row | {M}[{n}] | {M}[:, {n}] | {A}[::-1] | ({v} + {v}) | ({v} * 0.5) | -{v}
    ({v} - {f}) | np.maximum({v}, {v}) | np.where({v} > 0, {v}, {f}) | {A}[p % n] | {v}.copy()
    np.zeros(n) | {M}.sum(axis=0) | np.roll({v}, 1) | (np.arange(n) * 0.5)"""
TRIPLES = """small | small | {A}[:3] | {M}[{n}, -3:] | np.array([{f}, {f}, 1.0]) | ({t} + {t})
    {t}[::-1] | ({t} * 0.5) | np.abs({t}) | ({t} - {f})"""
SLICES = ":{j} | {j}: | {j} + 1: | 1:-1 | ::2 | {j}::-1 | {j}:{j} + 3 | {n}:{n} | -{j}: | :"

STATEMENTS = """{A}[{n}] = {f} | {A}[{n}] += {f} | {M}[{n}, {n}] = {f} | {M}[{n}, {n}] -= {f}
    {M}[{n}, {n}] = {f} | {F} = {f} | {F} += {f} | {I} += {i} | {I} = {i} | {F} = max({F}, {f})
    u[{n}] = {i} % 2 | p[{n}] = {i} % n | {I} = min({I}, {i}) | {I} ^= {i}"""
MORE_STATEMENTS = """{F} = {i} | {F}, {F} = {f}, {f} | {A}[{n}], {A}[{n}] = {f}, {f}
    out.append({f}) | out.append({i}) | rows.append({t}) | rows.append(({i}, {f})) | box.steps += 1
    box.level = {f} | count += {j} | given[{n} % len(given)] = {i} | table[{j} % 4] += 1
    maybe = {f} | maybe = None | flag = {c} | late = {i} | pair = ({i}, {f}) | {A}[{s}] = {f}
    {A}[{s}] *= 0.5 | {A}[:] = {v} | {M}[{n}] = {v} | {M}[:, {n}] += {v} | row = {v} | row += {v}
    small = {t} | small -= {t} | small[{j} % 3] = {f} | a, b = b, a | m, w = w, m
    {A}[1:] = {A}[:-1] | {A}[:{j}] += {A}[:{j}] | {M}[{n}, {j}:] -= 0.5 * {M}[{n}, {j}:]
    {A}[{v} > 1] = {f} | box.data = {v} | {I} = {I} * 3 + 1 | settings['gain'] = {f}
    bump({A}, {n}, {f}) | {F}, _, {F} = {t} | m = m.T | given.append({j}) | {M}[{s}, {s}] += 0.25
    out.extend([{f}, {f}]) | small = np.array([y * 0.5 for y in {t}]) | {M}[[{n}, 0]] = {M}[[0, 1]]
    {F} = (fresh := {f}) + fresh | row = np.empty(n); row[:] = {f}"""
CHOSEN_STATEMENTS = """(out if {c} else rows).append({f}) | (a if {c} else b)[{n}] += {f}
    {F} = (abs if {c} else clamp)({f}) | {F} = ({f} if {c} else {i}).conjugate()
    out, rows = rows, out | (table if {c} else given)[{j} % 4] += 1
    row = {v} if {c} else {M}[{n}] | table = table[:]
    pair = ({i}, {f}) if {c} else pair | {F} = ({t} if {c} else {A}[{s}]).sum() | out = [{f}]
    settings = {{'gain': {f}}} | maybe = small if {c} else maybe | table, given = given, table"""
"""They leave it to the data which object a name stands for."""
RISKY_STATEMENTS = """assert {c}, {i} | {A}[{s}] = {A}[{s}] | u[{n}] = {i} | p[{n}] = {i}
    p[{n}] = {f} | {A}[{i}] = {f} | {I} = {f} | del late"""
RARE_STATEMENTS = "note({f}) | seen.append(str({j})) | raise KeyError({i}) | {F} = len({{{j}, 2}})"

RANGES = """n | n | n | 1, n - 1 | 1, n | n - 1 | n - 1, -1, -1 | n - 2, 0, -1 | 0, n, 2 | 3 | {j}
    {j} + 1, n | {j} + 1 | len({A}) | 1, n - 1, 3 | max({j} - 2, 0), min({j} + 3, n)"""
HEADERS = """{new}, {F} in enumerate({A}) | {new} in reversed(range(n)) | {new} in p[:4] % n
    {new}, ({F}, {I}) in enumerate(zip({A}, p)) | {new}, row in enumerate({M}) | {new} in (0, 2, 1)
    {new}, {F} in pairs(n) | {new}, {I} in enumerate(given[:3]) | {new}, {F} in zip(range(n), {v})
    {new} in range(p[{n}] % n, n) | {new} in range(0, n, k % 3 + 1)"""

KERNEL_RANGES = """1, n - 1 | 1, n - 1 | 1, n - 1 | 1, n - 1 | n - 2, 0, -1 | 1, n - 1, 2 | 1, {j}
    {j}, n - 1 | {j} + 1, n - 1 | 1, 3 | 1, n"""
KERNEL_FLOATS = """{E} | {E} | {E} | ({E} + {f}) | ({E} - {f}) | ({E} * {E}) | ({f} * 0.5) | y0 | x
    max({E}, {f}) | ({E} if {E} > 0 else {f}) | ({j} * 0.25) | {A}[p[{j}]]
    ({E} / ({j} % 2 + 1))"""
KERNEL_STATEMENTS = """{E} = {f} | {E} = {f} | {E} = {f} | {E} += {f} | {E} -= {f} | y0 += {f}
    y0 = {f} | y1 = max(y1, {f}) | y0 = 0.0 | {E} = y0 | i0 += p[{j}] | i0 += 1 | {A}[p[{j}]] += {f}
    y1 += y0 | if {E} > 0: {E} = {f} | if {E} > y1: y1, i1 = {f}, {j} | if {E} > 1.75: break
    {E} /= 2 - {j} % 3 % 2 | if {j} != {j}: {E} += {f} | if u[{j}]: continue | {A}[i0 % n] = {f}
    p[{j}] = (p[{j} - 1] + {j}) % n | {M}[{j}, 1:] += {f} * {M}[{j}, :-1]
    y0 += {M}[{j}, :{j}] @ {A}[:{j}] | {E} = math.sqrt({f} + 9) | if {E} > 0: out.append({j})
    u[{j}] += u[{j}] > 0 | {E} = 1 / float({E} + 1.75) // 1"""

START = """global count
y0, y1, i0, i1 = 0, 0.5, 0, 1
out, rows, table, pair, settings = [], [], [0, 1, 2, 3], (1, 0.5), {'gain': 2.0}
maybe, flag, row, small = None, False, a, np.ones(3)"""
RESULTS = "x y0 y1 k i0 i1 out rows table pair settings maybe flag row small a m"


def _forms(text):
    return [form.strip() for form in text.replace("\n", " | ").split(" | ")]


class _Writer:
    def __init__(self, rng, is_nest):
        self.rng, self.is_nest, self.counters, self.names = rng, is_nest, [], 0
        self.more = rng.choice([0, 0, 0.05]) if is_nest else rng.choice([0.2, 0.5])
        self.risk = rng.choice([0, 0, 0.02, 0.06])
        self.scatter = rng.choice([0, 0.1, 0.3])

    def pick(self, usual, more="", risky=""):
        chance = self.rng.random()
        text = risky if chance < self.risk else more if chance < self.risk + self.more else usual
        return self.rng.choice(_forms(text or usual))

    def index(self, depth):
        rng = self.rng
        if rng.random() < self.risk:
            return rng.choice(["{j} + 1", "{j} - 2", "2 * {j}", "p[{j}]", "{j} + {j}", "{j} + k"])
        if rng.random() < self.scatter:
            forms = (
                "{j} - 1 | {j} - 1 | ({j} + 1) % n | n - 1 - {j} | 0 | -1 | {j} // 2 | p[{j}] % n"
            )
            return rng.choice([*_forms(forms), *["{i} % n"] * (depth > 0)])
        return "{j}"

    def part(self, code, depth):
        rng, is_leaf = self.rng, depth <= 0
        if code in "AMIF":
            names = {"A": "a b", "M": "m w", "I": "k i0 i1", "F": "x y0 y1"}
            return rng.choice(names[code].split())
        if code == "j":
            return rng.choice([*self.counters, *self.counters[-1:]] or ["2"])
        form = {
            "i": lambda: self.pick(INTS, MORE_INTS, RISKY_INTS),
            "f": lambda: self.pick(FLOATS, MORE_FLOATS, RISKY_FLOATS),
            "c": lambda: self.pick(CONDITIONS, MORE_CONDITIONS),
            "v": lambda: self.pick(VECTORS),
            "t": lambda: self.pick(TRIPLES),
            "s": lambda: self.pick(SLICES),
            "n": lambda: self.index(depth),
        }[code]
        text = form()
        while is_leaf and any(f"{{{x}}}" in text for x in ("cvt" if code == "c" else "ifcvt")):
            text = form()
        return f"({self.fill(text, depth - 1)})" if code == "c" else self.fill(text, depth - 1)

    def fill(self, form, depth=2):
        pieces = re.split(r"\{(\w)\}", form)
        pieces[1::2] = [self.part(code, depth) for code in pieces[1::2]]
        return "".join(pieces).replace("{{", "{").replace("}}", "}")

    def block(self, levels, count):
        return [line for _ in range(count) for line in self.statement(levels)]

    def suite(self, head, levels):
        return [head, *_indented(self.block(levels, self.rng.choice([1, 1, 2])))]

    def statement(self, levels):
        rng, chance = self.rng, self.rng.random()
        if levels and len(self.counters) < 3 and chance < (0.5 if self.is_nest else 0.25):
            return self.loop(levels - 1)
        if levels and chance > 0.82:
            lines = self.suite(self.fill("if {c}:"), levels - 1)
            return lines + (self.suite("else:", levels - 1) if rng.random() < 0.4 else [])
        if rng.random() < self.more / 3 and self.counters:
            jump = rng.choice(["break", "continue", "continue", f"return {self.fill('{f}')}, out"])
            is_rare = rng.random() < 0.3
            action = self.fill(self.pick(RARE_STATEMENTS)) if is_rare else jump
            return [
                self.fill("if {j} % 5 == 4 and {c}:" if rng.random() < 0.6 else "if {c}:"),
                f"    {action}",
            ]
        if levels and rng.random() < self.more / 6:
            risk, self.risk = self.risk, 0.3
            lines, self.risk = self.suite("try:", levels - 1), risk
            clause = rng.choice(
                ["except (IndexError, ArithmeticError):", "except Exception:", "finally:"]
            )
            return [*lines, clause, f"    {self.fill(self.pick(STATEMENTS))}"]
        if rng.random() < self.more / 4:
            return [self.fill(self.pick(CHOSEN_STATEMENTS))]
        return [self.fill(self.pick(STATEMENTS, MORE_STATEMENTS, RISKY_STATEMENTS))]

    def loop(self, levels):
        rng, name = self.rng, f"j{self.names}"
        self.names += 1
        if rng.random() < self.more / 3:
            test = self.fill(rng.choice(["{new} < n - 1", "{new} < n - 1 and {c}"]))
            head = [f"{name} = 0", f"while {test}:", f"    {name} += 1"]
        elif rng.random() < self.more:
            head = [f"for {self.fill(self.pick(HEADERS), 1)}:"]
        else:
            head = [f"for {name} in range({self.fill(self.pick(RANGES))}):"]
        self.counters.append(name)
        body = self.block(levels, rng.choice([1, 1, 2, 3] if self.is_nest else [1, 2, 3, 4]))
        self.counters.pop()
        ending = self.suite("else:", 0) if rng.random() < self.more / 4 else []
        return [line.replace("{new}", name) for line in head] + _indented(body) + ending


class _KernelWriter(_Writer):
    def __init__(self, rng):
        super().__init__(rng, is_nest=True)
        self.more = self.risk = 0
        self.statements = rng.choice([5, 8, None, None])

    def index(self, depth):
        if self.rng.random() < self.scatter:
            return self.rng.choice(["{j} - 1", "{j} + 1", "{j} - 1", "{j} + 1", "n - 1 - {j}", "1"])
        return "{j}"

    def part(self, code, depth):
        rng = self.rng
        if code == "f":
            return self.fill(self.pick(KERNEL_FLOATS) if depth > 0 else "{E}", depth - 1)
        if code != "E":
            return super().part(code, depth)
        if len(self.counters) < 2 or rng.random() < 0.3:
            return self.fill(rng.choice(["{A}[{n}]"] * 4 + ["{M}[{n}, {n}]"]))
        names = sorted(rng.sample(self.counters, 2), reverse=rng.random() < 0.3)
        subscripts = ", ".join(self.index(0).replace("{j}", name) for name in names)
        return self.fill(f"{{M}}[{subscripts}]")

    def loop(self, levels):
        rng, name = self.rng, f"j{self.names}"
        self.names += 1
        head = f"for {name} in range({self.fill(self.pick(KERNEL_RANGES))}):"
        self.counters.append(name)
        body = self.block(0, rng.choice([0, 0, 1] if levels else [1, 1, 2, 3]))
        for _ in range(rng.choice([1, 1, 2]) if levels else 0):
            body += self.loop(levels - 1) + self.block(0, rng.choice([0, 0, 1]))
        self.counters.pop()
        return [head, *_indented(body)]

    def statement(self, levels):
        forms = _forms(KERNEL_STATEMENTS)[: self.statements if self.counters else 5]
        return [self.fill(self.rng.choice(forms))]


def _indented(lines):
    return [f"    {line}" for line in lines]


def random_program(rng):
    writer = _KernelWriter(rng) if rng.random() < 0.4 else _Writer(rng, rng.random() < 0.3)
    lines = START.splitlines()
    if rng.random() < 0.25:  # Then the call cannot be staged as a whole.
        lines.append("note(n)")
    for _ in range(rng.choice([1, 1, 2])):
        lines += writer.loop(rng.choice([0, 1, 1, 2, 2])) + writer.block(0, rng.choice([0, 0, 1]))
    share = rng.choice([0.3, 1])  # What is returned is live, which limits the passes.
    results = "".join(f"{name}, " for name in RESULTS.split() if rng.random() < share)
    text = "\n".join(_indented([*lines, f"return ({results})"]))
    return f"{PRELUDE}\ndef f({PARAMETERS}):\n{text}\n"


def random_arguments(seed, most):
    """Those of a call with `n` up to `most`, and all the memory that they are views of."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    n = rng.choice([rng.randint(4, min(most, 9)), rng.randint(4, most), most])
    flat, other = data.integers(-8, 9, (2, 2 * n + 2)) / 4
    square, second = data.integers(-8, 9, (2, n + 1, n + 1)) / 4
    if (dtype := rng.choice([None] * 8 + [np.int64, np.int32, np.int8])) is not None:
        flat, other, square, second = (x.astype(dtype) for x in (flat, other, square, second))
    a, m = flat[:n], square[:n, :n]
    if rng.random() < 0.7:
        m = square = m.copy()
    b, w = other[:n], second[:n, :n].copy()
    if rng.random() < 0.35:
        b = rng.choice(
            [a, flat[1 : n + 1], a[::-1], flat[n : 2 * n], flat[: 2 * n : 2], other[n:0:-1]]
        )
        b = rng.choice([b, b, b, m[1], m[:, 0], b.astype(np.float32)])
    if rng.random() < 0.3:
        w = rng.choice([m, m.T, m[::-1], w.T, second[1:, 1:], square[-n:, -n:]])
    p = data.integers(0, n, n)
    if rng.random() < 0.2:
        p[rng.randrange(n)] = rng.choice([-1, n, -n - 1, 2**62])
    u = data.integers(0, 3, n).astype(rng.choice([np.uint8, np.uint8, np.int32, bool, np.float32]))
    k = rng.choice([0, 1, 2, 3, 5, -1, np.int64(2), 2**62])
    x = rng.choice([0.5, 1.5, -2.0, 0.0, 1, np.float64(0.25)])
    box = SimpleNamespace(steps=0, level=rng.choice([0, 0.5]), data=rng.choice([a, other[-n:]]))
    arguments = (a, b, m, w, p, u, n, k, x, box, [3, 1, 4, 1, 5], data)
    return arguments, [flat, other, square, second]
