"""The private copies of a call's arrays that candidates run on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from autotune.targets.gpu.arrays import DeviceArray, Place

_MARGIN_BYTES, _LINE_BYTES, _NUMPY_ALIGNMENT = 16 << 10, 64, 16
# As floats these bytes are huge, so a result that reads them shows it.
_FILLER = 0x7D


class Copies:
    """Sets of copies of the arrays, made on demand. The `resident` arrays stay on the device.

    Code that nothing has proven gets `is_guarded` arrays, with a margin on each side in host memory.
    """

    def __init__(
        self,
        start: Mapping[str, Any],
        resident: Collection[str],
        place: Place | None,
        is_guarded: bool = False,
    ) -> None:
        self.place, self._is_guarded = place, is_guarded
        self._margins: list[tuple[str, Any]] = []
        self.pristine = {
            name: place.upload(array) if place and name in resident else array
            for name, array in start.items()
        }
        self.sets: list[dict[str, Any]] = []

    def restored(self, written: Collection[str], count: int = 1) -> list[dict[str, Any]]:
        """Return `count` sets of arrays, with the `written` ones reset to the caller's data."""
        for arrays in self.sets[:count]:
            for name in arrays.keys() & written:
                if isinstance(array := arrays[name], DeviceArray):
                    array.place.copy(array, self.pristine[name])
                else:
                    array[...] = self.pristine[name]
        while len(self.sets) < count:
            self.sets.append(
                {
                    name: a.place.packed(a) if isinstance(a, DeviceArray) else self._copy(name, a)
                    for name, a in self.pristine.items()
                }
            )
        return self.sets[:count]

    def _copy(self, name: str, array: Any) -> Any:
        if not self._is_guarded:
            return array.copy()
        whole = np.full(array.nbytes + 2 * _MARGIN_BYTES + _LINE_BYTES, _FILLER, np.uint8)
        # No more aligned than NumPy promises, so that code which needs more fails here.
        start = _MARGIN_BYTES + (_NUMPY_ALIGNMENT - whole.ctypes.data) % _LINE_BYTES
        before, inside, after = np.split(whole, [start, start + array.nbytes])
        self._margins += [(name, before), (name, after)]
        copy = inside.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def overrun(self) -> str:
        """The name of an array whose margin was written, if any. The margin is then mended."""
        spoilt = [(name, margin) for name, margin in self._margins if (margin != _FILLER).any()]
        for _, margin in spoilt:
            margin.fill(_FILLER)
        return spoilt[0][0] if spoilt else ""
