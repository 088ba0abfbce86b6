"""How the threads of a GPU kernel merge their values: by atomics, or by shuffles within a block."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from autotune.ir.dtypes import FLOATS, itemsize, wrapping_type
from autotune.ir.expr import Load, Op, const
from autotune.ir.nodes import AllReduce, Assign
from autotune.ir.operators import identity
from autotune.targets.codegen.expressions import bare

if TYPE_CHECKING:
    from autotune.targets.codegen.device import DeviceWriter


def atomic_function(writer: DeviceWriter, combine: str, dtype: str) -> str:
    """A native atomic where there is one, else a compare-and-swap loop."""
    name, c_type, word = f"atomic_{combine}_{dtype}", writer.c_type(dtype), wrapping_type(dtype)
    if combine == "add":
        native = c_type if dtype in FLOATS else word
        body = f"atomicAdd(({native} *)cell, ({native})value);"
    else:
        old, value = (Load(f"?{role}", (), dtype) for role in ("old", "value"))
        merged = bare(writer.value(Op(combine, (old, value), dtype)))
        body = (
            f"union {{ {word} bits; {c_type} number; }} seen, wanted;\n"
            f"  const {c_type} {writer.name(value.array)} = value;\n"
            f"  for (seen.bits = *({word} *)cell;;) {{\n"
            f"    const {c_type} {writer.name(old.array)} = seen.number;\n"
            f"    const {word} expected = seen.bits;\n"
            f"    wanted.number = {merged};\n"
            f"    seen.bits = atomicCAS(({word} *)cell, expected, wanted.bits);\n"
            "    if (seen.bits == expected) break;\n  }"
        )
    writer.helpers[name] = f"void {name}({c_type} *cell, {c_type} value) {{\n  {body}\n}}"
    return name


def write_all_reduce(writer: DeviceWriter, reduction: AllReduce) -> None:
    """Shuffles within a warp, then shared memory across the warps of one row of threads."""
    target, prefix, dtype = reduction.target, reduction.prefix, reduction.target.dtype
    cell, c_type, other = writer.element(target), writer.c_type(dtype), Load("?other", (), dtype)
    width = min(writer.shape[0], writer.limits.warp)
    warps = writer.shape[0] // width
    neutral = const(identity(reduction.combine, dtype), dtype)

    def merge(value: str, comes_before: str) -> None:
        writer.line(f"const {c_type} {writer.name(other.array)} = {value};")
        writer.assign(Assign(target, other, reduction.combine))
        if prefix:
            with writer.braces(f"if ({comes_before})"):
                writer.assign(Assign(prefix, other, reduction.combine))

    if prefix:
        writer.assign(Assign(prefix, neutral))
    writer.line("#pragma unroll")
    with writer.braces(f"for (int distance = 1; distance < {width}; distance *= 2)"):
        value = cell if itemsize(dtype) >= 4 else f"(int){cell}"
        shuffled = writer.dialect.shuffle.format(value=value, distance="distance", width=width)
        merge(shuffled, "threadIdx.x & distance")
    if warps > 1:
        with writer.braces(""):
            writer.line(f"__shared__ {c_type} partial[{math.prod(writer.shape) // width}];")
            writer.line(f"const int warp = ({writer.thread_number()}) / {width};")
            writer.line(f"if (threadIdx.x % {width} == 0) partial[warp] = {cell};")
            writer.line("__syncthreads();")
            writer.assign(Assign(target, neutral))
            with writer.braces(f"for (int next = 0; next < {warps}; next++)"):
                merge(f"partial[warp - warp % {warps} + next]", f"next < warp % {warps}")
            writer.line("__syncthreads();")
