"""Candidates from an Optuna study, each with code that has not been seen before."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.samplers import BaseSampler

from autotune.ir.errors import IllegalScheduleError
from autotune.results.records import Trial
from autotune.search.samplers import NeighbourSampler, TrialChooser
from autotune.search_spaces.space import Space
from autotune.targets.artifact import Artifact, generate
from autotune.targets.machine import Target
from autotune.transformations import Schedule

# After so many repeats in a row the draws turn random, and after so many the space is used up.
_STUCK, _EXHAUSTED = 15, 100


@dataclass(frozen=True)
class Proposal:
    """Without an `artifact`, the verifier has refused the schedule for the `reason`."""

    asked: optuna.Trial
    schedule: Schedule
    knobs: Mapping[str, Any]
    artifact: Artifact | None
    reason: str = ""

    @property
    def search_state(self) -> dict[str, Any]:
        distributions = {
            name: distribution_to_json(d) for name, d in self.asked.distributions.items()
        }
        return {"params": self.asked.params, "distributions": distributions}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class Proposer:
    def __init__(
        self, space: Space, target: Target, sampler: BaseSampler, seed: int | None, penalty: float
    ) -> None:
        """A failed trial counts as `penalty` seconds: samplers learn nothing from a bare failure."""
        self.space = space
        self.target = target
        self.sampler = sampler
        self.penalty = penalty
        self.study = optuna.create_study(direction="minimize", sampler=sampler)
        self._random = optuna.samplers.RandomSampler(None if seed is None else seed % 2**32)
        # The objective by schedule and by digest of the code; None while it is being measured.
        self._seen: dict[object, float | None] = {}

    def _objective(self, trial: Trial) -> float:
        value = math.log(max(trial.seconds or self.penalty, 1e-9))
        self._seen[trial.schedule.in_terms_of(self.space.program)] = self._seen[trial.digest] = (
            value
        )
        return value

    def remember(self, stored: Iterable[Trial]) -> None:
        for trial in stored:
            state = trial.search_state
            distributions = {
                name: json_to_distribution(d) for name, d in state["distributions"].items()
            }
            past = optuna.trial.create_trial(
                params=state["params"], distributions=distributions, value=self._objective(trial)
            )
            self.study.add_trial(past)

    def tell(self, proposal: Proposal, trial: Trial) -> None:
        self.study.tell(proposal.asked, self._objective(trial))

    def propose(self, in_time: Callable[[], bool]) -> Proposal | None:
        """The default schedule first. None once nothing new turns up."""
        for repeats in takewhile(lambda _: in_time(), range(_EXHAUSTED)):
            usual = self.sampler if repeats < _STUCK else self._random
            self.study.sampler = usual if self._seen else NeighbourSampler()
            asked = self.study.ask()
            draft = self.space.draw(TrialChooser(asked))
            self.study.sampler = self.sampler
            key: object = draft.schedule
            if key not in self._seen:
                self._seen[key] = None
                try:
                    program = draft.schedule.apply(self.space.program, self.target.gpu)
                except IllegalScheduleError as refusal:
                    return Proposal(asked, draft.schedule, draft.knobs, None, str(refusal))
                artifact = generate(program, self.target)
                key = artifact.digest
                if key not in self._seen:
                    self._seen[key] = None
                    return Proposal(asked, draft.schedule, draft.knobs, artifact)
                self._seen[draft.schedule] = self._seen[key]
            known = self._seen[key]
            self.study.tell(asked, known, optuna.trial.TrialState.FAIL if known is None else None)
        return None
