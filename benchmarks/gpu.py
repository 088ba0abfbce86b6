"""Tuned GPU code beside CuPy, cuBLAS and PyTorch, the copy bandwidth, and fixed 32/8/8 blocks.

Run from the repository's root, on a machine with a GPU: python -m benchmarks.gpu
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np

import autotune
from autotune.ir.dependences import Kind
from autotune.kernels.api import prepare
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.targets.cupy_device import cupy_module
from autotune.targets.gpu.libraries import default_place
from autotune.targets.gpu.timing import Stopwatch
from autotune.targets.machine import find_target
from autotune.targets.provenance import facts
from autotune.transformations import (
    GpuOffload,
    NestedParallelization,
    Normalization,
    TransferMinimization,
)
from benchmarks.gpu_kernels import CASES
from benchmarks.torch_peers import peers

HEADER = (
    "| Kernel | Tuned (ms) | Trials | Over the default | Over 32/8/8 | Over CuPy or cuBLAS "
    "| Of copy bandwidth | Over PyTorch | Over torch.compile |\n|---|" + "--:|" * 8
)


def fixed_blocks(function, args):
    """Outermost loop on X with 32 threads, the next on Y with 8, the next on Z with what is left."""
    draft = Draft(prepare(function, args)[1].program, FixedChooser())

    def offload(body):
        for name in outermost_loops(body):
            if draft.verdict(name).kind is Kind.FOR:
                offload(draft.loop(name).body)
                continue
            inner = [loop.name for loop in draft.band(name)[1:]]
            draft.add(GpuOffload(name, "x", 32))
            # 32 x 8 x 8 is more than a block holds.
            for loop, axis, size in zip(inner, "yz", (8, 4), strict=False):
                if draft.verdict(loop).kind is Kind.MAP:
                    draft.attempt(NestedParallelization(loop, axis, size))

    draft.add(Normalization())
    offload(draft.program.body)
    draft.add(TransferMinimization())
    return draft.schedule


@dataclass(frozen=True)
class Machine:
    """How to make arrays, build and time. A test puts NumPy and the emulator in a GPU's place."""

    xp: ModuleType
    build: Callable
    time: Callable
    tune: Callable
    torch: ModuleType | None = None


def medians(machine, runs, rounds):
    samples = [[machine.time(run) for run in runs] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def row(machine, case, sizes, rounds):
    xp, host = machine.xp, case.inputs(*sizes)

    def fresh():
        return tuple(xp.array(a) if isinstance(a, np.ndarray) else a for a in host)

    args, expected = fresh(), fresh()
    fixed = fixed_blocks(case.function, args)
    # At full size the plain loops would take the CPU minutes, so the default schedule is the
    # baseline. It and the tuned one are then checked against the peer.
    best, trials = machine.tune(case.function, args, machine.build(case.function, args).schedule)
    ours = [machine.build(case.function, args, schedule=s) for s in (best, None, fixed)]
    case.peer(xp, *expected)

    def require_right(found):
        rtol, atol = (1e-2, 2e-2) if case.is_half else (2e-3, 1e-4)
        if not all(xp.allclose(a, b, rtol, atol) for a, b in zip(found, expected, strict=False)):
            raise AssertionError(f"{case.name} disagrees with its peer")

    for built in ours[:2]:
        built(*(found := fresh()))
        require_right(found)
    runs = [*(partial(built, *args) for built in ours), partial(case.peer, xp, *args)]
    if case.passes:
        # A copy that moves as many bytes, half of them read and half written.
        source, target = xp.zeros((2, case.passes(*host) // 2), "uint8")
        runs.append(partial(xp.copyto, target, source))
    if peer := machine.torch and peers(machine.torch).get(case.name):
        tensors = [machine.torch.from_dlpack(array) for array in fresh()]
        for form in (peer, machine.torch.compile(peer)):
            require_right([xp.from_dlpack(form(*tensors))])
            runs.append(partial(form, *tensors))
    tuned, *others = medians(machine, runs, rounds)
    ratios = [f"{seconds / tuned:.2f}x" for seconds in others]
    ratios[3:3] = ["-"] * (not case.passes)
    ratios += ["-", "-"] * (not peer)
    return f"| {case.name} | {1000 * tuned:.3f} | {trials} | {' | '.join(ratios)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="of tuning for each kernel")
    parser.add_argument("kernels", nargs="*", help="all of them by default")
    options = parser.parse_args()
    os.environ["CUPY_TF32"] = "0"
    # On ROCm, CuPy shares PyTorch's runtime only if PyTorch is loaded first.
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    target = find_target("auto")
    if not target.gpu:
        sys.exit("this benchmark needs a GPU: see `autotune doctor`")
    with tempfile.TemporaryDirectory() as folder:

        def tune(function, args, baseline):
            result = autotune.tune(
                function,
                args,
                timeout=options.seconds,
                seed=0,
                db=f"{folder}/db",
                blas=False,
                baseline=baseline,
            )
            return result.best.schedule, len(result.trials)

        place = default_place(target)

        def time(run):
            stopwatch = Stopwatch(place, runs_ahead=True)
            seconds = stopwatch.time(run)
            while stopwatch.was_early:
                seconds = stopwatch.time(run)
            return seconds

        machine = Machine(
            cupy_module(),
            autotune.build,
            time,
            tune,
            torch if torch and torch.cuda.is_available() else None,
        )
        print(f"{target.device}, arrays on the device, cold L2\n\n{HEADER}")
        failed = False
        for case in (c for c in CASES if c.name in options.kernels or not options.kernels):
            try:
                print(row(machine, case, case.full, rounds=9), flush=True)
            except Exception:  # the other kernels still have something to show
                failed = True
                traceback.print_exc()
        print(f"\n{facts(target, False, place.ordinal)}")
    sys.exit(failed)


if __name__ == "__main__":
    main()
