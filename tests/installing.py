"""Installs Meshwright in a new environment outside the checkout, and uses it there."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SCRIPT = """
import sys
import numpy as np
import meshwright as mw

assert mw.__file__.startswith(sys.prefix), mw.__file__
mesh = mw.Mesh(2)
if sys.argv[1:]:
    from mpi4py import MPI
    mesh = mw.Mesh(2, comm=MPI.COMM_WORLD)
x = np.linspace(-1, 1, 64).reshape(8, 8)
f = lambda x: np.tanh(x.T @ x).sum(0)
assert np.allclose(mw.jit(f, strict=True)(x), f(x))
assert np.allclose(mw.jit(f, mesh=mesh, in_placements=["S[0]"])(x), f(x))
assert np.allclose(mw.vectorize(lambda v: v * v)(x), x * x)
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, timeout=900, **options)


def built_wheel(pip, folder):
    """From a copy, so that no leftover of an earlier build gets in."""
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", ignore=ignored)
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, folder / "source")
    (wheel,) = folder.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert all(name.startswith(("meshwright/", "meshwright-")) for name in names)
    assert "meshwright/py.typed" in names and any(name.endswith("/LICENSE") for name in names)
    return wheel


def check(options, folder):
    run(options.python, "-m", "venv", folder / "env")
    tools = folder / "env" / "bin"
    pip = (tools / "python", "-m", "pip", "--quiet", "--disable-pip-version-check")
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # Old pips need a host.
    source = repository if options.git else built_wheel(pip, folder).as_uri()
    wanted = [f"meshwright[mpi] @ {source}", "mpich"] if options.mpi else [f"meshwright @ {source}"]
    run(*pip, "install", "--no-compile", *wanted)

    os.chdir(folder)
    os.environ.pop("PYTHONPATH", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["MESHWRIGHT_CACHE_DIR"] = str(folder / "cache")
    shutil.copy(ROOT / "examples" / "mlp.mlir", "a.mlir")
    Path("script.py").write_text(SCRIPT)
    run(tools / "python", "script.py")
    run(tools / "mw-opt", "a.mlir", "-p", "lower-to-chunk", "-t", "plan", "-o", "plan.json")
    run(tools / "mw-plan", "check", "plan.json")
    run(tools / "mw-run", "a.mlir", "--check", "--output", "y.npy")
    if options.mpi:
        run(tools / "mpiexec", "-n", 2, tools / "python", "script.py", "mpi")
    print(f"{'A git install' if options.git else 'The wheel'} works with {options.python}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--git", action="store_true", help="install the last commit, not a wheel")
    parser.add_argument("--mpi", action="store_true", help="with the mpi extra and MPICH")
    with tempfile.TemporaryDirectory() as name:
        check(parser.parse_args(), Path(name).resolve())
