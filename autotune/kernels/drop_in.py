"""The user's C file with one function tuned, for the user's own build."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, takewhile

from autotune.frontends.c.preprocessing import Declaration, needed_by
from autotune.frontends.core.signature import extent_name
from autotune.ir.dtypes import C_TYPES, INDEX, UNSIGNED
from autotune.ir.errors import IllegalScheduleError, UnsupportedError, UsageError
from autotune.ir.expr import FALSE, Expr, Sym, all_of, fold, op
from autotune.ir.linear import SIZE_LIMIT
from autotune.ir.nodes import Loop, Mode, Program, While
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import specialise, walk_paths, written_names
from autotune.kernels import c_files
from autotune.kernels.c_lengths import ENDLESS, Lengths
from autotune.kernels.c_source import CSource
from autotune.kernels.source import Call
from autotune.kernels.variants import fallbacks
from autotune.targets.codegen.host import HostWriter, passed_containers, translation_unit
from autotune.targets.cpu import runtime
from autotune.targets.lowering import lower
from autotune.targets.machine import Target
from autotune.targets.toolchain import c_compiler, c_flags, safety_pragmas
from autotune.transformations import Schedule

_NOT_EXPORTED = ("static", "inline", "extern")
_WORK_SHARING = ("for", "sections", "single", "master", "masked", "critical", "atomic", "barrier")


def drop_in(source: CSource, call: Call, schedule: Schedule, target: Target) -> str:
    """The function first tries code for the tuned sizes, then general code, and else goes on as written."""
    _require_plain(source)
    _require_own_threads(source)
    writers = list(_versions(source, call, schedule, target))
    result, entry = C_TYPES.get(source.function.result.dtype), f"autotune_try_{source.name}"
    passed = [f"(void *){n}" if p.extents else n for n, p in source.parameters.items()]
    attempt = f"if ({entry}({', '.join([*passed, '&autotune_result' if result else '0'])})) return"
    attempt = f"{result} autotune_result; {attempt} autotune_result;" if result else f"{attempt};"
    types = [
        "void *" if p.extents else C_TYPES[p.variable.type.dtype]
        for p in source.parameters.values()
    ]
    names = [f"autotune_{n}" for n in range(len(types) + 1)]
    declared = ", ".join(
        f"{kind} {name}" for kind, name in zip([*types, "void *"], names, strict=True)
    )
    tries = [f"{w.name(w.program.name)}try({', '.join(names)})" for w in writers]
    options = writers[0].program.options if writers else call.program.options
    generated = translation_unit(writers)
    flags = c_flags(c_compiler(options.compiler), target.cpu, source.strict_fp, generated, options)
    team = list(map(runtime.header, ("calls.h", "relax.h", "team.h")))
    team *= any(map(_repeats_threads, writers))
    trying = f"is_done = {' || '.join(tries) or '0'}"
    first_macros, last_macros = c_files.same_macros(source)
    lines = [
        f"/* Build with -fopenmp {' '.join(flags)} */",
        *c_files.default_macros(source),
        *first_macros,
        f"static int {entry}({declared});",
        "#line 1",
        c_files.with_first_statement(source, f"{{ {attempt} }}"),
        f"\n/* What follows was generated for `{source.name}`, and holds for these macros alone. */",
        *last_macros,
        *c_files.apart_from(source),
        *safety_pragmas(generated, source.strict_fp),
        *team,
        generated,
        f"static int {entry}({declared}) {{",
        "  int is_done = 0;",
        f"  if (AUTOTUNE_APPLIES) {f'AUTOTUNE_IN_TEAM({trying})' if team else trying};",
        "  return is_done;",
        "}",
    ]
    return "\n".join(lines)


def _repeats_threads(writer: HostWriter) -> bool:
    return any(
        isinstance(loop, Loop)
        and loop.mode is Mode.THREADS
        and any(isinstance(outer, Loop | While) for outer in path)
        for loop, path in walk_paths(writer.program.body)
    )


def header(source: CSource) -> str:
    """The function's prototype. C++ has no arrays of variable length, so it gets plain pointers."""
    _require_plain(source)
    function = source.unit.function
    if "static" in function.words[: function.words.index("(")]:
        raise UsageError(
            f"`{source.name}` is static, so no other file can call it: remove that word"
        )
    head = [
        word for word in function.words[: function.words.index("{")] if word not in _NOT_EXPORTED
    ]
    types = [
        d
        for d in needed_by(
            Declaration([t for t in function.tokens if t.text in head]), source.unit.declarations
        )
        if d.words[0] in ("typedef", "enum")
    ]
    plain = [
        f"{'const ' * _is_const(head, name)}{C_TYPES[p.variable.type.dtype]} *"
        if p.extents
        else C_TYPES[p.variable.type.dtype]
        for name, p in source.parameters.items()
    ]
    result = C_TYPES.get(source.function.result.dtype, "void").replace("_Bool", "bool")
    lines = [
        "#pragma once",
        "#ifdef __cplusplus",
        f'extern "C" {result} {source.name}({", ".join(plain).replace("_Bool", "bool")});',
        "#else",
        *(" ".join(declaration.words) for declaration in types),
        f"{' '.join(head)};",
        "#endif",
    ]
    return "\n".join(lines)


def _require_plain(source: CSource) -> None:
    function = source.function
    others = [p.origin.path[0] for p in function.parameters if not p.is_plain]
    others += [name for name in function.names if name not in source.parameters]
    if others or function.result.is_struct:
        what = f"uses `{others[0]}`" if others else "returns a struct"
        raise UnsupportedError(
            f"{function.site}: `{source.name}` {what}, and a drop-in file can pass no structs, "
            "pointers to pointers or globals. Move its loops into a function of numbers and "
            "arrays, and tune that one."
        )


def _require_own_threads(source: CSource) -> None:
    """The generated code does all the work, so each thread of a caller's team must not run it."""
    own = source.unit.declarations
    pragmas = [pragma for declaration in own for pragma in declaration.openmp]
    shares_work = any(pragma[1:2] and pragma[1] in _WORK_SHARING for pragma in pragmas)
    asks = any(word.startswith("omp_get") for declaration in own for word in declaration.words)
    if asks or (shares_work and not any("parallel" in pragma for pragma in pragmas)):
        raise UnsupportedError(
            f"{source.function.site}: `{source.name}` depends on the OpenMP threads of your build, "
            "which a drop-in file would replace. Write it with `#pragma omp parallel for`, or with "
            "plain loops."
        )


def _is_const(head: list[str], parameter: str) -> bool:
    before = reversed(head[: head.index(parameter, head.index("("))])
    return "const" in takewhile(lambda word: word != ",", before)


def _versions(
    source: CSource, call: Call, schedule: Schedule, target: Target
) -> Iterator[HostWriter]:
    """A schedule is refused if it needs sizes that C lacks. The default may then serve all sizes."""
    numbers = tuple((name, size) for name, size in call.program.sizes if name in source.parameters)
    for label, sizes in (("tuned", numbers), ("general", ())):
        program = replace(call.program, name=f"autotune_{source.name}_{label}", sizes=sizes)
        for choice in fallbacks(schedule, call.program, target):
            with suppress(IllegalScheduleError):
                yield _version(source, call, choice.replay(program), target)
                break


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
    # The entry checks these, and they stand in for the bounds that the endless arrays no longer give.
    limits = [
        op("le", Sym(name), SIZE_LIMIT) for name in program.symbols if name in source.parameters
    ]
    program = replace(program, assumptions=(*program.assumptions, *limits))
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
        # The program was lifted for these pointers being NULL, and for no others.
        for name in (name for name, p in source.parameters.items() if p.extents):
            writer.line(
                f"if ({'!' * (name in call.lifted.row_shapes)}{writer.name(name)}) return 0;"
            )
        writer.line(f"if (!{writer.value(holds)}) return 0;")

        def begins_below_end(name: str, other: str) -> str:
            if rows[other] == ENDLESS:
                return "1"
            length = simplify(fold("mul", [rows[other], *call.lifted.row_shapes[other]]))
            end = f"{writer.name(other)} + {writer.value(length)}"
            return f"(size_t){writer.name(name)} < (size_t)({end})"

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
