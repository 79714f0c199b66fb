"""Communicators that come and go, threads, limits and exit handlers under MPI."""

import sys
from pathlib import Path

import pytest
from runtime.test_mpi import finished

JOBS = str(Path(__file__).parents[1] / "mpi_life_jobs.py")


def passes(*jobs, **options):
    status, output = finished(2, sys.executable, JOBS, *jobs, MESHWRIGHT_TIMEOUT="100", **options)
    assert status == 0 and "all done" in output and "Traceback" not in output, output


def test_threads_freed_communicators_files_and_an_address_limit(tmp_path):
    passes("threads", "freed:12", f"replaced_while_opening:{tmp_path}", "limited")


@pytest.mark.slow
def test_more_communicators_than_mpi_has_room_for():
    passes("threads", "freed:1100", per_host=1)


@pytest.mark.parametrize(
    ("level", "job"), [("funneled", "only_the_main_thread"), ("serialized", "one_thread_at_a_time")]
)
def test_the_thread_level_is_honoured(level, job):
    passes(job, THREAD_LEVEL=level)
