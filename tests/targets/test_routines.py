"""Library nodes in every layout: the driver's or BLAS's own calls, or the strided kernels."""

import numpy as np
import pytest

import autotune
from autotune.transformations import LibraryOffload, Normalization, Schedule, TransferExtraction
from tests.support import assert_agrees_on, driver_calls, module_from, program_of, random

# The statement, and whether BLAS takes it.
PRODUCTS = [
    ("C[0, i, j] += A[0, i, k] * B[0, k, j]", True),
    ("C[0, j, i] += A[0, k, i] * B[0, k, j]", True),
    ("C[b, i, j] -= scale * A[b, k, i] * B[1, j, k]", True),
    ("C[b, j + 1, i + 2] += A[b, i, k] * B[b, j, k]", True),
    ("C[i, b, j] += A[b, i, k] * B[k, b, j]", False),
    ("C[0, i, 2 * j] += A[0, i, k] * B[0, k, j]", False),
    ("C[0, i, j] += A[0, i, 7 - k] * B[0, k, j]", False),
    ("C[0, i, j] += A[0, 0, i + k] * B[0, k, j]", False),
    ("C[0, 0, i + j] += A[0, i, k] * B[0, k, j]", False),
    ("C[0, b + i, j] += A[b, i, k] * B[b, k, j]", False),
    ("C[b + 2 * d, i, j] += A[b, i, k] * B[d, k, j]", True),
]


def nest(tmp_path, statement):
    extents = {"i": 3, "b": 2, "d": 2, "j": 4, "k": 5}
    used = [name for name in extents if name in statement.replace("scale", "")]
    loops = [f"{'    ' * n}for {name} in range({extents[name]}):" for n, name in enumerate(used, 1)]
    lines = ["def nest(C, A, B, scale):", *loops, "    " * (len(used) + 1) + statement]
    return module_from(tmp_path / "nest.py", "\n".join(lines)).nest


def run(gpu, function, args):
    (loop,) = program_of(function, args, Normalization()).body
    steps = Normalization(), LibraryOffload(loop.name), TransferExtraction(f"{loop.name}.kernel")
    built = autotune.build(function, gpu.arrays(args), schedule=Schedule(steps))
    with driver_calls() as counts:
        assert_agrees_on(gpu, built, function, args)
    assert built.transfers == []
    return counts


def operands(dtype="float64", scale=1.5):
    return *(random(6, 7, 8, dtype=dtype, seed=n) for n in range(3)), np.dtype(dtype).type(scale)


@pytest.mark.parametrize(("statement", "is_blas"), PRODUCTS)
def test_products(gpu, tmp_path, statement, is_blas):
    counts = run(
        gpu, nest(tmp_path, statement), operands("float32" if "b" in statement else "float64")
    )
    if gpu.emulated:
        assert (bool(counts["products"]), bool(counts["launches"])) == (is_blas, not is_blas)


def test_a_scale_that_lives_on_the_device_is_fetched(gpu, tmp_path):
    function = nest(tmp_path, "C[0, i, j] += scale * A[0, i, k] * B[0, k, j]")
    args = (*operands()[:3], np.array(2.5))
    for steps in ([], [TransferExtraction("i.kernel")]):
        schedule = Schedule((Normalization(), LibraryOffload("i"), *steps))
        built = autotune.build(function, gpu.arrays(args), schedule=schedule)
        assert_agrees_on(gpu, built, function, args)


def test_a_scale_of_zero_keeps_nan(gpu, tmp_path):
    args = operands(scale=0)
    args[1][0, 1, 1] = np.inf
    run(gpu, nest(tmp_path, "C[0, i, j] += scale * A[0, i, k] * B[0, k, j]"), args)


@pytest.mark.parametrize(
    ("statement", "dtype", "launches"),
    [
        ("C[1, 1, i] = 0", "float64", 0),
        ("C[1, 1, i] = scale", "float32", 1),
        ("C[i, 1, 7 - 2 * j] = scale", "int16", 1),
        ("C[1, 1, i] = A[2, 2, i + 1]", "uint8", 0),
        ("C[i, j, k] = A[j, 6 - i, k + 1]", "uint8", 1),
        ("C[i, j, k] = A[1, j, k]", "float64", 1),
        ("C[0, i, j] = C[0, i + 1, j + 1]", "float32", 2),
        ("C[0, i, j] = C[1, i, j]", "float32", 1),
    ],
)
def test_fills_and_copies(gpu, tmp_path, statement, dtype, launches):
    counts = run(gpu, nest(tmp_path, statement), operands(dtype, 3))
    assert counts["launches"] == launches or not gpu.emulated
