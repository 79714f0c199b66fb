"""Builds `chunk` programs."""

from collections.abc import Sequence

from xdsl.dialects.builtin import LocationAttr, StringAttr
from xdsl.ir import Attribute, Block, Region

from . import chunk
from .building import OpBuilder
from .chunk import Ref, RefsAttr
from .dtypes import DType
from .extents import Shape
from .shaped import DTypeAttr
from .syntax import ExtentsAttr, NumberAttr, NumbersAttr, WordAttr


class BlockBuilder(OpBuilder):
    def move(self, op: type[chunk.DataOp], sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        """Add a data op, unless it has nothing to move."""
        if sources:
            self.create(op, sources=RefsAttr(tuple(sources)), targets=RefsAttr(tuple(targets)))

    def sync(self) -> None:
        self.create(chunk.SyncOp)

    def barrier(self) -> None:
        self.create(chunk.BarrierOp)

    def handshake(self, peers: Sequence[int]) -> None:
        """Signal the peers and wait for their signals."""
        for op in (chunk.SignalOp, chunk.WaitOp) if peers else ():
            self.create(op, peers=NumbersAttr(tuple(peers)))


class RankBuilder(OpBuilder):
    def block(self) -> BlockBuilder:
        body = Block()
        self.insert(chunk.BlockOp.create(regions=[Region(body)]))
        return BlockBuilder(body, self.location)


class ProgramBuilder(OpBuilder):
    def __init__(
        self,
        name: str,
        collective: str,
        dtype: DType,
        reduction: str | None = None,
        root: int | None = None,
        location: LocationAttr | None = None,
    ) -> None:
        body = Block()
        super().__init__(body, location)
        self.program = chunk.ProgramOp(
            properties={
                "sym_name": StringAttr(name),
                "collective": WordAttr(collective),
                "dtype": DTypeAttr(dtype),
                "reduction": None if reduction is None else WordAttr(reduction),
                "root": None if root is None else NumberAttr(root),
            },
            regions=[Region(body)],
        )
        self.program.location = self.location

    def rank(self, inputs: Shape, outputs: Shape) -> RankBuilder:
        """Add the next rank, with the lengths of its input and output chunks."""
        body = Block()
        properties: dict[str, Attribute] = {
            "number": NumberAttr(len(self.program.ranks)),
            "input": ExtentsAttr(inputs),
            "output": ExtentsAttr(outputs),
        }
        self.insert(chunk.RankOp.create(properties=properties, regions=[Region(body)]))
        return RankBuilder(body, self.location)
