"""Whole models under `torch.compile`: regions, fallbacks, sizes that vary, and training."""

import copy
import multiprocessing
import subprocess
import sys

import pytest
import torch
from torch import nn

from autotune.torch.profiles import steps_of
from tests.pytorch.support import assert_close, assert_like_eager, compiled, regions_of


def encoder(layers):
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def test_the_entry_point_needs_no_import_of_ours():
    script = "import torch; print(torch.compile(lambda x: (x + 1).bfloat16(), backend='autotune')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0\n"


def test_calling_a_kernel_imports_no_pytorch():
    script = "import autotune, sys; autotune.Job, autotune.batch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_transformer_whose_layers_share_their_kernels():
    x = torch.randn(2, 10, 32)
    assert_like_eager(encoder(2), x)
    few, many = (regions_of(encoder(layers), x) for layers in (3, 6))
    assert len(few) == len(many) < sum(step.calls for step in few)


def test_what_we_lack_stays_with_pytorch_unless_that_is_forbidden():
    def function(x):
        return (x.exp().sort().values + torch.fft.fft(x).real).sum(0)

    assert_like_eager(function, x := torch.randn(5, 8), fallback=True)
    assert [step.name for step in regions_of(function, x)] == ["exp_5x8", "add_sum_8"]
    with pytest.raises(Exception, match=r"`sort\S*`: autotune has no definition"):
        compiled(function)(x)


def test_empty_tensors_and_random_numbers_are_pytorchs():
    def function(x):
        return (x[:0] + 1).sum() + nn.functional.dropout(x * 2, 0.5) + torch.rand_like(x)

    x, results = torch.ones(40), []
    for run in (function, compiled(function, fallback=True)):
        torch.manual_seed(1)
        results.append(run(x))
    assert_close(*results)


def test_results_keep_their_strides_and_aliases():
    def function(x, image):
        y = x.T * 2
        x.add_(1)
        return y, y[0], x[1], image.relu(), x.clone(), y.clone()

    x, image = torch.rand(3, 4), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    found, expected = compiled(function)(ours := x.clone(), image), function(x, image)
    torch.testing.assert_close(found, expected, check_stride=True)
    assert (found[1].data_ptr(), found[2].data_ptr()) == (found[0].data_ptr(), ours[1].data_ptr())
    assert (
        len({found[0].data_ptr(), found[4].data_ptr(), found[5].data_ptr(), ours.data_ptr()}) == 4
    )


def test_sizes_that_vary_share_a_program_and_then_a_binary():
    model = nn.Sequential(nn.Linear(12, 20), nn.GELU(), nn.LayerNorm(20), nn.Linear(20, 3))
    fast = compiled(model, dynamic=True)
    with torch.no_grad():
        fast(torch.randn(3, 17, 12))
        with torch.compiler.set_stance("fail_on_recompile"):
            for length in range(18, 26):
                assert_close(fast(x := torch.randn(2 + length % 3, length, 12)), model(x))
    for step in steps_of(model, (torch.randn(3, 26, 12),), training=False, dynamic=True):
        assert "takes its sizes at run time" in step.region.kernel.explain(*step.args)


def test_images_and_sequences_of_any_size():
    network = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 3, 2)
    )
    for model, shapes in (
        (network, [(2, 3, 9, 12), (3, 3, 14, 7)]),
        (encoder(1), [(2, 9, 32), (3, 40, 32)]),
    ):
        fast = compiled(model, dynamic=True)
        with torch.no_grad():
            for shape in shapes:
                assert_close(fast(x := torch.randn(shape)), model(x))


def losses(model, run, x, labels):
    optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    for _ in range(15):
        optimizer.zero_grad()
        found.append(nn.functional.cross_entropy(run(x), labels))
        found[-1].backward()
        optimizer.step()
    return torch.stack(found).detach()


@pytest.mark.parametrize("kind", ["dense", "convolutional", "attention"])
def test_a_network_trains_to_the_same_losses(kind):
    start = {
        "dense": lambda: [nn.Linear(32, 32), nn.LayerNorm(32), nn.Tanh()],
        "convolutional": lambda: [
            *(nn.Unflatten(1, (1, 8)), nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16)),
            *(nn.SiLU(), nn.MaxPool2d(2), nn.AvgPool2d(2)),
        ],
        "attention": lambda: [encoder(1)],
    }[kind]()
    eager = nn.Sequential(*start, nn.Flatten(), nn.Linear(256, 5))
    ours, x, labels = copy.deepcopy(eager), torch.randn(12, 8, 32), torch.randint(5, (12,))
    expected = losses(eager, eager, x, labels)
    assert_close(losses(ours, compiled(ours, fallback=kind != "dense"), x, labels), expected)
    torch.testing.assert_close(ours.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)
    assert expected[-1] < expected[0] / 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_pytorchs_threads():
    fast, x = compiled(lambda x: x.tanh() + 1), torch.rand(600, 600)
    expected = fast(x).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((fast(x).numpy() != expected).any()))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"falback": False}, "did you mean `fallback`"), ({"fallback": "no"}, "True or False")],
)
def test_wrong_options(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.exp, backend="autotune", options=options)(torch.ones(2))


@pytest.mark.gpu
@pytest.mark.parametrize("fallback", [True, False])
def test_a_model_on_a_card(fallback):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is for the CPU")
    model = nn.Sequential(nn.Linear(12, 20), nn.GELU(), nn.LayerNorm(20), nn.Linear(20, 3)).cuda()
    assert_like_eager(model, torch.randn(9, 12, device="cuda"), fallback=fallback)


def test_numbers_that_change_from_call_to_call():
    x = torch.randn(4, 3)
    for function, values, fallback in (
        (lambda x, p: nn.functional.normalize(x, p=p), (2, 1, 3), True),
        (lambda x, k: x.var(correction=k), (0, 1, 2), False),
        (lambda x, factor: x * factor, (2.0, 3.0, 4.5), False),
    ):
        fast = compiled(function, fallback=fallback)
        for value in values:
            assert_close(fast(x, value), function(x, value))
