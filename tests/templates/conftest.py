import numpy as np
import pytest

import autotune

SCALE = """
#include <stdint.h>

__global__ void scale(int32_t n, const float *x, float *y) {
  for (int item = 0; item < ITEMS; item++) {
    const int i = (blockIdx.x * ITEMS + item) * BLOCK + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
  }
}
"""


def doubled(n, x, y):
    y[:n] = 2 * x[:n]


@pytest.fixture
def write(tmp_path):
    def written(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return written


@pytest.fixture
def scale(write):
    """Makes the template of the README, with any keywords changed."""

    def made(source=SCALE, suffix=".cu", **keywords):
        usual = {
            "knobs": {"BLOCK": [128, 64, 256], "ITEMS": [1, 2, 4]},
            "where": lambda k: k["BLOCK"] * k["ITEMS"] <= 256,
            "launch": lambda k, n, x, y: ((-(-n // (k["BLOCK"] * k["ITEMS"])),), (k["BLOCK"],)),
            "reference": doubled,
        }
        return autotune.template(write(f"scale{suffix}", source), "scale", **usual | keywords)

    return made


@pytest.fixture
def vectors():
    return lambda n=300: (n, np.arange(n, dtype=np.float32), np.zeros(n, np.float32))
