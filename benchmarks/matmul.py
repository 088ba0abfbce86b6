"""Matrix multiplication in three spellings, tuned, as a share of OpenBLAS's speed.

Run from the repository's root: python -m benchmarks.matmul
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import autotune
from benchmarks.contest import interleaved

SHAPES = [(1024, 1024, 1024), (1021, 1021, 1021), (1000, 1100, 1200)]
IN_C = """
void product(int n, int m, int p, REAL *C, const REAL *A, const REAL *B) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      REAL sum = 0;
      for (int k = 0; k < p; k++) sum += A[i * p + k] * B[k * m + j];
      C[i * m + j] = sum;
    }
}
"""


def loops(n, m, p, C, A, B):
    for i in range(n):
        for j in range(m):
            C[i, j] = 0
        for k in range(p):
            for j in range(m):
                C[i, j] += A[i, k] * B[k, j]


def operator(n, m, p, C, A, B):
    C[:] = A @ B


def openblas(n, m, p, C, A, B):
    np.matmul(A, B, out=C)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of tuning for each case")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--size", type=int, help="one square size, for a quick run")
    options = parser.parse_args(arguments)
    print(
        "| Size | dtype | OpenBLAS (GFLOP/s) | `ikj` loops | `A @ B` | C, `ijk` |\n|---|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "product.c").write_text(IN_C)
        for n, m, p in [(options.size,) * 3] if options.size else SHAPES:
            for dtype, real in (("float32", "float"), ("float64", "double")):
                random = np.random.default_rng(0).random
                args = (
                    n,
                    m,
                    p,
                    np.zeros((n, m), dtype),
                    random((n, p), dtype),
                    random((p, m), dtype),
                )
                contestants = {"blas": openblas}
                for kernel in (
                    loops,
                    operator,
                    autotune.load_c(f"{folder}/product.c", defines={"REAL": real}),
                ):
                    best = autotune.tune(
                        kernel,
                        args,
                        target="cpu",
                        timeout=options.seconds,
                        seed=0,
                        db=f"{folder}/db",
                    ).best
                    contestants[kernel.__name__] = autotune.build(
                        kernel, args, target="cpu", schedule=best.schedule
                    )
                blas, *ours = interleaved(contestants, args, options.rounds).values()
                shares = " | ".join(f"{blas / seconds:.2f}x" for seconds in ours)
                print(
                    f"| {n}x{m}x{p} | {dtype} | {2e-9 * n * m * p / blas:.0f} | {shares} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
