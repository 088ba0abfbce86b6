"""Outcomes as Optuna trials, and any Optuna sampler as a strategy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, create_trial

from autotune.search.strategies import Outcome, Proposal
from autotune.search_spaces.knobs import Knob, Moves, Option


class Parameters:
    """The knobs met so far, as Optuna's parameters. A parameter has the knob's name, and its move as value.

    The space is conditional, so a knob may come back with other choices. Optuna wants a parameter
    for each set of choices, and the later ones carry theirs in their names.
    """

    def __init__(self) -> None:
        self.distributions: dict[str, BaseDistribution] = {}
        self._parameters: dict[Knob, tuple[str, BaseDistribution]] = {}
        self._knobs: dict[str, Knob] = {}

    def of(self, knob: Knob) -> tuple[str, BaseDistribution]:
        if knob not in self._parameters:
            name, distribution = knob.name, _distribution(knob)
            if _choices(self.distributions.get(name, distribution)) != _choices(distribution):
                name += f" ({' | '.join(map(str, _choices(distribution)))})"
            self.distributions.setdefault(name, distribution)
            self._knobs[name] = knob
            self._parameters[knob] = name, distribution
        return self._parameters[knob]

    def trial(self, outcome: Outcome) -> FrozenTrial:
        """Its value is the logarithm of the time."""
        params, distributions = self.values(outcome.offered, outcome.knobs)
        value = math.log(max(outcome.seconds, 1e-9))
        return create_trial(params=params, distributions=distributions, value=value)

    def values(
        self, offered: Iterable[Knob], knobs: Mapping[str, Option]
    ) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        named = {knob: self.of(knob) for knob in offered}
        params = {name: knob.move_to(knobs[knob.name]) for knob, (name, _) in named.items()}
        return params, dict(named.values())

    def moves(self, params: Mapping[str, Any]) -> Moves:
        pairs = ((self._knobs[name], move) for name, move in params.items() if name in self._knobs)
        return {knob.key: move for knob, move in pairs if move != knob.move_to(knob.default)}


def _distribution(knob: Knob) -> BaseDistribution:
    """A size's default is 0, and a choice's default comes first."""
    if knob.is_ordered:
        origin = knob.options.index(knob.default)
        return IntDistribution(-origin, len(knob.options) - 1 - origin)
    options = sorted(knob.options, key=lambda option: option != knob.default)
    return CategoricalDistribution(list(map(knob.move_to, options)))


def _choices(distribution: BaseDistribution) -> tuple[object, ...]:
    return tuple(distribution.choices) if isinstance(distribution, CategoricalDistribution) else ()


class SamplerStrategy:
    """Asks an Optuna study for values of every knob met so far, and tells it the times."""

    def __init__(self, sampler: BaseSampler) -> None:
        self._study = optuna.create_study(direction="minimize", sampler=sampler)
        self._parameters = Parameters()

    def propose(self, count: int) -> list[Proposal]:
        asked = (self._study.ask(self._parameters.distributions) for _ in range(count))
        return [Proposal(self._parameters.moves(trial.params), trial) for trial in asked]

    def observe(self, outcome: Outcome) -> None:
        trial = self._parameters.trial(outcome)
        if outcome.proposal and isinstance(outcome.proposal.note, optuna.Trial):
            self._study.tell(outcome.proposal.note, trial.value)
        else:
            self._study.add_trial(trial)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
