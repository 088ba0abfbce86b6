"""Free the loops that are sequential only because their iterations share some scratch arrays."""

from __future__ import annotations

from autotune.ir.dependences import Kind
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all, local_names, read_names, written_names
from autotune.search_spaces.draft import Draft
from autotune.transformations import ArrayPrivatization


def privatise_scratch_arrays(draft: Draft) -> None:
    for name in [loop.name for loop in find_all(draft.program.body, Loop)]:
        loop, program = draft.loop(name), draft.program
        reused = written_names(loop.body) & read_names(loop.body)
        shared = sorted(reused - program.visible - local_names([loop]))
        arrays = [array for array in shared if program.containers[array].shape]
        if not arrays or not find_all(loop.body, Loop) or draft.verdict(name).kind is not Kind.FOR:
            continue
        trial = draft.scratch()
        for array in arrays:
            trial.attempt(ArrayPrivatization(name, array))
        if trial.verdict(name).kind is not Kind.FOR:
            draft.add(*trial.steps)
