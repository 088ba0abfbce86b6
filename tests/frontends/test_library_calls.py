"""Calls that stay with NumPy or Python, between compiled loops."""

import random as pythons_random

import numpy as np
import pytest

import autotune
from autotune.ir.errors import KernelFault
from autotune.transformations import Multithreading
from tests.support import (
    agrees,
    assert_agrees,
    assert_agrees_on,
    assert_same,
    copies,
    random,
    refused,
)


def filtered(signal, cutoff):
    spectrum = np.fft.rfft(signal - signal.mean())
    spectrum *= np.exp(-((np.arange(spectrum.size) / cutoff) ** 2))
    return np.fft.irfft(spectrum) * 2


def implicit_steps(A, u):
    for _ in range(3):
        u[:] = np.linalg.solve(A + 5 * np.eye(len(u)), u) + np.linalg.det(A)


def walk(rng, n):
    steps = rng.normal(size=n)
    for i in range(n):
        steps[i] += rng.uniform(-1, 1) * rng.standard_normal() + rng.integers(0, i + 1)
    rng.shuffle(steps)
    return steps.cumsum(), np.random.default_rng(n).random(3)


def global_draws(n):
    total = np.random.rand(n, 2).sum()
    for _ in range(n):
        total += np.random.normal(1, 2) + np.random.randint(5) + pythons_random.random()
        total += np.random.randint(-(2**40), 9) * 2.0**-40 + pythons_random.randint(1, 3)
    return total, np.random.choice(n, 2, replace=False)


def chatty(x):
    for i in range(2):
        x[i] *= 2
        print(f"x[{i}] = {x[i]:.2f}", x[:2].round(1), sep="; ")
    print("%d%%" % len(x), "{}".format([1, 2.5]))  # noqa: UP031, UP032


def test_other_shapes_need_no_new_lifting():
    compiled = autotune.kernel(filtered)
    for size in (64, 50, 31, 20):
        assert_agrees(compiled, filtered, (random(size), 6.0))
    assert len(*compiled.definition._lifted.values()) <= 2


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("function", "args"),
    [(filtered, (random(64), 6.0)), (implicit_steps, (random(6, 6), random(6)))],
)
def test_sampled_schedules_keep_the_calls_in_order(function, args, target):
    for schedule in autotune.sample(function, args, target=target, count=3, seed=0):
        built = autotune.build(
            function, args, target=target, schedule=schedule, emulate=target != "cpu"
        )
        assert_agrees(built, function, args)


def test_a_loop_with_a_call_gets_no_threads():
    def rows_in_order(A):
        out = np.empty(A.shape, np.int64)
        for i in range(len(A)):
            out[i] = np.argsort(A[i])
        return out

    refused(rows_in_order, (random(9, 5),), Multithreading("i"), reason="it calls `numpy.argsort`")


def test_on_a_gpu_the_arrays_stay_there(gpu):
    args = random(4096), 6.0
    built = autotune.build(filtered, gpu.arrays(args))
    assert_agrees_on(gpu, built, filtered, args)
    assert copies(built) == []


def test_a_generator_gives_its_own_numbers_and_moves_on():
    agrees(walk, np.random.default_rng(1), 5)


def test_the_global_generators_too():
    def results(function):
        np.random.seed(0)
        pythons_random.seed(0)
        return function(4), function(4), np.random.rand(), pythons_random.random()

    assert_same(results(autotune.kernel(global_draws)), results(global_draws))


def test_tuning_draws_no_number_and_prints_nothing(capfd):
    rng = np.random.default_rng(1)
    for function, args in ((walk, (rng, 50)), (global_draws, (50,)), (chatty, (random(9),))):
        result = autotune.tune(function, args, trials=2)
        assert "wrong" not in set(result.trials.status)
    assert rng.random() == np.random.default_rng(1).random()
    assert "x[0]" not in capfd.readouterr().out


def test_print_prints_the_same(capsys):
    chatty(random(5))
    expected = capsys.readouterr().out
    autotune.kernel(chatty)(random(5))
    assert capsys.readouterr().out == expected


def test_what_a_library_raises_names_the_line():
    with pytest.raises(KernelFault, match=r"np.linalg.solve.*LinAlgError: Singular"):
        autotune.kernel(implicit_steps)(-5 * np.eye(3), np.ones(3))


def test_explain_lists_them():
    text = autotune.kernel(filtered).explain(random(64), 6.0)
    assert "numpy.fft.rfft" in text
    assert "numpy.fft.irfft" in text
