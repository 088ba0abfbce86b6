"""From a few moves of the knobs to a binary. This is the work that spreads over a cluster."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.ir.dtypes import itemsize
from autotune.ir.errors import BuildError, IllegalScheduleError
from autotune.ir.half_precision import coarsest_rounding
from autotune.ir.nodes import Launch, Program
from autotune.ir.printer import show
from autotune.ir.simplify import evaluate
from autotune.ir.tree import find_all
from autotune.ir.work import arithmetic
from autotune.search.learning.features import features_of, reported
from autotune.search.strategies import Preview
from autotune.search_spaces.choosers import FixedChooser, MovesChooser
from autotune.search_spaces.draft import Draft, Section
from autotune.search_spaces.knobs import Knob, Moves, Option
from autotune.search_spaces.space import Space
from autotune.targets.artifact import generate
from autotune.targets.executable import Binary, compile_artifact
from autotune.targets.machine import Target
from autotune.transformations import Schedule


@dataclass(frozen=True)
class Candidate:
    """Without a `binary`, the verifier or the compiler has refused it for the `reason`."""

    schedule: Schedule
    digest: str
    binary: Binary | None = None
    reason: str = ""
    is_legal: bool = True
    compile_seconds: float = 0.0
    knobs: Mapping[str, Option] = field(default_factory=dict)
    offered: tuple[Knob, ...] = ()
    sections: tuple[Section, ...] = ()
    features: Mapping[str, float] = field(default_factory=dict)


def built(space: Space, target: Target, schedule: Schedule) -> Candidate:
    began, digest = (
        time.perf_counter(),
        hashlib.sha256(schedule.to_json().encode()).hexdigest()[:32],
    )
    try:
        artifact = generate(schedule.replay(space.program), target)
        # A template is compiled while it is generated.
        began, digest = began if artifact.hand_written else time.perf_counter(), artifact.digest
        candidate = Candidate(schedule, digest, compile_artifact(artifact))
    except IllegalScheduleError as refusal:
        return Candidate(schedule, digest, reason=str(refusal), is_legal=False)
    except BuildError as error:
        candidate = Candidate(schedule, digest, reason=str(error))
    return replace(candidate, compile_seconds=time.perf_counter() - began)


def drafted(space: Space, target: Target, moves: Moves) -> Draft:
    return space.draw(MovesChooser(moves))


def preview_of(draft: Draft, target: Target) -> Preview:
    features = {} if draft.program.template else features_of(draft.program, target)
    return Preview(tuple(draft.offered.values()), draft.knobs, features)


def previewed(space: Space, target: Target, moves: Moves) -> Preview:
    return preview_of(drafted(space, target, moves), target)


def drawn(space: Space, target: Target, moves: Moves) -> Candidate:
    draft = drafted(space, target, moves)
    candidate = from_knobs(space, target, (draft.schedule, preview_of(draft, target)))
    return replace(candidate, sections=tuple(draft.sections))


def from_knobs(space: Space, target: Target, chosen: tuple[Schedule, Preview]) -> Candidate:
    candidate, preview = built(space, target, chosen[0]), chosen[1]
    binary = candidate.binary
    report = reported(binary.resources) if binary and binary.kernels else {}
    return replace(
        candidate,
        features={**preview.features, **report},
        knobs=preview.knobs,
        offered=tuple(preview.offered),
    )


def moves_to(space: Space, target: Target, knobs: Mapping[str, Option]) -> Moves:
    """The moves that give these very values, whatever the defaults are in this space."""
    return space.draw(FixedChooser(knobs)).moves


def _arithmetic_kind(program: Program) -> str:
    """Which of a device's peak rates applies to it."""
    if any(launch.tiles for launch in find_all(program.body, Launch)) and coarsest_rounding(
        program
    ):
        return "tensor"
    return (
        "float64" if any(c.dtype == "float64" for c in program.arguments if c.shape) else "float32"
    )


def described(space: Space, target: Target, schedule: Schedule) -> dict[str, Any]:
    """What a report shows of a best schedule. It is stored, since a report has no kernel at hand."""
    program: Program = space.program
    if program.template:
        return {"source": generate(schedule.replay(program), target).source}
    after = schedule.apply(program, target.gpu)
    source = generate(after, target).source
    sizes = dict(program.sizes)
    visible = (program.containers[name] for name in program.visible)
    return {
        "before": show(program),
        "after": show(after),
        "source": source,
        "operations": arithmetic(program),
        "arithmetic": _arithmetic_kind(after),
        "bytes": sum(evaluate(c.elements, sizes) * itemsize(c.dtype) for c in visible),
    }
