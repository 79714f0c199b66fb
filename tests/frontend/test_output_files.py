"""What every writer does to whatever lies at its path, and loads during writes."""

import io
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats

import meshwright as mw
from meshwright.dialects.support.dtypes import bfloat16
from meshwright.frontend.npy_reader import NpyReader
from meshwright.scripts import mw_opt, mw_plan, mw_run

MESH = mw.Mesh(2)
PROGRAM = """func.func @main(%{0}: tensor<2xf64>, %{1}: tensor<2xf64>) -> tensor<2xf64> {{
  %0 = trace.subtract %{0}, %{1} : tensor<2xf64>
  func.return %0 : tensor<2xf64>
}}"""


def profile(path):
    with mw.profile(path):
        pass


@pytest.fixture(params=["save", "mw-opt", "mw-plan", "mw-run", "plan", "profile"])
def write(request, tmp_path_factory):
    """Gives whether it has succeeded."""
    source = tmp_path_factory.mktemp("source") / "program.mlir"
    source.write_text(PROGRAM.format("a", "b"))
    writer = {
        "save": lambda path: mw.save(path, mw.distribute(floats(5, 3), MESH, "S[1]")),
        "mw-opt": lambda path: mw_opt.main([str(source), "-o", path]),
        "mw-plan": lambda path: mw_plan.main(["make", "allgather", "--ranks", "2", "-o", path]),
        "mw-run": lambda path: mw_run.main([str(source), "--output", path]),
        "plan": lambda path: mw.Plan.make("allgather", 2, "ring").save(path),
        "profile": profile,
    }[request.param]

    def attempt(path):
        try:
            return not writer(str(path))
        except (OSError, mw.CompileError):
            return False

    return attempt


def test_what_lies_at_the_path_stays_what_it_is(write, tmp_path):
    plain = tmp_path / ("é" * 127)
    assert write(plain)
    expected = plain.read_bytes()

    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert write(pipe) and pipe.is_fifo() and reader.read() == expected

    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(target, 123, 456)
    before = target.stat()
    (link := tmp_path / "link").symlink_to("target")
    assert write(link) and link.is_symlink() and target.read_bytes() == expected
    after = target.stat()
    assert stat.S_IMODE(after.st_mode) == 0o640
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)

    with open(tmp_path / "redirected", "w+b") as redirected:
        assert write(f"/dev/fd/{redirected.fileno()}") and redirected.read() == expected

    assert not write(tmp_path) and not write(f"{tmp_path}/absent/")
    assert len(os.listdir(tmp_path)) == 5


def test_a_protected_file_is_refused(write, tmp_path, monkeypatch):
    (path := tmp_path / "kept").write_text("old")
    path.chmod(0o444)
    if os.geteuid() == 0:  # Root may write anything.
        unchecked = os.open

        def checked(name, flags, *mode):
            if name == str(path) and flags & os.O_WRONLY:
                raise PermissionError(13, "Permission denied", name)
            return unchecked(name, flags, *mode)

        monkeypatch.setattr(os, "open", checked)
    assert not write(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["kept"]


def test_a_file_that_is_mounted_by_itself_is_overwritten(tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(16, "Device or resource busy")

    (path := tmp_path / "x.npy").write_text("old")
    monkeypatch.setattr(os, "replace", busy)
    mw.save(path, mw.distribute(floats(4), MESH, "S[0]"))
    assert_same(np.load(path), floats(4), tolerance=0)
    assert os.listdir(tmp_path) == ["x.npy"]


@pytest.mark.parametrize("shape", [(), (0, 2), (40, 3)])
def test_a_save_streams_any_shape(shape, monkeypatch):
    monkeypatch.setattr("meshwright.frontend.files.BLOCK_BYTES", 100)
    reading, writing = os.pipe()
    mw.save(f"/dev/fd/{writing}", mw.distribute(floats(*shape), MESH, "P[sum]"))
    os.close(writing)
    with open(reading, "rb") as reader:
        assert_same(np.load(io.BytesIO(reader.read())), floats(*shape), tolerance=0)


def between_shards(monkeypatch, action):
    read = NpyReader.read
    monkeypatch.setattr(NpyReader, "read", lambda *args: (read(*args), action())[0])


def test_a_load_keeps_to_the_file_that_it_opened(tmp_path, monkeypatch):
    np.save(path := tmp_path / "x.npy", np.zeros(6))
    between_shards(monkeypatch, lambda: mw.save(path, mw.distribute(np.ones(6), MESH, "R")))
    assert not np.asarray(mw.load(path, MESH, "S[0]")).any() and np.load(path).all()


@pytest.mark.parametrize("size", [2, 7])
def test_a_load_notices_that_its_file_is_overwritten(size, tmp_path, monkeypatch):
    np.save(path := tmp_path / "x.npy", np.zeros(6))
    between_shards(monkeypatch, lambda: np.save(path, np.ones(size)))
    with pytest.raises(ValueError, match="while it was being read"):
        mw.load(path, MESH, "S[0]")


@pytest.mark.parametrize("order", "CF")
def test_long_rows_are_read_in_parts(order, tmp_path):
    np.save(path := tmp_path / "x.npy", x := np.array(floats(3, 9000, 4), order=order))
    for dim in range(3):
        assert_same(mw.load(path, MESH, f"S[{dim}]"), x, tolerance=0)


def test_raw_items_are_read_only_as_bfloat16(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones(4, bfloat16()))
    for dtype in (np.float16, np.int16):
        with pytest.raises(TypeError, match="such as bfloat16"):
            mw.load(path, MESH, "R", dtype=dtype)


@pytest.mark.parametrize("names", [("a", "b"), ("w_1", "w")])
def test_an_archive_goes_by_its_names_at_every_level(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.mlir").write_text(PROGRAM.format(*names))
    np.savez("inputs.npz", **{names[1]: np.ones(2), names[0]: np.full(2, 5.0)})
    for level in ("coll", "llvm"):
        assert not mw_opt.main(["program.mlir", "-p", f"lower-to-{level}", "-o", "program.mlir"])
        assert not mw_run.main(["program.mlir", "--input", "inputs.npz", "--output", "y.npy"])
        assert np.load("y.npy").tolist() == [4, 4]
