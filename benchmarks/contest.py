"""Time several callables on the same data, by turns, and see that they agree."""

import copy
import ctypes
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

# Long enough for the idle threads of OpenBLAS and OpenMP to stop spinning.
SETTLE_SECONDS = 0.12
# Threads that have slept take some milliseconds to be back on cores of their own.
WARM_UP_SECONDS = 0.02


def c_library(source, command, folder):
    library = Path(folder, f"{abs(hash((source, *command)))}.so")
    flags = ["-O3", "-march=native", "-shared", "-fPIC", source, "-o", library]
    subprocess.run([command[0], *flags, *command[1:], "-lm"], check=True)
    return ctypes.CDLL(str(library))


def as_c(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_long(int(value))


def interleaved(contestants, args, rounds):
    """The median seconds of each by name; None for one whose result is not that of the first."""
    times, wrong, expected = {name: [] for name in contestants}, set(), None
    for _ in range(rounds):
        for name, run in contestants.items():
            data = copy.deepcopy(args)
            time.sleep(SETTLE_SECONDS)
            if min(times[name], default=0) < 0.05:
                spare, warm_at = copy.deepcopy(args), time.perf_counter() + WARM_UP_SECONDS
                while time.perf_counter() < warm_at:
                    run(*spare)
            began = time.perf_counter()
            run(*data)
            times[name].append(time.perf_counter() - began)
            arrays = [array for array in data if isinstance(array, np.ndarray)]
            expected = expected or arrays
            if len(times[name]) == 1 and not all(map(_close, arrays, expected)):
                wrong.add(name)
    return {n: None if n in wrong else statistics.median(samples) for n, samples in times.items()}


def _close(found, expected):
    tolerance = np.finfo(expected.dtype).eps ** 0.5 if expected.dtype.kind == "f" else 0
    return np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def extra_memory(run, args):
    """By how many bytes the resident memory of this process peaks during a call."""

    def kibibytes(field):
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])

    data = copy.deepcopy(args)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kibibytes("VmRSS")
    run(*data)
    return 1024 * max(kibibytes("VmHWM") - before, 0)
