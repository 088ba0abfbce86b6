"""Decide whether a loop is worth running on several CPU threads."""

from __future__ import annotations

from autotune.ir.dependences import Kind
from autotune.ir.expr import loads, symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.linear import interval
from autotune.ir.nodes import Loop, While
from autotune.ir.tree import exact_ranges, find_all
from autotune.search_spaces.draft import Draft

# Waking the threads and waiting for them costs about as much as this many vectorised operations.
_THREAD_START = 30_000


def is_worth_threads(work: int, cpu: CpuLimits) -> bool:
    return cpu.cores > 1 and work >= _THREAD_START


def can_thread(draft: Draft, name: str) -> bool:
    """A reduction qualifies if each thread's copy of its accumulators is small beside the work."""
    verdict = draft.verdict(name)
    containers, ranges = draft.program.containers, exact_ranges(draft.program)
    cells = sum(interval(containers[array].elements, ranges)[1] for array in verdict.accumulators)
    return verdict.kind is not Kind.FOR and cells <= min(max(draft.work(name) // 64, 64), 1 << 16)


def is_uneven(loop: Loop) -> bool:
    """Whether iterations vary in length, so that static scheduling would be unbalanced."""
    bounds = [bound for inner in find_all(loop.body, Loop) for bound in (inner.start, inner.stop)]
    return bool(find_all(loop.body, While)) or any(
        loop.name in symbols(e) or loads(e) for e in bounds
    )
