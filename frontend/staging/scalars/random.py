"""The methods of random generators, by the generator's class."""

import random

import numpy as np

from ..stage import Model
from .numpy_draws import GENERATOR, RANDOM_STATE
from .python_draws import RANDOM

OUTSIDE_METHODS: dict[type, dict[str, Model]] = {
    np.random.Generator: GENERATOR,
    np.random.RandomState: RANDOM_STATE,
    random.Random: RANDOM,
}
