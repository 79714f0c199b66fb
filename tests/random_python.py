"""Random Python around the arrays, as source text: state, special methods, containers and meshes.

A program is a module with a function `f`, the text of its arguments, and changes to make between
calls. It need not be valid at run time, as an exception must be the same under `jit` too.
"""

from dataclasses import dataclass
from textwrap import indent

PRELUDE = """
import abc, builtins, collections, contextlib, copy, dataclasses, enum, functools, itertools
import math, numbers, operator, sys, types, typing, warnings
import numpy as np

LOG, KEPT = [], [np.zeros(2)]
GLOBAL = 2
TABLE = np.array([2, 1])
WEIGHTS = np.arange(4.0)
SETTINGS = {"k": 2, "nested": [{"k": 2}]}
ORDERED = collections.OrderedDict(a=2, b=3)
QUEUE = collections.deque([2, 3])
NAMES = {"a"}
VIEW = SETTINGS.keys()
PROXY = types.MappingProxyType(SETTINGS)
SPACE = types.SimpleNamespace(k=2, nan=math.nan)
MODULE = sys.modules[__name__ + "_library"] = types.ModuleType("library")
MODULE.k, MODULE.nans = 2, [math.nan]
COUNTER = itertools.count()
__builtins__["BUILTIN"] = 2

class Base:
    k = 2
    @classmethod
    def of_class(cls): return cls.k
    @property
    def doubled(self): return 2 * self.k
class Derived(Base):
    def of_super(self): return super().of_class()
class Slotted:
    __slots__ = ("k",)
class Lookup:
    k = 2
    def __get__(self, instance, owner): return self.k
class Described:
    k = Lookup()
class Meta(type):
    k = 2
class WithMeta(metaclass=Meta): pass
class Abstract(abc.ABC): pass
class Bag(dict):
    __getattr__ = dict.__getitem__
class Mode(enum.Enum):
    A = 1
    B = 2
INSTANCE, SLOTTED, DESCRIBED, BAG, MODE = Derived(), Slotted(), Described(), Bag(k=2), Mode.A
SLOTTED.k = 2

def with_default(k=2, *, j=0): return k + j
with_default.k = 2
def make_cell():
    k = 2
    def get(): return k
    def put(value):
        nonlocal k
        k = value
    return get, put
get_cell, put_cell = make_cell()
PARTIAL = functools.partial(with_default, j=1)
def imported():
    return __import__(__name__ + "_library", None, None, ("k",), 0).k
def drained(items): return functools.lru_cache(lambda: list(items))()
def library(function, *args): return eval("function(*args)")
"""

STATE = [
    ("GLOBAL", "GLOBAL = {n}"),
    ("BUILTIN", "__builtins__['BUILTIN'] = {n}"),
    ("BUILTIN", "BUILTIN = {n}"),
    ("int(TABLE[0])", "TABLE[0] = {n}"),
    ("len(WEIGHTS) // 2", "WEIGHTS = np.ones(2 * {n})"),
    ("SETTINGS['k']", "SETTINGS['k'] = {n}"),
    ("SETTINGS['nested'][0].get('k')", "SETTINGS['nested'][0]['k'] = {n}"),
    ("next(iter(ORDERED.values()))", "ORDERED.move_to_end(next(iter(ORDERED)))"),
    ("QUEUE[0]", "QUEUE.rotate()"),
    ("len(NAMES)", "NAMES ^= {{'b'}}"),
    ("('z' in VIEW) + 1", "SETTINGS.pop('z', 0) or SETTINGS.update(z=1)"),
    ("PROXY['k']", "SETTINGS['k'] = {n}"),
    ("SPACE.k", "SPACE.k = {n}"),
    ("getattr(SPACE, 'absent', 1)", "SPACE.absent = {n}"),
    ("vars(SPACE)['k']", "SPACE.k = {n}"),
    ("MODULE.k", "MODULE.k = {n}"),
    ("hasattr(MODULE, 'late') + 1", "MODULE.late = 1"),
    ("imported()", "MODULE.k = {n}"),
    ("next(COUNTER) % 3", "next(COUNTER)"),
    ("INSTANCE.k", "Base.k = {n}"),
    ("INSTANCE.doubled", "INSTANCE.k = {n}"),
    ("INSTANCE.of_super()", "Derived.k = {n}"),
    ("len(type(INSTANCE).__name__) % 3", "Derived.__name__ = 'x' * {n}"),
    ("SLOTTED.k", "SLOTTED.k = {n}"),
    ("DESCRIBED.k", "Lookup.k = {n}"),
    ("WithMeta.k", "Meta.k = {n}"),
    ("isinstance(INSTANCE, Abstract) + 1", "Abstract.register(Base)"),
    ("isinstance(GLOBAL, numbers.Integral | str) + 1", "GLOBAL = 2.0"),
    ("callable(INSTANCE) + 1", "Base.__call__ = print"),
    ("BAG.k", "BAG['k'] = {n}"),
    ("MODE.value", "MODE = Mode(1 + {n} % 2)"),
    ("{Mode.A: 1, Mode.B: 2}[MODE]", "MODE = Mode(1 + {n} % 2)"),
    ("with_default()", "with_default.__defaults__ = ({n},)"),
    ("with_default()", "with_default.__kwdefaults__['j'] = {n}"),
    ("with_default.k", "with_default.k = {n}"),
    ("(lambda: 0).__globals__['SPACE'].k", "SPACE.k = {n}"),
    ("get_cell()", "put_cell({n})"),
    ("PARTIAL()", "PARTIAL.keywords['j'] = {n}"),
    ("len(repr(np.float64(1))) % 4", "np.set_printoptions(legacy='1.25')"),
    ("(SPACE.nan in MODULE.nans) + 1", "SPACE.nan = float('nan')"),
    ("len(str(np.array([1 / 3]))) % 4", "np.set_printoptions(precision={n})"),
]
"""An expression that gives a small number, and a statement that may change it."""

METHODS = {
    "__bool__(self)": "bool({k} % 2)",
    "__len__(self)": "int({k})",
    "__index__(self)": "int({k}) % 3",
    "__int__(self)": "int({k})",
    "__float__(self)": "float({k})",
    "__hash__(self)": "int({k}) % 2",
    "__eq__(self, other)": "{k} % 2 == 0",
    "__lt__(self, other)": "self if {k} > 2 else {k} > 1",
    "__gt__(self, other)": "NotImplemented if {k} > 2 else {k} > 1",
    "__add__(self, other)": "NotImplemented if {k} > 3 else {k}",
    "__radd__(self, other)": "{k} + 1",
    "__iadd__(self, other)": "{k} + 2",
    "__mul__(self, other)": "{k} * WEIGHTS",
    "__rmul__(self, other)": "{k}",
    "__or__(self, other)": "{k}",
    "__rmod__(self, other)": "{k}",
    "__neg__(self)": "-{k}",
    "__abs__(self)": "{k}",
    "__round__(self, digits=None)": "{k}",
    "__str__(self)": "str({k})",
    "__repr__(self)": "repr({k})",
    "__format__(self, spec)": "format({k}, spec)",
    "__iter__(self)": "iter([{k}, 1])",
    "__reversed__(self)": "iter([1, {k}])",
    "__next__(self)": "{k}",
    "__contains__(self, item)": "{k} % 2",
    "__getitem__(self, key)": "[{k}, 1][key]",
    "__setitem__(self, key, value)": "LOG.append({k})",
    "__missing__(self, key)": "{k}",
    "__call__(self, *args)": "{k}",
    "__getattr__(self, name)": "{k} if name == 'item' else object.__getattribute__(self, name)",
    "__enter__(self)": "{k}",
    "__exit__(self, *error)": "{k} % 2",
    "__array__(self, dtype=None, copy=None)": "np.full(4, float({k}))",
    "__copy__(self)": "{k}",
    "keys(self)": "['a'] * int({k} % 2)",
}

KINDS = [
    ("class Thing:", "", "Thing()"),
    ("class Thing:", "    __array_ufunc__ = None", "Thing()"),
    ("class Thing(typing.NamedTuple):", "    first: int\n    second: int", "Thing(1, 2)"),
    ("@dataclasses.dataclass(frozen=True)\nclass Thing:", "    first: int", "Thing(1)"),
    ("class Thing(enum.Enum):", "    ONE = 1\n    TWO = 2", "Thing.ONE"),
    ("class Thing(enum.IntEnum):", "    ONE = 1\n    TWO = 2", "Thing.TWO"),
    ("class Thing(enum.Flag):", "    ONE = 1\n    TWO = 2", "Thing.ONE"),
    ("class Thing(int):", "", "Thing(1)"),
    ("class Thing(float):", "", "Thing(1.5)"),
    ("class Thing(str):", "", "Thing('a')"),
    ("class Thing(tuple):", "", "Thing((1, 2))"),
    ("class Thing(list):", "", "Thing([1, 2])"),
    ("class Thing(dict):", "", "Thing(a=1)"),
    ("class Thing(set):", "", "Thing([1])"),
    ("class Thing(collections.OrderedDict):", "", "Thing(a=1)"),
    ("class Thing(collections.deque):", "", "Thing([1, 2])"),
    ("class Thing(Exception):", "", "Thing()"),
]

USES = """
    1 if o else 2; not o; (o or 3) is o; (o and 3) is o; bool(o); 1 if o < 1 else 2
    1 if 1 < o else 2
    0 < o < 3; o == 1; o != 1; o != o; [o] == [1]; (o, 1) < (o, 2); o in [1, 2]; 1 in o; o in (o,)
    o in {1: 2}; o in {0, 1}; o in range(3); o in iter([1]); [1, 2].count(o); [o].index(1)
    len(o); [4, 5, 6][o]; (4, 5, 6)[:o]; 'abc'[o]; range(5)[o]; [1] * o; o * [1]; list(range(o))
    x[o]; x[:o]; x.sum(axis=o); np.roll(x, o); np.zeros(o); np.array(o).shape; np.float64(2) * o
    x * o; o * x; x + o; o + x; o + o; o + 1; 1 + o; 1.5 * o; o | o; -o; abs(o); 'a%s' % o; round(o)
    operator.iadd(o, 1); operator.iadd([1], o); operator.ior({}, o); sum([o, o]); sum(o); int(o)
    float(o); math.sqrt(o); math.prod([o, 2]); divmod(o, 2); str(o); repr([o]); f'{o}'; f'{o!r:>3}'
    '{}'.format(o); ''.join([o]); len({o, 1}); len({o: 1, 0: 2}); len({k: 1 for k in (o, 0)})
    len({k for k in (o, 0)}); len(set([o, 0])); len({*o}); len(dict([(o, 1), (0, 1)])); {1: 2}[o]
    {1: 2}.get(o); len(dict.fromkeys([o, 0])); len({**o}); len(dict(o)); with_default(**o)
    with_default(*o); [*o]; list(o); tuple(o); [a for a in o]; list(zip(o, o)); list(reversed(o))
    list(enumerate('ab', o)); list(itertools.islice('abc', o)); list(map(abs, o)); next(o); o[0]
    next(iter(o)); len(list(filter(None, [o]))); any([o]); all(o); len(sorted([o, 1])); o['b']
    sorted([1, 2], reverse=o); max(o); max([1, 2], key=o); min(o, 1) is o; o(1); o.item; o.first
    list(map(o, [1])); copy.copy(o); isinstance(o, collections.abc.Sized); operator.setitem(o, 0, 1)
    entered(o); unpacked(o); matched(o); raised(o); list(delegated(o))
    list(itertools.chain(o, [1]))
"""
USES = [use.strip() for line in USES.splitlines() for use in line.split(";") if use.strip()]

STATEMENTS = """
def entered(o):
    with o as value:
        return value / 0
def unpacked(o):
    first, *rest = o
    return first, rest
def matched(o):
    match o:
        case [first, *_]: return first
        case {"a": value}: return value
        case 1: return "one"
def raised(o):
    try:
        raise type(o)
    except Exception as error:
        return type(error).__name__
def delegated(o):
    yield from o
"""

SIGNATURES = [
    ("x, y", "X, Y"),
    ("p, y", "{'x': X, 'n': 1}, Y", "x = p['x']"),
    ("p, g, y", "[X, (1, 2)], abs, Y", "x = g(1) * p[0] if len(p) > 2 else p[0]"),
    ("s, x, *, y", "slice(1, 3), X, y=Y"),
    ("*args, **kwargs", "X, y=Y", "x, y = args[0], kwargs['y']"),
    ("p", "types.SimpleNamespace(x=X, y=[Y])", "x, y = p.x, p.y[0]"),
    ("p, y=WEIGHTS", "Pair(X, 1), Y", "x = p.left"),
    ("x, y", "X, X"),
    ("x, y", "X, X[::-1] if type(X) is np.ndarray else backwards(X)"),
]

ARRAY_WORK = [
    "out.append(x * {k} + y)",
    "out.append((x * {k}).sum())",
    "x += {k}",
    "x[1:3] = y[:2] * {k}",
    "x[y > {k}] = 0",
    "y[::2] -= x[::2]",
    "np.add.at(x, [0, 0, 2], {k})",
    "out.append(x[1:])",
    "out.append(x)",
    "out.append(shard(x * 2)[::-1] + {k})",
    "bump(shard(x), {k})",
    "x = shard(x)[::-1]",
    "x, y = y, x * 1",
    "out.append(KEPT[-1] + x[0]); bump(KEPT[-1], {k})",
    "inner({{'w': x}}, {k})",
    "out.append(inner([y], {k}))",
    "x.sort()",
    "x[:] = np.sort(y * -{k})",
    "library(np.put, x, 0, {k})",
    "library(lambda a: a.fill({k}), y[2:])",
    "out.append(library(np.cumsum, x + 1))",
    "out.append(drained(v * {k} for v in x))",
    "out.append(x[(y * 0 + {k} + 1).astype(int)])",
    "LOG.append(x * {k})",
    "LOG.append({{float(y[0]): x[0], x[1] + 1: (y + 1,)}})",
    "SPACE.last = {{'x': x + y}}",
    "library(lambda: SPACE).other = [x * 2]",
    "WEIGHTS[0] += x[0]",
    "out.append(x * WEIGHTS[:1])",
    "out.append(1 if x.sum() > {k} else 2)",
    "out.append((x.sum() > {k}) is np.True_)",
    "out.append(guarded(lambda: np.log(x - {k})))",
    "out.append(functools.partial(abs, x * 2).args)",
    "out.append((lambda kept=x * 2: kept).__defaults__)",
    "assert {k} < 4, x * 2",
]

HELPERS = """
Pair = collections.namedtuple("Pair", "left right")
backwards = compiled(lambda x: x[::-1])
def bump(u, k):
    u += k
@placed
def inner(p, k):
    key = next(iter(p)) if isinstance(p, dict) else 0
    p[key] *= k
    return p[key] + 1
def guarded(function):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return function().shape
        except RuntimeWarning:
            return None
"""

ARRAY_CHANGES = [
    "X = Y = spread(X)",
    "X = spread(X)",
    "KEPT.append(compiled(lambda x: x[1:3])(X))",
    "compiled(bump)(X, 1)",
    "Y = Y + 1",
    "X = X.astype(np.float32)",
    "X = np.arange(8.0)[::2]",
    "X, Y = Y, X",
    "Y = X",
    "X, Y = np.arange(6.0), np.ones(6)",
]


@dataclass
class Program:
    source: str
    """Its globals have `compiled`, `placed`, `shard` and `spread`, which may use the mesh."""
    arguments: str
    changes: list[str]
    """One to make after each call."""
    ranks: int
    """0 for no mesh."""


def _thing(rng, number):
    """A class with special methods that read outside state, and how to make an instance."""
    header, fields, instance = rng.choice(KINDS)
    lines = [header, fields or "    pass"]
    for signature in rng.sample(list(METHODS), rng.choice([0, 1, 3, 8, 20])):
        lines.append(f"    def {signature}:")
        if rng.random() < 0.1:
            lines.append(f"        LOG.append({signature[:8]!r})")
        lines.append(f"        return {METHODS[signature].format(k=f'({number()})')}")
    if rng.random() < 0.05:
        lines.append("    def __del__(self, log=LOG, w=WEIGHTS): log.append('died'); w[1] += 1")
    return "\n".join(lines), instance


def random_program(rng):
    state = rng.sample(STATE, rng.randint(1, 2))

    def number():
        return rng.choice(state)[0]

    parameters, arguments, *unpacking = rng.choice(SIGNATURES)
    thing, instance = _thing(rng, number)
    body = ["out = []", *unpacking, f"o = {rng.choice([instance, 'THING', 'THING'])}"]
    is_about_arrays = rng.random() < 0.3
    for _ in range(rng.randint(1, 4 if is_about_arrays else 2)):
        if is_about_arrays or rng.random() < 0.1:
            body.append(rng.choice(ARRAY_WORK).format(k=f"({number()})"))
        else:
            body.append(f"out.append({number() if rng.random() < 0.2 else rng.choice(USES)})")
    function = f"def f({parameters}):\n" + indent("\n".join([*body, "return out"]), "    ")
    start = f"THING, X, Y = {instance}, np.arange(4.0), np.array([3.0, 1, 2, 0])"
    choices = [change for _, change in state] * 3 + ["pass"] * 2
    choices += rng.sample(ARRAY_CHANGES, 4 if is_about_arrays else 1)
    changes = [rng.choice(choices).format(n=rng.randint(1, 5)) for _ in range(rng.randint(4, 7))]
    source = "\n".join([PRELUDE, STATEMENTS, HELPERS, thing, function, start])
    ranks = rng.choice([2, 3]) if is_about_arrays and rng.random() < 0.15 else 0
    return Program(source, arguments, ["pass", *changes], ranks)
