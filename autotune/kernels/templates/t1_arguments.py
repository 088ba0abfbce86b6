"""The arguments that a T1 file describes, and the results that it expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autotune.ir.dtypes import SIGNED, UNSIGNED
from autotune.ir.errors import UsageError, unknown
from autotune.kernels.memory import require_memory
from autotune.kernels.templates.expressions import Expression
from autotune.transformations.base import expect

T = TypeVar("T")
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
# Each type's dtype, and how many of those an element has.
_TYPES: dict[str, tuple[str, int]] = {
    **{name: (name, 1) for name in ("bool", *SIGNED, *UNSIGNED)},
    "int": ("int32", 1),
    **{name: (dtype, 1) for name, dtype in _FLOATS.items()},
    **{f"{name}{n}": (dtype, n) for name, dtype in _FLOATS.items() for n in (2, 4, 8, 16)},
}
_MEMORIES = {name: name for name in ("Scalar", "Vector", "Local", "Symbol")}
_FILLS = {name: name for name in ("Constant", "Random", "Generator", "BinaryRaw")}
_MOST_GENERATED = 1 << 22


class Argument(NamedTuple):
    """The `value` of one in `Local` memory is the expression for its bytes."""

    name: str
    memory: str
    value: Any
    is_constant: bool = False


class Result(NamedTuple):
    """What the argument `name` is to hold, and within which relative error."""

    name: str
    value: Any
    tolerance: float | None


@dataclass(frozen=True)
class StoredResults:
    """A reference that fills arguments, by position, with what the file expects."""

    values: Mapping[int, Any]

    def __call__(self, *args: Any) -> None:
        for position, value in self.values.items():
            args[position][...] = value

    @staticmethod
    def of(
        results: Sequence[Result], arguments: Sequence[Argument]
    ) -> tuple[StoredResults | None, float | None]:
        names = [argument.name for argument in arguments]
        values = {names.index(result.name): result.value for result in results}
        tolerances = [result.tolerance for result in results if result.tolerance is not None]
        return StoredResults(values) if values else None, max(tolerances, default=None)


def choice(entry: Mapping[str, Any], key: str, options: Mapping[str, T], owner: str) -> T:
    name = expect(entry.get(key), str, f"`{key}` of {owner}")
    for option, meaning in options.items():
        if option.lower() == name.lower():
            return meaning
    raise UsageError(f"{owner} has an {unknown(f'`{key}`', name, options)}")


def read_arguments(
    kernel: Mapping[str, Any], names: Mapping[str, Any], folder: Path
) -> tuple[list[Argument], list[Result]]:
    """In a size, the name of a knob stands for the list of its values, as in `max(width)`."""
    listed = expect(kernel.get("Arguments", []), list, "`Arguments`")
    arguments = [_argument(each, n, names, folder) for n, each in enumerate(listed, start=1)]
    arrays = {each.name: each.value for each in arguments if each.memory == "Vector"}
    results = []
    for each in expect(kernel.get("ReferenceArguments", []), list, "`ReferenceArguments`"):
        entry = expect(each, dict, "a reference argument")
        if (name := expect(entry.get("TargetName"), str, "`TargetName`")) not in arrays:
            raise UsageError(unknown("`TargetName`", name, arrays))
        owner = f"the reference for `{name}`"
        value = _filled(entry, arrays[name].size, arrays[name].dtype, owner, folder, 0)
        tolerance = (
            _number(entry, "ValidationThreshold", owner) if "ValidationThreshold" in entry else None
        )
        if tolerance and "Relative" not in str(entry.get("ValidationMethod")):
            tolerance /= 2 * float(np.abs(value).max(initial=0)) or 1
        results.append(Result(name, value, tolerance))
    return arguments, results


def _argument(given: object, number: int, names: Mapping[str, Any], folder: Path) -> Argument:
    entry = expect(given, dict, f"argument {number}")
    name = expect(entry.get("Name", f"argument{number}"), str, f"`Name` of argument {number}")
    owner = f"the argument `{name}`"
    memory = choice(entry, "MemoryType", _MEMORIES, owner)
    element, width = choice(entry, "Type", _TYPES, owner)
    dtype = np.dtype(element)
    if memory == "Scalar":
        return Argument(
            name, memory, _filled({**entry, "FillType": "Constant"}, 1, dtype, owner, folder, 0)[0]
        )
    size = Expression(
        entry.get("Size", 1 if memory == "Symbol" else None), names, f"`Size` of {owner}"
    )
    if memory == "Local":
        return Argument(name, memory, f"({entry['Size']}) * {width * dtype.itemsize}")
    count = size(names)
    if type(count) not in (int, float) or not 0 <= count < 2**60 or count % 1:
        raise UsageError(f"`Size` of {owner} must give a whole number, and gives {count!r:.40}")
    require_memory(int(count) * width * dtype.itemsize)
    value = _filled(entry, int(count) * width, dtype, owner, folder, number)
    return Argument(name, memory, value, entry.get("MemType") == "Constant")


def _number(entry: Mapping[str, Any], key: str, owner: str) -> float:
    if not isinstance(value := entry.get(key), int | float):
        raise UsageError(f"`{key}` of {owner} must be a number, and is {value!r:.40}")
    return value


def _filled(
    entry: Mapping[str, Any], count: int, dtype: np.dtype[Any], owner: str, folder: Path, seed: int
) -> Any:
    fill = choice({"FillType": "Constant", **entry}, "FillType", _FILLS, owner)
    if fill == "BinaryRaw":
        file = folder / expect(entry.get("DataSource"), str, f"`DataSource` of {owner}")
        if file.stat().st_size != count * dtype.itemsize:
            raise UsageError(f"{file} must hold the {count * dtype.itemsize} bytes of {owner}")
        return np.fromfile(file, dtype)
    try:
        if fill == "Constant":
            return np.full(count, dtype.type(_number(entry, "FillValue", owner)))
        if fill == "Generator":
            formula = Expression(entry.get("DataSource"), ["i"], f"`DataSource` of {owner}")
            if count > _MOST_GENERATED:
                raise UsageError(f"{owner} is too long for a `Generator`: use `BinaryRaw`")
            return np.array([formula({"i": i}) for i in range(count)], dtype)
    except (OverflowError, TypeError):
        raise UsageError(f"the values of {owner} do not fit {dtype}") from None
    random = np.random.default_rng(
        expect(entry.get("RandomSeed", seed), int, f"`RandomSeed` of {owner}")
    )
    # Integers may be subscripts, so they stay below the given value.
    top = _number({"FillValue": 1, **entry}, "FillValue", owner) or 1
    return (random.random(count, np.float32) * top).astype(dtype)
