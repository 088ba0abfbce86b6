"""`autotune.torch.op`."""

import numpy as np
import pytest
import torch

import autotune
from autotune.ir.errors import UsageError
from tests.pytorch.support import assert_close


def blur(x, weight=0.5):
    return weight * (x[:, 1:] + x[:, :-1])


def blur_gradient(gradient, x, weight):
    result = np.zeros_like(x)
    result[:, 1:] += weight * gradient
    result[:, :-1] += weight * gradient
    return result


def accumulate(total, x, times):
    for _ in range(times):
        total += x


def test_the_operator_passes_pytorchs_own_checks():
    x, total = torch.rand(4, 6), torch.zeros(4, 6)
    for kernel, args in ((blur, (x, 0.25)), (accumulate, (total, x, 2))):
        graph = torch.fx.experimental.proxy_tensor.make_fx(autotune.torch.op(kernel))(*args).graph
        (call,) = (node.target for node in graph.nodes if node.op == "call_function")
        assert call.namespace == "autotune"
        assert set(torch.library.opcheck(call, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["autotune", "inductor"])
def test_one_graph_serves_every_size(backend):
    operator = autotune.torch.op(blur)
    fast = torch.compile(
        lambda x: operator(x.sin()).sum(1), backend=backend, fullgraph=True, dynamic=True
    )
    assert_close(fast(x := torch.rand(4, 6)), blur(x.sin()).sum(1))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(fast(x := torch.rand(9, 31)), blur(x.sin()).sum(1))


def test_a_changed_argument_is_seen_under_compilation():
    operator = autotune.torch.op(accumulate)

    def step(total, x):
        operator(total, x, times=3)
        return total + 1

    total, x = torch.zeros(5), torch.rand(5)
    assert_close(torch.compile(step, backend="autotune", fullgraph=True)(total, x), 3 * x + 1)
    assert_close(total, 3 * x)


@pytest.mark.parametrize("backend", [None, "autotune"])
def test_gradients_come_from_the_second_kernel(backend):
    operator = autotune.torch.op(blur, backward=blur_gradient)

    def loss(x):
        return operator(x * x, 0.25).sum()

    x = torch.rand(3, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        torch.compile(loss, backend=backend, fullgraph=True) if backend else loss, (x,)
    )


def products(a, b):
    return a * b, (a + b).sum(), a.argmax()


def by_name(b, of_product, a, of_sum):
    return of_product * b + of_sum, of_product * a + of_sum


def by_position(g, h, first, second):
    return g * second + h, g * first + h


@pytest.mark.parametrize("backward", [by_name, by_position])
def test_several_results_and_inputs(backward):
    operator = autotune.torch.op(products, backward)
    args = tuple(torch.rand(4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert_close(operator(*args), products(*args))
    assert torch.autograd.gradcheck(operator, args)


def test_a_gradient_is_never_lost_in_silence():
    x = torch.rand(3, 5, requires_grad=True)
    with pytest.raises(UsageError, match=r"`x` requires a gradient.*no backward pass"):
        autotune.torch.op(blur)(x)
    with pytest.raises(Exception, match=r"`x` requires a gradient.*no backward pass"):
        torch.compile(autotune.torch.op(blur), backend="autotune", fullgraph=True)(x)
    with pytest.raises(UsageError, match="changes `total` in place"):
        autotune.torch.op(accumulate, backward=blur_gradient)(torch.zeros(3, 5), x, 1)
    with pytest.raises(UsageError, match="must return a gradient for each of a, b"):
        autotune.torch.op(products, backward=lambda g, h: g)(x[0], x[1])[1].backward()
    with torch.no_grad():
        assert_close(autotune.torch.op(blur)(x), blur(x))


def test_a_length_that_the_data_decide():
    def positives(x):
        return x[x > 0]

    x, operator = torch.randn(20), autotune.torch.op(positives)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = torch.compile(lambda x: operator(x) * 2, backend="autotune", fullgraph=True)
        assert_close(fast(x), 2 * positives(x))


def test_wrong_calls():
    operator = autotune.torch.op(blur)
    with pytest.raises(UsageError, match="wrong arguments for `blur"):
        operator()
    with pytest.raises(UsageError, match="needs a tensor"):
        operator(np.ones((2, 2)))


@pytest.mark.gpu
def test_it_is_replayed_by_a_cuda_graph():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is for the CPU")
    operator, x = autotune.torch.op(blur), torch.rand(64, 64, device="cuda")
    operator(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = operator(x)
    x.uniform_()
    graph.replay()
    assert_close(result, blur(x))


def squared(x):
    return x * x


def squared_gradient(gradient, x):
    gradient *= 2 * x
    return gradient


def test_a_backward_kernel_may_change_its_gradient_in_place():
    x = torch.rand(3, requires_grad=True)
    ((autotune.torch.op(squared, squared_gradient)(x) + x) * torch.ones(3)).sum().backward()
    assert_close(x.grad, 2 * x.detach() + 1)


def test_other_kinds_of_gradient_are_refused():
    operator, kernel = autotune.torch.op(squared, squared_gradient), autotune.kernel(squared)
    x, forward_ad = torch.rand(3, requires_grad=True), torch.autograd.forward_ad
    with pytest.raises(UsageError, match="create_graph"):
        torch.autograd.grad(operator(x).sum(), x, create_graph=True)
    with pytest.raises(UsageError, match="returns an argument"):
        autotune.torch.op(lambda x: (2 * x, x), by_position)(x)
    with pytest.raises(UsageError, match="forward-mode"):
        torch.func.jvp(operator, (x.detach(),), (torch.ones(3),))
    kernel(x.detach())
    for function in (operator, kernel):
        with forward_ad.dual_level(), pytest.raises(UsageError, match="forward-mode"):
            function(forward_ad.make_dual(x.detach(), torch.ones(3)))
