"""Random loops over whole arrays do under `jit` just what they do without."""

import pytest
from checking import slow
from outcomes import check_calls, without_staging
from random_time_steps import random_function

import meshwright as mw


def check_seed(seed, engine="compiler", ranks=0):
    function, calls, source = random_function(seed)
    placements = ["S[0]", "S[0]", None, None, None]
    options = {"mesh": mw.Mesh(ranks), "in_placements": placements} if ranks else {}
    try:
        with mw.tracing(engine=engine), without_staging():
            return check_calls(function, *calls, **options).stats
    except Exception as error:
        error.add_note(source)
        raise


@pytest.mark.parametrize("seeds", [range(40), slow(range(40, 600))])
def test_interpreted(seeds):
    declined = [bool(check_seed(seed, "interpreter")._loops) for seed in seeds]
    assert sum(declined) < len(seeds) / 2


@pytest.mark.parametrize("seed", [*range(2), *map(slow, range(2, 60))])
def test_compiled(seed):
    check_seed(seed)


@pytest.mark.parametrize("seed", [60, *map(slow, range(61, 90))])
def test_on_a_mesh(seed):
    check_seed(seed, ranks=2 + seed % 2)
