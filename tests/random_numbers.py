"""Random functions that compute with changing numbers, store state and slice by counters.

A program is the text of a module. `f(x, t, n, state, table, row)` is the function, and `world()`
gives all that a call may have changed.
"""

PRELUDE = """
import collections
import math
import numpy as np

GAIN, CALLS = 0.5, 0
PAIR = collections.namedtuple("Pair", "low high")(0.0, 1.0)

class State:
    scale = 2.0

    def __init__(self):
        self.step, self.rate, self.mean, self.last = 0, 0.25, None, 0.0
        self.cache, self.seen = np.zeros((40, 3)), np.ones((2, 3))

class Slotted:
    __slots__ = ("total",)

class Scaled:
    def __init__(self, value):
        self.value = value
    def __rmul__(self, other):
        return self.value * other + 1

SLOTTED = Slotted()
SLOTTED.total = 1

def counter():
    count = 0
    def bump(by):
        nonlocal count
        count += by
        return count
    return bump, lambda: count

bump, bumped = counter()

def helper(a, b=2, *rest, **named):
    return a * b + sum(rest) + named.get("rate", 0)

def world():
    return GAIN, CALLS, SLOTTED.total, bumped()
"""

FLOATS = """t GAIN state.rate state.last table['rate'] table.get('rate') row[0] row[-2] 0.5 -1.25
    np.float32(t) np.float64(t) PAIR.high state.scale""".split()
INTS = """n state.step CALLS SLOTTED.total bumped() table['count'] row[2] len(x) len(state.seen)
    x.size 1 3 np.int64(n)""".split()

FLOAT_FORMS = """
    ({f} + {f}) | ({f} - {i}) | ({i} * {f}) | ({f} / {f}) | ({i} / {i}) | ({f} // {f}) | -{f}
    abs({f}) | ({f} ** 2) | (0.9 ** abs({i})) | math.sin({f}) | math.sqrt({f}) | np.tanh({f})
    np.maximum({f}, {f}) | max({f}, {f}) | min([{f}, {i}]) | float({i}) | round({f}, 1)
    ({f} if {b} else {f}) | sum([{f}, {f}, {i}]) | helper({f}, {i}) | helper(*row) | sum(row)
    helper({f}, **table) | ({f} * Scaled({f})) | ({f}).real | float(str({f})) | np.clip({f}, 0, 1)
    sorted([{f}, {f}])[0] | ({f} or {f}) | (lambda: {f})() | [y for y in row][1] | row[:2][1]
    dict(table)['rate'] | list(table.values())[0] | vars(state)['rate'] | divmod({f}, 2)[1]
    PAIR._replace(low={f})[1] | PAIR._asdict()['high'] | (PAIR + (1,))[1] | np.mean(PAIR)
    max(row) | np.array(row)[0] | list(reversed(row))[1] | (row + [1.0])[0] | np.sum([{f}, {f}])
"""
INT_FORMS = """
    ({i} + {i}) | ({i} - {i}) | ({i} * {i}) | ({i} // {i}) | ({i} % 3) | ({i} & 5) | ~{i}
    int({f}) | math.floor({f}) | min({i}, {i}) | round({f}) | [4, 5, 6][{i} % 3] | len(range({s}))
    len('%d' % {i}) | len(format({i})) | int({b}) | len({{{i}, 2}}) | len([0] * {s})
    math.prod({a}.shape) | {v}.shape[0] | {{{i}: 7}}.get(2, 1)
"""
BOOL_FORMS = """
    ({f} > {f}) | ({i} == {i}) | ({i} <= {f}) | (not {i}) | isinstance({f}, float) | ({i} in (1, 2))
    (type({i}) is int) | (state.mean is None) | math.isnan({f}) | ({i} % 2 == 0) | ({f} in row)
    ({v}.shape == x.shape) | np.isscalar({f})
"""
SIZE_FORMS = "({i} % 5) | (abs({i}) % 4 + 2) | min(abs({i}), 30) | (state.step % 9 + 2) | (n % 7)"
ARRAY_FORMS = """
    ({a} * {f}) | ({f} - {a}) | ({a} + {i}) | ({a} + {a}) | np.tanh({a}) | (abs({a}) ** {f})
    ({a} ** ({i} % 4)) | np.where({a} > {f}, {f}, {a}) | np.clip({a}, {f}, 2) | np.minimum({f}, {a})
    np.array([{f}, {f}, {i}]) | np.full(3, {f}) | (np.arange(3) * {f}) | np.full_like({a}, {i})
    ({a}.astype(np.float32) * {f}) | (({a} > 0).astype(np.int8) + {i}) | np.roll({a}, {i})
    np.sort({a} * {f}) | {v}.sum(0) | np.array([x[0], {f}, 1]) | state.cache[{s}] | {v}.max(0)
    {v}.mean(0) | ({v}.T @ np.ones(len({v}))) | {v}[-1] | np.array([{i}, {i}, 1], np.int16)
"""
ROWS_FORMS = """
    state.cache[: {s}] | state.cache[{s} : {s} + 3] | state.cache[-{s} :] | state.seen | {v}[1:]
    np.concatenate([{v}, {a}[None]]) | ({v} * {a}) | np.zeros(({s}, 3)) | np.exp(-abs({v}))
    np.tri({s}, 3, {i} % 3) | {v}.reshape(-1).reshape(-1, 3) | {v}[:: {s} + 1] | {v}[::-1]
    (np.arange({s})[:, None] * {a}) | np.vstack([{v}, {v}]) | {v}.T.copy().T | np.cumsum({v}, 0)
    (lambda v: (v @ v.T) @ v)({v}) | (lambda v: v - v.mean(1, keepdims=True))({v}) | ({v} + {v})
    (lambda v: np.where(np.tri(len(v), 3, dtype=bool), v, {f}))({v}) | np.ones_like({v})
    (lambda v: v / len(v) + np.eye(len(v)) @ v)({v}) | np.stack([{v}] * 2).sum(0) | {v}[:{s}]
    (lambda v: np.einsum('ij,kj->ik', v, v)[:, :1] + v)({v}) | np.broadcast_to({a}, ({s}, 3))
"""
STATEMENTS = """
    state.step += 1 | state.rate = {f} | state.last = {f} | table['count'] += 1 | row[1] = {f}
    table['rate'] = {f} | table['new'] = {a} | CALLS += 1 | GAIN = {f} | SLOTTED.total = {i} % 50
    bump({i} % 3) | x += {f} | x[{i} % 3] = {f} | state.cache[{s}] = {a} | state.kept = [{f}, {a}]
    state.mean = {a} if state.mean is None else 0.5 * state.mean + {a} | state.view = {v}
    state.cache[{s} : {s} + 2] = {f} | state.seen = np.concatenate([state.seen, {a}[None]])
    t = {f} | n = {i} | first, second, n = row | state.alias = state.other = {a} | x.fill({f})
    state.cache[: {s}] *= 0.5 | y = np.zeros(3); y[1] = {f}; x += y
"""


def _forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" | ")]


LEAVES = {"f": FLOATS, "i": INTS, "a": ["x"], "v": _forms(ROWS_FORMS)[:4]}
FORMS = dict(
    zip("fibsav", (FLOAT_FORMS, INT_FORMS, BOOL_FORMS, SIZE_FORMS, ARRAY_FORMS, ROWS_FORMS))
)


class _Fields(dict):
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __missing__(self, kind):
        rng, is_leaf = self.rng, self.depth <= 0 or self.rng.random() < 0.3
        forms = LEAVES[kind] if is_leaf and kind in LEAVES else _forms(FORMS[kind])
        forms = forms[:2] if self.depth < -1 else forms
        return rng.choice(forms).format_map(_Fields(rng, self.depth - 1))


def random_program(rng):
    fields, lines = _Fields(rng, rng.choice([1, 2, 2])), ["global GAIN, CALLS"]
    for _ in range(rng.randint(0, 4)):
        statement = rng.choice(_forms(STATEMENTS)).format_map(fields)
        if (chance := rng.random()) < 0.15:
            lines += [f"if {fields['b']}:", f"    {statement}"]
        elif chance < 0.2:
            lines += ["try:", f"    {statement}", "except ArithmeticError:", "    t = 1.5"]
        elif chance < 0.3:
            lines += [
                f"for _ in range({rng.choice(['3', '20', 'n % 4 + 17'])}):",
                f"    {statement}",
            ]
        else:
            lines.append(statement)
    results = [fields[rng.choice("fiaaavv")] for _ in range(rng.randint(1, 3))]
    lines.append(f"return {', '.join(results)}")
    return PRELUDE + "\ndef f(x, t, n, state, table, row):\n    " + "\n    ".join(lines) + "\n"
