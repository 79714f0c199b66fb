"""The front end's folders are layers, and numba's internals lie behind one module."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = """locations signatures trees plans gufunc execution recording numpy capture replay
autodiff transforms""".split()


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text()))


@pytest.mark.parametrize("layer", [x for x in LAYERS if (ROOT / "frontend" / x).is_dir()])
def test_a_folder_imports_only_from_those_before_it(layer):
    for path in (ROOT / "frontend" / layer).glob("*.py"):
        for node in nodes_of(path):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert (node.module or "").partition(".")[0] in LAYERS[: LAYERS.index(layer)], path
