"""Reduces numba's LLVM module to a core's own text, which is the same in every process."""

import re
from hashlib import sha256

from ...runtime.native.machine_code import simplified_core
from ...runtime.numba_support import ENVIRONMENT, NUMBAS_ENVIRONMENT, offer_environment

_SYMBOL = r"@([\w.$]+)"
_INTERNAL = rf"^(?:define internal [^@\n]*|(?=@\S+ = internal)){_SYMBOL}"
_ENVIRONMENT = rf"^@({NUMBAS_ENVIRONMENT}[\w.$]+) = common .*"


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(_SYMBOL, lambda found: "@" + names.get(found[1], found[1]), text)


def portable(llvm_ir: str) -> str:
    """numba's names count its compiles, and its environments are Python objects of this process."""
    environments = re.findall(_ENVIRONMENT, llvm_ir, re.MULTILINE)
    llvm_ir = re.sub(_ENVIRONMENT, r"@\1 = external global ptr", llvm_ir, flags=re.MULTILINE)
    text = re.sub(r'!"_ZN[^"]*"', '!""', simplified_core(llvm_ir))
    internal = re.findall(_INTERNAL, text, re.MULTILINE)
    text = _renamed(text, {name: f"part.{number}" for number, name in enumerate(internal)})
    stem, names = ENVIRONMENT + sha256(text.encode()).hexdigest()[:16], dict[str, str]()
    for name in environments:
        if f"@{name} " in text:
            names[name] = f"{stem}.{len(names)}"
            offer_environment(names[name], name)
    return _renamed(text, names)
