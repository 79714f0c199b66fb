"""A short seeded run of what `make fuzz` does to the readers of files."""

import damage
import pytest


@pytest.mark.parametrize(
    ("check", "count"),
    [
        (damage.check_ir, 16),
        (damage.check_plan, 150),
        (damage.check_topology, 40),
        (damage.check_arrays, 60),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_damaged_file_is_taken_or_refused_with_its_place(check, count, tmp_path):
    for seed in range(count):
        check(seed, tmp_path)
