from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from autotune.cli.kernel_loads import described_kernels, kernel_lines
from autotune.cli.options import Arch, Db, Json, RunOptions, expand_options
from autotune.cli.output import indented, print_json
from autotune.ir.dependences import carried_dependences, classify
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.nodes import LibraryCall, Loop, Program
from autotune.ir.printer import library_calls_text, show
from autotune.ir.siblings import siblings
from autotune.ir.templates import Template, settings_text
from autotune.ir.tree import Path, find_all, loops_of, walk_paths
from autotune.kernels.api import aim, lookup
from autotune.kernels.variants import default_schedule
from autotune.results.records import Record
from autotune.search_spaces.choosers import FixedChooser
from autotune.search_spaces.space import Space
from autotune.targets.machine import Target
from autotune.transformations import (
    GpuOffload,
    LibraryOffload,
    LoopDistribution,
    LoopFusion,
    LoopInterchange,
    LoopTiling,
    LoopUnrolling,
    Multithreading,
    NestedParallelization,
    Normalization,
    Transformation,
    Vectorization,
)
from autotune.transformations.bands import only_child
from autotune.transformations.schedule import applied


@expand_options
def explain(options: RunOptions, arch: Arch = None, db: Db = None, json: Json = False) -> None:
    """Show a kernel's loops and dependences, what applies to them, and why the rest does not."""
    function, arguments = options.load()
    _, call, machine = aim(function, arguments, arch=arch, **options.keywords)
    if template := call.program.template:
        _explain_template(template, lookup(function, arguments, db=db, **options.keywords), json)
        return
    program = applied(Normalization(), call.program)
    loops = [
        _describe(program, s, path, machine)
        for s, path in walk_paths(program.body)
        if isinstance(s, Loop)
    ]
    default = default_schedule(call.program, machine)
    refusals = Space(call.program, machine.cpu, machine.gpu).draw(FixedChooser()).refusals
    kernels = described_kernels(call.program, default, machine)
    if json:
        refused = [{"step": step, "reason": reason} for step, reason in refusals.items()]
        steps = [step.to_dict() for step in default.steps]
        print_json(
            {
                "kernel": program.name,
                "program": show(program),
                "loops": loops,
                "library_calls": [
                    str(c.function.call) for c in find_all(program.body, LibraryCall)
                ],
                "default": steps,
                "refused": refused,
                "gpu_kernels": kernels,
            }
        )
        return
    print(f"In normal form:\n{indented(show(program))}{library_calls_text(program)}")
    for loop in loops:
        print(f"\nLoop {loop['name']}: {_KINDS[loop['kind']]}")
        for dependence in loop["dependences"]:
            print(f"  carries  {dependence}")
        for step in loop["transformations"]:
            verdict = "yes" if step["applies"] else "no"
            print(f"  {verdict:<9}{step['step']}{': ' * (not step['applies'])}{step['reason']}")
    print(f"\nDefault schedule for {machine.name}:\n{indented(default)}")
    if kernels:
        print("", *kernel_lines(kernels, machine), sep="\n")
    if refusals:
        print("\nRefused while it was made:")
        print(indented("\n".join(f"{step}: {reason}" for step, reason in refusals.items())))
    if stored := lookup(function, arguments, db=db, **options.keywords):
        print(f"\nStored schedule:\n{indented(stored.schedule.in_terms_of(call.program))}")
        if kernels := described_kernels(call.program, stored.schedule, machine):
            print("", *kernel_lines(kernels, machine), sep="\n")


def _explain_template(template: Template, stored: Record | None, json: bool) -> None:
    knobs, default = dict(template.options), dict(template.knobs)
    if json:
        print_json(
            {
                "kernel": template.entry,
                "knobs": knobs,
                "default": default,
                "stored": stored and stored.knobs,
            }
        )
        return
    count = math.prod(map(len, knobs.values()))
    print(
        f"`{template.entry}` is hand-written. Its knobs have {count:,} combinations before `where`:"
    )
    for name, values in knobs.items():
        print(f"  {name}: {', '.join(map(str, values))}")
    print(f"\nDefault: {settings_text(default)}")
    if launch := template.launch:
        print(f"  grid {launch.grid}, block {launch.block}")
    if stored:
        print(f"Stored: {settings_text(stored.knobs)}")


_KINDS = {"map": "parallel map", "reduce": "reduction", "for": "sequential"}


def _describe(program: Program, loop: Loop, path: Path, target: Target) -> dict[str, Any]:
    outcomes = []
    for *before, step in _candidates(program, loop, path, target):
        try:
            state = program
            for each in (*before, step):
                state = applied(each, state)
            reason = ""
        except IllegalScheduleError as refusal:
            reason = str(refusal)
        outcomes.append({"step": str(step), "applies": not reason, "reason": reason})
    return {
        "name": loop.name,
        "kind": classify(program, loop, path).kind.value,
        "dependences": carried_dependences(program, loop, path),
        "transformations": outcomes,
    }


def _candidates(
    program: Program, loop: Loop, path: Path, target: Target
) -> Iterator[list[Transformation]]:
    """One instance of each transformation that could concern the loop, after those it needs."""
    name = loop.name
    if child := only_child(loop):
        yield [LoopInterchange((child.name, name))]
    yield [LoopTiling((name, child.name), (32, 32)) if child else LoopTiling((name,), (32,))]
    if len(loop.body) > 1:
        yield [LoopDistribution(name)]
    for first, second in pairwise(siblings(program, path)):
        if first is loop and isinstance(second, Loop):
            yield [LoopFusion(name, second.name)]
    yield [LoopUnrolling(name, 4)]
    if not target.gpu:
        yield [Vectorization(name, 8)]
        yield [Multithreading(name)]
        return
    yield [GpuOffload(name)]
    for parent in loops_of(path)[-1:]:
        yield [GpuOffload(parent.name), NestedParallelization(name)]
    yield [LibraryOffload(name)]
