"""Every example of the manual runs, every link leads somewhere, and generated pages are current."""

import ast
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from checking import parse

import meshwright as mw
from meshwright.dialects.support import limits
from meshwright.scripts import mw_opt, mw_plan, mw_run

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
RELEASED_PAGES = sorted(ROOT.glob("tests/released_manuals/*/*.md"))
"""The code blocks of each release's manual, with the output that it showed. They never change."""
COMMANDS = {"mw-opt": mw_opt.main, "mw-run": mw_run.main, "mw-plan": mw_plan.main}


def run_line(line):
    """A comment may say that the command is refused."""
    name, *arguments = shlex.split(line, comments=True)
    if name == "make":  # These are the suite itself, or install what it has.
        assert re.search(rf"(?m)^{arguments[0]}:", (ROOT / "Makefile").read_text())
    elif name in COMMANDS:
        assert COMMANDS[name](arguments) == int("# refused" in line), line
    elif name != "pip":
        subprocess.run(line, shell=True, check=True, timeout=120)


def check_shown(expected, printed):
    """The lines come in this order, perhaps with others between them."""
    lines = iter(printed.splitlines())
    for wanted in expected.splitlines():
        pattern = ".*".join(map(re.escape, wanted.strip().split("...")))
        assert any(re.fullmatch(pattern, line.strip()) for line in lines), wanted


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty folder to work in, with the commands and `examples/` at hand."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    Path("examples").symlink_to(ROOT / "examples")


def run_examples(page, capfd):
    """Runs a page's blocks in order.

    A block whose first line names a file is saved as that file. A `text` block just after code is
    its output. A block marked `py`, and not `python`, shows another library and is only parsed.
    """
    names = {}
    blocks = r"(?s)```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    for language, code, shown in re.findall(blocks, page.read_text()):
        capfd.readouterr()
        if named := re.match(r"(?:#|//) ([\w/]+\.\w+)\n", code):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "py":
            ast.parse(code)
        elif language == "sh":
            for line in code.splitlines():
                run_line(line)
        if language == "mlir" and not named:
            assert parse(code).ops
        elif language == "json":
            assert mw.Plan.make("allgather", 2, topology=json.loads(code)).check() == []
        elif language == "toml":
            assert tomllib.loads(code)
        check_shown(shown, "".join(capfd.readouterr()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, workspace, capfd):
    run_examples(page, capfd)


@pytest.mark.slow
@pytest.mark.parametrize("page", RELEASED_PAGES, ids=lambda page: f"{page.parent.name}-{page.name}")
def test_the_released_examples_still_work(page, workspace, capfd):
    run_examples(page, capfd)


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="([\w-]+)">', prose))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        assert (target := page.parent / (path or page.name)).exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page.parent == ROOT or f"(docs/{page.name})" in (ROOT / "README.md").read_text()


def test_the_references_are_what_the_code_generates():
    for name, page in runpy.run_path(str(ROOT / "docs" / "reference.py"))["PAGES"].items():
        assert page() == (ROOT / "docs" / name).read_text(), "run `make docs`"


def test_the_coverage_page_is_what_the_code_generates():
    page = runpy.run_path(str(ROOT / "docs" / "coverage.py"))
    stored = (ROOT / "docs" / "coverage.md").read_text()
    if page["NUMPY"] not in stored:
        pytest.skip("the page lists the functions of another release of NumPy")
    assert page["page"]() == stored, "run `make docs`"


def test_the_stated_limits_are_those_in_force():
    stated = (ROOT / "docs" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.startswith("MOST_"):
            spellings = (f" {value:,}", f" {value >> 20} MiB", f" 2^{value.bit_length() - 1} ")
            assert any(spelling in stated for spelling in spellings), name
