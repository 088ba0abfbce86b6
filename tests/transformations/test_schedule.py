import json
from dataclasses import dataclass

import pytest

import autotune
from autotune import transformations
from autotune.transformations import LoopTiling, Schedule
from tests import kernels
from tests.support import assert_agrees

STEP = {
    "transformation_type": "LoopTiling",
    "parameters": {"sizes": [4, 8]},
    "subgraph": {
        "0": {"element_id": "i", "type": "loop"},
        "1": {"element_id": "j", "type": "loop"},
    },
}
TEXT = json.dumps({"version": 1, "names": [], "steps": [STEP]})


def test_the_json_form():
    schedule = Schedule((LoopTiling(("i", "j"), (4, 8)),))
    assert schedule.to_json() == TEXT
    for saved in (TEXT, "\ufeff" + TEXT, TEXT.encode("utf-16"), TEXT.replace(", ", ",\r\n\t")):
        assert Schedule.from_json(saved) == schedule


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade"),
        ('"version": 1, ', "", "`version` must be an integer, and is missing"),
        ("LoopTiling", "LoopTilling", "did you mean `LoopTiling`"),
        ("sizes", "size", "did you mean `sizes`"),
        ("[4, 8]", '[4, "8"]', "must be an integer"),
        ("[4, 8]", "[4, true]", "must be an integer"),
        ("[4, 8]", "4", "must be a list"),
        ('"1":', '"2":', "element 1"),
        ('"parameters"', '"params"', "unknown key"),
        ("}]}", "}]", "not valid JSON"),
    ],
)
def test_bad_json_names_the_cause(old, new, message):
    with pytest.raises(autotune.AutotuneError, match=message):
        Schedule.from_json(TEXT.replace(old, new))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_schedule_survives_renaming_and_a_change_of_size(target):
    def swapped_names(B, C, A):
        for k in range(B.shape[0]):
            for i in range(B.shape[1]):
                for j in range(C.shape[1]):
                    B[k, i] += C[k, j] * A[j, i]

    args = kernels.triple(21, 9, 30)
    for schedule in autotune.sample(
        kernels.multiply, kernels.triple(), target=target, count=3, seed=0
    ):
        replayed = Schedule.from_json(schedule.to_json())
        built = autotune.build(
            swapped_names, args, target=target, schedule=replayed, emulate=target != "cpu"
        )
        assert_agrees(built, swapped_names, args)


def test_a_class_of_the_users_does_not_replace_ours():
    @dataclass(frozen=True)
    class LoopTiling(transformations.Transformation):
        def apply(self, program):
            return program

    schedule = Schedule((transformations.LoopTiling(("i",), (4,)), LoopTiling()))
    assert Schedule.from_json(schedule.to_json()) == schedule
    assert str(schedule).splitlines() == ["LoopTiling(i, sizes=4)", f"{__name__}.LoopTiling()"]
    # An earlier release stored it under the plain name.
    assert Schedule.from_json(schedule.to_json().replace(f"{__name__}.", "")) == schedule
