"""What a warm call on device arrays costs the host, with the driver's own time left out.

The driver is swapped for one that does nothing, so no figure here is a GPU's. The arrays are
CuPy's if there is a GPU, else the emulator's. Making a call's new arrays is part of its time.

Run from the repository's root: python -m benchmarks.gpu_calls
"""

import argparse
import ctypes
import gc
import statistics
import timeit
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import autotune
from autotune.targets.cupy_device import find_card
from autotune.targets.emulator.arrays import driver_library
from autotune.targets.gpu.device import SOURCES
from autotune.targets.gpu.libraries import default_place
from autotune.targets.machine import find_target, host
from autotune.targets.toolchain import compile_c
from autotune.transformations import GraphReplay, Schedule
from examples import matmul, stencil

FEW_STEPS, MANY_STEPS = 8, 520


def axpy(y, x, a):
    y += a * x


def added(A, B):
    return A + B


def centred(x):
    x -= x.mean()


def gathered(y, x, at):
    y[:] = x[at]


@contextmanager
def idle(place):
    source = (SOURCES / "driver.h").read_text() + Path(__file__).with_name(
        "idle_driver.c"
    ).read_text()
    library = compile_c(source.replace('#include "driver.h"', ""), host().cpu).load()
    library.idle_copy_of.restype = ctypes.c_void_p
    state = place.device.state
    working = state.driver
    state.driver = library.idle_copy_of(ctypes.c_void_p(working))
    library.idle_allocate.restype = ctypes.c_size_t
    library.idle_free.argtypes = (ctypes.c_size_t,)
    memory = {"emulator_allocate": library.idle_allocate, "emulator_free": library.idle_free}
    try:
        with (
            mock.patch.multiple(driver_library(), **memory)
            if place.library.emulated
            else nullcontext()
        ):
            yield
    finally:
        gc.collect()  # the idle driver's graphs must not reach the working one
        state.driver = working


def measure(place, rounds):
    """The median seconds of each call, timed by turns."""

    def call(kernel, *args):
        resident = (place.upload(a).owner if isinstance(a, np.ndarray) else a for a in args)
        return partial(kernel, *resident)

    def heat(steps, *more):
        made = call(stencil.heat, *stencil.inputs(8, steps))
        default = autotune.build(stencil.heat, made.args).schedule
        built = autotune.build(stencil.heat, made.args, schedule=Schedule(default.steps + more))
        return partial(built, *made.args)

    x, C = np.ones(64), matmul.inputs(8)[0]
    calls = {
        "`np.add` on NumPy's arrays": partial(np.add, x, x, x.copy()),
        "matmul: three arrays": call(autotune.kernel(matmul.matmul), *matmul.inputs(8)),
        "`y += a * x`: with a number": call(autotune.kernel(axpy), x, x, 2.0),
        "`return A + B`: makes an array": call(autotune.kernel(added), C, C),
        "`x -= x.mean()`: with temporaries": call(autotune.kernel(centred), x),
        "`y[:] = x[at]`: can raise": call(autotune.kernel(gathered), x, x, np.arange(64)),
    }
    calls["The library's own making of one array"] = partial(
        place.library.empty, C.shape, C.dtype, place.ordinal
    )
    for name, more in (("launches", ()), ("graphs", (GraphReplay("_t", 8),))):
        calls |= {(name, steps): heat(steps, *more) for steps in (FEW_STEPS, MANY_STEPS)}
    for run in 3 * list(calls.values()):
        run()
    turns = [
        [timeit.timeit(run, number=500) / 500 for run in calls.values()] for _ in range(rounds)
    ]
    return dict(zip(calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args(arguments)
    place = default_place(find_target("auto" if find_card() else "cuda", emulate=not find_card()))
    with idle(place):
        seconds = measure(place, options.rounds)
    peer = next(iter(seconds.values()))
    print(f"Arrays on {place}; the host is {host().device}\n")
    print("| Call | Host time (µs) | Over `np.add` |\n|---|--:|--:|")
    rows = {name: time for name, time in seconds.items() if isinstance(name, str)}
    for name, label in (("launches", "Each further launch"), ("graphs", "The same in a graph")):
        extra = seconds[name, MANY_STEPS] - seconds[name, FEW_STEPS]
        rows[label] = extra / (2 * (MANY_STEPS - FEW_STEPS))
    for name, time in rows.items():
        print(f"| {name} | {1e6 * time:.3g} | {time / peer:.3g}x |")


if __name__ == "__main__":
    main()
