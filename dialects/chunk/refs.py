"""What the ops of the `chunk` dialect name: ranges of chunks, and links between ranks."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..support.syntax import Bare, format_list, parse_int, parse_list

BUFFERS = ("i", "o", "s")
PACKETS = "p"
"""Scratch, seen as packets: data interleaved with flags, as in NCCL's LL protocol, so that a reader
needs no signal. Packet chunk k lies where plain chunks 2k and 2k + 1 do."""


class SyncCounter(NamedTuple):
    """What a signal counts up and a wait counts down. A semaphore's sender is its receiver."""

    sender: int
    receiver: int
    number: int
    is_port: bool = False

    def __str__(self) -> str:
        if self.sender == self.receiver:
            return f"semaphore {self.number} of rank {self.sender}"
        kind = "port" if self.is_port else "link"
        return f"{kind} {self.number} from rank {self.sender} to rank {self.receiver}"


class Ref(NamedTuple):
    """Chunks: `i[0]`, `o[2:4]`, a peer's, `i[0] on 3`, or a switch group's, `i[0] on [0, 1]`."""

    buffer: str
    first: int
    size: int = 1
    peer: int | tuple[int, ...] | None = None

    def __str__(self) -> str:
        chunks = self.first if self.size == 1 else f"{self.first}:{self.first + self.size}"
        peer = format_list(self.peer) if isinstance(self.peer, tuple) else self.peer
        return f"{self.buffer}[{chunks}]" + ("" if peer is None else f" on {peer}")

    def owners(self, rank: int) -> tuple[int, ...]:
        peer = self.peer
        return (rank,) if peer is None else peer if isinstance(peer, tuple) else (peer,)

    def overlaps(self, other: Ref) -> bool:
        """By name only: in place, `i` and `o` may be the same memory too."""
        is_apart = self.first + self.size <= other.first or other.first + other.size <= self.first
        return (self.buffer, self.peer) == (other.buffer, other.peer) and not is_apart

    def scaled(self, count: int) -> Ref:
        """The same memory, once every chunk is cut into `count`."""
        return self._replace(first=self.first * count, size=self.size * count)

    @property
    def is_packed(self) -> bool:
        return self.buffer == PACKETS

    @property
    def memory(self) -> str:
        """The buffer that holds it."""
        return "s" if self.is_packed else self.buffer


class Nesting(NamedTuple):
    """In place, a rank's `inner` buffer lies within its `outer` one, from the chunk `offset`."""

    inner: str = ""
    outer: str = ""
    offset: int = 0

    @staticmethod
    def of(inputs: int, outputs: int, rank: int) -> Nesting:
        if inputs < outputs:
            return Nesting("i", "o", rank * inputs)
        return Nesting("o", "i", 0 if inputs == outputs else rank * outputs)

    def resolve(self, buffer: str, chunk: int) -> tuple[str, int]:
        return (self.outer, chunk + self.offset) if buffer == self.inner else (buffer, chunk)


class Link(NamedTuple):
    """One end of an MSCCL++ channel: `1` to that peer, `1 link 1` for a second one, or `port 1`.

    Over a memory channel the block's threads load and store. A port has a proxy that copies later.
    """

    peer: int
    number: int = 0
    is_port: bool = False

    def outwards(self, rank: int) -> SyncCounter:
        return SyncCounter(rank, *self)

    def inwards(self, rank: int) -> SyncCounter:
        return SyncCounter(self.peer, rank, self.number, self.is_port)

    def __str__(self) -> str:
        return "port " * self.is_port + f"{self.peer}" + f" link {self.number}" * bool(self.number)


def parse_ref(parser: AttrParser) -> Ref:
    buffer = parser.expect(
        lambda: parser.parse_optional_keyword_in((*BUFFERS, PACKETS)), "expected i, o, s or p"
    )
    with parser.in_square_brackets():
        first = parse_int(parser)
        end = parse_int(parser) if parser.parse_optional_punctuation(":") else first + 1
    if not parser.parse_optional_keyword("on"):
        return Ref(buffer, first, end - first)
    peer = parser.parse_optional_integer(allow_boolean=False)
    group = parse_list(parser, lambda: parse_int(parser)) if peer is None else peer
    return Ref(buffer, first, end - first, group)


@irdl_attr_definition
class RefsAttr(Bare[tuple[Ref, ...]]):
    """Ranges of chunks, each on this rank, on a peer or on a group."""

    name = "chunk.refs"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Ref, ...]:
        refs = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_ref(parser))
        return tuple(refs)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(", ".join(map(str, self.data)))


@irdl_attr_definition
class LinksAttr(Bare[tuple[Link, ...]]):
    """Connections to peers, through memory or a port."""

    name = "chunk.links"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Link, ...]:
        def parse_link() -> Link:
            is_port, peer = bool(parser.parse_optional_keyword("port")), parse_int(parser)
            number = parse_int(parser) if parser.parse_optional_keyword("link") else 0
            return Link(peer, number, is_port)

        return parse_list(parser, parse_link)
