"""Runs a script in a Python of its own, for what a process does only once."""

import os
import subprocess
import sys

PRELUDE = "import atexit, gc, os, signal, sys, threading\nimport numpy as np, meshwright as mw\n"


def output_of(script, *arguments, **settings):
    """It must end well, with no traceback."""
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()
