"""The one lock of the front end."""

from ...runtime.locks import RECORDING_LOCK

LOCK = RECORDING_LOCK
"""Held while any trace grows, compiles or runs, because a look may flush another thread's."""
