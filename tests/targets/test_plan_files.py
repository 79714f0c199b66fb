"""Plans and topologies as files: what is read from them, and what is said of their faults."""

import json
import xml.etree.ElementTree as ElementTree

import pytest
from plan_executor import all_ops, check_executed
from plan_mutants import SOUND

import meshwright as mw
from meshwright.scripts import mw_opt, mw_plan


def made(collective="allgather", algorithm="all-pairs", ranks=2, **options):
    return mw.Plan.make(collective, ranks, algorithm, **options).to_dict()


def ops_named(plan, name):
    blocks = (block for gpu in plan["gpus"] for block in gpu["threadblocks"])
    return [op for block in blocks for op in all_ops(block) if op["name"] == name]


def changed(plan, name=None, **fields):
    for record in ops_named(plan, name) if name else [plan]:
        record.update(fields)
    return plan


def on_ranks(plan, **fields):
    return plan | {"gpus": [gpu | fields for gpu in plan["gpus"]]}


def local(buffer, index=0):
    return {"type": buffer, "index": index, "size": 1}


def with_ops(plan, *ops):
    plan["gpus"][0]["threadblocks"][0]["ops"] += ops
    return plan


def by_ports():
    return made(topology={"ranks_per_node": 1})


def flushed(**more):
    plan = renamed(by_ports(), "pwsf", "pws")
    for gpu in plan["gpus"]:
        ops = gpu["threadblocks"][0]["ops"]
        ops.append({"name": "flush", "channel_type": "port", "channel_ids": [0], **more})
    return plan


def renamed(plan, old, new):
    for op in ops_named(plan, old):
        op["name"] = new
    return plan


REMOTE = {"buffer_id": 0, "index": 0, "size": 1}
GET = {"name": "get", "channel_type": "memory", "src_buff": [REMOTE], "dst_buff": [local("o", 1)]}
PUT = GET | {"name": "put", "src_buff": [local("i"), local("o")], "dst_buff": [REMOTE] * 2}

FAULTS = {
    "Q1": lambda: with_ops(made(), GET),
    "Q2": lambda: with_ops(made(), PUT),
    "Q3": flushed,
    "Q4": lambda: renamed(made(), "put", "pws"),
    "Q5": lambda: made("alltoall", in_place=True) | {"use_double_scratch_buffer": True},
    "Q6": lambda: changed(
        made(in_place=True, topology={"ranks_per_node": 1}), "pwsf", src_buff=[local("i")]
    ),
    "Q7": lambda: renamed(
        made(algorithm="packet", topology={"ranks_per_node": 1}), "rppkt", "ppkt"
    ),
    "Q8": lambda: changed(
        SOUND["pipelined"]().to_dict(), "put", tbg_info={"tb_id": 0, "tbg_size": 1}
    ),
    "Q9": lambda: made("allreduce") | {"buffer_alignment": 4},
    "Q10": lambda: (
        SOUND["pipelined"]().to_dict() | {"reuse_resources": True, "max_message_size": 2**30}
    ),
    "Q11": lambda: changed(made(algorithm="packet"), "upkt", src_buff=[local("i")]),
    "Q12": lambda: changed(made(), "copy", src_buff=[local("i")] * 2),
    "wrap": lambda: made() | {"max_message_size": 2**40},
    "limit": lambda: with_ops(made(), *[{"name": "nop"}] * 64),
    "zero": lambda: on_ranks(made("allreduce", in_place=True), output_chunks=0),
    "protocol": lambda: made(algorithm="packet") | {"protocol": "Simple"},
    "reduce_op": lambda: changed(made("allreduce"), "rres", reduce_op="max"),
    "race": lambda: made(algorithm="packet") | {"use_double_scratch_buffer": False},
    "unflushed": lambda: renamed(by_ports(), "pwsf", "pws"),
    "relaxed": lambda: renamed(made(), "signal", "rlxsignal"),
    "unchecked": lambda: made("allreduce") | {"collective": "All_Reduce", "meshwright": {}},
    "reach": lambda: made() | {"meshwright": {"nodes": [0, 1]}},
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_by_its_name(name):
    assert name in [finding.name for finding in mw.Plan.load(FAULTS[name]()).check()]


@pytest.mark.parametrize("name", ["Q3", "Q6", "Q7", "limit", "zero", "protocol"])
def test_writing_a_plan_mends_what_the_executor_would_get_wrong(name):
    plan = FAULTS[name]()
    if name == "Q7":  # Its packets are not complete without the wait that this op lacks.
        for gpu in plan["gpus"]:
            gpu["threadblocks"][0]["ops"].insert(1, {"name": "nop"})
    mended = mw.Plan.load(plan).to_dict()
    assert mw.Plan.load(mended).check() == []
    check_executed(mended, range(4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_threads_per_block": 2}, "needs 3 threads"),
        ({"min_message_size": 65, "max_message_size": 127}, "a multiple of 64 bytes, but none"),
    ],
)
def test_settings_under_which_a_plan_cannot_run(change, message):
    (finding,) = mw.Plan.load(made("allreduce", ranks=4) | change).check()
    assert finding.name == "limit" and message in finding.message


def test_a_topology_tells_which_channels_cannot_reach():
    plan = mw.Plan.load(made())
    assert [finding.name for finding in plan.check({"ranks_per_node": 1})] == ["reach"]
    assert plan.check({"ranks_per_node": 2}) == []


def test_a_plan_is_made_for_its_sizes():
    assert "packet" in mw.Plan.make("allreduce", 4, sizes=(1024, 4096)).name
    with pytest.raises(ValueError, match="can take at most"):
        mw.Plan.make("allreduce", 2, "packet", message_bytes=3 << 30)


def test_a_missing_signal_is_counted():
    plan = made()
    ops = plan["gpus"][0]["threadblocks"][0]["ops"]
    ops.remove(next(op for op in ops if op["name"].endswith("signal")))
    (finding,) = mw.Plan.load(plan).check()
    assert "awaited 2 times, and counted up 1 times\n  by block 0 of rank 0" in finding.message


def test_a_flush_that_does_nothing_is_an_error_where_it_was_needed():
    findings = mw.Plan.load(flushed()).check()
    assert [(f.name, f.is_error) for f in findings] == [("unflushed", True), ("Q3", False)]
    assert mw.Plan.load(flushed(dst_buff=[local("i")])).check() == []


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda: on_ranks(made(), inputChunks=1), "before v0.8"),
        (lambda: made() | {"meshwright": {"version": 2}}, "later release"),
        (lambda: made() | {"inplace": "no"}, 'must be true or false, not "no"'),
        (lambda: renamed(made(), "put", "tpkt"), 'no op named "tpkt"'),
        (lambda: changed(made(), "wait", channel_ids=[1]), "has 1, but there are 1 memory"),
        (lambda: changed(made(), "copy", dst_buff=[local("o", 2)]), "out of bounds"),
        (lambda: changed(made(), "put", dst_buff=[local("o")]), "Q12"),
        (lambda: on_ranks(made(), scratch_chunks=10**9), "must be from 0 to"),
    ],
)
def test_what_cannot_be_read_is_refused_at_its_line(plan, message):
    with pytest.raises(mw.CompileError, match=rf"<plan>:\d+:\d+: error: .*{message}"):
        mw.Plan.load(plan())


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MESHWRIGHT_TRACEBACK", "1")

    def run(line, tool=mw_plan):
        try:
            status = tool.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_make_check_run_and_show(command, tmp_path):
    assert command("make allreduce --ranks 4 --nodes 2 --size 64M -o p.json") == (0, "")
    status, text = command("check p.json")
    assert status == 0 and "p.json: ok: allreduce on 4 ranks" in text
    status, text = command("run p.json --size 1000 --dtype bfloat16")
    assert status == 0 and "matches NumPy's" in text
    assert command("show p.json -o p.svg") == (0, "")
    picture = (tmp_path / "p.svg").read_text()
    assert "Predicted time" in picture and "op data faulty" not in picture
    assert command("p.json -p chunk-prove -o p.mlir", mw_opt) == (0, "")
    assert command("check p.mlir")[0] == 0
    assert command("p.mlir -t plan", mw_opt) == (0, (tmp_path / "p.json").read_text())


def test_a_hang_is_shown_with_its_cycle(command, tmp_path):
    plan = made() | {"name": "<b>&"}
    for gpu in plan["gpus"]:
        gpu["threadblocks"][0]["ops"][:2] = gpu["threadblocks"][0]["ops"][1::-1]
    (tmp_path / "p.json").write_text(json.dumps(plan, indent=1))
    status, text = command("check p.json")
    assert status == 1 and "p.json: refused: deadlock" in text
    assert "block 0 of rank 1, op 0 (wait [0] relaxed) waits for link 0 from rank 0" in text
    assert command("run p.json")[0] == 1
    status, picture = command("show p.json")
    assert status == 0 and picture.count("stuck faulty") == 2
    assert "<b>&: allgather on 2 ranks" in ElementTree.fromstring(picture).itertext()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(command, tmp_path, encoding):
    for name, content in (("p.json", made() | {"name": "größe"}), ("t.json", {"switch": {}})):
        text = json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
        (tmp_path / name).write_bytes(text.encode(encoding))
    status, picture = command("show p.json --topology t.json")
    assert status == 0 and "größe" in picture


@pytest.mark.parametrize(
    ("line", "content", "status", "message"),
    [
        ("check f.json", '{"gpus": [\n', 1, "f.json:1:11: error: this is not JSON"),
        ("check f.json", '{"a": 1,\n "a": 2}', 1, '"a" is given twice'),
        ("check f.json", "[" * 9999, 1, "nest deeper than"),
        ("check f.json", "", 1, "the text ends too soon"),
        ("check none.json", "", 1, "cannot read none.json"),
        ("make allreduce --ranks 2 --topology f.json", '{"prot": {}}', 1, "did you mean port?"),
        ("make allreduce --ranks 2 --topology f.json", '{"port": {"latency_us": NaN}}', 1, "from"),
        ("make allreduce --ranks 2 --reduction max -o f.json", "kept", 1, "cannot run max"),
        ("make allreduce --ranks 2 --dtype float16 -o f.json", "kept", 1, "saturates"),
        ("make allreduce --ranks 3 --nodes 2", "", 1, "cannot be spread"),
        ("make allreduce --ranks 0", "", 2, "above 0"),
        ("check f.json --strict", json.dumps(FAULTS["wrap"]()), 1, "refused: wrap"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input(command, tmp_path, line, content, status, message):
    (tmp_path / "f.json").write_text(content)
    found, text = command(line)
    assert found == status and message in text
    assert (tmp_path / "f.json").read_text() == content
