"""The compile budget: when a trace that could stay in the interpreter is worth compiling.

Compiling takes about 2 ms a step. A function is granted one step for each millisecond that it
spends in the interpreter, so compiling cannot take much longer than it might save. Times are
rough nanoseconds, in which NumPy's work on one element counts as one.
"""

INTERPRETED_STEP, NATIVE_CALL = 3_000, 30_000
"""The time of a step in the interpreter, and of finding and entering a compiled trace."""
HOT_RUNS, HOT_TIME, HOT_TIME_A_STEP = 4, 2_000_000, 20_000
"""A trace is hot after so many runs, or so much time. Until then it may never come again."""
MOST_STEPS, STEPS_A_CALL, TIME_A_STEP = 1500, 500, 1_000_000
"""The full budget, which is 3 s of compiling; a call's grant; and the time that grants a step."""
STEPS_A_COMPILE = 30
"""The fixed cost of any compile."""
EXPECTED_RUNS = 50
"""A trace that is longer than the full budget needs so many runs to be granted its steps."""


class CompileBudget:
    def __init__(self) -> None:
        self._steps = float(MOST_STEPS)

    def note_call(self) -> None:
        if self._steps < MOST_STEPS:
            self._steps += STEPS_A_CALL

    def affords(self, steps: int, time: int, runs: int, all_time: int) -> bool:
        """Asked with the `time` of each interpreted run. `runs` and `all_time` include that run."""
        price = steps + STEPS_A_COMPILE
        self._steps = min(self._steps + time / TIME_A_STEP, MOST_STEPS)
        is_hot = runs >= HOT_RUNS or all_time > HOT_TIME + steps * HOT_TIME_A_STEP
        fits = price <= MOST_STEPS or time * EXPECTED_RUNS > price * TIME_A_STEP
        is_paid = (self._steps > 0 and fits) or all_time > price * TIME_A_STEP
        if is_worth_it := is_hot and is_paid and time > NATIVE_CALL:
            self._steps = max(self._steps - price, -MOST_STEPS)
        return is_worth_it
