"""A tuned C function as one file with the original signature, for the user's own build."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, groupby

from autotune.frontends.c.parsing import Unit
from autotune.frontends.signature import extent_name
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Const, Expr, Sym, all_of, fold, op
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Program
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import specialise, written_names
from autotune.kernels.c_inputs import rows_used
from autotune.kernels.c_source import CSource
from autotune.kernels.source import Call
from autotune.targets.artifact import host_writer
from autotune.targets.codegen.helpers import C_TYPES
from autotune.targets.codegen.host import HostWriter, passed_containers, translation_unit
from autotune.targets.machine import Target
from autotune.targets.toolchain import c_compiler, c_flags
from autotune.transformations import Schedule

_NOT_EXPORTED = ("static", "inline", "extern")


def drop_in(source: CSource, call: Call, schedule: Schedule, target: Target) -> str:
    """It tries code for the tuned sizes, then for any that the schedule allows, then the original."""
    numbers = tuple((name, size) for name, size in call.program.sizes if name in source.parameters)
    writers = []
    for label, sizes in (("tuned", numbers), ("general", ())):
        with suppress(IllegalScheduleError):  # then the schedule needs to know the sizes
            program = schedule.apply(
                replace(call.program, name=f"{source.name}_{label}", sizes=sizes)
            )
            writers.append(_version(source, call, program, target))
    names = ", ".join(source.parameters)
    result = C_TYPES.get(source.function.result.dtype)
    arguments = ", ".join(
        [
            *(f"(void *){n}" if p.extents else n for n, p in source.parameters.items()),
            "&autotune_result" if result else "0",
        ]
    )
    compiler = c_compiler()
    flags = [
        f
        for f in c_flags(compiler, target.cpu, source.strict_fp, True)
        if f not in ("-shared", "-fPIC")
    ]
    lines = [
        f"/* Build with {' '.join(flags)} */",
        "#include <stdint.h>\n#include <string.h>",
        translation_unit(writers),
        *_as_written(source.unit),
        f"\n{_header(source.unit)} {{",
        *[f"  {result} autotune_result;"] * bool(result),
        *(
            f"  if ({w.name(w.program.name)}try({arguments})) return{' autotune_result' * bool(result)};"
            for w in writers
        ),
        f"  {'return ' * bool(result)}{source.name}_as_written({names});",
        "}",
    ]
    return "\n".join(lines)


def _version(source: CSource, call: Call, program: Program, target: Target) -> HostWriter:
    # C does not know how long an array is.
    endless = {extent_name(name, 0): SIZE_LIMIT for name in call.lifted.row_shapes}

    def in_c(expr: Expr) -> Expr:
        return simplify(substitute(expr, {name: Const(n) for name, n in endless.items()}))

    conditions: list[Expr] = [op("eq", Sym(name), size) for name, size in program.sizes]
    conditions += [*call.lifted.guards, *call.program.assumptions]
    rows = {name: in_c(count) for name, count in rows_used(call.program).items()}
    program = specialise(program, endless)
    writer, body = host_writer(program, target)
    writer.main_function(body)
    declared = [
        f"{C_TYPES[p.variable.type.dtype]} {'*' * bool(p.extents)}{writer.name(name)}"
        for name, p in source.parameters.items()
    ]
    writer.line("")
    with writer.braces(
        f"static int {writer.name(program.name)}try({', '.join([*declared, 'void *result'])})"
    ):
        writer.line(f"if (!{writer.value(simplify(all_of(map(in_c, conditions))))}) return 0;")
        ends = {}
        for name, count in rows.items():
            known = count if count != Const(SIZE_LIMIT) else Const(1)
            length = fold("mul", [known, *call.lifted.row_shapes[name]])
            ends[name] = f"(uintptr_t)({writer.name(name)} + {writer.value(simplify(length))})"
        for pair in combinations(rows, 2):
            if written_names(program.body) & set(pair):
                starts = [f"(uintptr_t){writer.name(name)}" for name in pair]
                writer.line(
                    f"if ({starts[0]} < {ends[pair[1]]} && {starts[1]} < {ends[pair[0]]}) return 0;"
                )
        arguments = [
            "result" if c.name in program.results else writer.name(c.name)
            for c in passed_containers(program)
        ]
        arguments += [str(endless.get(name) or writer.name(name)) for name in program.symbols]
        writer.line(
            f"if ({writer.name(program.name)}body({', '.join([*arguments, '0'])})) abort();"
        )
        writer.line("return 1;")
    return writer


def _header(unit: Unit) -> str:
    words = unit.function.words
    return " ".join(word for word in words[: words.index("{")] if word not in _NOT_EXPORTED)


def _as_written(unit: Unit) -> Iterator[str]:
    """The user's own code, under names that meet nothing else in their program."""
    private = [d for d in unit.declarations if d.words[0] not in ("typedef", "enum")]
    renamed = {name: f"{name}_as_written" for declaration in private for name in declaration.names}
    for declaration in unit.declarations:
        is_private = any(declaration is other for other in private)
        prefix = "static " if is_private and "static" not in declaration.words[:3] else ""
        for _, tokens in groupby(declaration.tokens, lambda token: token.site):
            words = (renamed.get(t.text, t.text) for t in tokens if t.text != "extern")
            yield prefix + " ".join(words)
            prefix = ""
