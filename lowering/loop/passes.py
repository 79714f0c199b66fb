"""What the passes on loop nests have in common."""

from abc import ABC, abstractmethod

from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.passes import ModulePass

from .structure import loop_functions


class LoopPass(ModulePass, ABC):
    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for function in loop_functions(op):
            self.transform(function)

    @abstractmethod
    def transform(self, function: func.FuncOp) -> bool:
        """Whether it has left work for `loop-simplify`."""
