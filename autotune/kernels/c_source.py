"""A kernel that the user wrote in C."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from autotune.frontends.c.functions import translate
from autotune.frontends.c.lift import lift, rows_in
from autotune.frontends.c.parsing import Unit, parse
from autotune.frontends.c.preprocessing import preprocess
from autotune.frontends.core.signature import ArgumentType, Lifted, extent_name
from autotune.ir.errors import UsageError
from autotune.ir.simplify import evaluate
from autotune.kernels.arguments import Arguments
from autotune.kernels.bundles.reading import opened
from autotune.kernels.c_arguments import CArguments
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
        state: MutableMapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(state, MutableMapping | None):
            raise UsageError(f"`globals` must be a dict, not a {type(state).__name__}")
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
        self.globals = {} if state is None else state
        for name, value in self.function.initial_values.items():
            self.globals.setdefault(name, value)
        super().__init__(unit.name, str(file), signature_of(list(self.function.names)), strict_fp)

    def arguments(self, given: Mapping[str, Any], layouts: bool = False) -> Arguments:
        return CArguments(self.function, given, self.globals)

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in super().__getstate__().items() if name not in _TRANSLATED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._translate()

    def _translate(self) -> None:
        with within_depth(self.unit.name):
            self.function = translate(self.unit)
        self.parameters = {parameter.name: parameter for parameter in self.function.parameters}

    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        return lift(
            self.function, types, self.known(outline.sizes), outline.lengths, self.strict_fp
        )

    def known(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The sizes that lifting starts from. It gives arrays their other extents itself."""
        own = {*self.parameters, *(e for p in self.parameters.values() for e in p.open_extents)}
        return {name: size for name, size in sizes.items() if name in own}

    def call(self, lifted: Lifted, arguments: Arguments) -> Call | None:
        for name, inner in lifted.row_shapes.items():
            array, row = arguments.arrays[name], tuple(evaluate(e, arguments.sizes) for e in inner)
            parameter = self.parameters[name]
            rank = len(parameter.extents)
            is_shaped = rank == array.ndim or (
                rank < array.ndim and parameter.origin.steps_in_array
            )
            if rank > 1 and is_shaped and array.shape[1 - rank :] != row:
                raise UsageError(
                    f"`{self.name}` declares `{name}` with rows of shape {row}, "
                    f"and the argument's are {array.shape[1 - rank :]}"
                )
            rows = rows_in(array.size, row) if min(row, default=0) >= 0 else None
            if rows is None:
                return None
            arguments.sizes[extent_name(name, 0)] = rows
        return Call(lifted, arguments)
