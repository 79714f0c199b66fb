"""Random modules with loops, branches and calls, as text.

All their arithmetic is exact, unless they are *smooth*. Those are for gradients: they have
nonlinear functions, and pullbacks among their statements.
"""

import random
from typing import NamedTuple

import numpy as np

ELEMENTS = {"i64": np.int64, "i32": np.int32, "f64": np.float64, "complex<f64>": np.complex128}
MOST_DEPTH = 3


class Value(NamedTuple):
    name: str
    type: str


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(value.type for value in values)


def typed(values):
    return f"{names(values)} : {types(values)}" if values else ""


def declared(values):
    return ", ".join(f"{value.name}: {value.type}" for value in values)


class Module:
    """Every array has one shape, so that any can take the place of another."""

    def __init__(self, seed, is_smooth=False):
        self.rng = rng = random.Random(seed)
        self.is_smooth = is_smooth
        self.element = rng.choice(["i64", "i64", "i32", "f64", "f64", "complex<f64>"])
        if is_smooth and self.element.startswith("i"):
            self.element = "f64"
        self.shape = rng.choice([(3, 2), (5, 3), (10, 7), (13, 1), (9, 40), (130, 70)])
        self.rows = "n" if rng.random() < 0.25 else self.shape[0]
        self.mesh = rng.choice([(), (), (), (4,), (4,), (3,), (2, 2)])
        self.count, self.functions, self.callees = 0, [], []
        self.array = self.tensor(0)
        arguments = [self.fresh(self.placed()) for _ in range(rng.randint(1, 3))]
        body = Scope(self, arguments, 0)
        body.statements(rng.randint(2, 5))
        results = [body.pick_array() for _ in range(rng.randint(1, 3))]
        self.main, attributes = (arguments, body, results), ""
        if rng.random() < 0.3 and not is_smooth and (not self.mesh or "dist" in arguments[0].type):
            results[0] = body.as_type(results[0], arguments[0].type)
            numbers = [0, *[-1] * len(results[1:])]
            attributes = f"attributes {{abi.in_place = #trace<numbers {numbers}>}}"
        self.define("@main", arguments, body, results, attributes)
        self.inputs = [self.random_array(seed + number) for number in range(len(arguments))]

    @property
    def text(self):
        mesh = [f"dist.mesh @mesh {list(self.mesh)}"] * bool(self.mesh)
        return "\n".join([*mesh, *self.functions]) + "\n"

    def differentiate(self):
        """From now on `@main` also takes a cotangent for each result, and gives the gradients."""
        (arguments, body, results), rng = self.main, self.rng
        cotangents = [self.fresh(self.array) for _ in results]
        self.inputs += [self.random_array(rng.randrange(1000)) for _ in results]
        gradients = body.pullback(results, cotangents, arguments)
        self.main = [*arguments, *cotangents], body, gradients
        self.functions.pop()
        self.define("@main", *self.main)

    def random_array(self, seed):
        real, imaginary = np.random.default_rng(seed).integers(-4, 5, (2, *self.shape))
        if self.is_smooth:
            real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *self.shape))
            imaginary /= 8  # The sine grows quickly along that axis.
        dtype = np.dtype(ELEMENTS[self.element])
        return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    def less(self, count):
        return f"[n - {count}]" if self.rows == "n" else self.rows - count

    def of(self, *extents):
        kind = "!trace.tensor" if any("n" in str(extent) for extent in extents) else "tensor"
        return f"{kind}<{''.join(f'{extent}x' for extent in extents)}{self.element}>"

    def tensor(self, fewer_rows):
        return self.of(self.less(fewer_rows), self.shape[1])

    def placed(self):
        if not self.mesh or self.rng.random() < 0.15:
            return self.array
        entries = ", ".join(self.rng.choice(["S[0]", "S[0]", "S[1]", "R"]) for _ in self.mesh)
        return f'!dist.tensor<{self.array.partition("<")[2][:-1]}, @mesh, "{entries}">'

    def fresh(self, type_):
        self.count += 1
        return Value(f"%v{self.count}", type_)

    def define(self, name, arguments, body, results, attributes=""):
        head = f"func.func {name}({declared(arguments)}) -> ({types(results)}) {attributes}"
        self.functions.append(f"{head} {body.ending(f'func.return {typed(results)}')}")


class Scope:
    def __init__(self, module, visible, depth):
        self.module, self.rng, self.depth = module, module.rng, depth
        self.visible, self.lines = list(visible), []

    def ending(self, terminator, label=""):
        lines = "\n".join([*self.lines, terminator]).replace("\n", "\n  ")
        return f"{{{label}\n  {lines}\n}}"

    def emit(self, text, type_, states_type=True):
        value = self.module.fresh(type_)
        self.lines.append(f"{value.name} = {text}" + f" : {type_}" * states_type)
        return value

    def emit_several(self, text, like):
        results = [self.module.fresh(value.type) for value in like]
        self.lines.append(f"{names(results)} = " * bool(results) + text)
        self.visible += results

    def pick(self, values):
        """Recent values are the likelier ones."""
        return values[-min(int(self.rng.expovariate(0.6)) + 1, len(values))]

    def pick_array(self):
        return self.pick([value for value in self.visible if value.type != "index"])

    def as_type(self, value, type_):
        return value if value.type == type_ else self.emit(f"trace.positive {value.name}", type_)

    def like(self, values):
        return [
            self.index() if x.type == "index" else self.as_type(self.pick_array(), x.type)
            for x in values
        ]

    def constant(self, number):
        return self.emit(f"arith.constant {number}", "index")

    def index(self, below=3):
        known = [value for value in self.visible if value.type == "index"]
        if not known or self.rng.random() < 0.3:
            return self.constant(self.rng.randrange(below))
        total = self.emit(f"arith.addi {names([self.pick(known), self.constant(1)])}", "index")
        return self.emit(f"arith.remui {names([total, self.constant(below)])}", "index")

    def boxed_index(self):
        number = self.emit(f"arith.index_cast {self.index().name} : index to i64", "i64", False)
        return self.emit(f"tensor.from_elements {number.name}", "tensor<i64>")

    def condition(self):
        module, x = self.module, self.pick_array()
        if "complex" in module.element or self.rng.random() < 0.3:
            pair = names([self.index(), self.index()])
            return self.emit(f"arith.cmpi sle, {pair} : index", "i1", False)
        if x.type.startswith("tensor") and self.rng.random() < 0.5:
            at = names([self.index(), self.index(module.shape[1])])
        else:
            reduction, at = self.rng.choice(["max", "min", "sum"]), ""
            x = self.emit(f"trace.reduce {reduction} {x.name} axes [0, 1]", module.of())
        element = self.emit(f"tensor.extract {x.name}[{at}] : {x.type}", module.element, False)
        is_float = module.element == "f64"
        number = self.rng.uniform(-1, 1) if module.is_smooth else self.rng.randint(-4, 4)
        limit = self.emit(f"arith.constant {number:{'f' if is_float else 'd'}}", element.type)
        test = "cmpf olt" if is_float else "cmpi slt"
        return self.emit(f"arith.{test}, {names([element, limit])} : {element.type}", "i1", False)

    def compute(self):
        module, rng, array = self.module, self.rng, self.module.array
        x, y, columns = self.pick_array().name, self.pick_array().name, module.shape[1]
        is_integer, last = module.element.startswith("i"), str(module.less(1)).strip("[]")

        def rows(source, first, fewer):
            return self.emit(f"trace.slice {source} [{first}, 0]", module.tensor(fewer)).name

        if module.is_smooth and rng.random() < 0.4:
            return self.emit(
                f"trace.multiply {self.emit(f'trace.sin {x}', array).name}, {y}", array
            )
        match rng.choice("combine combine stencil stencil flip roll row reduce other".split()):
            case "combine":
                functions = ["add", "subtract", *["multiply", "maximum"] * is_integer]
                return self.emit(f"trace.{rng.choice(functions)} {x}, {y}", array)
            case "stencil":
                sides = f"{rows(x, 0, 2)}, {rows(x, 2, 2)}"
                inside = self.emit(f"trace.subtract {sides}", module.tensor(2))
                return self.emit(
                    f"trace.update {rng.choice([x, x, y])}, {inside.name} [1, 0]", array
                )
            case "flip":
                return self.emit(f"trace.slice {x} [{last}, 0] step [-1, 1]", array)
            case "roll":
                end = self.emit(f"trace.slice {x} [{last}, 0]", module.of(1, columns))
                return self.emit(f"trace.concatenate {end.name}, {rows(x, 0, 1)} axis 0", array)
            case "row":
                row = self.emit(
                    f"trace.take {y}, {self.boxed_index().name} axis 0", module.of(columns)
                )
                if module.is_smooth:
                    row = self.emit(f"trace.cos {row.name}", row.type)
                operands = f"{x}, {self.boxed_index().name}, {row.name}"
                return self.emit(
                    f"trace.scatter {rng.choice(['set', 'sum'])} {operands} axis 0", array
                )
            case "reduce" if is_integer and rng.random() < 0.4:
                return self.emit(f"trace.scan sum {x} axis {rng.randrange(2)}", array)
            case "reduce" if is_integer:
                line = self.emit(f"trace.reduce sum {x} axes [0]", module.of(columns))
                return self.emit(
                    rng.choice([f"trace.add {y}, ", "trace.broadcast "]) + line.name, array
                )
            case _ if module.mesh and rng.random() < 0.4 and "dist" in (type_ := module.placed()):
                return self.emit(f"dist.{rng.choice(['annotate', 'redistribute'])} {x}", type_)
            case _ if rng.random() < 0.3:
                return self.emit(f"trace.constant {rng.randint(-2, 2)}", array)
            case _:
                turned = self.emit(
                    f"trace.transpose {x} [1, 0]", module.of(columns, module.less(0))
                )
                return self.emit(f"trace.reshape {turned.name}", array)

    def some_values(self, least=1):
        count = self.rng.randint(least, 3)
        return [
            self.index() if self.rng.random() < 0.2 else self.pick_array() for _ in range(count)
        ]

    def inner(self, arguments):
        scope = Scope(self.module, [*self.visible, *arguments], self.depth + 1)
        scope.statements(self.rng.randint(0, 3))
        return scope

    def copies(self, values):
        return [self.module.fresh(value.type) for value in values]

    def for_loop(self):
        first = self.some_values()
        counter, carried = self.module.fresh("index"), self.copies(first)
        low, high = self.constant(self.rng.choice([0, 0, 1])), self.rng.randint(0, 4)
        high = self.index(4) if self.rng.random() < 0.3 else self.constant(high)
        step, body = self.constant(self.rng.choice([1, 1, 2])), self.inner([counter, *carried])
        starts = ", ".join(f"{new.name} = {old.name}" for new, old in zip(carried, first))
        self.emit_several(
            f"scf.for {counter.name} = {low.name} to {high.name} step {step.name} "
            f"iter_args({starts}) -> ({types(first)}) "
            + body.ending(f"scf.yield {typed(body.like(first))}"),
            first,
        )

    def while_loop(self):
        """The first carried value counts the trips, so that the loop ends."""
        first = [self.constant(0), *self.some_values()]
        before = self.inner(carried := self.copies(first))
        pair = names([carried[0], before.constant(self.rng.randint(0, 3))])
        goes_on = before.emit(f"arith.cmpi slt, {pair} : index", "i1", False)
        if self.rng.random() < 0.5:
            goes_on = before.emit(f"arith.andi {names([goes_on, before.condition()])}", "i1")
        passed = [carried[0], *(carried[1:] if self.rng.random() < 0.5 else before.some_values())]
        after = self.inner(received := self.copies(passed))
        count = after.emit(f"arith.addi {names([received[0], after.constant(1)])}", "index")
        starts = ", ".join(f"{new.name} = {old.name}" for new, old in zip(carried, first))
        yielded = typed([count, *after.like(first[1:])])
        self.emit_several(
            f"scf.while ({starts}) : ({types(first)}) -> ({types(passed)}) "
            + before.ending(f"scf.condition({goes_on.name}) {typed(passed)}")
            + " do "
            + after.ending(f"scf.yield {yielded}", f"\n^bb0({declared(received)}):"),
            passed,
        )

    def branch(self):
        like, condition = self.some_values(0), self.condition()
        arms = [self.inner([]) for _ in range(2 if like else self.rng.randint(1, 2))]
        texts = [arm.ending(f"scf.yield {typed(arm.like(like))}") for arm in arms]
        results = f"-> ({types(like)}) " * bool(like)
        self.emit_several(f"scf.if {condition.name} {results}{' else '.join(texts)}", like)

    def call(self):
        module = self.module
        if not module.callees or self.rng.random() < 0.5:
            arguments = self.copies([self.pick_array(), *self.some_values(0)])
            body = Scope(module, arguments, self.depth + 1)
            body.statements(self.rng.randint(0, 3))
            name, results = f"@f{len(module.callees)}", body.some_values()
            attributes = "attributes {no_inline}" * (self.rng.random() < 0.5)
            module.define(f"private {name}", arguments, body, results, attributes)
            module.callees.append((name, arguments, results))
        name, arguments, results = self.pick(module.callees)
        signature = f"({types(arguments)}) -> ({types(results)})"
        self.emit_several(f"func.call {name}({names(self.like(arguments))}) : {signature}", results)

    def pullback(self, values, cotangents, variables):
        gradients = [self.module.fresh(self.module.array) for _ in variables]
        operands = f"({names(values)}) with ({names(cotangents)}) to ({names(variables)})"
        self.lines.append(f"{names(gradients)} = trace.pullback {operands} : {types(gradients)}")
        return gradients

    def gradient(self):
        """The pullback may lie in a branch, and so in another block than what it goes through."""
        cotangent, array = self.pick_array(), self.module.array
        variable = self.emit(f"trace.variable {self.pick_array().name}", array)
        scope = self.inner([variable])
        self.lines += scope.lines
        operands = [scope.pick_array()], [cotangent], [variable]
        if self.rng.random() < 0.7:
            self.visible += self.pullback(*operands)
            return
        condition, arm = self.condition(), Scope(self.module, [], self.depth)
        taken = arm.ending(f"scf.yield {typed(arm.pullback(*operands))}")
        other = f"{{ scf.yield {typed([variable])} }}"
        self.emit_several(f"scf.if {condition.name} -> ({array}) {taken} else {other}", [variable])

    def statements(self, count):
        for _ in range(count):
            if self.depth < MOST_DEPTH and self.rng.random() < 0.6 / (1 + self.depth):
                kinds = [self.for_loop, self.for_loop, self.while_loop, self.branch, self.call]
                self.rng.choice(kinds + [self.gradient] * self.module.is_smooth)()
            else:
                self.visible.append(self.compute())
