"""`mw.ChunkProgram`: the chunk language, and the passes that make a proved plan of it."""

from typing import Any

from ...dialects.chunk.assemble import assemble
from ...dialects.chunk.builder import ANY_LENGTH, even_lengths
from ...dialects.chunk.language import ChunkBuilder
from ...dialects.verify import verify_tree
from ...lowering.chunk.fuse import fuse
from ...lowering.chunk.prove import examine
from ...lowering.chunk.prune import prune
from ...lowering.chunk.replicate import MOST_INSTANCES, POLICIES, replicate
from ...lowering.chunk.synchronize import forget_order
from ...lowering.chunk.synchronize import synchronize as add_synchronisation
from ...runtime.collector import collector_paused
from .files import Given
from .plan import Plan, checked_settings, load_topology


class ChunkProgram(ChunkBuilder):
    """A collective of your own, written as ops that say which chunks go where.

    Each of its `ranks` has `input`, `output`, `scratch(name)` and `packets(name)`. Indexing those
    gives chunks, whose ops take effect in the order in which they are written. `plan()` ends it.
    """

    def __init__(
        self,
        name: str,
        collective: str,
        ranks: int,
        *,
        chunks: int | tuple[int, int] = 1,
        in_place: bool = False,
        root: int | None = None,
        instances: int = 1,
        replication: str = "interleaved",
        protocol: str | None = None,
        threads: int = 1024,
        double_scratch: bool = False,
        sizes: tuple[int, int] | None = None,
        topology: Given | None = None,
        dtype: Any = "float32",
        reduction: str = "sum",
    ) -> None:
        """`chunks` are those of each part, or else the input's and the output's.

        The `protocol` is "LL" if there are packets, and otherwise "Simple". `sizes` are the least
        and the most bytes of a message.
        """
        dtype, settings = checked_settings(
            collective, ranks, root, dtype, reduction, threads, sizes
        )
        if protocol not in (None, "Simple", "LL"):
            raise ValueError(f'the protocol is "Simple" or "LL", not {protocol!r}')
        if not 1 <= instances <= MOST_INSTANCES or replication not in POLICIES:
            raise ValueError(f"there are 1 to {MOST_INSTANCES} instances, {' or '.join(POLICIES)}")
        counts = chunks if isinstance(chunks, tuple | list) else (chunks, chunks)
        if len(counts) != 2 or min(counts) < 1:
            raise ValueError(f"chunks is a positive number, or a pair of them, not {chunks!r}")
        lengths = even_lengths(collective, ranks, counts[0])
        if counts is chunks:
            lengths = [((ANY_LENGTH,) * counts[0], (ANY_LENGTH,) * counts[1])] * ranks
        self._instances, self._protocol = (instances, replication), protocol
        super().__init__(
            name,
            collective,
            lengths,
            dtype,
            in_place=bool(in_place),
            root=root,
            packets=protocol == "LL",
            double_scratch=bool(double_scratch),
            nodes=load_topology(topology).nodes_of([range(ranks)]),
            **settings,
        )

    def plan(self, *, synchronize: bool = True, optimize: bool = True, check: bool = True) -> Plan:
        """With the synchronisation that it lacks, fused, pruned and replicated.

        A program that fails its proof raises CompileError, unless `check` is off.
        """
        with collector_paused():
            verify_tree(program := assemble(self))
            if self._protocol == "Simple" and program.packets is not None:
                raise self._refusal('packets need the protocol "LL"')
            (add_synchronisation if synchronize else forget_order)(program)
            if (proof := examine(program)).holds:
                if optimize:
                    fuse(program, prune(program, fuse(program, proof)))
                replicate(program, *self._instances)
        plan = Plan(program)
        if check:
            plan._proved()
        return plan
