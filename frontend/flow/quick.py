"""What can be told of a code object without taking it apart, and so without importing anything."""

import dis
from types import CodeType

_BACKWARD = bytes(code for name, code in dis.opmap.items() if "BACKWARD" in name and code < 256)
_TEMPLATE = dis.opmap.get("BUILD_TEMPLATE", -1)


def has_loops(code: CodeType) -> bool:
    opcodes = code.co_code[::2]
    return any(opcode in opcodes for opcode in _BACKWARD)


def has_template_string(code: CodeType) -> bool:
    """The `bytecode` package cannot take one apart."""
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return _TEMPLATE in set(code.co_code[::2]) or any(map(has_template_string, inner))
