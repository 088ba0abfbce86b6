"""A short stand-in for a long run: the same arrays, and only the first steps of the outer loops."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic

from autotune.ir.expr import op, symbols
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Assign, Loop, Program, Statement
from autotune.ir.simplify import evaluate, simplify
from autotune.ir.tree import find_all, local_names
from autotune.ir.work import operations
from autotune.kernels.source import Call
from autotune.results.database import Database
from autotune.results.studies import Study
from autotune.targets.machine import Target

# With fewer steps, tiles over them would not show their worth.
_FEWEST_STEPS = 32


def excerpt(call: Call, share: float) -> Call | None:
    """A call with about that share of the work. None if it cannot lose even half."""
    program = call.program
    short = replace(program, body=tuple(_shortened(program, s, share) for s in program.body))
    if 2 * operations(short, short.body) > operations(program, program.body):
        return None
    return Call(replace(call.lifted, program=replace(short, sizes=())), call.arguments)


@contextmanager
def scratch_study(call: Call, target: Target) -> Iterator[Study]:
    with tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        database = Database(Path(folder, "excerpt.db"))
        study = Study(database, call.key(target), call.program.name, list(call.sizes))
        study.begin({}, monotonic())
        yield study


def _shortened(program: Program, loop: Statement, share: float) -> Statement:
    if not isinstance(loop, Loop) or not (is_affine(loop.start) and is_affine(loop.stop)):
        return loop
    # What a temporary holds where nothing was stored differs from run to run.
    defined = program.visible | local_names([loop])
    targets = (store.target for store in find_all(loop.body, Assign))
    if any(loop.name in symbols(t) and t.array not in defined for t in targets):
        return loop
    sizes = dict(program.sizes)
    start = evaluate(loop.start, sizes)
    steps, wanted = evaluate(loop.stop, sizes) - start, share * operations(program, (loop,))
    short = loop
    while steps > _FEWEST_STEPS and operations(program, (short,)) > wanted:
        steps = max(steps * 7 // 8, _FEWEST_STEPS)
        short = replace(loop, stop=simplify(op("min", loop.stop, start + steps)))
    return short
