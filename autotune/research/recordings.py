"""A table of recorded trials, standing in for a search space and its device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from autotune.ir.errors import UsageError
from autotune.results.records import Trial
from autotune.results.tables import STUDY_COLUMNS
from autotune.search.learning.experience import outcomes_of
from autotune.search.strategies import Outcome, Preview, Proposal
from autotune.search_spaces.knobs import Knob, Moves, Option
from autotune.transformations import Schedule

_NEEDED = ("number", "seconds", "knobs", "offered")
_NO_SCHEDULE = Schedule()
# Another choice counts like two steps of a size.
_OTHER_CHOICE = 1.4
_SHARED_KNOBS = 0.75


@dataclass(frozen=True)
class Recording:
    """One study. It has no `outcomes` if none of its trials was timed."""

    fingerprint: str
    outcomes: list[Outcome]
    _distances: dict[tuple[str, Option | None], Any] = field(default_factory=dict)

    def distances(self, moves: Moves) -> Any:
        """From the moves to each trial, summed over the knobs that the trial had."""
        total = np.zeros(len(self.outcomes), np.float32)
        for asked in ((key, moves.get(key)) for key in self._uses):
            if asked not in self._distances:
                self._distances[asked] = self._distances_in(*asked)
            total += self._distances[asked]
        return total

    def _distances_in(self, key: str, move: Option | None) -> Any:
        distances = np.zeros(len(self.outcomes), np.float32)
        for knob, uses in self._uses[key].items():
            numbers, taken = np.array(uses).T
            steps = np.abs(taken - knob.options.index(knob.value_after(move)))
            distances[numbers] = np.sqrt(steps) if knob.is_ordered else _OTHER_CHOICE * (steps > 0)
        return distances

    @cached_property
    def _uses(self) -> dict[str, dict[Knob, list[tuple[int, int]]]]:
        """By key and knob, the trials that were offered it, and which of its options each took."""
        found: dict[str, dict[Knob, list[tuple[int, int]]]] = defaultdict(dict)
        for number, outcome in enumerate(self.outcomes):
            for knob in outcome.offered:
                taken = knob.options.index(outcome.knobs[knob.name])
                found[knob.key].setdefault(knob, []).append((number, taken))
        return found

    def is_like(self, other: Recording) -> bool:
        """Whether both are of one kernel, or at least have much the same knobs."""
        ours, theirs = ({k.key for o in r.outcomes[:200] for k in o.offered} for r in (self, other))
        is_same = bool(self.fingerprint) and self.fingerprint == other.fingerprint
        return is_same or len(ours & theirs) >= _SHARED_KNOBS * len(ours | theirs)


class Playback:
    """One search of a recording. It answers moves with the nearest trial that is yet unvisited."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._visited = np.zeros(len(recording.outcomes), bool)
        self._knob_counts = np.array([max(len(each.offered), 1) for each in recording.outcomes])

    def look(self, moves: Iterable[Moves]) -> list[Preview]:
        found = (self._recording.outcomes[self._nearest(each)] for each in moves)
        return [Preview(outcome.offered, outcome.knobs, outcome.features) for outcome in found]

    def visit(self, proposal: Proposal) -> Outcome:
        self._visited[number := self._nearest(proposal.moves)] = True
        return replace(self._recording.outcomes[number], proposal=proposal)

    def _nearest(self, moves: Moves) -> int:
        distances = self._recording.distances(moves) / self._knob_counts
        return int(np.argmin(np.where(self._visited, math.inf, distances)))


def studies_of(table: object, what: str) -> list[Recording]:
    if not isinstance(table, pd.DataFrame):
        raise UsageError(f"{what} must be a table of trials, not {table!r:.40}")
    if missing := [name for name in _NEEDED if name not in table]:
        raise UsageError(
            f"{what} lacks the column `{missing[0]}`: give a table as `trials` or `read_t4` "
            "returns it, without `knob_columns`"
        )
    if (table["seconds"] <= 0).any():
        raise UsageError(f"{what} has a time that is not positive")
    studies = defaultdict(list)
    identity = [name for name in (*STUDY_COLUMNS, "sizes") if name in table]
    for row in table.filter([*identity, *_NEEDED, "features"]).to_dict("records"):
        key = tuple(str(row[name]) for name in identity)
        studies[row.get("fingerprint", ""), key].append(trial_of(row))
    return [Recording(name, outcomes_of(trials)) for (name, _), trials in studies.items()]


def trial_of(row: Mapping[Any, Any]) -> Trial:
    return Trial(
        row["number"],
        "",
        _NO_SCHEDULE,
        row["seconds"] if math.isfinite(row["seconds"]) else None,
        knobs=row["knobs"],
        offered=row["offered"],
        features=row.get("features") or {},
    )
