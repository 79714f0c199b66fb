"""How an entry point at the `llvm` level describes its loop function, so that its text can run."""

from collections.abc import Iterable

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Attribute, Operation

from ..simd.ops import is_float
from ..support.building import refuse
from ..support.syntax import NumberAttr, NumbersAttr
from .frames import LoopSignature
from .ops import is_memory_type

ARGUMENTS = "loop.arguments"
_SITES, _STATES, _WORDS, _ALLOCATES = "loop.sites", "loop.states", "loop.words", "loop.allocates"


def type_codes(types: Iterable[Attribute]) -> str:
    return "".join(
        "?"
        if type_ == builtin.i1
        else "d"
        if is_float(type_) and not is_memory_type(type_)
        else "q"
        for type_ in types
    )


def signature_attributes(signature: LoopSignature) -> dict[str, Attribute]:
    return {
        ARGUMENTS: StringAttr(signature.arguments),
        _SITES: NumbersAttr(tuple(site for site, _ in signature.exits)),
        _STATES: ArrayAttr([StringAttr(codes) for _, codes in signature.exits]),
        _WORDS: NumberAttr(signature.frame_words),
        **({_ALLOCATES: builtin.UnitAttr()} if signature.allocates else {}),
    }


def read_loop_signature(entry: Operation, name: str) -> LoopSignature:
    match [entry.attributes.get(key) for key in (ARGUMENTS, _SITES, _STATES, _WORDS)]:
        case [
            StringAttr(data=arguments),
            NumbersAttr(data=sites),
            ArrayAttr() as states,
            NumberAttr(data=words),
        ]:
            exits = tuple(zip(sites, (x.data for x in states if isinstance(x, StringAttr))))
            return LoopSignature(name, arguments, exits, words, _ALLOCATES in entry.attributes)
        case _:
            raise refuse(entry, f"@{name} is not the entry point of a loop function")
