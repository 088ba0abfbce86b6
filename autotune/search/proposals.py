"""An Optuna study that proposes moves of the knobs. It learns which knobs there are as it goes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler

from autotune.ir.errors import DatabaseError
from autotune.results.records import Moves, Trial
from autotune.search.guided import DRAWN
from autotune.search.samplers import as_parameters, parameter
from autotune.search_spaces.choosers import Knob, Option

# After so many repeats in a row the draws turn random.
_STUCK = 12


@dataclass(frozen=True)
class Proposal:
    moves: Moves
    # None for a starting point, which no sampler chose.
    asked: optuna.Trial | None = None
    # What it is made of, by nest, where each has a sampler of its own.
    parts: Mapping[str, Proposal] = field(default_factory=dict)


def offered_in(trial: Trial) -> list[Knob]:
    try:
        knobs = [Knob(name, tuple(options), default) for name, options, default in trial.offered]
        if all(k.default in k.options and trial.knobs[k.name] in k.options for k in set(knobs)):
            return knobs
    except (KeyError, TypeError, ValueError):
        pass
    raise DatabaseError(f"the knobs of the stored trial {trial.number} are damaged")


def moves_of(offered: Iterable[Knob], values: Mapping[str, Option]) -> dict[str, Option]:
    return {k.name: k.move_to(values[k.name]) for k in offered if values[k.name] != k.default}


class Proposer:
    def __init__(self, sampler: BaseSampler, seed: int | None, starts: Sequence[Moves]) -> None:
        self.sampler = sampler
        self.starts = list(starts)
        self.study = optuna.create_study(direction="minimize", sampler=sampler)
        self.repeats = 0
        self._random = optuna.samplers.RandomSampler(None if seed is None else seed % 2**32)
        self._knobs: dict[str, Knob] = {}
        self._distributions: dict[str, BaseDistribution] = {}

    def propose(self) -> Proposal:
        if self.starts:
            return Proposal(self.starts.pop(0))
        self.study.sampler = self.sampler if self.repeats < _STUCK else self._random
        asked = self.study.ask(self._distributions)
        self.study.sampler = self.sampler
        knobs = ((self._knobs[name], move) for name, move in asked.params.items())
        return Proposal({k.name: move for k, move in knobs if move != k.move_to(k.default)}, asked)

    def tell(
        self,
        proposal: Proposal,
        offered: Sequence[Knob],
        values: Mapping[str, Option],
        seconds: float,
    ) -> None:
        """The knobs that the space offered, the values that they took, and the outcome."""
        for knob in offered:
            name, distribution = parameter(knob)
            self._knobs.setdefault(name, knob)
            self._distributions.setdefault(name, distribution)
        params, distributions = as_parameters(offered, values)
        objective = math.log(max(seconds, 1e-9))
        if proposal.asked is None:
            self.study.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=distributions, value=objective
                )
            )
        else:
            proposal.asked.set_user_attr(DRAWN, _Drawn(params, distributions))
            self.study.tell(proposal.asked, objective)


class _Drawn(tuple[object, object]):
    """It never changes, so Optuna's many deep copies of a trial can share it."""

    def __new__(cls, *parts: object) -> _Drawn:
        return super().__new__(cls, parts)

    def __deepcopy__(self, memo: object) -> _Drawn:
        return self
