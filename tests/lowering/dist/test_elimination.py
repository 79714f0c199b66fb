"""The search for placements is exact for tables as wide as those of a transformer's gradient."""

from itertools import combinations

import numpy as np
import pytest

from meshwright.lowering.dist.elimination import Table, minimize


@pytest.mark.parametrize("seed", range(4))
def test_eight_variables_that_all_meet(seed):
    rng, count, size = np.random.default_rng(seed), 8, 5
    tables = [Table(pair, rng.random((size, size))) for pair in combinations(range(count), 2)]
    grid = np.indices([size] * count, sparse=True)
    least = sum(costs[grid[a], grid[b]] for (a, b), costs in tables).min()
    choices = minimize([size] * count, tables)
    assert sum(table.at(choices) for table in tables) == pytest.approx(least)
