"""The installed NumPy's own tests pass with their bodies under `mw.jit`, or have a known reason."""

import json
import subprocess
import sys
import tomllib
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parents[1]
DIFFERENCES = tomllib.loads((HERE / "numpy_differences.toml").read_text())

OF_THE_CORE = """
    multiarray umath ufunc numeric einsum indexing shape_base api array_coercion function_base half
    indexerrors item_selection mem_overlap memmap nep50_promotions regression scalar_ctors
    scalar_methods scalarmath umath_complex
""".split()
OF_THE_LIBRARY = """
    shape_base arraypad arraysetops function_base index_tricks nanfunctions stride_tricks
    twodim_base type_check ufunclike
""".split()
MODULES = [f"_core/tests/test_{name}.py" for name in OF_THE_CORE]
MODULES += [f"lib/tests/test_{name}.py" for name in OF_THE_LIBRARY]

# Each trace takes the compiler a tenth of a second, so it gets fewer modules and parameter sets.
RUNS = [(module, "interpreter", 60) for module in MODULES]
RUNS += [(module, "compiler", 2) for module in MODULES[1:7]]


def is_listed(module, test):
    patterns = [name for listed in DIFFERENCES.values() for name in listed.get(module, ())]
    return any(test.partition("[")[0] == name or fnmatchcase(test, name) for name in patterns)


@pytest.mark.slow
@pytest.mark.parametrize(("module", "engine", "cases"), RUNS)
def test_numpys_own_tests(module, engine, cases, tmp_path, capfd):
    if not (Path(np.__file__).parent / module).exists():
        pytest.skip("this NumPy does not have it")
    report = tmp_path / "outcomes.json"
    options = [f"--engine={engine}", f"--cases={cases}", "--seconds=0.3", f"--report={report}"]
    command = [sys.executable, HERE / "numpy_suite.py", module, *options, "--tb=short"]
    done = subprocess.run([*command, "-k", "not huge_array"], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    outcomes = json.loads(report.read_text())
    counts = Counter(outcome for outcome, _ in outcomes.values())
    recorded = sum(has_recorded for _, has_recorded in outcomes.values())
    with capfd.disabled():
        summary = f"{len(outcomes)} tests, {recorded} of which recorded a trace; {dict(counts)}"
        print(f"\n{module}, {engine}: {summary}", file=sys.stderr)
    differing = [test for test, (outcome, _) in outcomes.items() if outcome == "differs"]
    assert [test for test in differing if not is_listed(module, test)] == [], done.stdout
    assert recorded or "scalar" in module or "indexerrors" in module
