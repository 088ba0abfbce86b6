"""A strided array as part of a contiguous one, which compiled code can use where it lies."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autotune.targets.gpu.arrays import DeviceArray, on_host


class Layout(NamedTuple):
    """`axes` are the array's own, from the longest stride to the shortest, and `extents` those of the whole.

    An axis that is not among them never moves. None is one that the array takes one element of.
    With `gaps`, the whole reaches past the array's last element, into memory that may not be there.
    """

    axes: tuple[int | None, ...]
    extents: tuple[int, ...]
    gaps: tuple[bool, ...]


def layout_of(array: Any) -> Layout | None:
    """None for a contiguous array, and for one whose rows overlap, interleave or run backwards."""
    if array.flags.c_contiguous:
        return None
    moving = [axis for axis, stride in enumerate(array.strides) if stride and array.shape[axis] > 1]
    axes, extents, gaps, outer = list[int | None](), [], [], 0
    for axis in sorted(moving, key=lambda axis: -array.strides[axis]):
        stride, length = array.strides[axis], array.shape[axis]
        if stride < 0 or stride % array.itemsize or outer % stride or 0 < outer < stride * length:
            return None
        axes.append(axis)
        extents.append(outer // stride or length)
        gaps.append(extents[-1] > length)
        outer = stride
    if outer != array.itemsize:
        axes.append(None)
        extents.append(outer // array.itemsize or 1)
        gaps.append(extents[-1] > 1)
    return Layout(tuple(axes), tuple(extents), tuple(gaps))


def _part(whole: Any, shape: tuple[int, ...], layout: Layout) -> Any:
    strides = dict(zip(layout.axes, whole.strides, strict=True))
    return np.lib.stride_tricks.as_strided(
        whole, shape, [strides.get(n, 0) for n in range(len(shape))]
    )


def whole_copy(array: Any, layout: Layout) -> Any:
    """The whole as a new NumPy array, with zeros in the gaps."""
    whole = np.zeros(layout.extents, array.dtype)
    _part(whole, array.shape, layout)[...] = on_host(array)
    return whole


def with_room(array: Any, layout: Layout) -> Any:
    """A copy with the same strides, whose whole is aligned and may be read and written."""
    if not isinstance(array, DeviceArray):
        return _part(whole_copy(array, layout), array.shape, layout)
    whole = array.place.empty(layout.extents, array.dtype)
    array.place.copy(copy := replace(whole, shape=array.shape, strides=array.strides), array)
    return copy
