"""A vector loop whose results gather in a small buffer, and go from there past the cache."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Const, Sym, op
from autotune.ir.nodes import Container, Loop

if TYPE_CHECKING:
    from autotune.targets.codegen.host import HostWriter

_BUFFER_BYTES, _LINE_BYTES = 2048, 64


def write_streamed(writer: HostWriter, loop: Loop) -> None:
    """Each strip ends on a cache line of the first row, so that no line is written in two parts."""
    writer.include("streaming.h")
    start, stop = Sym(f"{loop.name}?strip"), Sym(f"{loop.name}?end")
    first, last, index = writer.value(start), writer.value(stop), writer.name(loop.name)
    limit, size = writer.value(loop.stop), itemsize(loop.streamed[0].dtype)
    header = f"long long {first} = {writer.value(loop.start)}, {last}; {first} < {limit}; {first} = {last}"
    with writer.braces(f"for ({header})"):
        writer.poll(replace(loop, poll_interval=min(loop.poll_interval, 1)))
        writer.line(f"const long long {index} = {first};")
        into_line = f"(size_t)&{writer.element(loop.streamed[0])} % {_LINE_BYTES}"
        writer.line(f"{last} = {first} + (long long)({_BUFFER_BYTES} - {into_line}) / {size};")
        writer.line(f"if ({last} > {limit}) {last} = {limit};")
        for row in loop.streamed:
            buffer = Container(f"{row.array}?staged", row.dtype, (Const(_BUFFER_BYTES // size),))
            writer.containers[buffer.name] = buffer
            writer.declare(buffer)
            writer.staged[row] = buffer.at(op("sub", Sym(loop.name), start))
        writer.loop(replace(loop, start=start, stop=stop, streamed=(), poll_interval=0))
        for row in loop.streamed:
            source = writer.name(writer.staged.pop(row).array)
            length = f"({last} - {first}) * {itemsize(row.dtype)}"
            writer.line(f"autotune_stream(&{writer.element(row)}, {source}, {length});")
