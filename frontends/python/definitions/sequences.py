"""Python's built-ins and list methods, for sequences whose length is not a constant."""

from __future__ import annotations

import bisect
import cmath
import copy
import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from autotune.frontends.python.definitions import decline, defines


@defines(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@defines(math.prod)
def _product(items: Any, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@defines(any)
def _any(items: Any) -> Any:
    for item in items:  # noqa: SIM110 (this is its definition)
        if item:
            return True
    return False


@defines(all)
def _all(items: Any) -> Any:
    for item in items:  # noqa: SIM110 (this is its definition)
        if not item:
            return False
    return True


def _best(choose: Any, beats: Any, items: Any, key: Any) -> Any:
    best = items[0]
    if key is None:
        for item in items:
            best = choose(best, item)
        return best
    score = key(best)
    for item in items[1:]:
        if beats(other := key(item), score):
            best, score = item, other
    return best


def _subscriptable(items: Any) -> Any:
    return items if isinstance(items, (np.ndarray, list, tuple)) else list(items)


@defines(min)
def _min(first: Any, *others: Any, key: Any = None) -> Any:
    if others and key is None:
        decline()
    return _best(
        min, lambda a, b: a < b, (first, *others) if others else _subscriptable(first), key
    )


@defines(max)
def _max(first: Any, *others: Any, key: Any = None) -> Any:
    if others and key is None:
        decline()
    return _best(
        max, lambda a, b: a > b, (first, *others) if others else _subscriptable(first), key
    )


@defines(list, list.copy)
def _list(items: Any) -> Any:
    return [item for item in items]  # noqa: C416 (this is its definition)


@defines(map)
def _map(function: Any, first: Any, *others: Any) -> Any:
    if others:
        return [function(*items) for items in zip(first, *others, strict=False)]
    return [function(item) for item in first]


@defines(list.extend)
def _extend(items: Any, more: Any) -> Any:
    for item in more:
        items.append(item)


@defines(operator.concat)
def _concatenate(first: Any, second: Any) -> Any:
    joined = list(first)
    joined.extend(second)
    return joined


@defines(operator.itemgetter)
def _items_at(items: Any, positions: Any) -> Any:
    """A slice of a list."""
    return [items[position] for position in positions]


@defines(operator.contains)
def _contains(items: Any, wanted: Any) -> Any:
    if isinstance(items, np.ndarray):
        return bool(np.any(items == wanted))
    return any(item == wanted for item in items)


@defines(list.count)
def _count(items: Any, wanted: Any) -> Any:
    return sum(1 for item in items if item == wanted)


@defines(list.index)
def _index(items: Any, wanted: Any) -> Any:
    found = -1
    for position, item in enumerate(items):
        if found < 0 and item == wanted:
            found = position
    assert found >= 0
    return found


@defines(list.reverse)
def _reverse(items: Any) -> Any:
    for n in range(len(items) // 2):
        items[n], items[len(items) - 1 - n] = items[len(items) - 1 - n], items[n]


@defines(sorted)
def _sorted(items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = _subscriptable(items)
    keys = np.array(items if key is None else [key(item) for item in items])
    if keys.ndim > 1:
        decline()
    assert not np.any(keys != keys)
    order = (
        len(keys) - 1 - np.argsort(keys[::-1], kind="stable")[::-1]
        if reverse
        else np.argsort(keys, kind="stable")
    )
    return [items[position] for position in order]


@defines(list.sort)
def _sort(items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    for position, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[position] = item


@defines(math.gcd)
def _greatest_common_divisor(a: Any, b: Any) -> Any:
    assert isinstance(a, (int, np.integer)) and isinstance(b, (int, np.integer))
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


@defines(math.isclose)
def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = abs(float(a) - float(b))
    return bool(
        a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))
    )


@defines(method="item")
def _item(a: Any, *position: Any) -> Any:
    if not position:
        assert a.size == 1
    number = a[position] if len(position) > 1 else np.ravel(a)[(*position, 0)[0]]
    if np.iscomplexobj(number):
        return complex(number)
    if np.issubdtype(a.dtype, np.integer):
        return int(number)
    return bool(number) if a.dtype == np.bool else float(number)


@defines(method="tolist")
def _to_list(a: Any) -> Any:
    return [row.tolist() for row in a] if a.ndim else a.item()


@defines(math.factorial)
def _factorial(n: Any) -> Any:
    assert n >= 0
    return math.prod(range(1, n + 1))


@defines(math.hypot)
def _length(*coordinates: Any) -> Any:
    return (
        functools.reduce(lambda a, b: math.hypot(a, b), coordinates, 0.0)
        if len(coordinates) != 2
        else decline()
    )


@defines(round)
def _round(number: Any, ndigits: Any) -> Any:
    """Python's own floats round by their decimal digits, which NumPy's do not."""
    return np.round(number, ndigits) if isinstance(number, np.generic) else decline()


@defines(functools.reduce)
def _reduce(function: Any, items: Any, *start: Any) -> Any:
    items = _subscriptable(items)
    total = start[0] if start else items[0]
    for item in items if start else items[1:]:
        total = function(total, item)
    return total


defines(operator.add)(lambda a, b: a + b)
defines(operator.mul)(lambda a, b: a * b)
defines(cmath.exp)(lambda z: complex(np.exp(complex(z))))
defines(cmath.sqrt)(lambda z: complex(np.sqrt(complex(z))))
defines(cmath.phase)(lambda z: math.atan2(complex(z).imag, complex(z).real))


@defines(copy.copy, copy.deepcopy)
def _copy(x: Any) -> Any:
    return x if np.isscalar(x) else x.copy() if isinstance(x, np.ndarray) else decline()


def _bisect(items: Any, is_after: Any, low: Any, high: Any) -> Any:
    assert low >= 0
    high = len(items) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if is_after(items[middle]):
            low = middle + 1
        else:
            high = middle
    return low


@defines(bisect.bisect_right)
def _bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> Any:
    return _bisect(a, lambda item: not x < item, lo, hi)


@defines(bisect.bisect_left)
def _bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None) -> Any:
    return _bisect(a, lambda item: item < x, lo, hi)


@defines(itertools.combinations)
def _combinations(iterable: Any, r: Any) -> Any:
    items = _subscriptable(iterable)
    if r != 2:
        decline()
    return [(items[i], items[j]) for i in range(len(items)) for j in range(i + 1, len(items))]


@defines(itertools.pairwise)
def _pairwise(iterable: Any) -> Any:
    items = _subscriptable(iterable)
    return [(items[n - 1], items[n]) for n in range(1, len(items))]


@defines(list.pop)
def _pop(items: Any, position: Any) -> Any:
    taken = items[position]
    for n in range(position if position >= 0 else position + len(items), len(items) - 1):
        items[n] = items[n + 1]
    items.pop()
    return taken


@defines(list.insert)
def _insert(items: Any, position: Any, value: Any) -> Any:
    count = len(items)
    place = min(position if position >= 0 else max(position + count, 0), count)
    items.append(value)
    for n in range(count, place, -1):
        items[n] = items[n - 1]
    items[place] = value
