"""Collectives on two ranks beside those of MPI, through mpi4py, on float32.

mpiexec -n 2 python benchmarks/mpi_collectives.py

A size is that of each rank's input. Plain arrays have the same given output on both sides, and
a resident all-reduce makes a new result each time.
"""

import sys
import time

import numpy as np
from mpi4py import MPI

import meshwright as mw

SIZES = [4 * 4**power for power in range(13)]
ROUNDS, SECONDS_A_TURN = 21, 0.002

comm = MPI.COMM_WORLD


def turn(function, arguments, count):
    comm.Barrier()
    started = time.perf_counter()
    for _ in range(count):
        function(*arguments)
    return comm.allreduce(time.perf_counter() - started, MPI.MAX) / count


def compared(*contenders):
    """Their best times, as a pause of either core stalls both ranks. They take turns."""
    counts = []
    for contender in contenders:
        turn(*contender, 3)
        counts.append(max(int(SECONDS_A_TURN / turn(*contender, 3)), 2))
    rounds = [
        [turn(*contender, count) for contender, count in zip(contenders, counts)]
        for _ in range(ROUNDS)
    ]
    return list(map(min, zip(*rounds)))


def cell(theirs, ours):
    return f"{theirs / ours:.2f}x ({ours * 1e6:,.{1 if ours < 1e-4 else 0}f})"


def row(mesh, group, size):
    def plain(theirs, ours, inputs, outputs):
        x = np.arange(inputs, dtype=np.float32) % 1000 + comm.rank
        theirs(x, out := np.zeros(outputs, np.float32))
        np.testing.assert_array_equal(ours(x), out)
        times = compared((theirs, (x, out)), (ours, (x, out)))
        return cell(*times)

    count, even = size // 4, max(size // 4, comm.size)
    x = np.ones(count, np.float32)
    resident = mw.from_shard(x, mesh, "P[sum]")
    np.testing.assert_array_equal(group.all_reduce(resident), x * comm.size)
    return [
        next(
            f"{size >> 10 * n} {unit}"
            for n, unit in ((2, "MB"), (1, "KB"), (0, "B"))
            if size >> 10 * n
        ),
        plain(comm.Allreduce, group.all_reduce, count, count),
        plain(comm.Allgather, group.all_gather, count, count * comm.size),
        plain(comm.Reduce_scatter_block, group.reduce_scatter, even, even // comm.size),
        plain(comm.Alltoall, group.all_to_all, even, even),
        cell(*compared((comm.Allreduce, (x, np.zeros_like(x))), (group.all_reduce, (resident,)))),
    ]


def main():
    mesh = mw.Mesh(comm.size, comm=comm)
    group = mw.Collectives(mesh)
    say = print if comm.rank == 0 else lambda *_, **__: None
    say(MPI.Get_library_version().splitlines()[0], "- its time over ours, and ours in µs\n")
    say("| Size | All-reduce | All-gather | Reduce-scatter | All-to-all | Resident all-reduce |")
    say("|---" * 6 + "|")
    for size in map(int, sys.argv[1:] or SIZES):
        say("|", " | ".join(row(mesh, group, size)), "|", flush=True)


if __name__ == "__main__":
    main()
