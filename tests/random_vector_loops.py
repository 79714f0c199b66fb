"""Random loop functions for the vectoriser, as text, with their arguments.

Each is one loop over `range(start, n)`. The arrays end where its last trip does, and a subscript
that could leave its array has a check. Whatever is summed is a small whole number, so that no order
of the additions changes a bit.
"""

import ctypes
import mmap
import random
from contextlib import contextmanager

import numpy as np
from loop_functions import loop_module

WIDTH = 3
"""Of the tables' short dimension, and so the most trips of an inner loop that walks along it."""

ARRAYS = {"a": "f64", "b": "f64", "out": "f64", "single": "f32", "keys": "i64", "bytes": "i8"}
TABLES = {"rows": ("%n", "%c1"), "columns": ("%c1", "%width"), "records": ("%c1", "%c3")}
"""Their strides, for a subscript below `WIDTH` and then one below `n`."""
TYPES = {**ARRAYS, **dict.fromkeys(TABLES, "f64")}
DTYPES = {"f64": "f8", "f32": "f4", "i64": "i8", "i8": "i1"}
INITIAL = {"f64": "%x", "i64": "%shift"}
SPECIAL = [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, 2.5, np.nan, np.inf]


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.floats, self.integers, self.counters = ["%x"], ["%i", "%shift"], []
        self.written = self.random.sample(list(TYPES), self.random.choice([1, 1, 2, 3]))
        self.oddness = self.random.choice([0, 0, 0.1, 0.4])
        self.checking = self.random.choice([0, 0, 0.2])
        self.depth, self.is_regular = 0, False

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def constant(self, number):
        return self.emit(f"arith.constant {number} : {'f64' if type(number) is float else 'i64'}")

    def arith(self, name, left, right, type_="i64"):
        left, right = (x if type(x) is str else self.constant(x) for x in (left, right))
        return self.emit(f"arith.{name} {left}, {right} : {type_}")

    def select(self, condition, chosen, other, type_):
        return self.emit(f"arith.select {condition}, {chosen}, {other} : {type_}")

    def check(self, condition):
        self.lines.append(f"loop.check %trip, {condition} reason {self.count}")

    @contextmanager
    def region(self, head):
        sizes = [len(values) for values in (self.floats, self.integers, self.counters)]
        self.lines.append(head)
        self.depth += 1
        yield
        self.depth -= 1
        for values, size in zip((self.floats, self.integers, self.counters), sizes):
            del values[size:]

    # Memory

    def position(self, is_odd):
        if not is_odd:
            return "%i"
        match self.pick("back", "near", "shifted", "scaled", "any", "fixed", "periodic", "clamped"):
            case "back":
                return self.arith("subi", "%last", "%i")
            case "periodic" if self.chance(0.5):
                return self.arith("remui", self.arith("addi", "%i", self.pick(1, 5)), "%n")
            case "periodic":
                following = self.arith("addi", "%i", 1)
                wrapped = self.arith("subi", following, "%n")
                return self.select(
                    self.arith("cmpi slt,", following, "%n"), following, wrapped, "i64"
                )
            case "clamped":
                return self.arith("maxsi", self.arith("subi", "%i", self.pick(1, 2)), 0)
            case "fixed":
                return self.arith("divui", "%n", 3)
            case "near":
                position = self.arith("addi", "%i", self.pick(-4, -2, -1, 1, 2))
            case "shifted":
                position = self.arith("addi", "%i", self.pick("%shift", *self.counters))
            case "scaled":
                position = self.arith("muli", "%i", self.pick(2, 3, 5))
            case _:
                position = self.arith("andi", self.integer(), 7)
        self.check(self.arith("cmpi ult,", position, "%n"))
        return position

    def place(self, name):
        is_odd = self.chance(self.oddness if name in self.written else 0.3 * (not self.is_regular))
        across = [self.pick("%c0", "%c1", "%c2", *self.counters * 4)] if name in TABLES else []
        subscripts = [*across, self.position(is_odd)]
        return ", ".join([f"%{name}_view", *subscripts[:: -1 if name == "records" else 1]])

    def load(self, name):
        value = self.emit(f"loop.load {self.place(name)} : {(type_ := TYPES[name])}")
        if type_ in ("f32", "i8"):
            wide = "extf {} : f32 to f64" if type_ == "f32" else "extsi {} : i8 to i64"
            return self.emit("arith." + wide.format(value))
        return value

    def store(self):
        name = self.pick(*self.written)
        if name == "records" and self.chance(0.6):
            for field in self.random.sample(range(WIDTH), WIDTH):
                self.lines.append(f"loop.store %records_view, %i, %c{field}, {self.number()}")
            return
        value = self.number() if TYPES[name][0] == "f" else self.integer()
        if TYPES[name] in ("f32", "i8"):
            narrow = "truncf {} : f64 to f32" if name == "single" else "trunci {} : i64 to i8"
            value = self.emit("arith." + narrow.format(value))
        self.lines.append(f"loop.store {self.place(name)}, {value}")

    # Expressions

    def number(self):
        match self.pick("known", "known", "load", "load", "load", "binary", "binary", "other"):
            case "known":
                return self.pick(*self.floats)
            case "load":
                value = self.load(self.pick(*(x for x in TYPES if TYPES[x][0] == "f")))
            case "binary":
                name = self.pick("addf", "subf", "mulf", "divf")
                value = self.arith(name, self.number(), self.number(), "f64")
            case _ if self.chance(0.5):
                value = self.emit(f"arith.sitofp {self.integer()} : i64 to f64")
            case _:
                value = self.emit(f"math.{self.pick('sqrt', 'absf')} {self.number()} : f64")
        self.floats.append(value)
        return value

    def integer(self):
        match self.pick("known", "known", "load", "load", "binary", "other"):
            case "known":
                return self.pick(*self.integers)
            case "load":
                value = self.load(self.pick("keys", "bytes"))
            case "binary":
                name = self.pick(
                    "addi", "subi", "muli", "xori", "maxsi", "shli", "shrsi", "floordivsi"
                )
                value = self.arith(name, self.integer(), self.integer())
            case _ if self.chance(self.checking * 4):
                large = self.constant(self.pick(2**60, -(2**62), 2**63 - 9))
                operands = [self.integer(), self.pick(large, self.integer())]
                self.random.shuffle(operands)
                name = self.pick("add", "sub", "mul")
                value = self.emit(f"loop.exact {name} %trip, {', '.join(operands)} reason 0")
            case _ if self.chance(self.checking * 2):
                self.check(self.arith("cmpi ne,", divisor := self.integer(), 0))
                value = self.arith("divui", self.integer(), divisor)
            case _:
                value = self.arith(self.pick("remsi", "divsi", "shrsi"), self.integer(), 3)
        self.integers.append(value)
        return value

    def small(self):
        return self.arith("andi", self.integer(), 3)

    def condition(self):
        if self.is_regular:
            return self.arith("cmpi slt,", self.pick("%shift", *self.counters), 1)
        if self.chance(0.5):
            return self.arith(
                f"cmpf {self.pick('olt', 'uge')},", self.number(), self.number(), "f64"
            )
        return self.arith(f"cmpi {self.pick('slt', 'ne')},", self.integer(), self.pick(1, 2, 6))

    # Statements

    def statements(self):
        for _ in range(self.random.randint(self.depth == 0, 3 - self.depth)):
            if self.chance(self.checking):
                self.rare_exit()
            elif self.depth < 2 and self.chance(0.5):
                last = self.inner_for if self.is_regular else self.inner_while
                self.pick(self.branch, self.branch, self.inner_for, last)()
            else:
                self.store()

    def rare_exit(self):
        if self.chance(0.7):
            self.check(self.arith("cmpi ne,", self.integer(), 19))
        else:
            condition = self.arith("cmpi eq,", self.integer(), 19)
            self.lines.append(f"scf.if {condition} {{ loop.leave %trip reason {self.count} }}")

    def choose(self, condition, types, first, second):
        """An `scf.if`, whose arms are written by functions that give what they yield."""
        name, listed = self.name(), ", ".join(types)
        heads = f"{name}:{len(types)} = scf.if {condition} -> ({listed}) {{", "} else {"
        for head, arm in zip(heads, (first, second)):
            with self.region(head):
                self.lines.append(f"scf.yield {', '.join(arm())} : {listed}")
        self.lines.append("}")
        return [f"{name}#{n}" for n in range(len(types))]

    def branch(self):
        def arm():
            self.statements()
            return self.number(), self.integer()

        number, integer = self.choose(self.condition(), ["f64", "i64"], arm, arm)
        self.floats.append(number)
        self.integers.append(integer)

    def inner_for(self):
        low = self.pick("%c0", "%c0", "%i", self.small())
        high = self.pick("%width", "%n", self.small(), self.arith("addi", low, 2))
        if self.is_regular:
            low, high = self.pick("%c0", "%c1"), "%width"
        result, counter, number, integer = (self.name() for _ in range(4))
        carried = f"iter_args({number} = {self.number()}, {integer} = {self.integer()})"
        head = f"scf.for {counter} = {low} to {high} step %c1 {carried} -> (f64, i64) : i64 {{"
        with self.region(f"{result}:2 = {head}"):
            self.floats.append(number)
            self.integers += [counter, integer]
            if low != "%i" and high == "%width":
                self.counters.append(counter)
            self.statements()
            total = self.arith("subf", self.number(), number, "f64")
            self.lines.append(f"scf.yield {total}, {self.integer()} : f64, i64 }}")
        self.floats.append(f"{result}#0")
        self.integers.append(f"{result}#1")

    def inner_while(self):
        result, counter, number = (self.name() for _ in range(3))
        carried = f"({counter} = {self.pick('%c0', self.small())}, {number} = {self.number()})"
        with self.region(f"{result}:3 = scf.while {carried} : (i64, f64) -> (i64, f64, f64) {{"):
            self.floats.append(number)
            self.integers.append(counter)
            self.statements()
            following = self.arith("addi", counter, 1)
            goes_on = self.arith("cmpi slt,", following, 4)
            if self.chance(0.7):
                goes_on = self.arith("andi", goes_on, self.condition(), "i1")
            passed = f"{following}, {self.number()}, {self.number()} : i64, f64, f64"
            self.lines.append(f"scf.condition({goes_on}) {passed} }} do {{")
            first, second, third = (self.name() for _ in range(3))
            self.lines.append(f"^bb0({first}: i64, {second}: f64, {third}: f64):")
            self.lines.append(f"scf.yield {first}, {second} : i64, f64 }}")
        self.integers.append(f"{result}#0")
        self.floats += [f"{result}#1", f"{result}#2"]

    # Carried values. Each function takes the arguments, and gives the next ones.

    def sometimes(self, old, types, new):
        if self.chance(0.4):
            return new()
        condition = self.condition()
        if self.chance(0.5):
            return self.choose(condition, types, new, lambda: old)
        return [self.select(condition, *parts) for parts in zip(new(), old, types)]

    def float_sum(self, total):
        def add():
            term = self.emit(f"arith.sitofp {self.small()} : i64 to f64")
            return [self.arith(self.pick("addf", "subf"), total, term, "f64")]

        return self.sometimes([total], ["f64"], add)

    def integer_fold(self, total):
        def fold():
            name = self.pick("addi", "muli", "xori", "ori", "minsi", "exact", "exact")
            term = self.pick(self.integer, self.small, lambda: "%c1")()
            if name != "exact":
                return [self.arith(name, total, term)]
            if self.chance(0.3):
                term = self.arith("muli", self.small(), 2**59)
            return [self.emit(f"loop.exact add %trip, {total}, {term} reason 0")]

        return self.sometimes([total], ["i64"], fold)

    def assignment(self, old):
        return self.sometimes([old], ["i64"], self.pick(lambda: [self.integer()], lambda: ["%c2"]))

    def induction(self, old):
        self.integers.append(old)
        return [self.arith("addi", old, self.pick(1, -2))]

    def loop_variable(self, old):
        result, counter, high = self.name(), self.name(), self.pick("%width", self.integer())
        high = self.arith("minsi", high, 3)
        head = f"scf.for {counter} = %c0 to {high} step %c1 iter_args({self.name()} = {old})"
        self.lines.append(f"{result} = {head} -> (i64) : i64 {{ scf.yield {counter} : i64 }}")
        self.integers.append(result)
        return [result]

    def previous(self, old):
        value = self.number()
        self.floats.append(old)
        return [value]

    def recurrence(self, old):
        self.floats.append(old)
        return [self.number()]

    def extremum(self, best, index, type_="f64"):
        def choose():
            value = self.load("b") if type_ == "f64" else self.integer()
            operands = self.random.sample([value, best], 2)
            signs = ("f o", "f u") if type_ == "f64" else ("i s", "i u")
            predicate = self.pick(*signs) + self.pick("gt", "ge", "lt", "le")
            wins = self.arith(f"cmp{predicate},", *operands, type_)
            if type_ == "f64" and self.chance(0.3):
                wins = self.arith("andi", wins, self.arith("cmpf ord,", best, best, "f64"), "i1")
            pairs = self.random.sample([(value, "%i"), (best, index)], 2)
            if self.chance(0.5):
                return self.choose(wins, [type_, "i64"], lambda: pairs[0], lambda: pairs[1])
            chosen = [self.select(wins, *parts) for parts in zip(*pairs, [type_, "i64"])]
            return chosen if self.chance(0.7) else [chosen[0], "%i"]

        return self.sometimes([best, index], [type_, "i64"], choose)

    def carried_values(self):
        """Their types and names, and a function that writes how a trip changes them."""
        kinds = [
            *((self.float_sum, ["f64"]), (self.integer_fold, ["i64"]), (self.assignment, ["i64"])),
            *((self.previous, ["f64"]), (self.extremum, ["f64", "i64"])),
            (lambda *old: self.extremum(*old, "i64"), ["i64", "i64"]),
            *((self.induction, ["i64"]), (self.loop_variable, ["i64"])),
        ]
        chosen = self.random.choices([*kinds * 4, (self.recurrence, ["f64"])], k=self.pick(1, 1, 2))
        if self.chance(0.25):  # Only without reductions can trips be repeated.
            chosen = [(self.induction, ["i64"])]
        types = [type_ for _, listed in chosen for type_ in listed]
        arguments = [self.name() for _ in types]

        def trip():
            following = []
            for write, listed in chosen:
                following += write(*arguments[len(following) :][: len(listed)])
            self.statements()
            return following

        return types, arguments, trip

    # The loop. Each function gives the values that are live after it.

    def for_loop(self):
        types, arguments, trip = self.carried_values()
        carried = ", ".join(f"{x} = {INITIAL[type_]}" for x, type_ in zip(arguments, types))
        head = f"%i = %start to %n step %c1 iter_args({carried}) -> ({', '.join(types)}) : i64 {{"
        self.lines.append(f"%after:{len(types)} = scf.for {head}")
        self.lines.append(f"%trip = loop.state 0 (%i, {', '.join(arguments)})")
        self.lines.append(f"scf.yield {', '.join(trip())} : {', '.join(types)} }}")
        return [f"%after#{n}" for n in range(len(types))]

    def loop_with_break(self):
        types, arguments, trip = self.carried_values()
        carried = ", ".join(f"{x} = {INITIAL[type_]}" for x, type_ in zip(arguments, types))
        listed = ", ".join(["i64", *types])
        head = f"scf.while (%i = %start, {carried}) : ({listed}) -> ({listed}) {{"
        self.lines.append(f"%after:{len(types) + 1} = {head}")
        self.lines.append(f"%trip = loop.state 0 (%i, {', '.join(arguments)})")
        with_path = ["i64", *types]

        def body():
            ends = self.arith("cmpi eq,", self.load("keys"), 19)
            return self.choose(
                ends, with_path, lambda: ["%c1", *arguments], lambda: ["%c0", *trip()]
            )

        is_within = self.arith("cmpi slt,", "%i", "%n")
        path, *following = self.choose(is_within, with_path, body, lambda: ["%c2", *arguments])
        passed = ", ".join([self.arith("addi", "%i", 1), *following])
        self.lines.append(f"scf.condition({self.arith('cmpi eq,', path, 0)}) {passed} : {listed}")
        names = [self.name() for _ in with_path]
        self.lines.append(f"}} do {{ ^bb0({', '.join(map(': '.join, zip(names, with_path)))}):")
        self.lines.append(f"scf.yield {', '.join(names)} : {listed} }}")
        return [f"%after#{n}" for n in range(len(with_path))]

    def regular_nest(self):
        """Its branches and inner loops do not depend on the counter."""
        self.is_regular, self.checking, self.oddness = True, 0, 0
        self.lines += ["scf.for %i = %start to %n step %c1 : i64 {", "%trip = loop.state 0 (%i)"]
        self.inner_for()
        self.store()
        self.statements()
        self.lines.append("}")
        return []


def random_loop(seed, kind="for_loop"):
    writer = Writer(seed)
    writer.lines += ["loop.assume %n within [0, 1000]", "%last = arith.subi %n, %c1 : i64"]
    for name, type_ in TYPES.items():
        strides = TABLES.get(name, ("%c1",))[:: -1 if name == "records" else 1]
        view = f"loop.view %{name}, %c0, {', '.join(strides)} : !loop.view<{len(strides)}, {type_}>"
        writer.lines.append(f"%{name}_view = {view}")
    results = ", ".join(getattr(writer, kind)())
    writer.lines += [f"%end = loop.state 1 ({results})", "loop.leave %end reason 0"]
    arrays = [f"%{name}: memref<?x{type_}>" for name, type_ in TYPES.items()]
    scalars = "%start: i64, %n: i64, %width: i64, %shift: i64, %x: f64"
    return loop_module(", ".join([*arrays, scalars]), "\n".join(writer.lines))


def random_arguments(seed, n):
    rng = np.random.default_rng([seed, n])
    arrays = []
    for name, type_ in TYPES.items():
        size = n * (WIDTH if name in TABLES else 1)
        if type_[0] == "i":
            values = np.where(rng.random(size) < 0.02, 19, rng.integers(-2, 8, size))
        else:
            values = rng.choice(SPECIAL[: rng.choice([4, 7, 9])] * 2 + [3.0] * 2, size)
            values = np.where(
                rng.random(size) < rng.choice([0, 0.8]), rng.normal(size=size), values
            )
        arrays.append(values.astype(DTYPES[type_]))
    x = rng.choice([0.0, -0.0, 1.0, -4.0, np.nan], p=[0.3, 0.2, 0.2, 0.2, 0.1])
    return [*arrays, int(rng.choice([0, 0, 1, 4])), n, WIDTH, int(rng.integers(-3, 4)), float(x)]


class Fences:
    """Memory for the arrays, each on a page between two that cannot be touched."""

    def __init__(self):
        self.pages = np.frombuffer(mmap.mmap(-1, (2 * len(TYPES) + 1) * mmap.PAGESIZE), np.uint8)
        self.pages = self.pages.reshape(-1, mmap.PAGESIZE)
        for page in self.pages[::2]:
            address = ctypes.c_void_p(page.ctypes.data)
            assert not ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0)

    def holding(self, arguments, at_end):
        """With copies of the arrays, which touch the fence at one end."""
        placed = list(arguments)
        for position, (array, page) in enumerate(zip(arguments, self.pages[1::2])):
            start = mmap.PAGESIZE - array.nbytes if at_end else 0
            placed[position] = page[start : start + array.nbytes].view(array.dtype)
            placed[position][:] = array
        return placed
