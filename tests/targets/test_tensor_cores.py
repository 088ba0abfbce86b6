"""Contractions and attention as Triton's kernels: on its interpreter, and compiled for real cards."""

import importlib.util
import math
import os
import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import autotune
from autotune.ir.errors import DeviceError
from autotune.kernels.api import aim
from autotune.search_spaces.choosers import RandomChooser
from autotune.search_spaces.space import Space
from autotune.targets.codegen.tiles import TileWriter
from autotune.targets.triton_compiler import run_triton
from autotune.transformations import Normalization, TensorCoreOffload
from tests.support import assert_agrees_on, driver_calls, fetched, refused

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("triton") and not os.environ.get("CI"), reason="no Triton"
)


def normal(*shapes, dtype=np.float16):
    rng = np.random.default_rng(0)
    return tuple((rng.standard_normal(shape) / 2).astype(dtype) for shape in shapes)


def dense(X, W, bias):
    return np.maximum(X @ W + bias, 0)


def gelu_after_scaling(X, W, scale):
    inputs = np.tanh(X * scale) + 1
    hidden = inputs @ W.T
    return hidden, 0.5 * hidden * (1 + np.tanh(0.8 * hidden))


def gemm(C, A, B, alpha, beta):
    for i in range(C.shape[0]):
        for j in range(1, C.shape[1]):
            C[i, j] *= beta
            for k in range(A.shape[0]):
                C[i, j] += alpha * A[k, i] * B[k, j]


def looped(C, A, B, bias):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = 0.0
            for k in range(A.shape[1]):
                total += A[i, k] * B[k, j]
            C[i, j] = max(total + bias[j], 0)


def batched(A, B):
    return np.einsum("bkhi,bjhk->bij", A, B)


def convolution(out, image, filters):
    for n in range(out.shape[0]):
        for f in range(out.shape[1]):
            for y in range(out.shape[2]):
                for x in range(out.shape[3]):
                    for c in range(filters.shape[1]):
                        for r in range(filters.shape[2]):
                            for s in range(filters.shape[3]):
                                out[n, f, y, x] += (
                                    image[n, c, 2 * y + r, x + s] * filters[f, c, r, s]
                                )


def padded_convolution(signal, filters):
    out = np.zeros((len(signal), len(filters)), signal.dtype)
    for x in range(len(signal)):
        for f in range(len(filters)):
            for r in range(3):
                for c in range(signal.shape[1]):
                    out[x, f] += (
                        signal[x + r - 1, c] if 0 <= x + r - 1 < len(signal) else 0
                    ) * filters[f, r, c]
    return out


def layers(X, first, second):
    return np.maximum(X @ first, 0) @ second


def in_a_host_loop(Y, X, W):
    for step in range(len(Y)):
        Y[step] = X @ W
        X[:] = Y[step] * 0.5


def attention(Q, K, V):
    scores = Q @ K.mT / math.sqrt(Q.shape[-1])
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights @ V


def causal_attention(out, Q, K, V):
    scores = np.where(
        np.tril(np.ones((len(Q), len(K)), bool)), Q @ K.T / np.sqrt(Q.shape[1]), -np.inf
    )
    weights = np.exp(scores - np.max(scores, axis=1)[:, None])
    out[:] = (weights @ V) / weights.sum(axis=1)[:, None]


def masked_attention(Q, K, V, hidden):
    scores = np.einsum("bhqd,bhkd->bhqk", Q * 0.25, K)
    scores = np.where(hidden, -np.inf, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhqk,bhkd->bhqd", weights / weights.sum(-1, keepdims=True), V)


def hidden_keys():
    """One query sees no key at all, and one none of the first forty."""
    hidden = np.random.default_rng(0).random((19, 45)) < 0.3
    hidden[3], hidden[4, :40] = True, True
    return hidden


# A function, its arguments, and how many kernels it becomes by default.
CASES = {
    "dense": (dense, normal((37, 75), (75, 141), 141), 1),
    "bfloat16": (dense, normal((67, 33), (33, 21), 21, dtype=bfloat16), 1),
    "prologue": (gelu_after_scaling, (*normal((35, 21), (19, 21)), np.float16(0.7)), 1),
    "gemm": (gemm, (*normal((19, 23), (7, 19), (7, 23)), 0.5, -1.5), 1),
    "loops": (looped, normal((18, 35), (18, 7), (7, 35), 35), 1),
    "einsum": (batched, normal((3, 3, 2, 19), (3, 21, 2, 3)), 1),
    "convolution": (convolution, normal((2, 5, 3, 7), (2, 2, 7, 8), (5, 2, 3, 2)), 1),
    "padding": (padded_convolution, normal((21, 3), (18, 3, 3)), 1),
    "layers": (layers, normal((20, 17), (17, 18), (18, 9)), 2),
    "host loop": (in_a_host_loop, normal((2, 9, 18), (9, 18), (18, 18)), 4),
    "attention": (attention, normal((2, 37, 24), (2, 83, 24), (2, 83, 20)), 1),
    "attention in bfloat16": (attention, normal((37, 24), (83, 24), (83, 20), dtype=bfloat16), 1),
    "attention in float32": (attention, normal((19, 300), (41, 300), (41, 7), dtype="float32"), 1),
    "causal": (causal_attention, normal((70, 16), (70, 16), (70, 16), (70, 16)), 1),
    "masked": (
        masked_attention,
        (*normal((2, 2, 19, 8), (2, 2, 45, 8), (2, 2, 45, 8)), hidden_keys()),
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_default_and_sampled_tilings_equal_the_function(name, gpu):
    function, args, kernels = CASES[name]
    built = autotune.build(function, gpu.arrays(args))
    assert "tl.dot" in built.source
    with driver_calls() as calls:
        assert_agrees_on(gpu, built, function, args)
    assert calls["launches"] == kernels or not gpu.emulated
    _, call, target = aim(function, gpu.arrays(args), None)
    space, chooser = (
        Space(call.program, target.cpu, target.gpu, only=(("*tensor cores", (True,)),)),
        RandomChooser(0),
    )
    for _ in range(2):
        sampled = autotune.build(function, gpu.arrays(args), schedule=space.draw(chooser).schedule)
        assert_agrees_on(gpu, sampled, function, args)


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def before_in_time(Q, K, V, t):
    return softmax(np.where(t[None, :] <= t[:, None], Q @ K.T, -np.inf)) @ V


def fading(Q, K, V, t):
    return softmax(Q @ K.T - np.abs(t[:, None] - t).astype(Q.dtype)) @ V


def biased_by_time(Q, K, V, t):
    return (softmax(Q @ K.T + t) @ V).astype(Q.dtype)


def lowest_for_early(Q, K, V, t):
    scores = np.where(t[:, None] > t[3], Q @ K.T / np.sqrt(8), -1e300)
    return (softmax(scores) @ V).astype(Q.dtype)


@pytest.mark.parametrize("function", [before_in_time, fading, biased_by_time, lowest_for_early])
def test_float64_beside_the_scores_keeps_its_digits(function, gpu):
    args = (*normal((20, 8), (20, 8), (20, 8), dtype="float32"), 1.7e9 + np.arange(20.0))
    assert_agrees_on(gpu, autotune.build(function, gpu.arrays(args)), function, args)


def test_an_infinite_value_stays_infinite(gpu):
    args = normal((20, 8), (20, 8), (20, 8), dtype=bfloat16)
    args[2][3, 2] = np.inf
    assert_agrees_on(gpu, autotune.build(attention, gpu.arrays(args)), attention, args)


def test_attention_in_float32_does_not_spill():
    args = (np.zeros((8, 1024, 128), np.float32),) * 3
    assert not autotune.build(attention, args, target="cuda", arch="sm_86").resources.spill_bytes


def test_the_scores_never_reach_memory(gpu):
    args = gpu.arrays(normal((256, 16), (256, 16), (256, 16)))
    built = autotune.build(attention, args)
    built(*args)
    assert [buffer.name for buffer in built._artifact.plan.buffers][3:] == [
        built._artifact.results[0].name
    ]
    assert not gpu.emulated or built.counters.global_bytes < 256 * 256 * 2


def test_a_long_sum_is_split(gpu):
    args = normal((17, 4200), (4200, 18), 18)
    built = autotune.build(dense, gpu.arrays(args))
    assert "tl.atomic_add" in built.source
    assert_agrees_on(gpu, built, dense, args)


def test_float32_is_cut_to_tf32_only_if_that_is_allowed(gpu):
    args = normal((33, 50), (50, 35), 35, dtype="float32")
    assert "tl.dot" not in autotune.build(dense, gpu.arrays(args)).source
    built = autotune.build(autotune.kernel(dense, allow_tf32=True), gpu.arrays(args))
    assert 1e-5 < np.abs(fetched(built(*gpu.arrays(args))) - dense(*args)).max() < 1e-2


def test_a_kernel_takes_any_size(gpu):
    kernel = autotune.kernel(attention)
    for queries, keys, features in (
        (5, 3, 2),
        (3, 9, 4),
        (4, 7, 6),
        (7, 5, 6),
        (9, 2, 6),
        (2, 3, 1),
        (3, 2, 3),
        (4, 4, 5),
        (5, 6, 7),
    ):
        args = normal((queries, features), (keys, features), (keys, 5))
        assert_agrees_on(gpu, kernel, attention, args)


def test_a_search_finds_no_tiling_wrong():
    args = normal((40, 24), (50, 24), (50, 24))
    result = autotune.tune(
        attention,
        args,
        target="cuda",
        emulate=True,
        trials=4,
        seed=0,
        only={"*tensor cores": [True]},
    )
    assert set(result.trials["status"]) <= {"ok", "pruned"}
    assert "TensorCoreOffload" in str(result.best.schedule)


def test_the_interpreter_sees_a_missing_mask(monkeypatch):
    plain = TileWriter._bind
    monkeypatch.setattr(
        TileWriter, "_bind", lambda self, axes, flat, mask: plain(self, axes, flat, "")
    )
    args = normal((5, 11), (11, 13), 13)
    with pytest.raises(DeviceError, match="reads out of bounds"):
        autotune.build(dense, args, target="cuda", emulate=True)(*args)


def squared_in_place(A):
    A[:] = A @ A


def unshifted(Q, K, V):
    weights = np.exp(Q @ K.T - 1)
    return weights / weights.sum(axis=1, keepdims=True) @ V


@pytest.mark.parametrize(
    ("function", "args", "reason"),
    [
        (squared_in_place, normal((9, 9)), "`A` is read while it is stored"),
        (unshifted, normal((5, 4), (6, 4), (6, 3)), "no softmax"),
        (dense, normal((5, 4), (4, 6), 6, dtype="float64"), "only sums, in float32"),
        (layers, normal((5, 4), (4, 6), (6, 3)), "neither one contraction nor attention"),
    ],
)
def test_what_one_kernel_cannot_do_is_refused(function, args, reason):
    program = Normalization().apply(aim(function, args, "cuda")[1].program)
    step = TensorCoreOffload(tuple(nest.name for nest in program.body if hasattr(nest, "name")))
    refused(function, args, step, reason=reason, target="cuda")


@pytest.mark.parametrize(
    ("name", "arch", "instruction"),
    [
        ("prologue", "sm_90", "HGMMA"),
        ("bfloat16", "sm_80", "HMMA"),
        ("masked", "sm_90", "HGMMA"),
        ("causal", "gfx942", "v_mfma"),
    ],
)
def test_real_cards_get_their_matrix_instructions(name, arch, instruction):
    function, args, _ = CASES[name]
    built = autotune.build(function, args, target="hip" if "gfx" in arch else "cuda", arch=arch)
    assert instruction in built.assembly
    assert built.resources.registers and built.resources.shared_bytes
    # Our launcher passes two more arguments than the function has.
    (kernel,) = built._artifact.plan.tile_kernels
    text = run_triton(kernel, built.target).text
    pattern = (
        r"\.value_kind: +(?:global_buffer|by_value)"
        if "gfx" in arch
        else r"(?m)^\s*\.param .*tiles\d+_param"
    )
    assert len(re.findall(pattern, text)) == len(kernel.parameters) + 2
