"""Seeded damage to IR, plans, topologies and saved arrays, and what the commands must make of it.

Each check takes a seed and a folder to work in. A command may accept a file or refuse it, but it
must refuse with a place, and never fail in a way of its own.
"""

import contextlib
import io
import json
import random
import re
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from plan_mutants import SOUND
from programs import random_program

import meshwright as mw
from meshwright.scripts import mw_opt, mw_plan, mw_run

ROOT = Path(__file__).parents[1]
TOKEN = re.compile(r'"[^"\n]*"|[%@^#!]?[\w.]+?(?=x[\d[]|x[a-z]+\d)|[%@^#!]?[\w.]+|->|\S|\s+')
NUMBERS = [-1, 0, 0, 1, 1, 2, 3, 5, 7, 64, 1025, 2**31, 2**32 + 1, 2**62, 2**63, 10**30]
EXTENTS = ["n", "[n]", "[n - 3]", "n*n", "axis0", "axis5", "i0", "i7", "tile0", "min(n, 2)"]
JUNK = [
    '"',
    "{",
    "}",
    "<",
    ">",
    "[",
    "]",
    "(",
    ")",
    ",",
    ":",
    "%",
    "\0",
    "é",
    "\\",
    "0x",
    "-",
    "1e9",
]
VALUES = [None, True, 1.5, float("nan"), "", "i", "port", "é\ud800", [], {}, [[]], [0, 0], *NUMBERS]

LOWERINGS = [f"lower-to-{level}" for level in ("dist", "coll", "kernel", "chunk", "llvm")]
LOWERINGS += ["lower-to-chunk,kernel-tile,kernel-generate-matmul,kernel-to-blas,kernel-vectorize"]


def command(main, *arguments):
    """The status and the output of a command, which is checked for how it has failed."""
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        status = main(list(map(str, arguments)))
    said = errors.getvalue()
    assert status in (0, 1) and "internal fault" not in said, said
    assert not status or re.search(r":\d+:\d+: (error|warning): |\.np[yz]", said), said
    return status, out.getvalue(), said


@cache
def modules():
    """The lit tests' inputs, valid or not."""
    paths = sorted([*ROOT.glob("filecheck/**/*.mlir"), *ROOT.glob("tests/released/*/*.mlir")])
    pieces = (piece for path in paths for piece in path.read_text().split("// -----"))
    return [re.sub(r"\s*//.*", "", piece) for piece in pieces]


def _kind(token):
    return (
        token[0]
        if token[0] in '%@^#!"'
        else token[0].isdigit() or "." in token or token[0].isalpha()
    )


def damaged_text(text, rng, donor):
    """Mostly in ways that keep it parsing, so that the verifier and the passes get their share."""
    tokens = TOKEN.findall(text)
    at = rng.choice([n for n, token in enumerate(tokens) if token.strip()] or [0])
    numbers = [n for n, token in enumerate(tokens) if re.fullmatch(r"x?\d+", token)]
    lines, how = text.split("\n"), rng.randrange(20)
    if how < 9 and numbers:
        old = tokens[at := rng.choice(numbers)]
        near = int(old.lstrip("x")) + rng.choice([-1, 1])
        new = "x" * old.startswith("x") + str(rng.choice([near] * 9 + NUMBERS + EXTENTS))
        everywhere = how < 4  # An extent stands in many types.
        return "".join(
            new if n == at or (everywhere and t == old) else t for n, t in enumerate(tokens)
        )
    if how < 14 and tokens:
        source = tokens if how < 12 else TOKEN.findall(donor)
        alike = [t for t in source if t.strip() and _kind(t) == _kind(tokens[at])]
        alike = [t for t in alike if ("." in t) == ("." in tokens[at])]
        tokens[at] = rng.choice(alike or JUNK)
    elif how < 15:
        old, new = rng.sample(["f32", "f32", "f64", "i64", "i1", "ui8", "bf16", "complex<f32>"], 2)
        return text.replace(old, new)
    elif how < 18:
        line = lines.pop(rng.randrange(len(lines)))
        for _ in range(how - 15):
            lines.insert(rng.randint(0, len(lines)), line)
        return "\n".join(lines)
    elif how < 19:
        tokens[at : at + rng.randrange(2)] = rng.sample(JUNK, rng.randrange(2))
    else:
        del tokens[at:]
    return "".join(tokens)


def _sound_text(rng):
    if rng.random() >= 0.75:
        function, args, options = random_program(rng.randrange(10**6), np.float32, length=3)
        with contextlib.suppress(mw.CompileError):  # A few fall back.
            return mw.jit(function, **options).lower(*args).ir("trace")
    return rng.choice(modules())


def check_ir(seed, folder):
    rng, path = random.Random(seed), folder / "damaged.mlir"
    path.write_text(text := _sound_text(rng))
    level = rng.choice([None] * 4 + LOWERINGS)
    flags = ["-p", level] * bool(level) + ["--print-op-generic"] * (rng.random() < 0.3)
    sound = command(mw_opt.main, path, *flags)[1] or text
    for _ in range(8):  # Most damage is refused at once.
        text = sound
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            text = damaged_text(text, rng, rng.choice(modules()))
        path.write_text(text)
        status, printed, _ = command(mw_opt.main, path)
        if not status and text != sound:
            break
    else:
        return
    (again := folder / "printed.mlir").write_text(printed)
    is_unchecked = "llvm." in printed  # xDSL's verifier leaves that dialect to LLVM's.
    assert command(mw_opt.main, again)[:2] == (0, printed) or is_unchecked
    passes, target = rng.choice([("", "report"), ("lower-to-chunk", "plan"), ("", "plan")])
    command(mw_opt.main, path, "-p", passes, "-t", target)
    sizes = [f"{name}={rng.choice([0, 1, 2, 5, 9])}" for name in "nmkab"]
    for name in rng.sample(
        found := re.findall(r"func @(?:mw\.)?([\w.]+)", printed), min(len(found), 1)
    ):
        run = (mw_run.main, path, "--function", name, "--size", *sizes)
        said = command(*run, "--check")[2]
        if "kernel.alloc" in printed and re.search(r", not (nan|-1)\n", said):
            continue  # It reads memory that it has never written.
        assert is_unchecked or not re.search("SIG(?!FPE)|differs from the interp", said), said


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


def damaged_json(value, rng):
    value = json.loads(json.dumps(value))
    for _ in range(rng.choice([1, 1, 2, 4])):
        slots = list(_slots(value)) or [({"": 0}, "")]
        (holder, key), how = rng.choice(slots), rng.randrange(5)
        alike = [other[k] for other, k in slots if k == key or isinstance(k, int)]
        if how == 0:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(rng.choice(VALUES if how < 3 else alike)))
    text = json.dumps(value, indent=rng.choice([None, 1]))
    return damaged_text(text, rng, text) if rng.random() < 0.15 else text


@cache
def _plan(name):
    return SOUND[name]().to_dict()


def check_plan(seed, folder):
    rng, path = random.Random(seed), folder / "damaged.json"
    path.write_text(damaged_json(_plan(rng.choice(list(SOUND))), rng))
    status = command(mw_plan.main, "check", path)[0]
    if picture := command(mw_plan.main, "show", path)[1]:
        ElementTree.fromstring(picture)
    passes = rng.choice(["", "chunk-synchronize", "chunk-fuse", "chunk-replicate"])
    if written := command(mw_opt.main, path, "-p", passes, "-t", "plan")[1]:
        assert not any(finding.is_error for finding in mw.Plan.load(json.loads(written)).check())
    if not status and seed % 8 == 0:
        assert command(mw_plan.main, "run", path)[0] == 0


def check_topology(seed, folder):
    rng, path = random.Random(seed), folder / "topology.json"
    speeds = {"latency_us": 1.5, "bandwidth_gb_s": 40}
    machines = {"version": 1, "ranks_per_node": 2, "port": speeds, "switch": speeds}
    path.write_text(damaged_json(machines, rng))
    command(mw_plan.main, "make", "allgather", "--ranks", 3, "--topology", path)


def check_arrays(seed, folder):
    rng, path, source = random.Random(seed), folder / "damaged.npz", folder / "same.mlir"
    type_ = "!trace.tensor<[n]x3xf32>"
    source.write_text(f"func.func @f(%x: {type_}) -> {type_} {{ func.return %x : {type_} }}")
    save = rng.choice([np.save, np.savez, np.savez_compressed])
    save(saved := io.BytesIO(), np.ones((2, 3), np.float32))
    raw = bytearray(saved.getvalue())
    for at in rng.sample(range(len(raw)), rng.randint(1, 3)):
        raw[at : at + rng.choice([0, 1, 1, 1, 999])] = [rng.choice(b"\0\xff09(,'O<-" + raw)]
    path.write_bytes(raw)
    command(mw_run.main, source, "--input", path)
