"""Arithmetic means what it means in Python and NumPy."""

import math
import warnings

import numpy as np
import pytest

import autotune
from autotune.ir.dtypes import DTYPES, numpy_dtype
from tests.support import agrees, assert_same, module_from, random


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True, True, False])
    if "float" in dtype:
        return np.array(
            [0.0, -0.0, 1, -1, 2.5, -7.25, 3, 1e30, np.inf, -np.inf, np.nan], numpy_dtype(dtype)
        )
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 70, limits.max, limits.max - 1, limits.min]
    return np.array(values + [-1, -3, -7] * (limits.min < 0), dtype)


OPERATIONS = (
    *(
        f"a {operator} b"
        for operator in [
            "+",
            "-",
            "*",
            "/",
            "//",
            "%",
            "&",
            "|",
            "^",
            "<<",
            ">>",
            "<",
            "<=",
            "==",
            "!=",
            ">",
            ">=",
        ]
    ),
    *("-a", "~a", "abs(a)", "a ** 2", "a * 4 - 1", "a / 2", "a + 0.5", "a < 300", "a and b"),
    *(f"np.{name}(a, b)" for name in ("minimum", "maximum", "fmin", "logical_xor")),
    *(f"np.{name}(a)" for name in ("sign", "isnan", "isfinite", "square", "float32")),
)
PAIRS = [(dtype, dtype) for dtype in DTYPES] + [
    ("int8", "uint8"),
    ("uint32", "int32"),
    ("int64", "uint64"),
    ("uint64", "int16"),
    ("float32", "int16"),
    ("int32", "float32"),
    ("float32", "float64"),
    ("bool", "int8"),
]


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_operators_on_every_pair_of_awkward_values(left, right, tmp_path):
    x, y = (grid.ravel() for grid in np.meshgrid(awkward(left), awkward(right)))
    expected = {}
    with warnings.catch_warnings(action="ignore"):
        for text in OPERATIONS:
            if text == "a and b" and left != right:
                continue
            try:
                expected[text] = np.array(
                    [eval(text, {"np": np, "a": a, "b": b}) for a, b in zip(x, y, strict=True)]
                )
            except TypeError:
                continue
    names = [f"out{n}" for n in range(len(expected))]
    stores = "".join(
        f"        {name}[i] = {text}\n" for name, text in zip(names, expected, strict=True)
    )
    source = f"import numpy as np\ndef f(x, y, {', '.join(names)}):\n"
    source += "    for i in range(len(x)):\n        a, b = x[i], y[i]\n"
    outputs = [np.zeros_like(values) for values in expected.values()]
    autotune.kernel(module_from(tmp_path / "generated.py", source + stores).f)(x, y, *outputs)
    for text, found in zip(expected, outputs, strict=True):
        np.testing.assert_array_equal(found, expected[text], err_msg=text)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_match_numpy(dtype):
    def functions(out, x):
        for i in range(x.shape[0]):
            v = x[i]
            out[i, 0] = np.exp(v) + np.tanh(v)
            out[i, 1] = np.log(v)
            out[i, 2] = np.sqrt(v)
            out[i, 3] = np.arctan2(v, 2) + np.floor(v)
            out[i, 4] = v**1.5
            out[i, 5] = np.clip(v, -1, 2) + np.where(v > 0, 1, v)
            out[i, 6] = max(v, 1) + min(1, v)

    x = np.tile(awkward(dtype), 3)
    agrees(functions, np.zeros((x.size, 7), dtype), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hypot_neither_overflows_nor_underflows_on_the_way(dtype):
    def lengths(x):
        return np.hypot(x[:, None], x)

    limits = np.finfo(dtype)
    scales = np.geomspace(limits.tiny, limits.max / 2, 60, dtype=dtype)
    x = np.array([0, -3, 4, np.nan, np.inf, -np.inf, limits.smallest_subnormal, *scales], dtype)
    found = autotune.kernel(lengths, target="cpu")(x)
    np.testing.assert_allclose(found, lengths(x), rtol=2 * limits.eps)
    assert found[1, 2] == 5


def test_math_functions_compute_in_double():
    def functions(x):
        v = x[0]
        return (
            math.exp(v) + math.log(v, 2) + math.sin(v) + math.hypot(v, 3) + math.erf(v),
            math.floor(v * 10) + round(v * 10) + int(-v * 10),
            math.pow(v, 3) + math.fabs(-v) + math.pi,
            math.isnan(v),
            divmod(-7, int(v) + 2),
        )

    agrees(functions, np.array([1.25], np.float32))


def test_python_floor_division_and_modulo_of_indices():
    def table(out, divisor):
        for i in range(out.shape[0]):
            out[i, 0] = (i - 7) // 3
            out[i, 1] = (i - 7) % 3
            out[i, 2] = (i - 7) // divisor
            out[i, 3] = (i - 7) % divisor
            out[i, 4] = (i - 7) >> 1

    for divisor in (4, -4):
        agrees(table, np.zeros((15, 5), np.int64), divisor)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
def test_a_sum_takes_the_type_of_its_terms(dtype):
    def doubled_sum(x):
        total = 0
        for value in x:
            total += value
        return total * 2

    agrees(doubled_sum, random(300, dtype=dtype))


def test_a_start_value_that_the_elements_cannot_hold_is_kept():
    def least(out, x):
        best, scale = 1000, 0.1
        for i in range(x.shape[0]):
            best = min(best, x[i])
            if x[i] > 200:
                scale = np.float32(x[i])
        out[0], out[1] = best, scale

    agrees(least, np.zeros(2), np.array([], np.uint8))
    agrees(least, np.zeros(2), np.array([9, 7], np.uint8))


def test_unsigned_hash_wraps():
    def hashes(out, x):
        for i in range(x.shape[0]):
            h = np.uint64(14695981039346656037)
            for _ in range(3):
                h = (h ^ np.uint64(x[i])) * np.uint64(1099511628211)
            out[i] = h >> 7

    agrees(hashes, np.zeros(9, np.uint64), random(9, dtype="uint8"))


@pytest.mark.parametrize(
    ("expression", "value", "message"),
    [
        ("1 // int(v)", 0, "division by zero"),
        ("1.0 / float(v)", 0, "division by zero"),
        ("math.sqrt(v)", -1, "domain of `math.sqrt`"),
        ("math.log(v)", 0, "domain of `math.log`"),
        ("math.exp(v)", 1000, "domain of `math.exp`"),
        ("int(v)", np.nan, "does not fit"),
        ("int(v) ** 70", 3, "beyond 64 bits"),
        ("int(v) * int(v) * int(v)", 2**30, "beyond 64 bits"),
        ("int(v) << 62", 2, "beyond 64 bits"),
        ("np.int8(1) + int(v)", 300, "does not fit in int8"),
    ],
)
def test_what_python_would_not_compute_raises(expression, value, message, tmp_path):
    source = f"import math, numpy as np\ndef f(x):\n    v = x[0]\n    return {expression}\n"
    function = module_from(tmp_path / "faults.py", source).f
    compiled = autotune.kernel(function)
    with pytest.raises(autotune.AutotuneError, match=f"faults.py:4.*{message}"):
        compiled(np.array([value], np.float64))
    assert_same(compiled(np.ones(1)), function(np.ones(1)))


def test_a_store_that_does_not_fit_raises_and_one_to_unsigned_wraps():
    def store(out, x):
        out[0] = x[0]

    agrees(store, np.zeros(1, np.uint8), np.array([300]))
    agrees(store, np.zeros(1, np.int8), np.array([-3.9]))
    with pytest.raises(autotune.AutotuneError, match="does not fit in int8"):
        autotune.kernel(store)(np.zeros(1, np.int8), np.array([300]))


def test_strict_fp_matches_to_the_last_bit():
    def dot(x, y):
        total = 0.0
        for i in range(x.shape[0]):
            total += x[i] * y[i]
        return total

    args = random(5001, dtype="float32"), random(5001, dtype="float32", seed=1)
    strict = autotune.kernel(dot, strict_fp=True)
    for schedule in autotune.sample(strict, args, target="cpu", count=3, seed=0):
        assert autotune.build(strict, args, target="cpu", schedule=schedule)(*args) == dot(*args)


@pytest.mark.parametrize("position", [0, 40, 99])
def test_nan_in_a_maximum_follows_the_spelling(position):
    def extremes(x):
        ignoring, resetting, spreading, branching = x[0], x[0], x[0], x[0]
        for i in range(x.shape[0]):
            ignoring = max(ignoring, x[i])
        for i in range(x.shape[0]):
            resetting = max(x[i], resetting)
        for i in range(x.shape[0]):
            spreading = np.maximum(x[i], spreading)
        for i in range(x.shape[0]):
            if x[i] < branching:
                branching = x[i]
        return ignoring, resetting, spreading, branching

    x = random(100)
    x[position] = np.nan
    agrees(extremes, x)
