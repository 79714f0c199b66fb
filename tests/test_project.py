"""The layout's rules, and the demo."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import demo
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["dialects", "lowering", "targets", "runtime", "frontend", "scripts"]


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


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path, modules):
    """Wherever the statement stands: in a function, or under `TYPE_CHECKING`."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            parts = [*package[: len(package) + 1 - node.level], *filter(None, [node.module])]
            for name in node.names:
                inner = ".".join([*parts, name.name])
                yield inner if inner in modules else ".".join(parts)
        elif isinstance(node, ast.Import):
            assert not any(name.name.startswith("meshwright") for name in node.names), path


def test_no_modules_import_each_other_in_a_circle():
    paths = {module_name(path): path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    graph = {name: set(imported_by(path, paths)) for name, path in paths.items()}
    assert "dialects.support.extents" in graph["dialects.verify"]
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(paths)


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
