"""A loop on the CPU's threads, as a function that does one share of it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from autotune.ir.dtypes import C_TYPES
from autotune.ir.expr import Load, Op, Sym, const, op
from autotune.ir.nodes import Loop, Mode, PartialResult
from autotune.ir.operators import identity
from autotune.ir.simplify import simplify
from autotune.targets.codegen.expressions import bare
from autotune.targets.lowering.memory import heap_locals

if TYPE_CHECKING:
    from autotune.targets.codegen.host import HostWriter

_FIRST, _LAST = Sym("?first"), Sym("?last")


def write_threads(writer: HostWriter, loop: Loop) -> None:
    """Each share leaves its partial results in memory of the caller, who merges them in order."""
    writer.include("threads.h")
    with writer.function("thread", loop) as (name, parameters, arguments):
        for n, partial in enumerate(loop.partial_results):
            parameters.append(f"{C_TYPES[partial.copy.dtype]} *restrict kept{n}")
        # The arguments stay parameters of a function, since only there compilers heed `restrict`.
        own = ["int share", "int shares", "long long *taken"]
        with writer.braces(
            f"\n__attribute__((noinline)) static int {name}({', '.join([*parameters, *own])})"
        ):
            _share(writer, loop)
        members = [p.replace("*restrict ", "*") for p in parameters]
        fields = "".join(f"{member}; " for member in members)
        writer.line(f"struct {name} {{ {fields}_Alignas(64) long long taken; }};")
        with writer.braces(f"static int {name}_share(void *context, int share, int shares)"):
            writer.line(f"struct {name} *given = (struct {name} *)context;")
            unpacked = "".join(f"given->{m.split()[-1].lstrip('*')}, " for m in members)
            writer.line(f"return {name}({unpacked}share, shares, &given->taken);")
    writer.fence(writer.program.body)
    _call(writer, loop, name, arguments)


def _call(writer: HostWriter, loop: Loop, name: str, arguments: list[str]) -> None:
    kept = {f"kept{n}": partial for n, partial in enumerate(loop.partial_results)}
    with writer.braces(""):
        count = bare(writer.value(simplify(op("sub", loop.stop, loop.start))))
        most = writer.program.options.threads
        writer.line(f"const int shares = autotune_shares({most}, {count});")
        for variable, partial in kept.items():
            writer.allocate(variable, partial.copy, "shares * ")
        writer.line(f"struct {name} given = {{{', '.join([*arguments, *kept, '0'])}}};")
        with writer.braces("if (fault < OUT_OF_MEMORY)"):
            writer.line(f"const int found = autotune_share_out({name}_share, &given, shares);")
            writer.line("fault = found > fault ? found : fault;")
        for variable, partial in kept.items():
            with writer.braces(
                "for (int share = 0; share < shares && fault < OUT_OF_MEMORY; share++)"
            ):
                _merge(writer, partial, variable)
            writer.line(f"release({variable});")
    writer.leave_if("fault >= OUT_OF_MEMORY")


def _share(writer: HostWriter, loop: Loop) -> None:
    copies = [partial.copy for partial in loop.partial_results]
    writer.containers.update({copy.name: copy for copy in copies})
    writer.line("int fault = 0;")
    serial = replace(loop, mode=Mode.SERIAL, start=_FIRST, stop=_LAST)
    large = [c for c in copies if c.on_heap] + heap_locals([serial])
    for container in large:
        writer.allocate(writer.name(container.name), container)
    with writer.leavable():
        for partial in loop.partial_results:
            writer.declare(partial.copy)
            nothing = const(identity(partial.combine, partial.copy.dtype), partial.copy.dtype)
            writer.line(
                f"{_cells(writer, partial)} {_own(writer, partial)} = {writer.value(nothing)};"
            )
        writer.partials = {partial.array: partial.copy.name for partial in loop.partial_results}
        _iterations(writer, loop, serial)
        writer.partials = {}
        for n, partial in enumerate(loop.partial_results):
            kept = f"kept{n}[share * cells + cell]"
            writer.line(f"{_cells(writer, partial)} {kept} = {_own(writer, partial)};")
    for container in large:
        writer.line(f"release({writer.name(container.name)});")
    writer.fence(loop.body)
    writer.line("return fault;")


def _iterations(writer: HostWriter, loop: Loop, serial: Loop) -> None:
    first, last = writer.value(_FIRST), writer.value(_LAST)
    start, stop = (bare(writer.value(bound)) for bound in (loop.start, loop.stop))
    writer.line(f"const long long start = {start}, stop = {stop};")
    if loop.width:
        take = f"start + {loop.width} * autotune_chunk(taken, turn, share, shares)"
        with writer.braces(f"for (long long {first}, turn = 0; ({first} = {take}) < stop; turn++)"):
            end = f"{first} + {loop.width}"
            writer.line(f"const long long {last} = {end} < stop ? {end} : stop;")
            writer.loop(serial)
    else:
        for bound, share in ((first, "share"), (last, "share + 1")):
            writer.line(
                f"const long long {bound} = autotune_share_start(start, stop, {share}, shares);"
            )
        writer.loop(serial)


def _cells(writer: HostWriter, partial: PartialResult) -> str:
    count = writer.value(partial.copy.elements)
    return f"for (long long cell = 0, cells = {count}; cell < cells; cell++)"


def _own(writer: HostWriter, partial: PartialResult) -> str:
    return writer.name(partial.copy.name) + "[cell]" * bool(partial.copy.shape)


def _merge(writer: HostWriter, partial: PartialResult, kept: str) -> None:
    dtype = partial.copy.dtype
    own, total = (Load(f"?{role}", (), dtype) for role in ("own", "total"))
    whole = Load(partial.array, (), dtype)
    cell = f"{writer.name(partial.array)}[cell]" if partial.copy.shape else writer.element(whole)
    with writer.braces(_cells(writer, partial)):
        writer.line(
            f"const {C_TYPES[dtype]} {writer.name(own.array)} = {kept}[share * cells + cell];"
        )
        writer.line(f"const {C_TYPES[dtype]} {writer.name(total.array)} = {cell};")
        writer.line(f"{cell} = {bare(writer.value(Op(partial.combine, (total, own), dtype)))};")
