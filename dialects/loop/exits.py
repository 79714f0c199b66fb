"""Why a loop function leaves. The front end numbers its own reasons from 0; these are the rest."""

SPECULATED = -1
"""A check that a pass has added or widened. The program itself may be sound."""
INTERRUPTED = -2
"""A signal's handler has raised. Memory may be ahead of the state, so it cannot be resumed."""
OUT_OF_MEMORY = -3
"""A `loop.alloc` has failed."""
ABANDONED = -4
"""One has failed on a thread. Any of the launch's trips may have run, so it cannot be resumed."""

NO_SITE = -1
"""The site of an interrupt that found no state around it. It has no values."""
