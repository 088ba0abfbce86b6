"""Tuned PyTorch models beside eager mode and Inductor, on a GPU if PyTorch has one.

Run from the repository's root: python -m benchmarks.torch_models [NAME or FILE[:MODEL] ...]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import autotune
from autotune.kernels.loading import KernelFile
from benchmarks.contest import WARM_UP_SECONDS

CALLS_A_TURN = 3


class Attention(nn.Module):
    def __init__(self, is_causal):
        super().__init__()
        self.is_causal = is_causal

    def forward(self, query, key, value):
        return functional.scaled_dot_product_attention(query, key, value, is_causal=self.is_causal)


# Each makes a model, and gives the shapes of its inputs.
MODELS = {
    "perceptron": lambda: (
        nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768), nn.LayerNorm(768)),
        [(128, 768)],
    ),
    "wide_linear": lambda: (nn.Sequential(nn.Linear(1024, 1024), nn.ReLU()), [(1024, 1024)]),
    "convolution": lambda: (
        nn.Sequential(
            nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)
        ),
        [(8, 32, 56, 56)],
    ),
    "separable": lambda: (
        nn.Sequential(nn.Conv2d(96, 96, 3, padding=1, groups=96), nn.SiLU(), nn.Conv2d(96, 32, 1)),
        [(8, 96, 56, 56)],
    ),
    "upsampling": lambda: (
        nn.Sequential(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.GroupNorm(8, 32), nn.Mish()),
        [(8, 64, 32, 32)],
    ),
    "softmax": lambda: (nn.Softmax(1), [(1024, 4096)]),
    "attention": lambda: (Attention(False), [(2, 8, 512, 64)] * 3),
    "causal_attention": lambda: (Attention(True), [(2, 8, 512, 64)] * 3),
}


def loaded(name, tokens):
    """A model of ours, the module in a file, or `pretrained:NAME` from the Hugging Face hub."""
    if name in MODELS:
        model, shapes = MODELS[name]()
        return model, tuple(map(torch.randn, shapes))
    if name.startswith("pretrained:"):
        from transformers import AutoModel

        model = AutoModel.from_pretrained(name.removeprefix("pretrained:"))
        model.config.use_cache = False
        return model, (torch.randint(model.config.vocab_size, (1, tokens)),)
    file = KernelFile(name)
    return file.model, file.arguments({})


def first_result(results):
    return results if isinstance(results, torch.Tensor) else results[0]


def by_turns(contestants, inputs, rounds):
    """The median seconds of each."""

    def seconds(run):
        began = time.perf_counter()
        if first_result(run(*inputs)).is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - began

    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            warm_at = time.perf_counter() + WARM_UP_SECONDS
            while time.perf_counter() < warm_at:
                seconds(run)
            times[name] += [seconds(run) for _ in range(CALLS_A_TURN)]
    return {name: statistics.median(samples) for name, samples in times.items()}


@torch.no_grad()
def measured(model, inputs, seconds, rounds, folder):
    """The times, and our largest difference from eager mode over its largest result."""
    untuned, tuned = (Path(folder, name) for name in ("untuned.db", "tuned.db"))
    autotune.batch([], db=untuned)
    autotune.torch.tune(model, inputs, timeout=seconds, db=tuned)
    contestants = {
        "eager": model,
        "Inductor": torch.compile(model),
        "default": torch.compile(model, backend="autotune", options={"db": untuned}),
        "tuned": torch.compile(model, backend="autotune", options={"db": tuned}),
    }
    expected, *found = (first_result(run(*inputs)).double() for run in contestants.values())
    error = max((x - expected).abs().max() for x in found[1:]) / (expected.abs().max() + 1e-3)
    assert error < 1e-3, f"the results differ by {error:.1e}"
    return by_turns(contestants, inputs, rounds), float(error)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--seconds", type=float, default=15, help="of tuning for each model")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tokens", type=int, default=128, help="for a pretrained model")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    where = (
        torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"PyTorch {torch.__version__}, {where}. Times are in milliseconds.\n")
    print(
        "| Model | Eager | Inductor | Default | Tuned | Over eager | Over Inductor | Difference |"
    )
    print("|---|" + "--:|" * 7)
    gains = []
    for name in options.models:
        torch.compiler.reset()
        torch.manual_seed(0)
        model, inputs = loaded(name, options.tokens)
        inputs = tuple(x.to(device) if isinstance(x, torch.Tensor) else x for x in inputs)
        with tempfile.TemporaryDirectory() as folder:
            times, error = measured(
                model.eval().to(device), inputs, options.seconds, options.rounds, folder
            )
        gains.append([times[peer] / times["tuned"] for peer in ("eager", "Inductor")])
        cells = [f"{1e3 * t:.2f}" for t in times.values()] + [f"{g:.2f}x" for g in gains[-1]]
        print(
            f"| {name.removeprefix('pretrained:')} | {' | '.join(cells)} | {error:.0e} |",
            flush=True,
        )
    over_eager, over_inductor = zip(*gains, strict=True)
    print(
        f"\nTuned over Inductor: {statistics.geometric_mean(over_inductor):.2f}x in geometric mean. "
        f"Over eager: {statistics.geometric_mean(over_eager):.2f}x, and {min(over_eager):.2f}x at least."
    )


if __name__ == "__main__":
    main()
