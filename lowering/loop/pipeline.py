"""`lower-loops`: the passes that take a loop function to the `llvm` dialect.

A first call waits for all that these import, so they keep clear of the tensor dialects.
"""

from xdsl.passes import ModulePass

from ..registry import NamedPipeline, configured_passes

LOOP_OPTIMISATIONS: tuple[str, ...] = ("loop-optimize", "loop-vectorize")
"""The passes without which a loop function still compiles."""

LOOP_STEPS = (
    *LOOP_OPTIMISATIONS,
    "loop-expand-math",
    "loop-insert-polls",
    "convert-loop-to-llvm",
)


class LowerLoops(NamedPipeline):
    """Loop functions in the `llvm` dialect: what `-t llvm-ir` reads."""

    name = "lower-loops"

    def passes(self) -> tuple[ModulePass, ...]:
        return configured_passes(LOOP_STEPS, self.options())
