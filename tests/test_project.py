"""The layout's rules, and the examples in the manual."""

import ast
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import demo
import pytest
from checking import parse

from meshwright.dialects.elementwise import FUNCTIONS
from meshwright.dialects.registry import DIALECTS
from meshwright.lowering.registry import HOMES

ROOT = Path(__file__).parents[1]
LAYERS = ["dialects", "lowering", "targets", "runtime", "frontend", "scripts"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (ROOT / layer).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                first = (node.module or "").partition(".")[0]
                assert first != "meshwright", path
                assert node.level < depth or first in allowed, path


def test_every_package_is_listed_for_installing():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [p.parent for layer in LAYERS for p in (ROOT / layer).rglob("__init__.py")]
    names = [".".join(("meshwright", *folder.relative_to(ROOT).parts)) for folder in folders]
    assert sorted(listed) == sorted(["meshwright", *names])


def test_importing_loads_nothing_heavy(tmp_path):
    script = "import sys, meshwright; print({'xdsl', 'llvmlite', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"


def test_the_demo_writes_every_level(tmp_path, capsys):
    demo.main(tmp_path)
    printed = capsys.readouterr().out
    assert "It matches NumPy" in printed
    assert [str(path) in printed for path in tmp_path.iterdir()] == [True] * 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_work(page):
    names = {}
    for language, code in re.findall(r"```(python|mlir)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            assert parse(code).ops
    for target in re.findall(r"\]\(([\w./-]+)\)", page.read_text()):
        assert (page.parent / target).exists()


def words(page):
    return set(re.findall(r"[\w.-]*\w", (ROOT / "docs" / page).read_text()))


def test_the_manual_names_every_op_and_pass():
    ops = {op.name for dialect in DIALECTS for op in dialect.operations}
    assert not ops - {f"trace.{name}" for name in FUNCTIONS} - words("ir.md")
    assert not set(HOMES) - words("tools.md")


def test_the_coverage_page_is_what_the_code_generates():
    page = runpy.run_path(str(ROOT / "docs" / "coverage.py"))
    stored = (ROOT / "docs" / "coverage.md").read_text()
    if page["NUMPY"] not in stored:
        pytest.skip("the page lists the functions of another release of NumPy")
    assert page["page"]() == stored, "run `make docs`"
