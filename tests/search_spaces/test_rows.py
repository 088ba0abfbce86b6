"""Array code that works row by row becomes one GPU kernel, which reads and writes each row once."""

import re

import numpy as np
import pytest

import autotune
from autotune.targets.gpu_compilers import run_nvrtc
from tests.support import assert_agrees_on, random


def softmax(X):
    weights = np.exp(X - X.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def standardised(X):
    gaps = X - X.mean(axis=-1, keepdims=True)
    return gaps / np.sqrt((gaps * gaps).mean(axis=-1, keepdims=True) + 1e-5)


def scaled_softmax(X):
    return softmax(0.3 * X)


@pytest.mark.parametrize("function", [softmax, standardised, scaled_softmax])
def test_results(gpu, function):
    for shape in (141, 132), (3, 47, 37):
        args = (random(*shape, dtype="float32"),)
        built = autotune.build(function, gpu.arrays(args))
        assert built.source.count("__global__") == 1
        assert_agrees_on(gpu, built, function, args)


@pytest.mark.parametrize("dialect", ["cuda"])
@pytest.mark.parametrize("function", [softmax, standardised])
@pytest.mark.parametrize("length", [768, 8192])
def test_a_row_stays_in_registers(function, length, compiled_dialect):
    source = autotune.build(function, (np.zeros((200, length), np.float32),), target="cuda").source
    ptx = run_nvrtc(source, "sm_90")["PTX"].decode()
    moves = re.findall(r"(ld|st)\.(?:global|local)\S*?(\.v4)?\.f32", ptx)
    assert set(moves) == {("ld", ".v4"), ("st", ".v4")}
    assert moves.count(("ld", ".v4")) == moves.count(("st", ".v4"))


def test_a_run_that_is_overwritten_is_not_loaded_first(gpu):
    def scaled(X):
        Y = np.empty_like(X)
        for i in range(X.shape[0]):
            total = 0.0
            for j in range(X.shape[1]):
                Y[i, j] = X[i, j] + 1
                total += Y[i, j]
            Y[i] /= total
        return Y

    args = (random(3, 128),)
    built = autotune.build(scaled, gpu.arrays(args))
    assert_agrees_on(gpu, built, scaled, args)
    assert not gpu.emulated or built.counters.global_bytes == 2 * args[0].nbytes
