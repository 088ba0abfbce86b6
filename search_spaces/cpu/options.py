"""Knobs of the whole program: the compiler, its flags, the number of threads, and streaming."""

from __future__ import annotations

from autotune.ir.kernels import mapped
from autotune.ir.limits import CpuLimits
from autotune.ir.nodes import Mode
from autotune.ir.streams import streamed_bytes
from autotune.ir.tree import walk
from autotune.ir.work import operations
from autotune.search_spaces.draft import Draft
from autotune.transformations import CompilerOptions, StreamingStores, ThreadLimit

# Less than this takes about as long as the call itself, whatever the compiler makes of it.
_LEAST_WORK = 1000
_LEAST_STREAMED = 16 << 20


def host_options(draft: Draft, cpu: CpuLimits) -> None:
    if operations(draft.program, draft.program.body) < _LEAST_WORK:
        return
    if mapped(walk(draft.program.body), Mode.THREADS):
        # Code that is short, or waits for memory, may be faster on part of a large machine.
        counts = sorted({max(cpu.cores >> halvings, 2) for halvings in range(4)})
        if (threads := draft.choose("thread count", counts, cpu.cores, cautious=True)) < cpu.cores:
            draft.add(ThreadLimit(threads))
    # An output that the last cache can hold is better left there for whoever reads it next.
    streamed = streamed_bytes(draft.program)
    if streamed > cpu.l2_bytes and draft.wants("streaming stores", streamed >= _LEAST_STREAMED):
        draft.add(StreamingStores())
    compiler = draft.choose("compiler", ("usual", *cpu.other_compilers), "usual", cautious=True)
    widths = [n for n in (32, 64) if n <= cpu.vector_bytes] or [cpu.vector_bytes]
    width = draft.choose("compiler's vector bytes", widths, cpu.vector_bytes, cautious=True)
    unrolls = draft.wants("compiler unrolls", False, cautious=True)
    draft.add(CompilerOptions(compiler.removeprefix("usual"), width % cpu.vector_bytes, unrolls))
