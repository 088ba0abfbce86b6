"""Measure this CPU's peak arithmetic rate and memory bandwidth, for the roofline plot."""

from __future__ import annotations

import ctypes
import json
import time

import numpy as np

from autotune.targets.cache import cached
from autotune.targets.cpu.runtime import SOURCES, connected
from autotune.targets.machine import host
from autotune.targets.toolchain import compile_c, with_includes

_CHAINS, _STEPS = 12, 4_000_000
_STREAM_ELEMENTS = 16 << 20
# New threads may share a core for a while, which would halve the peak.
_SECONDS = 0.7
_SOURCE = """
typedef double lanes __attribute__((vector_size(BYTES)));
static int add_products(void *io, int share, int shares) {
  lanes sums[CHAINS], factor = *(double *)io - (lanes){0};
  for (int n = 0; n < CHAINS; n++) sums[n] = factor * (double)n;
  for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 16
    for (int n = 0; n < CHAINS; n++) sums[n] = sums[n] * factor + factor;
  for (int n = 1; n < CHAINS; n++) sums[0] += sums[n];
  for (int lane = 0; lane < BYTES / 8; lane++) ((double *)io)[1 + share] += sums[0][lane];
  return 0;
}
static int add_ones(void *data, int share, int shares) {
  const long long last = autotune_share_start(0, ELEMENTS, share + 1, shares);
  for (long long n = autotune_share_start(0, ELEMENTS, share, shares); n < last; n++)
    ((double *)data)[n] += 1;
  return 0;
}
void multiply_add(double *io) { autotune_share_out(add_products, io, CORES); }
void stream(double *data) { autotune_share_out(add_ones, data, CORES); }
"""


def measure_peaks() -> dict[str, float]:
    """Peak rates per second: double-precision `flops`, and `bytes` to and from memory."""
    cpu = host().cpu
    macros = {
        "BYTES": cpu.vector_bytes,
        "CORES": cpu.cores,
        "CHAINS": _CHAINS,
        "STEPS": _STEPS,
        "ELEMENTS": _STREAM_ELEMENTS,
    }
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + _SOURCE
    library = connected(compile_c(with_includes(SOURCES / "threads.h") + source, cpu).load())
    data = np.full(_STREAM_ELEMENTS, 0.5)

    def fastest(name: str) -> float:
        times: list[float] = []
        while sum(times) < _SECONDS:
            began = time.perf_counter()
            getattr(library, name)(ctypes.c_void_p(data.ctypes.data))
            times.append(time.perf_counter() - began)
        return min(times)

    operations = 2 * _CHAINS * _STEPS * cpu.cores * cpu.vector_bytes // 8
    return {
        "flops": operations / fastest("multiply_add"),
        "bytes": 2 * data.nbytes / fastest("stream"),
    }


def known_peaks() -> dict[str, float]:
    """Measured once for each model of processor."""
    stored = cached(".json", (host().device, _SOURCE), lambda: json.dumps(measure_peaks()).encode())
    return dict(json.loads(stored.content))
