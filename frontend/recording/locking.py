"""The one lock of the front end."""

import os
import threading

LOCK = threading.RLock()
"""Held while any trace grows, compiles or runs, because a look may flush another thread's."""

os.register_at_fork(
    before=LOCK.acquire,
    after_in_parent=LOCK.release,
    after_in_child=LOCK._at_fork_reinit,  # pyright: ignore[reportAttributeAccessIssue]
)
