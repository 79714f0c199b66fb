"""Random NumPy functions as source text, with views, writes, aliases and every dtype.

A statement is kept only if NumPy accepts it. Floats that later statements use are small multiples
of a quarter, which every order of arithmetic gives exactly; any other value is only returned.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

DTYPES = """
    bool int8 uint8 int16 uint16 int32 uint32 int64 int64 uint64 float16 bfloat16 float32 float32
    float64 float64 float64 complex64 complex128
""".split()
EXTENTS = [0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 8, 19]
OPERATORS = "+ - * + - * // % & | ^ << >> < <= > >= == !=".split()
EXACT_1 = """
    negative positive absolute square sign floor ceil trunc rint invert logical_not isnan isinf
    isfinite conjugate fabs bitwise_count real imag
""".split()
EXACT_2 = """
    add subtract multiply maximum minimum fmax fmin floor_divide remainder fmod gcd lcm logical_and
    logical_or logical_xor heaviside less equal
""".split()
INEXACT_1 = """
    sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh arctan arcsinh cbrt
    reciprocal degrees radians angle
""".split()
INEXACT_2 = "divide hypot logaddexp power float_power".split()
STACKING = "hstack vstack dstack column_stack".split()
FOLDING = "add multiply maximum minimum logical_or logical_and".split()


def _dtype(name):
    return "bfloat16" if name == "bfloat16" else f"np.{name}"


def _layout(rng, shape, dtype):
    """Source for an array of this shape, with any strides."""
    seed, count = rng.randrange(1000), int(np.prod(shape))
    kind = rng.choice(["C", "C", "C", "F", "strided", "reversed"]) if shape else "C"
    if kind == "F":
        return f"sample({seed}, {count}, {dtype}).reshape({shape[::-1]}).T"
    if kind == "strided":
        return f"sample({seed}, {2 * count}, {dtype})[::2].reshape({shape})"
    return f"sample({seed}, {count}, {dtype}).reshape({shape})" + "[::-1]" * (kind == "reversed")


def sample(seed, count, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "ub" else -4, 2 if dtype.kind == "b" else 5, count)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-2, 3, count)
    return values.astype(dtype)


class _Writer:
    """Draws the text of one statement over the variables so far."""

    def __init__(self, rng, variables):
        self.rng, self.variables = rng, variables
        self.a = self.name()
        self.x = np.asarray(variables[self.a])

    def name(self):
        names = list(self.variables)
        return self.rng.choice(names[-3:] if self.rng.random() < 0.5 else names)

    def number(self):
        return self.rng.choice(
            [
                "0",
                "1",
                "2",
                "3",
                "(-1)",
                "True",
                "0.5",
                "(-2.0)",
                "1j",
                "np.int8(2)",
                "np.float32(2)",
            ]
        )

    def operand(self, shape=None):
        shape, choice = self.x.shape if shape is None else shape, self.rng.random()
        fitting = [n for n, v in self.variables.items() if np.shape(v) in (shape, shape[1:], ())]
        if choice < 0.25:
            return self.number()
        if choice < 0.35 or not fitting:
            return _layout(self.rng, shape, self.dtype())
        return self.rng.choice(fitting) if choice < 0.9 else self.name()

    def dtype(self):
        return _dtype(self.rng.choice(DTYPES))

    def axis(self):
        return self.rng.randrange(-self.x.ndim, self.x.ndim) if self.x.ndim else 0

    def axes(self):
        some = tuple(d for d in range(self.x.ndim) if self.rng.random() < 0.5)
        return self.rng.choice([None, self.axis(), self.axis(), some])

    def slice(self):
        return self.rng.choice(
            [":", ":", "1:", ":-1", "1:-1", "::2", "::-1", "-2::-2", "2:1", ":2", "1:3"]
        )

    def basic(self):
        items = [
            self.rng.choice([self.slice(), self.slice(), self.slice(), "0", "-1", "1", "None"])
            for _ in range(self.rng.randint(0, self.x.ndim + 1))
        ]
        if not items or self.rng.random() < 0.2:
            items.insert(self.rng.randint(0, len(items)), "...")
        return ", ".join(items)

    def positions(self, extent, count):
        listed = [self.rng.randrange(-extent, extent) if extent else 0 for _ in range(count)]
        computed = f"(np.resize({self.name()}, 1).real.astype(int) * 0 + {listed})"
        looked_up = f"({self.name()}.real.astype(int).sum() + np.array({listed}, int)) % {extent}"
        forms = [listed, f"np.array({listed}, np.int32)", f"range({min(count, extent)})", looked_up]
        return str(self.rng.choice([*forms, f"np.array({listed}, int)[:, None]", computed]))

    def advanced(self):
        count, items = self.rng.randint(0, 4), []
        for extent in self.x.shape[: self.rng.randint(1, 3)]:
            plain_mask = str([self.rng.random() < 0.5 for _ in range(extent)])
            array = self.positions(extent, count)
            items.append(
                self.rng.choice(
                    [array, array, array, self.slice(), "0", plain_mask, f"None, {array}"]
                )
            )
        return ", ".join(items) or "..."

    def mask(self):
        return f"{self.a}.real {self.rng.choice('<>')} {self.rng.choice('012')}"

    def index(self):
        rows = f"{self.a}.real.sum(tuple(range(1, {self.x.ndim}))) > 0"
        columns = f"{self.slice()}, {self.a}.real.sum(0) > 0"
        rows = self.rng.choice([rows, f"{rows}, {self.basic()}", columns])
        return self.rng.choice(
            [
                self.basic,
                self.basic,
                self.basic,
                self.advanced,
                self.advanced,
                self.mask,
                lambda: rows,
            ]
        )()

    def shape_of(self, index):
        try:
            with warnings.catch_warnings(action="error"):
                return np.shape(eval(f"{self.a}[{index}]", NAMES | self.variables))
        except Exception:
            return ()

    def view(self):
        a, rng, axis = self.a, self.rng, self.axis()
        order = rng.sample(range(self.x.ndim), self.x.ndim)
        return rng.choice(
            [
                *[f"{a}[{self.basic()}]"] * 6,
                f"{a}.T",
                f"{a}.transpose({order})",
                f"{a}.reshape(-1)",
                f"{a}.reshape({rng.choice([2, 3])}, -1)",
                f"{a}.reshape({self.x.shape[::-1]}, order='{rng.choice('CF')}')",
                f"{a}.ravel()",
                f"np.moveaxis({a}, 0, {axis})",
                f"np.flip({a}, {self.axes()})",
                f"np.expand_dims({a}, {axis})",
                f"{a}.squeeze()",
                f"np.broadcast_to({a}, {(2, *self.x.shape)})",
                f"np.array_split({a}, 2, {axis})[1]",
                f"np.asarray({a})",
                f"np.ascontiguousarray({a})",
                f"np.atleast_2d({a})",
                f"{a}.diagonal({rng.randint(-1, 1)})",
                f"{a}.{rng.choice(['real', 'imag'])}",
            ]
        )

    def elementwise(self):
        a, b, rng = self.a, self.operand(), self.rng
        return rng.choice(
            [
                *[f"{a} {rng.choice(OPERATORS)} {b}"] * 4,
                f"{b} {rng.choice(OPERATORS)} {a}",
                f"np.{rng.choice(EXACT_1)}({a})",
                f"np.{rng.choice(EXACT_2)}({a}, {b})",
                f"np.add({a}, {b}, dtype={self.dtype()})",
                f"np.{rng.choice(EXACT_2)}.outer({a}, {self.name()})",
                f"{a} ** 2",
                f"divmod({a}, {b})[{rng.randrange(2)}]",
                f"np.modf({a} / 2)[{rng.randrange(2)}]",
                f"np.where({self.mask()}, {a}, {b})",
                f"np.clip({a}, {rng.choice(['None', '0', '1'])}, {b})",
                f"abs({a}).astype({self.dtype()})",
                f"{a}.round({rng.randrange(2)})",
                f"np.isclose({a}, {b})",
                f"{a}.copy()",
                f"np.array({a}, order='{rng.choice('CFK')}')",
            ]
        )

    def reduction(self):
        a, rng, axis = self.a, self.rng, self.axis()
        options = f"axis={self.axes()}, keepdims={rng.random() < 0.3}"
        name = rng.choice(["sum", "sum", "prod", "max", "min", "any", "all", "argmax", "argmin"])
        return rng.choice(
            [
                f"np.{name}({a}, {options})",
                f"{a}.{name}({options})",
                f"{a}.{name}({options}, initial=1, where={self.mask()})",
                f"np.{rng.choice(FOLDING)}.reduce({a}, {options})",
                f"np.{rng.choice(FOLDING)}.accumulate({a}, {axis})",
                f"{a}.{rng.choice(['cumsum', 'cumprod'])}({rng.choice([None, axis])})",
                f"np.{rng.choice(['ptp', 'count_nonzero'])}({a}, {options})",
                f"np.diff({a}, axis={axis})",
                f"np.trace({a}, {rng.randint(-1, 1)})",
                f"{a}[{self.index()}].sum({rng.choice([None, 0])})",
            ]
        )

    def product(self):
        a, b, rng = self.a, self.operand(), self.rng
        return rng.choice(
            [
                f"{a} @ np.transpose({b})",
                f"np.dot({a}, np.transpose({b}))",
                f"np.{rng.choice(['outer', 'inner', 'vdot', 'vecdot', 'cross'])}({a}, {b})",
                f"np.tensordot({a}, {b}, ({self.axis()}, {self.axis()}))",
                f"np.einsum('...i,...i->...', {a}, {b}).copy()",
                f"np.einsum('ij,kj,kl->li', {a}, {b}, {b}).copy()",
                f"np.einsum('{rng.choice(['ii', 'ij->j', '...i->...', 'ij->ji'])}', {a})",
            ]
        )

    def assembly(self):
        a, b, rng, axis = self.a, self.operand(), self.rng, self.axis()
        mode = rng.choice(
            ["'constant'", "constant_values=2", "'edge'", "'wrap'", "'reflect'", "'symmetric'"]
        )
        return rng.choice(
            [
                *[f"{a}[{self.index()}]"] * 5,
                f"np.concatenate([{a}, {b}], {axis})",
                f"np.stack([{a}, {b}], {axis})",
                f"np.{rng.choice(STACKING)}([{a}, {b}])",
                f"np.array([{a}.astype(complex), 2 * np.ones_like({a}, int)])",
                f"np.pad({a}, {rng.choice([1, (0, 2), (3, 1)])}, {mode})",
                f"np.roll({a}, {rng.randint(-3, 3)}, {self.axes()})",
                f"np.repeat({a}, {rng.choice([0, 2, [1, 2, 0]])}, {rng.choice([None, axis])})",
                f"np.tile({a}, {rng.choice([2, (2, 1), (1, 0)])})",
                f"np.{rng.choice(['tril', 'triu', 'diag'])}({a}, {rng.randint(-1, 1)})",
                f"np.take({a}, [-9, 0, 7], {axis}, mode='{rng.choice(['wrap', 'clip'])}')"
                if self.x.size  # NumPy hangs on an empty one.
                else a,
                f"np.take_along_axis({a}, {a}.real.argmax({axis}, keepdims=True), {axis})",
                f"np.meshgrid({a}, {b})[{rng.randrange(2)}]",
                f"np.sort({a})",
                f"{a}.flatten()",
            ]
        )

    def creation(self):
        a, rng, dtype, shape = self.a, self.rng, self.dtype(), self.x.shape
        corner = "[..., :3].reshape(-1, 3)[:4]"
        return rng.choice(
            [
                f"np.{rng.choice(['zeros', 'ones'])}({shape}, {dtype})",
                f"np.{rng.choice(['zeros', 'ones'])}_like({a})",
                f"np.full_like({a}, 3, {dtype})",
                f"np.full({shape}, {self.operand()})",
                f"np.ones((400, 4), {dtype}, order='{rng.choice('CF')}'){corner}",
                f"np.{rng.choice(['eye', 'tri'])}(40, 30, {rng.randint(-1, 1)}, {dtype}){corner}",
                f"np.arange(-3, 3000, {rng.choice([1, 2, 0.5])})[:6]",
                "np.linspace(-1, 511, 2049)[:6]",
            ]
        )

    def inexact(self):
        a, b, rng = self.a, self.operand(), self.rng
        if self.x.itemsize == 2 and self.x.size > 8:
            # NumPy's long sums of halves are less accurate than ours.
            a = f"{a}.astype(np.float32)"
        options = f"axis={self.axes()}, keepdims={rng.random() < 0.3}"
        return rng.choice(
            [
                f"np.{rng.choice(INEXACT_1)}(abs({a}) / 8 + 0.25)",
                f"np.{rng.choice(INEXACT_2)}(abs({a}) % 4 + 1, {b})",
                f"(abs({a}) + 1.0) ** {rng.choice([3, -1, 0.5, -1.5, 1.5, -0.5, -2, 4, 0.3])}",
                f"{a}.{rng.choice(['mean', 'var', 'std'])}({options})",
                f"np.linalg.norm({a}, {options})",
                f"{a}[{self.index()}].mean({rng.choice([None, 0])})",
                f"np.gradient({a}, 0.3, axis={self.axis()})",
                f"np.nan_to_num({a} / abs({b}), posinf=7, neginf=-7)",
            ]
        )

    def write(self):
        a, rng, index = self.a, self.rng, self.index()
        value, whole = self.operand(self.shape_of(index)), self.operand()
        if self.x.dtype.kind == "u":
            value, whole = f"abs({value})", f"abs({whole})"
        update, mask = rng.choice(["+", "-", "*", "+", "-", "//", "|", "<<"]), self.mask()
        return rng.choice(
            [
                *[f"{a}[{index}] = {value}"] * 4,
                *[f"{a}[{index}] {update}= {value}"] * 3,
                f"{a} {update}= {whole}",
                f"{a} {update}= np.flip({a})",
                f"{a}[1:] = {a}[:-1]",
                f"{a}[:-1] += {a}[1:]",
                f"{a}[{mask}] = {a}[{mask}] * 2 + 1",
                f"np.{rng.choice(EXACT_2)}({whole}, {self.operand()}, out={a})",
                f"np.add({a}, {whole}, out={a}, where={mask})",
                f"np.{rng.choice([*FOLDING, 'subtract'])}.at({a}, np.s_[{index}], {value})",
                f"np.copyto({a}, np.copy({whole}), where={mask})",
                f"np.max([{a}, {a} * {a}], 0, out={a})",
                f"np.fill_diagonal({a}, {self.number()})",
                f"{a}.fill({self.number()})",
                f"{a}.sort()",
            ]
        )


NAMES = {"np": np, "bfloat16": bfloat16, "sample": sample}
KINDS = """
    view view view elementwise elementwise elementwise reduction product assembly assembly creation
    inexact write write write write write
""".split()


def _is_tame(value):
    array = np.asarray(value)
    if array.size > 400 or array.ndim > 4 or array.dtype.kind not in "biufcV":
        return False
    if array.dtype.kind in "biu":
        return True
    array = array.astype(complex)
    return bool((abs(array) <= 32).all() and (array * 4 == (array * 4).round()).all())


@dataclass
class Script:
    setup: list[str]
    """The lines that make the arguments."""
    body: list[str]
    returned: list[str]

    def __repr__(self):
        return "\n".join([*self.setup, self.source()])

    def source(self):
        names = [line.partition(" ")[0] for line in self.setup]
        lines = [*self.body, f"return [{', '.join(self.returned)}]"]
        return f"def script({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self):
        names = dict(NAMES)
        exec(compile(self.source(), "<script>", "exec"), names)
        return names["script"]

    def arguments(self, wrap=lambda array: array):
        """`wrap` applies to each array that is no view of an earlier one."""
        variables = {}
        for line in self.setup:
            name, _, text = line.partition(" = ")
            value = eval(text, NAMES | variables)
            variables[name] = wrap(value) if text.startswith("sample") else value
        return list(variables.values())


def _variables_after(lines):
    """None if NumPy refuses or warns."""
    variables = dict(NAMES)
    with warnings.catch_warnings(), np.errstate(divide="ignore", over="ignore"):
        warnings.simplefilter("error")
        try:
            exec("\n".join(lines), variables)
        except Exception:
            return None
    return {name: value for name, value in variables.items() if name[1:].isdigit()}


def random_script(rng, length=10):
    shape = tuple(rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3])))
    dtype, other = (_dtype(rng.choice(DTYPES)) for _ in range(2))
    setup = [
        f"v0 = {_layout(rng, shape, dtype)}",
        f"v1 = {_layout(rng, shape[rng.randrange(2) :], rng.choice([dtype, other]))}",
    ]
    alias = f"v2 = {_Writer(rng, _variables_after(setup)).view()}"
    if rng.random() < 0.4 and _variables_after([*setup, alias]):
        setup.append(alias)
    body, variables, outputs = [], _variables_after(setup), []
    for _ in range(4 * length):
        kind = rng.choice(KINDS)
        name = f"{'r' if kind == 'inexact' else 'v'}{len(body) + 3}"
        text = getattr(_Writer(rng, variables), kind)()
        line = text if kind == "write" else f"{name} = {text}"
        if (after := _variables_after([*setup, *body, line])) is None:
            continue
        state = {key: value for key, value in after.items() if key[0] == "v"}
        if all(isinstance(v, np.ndarray | np.generic) and _is_tame(v) for v in state.values()):
            body.append(line)
            variables = state
            outputs += [name] * (kind == "inexact")
            if len(body) == length:
                break
    returned = [name for name in variables if rng.random() < 0.5] + list(variables)[-1:]
    return Script(setup, body, returned + outputs)
