"""The front end's folders are layers, and numba's internals lie behind one module."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = """locations signatures trees flow plans gufunc execution recording numpy capture staging
rolling loops replay autodiff transforms""".split()


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text()))


@pytest.mark.parametrize("layer", [x for x in LAYERS if (ROOT / "frontend" / x).is_dir()])
def test_a_folder_imports_only_from_those_before_it(layer):
    for path in (ROOT / "frontend" / layer).glob("*.py"):
        for node in nodes_of(path):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert (node.module or "").partition(".")[0] in LAYERS[: LAYERS.index(layer)], path


def internals_of_numba(path):
    """What it imports from numba's private packages, or takes from numba's objects."""
    imported, attributes = [], []
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            attributes.append(node.attr)
    found = [x for x in imported if re.match(r"numba\.(?!extending\.|\w+$)", x)]
    if any(name.partition(".")[0] == "numba" for name in imported):
        found += [name for name in attributes if re.match(r"_[^_]", name)]
    return found + re.findall(r"numba\.(?:core|np)\b", path.read_text())


def test_one_module_knows_numbas_internals():
    folders = ("dialects", "lowering", "targets", "runtime", "frontend", "scripts")
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    assert list(filter(internals_of_numba, paths)) == [ROOT / "runtime" / "numba_support.py"]
