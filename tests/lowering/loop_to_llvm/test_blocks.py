"""Random flows of memory through loops and branches. The interpreter never uses a block again."""

import random
from itertools import count

import numpy as np
import pytest
from checking import slow
from loop_functions import interpreted, loop_module, native

MEMORY, VIEW = "memref<?xi64>", "!loop.view<0, i64>"
MOST_KEPT = 64


class Program:
    """Only the first element of a block is used. All that is read goes into `%hash`."""

    def __init__(self, seed):
        self.random, self.lines, self.numbers = random.Random(seed), [], count()

    def add(self, text):
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def view(self, memory):
        return self.add(f"loop.view {memory}, %c0 : {VIEW}")

    def mix(self, memory):
        read = self.add(f"loop.load {self.view(memory)} : i64")
        scaled = self.add(f"arith.muli {self.add('loop.load %hash : i64')}, %odd : i64")
        mixed = self.add(f"arith.addi {scaled}, {read} : i64")
        self.lines.append(f"loop.store %hash, {mixed}")
        return mixed

    def toss(self, live):
        scaled = self.add(f"arith.muli {self.mix(self.random.choice(live))}, %odd : i64")
        return self.add(f"arith.cmpi slt, {scaled}, %c0 : i64")

    def picks(self, live, number):
        """Recent values are the likelier."""
        return ", ".join(self.random.choices(live, range(1, len(live) + 1), k=number))

    def allocate(self, live, depth):
        size = self.random.choice(["%size", "%size", "%c2"])
        new = self.add(f"loop.alloc %start, {size} : {MEMORY}")
        self.lines.append(f"loop.store {self.view(new)}, {self.mix(self.random.choice(live))}")
        return [new]

    def write(self, live, depth):
        source, target = self.random.choices(live, k=2)
        self.lines.append(f"loop.store {self.view(target)}, {self.mix(source)}")
        return []

    def select(self, live, depth):
        return [self.add(f"arith.select {self.toss(live)}, {self.picks(live, 2)} : {MEMORY}")]

    def keep(self, live, depth):
        address = self.add(f"loop.keep {self.picks(live, 1)}")
        place = self.add(f"arith.remui {self.mix(self.random.choice(live))}, %most : i64")
        self.lines.append(f"loop.store %list, {place}, {address}")
        return []

    def open(self, text, number):
        name = self.add(text)
        self.lines[-1] = self.lines[-1].replace(name, f"{name}:{number}", 1)
        return [f"{name}#{position}" for position in range(number)]

    def end(self, word, live, number, depth):
        live = self.block(live, depth + 1)
        word = word or f"scf.condition({self.toss(live)})"
        self.lines.append(f"{word} {self.picks(live, number)} : {', '.join([MEMORY] * number)}")

    def branch(self, live, depth):
        results = self.open(f"scf.if {self.toss(live)} -> ({MEMORY}) {{", 1)
        for closing in ("} else {", "}"):
            self.end("scf.yield", live, 1, depth)
            self.lines.append(closing)
        return results

    def loop(self, live, depth):
        number = self.random.randint(1, 3)
        carried = [f"%a{next(self.numbers)}" for _ in range(number)]
        starts = ", ".join(f"{name} = {self.picks(live, 1)}" for name in carried)
        types = ", ".join([MEMORY] * number)
        if self.random.random() < 0.7:
            head = f"scf.for {carried[0]}_at = %c0 to %trips step %c1 iter_args({starts})"
            results = self.open(f"{head} -> ({types}) : i64 {{", number)
            self.end("scf.yield", live + carried, number, depth)
        else:
            results = self.open(f"scf.while ({starts}) : ({types}) -> ({types}) {{", number)
            self.end(None, live + carried, number, depth)
            passed = [f"{name}_passed" for name in carried]
            arguments = ", ".join(f"{name}: {MEMORY}" for name in passed)
            self.lines.append(f"}} do {{ ^again({arguments}):")
            self.end("scf.yield", live + passed, number, depth + 1)
        self.lines.append("}")
        return results

    def block(self, live, depth):
        kinds = [*[self.allocate] * 4, self.write, self.write, self.select, self.keep]
        kinds += [self.branch, self.loop, self.loop] if depth < 2 else []
        for _ in range(self.random.randint(2, 5) if depth else 8):
            live = live + self.random.choice(kinds)(live, depth)
        return live

    def module(self):
        self.lines += [
            "%odd = arith.constant 6364136223846793005 : i64",
            f"%most = arith.constant {MOST_KEPT} : i64",
            f"%hash = loop.view %total, %c0 : {VIEW}",
            "%list = loop.view %kept, %c0, %c1 : !loop.view<1, i64>",
            "%start = loop.state 0 ()",
        ]
        end = self.add(f"loop.state 1 ({self.picks(self.block(['%given'], 0), 2)})")
        memories = ", ".join(f"%{name}: {MEMORY}" for name in ("given", "total", "kept"))
        body = "\n".join([*self.lines, f"loop.leave {end} reason 0"])
        return loop_module(f"{memories}, %size: i64, %trips: i64", body)


def outcome(run, size):
    given, total, kept = np.array([3]), np.array([1]), np.zeros(MOST_KEPT, np.int64)
    exit_ = run(given, total, kept, size, 5)
    blocks = [x for x in (*exit_.values, *kept.tolist()) if x not in (0, given.ctypes.data)]
    firsts = [exit_.array(x, given.dtype, (), 0, ()).item() for x in blocks]
    return exit_.site, given.item(), total.item(), firsts, list(map(blocks.index, blocks))


@pytest.mark.parametrize("seed", [*range(18), *map(slow, range(18, 100))])
def test_no_live_block_is_used_again(seed):
    module = Program(seed).module()
    run = native(module)
    for size in (1, 40_000):
        assert outcome(run, size) == outcome(interpreted(module), size)
