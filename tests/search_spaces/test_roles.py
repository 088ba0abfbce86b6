"""Nothing that the search knows or learns depends on the names in a kernel."""

import ast
import json
import random as plain_random
import shutil
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.ir import fingerprints
from autotune.ir.errors import IllegalScheduleError
from autotune.kernels import source
from autotune.kernels.api import aim, prepare
from autotune.measure.worker import Worker
from autotune.measure.workload import Measurement, Status
from autotune.search_spaces.choosers import FixedChooser, MovesChooser, RandomChooser
from autotune.search_spaces.knobs import Knob
from autotune.search_spaces.space import Space
from autotune.transformations import LoopInterchange, LoopTiling, Multithreading
from autotune.transformations.schedule import renaming
from examples import matmul
from tests import kernels
from tests.fuzzing import programs
from tests.support import module_from, random

BLUR = """
def f(out, image):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = image[i + j, j] + image[j, i] + image[i, j + 1] + image[i + 1, j + 1]
"""


def blur_arguments(n=40):
    return random(n, n), random(2 * n, 2 * n)


def renamed(text):
    """Every variable gets a new name, and their alphabetical order is turned round."""
    tree = ast.parse(text)
    stored = {
        n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    stored |= {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)}
    new = {old: f"v{900 - n}" for n, old in enumerate(sorted(stored))}
    for node in ast.walk(tree):
        if field := {ast.Name: "id", ast.arg: "arg"}.get(type(node)):
            setattr(node, field, new.get(getattr(node, field), getattr(node, field)))
    return ast.unparse(tree)


def twins(text, folder):
    return [module_from(folder / f"twin{n}.py", t).f for n, t in enumerate((text, renamed(text)))]


def space_of(function, args, target="cpu"):
    _, call, machine = aim(function, args, target)
    return Space(call.program, machine.cpu, machine.gpu), call.key(machine)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("seed", [None, *range(4)])
def test_a_renamed_kernel_has_the_same_key_knobs_and_schedules(seed, target, tmp_path):
    text = BLUR if seed is None else programs.Writer(seed).source()
    args = blur_arguments() if seed is None else programs.arguments(plain_random.Random(seed))
    (first, key), (second, same) = (space_of(f, args, target) for f in twins(text, tmp_path))
    assert (key.fingerprint, key.structure) == (same.fingerprint, same.structure)
    for chooser in (FixedChooser, lambda: RandomChooser(0)):
        ours, theirs = first.draw(chooser()), second.draw(chooser())
        assert ours.moves == theirs.moves
        assert [k.key for k in ours.offered.values()] == [k.key for k in theirs.offered.values()]
        assert len({k.key for k in ours.offered.values()}) == len(ours.offered)
        assert ours.schedule.in_terms_of(second.program) == theirs.schedule


@pytest.fixture
def each_faster_than_the_last(monkeypatch):
    seconds = {}

    def measure(_, binary, *limits):
        seconds[binary.artifact.digest] = 1e-9 / (1 + len(seconds))
        return Measurement(Status.OK, (seconds[binary.artifact.digest],))

    def retime(_, binaries, *limits):
        return [Measurement(Status.OK, (seconds.get(b.artifact.digest, 1.0),)) for b in binaries]

    monkeypatch.setattr(Worker, "measure", measure)
    monkeypatch.setattr(Worker, "retime", retime)


def test_a_renamed_kernel_continues_its_study(tmp_path, each_faster_than_the_last):
    first, second = twins(BLUR, tmp_path)
    before = autotune.tune(first, blur_arguments(), target="cpu", trials=4, seed=0).trials
    after = autotune.tune(second, blur_arguments(), target="cpu", trials=8, seed=0).trials
    assert list(after["schedule"][:4]) == list(before["schedule"]) and len(autotune.trials()) == 8
    assert "i:order" in before["knobs"][0] and before["knobs"][0]["i:order"] == "i j"
    space, _ = space_of(second, blur_arguments())
    schedules = [
        autotune.Schedule.from_json(s).in_terms_of(space.program) for s in after["schedule"]
    ]
    assert len(set(schedules)) == 8
    # The table shows every trial under the new names.
    for knobs, schedule in zip(after["knobs"], schedules, strict=True):
        assert space.draw(FixedChooser(knobs)).knobs == knobs
        assert space.draw(FixedChooser(knobs)).schedule == schedule


def test_a_warm_start_survives_a_renaming(tmp_path, each_faster_than_the_last):
    first, second = twins(BLUR, tmp_path)
    best = autotune.tune(first, blur_arguments(), target="cpu", trials=5, seed=0).best.schedule
    trials = autotune.tune(second, blur_arguments(41), target="cpu", trials=2).trials
    default, start = map(autotune.Schedule.from_json, trials["schedule"])
    assert start == best.in_terms_of(space_of(second, blur_arguments())[0].program) != default


def test_a_study_under_a_key_that_depended_on_names_is_found(tmp_path, monkeypatch):
    function, args = twins(BLUR, tmp_path)[0], blur_arguments()
    with monkeypatch.context() as patch:
        patch.setattr(source, "fingerprint", lambda p, **_: fingerprints.fingerprint(p, False))
        autotune.tune(function, args, target="cpu", trials=1)
    # This is the key that the first release gave it.
    assert list(autotune.trials()["fingerprint"]) == ["84701a7445ea219adf4c940473b02ca4"]
    assert space_of(function, args)[1].fingerprint != autotune.trials()["fingerprint"][0]
    assert autotune.lookup(function, args, target="cpu").exact
    assert (
        len(autotune.tune(function, args, target="cpu", trials=2).trials)
        == len(autotune.trials())
        == 2
    )
    assert autotune.lookup(twins(BLUR, tmp_path)[1], args, target="cpu").exact


def test_an_imported_pin_under_a_former_key_wins(tmp_path):
    function, args = twins(BLUR, tmp_path)[0], blur_arguments()
    autotune.tune(function, args, target="cpu", trials=1)
    exported = json.loads(autotune.export_records())
    former = space_of(function, args)[1].former_fingerprint
    exported["records"][0] |= {"fingerprint": former, "pinned": True, "seconds": 9.0}
    (tmp_path / "old.json").write_text(json.dumps(exported))
    autotune.import_records(tmp_path / "old.json")
    assert autotune.lookup(function, args, target="cpu").pinned
    autotune.unpin(function, args, target="cpu")
    assert autotune.lookup(function, args, target="cpu").seconds < 9


def test_a_knob_of_the_first_release_is_renamed_too():
    knob = Knob.from_stored(["i.o:order", ["i.o j", "j i.o"], "i.o j"]).renamed(
        renaming("ij", "rc")
    )
    assert (knob.name, knob.key, knob.move_to("c r.o")) == ("r.o:order", "r.o:order", "c r.o")


def test_knobs_that_the_first_release_stored_by_name_still_steer(database):
    shutil.copy(Path(__file__).parents[1] / "fixtures/v1.db", database)
    stored = autotune.trials()
    assert len(autotune.replay(stored, seeds=[0])) == len(stored)
    space, _ = space_of(matmul.matmul, matmul.inputs(64))
    draft = space.draw(
        MovesChooser({"k:unroll": 1, "i:tiles:threads": True, "i:tiles:thread loop": "j.o"})
    )
    assert (draft.knobs["k:unroll"], draft.knobs["i:tiles:thread loop"]) == (2, "j.o")


def test_the_roles_of_a_matmul_do_not_depend_on_how_it_is_written():
    def other_order(C, A, B):
        for p in range(A.shape[1]):
            for n in range(C.shape[1]):
                for m in range(C.shape[0]):
                    C[m, n] += A[m, p] * B[p, n]

    for function, names in ((kernels.multiply, "ijk"), (other_order, "mnp")):
        roles = space_of(function, kernels.triple())[0].draw(FixedChooser()).roles
        assert [roles.of(n) for n in names] == [
            "nest 1 reuse of array 3",
            "nest 1 contiguous",
            "nest 1 reduction",
        ]


def test_a_draft_returns_what_a_step_made_and_keeps_its_refusals():
    def rule(draft):
        tiled = draft.add(LoopTiling(("j",), (4,)))
        assert draft.loop(tiled.outer("j")).body == (draft.loop(tiled.inner("j")),)
        assert draft.attempt(LoopInterchange((tiled.outer("j"), "i"))) is False
        with pytest.raises(IllegalScheduleError):
            draft.add(Multithreading("i"))

    space, _ = space_of(kernels.skewed, (np.ones((9, 9)),))
    draft = Space(space.program, space.cpu, rules=(rule,)).draw(FixedChooser())
    assert "cannot go outside `i`" in draft.refusals["LoopInterchange(j.o i)"]
    assert "in an earlier iteration" in draft.refusals["Multithreading(i, chunk=0)"]


@pytest.mark.parametrize("seed", range(4))
def test_the_default_is_the_same_without_exploring(seed, tmp_path):
    function = module_from(tmp_path / "made.py", programs.Writer(seed).source()).f
    _, call = prepare(function, programs.arguments(plain_random.Random(seed)))
    space = Space(call.program, call.target("cpu").cpu)
    assert space.default() == space.draw(FixedChooser()).schedule
