"""Real MPI jobs, each under a time limit. The ranks run `mpi_jobs.py`."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from checking import slow

import meshwright as mw

MPI = pytest.importorskip("mpi4py.MPI")

BIN = Path(sys.executable).parent
JOBS = str(Path(__file__).parents[1] / "mpi_jobs.py")
MLP = str(Path(__file__).parents[2] / "examples" / "mlp.mlir")
SMOOTHING = str(Path(MLP).with_name("smoothing.mlir"))
IS_MPICH = MPI.get_vendor()[0] == "MPICH"
SECONDS = 400


@contextmanager
def started(ranks, command, per_host="", launcher=(), prefix=(), **settings):
    options = () if IS_MPICH else ("--allow-run-as-root", "--oversubscribe")
    words = [*prefix, BIN / "mpiexec", *options, *launcher, "-n", str(ranks), *command]
    environment = {**os.environ, "MESHWRIGHT_RANKS_PER_HOST": str(per_host), **settings}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def finished(ranks, *command, **options):
    with started(ranks, command, **options) as process:
        output, _ = process.communicate(timeout=SECONDS)
    return process.returncode, output


def passes(ranks, *jobs, **options):
    status, output = finished(ranks, sys.executable, JOBS, *jobs, **options)
    assert status == 0 and "all done" in output, output


@pytest.mark.parametrize(
    ("ranks", "per_host", "strategy"), [(2, "", "data"), (3, "", "fsdp"), (4, 2, "data-tensor")]
)
def test_the_examples(ranks, per_host, strategy):
    passes(ranks, f"examples:{strategy}", per_host=per_host)


@pytest.mark.parametrize(("ranks", "per_host"), [(4, ""), (2, 1), slow(2, ""), slow(3, 2)])
def test_collectives_on_arrays(ranks, per_host):
    passes(ranks, "direct", "disagreements", "threads_and_forks", per_host=per_host)


@pytest.mark.parametrize(("per_host", "seeds"), [(3, "0:8"), slow("", "8:40"), slow(1, "40:70")])
def test_programs_on_any_of_the_ranks(per_host, seeds):
    passes(4, f"random_programs:{seeds}", "two_meshes", per_host=per_host)


def test_ranks_agree_although_only_some_replay_with_changing_numbers():
    passes(2, "changing_numbers")


@pytest.mark.parametrize(("per_host", "seeds"), [("", "0:1"), slow(1, "1:20")])
def test_rolled_loops(per_host, seeds):
    passes(2, f"time_steps:{seeds}", per_host=per_host)


def test_files_profiles_and_memory(tmp_path):
    passes(4, f"files:{tmp_path}", f"only_shards:{tmp_path}")


@pytest.mark.parametrize("count", [1000, slow(100_000)])
def test_more_ranks_than_cores_keep_going_in_flat_memory(count):
    passes(8, f"endurance:{count}")


@pytest.mark.slow
@pytest.mark.parametrize("per_host", ["", 1])
def test_arrays_of_over_two_gibibytes(per_host):
    passes(2, "huge", per_host=per_host)


def shared_files():
    """Those that no running process has, and so none of another test's."""
    maps = ""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            maps += (process / "maps").read_text()
        except OSError:
            continue
    return {path for path in Path("/dev/shm").iterdir() if str(path) not in maps and path.exists()}


@pytest.mark.parametrize(
    ("kind", "ranks", "per_host", "message"),
    [
        ("exception", 2, "", "rank 1 failed with KeyError: 'planted'"),
        slow("exception", 3, 1, "rank 2 failed with KeyError: 'planted'"),
        ("index", 4, "", r"rank 3 failed with IndexError: .*mpi_jobs.py:\d+"),
        ("index", 3, 2, "rank 2 failed with IndexError"),
        ("exit", 3, "", "rank 2 ended without making this call"),
        ("kill", 4, "", r"rank 3 (\(process \d+\) was killed|with PID)"),
        slow("stall", 3, "", "waited for 0.5 s; stalled: rank 2\n"),
        ("stall", 4, 2, "waited for 0.5 s; stalled: rank 3\n"),
    ],
)
def test_a_fault_ends_the_job_and_names_the_rank(kind, ranks, per_host, message):
    before = shared_files()
    status, output = finished(ranks, sys.executable, JOBS, f"fault:{kind}", per_host=per_host)
    assert status != 0 and re.search(message, output) and "went on" not in output, output
    assert kind != "index" or "cannot be used any more" not in output, output
    assert shared_files() <= before


def test_ctrl_c_ends_ranks_that_wait():
    with started(3, [sys.executable, JOBS, "fault:interrupt"]) as process:
        assert any("ready" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=30)
    assert process.returncode != 0 and ("KeyboardInterrupt" in output or not IS_MPICH), output


def test_mw_run():
    status, output = finished(4, BIN / "mw-run", MLP, "--check", per_host=2)
    assert status == 0 and output.count("check passed") == 1, output
    status, output = finished(2, BIN / "mw-run", MLP)
    assert status == 1 and "needs 4 ranks, but mpiexec started 2" in output, output


@pytest.mark.parametrize("per_host", ["", 2])
def test_calls_loops_and_branches_on_uneven_shards(per_host):
    status, output = finished(4, BIN / "mw-run", SMOOTHING, "--check", per_host=per_host)
    assert status == 0 and output.count("check passed") == 1, output


@pytest.mark.parametrize(
    ("kind", "message"),
    [("fails", "ValueError: .*it gives up"), ("waits", "TimeoutError: .*; stalled: rank 0")],
)
def test_a_rank_in_an_endless_loop_hears_of_a_failure(kind, message):
    status, output = finished(2, sys.executable, JOBS, f"endless_loop:{kind}")
    assert status != 0, output
    assert re.search(f"RuntimeError: rank 1 failed with {message}\n{message}\n", output), output


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True).stdout


@pytest.mark.skipif(not IS_MPICH, reason="it uses the options of MPICH's launcher")
def test_across_two_network_namespaces(tmp_path):
    spaces = {f"10.77.0.{n}": f"meshwright-{os.getpid()}-{n}" for n in (1, 2)}
    first, second = spaces.values()
    with ExitStack() as stack:
        try:
            for space in spaces.values():
                ip("netns", "add", space)
                stack.callback(ip, "netns", "delete", space)
            ip("-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces need iproute2 and root")
        for address, space in spaces.items():
            ip("-n", space, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", space, "link", "set", device, "up")
        for space in spaces.values():
            while b"state UP" not in ip("-n", space, "link", "show", "wire"):
                time.sleep(0.05)
        # It stands for ssh, whose first argument is an option and whose second is the host.
        enter = tmp_path / "enter"
        enter.write_text(f'#!/bin/sh\nshift 2\nexec ip netns exec {second} sh -c "$*"\n')
        enter.chmod(0o755)
        hosts = ",".join(f"{address}:2" for address in spaces)
        launcher = ("-launcher", "ssh", "-launcher-exec", enter, "-iface", "wire", "-hosts", hosts)
        network = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire", "FI_PROVIDER": "tcp"}
        options = {"launcher": launcher, "prefix": ("ip", "netns", "exec", first), **network}
        passes(4, "hosts:2", "endurance:300", "two_meshes", **options)
        received = ip("netns", "exec", second, "cat", "/sys/class/net/wire/statistics/rx_bytes")
        assert int(received) > 500_000


def test_one_process_needs_no_launcher():
    mesh, x = mw.Mesh(1, comm=MPI.COMM_SELF), np.arange(4.0)
    group = mw.Collectives(mesh)
    assert (
        list(group.all_to_all(x))
        == list(group.all_reduce(mw.from_shard(x, mesh, "P[sum]")))
        == list(x)
    )
    assert float(mw.jit(np.sum, mesh=mesh, in_placements="S[0]")(x)) == 6
    with pytest.raises(
        ValueError, match="needs 2 processes, but comm has 1; start it with mpiexec"
    ):
        mw.Mesh(2, comm=MPI.COMM_WORLD)
    with pytest.raises(TypeError, match="must be an mpi4py communicator"):
        mw.Mesh(2, comm="world")
