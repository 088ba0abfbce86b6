"""Library calls, which generated code makes through one function that the loader supplies."""

from __future__ import annotations

from autotune.ir.dtypes import C_TYPES
from autotune.ir.libraries import METHOD
from autotune.ir.nodes import LibraryCall
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.entry import LIBRARY_HOOK
from autotune.targets.library_calls import DIRECT_DRAWS, signature_of

_HOOK = f"int (*{LIBRARY_HOOK})(long long call, void **addresses, const long long *numbers);"


def write_call(
    writer: StatementWriter, call: LibraryCall, buffers: list[str] | None = None
) -> None:
    """`buffers` are the addresses of its reads and writes, if it runs on the device."""
    writer.types["library"], writer.can_stop = _HOOK, True
    operands = call.reads + call.writes
    containers = [writer.containers[load.array] for load in operands]
    addresses = buffers or [
        writer.name(c.name) if c.shape else f"&{writer.element(c.at())}" for c in containers
    ]
    values = [f"&({C_TYPES[v.dtype]}){{{bare(writer.value(v))}}}" for v in call.values]
    numbers = ["gpu->ordinal", "gpu->stream"] if buffers else ["-1", "0"]
    extents = (*(extent for c in containers for extent in c.shape), *call.extents)
    numbers += [bare(writer.value(extent)) for extent in extents]
    pointers = ", ".join([*addresses, *values]) or "0"
    arguments = f"(void *[]){{{pointers}}}, (long long[]){{{', '.join(numbers)}}}"
    text = f"fault = {LIBRARY_HOOK}({signature_of(call).key}LL, {arguments});"
    function = call.function.call
    if function.module == METHOD and function.name in DIRECT_DRAWS and _is_one_draw(call):
        # Python would cost fifty times the draw.
        slot, handle = 2 * DIRECT_DRAWS.index(function.name), addresses[0]
        draw = f"((double (*)(void *)){handle}[{slot}])((void *){handle}[{slot + 1}])"
        result = writer.element(call.writes[-1])
        text = f"{{ if ({handle}[{slot}]) {result} = {draw}; else {text} }}"
    # After a fault the operands are meaningless.
    writer.line(f"if (!fault) {text}")


def _is_one_draw(call: LibraryCall) -> bool:
    function, result = call.function.call, call.writes[-1]
    is_plain = len(function.arguments) == 1 and not function.keywords
    return is_plain and not result.args and result.dtype == "float64"
