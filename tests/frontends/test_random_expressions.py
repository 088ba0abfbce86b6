"""Random NumPy expressions over random shapes, slices and dtypes, with NaN and empty arrays."""

import random
import warnings

import numpy as np
import pytest

import autotune
from tests.support import module_from

DTYPES = ["float64", "float64", "float32", "int64", "int32", "int8", "uint8", "bool"]
UNARY = ["-{}", "abs({})", "{}.T", "np.flip({})", "np.sqrt({})", "np.isnan({})", "{}.ravel()"]
BINARY = [f"({{}} {symbol} {{}})" for symbol in ["+", "-", "*", "/", "<", "==", "&", "@"]]
BINARY += ["np.maximum({}, {})", "np.where({0} > 1, {0}, {1})", "np.add.outer({}, {})"]
REDUCTIONS = ["sum", "prod", "min", "max", "mean", "any", "all", "argmax", "cumsum", "var"]


def random_array(rng, extents):
    shape = [rng.choice(extents) for _ in range(rng.randint(1, 3))]
    # Halves keep sums and products exact, so that no comparison hangs on a rounding.
    values = np.random.default_rng(rng.randrange(2**32)).integers(-6, 7, shape) / 2
    dtype = rng.choice(DTYPES)
    if dtype.startswith("float") and values.size and rng.random() < 0.3:
        values.flat[rng.randrange(values.size)] = rng.choice([np.nan, np.inf])
    return values.astype(dtype) if dtype.startswith("float") else values.astype(int).astype(dtype)


def random_subscript(rng):
    def bound():
        return rng.choice(["", "", rng.randint(-6, 6)])

    sliced = f"{bound()}:{bound()}:{rng.choice(['', '', 2, -1, -3])}"
    return rng.choice([sliced, sliced, sliced, "None", "...", str(rng.randint(-2, 1))])


def random_step(rng, first, second):
    axis = rng.choice([None, 0, -1, 1])
    return rng.choice(
        [
            rng.choice(UNARY).format(f"({first})"),
            rng.choice(BINARY).format(first, second),
            rng.choice(BINARY).format(first, second),
            rng.choice(BINARY[:6]).format(first, rng.choice(["2", "0.5", "np.float32(3)"])),
            f"({first})[{', '.join(random_subscript(rng) for _ in range(rng.randint(1, 3)))}]",
            f"np.{rng.choice(REDUCTIONS)}({first}, axis={axis})",
        ]
    )


def random_case(seed):
    """Some arrays, and expressions over them that NumPy accepts."""
    rng = random.Random(seed)
    extents = [rng.choice([0, 1, 2, 3, 5]), *[rng.choice([2, 3, 7])] * 3]
    arrays = {name: random_array(rng, extents) for name in "abc"}
    known = list(arrays)
    while len(known) < 14:
        text = random_step(rng, rng.choice(known), rng.choice(known))
        try:
            value = eval(text, {"np": np, **arrays})
        except (ValueError, TypeError, IndexError, OverflowError):
            continue
        rounds = any(word in text[3:] for word in ("sqrt", "mean", "var", "/"))
        if value.dtype != "float16" and value.size < 2000 and len(text) < 150 and not rounds:
            known.append(text)
    return arrays, known[-7:]


def check(seed, folder):
    with warnings.catch_warnings(action="ignore"):
        arrays, texts = random_case(seed)
        source = f"import numpy as np\ndef f(a, b, c):\n    return {', '.join(texts)}\n"
        function = module_from(folder / f"case{seed}.py", source).f
        expected = function(**arrays)
    found = autotune.kernel(function, target="cpu")(**arrays)
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, err_msg=text, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions(seed, tmp_path):
    check(seed, tmp_path)
