"""The prover beside an independent executor, and beside the verdicts of the sample plans."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from checking import parse
from plan_executor import Failure, all_ops, by_definition, check_executed
from plan_mutants import SOUND, mutant

import meshwright as mw
from meshwright.targets.plan.writer import to_plans

SAMPLES = Path(__file__).parents[4] / "shared" / "mscclpp-plans"
TABLE = (SAMPLES / "README.md").read_text() if SAMPLES.is_dir() else ""
VERDICTS = dict(re.findall(r"(?m)^\| (\w+) \|.*\| \d+ \| ([^|]+) \|$", TABLE))


def is_accepted(plan):
    try:
        return not any(finding.is_error for finding in mw.Plan.load(plan).check())
    except mw.CompileError:
        return None


def can_fail(plan, seeds):
    try:
        check_executed(plan, seeds, cells=5)
    except Failure:
        return True
    return False


def compare_mutants(plan, seeds):
    """Counts the mutants by whether they are accepted, and whether they failed."""
    outcomes = Counter()
    for seed in seeds:
        changed = mutant(plan, random.Random(seed))
        if seed % 3 == 0:
            changed = mutant(changed, random.Random(-seed))
        if changed != plan and (accepted := is_accepted(changed)) is not None:
            outcomes[outcome := (accepted, can_fail(changed, range(8)))] += 1
            assert outcome != (True, True), f"mutant {seed} is accepted, but fails"
    return outcomes


@pytest.mark.parametrize("name", SOUND)
def test_the_prover_accepts_no_mutant_that_can_fail(name):
    plan = SOUND[name]().to_dict()
    assert is_accepted(plan) and not can_fail(plan, range(4))
    outcomes = compare_mutants(plan, range(80))
    # Nor does it refuse much in vain, and so the executor is shown to find faults.
    assert outcomes[False, True] >= max(20, 6 * outcomes[False, False])


@pytest.mark.parametrize("name", VERDICTS)
def test_a_sample_gets_its_verdict(name):
    findings = mw.Plan.load(SAMPLES / f"{name}.json").check()
    notes = set(VERDICTS[name].split(", ")) - {"ok"}
    errors = {finding.name.lower() for finding in findings if finding.is_error}
    assert {note.lower() for note in notes} <= {finding.name.lower() for finding in findings}
    assert {note.lower() for note in notes if note.isalpha() and note.isupper()} <= errors
    assert notes or not errors


def op_names(plan):
    return [[[op["name"] for op in all_ops(b)] for b in g["threadblocks"]] for g in plan["gpus"]]


@pytest.mark.parametrize("name", [name for name, notes in VERDICTS.items() if notes == "ok"])
def test_a_sound_sample_survives_ir_and_runs(name):
    original = json.loads((SAMPLES / f"{name}.json").read_text())
    plan = mw.Plan.load(original)
    (written,) = to_plans(parse(plan.ir()))
    assert op_names(written) == op_names(original)
    assert all(written[key] == value for key, value in original.items() if key != "gpus")
    assert mw.Plan.load(written).to_dict() == written == plan.to_dict()
    if plan.collective != "custom":
        shape = (plan.ranks, original["gpus"][0]["input_chunks"] * 7)
        inputs = np.random.default_rng(0).integers(0, 999, shape).astype(np.float32)
        np.testing.assert_array_equal(plan.run(inputs), by_definition(plan.collective, inputs))
