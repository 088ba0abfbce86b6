"""Skewed tiles, splitting and sinking, and the benchmark's kernels under what the space makes of them."""

from dataclasses import replace

import pytest

import autotune
from autotune.ir.limits import CpuLimits
from autotune.kernels.api import prepare
from autotune.kernels.c_inputs import made_arguments
from autotune.kernels.variants import compile_schedule, run
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.space import Space
from autotune.transformations import (
    AffineTiling,
    LoopSinking,
    LoopSplitting,
    LoopTiling,
    Multithreading,
    Packing,
    Vectorization,
)
from benchmarks import cpu_kernels
from benchmarks.cpu_suite import SOURCE
from tests.support import assert_agrees, random, refused, scheduled, text_of

SUITE = [case for cases in cpu_kernels.SUITE.values() for case in cases]


def sweeps(a, b, steps):
    for t in range(steps):
        for i in range(1, len(a) - 1):
            b[i] = (a[i - 1] + a[i + 1]) / 2
        for i in range(1, len(a) - 1):
            a[i] = (b[i - 1] + b[i + 1]) / 2 + t


def paths(D):
    for k in range(len(D)):
        for i in range(len(D)):
            for j in range(len(D)):
                D[i, j] = min(D[i, j], D[i, k] + D[k, j])


def filters(Y, X):
    for j in range(X.shape[1]):
        level = 0.0
        for i in range(X.shape[0]):
            level = level / 2 + X[i, j]
            Y[i, j] = level


SWEEPS = random(41), random(41, seed=1), 9
SKEWED = ("1 0 0, 2 1 0", "1 0 0, 2 1 1")


def test_time_tiles_run_as_a_wavefront():
    scheduled(
        sweeps, SWEEPS, AffineTiling("t", SKEWED, (3, 7), (0, 1), True), Multithreading("t.t1")
    )


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (AffineTiling("t", ("1 0 0, 0 1 0",) * 2, (3, 7), (0, 1)), "would turn that around"),
        (AffineTiling("t", SKEWED[:1], (3, 7), (0, 1)), "has 2 pieces"),
        (AffineTiling("t", ("1 0", "1 0"), (3,), (0,)), "needs 3 numbers"),
        (AffineTiling("t", ("t", "t"), (3,), (0,)), "not rows of small integers"),
        (AffineTiling("t", SKEWED, (3, 7), (0, 2)), "only 2 coordinates"),
        (AffineTiling("t", SKEWED, (3,), (0, 1), True), "too few coordinates"),
        (LoopSplitting("t", "i"), "is not around"),
        (LoopSinking("t"), "in an earlier iteration"),
        (LoopSinking("i"), "it has none"),
    ],
)
def test_refusals(step, reason):
    refused(sweeps, SWEEPS, step, reason=reason)


def test_splitting_at_the_pivot_frees_the_rest():
    args = (random(11, 11) - 0.6,)
    refused(paths, args, Multithreading("i"), reason="in an earlier iteration")
    steps = (
        LoopSplitting("i", "k"),
        LoopSplitting("j.after", "k"),
        Vectorization("j.after.after", 4),
    )
    scheduled(paths, args, *steps, Multithreading("i.after"), Multithreading("i.before"))


def test_sinking_vectorises_across_recurrences():
    args = random(9, 13), random(9, 13, seed=1)
    steps = LoopTiling(("j",), (4,)), LoopSinking("j.i"), Vectorization("j.i.2", 4)
    scheduled(filters, args, *steps)
    assert "level: float64[4]" in text_of(filters, args, *steps)


@pytest.mark.parametrize(("rows", "copies"), [(5, 1), (16, 1), (40, 1), (140, 2)])
def test_a_product_copies_both_operands_only_if_it_has_many_rows(rows, copies):
    def product(A, B):
        return A @ B

    args = random(rows, 67), random(67, 131, seed=1)
    built = autotune.build(product, args, target="cpu")
    assert sum(isinstance(step, Packing) for step in built.schedule.steps) == copies
    assert copies == 1 or "__builtin_prefetch(&result" in built.source
    assert_agrees(built, product, args)


@pytest.mark.parametrize(
    ("name", "sizes"), [(name, sizes) for name, _, sizes in SUITE], ids=[case[0] for case in SUITE]
)
def test_the_suite_with_the_vectors_of_avx512_avx2_and_arm(name, sizes):
    """Caches this small make the defaults tile what is quick to test."""
    kernel = autotune.load_c(SOURCE, name)
    args = made_arguments(kernel.definition, {n: 37 if n == "n" else 5 for n in sizes})
    plain = autotune.build(kernel, args, target="cpu", schedule=autotune.Schedule())
    for width, registers in ((64, 32), (32, 16), (16, 32)):

        def tuned(*given, width=width, registers=registers):
            _, call = prepare(kernel, given)
            target = replace(call.target("cpu"), cpu=CpuLimits(2, width, registers, 256, 256))
            schedule = Space(call.program, target.cpu).default()
            return run(compile_schedule(call.program, schedule, target), call)

        assert_agrees(tuned, plain, args)
    if twin := getattr(cpu_kernels, name, None):
        assert_agrees(plain, twin, args)
        assert_agrees(
            autotune.kernel(twin, target="cpu"), twin, tuple(a if a.ndim else int(a) for a in args)
        )


@pytest.mark.parametrize("diagonals", [False, True])
def test_a_front_of_tiles_may_lie_in_space(diagonals):
    args = 7, 0, random(37, 41), random(37, 41, seed=1)
    program = prepare(cpu_kernels.diffusion_2d, args)[1].program
    knobs = {"skewed tiles": True, "diagonals": diagonals, "fronts in space": True}
    knobs |= {f"tile size {d}": size for d, size in enumerate((4, 8, 16))}
    space = Space(program, CpuLimits(2, 32, 16, 256, 256))
    steps = space.draw(FixedChooser({f"_:{name}": v for name, v in knobs.items()})).steps
    assert steps[0].sizes == (8, 16, 4)
    built = scheduled(cpu_kernels.diffusion_2d, args, *steps)
    assert "omp parallel" in built.source


def test_two_products_with_one_matrix_read_it_once():
    def normal_equations(A, x):
        return A.T @ (A @ x)

    args = random(300, 200), random(200)
    built = autotune.build(normal_equations, args, target="cpu")
    assert "LoopFusion" in str(built.schedule)
    assert_agrees(built, normal_equations, args)
