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
