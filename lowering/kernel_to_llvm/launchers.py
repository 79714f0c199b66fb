"""Hands the ranges of a function's items to the rank's threads."""

from ..llvm.builder import POINTER, STATUS, WORD, FunctionBuilder


def add_launcher(name: str, body: FunctionBuilder) -> None:
    """Define `name.launch(context, arguments..., items, work)`.

    It runs `name.body(context, arguments..., begin, end)` on ranges that cover the items.
    """
    declarations, place = body.declarations, body.function.location
    body.mark("always_inline")
    types = [argument.type for argument in body.arguments[:-2]]

    build = FunctionBuilder(declarations, f"{name}.task", [POINTER, WORD, WORD], None, place)
    frame, begin, end = build.arguments
    arguments = [build.word(frame, position, type_) for position, type_ in enumerate(types)]
    build.call(f"{name}.body", build.context, *arguments, begin, end)
    build.leave()

    build = FunctionBuilder(declarations, f"{name}.launch", [*types, WORD, WORD], STATUS, place)
    build.mark("no_inline")
    *arguments, items, work = build.arguments
    frame = build.stack_words(len(types))
    build.store_words(frame, arguments)
    address = build.address_of(f"{name}.task")
    call = build.call("mw_parallel", build.context, address, frame, items, work, result=STATUS)
    build.leave(*call.results)
