import numpy as np
import pytest

import autotune
from autotune.transformations import LoopTiling, MathStaging
from tests.support import assert_agrees, kernel_from, random, refused, scheduled

STEPS = LoopTiling(("i",), (16,)), MathStaging("i.i")


def loop(tmp_path, statement):
    return kernel_from(tmp_path, f"for i in range(1, len(a)):\n    {statement}", 2)


@pytest.mark.parametrize(
    ("statement", "stages"),
    [
        ("a[i] = np.tanh(np.log(1 + np.exp(b[i]))) + np.exp(b[i])", 3),
        ("a[i] = np.sin(a[i - 1]) * np.cos(b[i - 1])", 1),
        ("a[0] += b[i] ** np.sin(b[i])", 2),
    ],
)
def test_each_call_of_unchanging_values_gets_a_stage(tmp_path, statement, stages):
    source = scheduled(loop(tmp_path, statement), (random(45), random(45, seed=1)), *STEPS).source
    assert [f"stage{n}_[" in source for n in (stages - 1, stages)] == [True, False]


@pytest.mark.parametrize(
    "statement",
    [
        "a[i] = np.sin(a[i - 1])",
        "a[i] = np.exp(b[i + 1]) if i + 1 < len(b) else 0",
        "if b[i] > 1: a[i] = np.exp(b[i])",
        "a[i] = np.exp(b[int(b[i])])",
    ],
)
def test_what_cannot_be_computed_ahead(tmp_path, statement):
    refused(loop(tmp_path, statement), (random(45), random(45, seed=1)), *STEPS, reason="no call")


def test_a_chain_of_calls_is_staged_by_default():
    def mish(x):
        return x * np.tanh(np.log1p(np.exp(x)))

    for args in [(random(70_001, dtype="float32"),), (random(5, 300),)]:
        built = autotune.build(mish, args, target="cpu")
        assert "MathStaging" in str(built.schedule)
        assert_agrees(built, mish, args)
