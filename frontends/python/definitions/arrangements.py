"""Functions that gather, join, split or select elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autotune.frontends.core.arrays.views import is_contiguous
from autotune.frontends.python.definitions import decline, defines


@defines(np.atleast_1d)
def _at_least_1d(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


@defines(np.atleast_2d)
def _at_least_2d(a: Any) -> Any:
    a = np.atleast_1d(a)
    return a if a.ndim > 1 else a[None]


@defines(np.atleast_3d)
def _at_least_3d(a: Any) -> Any:
    a = np.atleast_2d(a)
    return a if a.ndim > 2 else a[:, :, None]


@defines(np.array)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: Any = 0
) -> Any:
    if order not in (None, "C", "K") or (copy is True and order is None and ndmin == 0):
        decline()
    made = np.array(object, dtype) if copy else np.asarray(object, dtype)
    return made[(None,) * max(ndmin - made.ndim, 0) + (...,)]


@defines(np.ascontiguousarray)
def _contiguous(a: Any, dtype: Any = None) -> Any:
    a = np.atleast_1d(np.asarray(a, dtype))
    return a if is_contiguous(a) else np.broadcast_to(a, a.shape)


@defines(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate([a if np.ndim(a) > 1 else np.atleast_1d(a)[:, None] for a in tup], 1)


@defines(np.dstack)
def _depth_stack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(a) for a in tup], 2)


@defines(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if dtype is not None:
        joined = np.concatenate(arrays, axis)
        assert np.can_cast(joined.dtype, dtype, "same_kind")
        return joined.astype(dtype)
    if axis is not None:
        decline()
    return np.concatenate([np.ravel(a) for a in arrays])


@defines(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate((np.ravel(arr), np.ravel(values)))
    return np.concatenate((arr, values), axis)


@defines(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if np.ndim(indices_or_sections):
        ends = (0, *indices_or_sections, ary.shape[axis])
    else:
        least, longer = divmod(ary.shape[axis], indices_or_sections)
        ends = tuple(n * least + min(n, longer) for n in tuple(range(indices_or_sections + 1)))
    before = (slice(None),) * (axis % ary.ndim)
    return [ary[(*before, slice(start, stop))] for start, stop in zip(ends, ends[1:])]  # noqa: B905, RUF007


@defines(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not np.ndim(indices_or_sections):
        assert ary.shape[axis] % indices_or_sections == 0
    return np.array_split(ary, indices_or_sections, axis)


@defines(np.hsplit)
def _split_columns(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, min(ary.ndim - 1, 1))


@defines(np.vsplit)
def _split_rows(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections)


@defines(np.rot90)
def _rotate(m: Any, k: Any = 1) -> Any:
    if k % 4 == 0:
        return m[:]
    if k % 4 == 2:
        return m[::-1, ::-1]
    return np.swapaxes(m[:, ::-1] if k % 4 == 1 else m[::-1], 0, 1)


@defines(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    grids = np.meshgrid(
        *[np.arange(n, dtype=dtype) for n in dimensions], indexing="ij", sparse=sparse
    )
    return grids if sparse else np.stack(grids)


@defines(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    source = np.ravel(a) if axis is None else np.asarray(a)
    along, at = 0 if axis is None else axis % source.ndim, np.asarray(indices)
    if at.dtype == np.bool:
        at = at.astype(np.int64)
    if mode == "wrap":
        at = at % source.shape[along]
    elif mode == "clip":
        at = np.clip(at, 0, source.shape[along] - 1)
    before: Any = (slice(None),) * along
    return source[(*before, at)]


def _with_other_axes(shape: Any, indices: Any, axis: Any) -> Any:
    grids = np.indices(shape, sparse=True)
    return tuple(indices if n == axis % len(shape) else grid for n, grid in enumerate(grids))


@defines(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return arr.ravel()[indices]
    return arr[_with_other_axes(arr.shape, indices, axis)]


@defines(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    arr[_with_other_axes(arr.shape, indices, axis)] = values


@defines(np.put, method="put")
def _put(a: Any, ind: Any, v: Any) -> Any:
    places, values = np.ravel(ind).copy(), np.ravel(v).copy()
    for n in range(len(places)):
        a.flat[places[n]] = values[n % len(values)]


@defines(np.putmask)
def _put_mask(a: Any, mask: Any, values: Any) -> Any:
    if np.ndim(values) and np.shape(values) != a.shape:
        decline()
    a[...] = np.where(mask, values, a)


@defines(np.choose, method="choose")
def _choose(a: Any, choices: Any) -> Any:
    assert np.all((a >= 0) & (a < len(choices)))
    return np.select(
        [a == n for n, _ in enumerate(choices)], choices, np.asarray(choices[0]).dtype.type(0)
    )


@defines(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    chosen = np.asarray(default, np.result_type(*choicelist, default))
    for condition, choice in reversed(tuple(zip(condlist, choicelist, strict=True))):
        chosen = np.where(condition, choice, chosen)
    return chosen


@defines(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(a, np.flatnonzero(condition), axis)


@defines(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return np.compress(condition, arr)


@defines(np.where)
def _where(condition: Any) -> Any:
    return np.nonzero(condition)


@defines(np.flatnonzero)
def _flat_nonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@defines(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1)


@defines(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    source = np.ravel(a) if axis is None else np.asarray(a)
    counts = np.broadcast_to(repeats, source.shape[0 if axis is None else axis])
    assert np.all(counts >= 0)
    positions, taken = np.empty(np.sum(counts), np.int64), 0
    for n in range(len(counts)):
        positions[taken : taken + counts[n]] = n
        taken += int(counts[n])
    return np.take(source, positions, 0 if axis is None else axis)


@defines(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> Any:
    if a.ndim != 2:
        decline()
    values = np.ravel(val).copy()
    for n in range(min(a.shape)):
        a[n, n] = values[n % len(values)]


@defines(np.diag_indices)
def _diagonal_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@defines(np.diag_indices_from)
def _diagonal_indices_from(arr: Any) -> Any:
    assert all(extent == len(arr) for extent in arr.shape)
    return np.diag_indices(len(arr), arr.ndim)


@defines(np.tri)
def _lower_triangle(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


@defines(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    assert np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < math.prod(shape)))
    rest = np.int64(indices)
    places: Any = ()
    for extent in reversed(shape):
        places = (rest % extent, *places)
        rest = rest // extent
    return places


@defines(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    flat = np.int64(0)
    for place, extent in zip(multi_index, dims, strict=True):
        assert np.all((np.asarray(place) >= 0) & (np.asarray(place) < extent))
        flat = flat * extent + place
    return flat


@defines(np.fft.fftshift, "scipy.fft.fftshift")
def _shift_spectrum(x: Any, axes: Any = None) -> Any:
    axes = tuple(range(x.ndim)) if axes is None else axes if np.ndim(axes) else (axes,)
    return np.roll(x, [x.shape[axis] // 2 for axis in axes], axes)


@defines(np.fft.ifftshift, "scipy.fft.ifftshift")
def _unshift_spectrum(x: Any, axes: Any = None) -> Any:
    axes = tuple(range(x.ndim)) if axes is None else axes if np.ndim(axes) else (axes,)
    return np.roll(x, [-(x.shape[axis] // 2) for axis in axes], axes)


@defines(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    if arr.ndim != 2:
        decline()
    results = np.array([func1d(row, *args, **kwargs) for row in np.moveaxis(arr, axis, -1)])
    return np.moveaxis(results, 0, -1) if axis % 2 == 0 else results


@defines(np.fromfunction)
def _from_function(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*np.meshgrid(*[np.arange(n).astype(dtype) for n in shape], indexing="ij"))


@defines(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    if not np.ndim(x) or not isinstance(condlist, (list, tuple)):
        decline()
    conditions = tuple(condlist)
    if len(funclist) > len(conditions):
        conditions = (*conditions, ~np.any(np.array(conditions), 0))
    y = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        y[condition] = piece(x[condition]) if callable(piece) else piece
    return y


@defines(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> Any:
    values = np.ravel(vals).copy()
    arr[mask] = values[np.arange(np.count_nonzero(mask)) % len(values)]


@defines(np.fromiter)
def _from_items(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = np.array(list(iter), dtype)
    assert count <= len(items)
    return items if count < 0 else items[:count]


@defines(np.triu_indices_from)
def _upper_indices(arr: Any, k: Any = 0) -> Any:
    return np.triu_indices(arr.shape[0], k, arr.shape[1])


@defines(np.tril_indices_from)
def _lower_indices(arr: Any, k: Any = 0) -> Any:
    return np.tril_indices(arr.shape[0], k, arr.shape[1])
