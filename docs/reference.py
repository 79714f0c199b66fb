"""Writes dialects.md and passes.md from the definitions, with examples from the lit tests."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

from xdsl.ir import TypeAttribute
from xdsl.irdl import OptionalDef

from meshwright.dialects.registry import DIALECTS
from meshwright.dialects.trace.functions import FUNCTIONS
from meshwright.lowering.levels import LEVELS, is_loop_pass, levels_of_pass
from meshwright.lowering.pipelines import STEPS
from meshwright.scripts.universe import UNIVERSE

HERE = Path(__file__).parent
NOTICE = "`make docs` generates this page from the definitions."


def prose(definition):
    paragraphs = inspect.cleandoc(vars(definition)["__doc__"]).split("\n\n")
    return [" ".join(paragraph.split()) for paragraph in paragraphs]


def cell(text):
    return text.replace("|", "\\|")


def example(op, lines):
    """The shortest line that has it. A region is left out."""
    found = [line for line in lines if re.match(rf"(%.*= )?{re.escape(op.name)}\b(?!\.)", line)]
    text = re.sub(r"^%.*?= ", "", min(found, key=len))
    return re.sub(r" \{$", " { ... }", text)


def properties(op):
    listed = op.get_irdl_definition().properties.items()
    return ", ".join(f"`{name}`" + "?" * isinstance(kind, OptionalDef) for name, kind in listed)


def dialect_section(dialect, lines):
    tables = [f"## {dialect.name}"]
    ops = [op for op in dialect.operations if op.name.removeprefix("trace.") not in FUNCTIONS]
    rows = ["| Op | Meaning | Properties |", "|---|---|---|"]
    for op in ops:
        meaning = " ".join([*prose(op), f"<br>`{example(op, lines)}`"])
        rows.append(f"| `{op.name}` | {cell(meaning)} | {properties(op)} |")
    tables.append("\n".join(rows))
    if dialect.name == "trace":
        for arity, words in ((1, "one operand"), (2, "two operands of one dtype")):
            names = ", ".join(
                f"`{name}`" for name, function in FUNCTIONS.items() if function.arity == arity
            )
            tables.append(textwrap.fill(f"These are NumPy's ufuncs of {words}: {names}.", 120))
    rows = ["| Type or attribute | Meaning |", "|---|---|"]
    for kind in dialect.attributes:
        name = f"!{kind.name}" if issubclass(kind, TypeAttribute) else f"#{kind.name}"
        rows.append(f"| `{name}` | {cell(' '.join(prose(kind)))} |")
    return "\n\n".join(tables + ["\n".join(rows)] * bool(rows[2:]))


def dialects_page():
    tests = sorted(HERE.parent.glob("filecheck/dialects/*/syntax.mlir"))
    lines = [line.strip() for path in tests for line in path.read_text().splitlines()]
    head = f"""# Dialect reference

[The IR](ir.md) explains the levels. {NOTICE}
A property with a `?` is optional. The generic form writes an attribute
as `#trace<numbers [1, 0]>`."""
    return "\n\n".join([head, *(dialect_section(dialect, lines) for dialect in DIALECTS)]) + "\n"


def option(field):
    value = field.default
    shown = str(value).lower() if isinstance(value, bool) else value
    return f"`{field.name}`" if value in (None, ()) else f"`{field.name}={shown}`"


def pass_section(name, kind):
    if is_loop_pass(name):
        facts = "It works on [loop functions](loop-dialect.md)."
    else:
        highest, lowest = levels_of_pass(name)
        facts = f"Levels: {', '.join(f'`{level}`' for level in LEVELS[highest : lowest + 1])}."
    if options := dataclasses.fields(kind):
        facts += f" Options: {', '.join(map(option, options))}."
    return "\n\n".join(
        [
            f"### {name}",
            *(textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in prose(kind)),
            facts,
        ]
    )


def passes_page():
    kinds = {name: load() for name, load in UNIVERSE.all_passes.items()}
    rows = ["| Pipeline | Result | Passes after those of the row above |", "|---|---|---|"]
    for level in LEVELS[1:]:
        (result,), listed = prose(kinds.pop(f"lower-to-{level}")), STEPS[level]
        links = ", ".join(f"[`{name}`](#{name})" for name in listed)
        rows.append(f"| `lower-to-{level}` | {result} | {links} |")
    head = f"""# Pass reference

{NOTICE} [`mw-opt`](tools.md#mw-opt) runs each pass alone,
and refuses one that has nothing to work on at the module's level. Options are written as in
`-p 'lower-to-llvm{{bits=128 fastmath=true}}'`.

A pipeline takes a module at its own level or any higher one, and has the options `fastmath`,
`bits`, `registers` and `cores`. The last three describe the CPU: vectors of 128, 256 or 512 bits,
and 16 or 32 registers for them. They default to the host's, and any choice runs anywhere."""
    sections = [pass_section(*entry) for entry in kinds.items()]
    return "\n\n".join([head, "\n".join(rows), "## Passes", *sections]) + "\n"


PAGES = {"dialects.md": dialects_page, "passes.md": passes_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (HERE / name).write_text(page())
