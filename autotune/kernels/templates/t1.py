"""Tuning problems in the T1 format of the AutoTuningAssociation."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune.ir.errors import UsageError
from autotune.ir.templates import Setting
from autotune.kernels.kernel import Kernel
from autotune.kernels.templates.api import constant_variables, template
from autotune.kernels.templates.expressions import Expression
from autotune.kernels.templates.files import head_of, with_headers
from autotune.kernels.templates.t1_arguments import Argument, StoredResults, choice, read_arguments
from autotune.results.location import Location
from autotune.transformations.base import expect

_TARGETS = {"CUDA": "cuda", "HIP": "hip", "C": "cpu"}
_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "uint": (int,),
    "float": (float, int),
    "bool": (bool, int),
    "string": (str,),
}
# Others could make a compiler load or overwrite any file.
_SAFE_FLAGS = (
    *("-std=", "--std=", "-D", "-U", "-O", "-maxrregcount=", "--maxrregcount="),
    *("-use_fast_math", "--use_fast_math", "-ffast-math", "--fmad=", "--ftz=", "--prec-"),
)
_PROBLEM_SIZE = "ProblemSize"


def read_t1(
    path: str | os.PathLike[str], *, target: str | None = None, db: Location = None
) -> tuple[Kernel, tuple[Any, ...]]:
    """The template that a T1 file describes, and its arguments. Nothing in it is run as Python."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"`path` must be the path of a T1 file, not {path!r:.40}")
    file = Path(path).expanduser().absolute()
    try:
        document = expect(json.loads(file.read_bytes()), dict, "the file")
        if "results" in document and "KernelSpecification" not in document:
            raise UsageError("it holds results: `read_t4` reads those")
        return _problem(document, file.parent, target, db)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {file} as a T1 problem: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or file}: {error.strerror}") from None


@dataclass(frozen=True)
class _Conditions:
    tests: Sequence[Expression]

    def __call__(self, knobs: Mapping[str, Setting]) -> bool:
        try:
            return all(test(knobs) for test in self.tests)
        except UsageError as error:
            # One condition is often there to keep another from dividing by zero, in either order.
            if isinstance(error.__cause__, ZeroDivisionError):
                return False
            raise


@dataclass(frozen=True)
class _Launch:
    """Along each axis, the grid is an extent over the product of its divisors."""

    extents: Sequence[Expression]
    divisors: Sequence[Sequence[Expression]]
    block: Sequence[Expression]
    shared_bytes: Sequence[Expression]
    constants: Mapping[str, Any]

    def __call__(self, knobs: Mapping[str, Setting], *_: object) -> tuple[Any, ...]:
        names = {**self.constants, **knobs}
        grid = [
            math.ceil(extent(names) / math.prod(divisor(names) for divisor in divisors))
            for extent, divisors in zip(self.extents, self.divisors, strict=True)
        ]
        return grid, [n(names) for n in self.block], sum(n(names) for n in self.shared_bytes)


def _problem(
    document: Mapping[str, Any], folder: Path, target: str | None, db: Location
) -> tuple[Kernel, tuple[Any, ...]]:
    space = expect(document.get("ConfigurationSpace"), dict, "`ConfigurationSpace`")
    kernel = expect(document.get("KernelSpecification"), dict, "`KernelSpecification`")
    knobs = _knobs(expect(space.get("TuningParameters"), list, "`TuningParameters`"))
    tests = [
        Expression(expect(each, dict, f"condition {n}").get("Expression"), knobs, f"condition {n}")
        for n, each in enumerate(expect(space.get("Conditions", []), list, "`Conditions`"), start=1)
    ]
    own_target = choice(kernel, "Language", _TARGETS, "the kernel")
    name = expect(kernel.get("KernelName"), str, "`KernelName`")
    source = _source_file(expect(kernel.get("KernelFile"), str, "`KernelFile`"), folder)
    flags, folders = _flags(kernel, source.parent)
    problem = kernel.get(_PROBLEM_SIZE, [])
    known = {_PROBLEM_SIZE: problem if isinstance(problem, list) else [problem]}
    arguments, expected = read_arguments(kernel, {**known, **knobs}, folder)
    text = with_headers(source, folders)
    parameters = [n for n, _ in head_of(text, name.partition("<")[0], source).declarations]
    passed, constants = _matched(arguments, parameters, constant_variables(text), name)
    results, tolerance = StoredResults.of(expected, passed)
    made = template(
        source,
        name,
        knobs,
        _Conditions(tests),
        None if own_target == "cpu" else _launch(kernel, knobs, known, arguments),
        results,
        tolerance=tolerance,
        constants=constants,
        # Kernels that were written for Kernel Tuner keep their own defaults out by this.
        defines={"kernel_tuner": 1},
        include_dirs=folders,
        flags=flags,
        # Published files call every array `float`, whatever their kernel declares.
        check_types=False,
        target=target or own_target,
        db=db,
    )
    return made, tuple(argument.value for argument in passed)


def _knobs(parameters: Sequence[object]) -> dict[str, list[Setting]]:
    knobs: dict[str, list[Setting]] = {}
    for number, each in enumerate(parameters, start=1):
        entry = expect(each, dict, f"tuning parameter {number}")
        name = expect(entry.get("Name"), str, f"`Name` of tuning parameter {number}")
        kinds, values = choice(entry, "Type", _TYPES, f"`{name}`"), entry.get("Values")
        if not isinstance(values, list):
            values = Expression(values, (), f"`Values` of `{name}`")({})
        if not isinstance(values, list) or not values or not set(map(type, values)) <= set(kinds):
            raise UsageError(f"`Values` of `{name}` must give a list of {entry['Type']} values")
        if name in knobs:
            raise UsageError(f"the tuning parameter `{name}` is given twice")
        default = entry.get("Default")
        knobs[name] = sorted(values, key=lambda value: default not in (value, [value]))
    return knobs


def _source_file(name: str, folder: Path) -> Path:
    """Published files name their kernel from their own folder, or from the one above."""
    found = (start / name.replace("\\", "/") for start in (folder, folder.parent))
    if not (file := next(filter(Path.is_file, found), None)):
        raise UsageError(f"its `KernelFile`, {folder / name}, is not there")
    return file


def _flags(kernel: Mapping[str, Any], folder: Path) -> tuple[list[str], list[Path]]:
    listed = expect(kernel.get("CompilerOptions", []), list, "`CompilerOptions`")
    flags = [expect(flag, str, "a compiler option").strip() for flag in listed]
    for flag in flags:
        if not flag.startswith((*_SAFE_FLAGS, "-I")) or not flag.isprintable():
            raise UsageError(
                f"the compiler option `{flag}` is not taken from a file. Remove it, or write the "
                "problem with `autotune.template` and its `flags`"
            )
    folders = [folder / flag[2:].strip() for flag in flags if flag.startswith("-I")]
    return [flag for flag in flags if not flag.startswith("-I")], folders


def _matched(
    arguments: Sequence[Argument], parameters: Sequence[str], variables: Sequence[str], name: str
) -> tuple[list[Argument], dict[str, str]]:
    """The arguments of a call, and for each `__constant__` variable the one that fills it."""
    own = [each for each in arguments if each.memory in ("Scalar", "Vector")]
    if len(own) != len(parameters):
        raise UsageError(
            f"`{name}` has {len(parameters)} parameters, and `Arguments` gives {len(own)}"
        )
    pairs = zip(own, parameters, strict=True)
    constants = {
        a.name: parameter for a, parameter in pairs if a.is_constant and a.name in variables
    }
    symbols = [each for each in arguments if each.memory == "Symbol"]
    return own + symbols, constants | {each.name: f"{each.name}_values" for each in symbols}


def _launch(
    kernel: Mapping[str, Any],
    knobs: Mapping[str, object],
    known: Mapping[str, Any],
    arguments: Sequence[Argument],
) -> _Launch:
    names = {*knobs, *known}

    def sides(key: str) -> list[Expression]:
        given = expect(kernel.get(key), dict, f"`{key}`")
        return [
            Expression(given.get(a, None if a == "X" else 1), names, f"`{key}.{a}`") for a in "XYZ"
        ]

    block = sides("LocalSize")
    listed = [expect(kernel.get(f"GridDiv{a}", []), list, f"`GridDiv{a}`") for a in "XYZ"]
    # Kernel Tuner reads only these, so files that have them often leave `GlobalSize` wrong.
    if any(listed) and known[_PROBLEM_SIZE]:
        extents = [
            Expression(n, names, f"`{_PROBLEM_SIZE}`") for n in [*known[_PROBLEM_SIZE], 1, 1][:3]
        ]
        divisors = [
            [Expression(each, names, "a grid's divisor") for each in own] or [side]
            for own, side in zip(listed, block, strict=True)
        ]
    else:
        counts_threads = {"CUDA": False, "Vulkan": False, "OpenCL": True}
        by_threads = choice(
            {"GlobalSizeType": "CUDA", **kernel}, "GlobalSizeType", counts_threads, "the kernel"
        )
        extents, divisors = sides("GlobalSize"), [[side] * by_threads for side in block]
    local = (each.value for each in arguments if each.memory == "Local")
    shared = [
        Expression(n, names, "`SharedMemory`") for n in (kernel.get("SharedMemory") or 0, *local)
    ]
    return _Launch(extents, divisors, block, shared, known)
