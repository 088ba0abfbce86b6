"""Sorting, and searching in sorted arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines, in_a_loop
from autotune.frontends.python.mapping import each


def _is_before(a: Any, b: Any) -> Any:
    """The order of `np.sort`, in which NaN comes last."""
    return (a < b) | ((b != b) & (a == a))


def _shell_sort(values: Any) -> Any:
    gap = 1
    while gap < len(values) // 9:
        gap = 3 * gap + 1
    while gap > 0:
        for n in range(gap, len(values)):
            value, place = values[n], n
            while place >= gap and _is_before(value, values[place - gap]):
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
        gap //= 3


def _is_short_work(a: Any, axis: Any) -> Any:
    """NumPy's own sorts are the fastest, but calling one for each of many rows is not."""
    return (
        in_a_loop()
        and (axis is None or (a.ndim == 1 and axis in (0, -1)))
        and not np.iscomplexobj(a)
    )


@defines(np.sort)
def _sort(a: Any, axis: Any = -1) -> Any:
    a = np.asarray(a)
    if not _is_short_work(a, axis):
        decline()
    values = a.flatten()
    _shell_sort(values)
    return values


@defines(method="sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    a[...] = np.sort(a, axis) if kind is None else np.sort(a, axis, kind)


@defines(method="argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    return np.argsort(a, axis, kind)


def _select(values: Any, rank: Any) -> Any:
    """Hoare's selection: put the value of this rank in its place, with no larger one before it."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right


@defines(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if not _is_short_work(a, axis) or a.dtype == np.bool:
        decline()
    values = a.flatten() * 1.0
    median, half = values.dtype.type(np.nan), len(values) // 2
    if len(values) > 0 and not np.any(np.isnan(values)):
        _select(values, half)
        median = values[half]
        if len(values) % 2 == 0:
            below = values[0]
            for n in range(half):
                below = max(below, values[n])
            median = (below + median) / 2
    return median


def _place(ordered: Any, value: Any, is_right: Any) -> Any:
    low, count = 0, len(ordered)
    while count > 1:
        half = count // 2
        middle = ordered[low + half - 1]
        is_after = ~_is_before(value, middle) if is_right else _is_before(middle, value)
        low, count = low + half if is_after else low, count - half
    if count > 0:
        low += bool(
            ~_is_before(value, ordered[low]) if is_right else _is_before(ordered[low], value)
        )
    return np.int64(low)


@defines(np.searchsorted, method="searchsorted")
def _search_sorted(a: Any, v: Any, side: Any = "left") -> Any:
    ordered = np.asarray(a)
    if ordered.ndim != 1 or side not in ("left", "right") or np.iscomplexobj(a):
        decline()
    return each(lambda value: _place(ordered, value, side == "right"), v)


@defines(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges = np.asarray(bins)
    is_rising = np.all(edges[:-1] <= edges[1:])
    assert is_rising or np.all(edges[:-1] >= edges[1:])
    rising = np.where(is_rising, edges, edges[::-1])
    places = np.searchsorted(rising, x, "left" if right else "right")
    return np.where(is_rising, places, len(edges) - places)[()]


def _interpolated(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    last = len(xp) - 1
    if x != x:
        return x if last > 0 else fp[0]
    if x > xp[last]:
        return right
    if x < xp[0]:
        return left
    if x == xp[last]:
        return fp[last]
    # Points are often evenly spaced, and then need no search.
    share = (x - xp[0]) / (xp[last] - xp[0])
    n = min(int(share * last), last - 1) if 0 <= share <= 1 else 0
    if not xp[n] <= x < xp[n + 1]:
        n = min(int(_place(xp, x, True)) - 1, last - 1)
    if x == xp[n]:
        return fp[n]
    slope = (fp[n + 1] - fp[n]) / (xp[n + 1] - xp[n])
    value = slope * (x - xp[n]) + fp[n]
    if value != value:
        value = slope * (x - xp[n + 1]) + fp[n + 1]
    return fp[n] if value != value and fp[n] == fp[n + 1] else value


@defines(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if np.iscomplexobj(fp) or np.ndim(xp) != 1 or np.ndim(fp) != 1:
        decline()
    points, values = np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    assert len(points) == len(values) and len(points) > 0
    before = values[0] if left is None else np.float64(left)
    after = values[-1] if right is None else np.float64(right)
    return each(lambda at: _interpolated(np.float64(at), points, values, before, after), x)
