"""Tensors, and other libraries' arrays, as the arguments of ordinary kernels."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import autotune
from autotune.ir.errors import UsageError
from autotune.kernels.api import prepare
from tests.pytorch.support import assert_close

LAYOUTS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "columns": lambda x: x[:, 3:],
    "steps": lambda x: x[1::2, ::3],
    "turned steps": lambda x: x[::2, 1:].T,
    "one column": lambda x: x[:, 5:6],
    "uneven steps": lambda x: x[:, ::5],
}


def scaled(x, factor):
    return x * factor + x


def add_row(x, row):
    x += row
    return x


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "complex64"])
def test_results_are_tensors_of_the_same_dtype(dtype):
    x, kernel = (10 * torch.rand(5, 7)).to(getattr(torch, dtype)), autotune.kernel(scaled)
    for _ in range(2):
        assert_close(found := kernel(x, 3), scaled(x, 3))
        assert found.resize_(70).shape == (70,)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("options", [{"target": "cpu"}, {"target": "cuda", "emulate": True}])
def test_a_strided_tensor_is_changed_in_place_and_its_gaps_are_not(layout, options):
    ours, part = torch.rand(8, 12), LAYOUTS[layout]
    theirs, row = ours.clone(), torch.rand(1).expand(part(ours).shape[1])
    built = autotune.build(add_row, (part(ours), row), **options)
    for _ in range(2):
        assert built(view := part(ours), row) is view
        add_row(part(theirs), row)
    assert_close(ours, theirs)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "uneven steps"])
def test_compiled_code_gets_the_tensors_own_address(layout):
    x = LAYOUTS[layout](torch.rand(8, 12))
    with prepare(scaled, (x, 2))[1].arguments.contiguous(()) as arrays:
        assert arrays["x"].ctypes.data == x.data_ptr()


def test_one_program_serves_every_offset_and_pitch():
    kernel, wide, narrow = autotune.kernel(scaled), torch.rand(6, 40), torch.rand(6, 9)
    parts = wide[:, 1:5], wide[:, 30:34], narrow[:, 2:6]
    assert len({prepare(kernel, (x, 2))[1].lifted.program for x in parts}) == 1
    for x in parts * 2:
        assert_close(kernel(x, 2), scaled(x, 2))


def test_a_strided_tensor_can_be_tuned_and_sent():
    x = torch.rand(40, 60, dtype=torch.float64)[:, 1::2].T
    autotune.tune(kernel := autotune.kernel(scaled), (x, 2.0), trials=2)
    assert autotune.lookup(kernel, (x, 2.0)).exact
    assert_close(kernel(x, 2.0), scaled(x, 2.0))
    arguments = prepare(kernel, (x, 2.0))[1].arguments
    sent = pickle.dumps(arguments)
    assert b"torch" not in sent
    np.testing.assert_array_equal(pickle.loads(sent).on_host("x"), arguments.on_host("x"))


def test_numbers_and_parts_come_back_as_tensors():
    def kernel(x):
        return x.sum(), x[x > 0.5], len(x)

    x, fast = torch.rand(20), autotune.kernel(kernel)
    for _ in range(2):
        assert_close(fast(x), kernel(x))


@dataclass
class Layer:
    weight: torch.Tensor

    @autotune.kernel
    def forward(self, x):
        return x @ self.weight.T


def test_a_parameter_is_taken_only_while_gradients_are_off():
    layer, x = Layer(torch.nn.Parameter(torch.rand(3, 4))), torch.rand(5, 4)
    kernel = autotune.kernel(scaled)
    with torch.no_grad():
        assert_close(layer.forward(x), x @ layer.weight.T)
        assert_close(kernel(layer.weight, 2), kernel(layer.weight, 2))
    with pytest.raises(UsageError, match="requires a gradient"):
        kernel(layer.weight, 2)


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_autograd_learns_that_a_kernel_has_changed_a_tensor(earlier_calls):
    kernel, x, weight = (
        autotune.kernel(add_row),
        torch.rand(3, 4),
        torch.rand(4, requires_grad=True),
    )
    for _ in range(earlier_calls):
        kernel(x, torch.ones(4))
    loss = (x * weight).sum()
    kernel(x, torch.ones(4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_overlapping_parts_are_refused_on_the_fast_path_too():
    kernel, x = autotune.kernel(add_row), torch.rand(8, 12)
    kernel(x[:, :4], torch.rand(8, 12)[:, :4])
    kernel(x[:, :4], x[:, 4:8])
    with pytest.raises(UsageError, match="overlap"):
        kernel(x[:, :4], x[:, 2:6])
    with pytest.raises(UsageError, match="overlap each other"):
        kernel(torch.rand(4).expand(8, 4), x[:, :4])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x.to("meta"), "device meta"),
        (lambda x: x.to(torch.float8_e4m3fn), "float8"),
        (lambda x: x.to(torch.complex64).conj(), "resolve_conj"),
    ],
)
def test_other_tensors_are_refused(make, reason):
    with pytest.raises(UsageError, match=reason):
        autotune.kernel(scaled)(make(torch.rand(2, 2)), 2)


def test_a_c_function_takes_tensors(tmp_path):
    (path := tmp_path / "twice.c").write_text(
        "void twice(int n, float *x) { for (int i = 0; i < n; i++) x[i] *= 2; }"
    )
    x = torch.ones(8)
    autotune.load_c(path)(4, x[::2])
    assert x.tolist() == [2, 1] * 4


def test_a_bundle_serves_strided_tensors(tmp_path, monkeypatch):
    x = torch.rand(6, 8)
    autotune.bundle(tmp_path / "bundle", [(scaled, (x.T, 2.0))])
    monkeypatch.setenv("CC", "no-such-compiler")
    assert_close(autotune.kernel(scaled, bundle=tmp_path / "bundle")(x[:, 1:], 2.0), 3 * x[:, 1:])


def test_weights_that_are_mapped_from_a_file_are_read_at_any_address():
    x = torch.frombuffer(bytearray(4 * 600 + 1), dtype=torch.float32, offset=1).view(20, 30)
    expected, read, write = torch.rand(20, 30), autotune.kernel(scaled), autotune.kernel(add_row)
    x.copy_(expected)
    with prepare(scaled, (x, 2))[1].arguments.contiguous(()) as arrays:
        assert arrays["x"].ctypes.data == x.data_ptr()
    for _ in range(2):
        assert_close(read(x, 2), 3 * expected)
        assert_close(write(x, torch.ones(30)), expected.add_(1))
