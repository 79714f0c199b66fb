"""Whether a call gains by being recorded."""

import math

from ..execution.job import Job


class Effort:
    """How much a call has recorded, against how much compiling it could save."""

    steps: int = 0
    work: float = 0
    segments: int = 0

    def count(self, job: Job) -> None:
        self.steps += len(job.types)
        self.work += job.savings
        self.segments += 1

    def needs_recording(self) -> None:
        """Plain NumPy would not do the same."""
        self.work = math.inf
