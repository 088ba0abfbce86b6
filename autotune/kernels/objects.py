"""Arguments that are neither arrays nor numbers, and how lists, records and generators become arrays."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from autotune.frontends.core.signature import (
    ArrayType,
    ListType,
    Member,
    ScalarType,
    TableType,
    is_generator,
    is_global_generator,
)
from autotune.frontends.python.numba_support import is_from_numba
from autotune.ir.dtypes import ARGUMENT_DTYPES
from autotune.ir.errors import UsageError

AddArray: TypeAlias = Callable[[str, Any], ArrayType]
# Up to this length, a list of integers may be a shape or a list of axes, and one of arrays the layers
# of a network. Such lists are taken item by item.
_LONGEST_ITEMISED = 8
# A generator's pickle is longer for some states than for others.
_SPARE_BYTES = 256
_DEEPEST_LIST = 16


def is_constant(value: Any) -> bool:
    """Whether a kernel is compiled for this one value."""
    if (
        value is None
        or isinstance(value, str | np.dtype | ModuleType | Enum)
        or is_global_generator(value)
    ):
        return True
    is_layer = isinstance(vars(type(value)).get("__call__"), FunctionType) and not isinstance(
        value, type
    )
    is_wrapper = hasattr(value, "__wrapped__") or hasattr(value, "python_function")
    is_library = is_from_numba(value) or type(value).__module__.startswith(("numpy", "scipy"))
    return callable(value) and (not is_layer or is_wrapper or is_library)


def is_list(value: Any) -> bool:
    return type(value) is list or (type(value).__name__ == "List" and is_from_numba(value))


def is_object(value: Any) -> bool:
    if isinstance(value, dict):
        return not hasattr(value, "__missing__")
    is_like_array = hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__")
    has_members = hasattr(value, "__dict__") or hasattr(value, "__slots__")
    return has_members and not is_like_array and not isinstance(value, list | tuple | set)


def attribute_of(owner: Any, name: str) -> Any:
    """No code of the object's runs here, since it would not see the kernel's stores."""
    if isinstance(getattr(type(owner), name, None), cached_property) and name not in vars(owner):
        raise AttributeError(name)
    return owner.__getattribute__(name)


def list_type(name: str, items: Any, add_array: AddArray) -> ListType | None:
    """Take a list whose items are all alike as one array. None if it is to be taken item by item."""
    depth, level = 0, [items]
    while level and all(map(is_list, level)) and len(set(map(len, level))) == 1:
        if depth == _DEEPEST_LIST:
            raise UsageError(f"the lists in `{name}` nest too deeply, or hold themselves")
        depth, level = depth + 1, list(chain.from_iterable(level))
    kinds, width = set(map(type, level)), 0
    if kinds == {tuple} and len(set(map(len, level))) == 1:
        width, kinds = len(level[0]), set(map(type, chain.from_iterable(level)))
    is_short = depth == 1 and len(level) <= _LONGEST_ITEMISED
    if kinds == {np.ndarray}:
        if is_short or width or len({(array.shape, array.dtype) for array in level}) > 1:
            return None
        (stacked := np.array(items)).flags.writeable = False
        return ListType(add_array(name, stacked), depth, 0, ())
    is_numbers = all(
        issubclass(kind, int | float | np.integer | np.floating | np.bool) for kind in kinds
    )
    if not kinds or not is_numbers or (is_short and (width or kinds - {float, np.float64})):
        return None
    if width and len(kinds) > 1:
        raise UsageError(
            f"the tuples in `{name}` mix types: pass an array for each, or a record array"
        )
    numbers = sorted(
        ScalarType(np.dtype(kind).name, not issubclass(kind, np.generic)) for kind in kinds
    )
    try:
        array = np.array(items, np.result_type(*kinds))
    except OverflowError:
        raise UsageError(
            f"an item of `{name}` does not fit in 64 bits: pass it as a float"
        ) from None
    return ListType(add_array(name, array), depth, width, tuple(numbers))


def _rows(items: Any) -> list[Any]:
    """The innermost lists."""
    return (
        [row for item in items for row in _rows(item)]
        if len(items) and is_list(items[0])
        else [items]
    )


def parts_of(value: Any) -> Iterator[Any]:
    """What else can reach the state of a list or generator that a call has made a copy of."""
    if is_generator(value):
        yield getattr(value, "bit_generator", None) or value._bit_generator
    elif isinstance(value, np.ndarray) or is_list(value):
        yield value
        if is_list(value) and len(value) and not np.isscalar(value[0]):
            yield from chain.from_iterable(map(parts_of, value))


def state_of(generator: Any) -> Any:
    data = pickle.dumps(generator)
    return np.frombuffer(
        data.ljust((len(data) // _SPARE_BYTES + 2) * _SPARE_BYTES, b"\0"), np.uint8
    ).copy()


def restore(owner: Any, array: Any) -> None:
    """Give a list or a generator what a call has left in the array that stood for it."""
    if is_list(owner):
        rows = _rows(owner)
        for row, values in zip(rows, array.reshape(len(rows), len(rows[0]), -1), strict=True):
            # The other items keep their types.
            changed = np.flatnonzero(
                (np.array(row, array.dtype).reshape(values.shape) != values).any(1)
            )
            if isinstance(row[0], tuple):
                new: Any = map(tuple, values[changed].tolist())
            else:
                new = (
                    values[changed, 0]
                    if isinstance(row[0], np.generic)
                    else values[changed, 0].tolist()
                )
            for position, item in zip(changed.tolist(), new, strict=True):
                row[position] = item
    elif is_generator(owner):
        after = pickle.loads(array.tobytes())
        if isinstance(owner, np.random.Generator):
            owner.bit_generator.state = after.bit_generator.state
        else:
            owner.set_state(after.get_state(legacy=False))


def table_type(name: str, records: Any, add_array: AddArray) -> TableType:
    """Records whose fields share a dtype are one array with another axis, and so need no copy."""
    records = np.asarray(records)
    fields = {key: records.dtype.fields[key][:2] for key in records.dtype.names}
    fields = {key: field for key, field in fields.items() if field[0].base.name in ARGUMENT_DTYPES}
    if not fields:
        raise UsageError(f"argument `{name}` has no field of numbers")
    base, *others = {dtype.base for dtype, _ in fields.values()}
    places = (records.itemsize, *(offset for _, offset in fields.values()))
    if (
        others
        or base.kind == "c"
        or records.dtype.hasobject
        or any(n % base.itemsize for n in places)
    ):
        arrays = ((key, add_array(Member(name, key, True).name, records[key])) for key in fields)
        return TableType(records.ndim, None, tuple(arrays), records.dtype)
    packed = add_array(name, records[..., None].view(base))
    columns = (
        (key, (offset // base.itemsize, dtype.shape)) for key, (dtype, offset) in fields.items()
    )
    return TableType(records.ndim, packed, tuple(columns), records.dtype)
