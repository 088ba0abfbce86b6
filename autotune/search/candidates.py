"""From a few moves of the knobs to a binary. This is the work that spreads over a cluster."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.ir.dtypes import itemsize
from autotune.ir.errors import BuildError, IllegalScheduleError
from autotune.ir.nodes import Program
from autotune.ir.printer import show
from autotune.ir.simplify import evaluate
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
    try:
        artifact = generate(schedule.replay(space.program), target)
    except IllegalScheduleError as refusal:
        digest = hashlib.sha256(schedule.to_json().encode()).hexdigest()[:32]
        return Candidate(schedule, digest, reason=str(refusal), is_legal=False)
    began = time.perf_counter()
    try:
        candidate = Candidate(schedule, artifact.digest, compile_artifact(artifact))
    except BuildError as error:
        candidate = Candidate(schedule, artifact.digest, reason=str(error))
    return replace(candidate, compile_seconds=time.perf_counter() - began)


def drafted(space: Space, target: Target, moves: Moves) -> Draft:
    return space.draw(MovesChooser(moves))


def previewed(space: Space, target: Target, moves: Moves) -> Preview:
    draft = drafted(space, target, moves)
    return Preview(tuple(draft.offered.values()), draft.knobs, features_of(draft.program, target))


def drawn(space: Space, target: Target, moves: Moves) -> Candidate:
    draft = drafted(space, target, moves)
    candidate = built(space, target, draft.schedule)
    binary = candidate.binary
    report = reported(binary.resources) if binary and binary.kernels else {}
    return replace(
        candidate,
        features=features_of(draft.program, target) | report,
        knobs=draft.knobs,
        offered=tuple(draft.offered.values()),
        sections=tuple(draft.sections),
    )


def moves_to(space: Space, target: Target, knobs: Mapping[str, Option]) -> Moves:
    """The moves that give these very values, whatever the defaults are in this space."""
    return space.draw(FixedChooser(knobs)).moves


def described(space: Space, target: Target, schedule: Schedule) -> dict[str, Any]:
    """What a report shows of a best schedule. It is stored, since a report has no kernel at hand."""
    program: Program = space.program
    after = schedule.apply(program, target.gpu)
    source = generate(after, target).source
    sizes = dict(program.sizes)
    visible = (program.containers[name] for name in program.visible)
    return {
        "before": show(program),
        "after": show(after),
        "source": source,
        "operations": arithmetic(program),
        "bytes": sum(evaluate(c.elements, sizes) * itemsize(c.dtype) for c in visible),
    }
