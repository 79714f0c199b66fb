"""The models of arrays give NumPy's values, dtypes, layouts, aliases and errors."""

from pathlib import Path

import pytest
from array_models import SIZES, compare_with_numpy

TEXT = Path(__file__).with_name("array_lines.txt").read_text()
LINES = [line for line in TEXT.splitlines() if line and not line.startswith("#")]


def cases():
    """Each line runs with one kind of extents by default."""
    for number, line in enumerate(LINES):
        for turn, sizes in enumerate(SIZES):
            marks = [pytest.mark.slow] * (turn != number % len(SIZES))
            yield pytest.param(line, sizes, marks=marks, id=f"{sizes}-{line[:40]}")


@pytest.mark.parametrize(("line", "sizes"), list(cases()))
def test_a_line_acts_as_in_numpy(line, sizes):
    assert compare_with_numpy(line.removeprefix("! "), SIZES[sizes]) == line.startswith("!")
