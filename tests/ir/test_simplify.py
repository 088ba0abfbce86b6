import operator
import random

import pytest

from autotune.ir.expr import Const, Sym, op
from autotune.ir.footprints import extreme
from autotune.ir.linear import inequalities, interval, linear
from autotune.ir.nodes import Loop
from autotune.ir.printer import show
from autotune.ir.simplify import simplify

RANGES = {"i": (0, 7), "j": (-3, 4), "n": (1, 40)}
MEANING = {"min": min, "max": max} | {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "lt", "le", "eq")
}


def value_of(expr, point):
    if isinstance(expr, Const | Sym):
        return point[expr.name] if isinstance(expr, Sym) else expr.value
    return MEANING[expr.op](*(value_of(arg, point) for arg in expr.args))


def random_index(rng, depth):
    if depth == 0:
        return rng.choice([*map(Sym, RANGES), Const(rng.randint(-9, 9))])
    name = rng.choice(["add", "add", "sub", "mul", "floordiv", "mod", "min", "max"])
    constant = name in ("mul", "floordiv", "mod")
    right = (
        Const(rng.choice([1, 2, 3, 4, 8])) if constant else random_index(rng, rng.randrange(depth))
    )
    return op(name, random_index(rng, depth - 1), right)


@pytest.mark.parametrize("seed", range(4))
def test_rewrites_and_bounds_keep_to_the_value(seed):
    rng = random.Random(seed)
    loops = [Loop(name, Const(low), Const(high + 1), ()) for name, (low, high) in RANGES.items()]
    for _ in range(150):
        expr = random_index(rng, 4)
        test = op(rng.choice(["lt", "le", "eq"]), expr, random_index(rng, 2))
        simple, simple_test = simplify(expr, RANGES), simplify(test, RANGES)
        low, high = interval(expr, RANGES)
        least, most = (value_of(extreme(expr, loops, largest), {}) for largest in (False, True))
        forms = [form.expr() for form in inequalities(linear(expr))]
        for _ in range(12):
            point = {name: rng.randint(*span) for name, span in RANGES.items()}
            value = value_of(expr, point)
            assert value_of(simple, point) == value, show(expr)
            assert value_of(simple_test, point) == value_of(test, point), show(test)
            assert max(low, least) <= value <= min(high, most), show(expr)
            assert all(value_of(form, point) >= 0 for form in forms) == (value >= 0), show(expr)


def test_a_tiled_index_falls_apart_again():
    index = op("add", op("mul", 8, Sym("n")), Sym("i"))
    assert show(simplify(op("floordiv", index, 8), RANGES)) == "n"
    assert show(simplify(op("mod", index, 8), RANGES)) == "i"
    assert show(simplify(op("lt", index, 64), RANGES)) == "n <= 7"


def test_zeros_of_both_signs_are_different_constants():
    assert Const(0.0, "float64") != Const(-0.0, "float64")
