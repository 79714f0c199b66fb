"""The compile budget: when a trace that could stay in the interpreter is worth compiling.

Compiling takes about 2 ms a step. A function is granted one step for each millisecond that it
spends in the interpreter, so compiling cannot take much longer than it might save. Times are
rough nanoseconds, in which NumPy's work on one element counts as one.

Each call has the full budget, but only for traces that it meets for the first or second time. So a
function is warm after two calls. A trace that is left over is compiled only once its own time in
the interpreter has paid for that.
"""

INTERPRETED_STEP, NATIVE_CALL = 3_000, 30_000
"""The time of a step in the interpreter, and of finding and entering a compiled trace."""
HOT_RUNS, HOT_TIME, HOT_TIME_A_STEP = 4, 2_000_000, 20_000
"""A trace is hot after so many runs, or so much time. Until then it may never come again."""
MOST_STEPS, TIME_A_STEP = 1500, 1_000_000
"""The full budget, which is 3 s of compiling, and the time that grants a step."""
STEPS_A_COMPILE = 30
"""The fixed cost of any compile."""
EXPECTED_RUNS = 50
"""A trace that is longer than the full budget needs so many runs to be granted its steps."""
FORESIGHT = 8
"""The second call also compiles what would be paid for within so many times the time so far."""


class Usage:
    """How much a trace has run in the interpreter."""

    def __init__(self) -> None:
        self.runs = self.time = self.calls = self._last_call = 0

    def add(self, time: int, call: int) -> None:
        self.runs, self.time = self.runs + 1, self.time + time
        self.calls, self._last_call = self.calls + (call != self._last_call), call


class CompileBudget:
    def __init__(self) -> None:
        self._steps, self._call = float(MOST_STEPS), 0

    def note_call(self) -> None:
        self._steps, self._call = MOST_STEPS, self._call + 1

    def affords(self, steps: int, time: int, usage: Usage) -> bool:
        """Asked with the `time` of each interpreted run."""
        usage.add(time, self._call)
        price = steps + STEPS_A_COMPILE
        self._steps = min(self._steps + time / TIME_A_STEP, MOST_STEPS)
        is_hot = usage.runs >= HOT_RUNS or usage.time > HOT_TIME + steps * HOT_TIME_A_STEP
        fits = price <= MOST_STEPS or time * EXPECTED_RUNS > price * TIME_A_STEP
        is_granted = self._steps > 0 and fits and usage.calls <= 2
        is_paid = usage.time * (FORESIGHT if usage.calls == 2 else 1) > price * TIME_A_STEP
        is_worth_it = (
            (is_hot or usage.calls == 2) and (is_granted or is_paid) and time > NATIVE_CALL
        )
        if is_worth_it:
            self._steps, usage.calls = max(self._steps - price, -MOST_STEPS), min(usage.calls, 1)
        return is_worth_it
