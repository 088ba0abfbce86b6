import pytest

import autotune
from autotune.transformations import FillFusion, LocalAccumulation, LoopInterchange
from tests.support import assert_agrees, module_from, random, refused, scheduled

STEP = FillFusion("r", "y")


def kernel(tmp_path, update="y[r] += A[r, c]", rows=6, between="pass", columns="4"):
    source = f"""
def f(y, A, b):
    for i in range(6):
        y[i] = 2 * b[i]
    {between}
    for r in range({rows}):
        for c in range({columns}):
            {update}
"""
    return module_from(tmp_path / "kernel.py", source).f, (
        random(9),
        random(9, 9),
        random(9, seed=1),
    )


@pytest.mark.parametrize("earlier", [(), (LocalAccumulation("c"),)])
@pytest.mark.parametrize("update", ["y[r] += A[r, c]", "y[r] = max(y[r], 3 * A[r, c])"])
def test_the_first_update_starts_from_the_filled_value(tmp_path, earlier, update):
    scheduled(*kernel(tmp_path, update), *earlier, STEP)


def test_the_sum_may_be_the_outer_loop(tmp_path):
    scheduled(*kernel(tmp_path), LoopInterchange(("c", "r")), FillFusion("c", "y"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rows": 5}, "exactly one first update"),
        ({"rows": 7}, "exactly one first update"),
        ({"columns": "r"}, "exactly one first update"),
        ({"update": "y[(r + c) // 2] += A[r, c]", "rows": 9}, "exactly one first update"),
        ({"update": "y[r] += A[r, c] * y[0]"}, "more with it than one update"),
        ({"between": "b[0] = 1"}, "changes meanwhile"),
        ({"between": "A[0, 0] = y[1]"}, "no plain nest fills it"),
    ],
)
def test_refusals(tmp_path, change, reason):
    function, args = kernel(tmp_path, **change)
    refused(function, args, STEP, reason=reason)


@pytest.mark.parametrize("shape", [(5, 37, 41, 24), (4, 20, 130, 70), (1, 33, 40, 200)])
def test_direct_tiles_with_ragged_edges(shape):
    def product(A, B):
        return A @ B.mT

    items, rows, depth, columns = shape
    args = random(items, rows, depth), random(items, columns, depth)
    built = autotune.build(product, args, target="cpu")
    assert [type(step).__name__ for step in built.schedule.steps].count("Packing") == 1
    assert_agrees(built, product, args)
