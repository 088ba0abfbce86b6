import numpy as np
import pytest

import autotune
from autotune.transformations import Normalization, Recomputation
from tests.support import module_from, random, refused, scheduled, text_of

ARGS = random(9, 7), random(9, 7), np.arange(9)[::-1].copy()
FILL = "for i in range(9):\n    for j in range(7):\n        T[i, j] = {}"
EXP = FILL.format("np.exp(X[i, j] - i)")
USE = "Y[:] = T"


def kernel_of(tmp_path, *parts):
    lines = "\n".join(["T = np.empty((9, 7))", *parts]).replace("\n", "\n    ")
    return module_from(
        tmp_path / "made.py", f"import numpy as np\ndef f(Y, X, p):\n    {lines}\n"
    ).f


@pytest.mark.parametrize(
    "parts",
    [
        (EXP, "Y[:] = T / T.sum(axis=1, keepdims=True)"),
        (EXP, "Y[1:] = T[:-1, ::-1] + T[1:]", "X[:] = 0"),
        (EXP, "Y[:7] = T[2:].T", "if T[0, 0] > 1:\n    Y[0] = 0"),
        (
            "for t in range(3):",
            "    " + FILL.format("Y[i, j] + t").replace("\n", "\n    "),
            "    X += T",
            "    Y += X",
        ),
    ],
)
def test_each_read_becomes_the_formula(tmp_path, parts):
    function = kernel_of(tmp_path, *parts)
    scheduled(function, ARGS, Recomputation("T"))
    assert "T[" not in text_of(function, ARGS, Normalization(), Recomputation("T"))


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ((EXP, "X[0] = 0", USE), "what it is made of changes"),
        ((EXP, "X[:] = T[::-1]"), "what it is made of changes"),
        ((EXP, "T[0] = 0", USE), "single store"),
        ((EXP, "return T"), "single store"),
        ((EXP.replace("range(7)", "range(i % 7)"), USE), "the whole of it"),
        ((EXP.replace("range(9)", "range(1, 9)"), USE), "the whole of it"),
        ((FILL.format("T[8 - i, j] + 1"), USE), "before it is filled"),
        (("if X[0, 0] > 0:", "    " + EXP.replace("\n", "\n    "), USE), "or elsewhere"),
        (
            ("for i in range(7):", "    if X[i, 0] > 0:", "        T[i, i] = X[i, 0] + 1", USE),
            "the whole of it",
        ),
        ((EXP, "Y[:] = T[p]"), "may fail"),
        ((FILL.format("X[p[i], j]"), USE), "may fail"),
        ((FILL.format("0.3 * X[i, j]"), "Y[:] = T - T.max()"), "multiply-add"),
        ((FILL.format("np.sqrt(X[i, j] * X[i, j] + 0.3 * X[i, 0])"), USE), "multiply-add"),
    ],
)
def test_refusals(tmp_path, parts, reason):
    refused(kernel_of(tmp_path, *parts), ARGS, Recomputation("T"), reason=reason)


def test_a_product_is_recomputed_where_nothing_is_fused(tmp_path):
    function = kernel_of(tmp_path, FILL.format("0.3 * X[i, j]"), "Y[:] = T - T.max()")
    strict = autotune.kernel(function, strict_fp=True)
    scheduled(strict, ARGS, Recomputation("T"))
