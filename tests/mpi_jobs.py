"""What the ranks of the MPI tests do: `mpiexec -n N python mpi_jobs.py JOB [ARGUMENT ...]`."""

import json
import os
import random
import signal
import sys
import threading
import time
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

import meshwright as mw
from meshwright.dialects.support.dtypes import NUMPY_DTYPES, REDUCTIONS, bfloat16
from meshwright.runtime.executable import executable_on

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

comm = MPI.COMM_WORLD
RANK, SIZE = comm.rank, comm.size
mesh = mw.Mesh(SIZE, comm=comm)
group = mw.Collectives(mesh)
same = np.testing.assert_array_equal


def memory(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def examples(strategy):
    import gpt2
    import heat
    import train_gpt
    from small_gpt2 import random_weights

    params, tokens = random_weights(1, 24, 101), np.array([5, 100, 0, 17, 42])
    logits = mw.jit(gpt2.gpt2, mesh=mesh, strict=True)(gpt2.distribute(params, mesh), tokens, 12)
    assert len(logits.shards) == 1 and logits.shards[0].size < logits.size
    np.testing.assert_allclose(logits, gpt2.gpt2(params, tokens, 12), atol=1e-4)

    heat.main(["--mpi", "--size", "13", "--steps", "9"])

    text, sizes = np.arange(300) * 7 % 23, train_gpt.ModelSizes(1, 64, 4, 12)
    losses, params, _ = train_gpt.train(text, 4, strategy, sizes, comm)
    rng = np.random.default_rng(0)
    first = train_gpt.initial_parameters(23, sizes, rng)
    batch = next(train_gpt.batches(text, sizes, rng))
    assert losses[0] == pytest.approx(train_gpt.loss_of(first, *batch), abs=1e-4)
    assert losses[-1] < losses[0] and comm.allgather(losses) == [losses] * SIZE
    # The parameters that come out are those whose loss was last seen falling.
    assert train_gpt.loss_of(train_gpt.each(np.asarray, params), *batch) < losses[0]


def time_steps(first, end):
    """Loops run with no Python between their trips, and all ranks leave them together."""
    import heat
    from outcomes import check_calls
    from random_time_steps import random_function

    solve, expected = mw.jit(heat.solve, strict=True), heat.plate(13)
    steps, change = heat.solve(expected)
    for _ in range(2):
        found = solve(plate := heat.plate(13, mesh))
        assert (found[0], float(found[1])) == (steps, change)
        same(plate, expected)
    assert (solve.stats.compiles, solve.stats.hits, solve.stats.replays) == (1, 1, 1)
    for seed in range(int(first), int(end)):
        function, calls, _ = random_function(seed)
        check_calls(function, *calls, mesh=mesh, in_placements=["S[0]", "S[0]", None, None, None])


def check_direct(group, arrays, reduction="sum", kinds=range(5)):
    """`arrays` are those of the group's ranks."""
    x, parts = arrays[group.rank], [np.split(array, group.size) for array in arrays]
    total = reduce(REDUCTIONS[reduction], arrays).astype(x.dtype)
    cases = [
        (lambda: group.all_reduce(x, reduction=reduction), lambda: total),
        (
            lambda: group.reduce_scatter(x, reduction=reduction),
            lambda: np.split(total, group.size)[group.rank],
        ),
        (lambda: group.all_gather(x), lambda: np.concatenate(arrays)),
        (
            lambda: group.all_to_all(x),
            lambda: np.concatenate([pieces[group.rank] for pieces in parts]),
        ),
        (lambda: group.broadcast(x, root=group.size - 1), lambda: arrays[-1]),
    ]
    for kind in kinds:
        found, expected = (call() for call in cases[kind])
        assert (found.shape, found.dtype) == (expected.shape, x.dtype)
        assert found.tobytes() == expected.astype(x.dtype).tobytes(), (
            kind,
            x.dtype,
            x.shape,
            reduction,
        )


def numbers(shape, dtype, count=SIZE):
    return list(np.random.default_rng(0).integers(0, 4, (count, *shape)).astype(dtype))


def direct():
    if os.environ.get("MESHWRIGHT_RANKS_PER_HOST"):
        mesh._world.state.longest_message = 100_000  # As if a message were over 2 GiB.
    for length in (0, 1, 7, 70_001, 300_007):
        check_direct(group, numbers((length * SIZE,), np.float32))
    dtypes = [*NUMPY_DTYPES, bfloat16(), np.dtype(">i4")]
    for dtype, reduction in zip(dtypes, [*REDUCTIONS] * 4):
        check_direct(group, numbers((SIZE, 5), dtype), reduction, (0, 2, 3))
    check_direct(group, numbers((SIZE, 5), np.complex64), "sum", (0, 1))
    same(
        group.all_reduce(np.float32([np.nan if RANK else 1, RANK]), reduction="max"),
        [np.nan, SIZE - 1],
    )
    assert group.all_reduce(2) == 2 * SIZE and list(group.all_gather(RANK)) == [*range(SIZE)]

    x = np.ones(2 * SIZE, np.float32)
    assert group.all_reduce(x, x) is x and (x == SIZE).all()
    same(group.all_reduce(x[::2], out=x[1::2]), [SIZE**2] * SIZE)
    x[:] = RANK
    same(group.all_gather(x[-2:], out=x), np.arange(SIZE).repeat(2))
    with pytest.raises(ValueError, match="out must be float32 of shape"):
        group.all_gather(x, x)

    resident = mw.from_shard(np.full((3, 5), RANK, np.float32), mesh, "P[sum]")
    totals = [group.all_reduce(resident) for _ in range(3)]
    assert totals[0].placement == "R" and totals[0].mesh == mesh
    same(totals, np.full((3, 3, 5), sum(range(SIZE))))
    uneven = mw.from_shard(np.full(2 - (RANK == SIZE - 1), RANK), mesh, "S[0]")
    same(uneven, np.arange(SIZE).repeat(2)[:-1])
    with pytest.raises(ValueError, match="rank 0 has a shard of shape"):
        mw.from_shard(np.zeros(RANK), mesh, "S[0]")
    if SIZE == 4:
        grid = mw.Mesh((2, 2), names=("x", "y"), devices=[3, 0, 1, 2], comm=comm)
        column = [(3, 1), (0, 2)][RANK in (0, 2)]
        check_direct(mw.Collectives(grid, "x"), [numbers((6,), np.float32)[r] for r in column])


def random_programs(first, end):
    from programs import random_program

    for seed in range(int(first), int(end)):
        function, args, options = random_program(seed, np.int64 if seed % 4 == 3 else np.float64)
        if options and (size := options["mesh"].size) <= SIZE:
            devices = random.Random(seed).sample(range(SIZE), size)
            options["mesh"] = mw.Mesh(options["mesh"].shape, devices=devices, comm=comm)
            for ours, theirs in zip(
                mw.jit(function, **options)(*args), function(*args), strict=True
            ):
                np.testing.assert_allclose(np.asarray(ours), theirs, 1e-7, 1e-7, err_msg=str(seed))


def two_meshes():
    left, right = (mw.Mesh(2, devices=devices, comm=comm) for devices in ([0, 1], [SIZE - 1, 1]))

    def pipeline(x, y):
        y += 1
        return mw.redistribute(np.tanh(x), "S[1]", mesh=right).sum(0), np.sort(x, axis=0) * 2

    x, y = np.linspace(-1, 1, 15).reshape(5, 3)[::-1], mw.distribute(np.arange(1.0), left, "S[0]")
    first, second = mw.jit(pipeline, mesh=left, in_placements=["S[0]", None])(x, y)
    assert first.mesh == right and first.mesh.comm is comm
    np.testing.assert_allclose(first, np.tanh(x).sum(0), atol=1e-12)
    same(second, np.sort(x, axis=0) * 2)
    same(mw.distribute(y, mesh, "R"), [1])


def files(folder):
    path, whole = Path(folder, "x.npy"), np.arange(35.0).reshape(5, 7)
    for placement in ("S[1]", "P[sum]"):
        mw.save(path, mw.distribute(whole, mesh, placement))
        same(np.load(path), whole)
        loaded = mw.load(path, mesh, "S[0]")
        same(loaded.shards[0], whole[-(-5 // SIZE) * RANK :][: -(-5 // SIZE)])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        if RANK == 1:
            patch.setattr(
                os, "pwrite", lambda *_: os.write(os.open("/dev/full", os.O_WRONLY), b"x")
            )
        mw.save(path, mw.distribute(-whole, mesh, "S[0]"))
    group.barrier()
    same(np.load(path), whole)
    assert os.listdir(folder) == ["x.npy"]
    with pytest.raises(FileNotFoundError):
        mw.load(Path(folder, "absent.npy"), mesh, "R")

    total = mw.jit(lambda x: x.sum(0))
    with mw.profile(trace := Path(folder, "trace.json"), mesh):
        total(loaded)
    group.barrier()
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert {(event["pid"], event["cat"]) for event in events} == {
        (rank, kind) for rank in range(SIZE) for kind in ("kernel", "collective")
    }


def only_shards(folder):
    """Nothing that a rank does with an array of 256 MiB takes that much memory."""
    step = mw.jit(lambda x: x.__iadd__(x.sum(0)))

    def work(rows):
        def ones(index):
            return np.broadcast_to(1.0, (index[0].stop - index[0].start, 1024))

        x = mw.distribute(ones, mesh, "S[0]", shape=(rows, 1024))
        mw.save(path := Path(folder, "large.npy"), step(x))
        del x
        assert mw.load(path, mesh, "S[0]").shards[0][-1, -1] == rows + 1

    work(8 * SIZE)
    work(16 * SIZE)
    before = memory("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")
    work(1 << 15)
    assert memory("VmHWM") - before < 1 << 28


def huge():
    x = np.full(2**28 + 2**20, RANK + 1, np.int64)
    x[-1] = 10
    for collective, last in ((group.all_reduce, 20), (group.all_to_all, 10 if RANK else 2)):
        found = collective(x)
        assert found[-1] == last and found[:-1:4097].min() == (3 if last == 20 else 1)
        del found
    x = mw.from_shard(x, mesh, "P[sum]")
    total = mw.jit(lambda x: x, mesh=mesh, out_placements="R")(x).shards[0]
    assert total[-1] == 20 and (total[:-1] == 3).all()


def disagreements():
    x = np.ones((6, 4), np.float32)
    resident = mw.distribute(x, mesh, "S[0]")
    out = np.zeros(4 + RANK % 2, np.float32)
    mistakes = {
        "program": lambda: mw.jit(lambda x: x.__iadd__(x.sum(0) if RANK else x.max(0)))(resident),
        r"float32\[6, 3\]": lambda: mw.jit(np.sum, mesh=mesh, in_placements="S[0]")(
            x[:, RANK > 0 :]
        ),
        r"float32\[5\]": lambda: group.all_reduce(np.ones_like(out), out),
        "all_gather": lambda: group.all_gather(x) if RANK else group.all_reduce(x),
        "gathering": lambda: group.barrier() if RANK else np.asarray(resident),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(ValueError, match=r"(?s)do not agree.*ranks? 0") as caught:
            mistake()
        caught.match(words)
        same(group.all_reduce(x), x * SIZE)
    same(resident, x)
    assert not out.any()


def threads_and_forks():
    def work(number):
        for step in range(30 if number else 3):
            time.sleep(random.random() / 1000)
            same(group.all_reduce(np.float32([number, step])), [number * SIZE, step * SIZE])

    workers = [threading.Thread(target=work, args=(n,), name=f"worker {n}") for n in (1, 2, 3)]
    for worker in workers[:: 1 if RANK else -1]:
        worker.start()
    work(0)
    for worker in workers:
        worker.join()

    kept = group.all_reduce(mw.from_shard(np.float32([1, 2]), mesh, "P[sum]"))
    if (child := os.fork()) == 0:
        del kept
        try:
            group.all_reduce(np.float32([1, 2]))
        except RuntimeError as error:
            os._exit(7 * ("after a fork" in str(error)))
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    same(group.all_reduce(np.asarray(kept)), [SIZE**2, 2 * SIZE**2])


def endurance(count):
    rng, before = random.Random(0), 0
    for step in range(int(count)):
        base = np.arange(rng.choice((1, 3, 50, 700)) * SIZE, dtype=np.float32) + step % 99
        x, total = base + RANK, base * SIZE + sum(range(SIZE))
        match rng.randrange(6):
            case 0:
                found, expected = group.all_reduce(x), total
            case 1:
                found, expected = group.reduce_scatter(x), total.reshape(SIZE, -1)[RANK]
            case 2:
                found, expected = group.all_gather(x), base + np.arange(SIZE)[:, None]
            case 3:
                expected = base.reshape(SIZE, -1)[RANK] + np.arange(SIZE)[:, None]
                found = group.all_to_all(x)
            case 4:
                found, expected = group.broadcast(x, root=1), base + 1
            case _:
                found = group.all_reduce(mw.distribute(base, mesh, "P[sum]")).shards[0]
                expected = base
        assert (found == expected.ravel()).all(), step
        before = memory("VmRSS") if step == int(count) // 10 else before
    assert memory("VmRSS") - before < 1 << 21


def fault(kind):
    """The last rank goes wrong, while the others wait for it."""
    x = np.float32([1, 2])
    group.all_reduce(x)
    if kind == "index":
        rows = np.where(np.arange(SIZE) == SIZE - 1, 9, 0)

        @mw.jit(mesh=mesh, in_placements=["R", "S[0]"])
        def lookup(x, at):
            x += 1
            return x[at].sum()

        lookup(x, mw.distribute(rows, mesh, "S[0]"))
    elif RANK == SIZE - 1:
        match kind:
            case "exception":
                raise KeyError("planted")
            case "exit":
                sys.exit(0)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "interrupt":
                print("ready", flush=True)
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(100)
    mw.Mesh(SIZE, comm=comm, timeout=0.5 if kind == "stall" else 100)
    group.all_reduce(x)
    print("went on")


def endless_loop(kind):
    """The last rank fails, or waits in its next call, while the others loop with no collective."""
    from checking import parse

    from meshwright.runtime.compiler import compile_module

    module = parse(f"""dist.mesh @m [{SIZE}]
    func.func @main() {{
      kernel.require {SIZE - 2 if kind == "fails" else SIZE} - axis0, "it gives up"
      %position = kernel.alloc : !kernel.buffer<i64>
      kernel.map ins() outs(%position[]) {{
        %0 = kernel.index axis0
        kernel.yield %0
      }}
      %rank = kernel.read %position : i64
      %last = arith.constant {SIZE - 1} : i64
      %goes_on = arith.cmpi ne, %rank, %last : i64
      scf.while () : () -> () {{
        scf.condition(%goes_on)
      }} do {{
        scf.yield
      }}
      func.return
    }}""")
    artifact = compile_module(module, level="kernel", hosts=mesh._world.hosts)
    call = executable_on(mesh, artifact, None).bind({})
    group.barrier()
    mw.Mesh(SIZE, comm=comm, timeout=100 if kind == "fails" else 0.5)
    with pytest.raises((ValueError, TimeoutError, RuntimeError)) as caught:
        call([])
        group.barrier()
    # All have left the call by themselves, before any ends the job.
    errors = comm.gather(f"{caught.typename}: {caught.value}")
    print(*errors or (), sep="\n", flush=True)
    comm.Barrier()


def changing_numbers():
    """Only rank 0 prints, so it records calls that the others replay."""

    def step(state, x, rate):
        state.count += 1
        state.w = state.w - rate * np.sin(rate) * np.where(x > rate, x, 1 / state.count)
        if RANK == 0 and state.count % 4 in (0, 1):
            print(state.count)
        return state.w[: state.count % 2 + 6].sum()

    jitted, x = mw.jit(step, mesh=mesh, in_placements=[None, "S[0]", None]), np.arange(8.0)
    ours, theirs = (SimpleNamespace(count=0, w=np.ones(8)) for _ in range(2))
    for rate in np.linspace(0.1, 3, 16).tolist():
        np.testing.assert_allclose(jitted(ours, x, rate), step(theirs, x, rate), 1e-12)
    assert jitted.stats.replays >= (10 if RANK else 1), jitted.stats


def hosts(count):
    assert len(set(mesh._world.hosts)) == int(count)


if __name__ == "__main__":
    for job in sys.argv[1:]:
        name, *arguments = job.split(":")
        globals()[name](*arguments)
    group.barrier()
    if RANK == 0:
        print("all done")
