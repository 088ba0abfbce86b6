"""The range of an array's values."""

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import defines


@defines(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(
        np.max(a, axis=axis, keepdims=keepdims), np.min(a, axis=axis, keepdims=keepdims)
    )
