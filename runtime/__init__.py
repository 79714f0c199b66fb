"""Runs what the targets emit. Only `compiler` imports xDSL."""

import sys

from .signals import WholeImports

sys.meta_path.insert(0, WholeImports())
