"""A tuned C function as one file with the original signature, for the user's own build."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, groupby, takewhile

from autotune.frontends.c.parsing import Unit
from autotune.frontends.c.preprocessing import Declaration
from autotune.frontends.core.signature import extent_name
from autotune.ir.dtypes import C_TYPES, INDEX, UNSIGNED
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import FALSE, Expr, Sym, all_of, fold, op
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Program
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import specialise, written_names
from autotune.kernels.c_lengths import ENDLESS, Lengths
from autotune.kernels.c_source import CSource
from autotune.kernels.source import Call
from autotune.targets.codegen.host import HostWriter, passed_containers, translation_unit
from autotune.targets.lowering import lower
from autotune.targets.machine import Target
from autotune.targets.toolchain import c_compiler, c_flags
from autotune.transformations import Schedule

_NOT_EXPORTED = ("static", "inline", "extern")


def drop_in(source: CSource, call: Call, schedule: Schedule, target: Target) -> str:
    """C code that tries a version for the tuned sizes, then a general one, then the original."""
    numbers = tuple((name, size) for name, size in call.program.sizes if name in source.parameters)
    writers = []
    for label, sizes in (("tuned", numbers), ("general", ())):
        with suppress(IllegalScheduleError):  # raised if the schedule needs sizes that C lacks
            program = schedule.replay(
                replace(call.program, name=f"{source.name}_{label}", sizes=sizes)
            )
            writers.append(_version(source, call, program, target))
    renamed = _renamed(source.unit)
    parameters = {renamed.get(name, name): p for name, p in source.parameters.items()}
    result = C_TYPES.get(source.function.result.dtype)
    arguments = ", ".join(
        [
            *(f"(void *){n}" if p.extents else n for n, p in parameters.items()),
            "&autotune_result" if result else "0",
        ]
    )
    options = writers[0].program.options if writers else call.program.options
    compiler = c_compiler(options.compiler)
    flags = ["-fopenmp", *c_flags(compiler, target.cpu, source.strict_fp, True, options)]
    lines = [
        f"/* Build with {' '.join(flags)} */",
        "#include <stdint.h>\n#include <string.h>",
        translation_unit(writers),
        *_as_written(source.unit, renamed),
        f"\n{_head(source.unit.function, renamed | {source.name: source.name})} {{",
        *[f"  {result} autotune_result;"] * bool(result),
        *(
            f"  if ({w.name(w.program.name)}try({arguments})) return{' autotune_result' * bool(result)};"
            for w in writers
        ),
        f"  {'return ' * bool(result)}{source.name}_as_written({', '.join(parameters)});",
        "}",
    ]
    return "\n".join(lines)


def _version(source: CSource, call: Call, program: Program, target: Target) -> HostWriter:
    known = Lengths(call, program)
    rows = known.rows
    lengths = known.endless | {extent_name(name, 0): rows[name] for name in known.copied}
    conditions: list[Expr] = [op("eq", Sym(name), size) for name, size in program.sizes]
    conditions += [*call.lifted.guards, *call.program.assumptions, *known.conditions()]
    holds = simplify(substitute(all_of(conditions), lengths))
    if holds == FALSE:
        raise IllegalScheduleError("it touches cells that the caller may not have")
    program = specialise(program, {e: SIZE_LIMIT for e, n in lengths.items() if n == ENDLESS})
    writer = HostWriter(lower(program, target))
    writer.main_function()
    declared = [
        f"{C_TYPES[INDEX if name in program.symbols else p.variable.type.dtype]} "
        f"{'*' * bool(p.extents)}{writer.name(name)}"
        for name, p in source.parameters.items()
    ]
    writer.line("")
    with writer.braces(
        f"static int {writer.name(program.name)}try({', '.join([*declared, 'void *result'])})"
    ):
        for name in (name for name in source.parameters if name in program.symbols):
            least = 0 if source.parameters[name].variable.type.dtype in UNSIGNED else -SIZE_LIMIT
            size = writer.name(name)
            writer.line(f"if ({size} < {least}LL || {size} > {SIZE_LIMIT}LL) return 0;")
        writer.line(f"if (!{writer.value(holds)}) return 0;")

        def begins_below_end(name: str, other: str) -> str:
            if rows[other] == ENDLESS:
                return "1"
            length = simplify(fold("mul", [rows[other], *call.lifted.row_shapes[other]]))
            end = f"{writer.name(other)} + {writer.value(length)}"
            return f"(uintptr_t){writer.name(name)} < (uintptr_t)({end})"

        for pair in combinations(rows, 2):
            promised = any(source.parameters[name].is_restrict for name in pair)
            if written_names(program.body) & set(pair) and not promised:
                overlap = f"{begins_below_end(*pair)} && {begins_below_end(*pair[::-1])}"
                writer.line(f"if ({overlap}) return 0;")
        arguments = [
            "result" if c.name in program.results else writer.name(c.name)
            for c in passed_containers(program)
        ]
        arguments += [writer.value(lengths.get(name, Sym(name))) for name in program.symbols]
        writer.line(f"if ({writer.name(program.name)}body({', '.join(arguments)})) abort();")
        writer.line("return 1;")
    return writer


def _renamed(unit: Unit) -> dict[str, str]:
    """Rename the user's declarations so that they clash with neither their program nor our code."""
    own = (declaration for declaration in unit.declarations if not declaration.is_system)
    return {name: f"{name}_as_written" for declaration in own for name in declaration.names}


def _head(declaration: Declaration, renamed: Mapping[str, str]) -> str:
    words = declaration.words[: declaration.words.index("{")]
    return " ".join(renamed.get(word, word) for word in words if word not in _NOT_EXPORTED)


def _as_written(unit: Unit, renamed: Mapping[str, str]) -> Iterator[str]:
    """Types and constants, then a prototype of each function, then the functions."""

    def lines(declaration: Declaration) -> Iterator[str]:
        outer = takewhile(lambda word: word not in ("(", "{", "="), declaration.words)
        is_local = {"static", "typedef"} & set(outer) or declaration.words[0] == "enum"
        prefix = "" if is_local else "static "
        for _, tokens in groupby(declaration.tokens, lambda token: token.site):
            yield prefix + " ".join(
                renamed.get(t.text, t.text) for t in tokens if t.text != "extern"
            )
            prefix = ""

    functions = [declaration for declaration in unit.declarations if declaration.is_function]
    yield from (line for d in unit.declarations if not d.is_function for line in lines(d))
    yield from (f"static {_head(function, renamed)};" for function in functions)
    yield from (line for function in functions for line in lines(function))
