"""A periodic D2Q9 lattice Boltzmann solver, in arrays and in loops, beside NumPy and Numba.

Run from the repository's root: python -m benchmarks.lattice_boltzmann
"""

import argparse
import copy
import importlib.util
import time

import numpy as np

import autotune
from benchmarks.contest import interleaved

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def with_rolls(f, cx, cy, w, omega, steps):
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f * cx[:, None, None]).sum(axis=0) / rho
        uy = (f * cy[:, None, None]).sum(axis=0) / rho
        speed = 1.5 * (ux * ux + uy * uy)
        for q in range(9):
            cu = 3 * (cx[q] * ux + cy[q] * uy)
            f[q] += omega * (w[q] * rho * (1 + cu + 0.5 * cu * cu - speed) - f[q])
            f[q] = np.roll(f[q], (cx[q], cy[q]), axis=(0, 1))


def with_loops(f, cx, cy, w, omega, steps):
    _, nx, ny = f.shape
    g = np.empty_like(f)
    for _ in range(steps):
        for x in range(nx):
            for y in range(ny):
                rho = ux = uy = 0.0
                for q in range(9):
                    rho += f[q, x, y]
                    ux += cx[q] * f[q, x, y]
                    uy += cy[q] * f[q, x, y]
                ux /= rho
                uy /= rho
                speed = 1.5 * (ux * ux + uy * uy)
                for q in range(9):
                    cu = 3 * (cx[q] * ux + cy[q] * uy)
                    settled = w[q] * rho * (1 + cu + 0.5 * cu * cu - speed)
                    g[q, (x + cx[q]) % nx, (y + cy[q]) % ny] = f[q, x, y] + omega * (
                        settled - f[q, x, y]
                    )
        # Numba is quicker at this than at `f[:] = g`.
        for q in range(9):
            for x in range(nx):
                for y in range(ny):
                    f[q, x, y] = g[q, x, y]


def inputs(size=250, steps=20):
    noise = np.random.default_rng(0).random((9, size, size))
    return WEIGHTS[:, None, None] * (1 + 0.1 * noise), CX, CY, WEIGHTS, 1.2, steps


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)
    args = inputs(options.size, options.steps)
    compiled = {"autotune, rolls": autotune.kernel(with_rolls, target="cpu")}
    compiled["autotune, loops"] = autotune.kernel(with_loops, target="cpu")
    if importlib.util.find_spec("numba"):
        import numba

        # Numba's `np.roll` takes no axis.
        compiled["Numba, loops"] = numba.njit(with_loops)
    first_calls = {}
    for name, run in compiled.items():
        began = time.perf_counter()
        run(*copy.deepcopy(args))
        first_calls[name] = f"{time.perf_counter() - began:.2f}"
    times = interleaved({"NumPy, rolls": with_rolls, **compiled}, args, options.rounds)
    print("| Version | A step, ms | Over NumPy | First call, s |\n|---|---|---|---|")
    for name, seconds in times.items():
        assert seconds, f"{name} disagrees with NumPy"
        step, speed = 1e3 * seconds / options.steps, times["NumPy, rolls"] / seconds
        print(f"| {name} | {step:.2f} | {speed:.1f}x | {first_calls.get(name, '-')} |")


if __name__ == "__main__":
    main()
