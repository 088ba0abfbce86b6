"""Each family of operators through `torch.compile`, beside eager PyTorch, with nothing left to it."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

from tests.pytorch.support import assert_like_eager, compiled

SPECIAL = torch.tensor([0.0, -0.0, 1.0, -2.5, 30.0, -30.0, 200.0, -200.0, math.inf, math.nan] * 4)


def run_all(expressions, options=None, **tensors):
    """One graph for many expressions, since each graph takes a while to trace."""
    function = eval(f"lambda {', '.join(tensors)}: [{expressions}]", {"torch": torch, "F": F})
    assert_like_eager(function, *tensors.values(), **options or {})


def test_activations_at_special_values():
    names = "relu gelu silu mish sigmoid tanh elu selu softplus hardswish hardtanh leaky_relu logsigmoid"
    finite = SPECIAL.nan_to_num(math.nan, 1e30)
    run_all(
        ", ".join(f"F.{name}(x)" for name in names.split()) + ", F.gelu(x, approximate='tanh')",
        x=finite,
    )
    run_all(
        "x.sign(), x.isinf(), x.clamp(-1, 1), x.abs() ** 0.5, x.round(), x.maximum(-x), x.amax()",
        x=SPECIAL,
    )


def test_types_are_promoted_as_in_pytorch():
    run_all(
        """i / 2, i + 0.5, i > 2.5, h * x, h + 1, u + 200, u == 300, b + b, b * b, b.sum(), i // -3, i % -3,
        torch.div(i, 4, rounding_mode='trunc'), i.fmod(4), i ** 2, h * d, x.to(torch.int32), b.cumsum(0),
        torch.where(b, i, 0.5), ~b, ~i, i.fmax(-i), u.any(), h.sum(), torch.add(i, i, alpha=3)""",
        i=torch.arange(-6, 6),
        u=torch.arange(40, 52, dtype=torch.uint8),
        b=torch.rand(12) > 0.5,
        h=torch.rand(12).bfloat16(),
        x=10 * torch.randn(12),
        d=torch.tensor(2.0, dtype=torch.float64),
    )


def test_views_and_joins():
    run_all(
        """x.exp().permute(2, 0, 1).reshape(5, -1) + 1, (x + 1).view(4, 15).softmax(1), x[1:, ::2, -3:] * 2,
        (x * 2)[-1, :, None].expand(-1, 3, -1) + 1, x.flip(0, 2), torch.cat([x, x[:, :1].int()], 1),
        torch.mul(*(x + 2).split([2, 2], 1)), x.diagonal(1, 2, 0) + 1, x.unfold(2, 3, 2).sum(-1),
        x.repeat(2, 1, 1, 2), F.pad(x, (2, -1, 0, 1), value=3), F.pad(x, (2, 1), 'reflect'), x.tril(),
        x.roll(2, 2), torch.arange(9, 2, -2) + 1, torch.arange(0, 1, 0.3) * x[0, 0, 0]""",
        x=torch.randn(3, 4, 5),
    )


@pytest.mark.parametrize("width", [7, 200])
def test_reductions(width):
    x = torch.randn(3, 4, width).round()
    run_all(
        """x.sum((0, 2)), x.mean(), x.amin(1, True), x.max(2), x.argmin(), x.argmax(1), (x / 2).prod(0),
        x.var(1), x.std(), x.norm(dim=2), x.norm(1), x.norm(3, 1), x.cumsum(1), x.cumsum(2), x.sign().cumprod(2),
        x.softmax(1), x.log_softmax(2), x.logsumexp(0), (x > 1).any(2), (x > -2).all()""",
        x=x,
    )


def test_a_long_sum_is_as_accurate_as_pytorchs():
    x = torch.full((3_000_000,), 0.1)
    assert compiled(torch.sum)(x).item() == pytest.approx(x.double().sum().item(), rel=1e-6)


def test_nan_is_the_extreme_and_masked_rows_stay_finite():
    run_all("x.view(4, 10).max(1), x.argmin(), F.max_pool2d(x.view(1, 4, 10), 2)", x=SPECIAL)
    run_all("(1e10 * x * 0.3).softmax(0)", x=torch.rand(50))
    mask = torch.rand(9, 9) > 0.5
    mask[2] = False
    run_all("F.scaled_dot_product_attention(q, q, q, mask)", q=torch.randn(1, 2, 9, 8), mask=mask)


def test_indexing():
    run_all(
        """x[i], x[:, i, -j], x[j, :, i], x.gather(2, k), F.embedding(i, x[0]), x.index_select(1, j),
        x.scatter_add(2, k, x), x.index_put((i,), x[0], True), x.slice_scatter(x[:, :2] * 2, 1, 1, 3),
        x.select_scatter(x[0] + 1, 0, -1), F.cross_entropy(x[0, :2], j)""",
        x=torch.randn(3, 4, 5),
        i=torch.tensor([[2], [0], [2]]),
        j=torch.tensor([1, 2]),
        k=torch.randint(5, (3, 2, 4)),
    )


@pytest.mark.parametrize("index", [-1, 4])
def test_an_embedding_out_of_range_raises(index):
    with pytest.raises(IndexError):
        compiled(F.embedding)(torch.tensor([0, index]), torch.rand(4, 3))


def test_norms():
    run_all(
        """F.layer_norm(x, (5, 9)), F.layer_norm(x, (9,), x[0, 0, 0], x[0, 0, 1]), F.group_norm(x, 3, w, w),
        F.instance_norm(x), F.batch_norm(x, w, w, w, w), F.batch_norm(x, mean, var, w, None, True),
        F.rms_norm(x, (9,))""",
        x=torch.randn(4, 6, 5, 9) + 20,
        w=torch.rand(6) + 0.5,
        mean=torch.zeros(6),
        var=torch.ones(6),
    )


def test_pooling():
    run_all(
        """F.max_pool2d(x, 3, 2, 1, return_indices=True), F.max_pool2d(x, (2, 3), dilation=2, ceil_mode=True),
        F.max_pool3d(x, 2), F.max_pool1d(x[0], 17, 3), F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool2d(x, 4, 3, 1, True), F.avg_pool3d(x, 2, divisor_override=3), F.adaptive_avg_pool2d(x, (2, 7))""",
        x=torch.randn(2, 4, 10, 21),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products(dtype):
    a, w = torch.randn(4, 9, 130).to(dtype) / 4, torch.randn(80, 130).to(dtype) / 4
    run_all(
        "F.linear(a, w, w[:, 0]), a @ a.mT, torch.addmm(w, w, w.T @ w, beta=0, alpha=0.5), w @ a[0, 0]",
        a=a,
        w=w,
    )


@pytest.mark.parametrize("queries", [1, 12, 70])
def test_attention(queries):
    run_all(
        """F.scaled_dot_product_attention(q, k, k.cos(), is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q[:, :2], k, k, bias, scale=0.3)""",
        q=torch.randn(2, queries, 4, 16).transpose(1, 2),
        k=torch.randn(2, 2, 45, 16),
        bias=torch.randn(2, 1, queries, 45),
    )


def random_convolution(seed):
    rng = random.Random(seed)
    rank, groups, is_transposed = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2]), seed % 2
    channels, filters = (
        groups * n for n in rng.choice([(1, 1), (3, 5), (2, 16), (40, 16), (12, 32)])
    )

    def each(*options):
        return [rng.choice(options) for _ in range(rank)]

    stride, dilation = each(1, 1, 2, 3), each(1, 1, 2)
    settings = {"stride": stride, "padding": each(0, 1, 2), "dilation": dilation, "groups": groups}
    settings |= {"output_padding": [rng.randrange(n) for n in stride]} if is_transposed else {}
    kind = getattr(torch.nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    layer = kind(channels, filters, each(1, 2, 3, 4), bias=seed % 3 > 0, **settings)
    return layer, torch.randn(rng.choice([1, 4]), channels, *each(7, 8, 13 - rank))


@pytest.mark.parametrize("seed", range(12))
def test_convolutions(seed):
    assert_like_eager(*random_convolution(seed))


@pytest.mark.parametrize("seed", [2, 5])
def test_convolutions_on_the_emulator(seed):
    assert_like_eager(*random_convolution(seed), target="cuda", emulate=True)


def test_a_sample_on_the_emulator(dialect):
    run_all(
        """F.gelu(x[0] @ x[1].mT).softmax(-1), F.group_norm(x, 2), F.max_pool2d(x, 2), x.cumsum(3), x.argmax(1),
        F.scaled_dot_product_attention(x, x, x, is_causal=True)""",
        {"target": dialect, "emulate": True},
        x=torch.randn(2, 4, 10, 12),
    )
