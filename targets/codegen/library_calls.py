"""Library calls, which generated code makes through one function that the loader supplies."""

from __future__ import annotations

from autotune.ir.dtypes import C_TYPES, INDEX
from autotune.ir.libraries import DIRECT_DRAWS
from autotune.ir.nodes import LibraryCall
from autotune.targets.codegen.expressions import bare
from autotune.targets.codegen.statements import StatementWriter
from autotune.targets.entry import LIBRARY_HOOK
from autotune.targets.library_calls import signature_of

_HOOK = f"int (*{LIBRARY_HOOK})(long long call, void **addresses, const long long *numbers);"
# Marsaglia's polar method, in the order in which a RandomState uses it. See `targets.library_calls`.
_POLAR_NORMAL = """double polar_normal(long long *handle) {
  union { long long bits; double value; } spare = {handle[5]};
  double x, y, square;
  if (handle[4] == 2) { handle[4] = 1; return spare.value; }
  do {
    x = 2 * ((double (*)(void *))handle[0])((void *)handle[1]) - 1;
    y = 2 * ((double (*)(void *))handle[0])((void *)handle[1]) - 1;
    square = fma(x, x, 0) + fma(y, y, 0);
  } while (square >= 1 || square == 0);
  double scale = sqrt(-2 * log(square) / square);
  spare.value = scale * x;
  handle[4] = 2, handle[5] = spare.bits;
  return scale * y;
}"""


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
    if call.function.is_one_draw:
        slot, handle = 2 * DIRECT_DRAWS.index(call.function.call.name), addresses[0]
        draw = f"((double (*)(void *)){handle}[{slot}])((void *){handle}[{slot + 1}])"
        result = writer.element(call.writes[-1])
        if slot:
            writer.helpers["polar_normal"] = _POLAR_NORMAL
            text = f"if ({handle}[4]) {result} = polar_normal({handle}); else {text}"
        text = f"{{ if ({handle}[{slot}]) {result} = {draw}; else {text} }}"
    elif call.function.is_one_integer and all(value.dtype == INDEX for value in call.values):
        low, high = ["0", *map(writer.value, call.values)][-2:]
        handle, result = addresses[0], writer.element(call.writes[-1])
        fill = f"((void (*)(void *, long long, long long, long, _Bool, void *)){handle}[6])"
        span = f"(unsigned long long){high} - 1 - {low}"
        draw = f"{fill}((void *){handle}[3], {low}, {span}, 1, {handle}[7], &{result});"
        text = f"{{ if ({handle}[6] && {low} < {high}) {draw} else {text} }}"
    # After a fault the operands are meaningless.
    writer.line(f"if (!fault) {text}")
