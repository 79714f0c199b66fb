"""The methods of random generators. Nothing is imported for them until a generator is met."""

import sys

from ..stage import Model


def _is(kind: type, module: str, name: str) -> bool:
    return kind is getattr(sys.modules.get(module), name, None)


def is_python_generator(kind: type) -> bool:
    """Its methods that have no model are staged from their own code."""
    return _is(kind, "random", "Random")


def draws_from(kind: type) -> dict[str, Model]:
    """By their names. Each takes the generator as an `Outside`."""
    if is_python_generator(kind):
        from .python_draws import RANDOM

        return RANDOM
    if _is(kind, "numpy.random", "Generator") or _is(kind, "numpy.random", "RandomState"):
        from .numpy_draws import GENERATOR, RANDOM_STATE

        return GENERATOR if kind.__name__ == "Generator" else RANDOM_STATE
    return {}
