"""What the ranks of `test_mpi_life.py` do. Each job starts and ends MPI in its own way."""

import atexit
import gc
import os
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import mpi4py
import numpy as np

import meshwright as mw

if level := os.environ.get("THREAD_LEVEL"):
    mpi4py.rc.thread_level = level

from mpi4py import MPI
from mpi4py.util import pkl5

WORLD = MPI.COMM_WORLD


def total_on(comm):
    return mw.Collectives(mw.Mesh(2, comm=comm)).all_reduce(np.ones(3))[0]


def holdings():
    gc.collect()
    with open("/proc/self/maps") as maps:
        return sum("/dev/shm" in line for line in maps), len(os.listdir("/proc/self/task"))


def freed(count):
    for turn in range(int(count)):
        mesh = mw.Mesh(2, comm=(comm := pkl5.Intracomm(WORLD.Dup())))
        kept = mw.Collectives(mesh).all_reduce(mw.from_shard(np.full(3, turn), mesh, "P[sum]"))
        comm.Free()
        assert np.asarray(kept).tolist() == [2 * turn] * 3
        if turn == 3:
            before = holdings()
    assert all(np.less_equal(holdings(), before)), (holdings(), before)
    try:
        mw.Collectives(mesh).barrier()
    except RuntimeError as error:
        assert "freed" in str(error)
    else:
        raise AssertionError("a mesh outlived its comm")
    # One rank alone may free it.
    comm = WORLD.Dup()
    assert total_on(comm) == 2
    if WORLD.rank:
        comm.Free()


def threads():
    f = mw.jit(lambda x: x - x.mean(0), mesh=mw.Mesh(2, comm=WORLD), in_placements="S[0]")

    def work(number):
        time.sleep(0.05 * (number if WORLD.rank else 2 - number))
        for rows in (4 + number, 4):
            x = np.arange(rows * 2.0).reshape(rows, 2)
            for _ in range(5):
                assert np.allclose(f(x), x - x.mean(0))

    workers = [threading.Thread(target=work, args=(n,), name=f"worker {n}") for n in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def replaced_while_opening(folder):
    mesh, path = mw.Mesh(2, comm=WORLD), f"{folder}/versions.npy"
    mw.save(path, mw.distribute(np.zeros(4), mesh, "S[0]"))
    if WORLD.rank:
        time.sleep(0.1)
        mw.save(path, mw.distribute(np.ones(4), mw.Mesh(1), "R"))
    assert np.asarray(mw.load(path, mesh, "S[0]")).all()


def limited():
    with open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    assert total_on(WORLD.Dup()) == 2


def only_the_main_thread():
    assert total_on(WORLD) == 2
    with ThreadPoolExecutor(1) as pool:
        assert "MPI_THREAD_FUNNELED" in str(pool.submit(total_on, WORLD).exception())
    assert total_on(WORLD) == 2


def one_thread_at_a_time():
    first, second = WORLD.Dup(), WORLD.Dup()
    with ThreadPoolExecutor(1, "worker") as pool:
        assert total_on(first) == pool.submit(total_on, second).result() == 2
        world = mw.Mesh(2, comm=first)._world
        error = world.together("a visit", lambda: pool.submit(total_on, second).exception())
        assert "MPI_THREAD_SERIALIZED" in str(error)
    assert total_on(second) == 2


@atexit.register
def last_words():
    if total_on(WORLD) == 2 and WORLD.rank == 0:
        print("all done")


for job in sys.argv[1:]:
    name, *arguments = job.split(":")
    globals()[name](*arguments)
