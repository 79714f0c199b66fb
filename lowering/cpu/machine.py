"""What the passes assume of the CPU. It decides speed only: any choice runs on any machine."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.passes import ModulePass

from ...dialects.support.errors import CompileError

LINE_BYTES = 64

PRIVATE_CACHE_BYTES = 2**19
"""What one thread can expect to keep in the L1 and L2 caches, which no other shares."""

STREAMED_BYTES = 12 * 2**20
"""Outputs of this size would push each other and the inputs out of the shared cache."""

MOST_SHUFFLED_STRIDE = 8
"""Up to this stride, elements are picked out of whole vectors and not gathered."""


class Cpu(NamedTuple):
    bits: int
    registers: int
    threads: int


@dataclass(frozen=True)
class CpuPass(ModulePass):
    """A pass with options that describe the CPU. The defaults are the host's."""

    bits: int | None = None
    """The width of a vector."""
    registers: int | None = None
    """The number of vector registers."""
    cores: int | None = None
    """The number of threads that the CPU runs at once."""

    def cpu(self) -> Cpu:
        from .host import host_is_arm, host_vector_bits, usable_cores  # It loads LLVM.

        if self.bits not in (None, 128, 256, 512):
            raise CompileError(f"{self.name} takes bits=128, 256 or 512, not {self.bits}")
        if self.registers not in (None, 16, 32):
            raise CompileError(f"{self.name} takes registers=16 or 32, not {self.registers}")
        if self.cores is not None and self.cores < 1:
            raise CompileError(f"{self.name} takes cores=1 or more, not {self.cores}")
        bits = self.bits or host_vector_bits()
        registers = self.registers or (32 if bits == 512 or host_is_arm() else 16)
        return Cpu(bits, registers, self.cores or usable_cores())
