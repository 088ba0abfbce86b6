"""Compare a candidate's results with the baseline's, allowing for differences in rounding."""

from __future__ import annotations

import ctypes
import ctypes.util
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from autotune.ir.dtypes import FLOATS, HALVES, epsilon
from autotune.ir.errors import DeviceError
from autotune.targets.gpu.arrays import DeviceArray, on_host
from autotune.targets.gpu.comparing import agree

# C's FE_DOWNWARD and FE_UPWARD.
DIRECTED_ROUNDING = (0x400, 0x800) if platform.machine() == "x86_64" else (0x800000, 0x400000)
# A smaller array reaches the host in about the time that comparing it on the device takes.
LEAST_DEVICE_BYTES = 1 << 20
# A sum in another order may round to the neighbouring half, and so may what is computed from it.
COARSE_ROUNDINGS = 4
_LEAST_FLOAT16 = 2.0**-24


@contextmanager
def rounding(mode: int) -> Iterator[None]:
    set_rounding = ctypes.CDLL(ctypes.util.find_library("m")).fesetround
    set_rounding(mode)
    try:
        yield
    finally:
        set_rounding(0)


def poison(array: Any) -> None:
    """Fill with a value that no kernel computes by accident. NaN could be a legitimate result."""
    if array.dtype.name in FLOATS:
        array.fill(-61_216 if array.dtype == np.float16 else -7.7e33)
    else:
        array.fill(np.array(0x5A5A5A5A5A5A5A5B).astype(array.dtype))


def _widened(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype.name in HALVES else array


def nudged(array: Any) -> Any:
    """Move each float one ulp up or down at random. Zeros stay, since they may encode sparsity."""
    if array.dtype.name not in FLOATS:
        return array
    ups = np.random.default_rng(0).integers(0, 2, array.shape, bool)
    with np.errstate(all="ignore"):
        moved = np.nextafter(array, np.where(ups, 2 * array, 0).astype(array.dtype))
    return np.asarray(np.where(np.isfinite(array), moved, array))


class Expectation:
    """The expected content of one array, and the tolerance for each element."""

    def __init__(
        self,
        name: str,
        expected: Any,
        depth: int,
        computed: Any = True,
        coarse_epsilon: float = 0.0,
    ) -> None:
        """`computed` masks the elements that the kernel changed. Only they set the scale.

        Halves are compared as float32, in which their sums are gathered.
        """
        self.name = name
        self.dtype, self.expected = expected.dtype, _widened(expected)
        self.computed = computed
        self.roundings = 8 + 2 * math.sqrt(depth)
        self.tolerance: Any = None
        # The tolerance that was last sent to the device, and the copies there.
        self._uploaded: tuple[Any, DeviceArray, DeviceArray | None] | None = None
        if self.dtype.name in FLOATS and depth:
            limits = np.finfo(self.expected.dtype)
            relative = float(limits.eps) * self.roundings + COARSE_ROUNDINGS * coarse_epsilon
            least = _LEAST_FLOAT16 if self.dtype == np.float16 else limits.tiny
            self.tolerance = self._scale() * relative + least

    @property
    def _half_the_digits(self) -> float:
        return math.sqrt(epsilon(self.dtype.name))

    def _scale(self) -> Any:
        size = np.where(np.isfinite(self.expected), np.abs(self.expected), 0)
        # An element near zero may be the difference of terms as large as a typical one.
        return size + self._typical(size)

    def allow_for_nudge(self, nudged: Any) -> None:
        """Widen the tolerance by how much the baseline amplifies a one-ulp change in its inputs.

        Half of the digits must still agree. A larger change indicates a branch, not rounding.
        """
        if self.tolerance is not None:
            scale, most = self._scale(), self._half_the_digits
            with np.errstate(all="ignore"):
                drift = np.abs(_widened(nudged) - self.expected) / scale
            worst = np.max(drift, where=drift < most, initial=0)
            self.tolerance = self.tolerance + scale * min(worst * self.roundings, most)

    def allow_for(self, rounded: Any) -> None:
        """Widen the tolerance by how far the baseline's results move under directed rounding.

        That measures cancellation, which no formula can foresee.
        """
        if self.tolerance is not None:
            with np.errstate(all="ignore"):
                drift = np.abs(_widened(rounded) - self.expected)
            drift = np.where(np.isfinite(drift), drift, 0)
            # Some elements move far less than similar ones by chance, so add the typical drift too.
            like = np.maximum(self._typical(drift), self._noise(drift))
            self.tolerance = self.tolerance + 2 * (drift + like)

    def _noise(self, drift: Any) -> Any:
        """Extra tolerance for the elements that lose at least half of their digits.

        It is the worst drift among the elements that lose all digits, if any. Such elements are
        pure rounding error, as after a pivot that should have been zero.
        """
        scale = self._scale()
        worst = np.max(drift, where=drift > scale, initial=0)
        return np.where(drift > scale * self._half_the_digits, worst, 0)

    def _typical(self, values: Any) -> Any:
        changed = values[np.broadcast_to(self.computed, values.shape)]
        return np.median(changed) if changed.size else 0

    def _holds_on_device(self, found: DeviceArray) -> bool:
        if not self._uploaded or self._uploaded[0] is not self.tolerance:
            upload, tolerance = found.place.upload, self.tolerance
            there = None if tolerance is None else upload(tolerance.astype(self.expected.dtype))
            self._uploaded = tolerance, upload(self.expected), there
        return agree(found, *self._uploaded[1:])

    def mismatch(self, found: Any) -> str:
        """Describe how `found` differs from the expected array, or return "" if it matches."""
        is_large = isinstance(found, DeviceArray) and found.nbytes >= LEAST_DEVICE_BYTES
        # The two copies that this needs may not fit on the device.
        with suppress(MemoryError, DeviceError):
            if is_large and self._holds_on_device(found):
                return ""
        found = _widened(on_host(found))
        if np.array_equal(found, self.expected):
            return ""
        with np.errstate(all="ignore"):
            right = (found == self.expected) | ((found != found) & (self.expected != self.expected))
            if self.tolerance is not None:
                right |= np.abs(found - self.expected) <= self.tolerance
        if np.all(right):
            return ""
        place = tuple(int(n) for n in np.argwhere(~np.asarray(right))[0])
        return (
            f"{self.name}{list(place) if place else ''} is {found[place]} where the baseline has "
            f"{self.expected[place]} ({np.size(right) - np.count_nonzero(right)} elements differ)"
        )
