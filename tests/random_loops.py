import random
from types import SimpleNamespace

import numpy as np


def picture(value):
    """All that a program could tell of it, in plain data."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype.str, value.shape, repr(value.tolist())
    if isinstance(value, list | tuple):
        return type(value).__name__, [picture(item) for item in value]
    if isinstance(value, dict):
        return {key: picture(item) for key, item in value.items()}
    if isinstance(value, np.random.Generator):
        return picture(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return picture(value.get_state(legacy=False))
    if isinstance(value, random.Random):
        return value.getstate()
    return type(value).__name__, repr(value)
