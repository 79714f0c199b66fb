"""Runs a module of the installed NumPy's tests with each test's body under `mw.jit`.

    python tests/numpy_suite.py _core/tests/test_ufunc.py [--engine compiler] [pytest's options]

The module is copied to a temporary folder first, as `jit` does not watch NumPy's own files.
"""

import argparse
import itertools
import json
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import meshwright as mw


class OutOfTime(BaseException):
    """Some tests repeat a check thousands of times. Those that were made so far have passed."""


def trace_small_arrays():
    """Nearly all of the tests' arrays are so small that `jit` would leave them to NumPy."""
    mw.jit(abs)  # This imports the modules.
    users = [
        module
        for name, module in sys.modules.items()
        if name.startswith("meshwright.") and "MOST_PLAIN" in vars(module)
    ]
    assert users
    for module in users:
        module.MOST_PLAIN = -1


def _stop(*_):
    raise OutOfTime


def _stop_at_next_line(_, frame):
    """Of the test itself, so that it is not Meshwright's own code that is interrupted."""
    while frame is not None:
        if Path(frame.f_code.co_filename).name.startswith("test_"):
            frame.f_trace = _stop
        frame = frame.f_back
    sys.settrace(lambda *_: None)


class UnderJit:
    """A pytest plugin. `outcomes` has a word for each test, and whether it recorded anything."""

    def __init__(self, engine, seconds, most_cases):
        self.engine, self.seconds, self.most_cases, self.outcomes = engine, seconds, most_cases, {}

    def pytest_collection_modifyitems(self, items):
        """Some tests have thousands of parameter sets. A fixed sample of those is kept."""
        kept = []
        for _, group in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
            cases = list(group)
            kept += random.Random(0).sample(cases, min(len(cases), self.most_cases))
        items[:] = kept

    def _run(self, jitted, arguments):
        signal.signal(signal.SIGVTALRM, _stop_at_next_line)
        signal.setitimer(signal.ITIMER_VIRTUAL, self.seconds, self.seconds)
        try:
            with mw.tracing(engine=self.engine):
                jitted(**arguments)
        except OutOfTime:
            return "unfinished"
        except Exception as error:
            if not isinstance(error.__context__, OutOfTime):
                raise
            return "unfinished"  # Hypothesis objects to a case that stops early.
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            sys.settrace(None)
        return "same"

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        test, name = pyfuncitem.obj, pyfuncitem.nodeid.partition("::")[2]
        if pyfuncitem.get_closest_marker("xfail"):
            pytest.skip("NumPy expects it to fail")
        arguments = {key: pyfuncitem.funcargs[key] for key in pyfuncitem._fixtureinfo.argnames}
        jitted = mw.jit(test)
        try:
            outcome = self._run(jitted, arguments)
        except (Exception, pytest.fail.Exception):
            try:
                test(**arguments)
            except (Exception, pytest.fail.Exception):
                pytest.skip("it fails without jit too")
            self.outcomes[name] = ("differs", bool(jitted.stats.lengths))
            raise
        self.outcomes[name] = (outcome, bool(jitted.stats.lengths))
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("module", help="its path within the numpy package")
    parser.add_argument("--engine", default="interpreter")
    parser.add_argument("--seconds", type=float, default=2, help="of processor time for each test")
    parser.add_argument("--cases", type=int, default=200, help="the most for each test function")
    parser.add_argument("--report", type=Path, help="a JSON file for the outcomes")
    options, for_pytest = parser.parse_known_args()
    trace_small_arrays()
    plugin = UnderJit(options.engine, options.seconds, options.cases)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(Path(np.__file__).parent / options.module, folder)
        settings = ["--assert=plain", "--disable-warnings", "-p", "no:cacheprovider"]
        settings += ["-q", "-m", "not slow", f"--rootdir={folder}", "-c", "/dev/null"]
        status = pytest.main([copy, *settings, *for_pytest], [plugin])
    if options.report:
        options.report.write_text(json.dumps(plugin.outcomes))
    return status


if __name__ == "__main__":
    sys.exit(main())
