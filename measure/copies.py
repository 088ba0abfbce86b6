"""The private copies of a call's arrays that candidates run on."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from autotune.targets.gpu.arrays import DeviceArray, Place


class Copies:
    """Sets of copies of the arrays, made on demand. The `resident` arrays stay on the device."""

    def __init__(
        self, start: Mapping[str, Any], resident: Collection[str], place: Place | None
    ) -> None:
        self.place = place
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
                    name: a.place.packed(a) if isinstance(a, DeviceArray) else a.copy()
                    for name, a in self.pristine.items()
                }
            )
        return self.sets[:count]
