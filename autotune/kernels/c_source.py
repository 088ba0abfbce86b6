"""A kernel that the user wrote in C."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from autotune.frontends.c.functions import Parameter, Translator
from autotune.frontends.c.lift import lift, rows_in
from autotune.frontends.c.parsing import Unit, parse
from autotune.frontends.c.preprocessing import preprocess
from autotune.frontends.core.signature import ArgumentType, ArrayType, Lifted, extent_name
from autotune.ir.dtypes import FLOATS, integer_range
from autotune.ir.errors import UsageError
from autotune.ir.simplify import evaluate
from autotune.kernels.arguments import Arguments
from autotune.kernels.bundles.reading import opened
from autotune.kernels.source import Call, Outline, Source, signature_of, within_depth
from autotune.targets.toolchain import c_compiler

Folder = str | os.PathLike[str]
_MOST_BYTES = 16 << 20
_TRANSLATED = ("function", "parameters")


class CSource(Source):
    def __init__(
        self,
        path: Folder,
        function: str | None,
        defines: Mapping[str, object] | Iterable[str] | None,
        include_dirs: Iterable[Folder] | Folder,
        strict_fp: bool,
        bundle: Folder | None = None,
    ) -> None:
        file = Path(path).expanduser().absolute()
        if not file.is_file():
            raise UsageError(f"cannot read {path}: there is no such file")
        if file.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        if not isinstance(defines, Mapping):
            listed = [defines] if isinstance(defines, str) else defines or ()
            defines = dict.fromkeys(listed)
        for macro in defines:
            if (
                not isinstance(macro, str)
                or not macro.partition("=")[0].partition("(")[0].isidentifier()
            ):
                raise UsageError(f"a macro is defined as NAME or NAME=VALUE, not as `{macro}`")
        macros = {name: int(v) if isinstance(v, bool) else v for name, v in defines.items()}
        folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
        searched = [file.parent, *(Path(folder).expanduser().absolute() for folder in folders)]
        self.macros, self.folders = macros, searched
        # What tells this reading of the file from others.
        self.request = repr(
            (file.name, function, sorted(macros.items()), [f.name for f in searched[1:]])
        )
        shipped = opened(bundle)
        if not (unit := shipped and shipped.c_unit(self.request, searched)):
            with within_depth(file.name):
                declarations, files = preprocess(c_compiler().command, file, macros, searched)
                unit = parse(declarations, function, file, files)
        self.unit: Unit = unit
        self._translate()
        super().__init__(unit.name, str(file), signature_of(list(self.parameters)), strict_fp)

    def arguments(self, given: Mapping[str, Any]) -> Arguments:
        typed = {name: as_declared(self.parameters[name], value) for name, value in given.items()}
        arguments = Arguments(typed, twins=False)
        for name, parameter in self.parameters.items():
            found, wanted = arguments.types[name], parameter.variable.type.dtype
            if parameter.extents and not (isinstance(found, ArrayType) and found.dtype == wanted):
                raise UsageError(
                    f"argument `{name}` of `{self.name}` must be an array of {wanted}, not "
                    f"{found.dtype if isinstance(found, ArrayType) else type(given[name]).__name__}"
                )
        return arguments

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in super().__getstate__().items() if name not in _TRANSLATED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._translate()

    def _translate(self) -> None:
        with within_depth(self.unit.name):
            self.function = Translator(self.unit).function(self.unit.name)
        self.parameters = {parameter.name: parameter for parameter in self.function.parameters}

    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        scalars = {name: size for name, size in outline.sizes.items() if name in self.parameters}
        return lift(self.function, types, scalars, outline.lengths, self.strict_fp)

    def call(self, lifted: Lifted, arguments: Arguments) -> Call | None:
        for name, inner in lifted.row_shapes.items():
            array, row = arguments.arrays[name], tuple(evaluate(e, arguments.sizes) for e in inner)
            if len(self.parameters[name].extents) == array.ndim > 1 and array.shape[1:] != row:
                raise UsageError(
                    f"`{self.name}` declares `{name}` with rows of shape {row}, "
                    f"and the argument's are {array.shape[1:]}"
                )
            rows = rows_in(array.size, row) if min(row, default=0) >= 0 else None
            if rows is None:
                return None
            arguments.sizes[extent_name(name, 0)] = rows
        return Call(lifted, arguments)


def as_declared(parameter: Parameter, value: Any) -> Any:
    dtype = parameter.variable.type.dtype
    if parameter.extents:
        return value
    if dtype in FLOATS and isinstance(value, Real):
        return np.dtype(dtype).type(value)
    if isinstance(value, Integral | np.bool) and dtype not in FLOATS:
        low, high = integer_range(dtype)
        if low <= int(value) <= high:
            return np.dtype(dtype).type(value)
    raise UsageError(
        f"argument `{parameter.name}` must be a number that fits {dtype}, not {value!r:.40}"
    )
