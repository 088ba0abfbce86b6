import numpy as np
import pytest

import autotune
from autotune.search_spaces.draft import outermost_loops
from autotune.transformations import LoopPeeling, LoopUnrolling
from tests.support import refused, scheduled, text_of


def prefix(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def nest(y, A):
    for i in range(1, A.shape[0]):
        total = y[i - 1]
        row = np.empty(A.shape[1])
        for j in range(A.shape[1]):
            t = A[i, j] + total
            row[j] = t * t
            total = t / 2
        for k in range(A.shape[1]):
            total += row[A.shape[1] - 1 - k] / 100
        y[i] = total


def triangle(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j + 1] += A[i, j]


def nest_args():
    rng = np.random.default_rng(0)
    return rng.random(9), rng.random((9, 7))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("size", [0, 1, 3, 4, 10])
def test_every_iteration_runs_once(size, last):
    scheduled(prefix, (np.arange(size),), LoopPeeling("i", 3, last))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("loop", ["i", "j", "k"])
def test_inner_loops_and_locals(loop, last):
    scheduled(nest, nest_args(), LoopPeeling(loop, 2, last))


@pytest.mark.parametrize("last", [False, True])
def test_triangle(last):
    scheduled(triangle, (np.ones((6, 6)),), LoopPeeling("j", 2, last))


def test_both_ends():
    scheduled(nest, nest_args(), LoopPeeling("i", 1), LoopPeeling("i.rest", 2, last=True))


def test_order_of_the_pieces():
    text = text_of(prefix, (np.ones(10),), LoopPeeling("i", 3, last=True))
    assert text.index("for i.rest") < text.index("for i.peel")


def test_refusals():
    def ragged(x, n):
        for i in range(n[0]):
            x[i] = 1

    x = np.ones(9)
    refused(prefix, (x,), LoopPeeling("i", 0), reason="count")
    refused(prefix, (x,), LoopPeeling("i", 2**70), reason="count")
    refused(prefix, (x,), LoopUnrolling("i", 2), LoopPeeling("i", 1), reason="unrolled")
    refused(ragged, (x, np.array([3])), LoopPeeling("i", 1), reason="not affine")


def test_json_round_trip():
    schedule = autotune.Schedule((LoopPeeling("i", 1), LoopPeeling("i.rest", 2, last=True)))
    assert autotune.Schedule.from_json(schedule.to_json()) == schedule


@pytest.mark.parametrize("last", [False, True])
def test_in_a_rule(last, tmp_path):
    def peel(draft):
        for loop in outermost_loops(draft.program.body):
            count = draft.choose("peel", (1, 2, 3), default=2, of=loop)
            peeled, rest = map(draft.add(LoopPeeling(loop, count, last)).one, ("peeled", "rest"))
            assert (peeled, rest) == ("i.peel", "i.rest")
            draft.add(LoopUnrolling(peeled, 4))

    db = tmp_path / "db.sqlite"
    result = autotune.tune(nest, nest_args(), target="cpu", trials=4, rules=[peel], db=db)
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert result.trials["schedule"].str.contains("LoopPeeling").all()
